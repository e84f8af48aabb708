"""Finds any library in the way that CUDA's own are found."""

from __future__ import annotations

import os
from typing import Any

from .._dispatch import numbering
from .._dispatch.catalog import LIBRARIES, Catalog, catalog
from .._dispatch.loaded import Loaded
from .._dispatch.loader import Loader
from .._dispatch.search import Candidate, Search
from .._dispatch.settings import Settings
from .._system import system
from ..errors import SymbolUnavailableError


def describe_library(wanted: str) -> dict[str, Any]:
    """The `[library]` table for a name, a soname or a path."""
    file = os.path.basename(wanted)
    own_name = system.library_name(file)
    is_file = file != wanted or own_name is not None
    name = file if own_name is None else own_name
    if not name or "\0" in wanted:
        raise ValueError(
            "prototype() argument 'library' must be a name such as 'cublas' or a file, not "
            f"{wanted!r}"
        )
    # Some of NVIDIA's libraries still carry the number 10, in every toolkit since.
    majors = range(numbering.major(catalog("driver").versions[-1]), 9, -1)
    # The number in an unknown library's name may be its own, so only its surroundings tell CUDA's.
    known = catalog(name.lower()).library if name.lower() in LIBRARIES else {"releases": {}}
    numbers = {key: known[key] for key in ("releases", "newest_release") if key in known}
    if known.get("independent"):
        numbers = {"releases": {}}
    return numbers | {
        "title": name,
        "part_of": "toolkit",
        "sonames": [file] if is_file else system.file_names(name, majors),
        "wheels": known.get("wheels", [name.lower()]),
        "version": [],
        "manual": "its own manual",
    }


class PrototypeLoader(Loader):
    def __init__(self, known: Catalog, wanted: str) -> None:
        path = wanted if os.path.dirname(wanted) else None
        super().__init__(known, Settings(known, mode="abi", path=path))
        self._soname = wanted if [wanted] == known.library["sonames"] else ""

    def candidates(self, search: Search) -> list[Candidate]:
        found = super().candidates(search)
        return [c for c in found if os.path.basename(c.path).startswith(self._soname)]

    def _open(self, candidate: Candidate) -> Loaded:
        file = system.open_library(candidate.path)
        return _Unversioned(self.catalog, self.settings, file, candidate.source, None)

    def _cure(self) -> str:
        return "If it is elsewhere, give prototype() the file's path."


class _Unversioned(Loaded):
    def describe(self) -> str:
        return f"library is {self.file.path}"

    def unavailable(
        self, symbol: str, since: int, until: int | None = None, what: str = ""
    ) -> SymbolUnavailableError:
        return SymbolUnavailableError(
            f"{self.file.path} does not export {symbol}. Check the spelling, and whether its "
            f"header renames it, as in `#define {symbol} {symbol}_v2`.",
            symbol=symbol,
            since=None,
            found=None,
        )
