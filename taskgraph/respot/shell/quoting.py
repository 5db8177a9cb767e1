"""Putting values into a shell string so that each stays one word of plain text, wherever it is."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

_SAFE = re.compile(r"[\w@%+=:,./-]+", re.ASCII)
_HEREDOC = re.compile(r"""<<-?[ \t]*((?:\\.|'[^']*'|"[^"]*"|[^\s;&|<>()'"\\])+)""")
_KEYWORD = re.compile(r"(case|esac)(?![^\s;)])")
_OPENERS = {"$((": "arithmetic", "$(": "command", "${": "parameter", "`": "backticks"}
_CLOSERS = {"arithmetic": "))", "parameter": "}", "backticks": "`", "double": '"'}
_UNQUOTABLE = {"arithmetic": "$(( ))", "parameter": "${ }", "backticks": "backticks; use $( )"}
_HOLE = "\0"


class _Context(NamedTuple):
    """How the shell reads the place where a value goes."""

    kind: str
    delimiter: str = ""  # of the here-document that it is in


def quoters(literals: Sequence[str]) -> list[Callable[[str], str]]:
    """For each gap between the pieces of a script, what makes a word put there plain text.

    One raises ValueError where no quoting can.
    """
    gaps = zip(_contexts(tuple(literals)), literals, literals[1:], strict=False)
    return [functools.partial(_quote, *gap) for gap in gaps]


def is_unquoted(literals: Sequence[str]) -> list[bool]:
    """For each gap between the pieces of a script, whether words put there are a command's."""
    return [context.kind == "command" for context in _contexts(tuple(literals))]


def skeleton(script: str) -> str:
    """The script with "_" for each character that is quoted or expanded, and without comments."""
    reader = _Reader(script.replace(_HOLE, "_"))
    reader.command(nested=False)
    return "".join(reader.skeleton)


def _quote(context: _Context, before: str, after: str, word: str) -> str:
    kind = context.kind
    if kind == "single":
        return word.replace("'", "'\\''")
    if kind == "comment":
        return word.replace("\n", " ")
    if context.delimiter and context.delimiter in (line.lstrip("\t") for line in word.split("\n")):
        raise ValueError(
            f'a value has the line "{context.delimiter}", which ends its here-document'
        )
    if kind == "verbatim":
        return word
    joins_variable = _ends_in_variable(before)
    if joins_variable and kind not in ("command", "double"):
        raise ValueError("a value would become part of a variable's name. Write that as ${NAME}")
    if kind == "command":
        is_bare = _SAFE.fullmatch(word) and not joins_variable and after[:1] not in ("<", ">")
        return word if is_bare else "'" + word.replace("'", "'\\''") + "'"
    if kind == "double":
        return '""' * joins_variable + re.sub(r'[$`"\\]', r"\\\g<0>", word)
    if kind == "heredoc":
        return re.sub(r"[$`\\]", r"\\\g<0>", word)
    if not _SAFE.fullmatch(word):
        raise ValueError(f'the value "{word}" cannot be kept as text inside {_UNQUOTABLE[kind]}')
    return word


@functools.lru_cache(maxsize=1024)
def _ends_in_variable(text: str) -> bool:
    bare = re.sub(r"\\.", "", text, flags=re.DOTALL)
    if bare.endswith(("\\", "$")):
        raise ValueError(f'a "{bare[-1]}" just before a value would act on it. Remove or escape it')
    return re.search(r"\$\w+\Z", bare) is not None


@functools.lru_cache(maxsize=1024)
def _contexts(literals: tuple[str, ...]) -> list[_Context]:
    reader = _Reader(_HOLE.join(literals))
    reader.command(nested=False)
    return reader.found


class _Reader:
    """Follows just enough of sh's grammar to know how each hole is quoted."""

    def __init__(self, text: str) -> None:
        self.found: list[_Context] = []
        self.skeleton = list(text)
        self._text = text
        self._at = 0
        self._heredocs: list[str] = []  # announced on this line
        self._delimiter = ""
        self._unquotable = ""

    def command(self, nested: bool) -> None:
        cases = 0  # Inside `case`, a ")" ends a pattern.
        while self._at < len(self._text):
            start = self._at
            at_word = start == 0 or self._text[start - 1] in " \t\n;&|()"
            if at_word and (keyword := _KEYWORD.match(self._text, self._at)):
                cases = max(0, cases + (1 if keyword[0] == "case" else -1))
                self._at = keyword.end()
            elif at_word and self._take("#"):
                self._flat("comment", self._find("\n"))
                self._hide(start, " ")
            elif self._take("'"):
                self._flat("single", self._find("'"))
                self._at += 1
                self._hide(start, "_")
            elif self._take('"'):
                self._enclosed("double")
                self._hide(start, "_")
            elif self._take("<<<"):
                pass
            elif heredoc := _HEREDOC.match(self._text, self._at):
                if _HOLE in heredoc[1]:
                    raise ValueError("a value cannot name a here-document")
                self._heredocs.append(heredoc[1])
                self._at = heredoc.end()
            elif self._take("\n"):
                self._read_heredocs()
                self._hide(start, "\n")
            elif not cases and self._take("("):
                self.command(nested=True)
            elif nested and not cases and self._take(")"):
                return
            else:
                self._step("command")
                if self._at > start + 1:
                    self._hide(start, "_")

    def _hide(self, start: int, filler: str) -> None:
        self.skeleton[start : self._at] = filler * len(self._text[start : self._at])

    def _enclosed(self, kind: str) -> None:
        outer = self._unquotable
        self._unquotable = kind if kind in _UNQUOTABLE else outer
        depth = 0
        while self._at < len(self._text) and (depth or not self._take(_CLOSERS[kind])):
            if kind == "arithmetic":
                depth += {"(": 1, ")": -1}.get(self._text[self._at], 0)
            self._step(kind)
        self._unquotable = outer

    def _step(self, kind: str) -> None:
        """Read one character, escape or expansion."""
        if opener := next((opener for opener in _OPENERS if self._take(opener)), None):
            if _OPENERS[opener] == "command":
                self.command(nested=True)
            else:
                self._enclosed(_OPENERS[opener])
            return
        length = 2 if self._text[self._at] == "\\" else 1
        self._flat(kind, self._at + length)

    def _read_heredocs(self) -> None:
        announced, self._heredocs, outer = self._heredocs, [], self._delimiter
        for word in announced:
            self._delimiter = re.sub(r"""['"\\]""", "", word)
            last = re.compile(rf"^\t*{re.escape(self._delimiter)}$|\Z", re.MULTILINE)
            match = last.search(self._text, self._at)
            assert match
            if self._delimiter != word:
                self._flat("verbatim", match.start())
            while self._at < match.start():
                self._step("heredoc")
            self._at = max(self._at, min(match.end() + 1, len(self._text)))
        self._delimiter = outer

    def _flat(self, kind: str, end: int) -> None:
        context = _Context(self._unquotable or kind, self._delimiter)
        self.found += [context] * self._text.count(_HOLE, self._at, end)
        self._at = end

    def _take(self, token: str) -> bool:
        if found := self._text.startswith(token, self._at):
            self._at += len(token)
        return found

    def _find(self, token: str) -> int:
        index = self._text.find(token, self._at)
        return len(self._text) if index < 0 else index
