"""A pipeline's variables: `vars_from`, then `vars`, then `--set`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from respot.base.errors import UsageError, suggest
from respot.pipeline.document import (
    Map,
    Node,
    Text,
    as_map,
    as_texts,
    parse_document,
    read_document,
    typed,
)
from respot.pipeline.templating import names_in, text_of, value_of
from respot.settings.scalars import scalar

RESERVED = ("vars", "inputs", "output", "checkpoint_dir", "resume")


def read_variables(document: Map, overrides: Mapping[str, str]) -> tuple[dict[str, Any], set[str]]:
    """The variables, and the names that their own definitions declare or use.

    Only `vars` holds templates, which may use one another. The other two are data.
    """
    declared = as_map(document.get("vars"), '"vars"', document.place)
    for name, _ in declared.entries():
        check_name(name, "variable")
    values: dict[str, Any] = {}
    for text in as_texts(document.get("vars_from"), '"vars_from"'):
        context = _Resolver(declared, dict(values), overrides).context_for(text)
        path = Path(text.place.file).absolute().parent / text_of(text, context)
        loaded = read_document(path, text.place)
        values |= typed(as_map(loaded, "a file of variables", loaded.place))
    resolver = _Resolver(declared, values, overrides)
    names = [*values, *declared, *(name.partition(".")[0] for name in overrides)]
    known = {*values, *declared, *names_in(document.only("vars", "vars_from"))}
    return {str(name): resolver.resolve(name) for name in names}, known


def check_name(name: Text, what: str) -> None:
    if name in RESERVED:
        raise name.place.error(
            f'"{name}" is a name that respot sets. Give the {what} another name.'
        )


class _Resolver(Mapping[str, Any]):
    """It is `vars` within `vars`, where each value is worked out when it is first used."""

    def __init__(self, declared: Map, loaded: dict[str, Any], overrides: Mapping[str, str]) -> None:
        self._declared = declared
        self._loaded = loaded
        self._overrides = overrides
        self._names = {*loaded, *declared, *overrides}
        self._resolved: dict[str, Any] = {}
        self._path: list[str] = []

    def __getitem__(self, name: str) -> Any:
        if name not in self._names:
            raise KeyError(name)
        return self.resolve(name)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._names))

    def __len__(self) -> int:
        return len(self._names)

    def context_for(self, node: Node) -> dict[str, Any]:
        context: dict[str, Any] = dict.fromkeys(self._names)  # The unused ones suggest a name.
        used = {name: self.resolve(name) for name in sorted(names_in(node) & self._names)}
        return context | used | {"vars": self}

    def resolve(self, name: str) -> Any:
        if name not in self._resolved:
            value = self._loaded.get(name)
            if name in self._declared:
                value = _overlay(value, self._evaluate(name))
            for target, text in self._overrides.items():
                first, *rest = target.split(".")
                if first == name:
                    value = _override(value, rest, target, text)
            self._resolved[name] = value
        return self._resolved[name]

    def _evaluate(self, name: str) -> Any:
        node = self._declared[name]
        if name in self._path:
            cycle = " → ".join([*self._path[self._path.index(name) :], name])
            raise node.place.error(f"these variables are defined by one another: {cycle}")
        self._path.append(name)
        value = value_of(node, self.context_for(node))
        self._path.pop()
        return value


def _overlay(below: Any, over: Any) -> Any:
    if not isinstance(over, dict):
        return over
    below = below if isinstance(below, dict) else {}
    return below | {str(key): _overlay(below.get(key), value) for key, value in over.items()}


def _override(value: Any, path: list[str], target: str, text: str) -> Any:
    """A value from the command line is text, unless it replaces a list or a map."""
    if path:
        if not isinstance(value, dict) or path[0] not in value:
            hint = suggest(path[0], value) if isinstance(value, dict) else ""
            raise UsageError(f'--set {target}: there is no "{path[0]}" to set.{hint}')
        return value | {path[0]: _override(value[path[0]], path[1:], target, text)}
    if isinstance(value, list | dict) and text.lstrip().startswith(("[", "{")):
        return typed(parse_document(text.encode(errors="surrogateescape"), f"--set {target}"))
    if isinstance(value, list):
        return [scalar(text)]
    return scalar(text)
