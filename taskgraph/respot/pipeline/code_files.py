"""A task's code: the project files that its command names, and the modules that those import."""

from __future__ import annotations

import ast
import functools
import itertools
import os
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from respot.base import folders
from respot.pipeline.graph import Invocation
from respot.pipeline.keys import WORKDIR
from respot.pipeline.project import Project

_WORD = re.compile(r"""(?:[^\s'"\\;|&<>()`]|\\.|'[^']*'|"(?:\\.|[^"\\])*")+""", re.DOTALL)
_SYNTAX = re.compile(r"""['"\\;|&<>()`]""")
_QUOTING = re.compile(r"""\\(.)|'([^']*)'|"((?:\\.|[^"\\])*)\"""", re.DOTALL)
_PIECE = re.compile(r"""[^\s'"=,:@;|&<>()`\[\]]+""")
_IMPORT = re.compile(
    r"""(?:^|[;'"])[ \t]*((?:from[ \t]+[\w.]+[ \t]+)?import[ \t]+(?:\([^)]*\)|[\w., \t*]+))""",
    re.MULTILINE,
)
_CODE = f"{WORKDIR}/{folders.CODE}"
_HERE = re.compile(rf"^(\$PWD|\$\{{PWD\}}|{_CODE})/")


class Found(NamedTuple):
    code: frozenset[str]
    left_out: frozenset[str]  # named by the command, but not in the project copy


class CodeFinder:
    def __init__(self, project: Project) -> None:
        self._project = project
        self._closure = functools.cache(self._closure_of)
        self._imports = functools.cache(self._imports_of)
        self._named = functools.cache(self._finders_in)
        self._found = functools.cache(self._found_from)
        self._tops = set(os.listdir(project.root))

    def find(self, invocation: Invocation) -> Found:
        command, search = invocation.command, [invocation.env.get("PYTHONPATH", "")]
        whole = " ".join(command)
        is_plain = not _SYNTAX.search(whole)
        words = whole.split() if is_plain else [w for text in command for w in _words(text)]
        if not is_plain or "PYTHONPATH=" in whole:
            search += [word.partition("=")[2] for word in words if word.startswith("PYTHONPATH=")]
        places, roots = _folders(_after("cd", words), tuple(search))

        in_word, in_argument = self._named(places)
        named = frozenset().union(*map(in_word, words), *map(in_argument, command))
        modules: list[str] = []
        for module in _after("-m", words):
            modules += (module, f"{module}.__main__")
        for argument in command if "import" in whole else ():
            modules += _imported(_import_lines(argument), "")
        return self._found(named, tuple(modules), roots)

    def _found_from(
        self, named: frozenset[str], modules: tuple[str, ...], roots: tuple[str, ...]
    ) -> Found:
        code: set[str] = set()
        for path in filter(self._project.has, named):
            code |= self._closure(path, roots, True)
        for path in (path for module in modules for path in self._resolve(module, roots)):
            code |= self._closure(path, roots, False)
        return Found(frozenset(code), named - code)

    def _finders_in(self, places: tuple[str, ...]) -> list[Callable[[str], Sequence[str]]]:
        return [
            functools.cache(functools.partial(self._named_by, places, w)) for w in (True, False)
        ]

    def _named_by(self, places: tuple[str, ...], is_word: bool, text: str) -> Sequence[str]:
        """The files that a word or a whole argument may name. Most name none, and are many."""
        texts = (text, text.partition("=")[2], *(_PIECE.findall(text) if is_word else ()))
        if places == ("",) and not ("./" in text or "PWD" in text or _CODE in text):
            for part in texts:
                if part.partition("/")[0] in self._tops:
                    break
            else:
                return ()
        paths = {_join(place, text) for place in places for text in texts if text}
        paths = {path for path in paths if path.partition("/")[0] in self._tops}
        paths |= {f"{path}/__main__.py" for path in paths}
        return [path for path in paths if self._project.has(path) or self._is_left_out(path)]

    def _is_left_out(self, path: str) -> bool:
        is_inner = not path.startswith(("/", "..")) and len(path) < 256
        return is_inner and os.path.isfile(os.path.join(self._project.root, path))

    def _closure_of(self, first: str, roots: tuple[str, ...], is_script: bool) -> frozenset[str]:
        roots = (os.path.dirname(first), *roots) if is_script else roots
        found, pending = {first}, [first]
        while pending:
            for module in self._imports(pending.pop()):
                # A relative import is spelled from the top of the project, with a slash in front.
                paths = self._resolve(module.lstrip("/"), ("",) if module[0] == "/" else roots)
                pending += [path for path in paths if path not in found]
                found.update(paths)
        return frozenset(found)

    def _resolve(self, module: str, roots: Sequence[str]) -> list[str]:
        """The files that importing a module runs, from the first root that has any."""
        base, _, dotted = module.rpartition("/")
        stems = list(itertools.accumulate(dotted.split("."), os.path.join))
        for root in roots:
            paths = [
                _join(root, os.path.join(base, stem + suffix))
                for stem in stems
                for suffix in (".py", "/__init__.py")
            ]
            if found := list(filter(self._project.has, paths)):
                return found
        return []

    def _imports_of(self, path: str) -> list[str]:
        with open(self._project.root / path, "rb") as file:
            first = file.readline(200)
            if not (path.endswith(".py") or (first.startswith(b"#!") and b"python" in first)):
                return []
            source = first + file.read()
        # The trainer's Python may be newer than ours, and a key must not depend on which parses.
        trees = _parse(source) or _import_lines(source.decode(errors="replace"))
        return list(_imported(trees, os.path.dirname(path)))


@functools.lru_cache(maxsize=1024)
def _folders(
    entered: tuple[str, ...], search: tuple[str, ...]
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Where a command may be when it names a file, and where Python may look for a module."""
    places = [*itertools.accumulate(entered, _join, initial=""), *(_join("", e) for e in entered)]
    extra = [part for path in search for part in path.split(":") if part]
    roots = (_join(place, folder) for place in places for folder in ("", *extra, "src"))
    return tuple(dict.fromkeys(places)), tuple(dict.fromkeys(roots))


def _after(word: str, words: Sequence[str]) -> tuple[str, ...]:
    return tuple(b for a, b in itertools.pairwise(words) if a == word) if word in words else ()


def _words(text: str) -> Iterable[str]:
    """Words as a shell would split them, and those of a quoted command within."""
    return _unquoted_words(text) if _SYNTAX.search(text) else text.split()


def _unquoted_words(text: str) -> Iterator[str]:
    for word in _WORD.findall(text):
        plain = _QUOTING.sub(lambda match: match[1] or match[2] or match[3] or "", word)
        yield plain
        if " " in plain:
            yield from plain.split()


def _join(folder: str, path: str) -> str:
    path = _HERE.sub("", path)
    joined = os.path.normpath(os.path.join(folder, path) if folder else path)
    return "" if joined == "." else joined


def _parse(source: str | bytes) -> list[ast.Module]:
    """No tree for what this Python cannot parse."""
    with warnings.catch_warnings(), suppress(SyntaxError, ValueError, RecursionError):
        warnings.simplefilter("ignore")
        return [ast.parse(source)]
    return []


def _import_lines(source: str) -> list[ast.Module]:
    return [tree for line in _IMPORT.findall(source) for tree in _parse(line)]


def _imported(trees: Iterable[ast.Module], folder: str) -> Iterator[str]:
    for node in (node for tree in trees for node in ast.walk(tree)):
        match node:
            case ast.Import(names=names):
                yield from (alias.name for alias in names)
            case ast.ImportFrom(module=module, names=names, level=level):
                prefix = f"{module}." if module else ""
                if level:
                    package = _join(folder, "../" * (level - 1) or ".")
                    yield f"/{package}/__init__"
                    prefix = f"/{package}/{prefix}"
                yield from (prefix + alias.name for alias in names)
            case ast.Call(
                func=ast.Attribute(attr="import_module") | ast.Name(id="import_module"),
                args=[ast.Constant(value=str(name)), *_],
            ) if name[:1].isalpha():
                yield name
