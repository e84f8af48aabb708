"""Pasted declarations to a catalog, by the generator that makes those of our own libraries."""

from __future__ import annotations

from typing import Any

from .._codegen.library import Library
from .._codegen.model import GeneratorError, Header
from .._codegen.pasted import read_pasted
from .._codegen.rules import Rules
from .._codegen.vocabulary import Vocabulary
from .._dispatch.artifacts import Artifacts
from .._dispatch.catalog import Catalog, catalog
from .cuda_types import shared_types, stand_ins
from .limits import check_declarations, check_fields
from .rules import pointer_rules, status_rule


class _InMemory(Artifacts):
    def __init__(self, library: Library) -> None:
        ((version, name),) = library.module_names.items()
        module = library.modules[name]
        self._source = module.abi(name).encode()
        self._adopt(library.catalog())
        # Modules are kept by name, and one library may be prototyped again and again.
        self.catalog["modules"] = {version: (f"prototype_{module.stamp:x}", module.stamp)}

    def abi_module(self, name: str) -> bytes:
        return self._source


class _PastedCatalog(Catalog):
    def explain_absence(self, name: str) -> str:
        return f"the declarations for {self.title} have no {name!r}"


def make_catalog(
    declarations: str, settings: dict[str, Any], outputs: dict[str, set[str]]
) -> tuple[Catalog, Header]:
    """`settings` is the `[library]` table of a rules file."""
    header, ours = read_pasted(declarations, stand_ins()), shared_types()
    version = catalog("driver").versions[-1]
    tables: dict[str, Any] = {
        "shared": {n: f"{ours[n].library}.{n}" for n in header.types if n in ours}
    }
    vocabulary = Vocabulary(Rules(tables), {version: header})
    check_declarations(header, vocabulary)
    outputs = {header.symbols.get(name, name): names for name, names in outputs.items()}
    if unknown := outputs.keys() - header.functions.keys():
        raise GeneratorError(f"`outputs` names {min(unknown)}, which they do not declare")
    tables["library"] = settings | status_rule(header, vocabulary)
    tables["functions"] = {
        name: pointer_rules(header, vocabulary, name, outputs.get(name, set()))
        for name in header.functions
    }
    library = Library(settings["title"], Rules(tables), {version: header}, unreviewed=[version])
    if library.skipped:
        raise GeneratorError("{}: {}".format(*min(library.skipped.items())))
    check_fields(library.entries)
    return _PastedCatalog(library.name, _InMemory(library)), header
