"""The Jinja2 files in `templates/`: orchestrators' definitions, and what `init` writes."""

from __future__ import annotations

import functools
import json
import re
from pathlib import Path

import jinja2

# Legal in a JSON string, but not in YAML, or a line break there.
_NOT_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ud800-\udfff\ufeff\ufffe\uffff]")


def render_template(name: str, **context: object) -> str:
    return _environment().get_template(name).render(context)


def quote(value: object) -> str:
    """A value as JSON that is also YAML. Templates pass all of a user's text through it."""
    text = json.dumps(value, ensure_ascii=False)
    return _NOT_YAML.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


@functools.cache
def _environment() -> jinja2.Environment:
    package = Path(__file__).resolve().parent
    in_wheel, in_checkout = package / "templates", package.parents[1] / "templates"
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(in_wheel if in_wheel.is_dir() else in_checkout),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    )
    environment.filters["quote"] = quote
    return environment
