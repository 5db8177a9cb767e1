"""Words of a command that count only if an input is there, which is known long after rendering.

The marks lie outside a word's quotes, and no shell gives their characters a meaning.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Collection, Sequence

_MARKED = re.compile(r"(?s)%respot-if-([0-9a-f]{12})%(.*?)%respot-fi%")


def name_of(path: str) -> str:
    """For the marks of the input at this path."""
    return hashlib.sha256(path.encode()).hexdigest()[:12]


def marked(name: str, word: str) -> str:
    return f"%respot-if-{name}%{word}%respot-fi%" if name else word


def in_text(text: str, absent: Collection[str]) -> str:
    """`absent` has the names of the inputs that are not there."""
    return _MARKED.sub(lambda found: "" if found[1] in absent else found[2], text)


def in_command(command: Sequence[str], absent: Collection[str]) -> list[str]:
    return [own for word in command if (own := in_text(word, absent)) or not word]
