"""The Jinja2 files in `templates/`: orchestrators' definitions, and what `init` writes."""

from __future__ import annotations

import functools
import json
import os
import re
import textwrap
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment

from respot.base.errors import PlacedError
from respot.rendering.limits import OUT_OF_MEMORY, OverBudget, bounded, one_template

# Legal in a JSON string, but not in YAML, or a line break there.
_NOT_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ud800-\udfff\ufeff\ufffe\uffff]")
_dedent = functools.lru_cache(maxsize=64)(textwrap.dedent)
_encode = json.JSONEncoder(ensure_ascii=False, check_circular=False).encode


def render_template(name: str, own: Path | None = None, /, **context: object) -> str:
    """Render one of ours or, in its place, a user's own that may extend it."""
    if own is None:
        return _environment(None).get_template(name).render(context)
    try:
        with bounded(), one_template:
            return _environment(own.parent).get_template(own.name).render(context)
    except jinja2.TemplateSyntaxError as error:
        raise PlacedError(f"{error.filename}:{error.lineno}: {error.message}") from None
    except (Exception, OverBudget) as error:  # A template can raise anything.
        problem = str(error) or OUT_OF_MEMORY
        if isinstance(error, jinja2.TemplateNotFound):
            problem = f'there is no template "{error}". Ours is "{name}"'
        raise PlacedError(f"{_place_of(error, own)}: {problem}") from None


def _place_of(error: BaseException, own: Path) -> str:
    if isinstance(error, Exception):  # Jinja gives a template's own line numbers to no other.
        for frame in reversed(traceback.extract_tb(error.__traceback__)):
            if Path(frame.filename).is_relative_to(own.parent) and frame.filename[-3:] != ".py":
                return f"{frame.filename}:{frame.lineno}"
    return str(own)


class CachedTemplate:
    """One of our templates, rendered once for many tasks that differ only in some quoted texts."""

    def __init__(self, render: Callable[[Callable[[str], str]], str]) -> None:
        """`render` gets a function that gives a hole of some name, to use in place of a text."""
        mark = os.urandom(8).hex()
        self._pieces = re.split(f"{mark}(\\w+){mark}", render(lambda name: f"{mark}{name}{mark}"))

    def fill(self, **texts: str | Sequence[str]) -> str:
        """For a list, the hole's line is repeated."""
        pieces = self._pieces.copy()
        for at in range(1, len(pieces), 2):
            if isinstance(text := texts[pieces[at]], str):
                pieces[at] = quote(text)[1:-1]
            else:
                start, end = pieces[at - 1].rpartition("\n")[2], pieces[at + 1].partition("\n")[0]
                pieces[at] = f"{end}\n{start}".join([quote(item)[1:-1] for item in text])
        return "".join(pieces)


def quote(value: object) -> str:
    """A value as JSON that is also YAML. Templates pass all of a user's text through it."""
    # As text, Undefined raises, and names what is missing.
    text = _encode(str(value) if isinstance(value, jinja2.Undefined) else value)
    if text.isascii() and "\x7f" not in text:
        return text
    return _NOT_YAML.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def at(text: str, depth: int) -> str:
    """YAML lines at a depth, however they were indented."""
    if not text or text.isspace():
        return ""
    text, margin = (_dedent(text) if text[0].isspace() else text).strip("\n"), " " * depth
    return margin + text.replace("\n", f"\n{margin}") + "\n"


def members(text: str) -> str:
    """A YAML map as further members of a JSON object."""
    if not text or text.isspace():
        return ""
    import yaml

    try:
        values = yaml.safe_load(textwrap.dedent(text))
    except yaml.YAMLError as error:
        raise ValueError(f"a block is not YAML: {' '.join(str(error).split())}") from None
    if not isinstance(values, dict):
        raise ValueError("a block must be a map of names to values")
    return "".join(f", {quote(str(name))}: {quote(value)}" for name, value in values.items())


def json_e(text: str) -> str:
    """Text that JSON-e leaves as it is."""
    return text.replace("${", "$${")


@functools.cache
def _environment(own_folder: Path | None) -> jinja2.Environment:
    package = Path(__file__).resolve().parents[1]
    in_wheel, in_checkout = package / "templates", package.parents[1] / "templates"
    ours = in_wheel if in_wheel.is_dir() else in_checkout
    kind = ImmutableSandboxedEnvironment if own_folder else jinja2.Environment
    environment = kind(
        loader=jinja2.FileSystemLoader([own_folder, ours] if own_folder else ours, "utf-8-sig"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
        autoescape=jinja2.select_autoescape(["html"]),
    )
    environment.filters |= {"quote": quote, "at": at, "members": members, "json_e": json_e}
    return environment
