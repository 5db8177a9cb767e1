"""Strings in a pipeline file are sandboxed Jinja2 templates. An undefined name is an error."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jinja2
import jinja2.meta
from jinja2 import nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment

from respot.base.errors import PlacedError, suggest
from respot.pipeline.document import Items, Map, Node, Text, typed
from respot.rendering.limits import OUT_OF_MEMORY, OverBudget, one_template
from respot.settings.scalars import spell, to_json
from respot.shell.conditional import marked
from respot.shell.quoting import quoters

Context = Mapping[str, object]

# They mark values in a rendered shell string. No file or command line can hold these surrogates.
_OPEN, _NEXT, _CLOSE, _IF = "\ud800", "\ud801", "\ud802", "\ud803"
_SCALARS, _MAPS = (str, int, float), (dict, Mapping)
_FAULTS = (Exception, OverBudget)  # A template can divide by zero, or add a word to a number.
_MARK = re.compile(f"[{_OPEN}{_NEXT}{_CLOSE}]")
_VALUE = re.compile(f"{_OPEN}([^{_OPEN}{_CLOSE}]*){_CLOSE}")
_WHOLE_EXPRESSION = re.compile(r"\s*\{\{-?((?:(?!\{\{|\}\}\s*\S).)*?)-?\}\}\s*", re.DOTALL)


class InputPath(str):
    """The folder of an input, which `| each` turns into those of its instances."""

    instances: tuple[str, ...] = ()
    conditions: tuple[str, ...] = ()  # for each instance, if any of them may be absent


class Inputs(dict[str, InputPath]):
    """`inputs`."""


class Raw(str):
    """Shell text, not a value."""


class _Words(list[str]):
    """Several words."""

    conditions: tuple[str, ...] = ()

    def joined_by(self, join: Callable[[str, str], str]) -> list[str]:
        return list(map(join, self.conditions, self)) if self.conditions else self


_PLAIN = frozenset({str, int, InputPath})


def value_of(node: Node, context: Context, *, with_keys: bool = False) -> Any:
    """A node with its strings rendered. A string that is one whole expression keeps its type."""
    if isinstance(node, Map):
        return {
            text_of(key, context) if with_keys and _is_template(key) else key: value_of(
                value, context, with_keys=with_keys
            )
            for key, value in node.entries()
        }
    if isinstance(node, Items):
        return [value_of(item, context, with_keys=with_keys) for item in node]
    if not _is_template(node):
        return typed(node)
    with _Placed(node, context):
        if expression := _expression(str(node)):
            return _defined(expression(**context))
        return _template(_TEXT, str(node)).render(context)


def words_of(text: Text, context: Context) -> list[str]:
    """One argument of a command, or several if it ends in `| each`."""
    value = value_of(text, context)
    with _Placed(text, context):
        words = value.joined_by(marked) if isinstance(value, _Words) else [spell(value)]
        return [_checked(word) for word in words]


def text_of(text: Text, context: Context) -> str:
    return " ".join(words_of(text, context))


def shell_string(text: Text, context: Context) -> str:
    """A string for `sh`, in which each value stays plain text."""
    with _Placed(text, context):
        if not (template := _script(text)):
            return _checked(text.strip())
        pieces = _VALUE.split(_checked(template.render(context)))
        quoters = _quoters(tuple(pieces[::2]))
        for number, quote in enumerate(quoters):
            pieces[2 * number + 1] = quote(pieces[2 * number + 1])
        return "".join(pieces)


def names_in(node: Node) -> set[str]:
    """The variables that a node's templates use."""
    if isinstance(node, Text):
        with _Placed(node, {}):
            return _names(str(node)) if _is_template(node) else set()
    children = (n for pair in node.entries() for n in pair) if isinstance(node, Map) else node
    return {name for child in children for name in names_in(child)}


def is_expression(text: Text) -> bool:
    return bool(_WHOLE_EXPRESSION.fullmatch(text))


def _is_template(text: str) -> bool:
    return "{{" in text or "{%" in text


def _checked(text: str) -> str:
    if "\0" in text:
        raise ValueError("a command cannot hold a NUL character")
    return text


def _defined(value: object) -> object:
    """The value, with iterators run out and nothing undefined hiding in it."""
    if isinstance(value, _SCALARS):
        return value
    if isinstance(value, jinja2.Undefined):
        value._fail_with_undefined_error()
    if isinstance(value, Mapping):
        return {key: _defined(item) for key, item in value.items()}
    if isinstance(value, Iterable) and not isinstance(value, _Words):
        return [_defined(item) for item in value]
    return value


def _each(value: object) -> _Words:
    if isinstance(value, InputPath):
        words = _Words(value.instances)
        words.conditions = value.conditions
        return words
    value = _defined(value)
    return _Words(map(spell, value if isinstance(value, list) else [value]))


def _as_text(value: object) -> str:
    if isinstance(value, _Words):
        return " ".join(value.joined_by(marked))
    return spell(_defined(value))


def _as_marked(value: object) -> str:
    if type(value) in _PLAIN and _OPEN not in (text := str(value)):
        return f"{_OPEN}{_NEXT}{text}{_CLOSE}"
    if isinstance(value, Raw) or (isinstance(value, str) and _OPEN in value):  # or from a macro
        return str(value)
    words = (
        value.joined_by(f"{{}}{_IF}{{}}".format) if isinstance(value, _Words) else [_as_text(value)]
    )
    return _OPEN + "".join(_NEXT + word for word in words) + _CLOSE


class _Environment(ImmutableSandboxedEnvironment):
    def __init__(self, finalize: Callable[[object], str]) -> None:
        super().__init__(
            undefined=jinja2.StrictUndefined, finalize=finalize, keep_trailing_newline=True
        )
        self.filters["each"] = _each
        self.filters["raw"] = lambda value: Raw(_as_text(value))
        self.filters["tojson"] = lambda value, indent=None: to_json(_defined(value), indent)
        del self.filters["random"], self.globals["lipsum"]  # A key must come out the same twice.

    def getattr(self, obj: Any, attribute: str) -> Any:
        if isinstance(obj, _MAPS) and (attribute in obj or not hasattr(obj, attribute)):
            return self.getitem(obj, attribute)  # A task may be called "update" or "values".
        return super().getattr(obj, attribute)

    def getitem(self, obj: Any, argument: Any) -> Any:
        if not isinstance(obj, _MAPS):
            return super().getitem(obj, argument)
        for key in (argument, str(argument)):
            if key in obj:
                return obj[key]
        hint = f'"{argument}" is not defined.{suggest(str(argument), map(str, obj))}'
        if isinstance(obj, Inputs):
            hint += ' "inputs" has only the data, and the needs that are not dropped.'
        if any("-" in str(key) for key in obj):
            hint += ' Write a name with a hyphen as ["my-name"].'
        return self.undefined(hint=hint)


_TEXT, _SHELL = _Environment(_as_text), _Environment(_as_marked)


@functools.cache
def _template(environment: jinja2.Environment, source: str) -> jinja2.Template:
    return environment.from_string(source)


@functools.cache
def _script(source: str) -> jinja2.Template | None:
    return _template(_SHELL, source.strip()) if _is_template(source) else None


@functools.lru_cache(maxsize=1024)
def _quoters(literals: tuple[str, ...]) -> list[Callable[[str], str]]:
    """For the marked values between these pieces. Most are the same throughout a matrix."""
    if _MARK.search("".join(literals)):
        raise ValueError("a filter has cut through a value. Apply it to the value itself")

    def of_words(quote: Callable[[str], str]) -> Callable[[str], str]:
        def one(word: str) -> str:
            condition, _, word = word.rpartition(_IF)
            return marked(condition, quote(word))

        return functools.lru_cache(64)(
            lambda words: " ".join(map(one if _IF in words else quote, words.split(_NEXT)[1:]))
        )

    return [of_words(quote) for quote in quoters(literals)]


@functools.cache
def _expression(source: str) -> Callable[..., object] | None:
    match = _WHOLE_EXPRESSION.fullmatch(source)
    return _TEXT.compile_expression(match[1], undefined_to_none=False) if match else None


@functools.cache
def _names(source: str) -> set[str]:
    tree, every = _TEXT.parse(source), nodes.Name("vars", "load")
    items = (n.arg for n in tree.find_all(nodes.Getitem) if n.node == every)
    names = {str(item.value) for item in items if isinstance(item, nodes.Const)}
    return jinja2.meta.find_undeclared_variables(tree) | names


class _Placed:
    """Limits a template's time, and gives its errors their line."""

    def __init__(self, text: Text, context: Context) -> None:
        self._text, self._context = text, context

    def __enter__(self) -> None:
        one_template.__enter__()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        one_template.__exit__()
        if error and isinstance(error, _FAULTS) and not isinstance(error, PlacedError):
            raise self._text.place.error(self._explain(error)) from None

    def _explain(self, error: BaseException) -> str:
        if isinstance(error, MemoryError):
            return OUT_OF_MEMORY
        if isinstance(error, jinja2.TemplateSyntaxError):
            return (
                f"bad template: {(error.message or '').rstrip('.')}. "
                "For literal braces, write {% raw %}…{% endraw %}."
            )
        if match := re.fullmatch(r"'(\w+)' is undefined", str(error)):
            return f'"{match[1]}" is not defined.{suggest(match[1], self._context)}'
        return str(error) or type(error).__name__
