"""YAML as text, lists and maps that remember where they were written. Nothing is respelled."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import yaml

from respot.base.errors import PlacedError, UsageError
from respot.settings.scalars import scalar

MAX_BYTES = 16_000_000
MAX_DEPTH = 64
MAX_VALUES = 2_000_000  # with aliases expanded
_PAIR = re.compile(rb"(?i)\\\\|(\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2})")


@dataclass(frozen=True, slots=True)
class Place:
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file

    def error(self, message: str) -> UsageError:
        return PlacedError(f"{self}: {message}")


class Text(str):
    """A scalar as it was typed. `plain` means with no quotes, so it may stand for a number."""

    place: Place
    plain: bool

    def __new__(cls, value: str, place: Place, plain: bool = True) -> Text:
        text = super().__new__(cls, value)
        text.place, text.plain = place, plain
        return text

    @property
    def is_null(self) -> bool:
        return self.plain and self in ("", "~", "null", "Null", "NULL")


class Items(list["Node"]):
    def __init__(self, place: Place) -> None:
        super().__init__()
        self.place = place


class Map(dict[str, "Node"]):
    """Its keys are `Text` too."""

    def __init__(self, place: Place) -> None:
        super().__init__()
        self.place = place

    def entries(self) -> Iterator[tuple[Text, Node]]:
        for key, value in self.items():
            assert isinstance(key, Text)
            yield key, value

    def only(self, *names: str) -> Map:
        part = Map(self.place)
        part.update((key, value) for key, value in self.items() if key in names)
        return part


Node: TypeAlias = "Text | Items | Map"


def read_document(path: Path, named_at: Place | None = None) -> Node:
    name = os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path)
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        message = f"cannot read {name}: {error.strerror}"
        raise named_at.error(message) if named_at else UsageError(message) from None
    if len(data) > MAX_BYTES:
        raise Place(name, 0).error(f"it is over {MAX_BYTES // 10**6} MB, the limit for one file")
    return parse_document(data, name)


def parse_document(data: bytes, name: str) -> Node:
    if name.lower().endswith(".json"):  # It escapes an emoji as two halves, which YAML refuses.
        data = _PAIR.sub(
            lambda match: json.loads(b'"%s"' % match[0]).encode() if match[1] else match[0], data
        )
    try:
        return _Builder(data, name).document()
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, data, name) from None
    except yaml.reader.ReaderError as error:
        place = Place(name, data.count(b"\n", 0, error.position) + 1)
        raise place.error(f"this is not UTF-8 or UTF-16 text ({error.reason})") from None


def as_map(node: Node | None, what: str, place: Place) -> Map:
    """A node that must be a map. A key with nothing after it counts as an empty one."""
    if node is None or (isinstance(node, Text) and node.is_null):
        return Map(place if node is None else node.place)
    if not isinstance(node, Map):
        raise node.place.error(f"{what} must be a map of names to values")
    return node


def as_texts(node: Node | None, what: str) -> list[Text]:
    """A node that must be one scalar or a list of them."""
    if node is None or (isinstance(node, Text) and node.is_null):
        return []
    items = list(node) if isinstance(node, Items) else [node]
    for item in items:
        if not isinstance(item, Text):
            raise item.place.error(f"{what} must be a name or a list of names")
    return [item for item in items if isinstance(item, Text)]


def merged(base: Map, over: Map) -> Map:
    """Maps are merged key by key, all the way down. In anything else `over` wins."""
    result = Map(over.place)
    result.update(base)
    for key, value in over.items():
        below = result.get(key)
        both_maps = isinstance(below, Map) and isinstance(value, Map)
        result[key] = merged(below, value) if both_maps else value  # type: ignore[arg-type]
    return result


class _Builder:
    """Builds from the parser's events, which lets it refuse a huge document before it exists."""

    def __init__(self, data: bytes, name: str) -> None:
        loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
        self._events: Iterator[Any] = yaml.parse(data, loader)
        self._name = name
        self._anchors: dict[str, tuple[Node, int]] = {}
        self._values = 0

    def document(self) -> Node:
        nodes = []
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                node = self._node(next(self._events), 0)
                if not (isinstance(node, Text) and node.is_null):
                    nodes.append(node)
        if len(nodes) > 1:
            raise nodes[1].place.error("a second YAML document begins here; a file holds one")
        return nodes[0] if nodes else Map(Place(self._name, 1))

    def _node(self, event: Any, depth: int) -> Node:
        place, before = Place(self._name, event.start_mark.line + 1), self._values
        if depth > MAX_DEPTH:
            raise place.error(f"this is nested more than {MAX_DEPTH} levels deep")
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise place.error(
                    f'"*{event.anchor}" refers to no anchor above it. If it is a glob, quote it.'
                )
            node, size = self._anchors[event.anchor]
            self._count(size, place)
            return node
        if event.tag and not event.tag.endswith((":str", ":int", ":float", ":bool")):
            raise place.error(
                f'the tag "{event.tag}" has no meaning here. If it is text, quote it.'
            )
        self._count(1, place)
        if isinstance(event, yaml.ScalarEvent):
            node = Text(
                event.value, place, not event.style and not (event.tag or "").endswith("str")
            )
        elif isinstance(event, yaml.SequenceStartEvent):
            node = Items(place)
            node.extend(self._children(depth))
        else:
            node = self._map(place, self._children(depth))
        if event.anchor:
            self._anchors[event.anchor] = (node, self._values - before)
        return node

    def _children(self, depth: int) -> Iterator[Node]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield self._node(event, depth + 1)

    def _map(self, place: Place, children: Iterator[Node]) -> Map:
        own, result = Map(place), Map(place)
        for key in children:
            if not isinstance(key, Text):
                raise key.place.error('a value that starts with "{{" must be in quotes')
            value = next(children)
            if key == "<<" and key.plain:
                for source in value if isinstance(value, Items) else [value]:
                    for name, item in as_map(source, 'what "<<" merges', key.place).items():
                        result.setdefault(name, item)
            elif key in own:
                first = next(name for name, _ in own.entries() if name == key)
                raise key.place.error(f'"{key}" is repeated; line {first.place.line} has it too')
            else:
                own[key] = value
        result.update(own)
        return result

    def _count(self, values: int, place: Place) -> None:
        self._values += values
        if self._values > MAX_VALUES:
            raise place.error(f"with its aliases expanded, the file has over {MAX_VALUES:,} values")


def _syntax_error(error: yaml.MarkedYAMLError, data: bytes, name: str) -> UsageError:
    mark = error.problem_mark or error.context_mark
    number = mark.line + 1 if mark else 1
    line = b"".join(data.splitlines()[number - 1 : number])
    message = f"this is not valid YAML: {error.problem}"
    if error.context and error.context_mark and error.context_mark.line + 1 != number:
        message += f" ({error.context} that begins on line {error.context_mark.line + 1})"
    if b"\t" in line[: len(line) - len(line.lstrip())]:
        message += ". Indent with spaces, not tabs."
    elif "\u00a0".encode() in b"".join(data.splitlines()[:number]):
        message += (
            ". At or above this line is a no-break space, which YAML does not take for a space."
        )
    elif line.startswith(b"```"):
        message += ". Remove the Markdown fence."
    elif "mapping values" in (error.problem or ""):
        message += '. Check the indentation, and quote any text that contains ": ".'
    elif b"{{" in line:
        message += '. Inside [ ] or { }, text that contains "{{" must be in quotes.'
    return Place(name, number).error(message)


def typed(node: Node) -> Any:
    """A node as a value, with nothing in it taken for a template."""
    if isinstance(node, Text):
        return scalar(str(node)) if node.plain else str(node)
    if isinstance(node, Items):
        return [typed(item) for item in node]
    return {str(key): typed(value) for key, value in node.items()}
