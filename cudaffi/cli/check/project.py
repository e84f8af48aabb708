"""The files under the given paths, and the imports between them."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable, Iterator
from importlib.util import decode_source
from pathlib import Path
from tokenize import TokenError
from typing import Any, NamedTuple

from .names import STARRED, Chain
from .notebook import Notebook
from .reader import Module, read_module

# Folders without `__init__.py` above a package may be part of its name, as `cuda` is of
# `cuda.core`.
_NAMESPACE_LEVELS = 2
_MAX_HOPS = 16
_CYTHON = (".pyx", ".pxd", ".pxi")


class Unreadable(NamedTuple):
    file: str
    line: int
    column: int
    message: str


class Project:
    def __init__(self, paths: Iterable[str]) -> None:
        self.modules: dict[str, Module] = {}
        self.cython: dict[str, str] = {}
        self.unreadable: list[Unreadable] = []
        self._notebooks: dict[str, Notebook] = {}
        self._exports: dict[Chain, Chain] = {}
        self._package_of = functools.cache(self._find_package)
        seen = set()
        for file in (file for path in paths for file in self._python_files(path)):
            if (real := os.path.realpath(file)) not in seen:
                seen.add(real)
                self._read(file)

    def origins(self, module: Module, chain: Chain) -> list[Chain]:
        """What a chain may stand for, once the project's own modules are seen through."""
        if chain[0] == STARRED:
            return [self._follow(origin + chain[1:]) for origin in reversed(module.starred)]
        return [self._follow(chain)]

    def placed(self, record: dict[str, Any]) -> dict[str, Any]:
        """In a notebook, a record gets its `cell`, and its line counts from there."""
        notebook = self._notebooks.get(record["file"])
        return record | notebook.place(record["line"]) if notebook else record

    def _follow(self, chain: Chain) -> Chain:
        for _ in range(_MAX_HOPS):
            cut = next((n for n in range(len(chain), 1, -1) if chain[:n] in self._exports), None)
            if cut is None:
                break
            chain = self._exports[chain[:cut]] + chain[cut:]
        return chain

    def _python_files(self, path: str) -> Iterator[str]:
        def report(error: OSError) -> None:
            self.unreadable.append(Unreadable(error.filename, 1, 1, str(error.strerror)))

        if not os.path.isdir(path):
            yield path
            return
        for folder, folders, names in os.walk(path, onerror=report):
            folders[:] = sorted(name for name in folders if not _is_foreign(folder, name))
            sources = sorted(filter(_is_source, names))
            files = (os.path.join(folder, name) for name in sources)
            yield from map(os.path.normpath, filter(os.path.isfile, files))

    def _read(self, file: str) -> None:
        path = Path(os.path.abspath(file))
        package = self._package_of(path.parent)
        try:
            if file.lower().endswith(_CYTHON):
                self.cython[file] = path.read_text("utf-8-sig", "replace")
                return
            if file.lower().endswith(".ipynb"):
                self._read_notebook(file, Notebook(path))
                return
            module = self.modules[file] = read_module(decode_source(path.read_bytes()), package)
        except SyntaxError as error:
            self._refuse(file, error)
        except (OSError, ValueError, LookupError, TokenError) as error:
            self.unreadable.append(Unreadable(file, 1, 1, str(error)))
        except (RecursionError, MemoryError):
            self.unreadable.append(Unreadable(file, 1, 1, "it is nested too deeply"))
        else:
            self._register(path, package, module)

    def _read_notebook(self, file: str, notebook: Notebook) -> None:
        self.modules[file] = read_module(notebook.source, ())
        self._notebooks[file] = notebook
        for error in notebook.errors:
            self._refuse(file, error)

    def _refuse(self, file: str, error: SyntaxError) -> None:
        self.unreadable.append(Unreadable(file, error.lineno or 1, error.offset or 1, error.msg))

    def _register(self, path: Path, package: Chain, module: Module) -> None:
        folders = path.parent.parts
        stem = () if path.stem == "__init__" else (path.stem,)
        for levels in range(len(package), len(package) + _NAMESPACE_LEVELS + 1):
            name = (*folders[len(folders) - levels :], *stem)
            for export, chain in module.exports.items():
                if chain[: len(name) + 1] != (*name, export):
                    self._exports[*name, export] = chain

    def _find_package(self, folder: Path) -> Chain:
        if folder == folder.parent or not os.path.isfile(folder / "__init__.py"):
            return ()
        return (*self._package_of(folder.parent), folder.name)


def _is_source(name: str) -> bool:
    return name.endswith(".py") or name.lower().endswith((".ipynb", *_CYTHON))


def _is_foreign(parent: str, name: str) -> bool:
    """Hidden folders and environments hold other people's code."""
    marks = (os.path.join(parent, name, mark) for mark in ("pyvenv.cfg", "conda-meta"))
    return name.startswith(".") or any(map(os.path.exists, marks))
