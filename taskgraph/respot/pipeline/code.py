"""A task's code: the project files that its command names, and the modules that those import."""

from __future__ import annotations

import ast
import functools
import itertools
import os
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from respot import folders
from respot.pipeline.graph import Invocation
from respot.pipeline.keys import WORKDIR
from respot.pipeline.project import Project

_WORD = re.compile(r"""(?:[^\s'"\\;|&<>()`]|\\.|'[^']*'|"(?:\\.|[^"\\])*")+""", re.DOTALL)
_QUOTING = re.compile(r"""\\(.)|'([^']*)'|"((?:\\.|[^"\\])*)\"""", re.DOTALL)
_PIECE = re.compile(r"""[^\s'"=,:@;|&<>()`\[\]]+""")
_IMPORT = re.compile(
    r"""(?:^|[;'"])[ \t]*((?:from[ \t]+[\w.]+[ \t]+)?import[ \t]+(?:\([^)]*\)|[\w., \t*]+))""",
    re.MULTILINE,
)
_HERE = re.compile(rf"^(\$PWD|\$\{{PWD\}}|{WORKDIR}/{folders.CODE})/")


class CodeFinder:
    def __init__(self, project: Project) -> None:
        self._project = project
        self._closure = functools.cache(self._closure_of)
        self._imports = functools.cache(self._imports_of)
        self._exists = functools.cache(lambda path: os.path.isfile(project.root / path))

    def find(self, invocation: Invocation) -> tuple[set[str], set[str]]:
        """The code of a command, and the files that it names but the project copy leaves out."""
        words = [word for argument in invocation.command for word in _words(argument)]
        pairs = list(itertools.pairwise(words))
        places = list(itertools.accumulate((b for a, b in pairs if a == "cd"), _join, initial=""))
        places += [_join("", b) for a, b in pairs if a == "cd"]
        search = [invocation.env.get("PYTHONPATH", "")]
        search += [word.partition("=")[2] for word in words if word.startswith("PYTHONPATH=")]
        extra = [part for path in search for part in path.split(":") if part]
        roots = tuple(dict.fromkeys(_join(p, e) for p in places for e in ("", *extra, "src")))

        texts = {*invocation.command, *words}
        texts |= {word.partition("=")[2] for word in texts}
        texts |= {piece for word in words for piece in _PIECE.findall(word)}
        named = {_join(place, text) for place in set(places) for text in texts if text}
        named |= {f"{path}/__main__.py" for path in named}
        modules = [name for a, b in pairs if a == "-m" for name in (b, f"{b}.__main__")]
        for argument in invocation.command:
            modules += _imported(_import_lines(argument), "") if "import" in argument else []

        code: set[str] = set()
        for path in filter(self._project.has, named):
            code |= self._closure(path, (os.path.dirname(path), *roots))
        for path in (path for module in modules for path in self._resolve(module, roots)):
            code |= self._closure(path, roots)
        inner = (path for path in named - code if not path.startswith(("/", "..")))
        return code, {path for path in inner if len(path) < 256 and self._exists(path)}

    def _closure_of(self, first: str, roots: tuple[str, ...]) -> frozenset[str]:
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


def _words(text: str) -> Iterator[str]:
    """Words as a shell would split them, and those of a quoted command within."""
    for word in _WORD.findall(text):
        plain = _QUOTING.sub(lambda match: match[1] or match[2] or match[3] or "", word)
        yield plain
        if " " in plain:
            yield from plain.split()


def _join(folder: str, path: str) -> str:
    joined = os.path.normpath(os.path.join(folder, _HERE.sub("", path)))
    return "" if joined == "." else joined


def _parse(source: str | bytes) -> list[ast.Module]:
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
