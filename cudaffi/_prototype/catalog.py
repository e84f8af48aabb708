"""Pasted declarations to a catalog, by the generator that makes those of our own libraries."""

from __future__ import annotations

import functools
import keyword
import marshal
from collections.abc import Iterator
from typing import Any

from .._codegen.layout import PRIMITIVES, measure
from .._codegen.library import Library
from .._codegen.model import (
    Array,
    CType,
    Enum,
    GeneratorError,
    Header,
    Named,
    Pointer,
    Record,
    Signature,
)
from .._codegen.pasted import read_pasted
from .._codegen.rules import Rules
from .._codegen.vocabulary import Vocabulary, is_char, public
from .._dispatch.artifacts import Artifacts
from .._dispatch.catalog import Catalog, catalog

# The catalogs call these `int`, and do not keep their widths.
_INTEGERS = {"CUdevice": "int", "cuuint32_t": "uint32_t", "cuuint64_t": "uint64_t"}


class _InMemory(Artifacts):
    def __init__(self, library: Library) -> None:
        ((version, name),) = library.module_names.items()
        module = library.modules[name]
        self._source = module.abi(name).encode()
        self.catalog = marshal.loads(library.catalog())
        # Modules are kept by name, and one library may be prototyped again and again.
        self.catalog["modules"] = {version: (f"prototype_{module.stamp:x}", module.stamp)}

    def abi_module(self, name: str) -> bytes:
        return self._source


def make_catalog(
    declarations: str, settings: dict[str, Any], outputs: dict[str, set[str]]
) -> tuple[Catalog, Header]:
    """`settings` is the `[library]` table of a rules file."""
    ours = _cuda_types()
    header = read_pasted(declarations, _INTEGERS | {n: ctype for n, (_, ctype) in ours.items()})
    version = catalog("driver").versions[-1]
    tables: dict[str, Any] = {"shared": {n: ours[n][0] for n in header.types if n in ours}}
    vocabulary = Vocabulary(Rules(tables), {version: header})
    _check_names(header, vocabulary)
    outputs = {header.symbols.get(name, name): names for name, names in outputs.items()}
    if unknown := outputs.keys() - header.functions.keys():
        raise GeneratorError(f"`outputs` names {min(unknown)}, which they do not declare")
    tables["library"] = settings | _status(header, vocabulary)
    tables["functions"] = {
        name: _pointer_rules(header, vocabulary, name, outputs.get(name, set()))
        for name in header.functions
    }
    library = Library(settings["title"], Rules(tables), {version: header}, unreviewed=[version])
    if library.skipped:
        raise GeneratorError("{}: {}".format(*min(library.skipped.items())))
    return Catalog(library.name, _InMemory(library)), header


@functools.cache
def _cuda_types() -> dict[str, tuple[str, str]]:
    """For each handle and enum of the runtime and the driver, its home and how C passes it."""
    types = {}
    for library in ("runtime", "driver"):
        for name in catalog(library).names():
            entry, home = catalog(library)[name], library
            while entry["kind"] in ("alias", "shared"):
                home = entry.get("library", home)
                entry = catalog(home)[entry["type"]]
            if entry["kind"] == "handle":
                types[name] = f"{library}.{name}", "uint64_t"
            elif entry["kind"] == "enum":
                types[name] = f"{library}.{name}", "int32_t" if entry["signed"] else "uint32_t"
    return types


def _check_names(header: Header, vocabulary: Vocabulary) -> None:
    """C keeps tags apart from other names, and a binding cannot."""
    members = [n for t in header.types.values() if isinstance(t, Enum) for n, _ in t.members]
    functions = [*header.functions, *header.symbols]
    for name in (*functions, *members, *map(public, header.types)):
        is_taken = name in ("available", "ffi", "info", "lib", "mro") or name.startswith("_")
        if (name in functions or name in members) and (is_taken or keyword.iskeyword(name)):
            raise GeneratorError(f"{name} cannot be the name of a function or a member in Python")
        if " " not in name and name in header.types:
            tags = (f"{word} {name}" for word in ("struct", "union", "enum"))
            meaning = header.typedef_chain(Named(name))
            if any(tag in header.types and tag not in meaning for tag in tags):
                raise GeneratorError(f"{name} is both a tag and another type; rename one")
    if twice := set(vocabulary.kinds) & {*functions, *members, *header.constants}:
        raise GeneratorError(f"{min(twice)} is both a type and something else; rename one")


def _status(header: Header, vocabulary: Vocabulary) -> dict[str, str]:
    """A result is a status if it is an enum whose zero is named for success, as all NVIDIA's are."""
    statuses = set()
    for signature in header.functions.values():
        name = vocabulary.name_of(header, signature.result) or ""
        result = header.resolve(signature.result)
        members = dict(result.members) if isinstance(result, Enum) else _cuda_members(name)
        if any("success" in member.lower() and not value for member, value in members.items()):
            statuses.add(name)
    if len(statuses) > 1:
        raise GeneratorError(
            f"they return several statuses ({', '.join(sorted(statuses))}); "
            "make one prototype for each"
        )
    return {"status": statuses.pop()} if statuses else {}


def _cuda_members(name: str) -> dict[str, int]:
    if name not in _cuda_types():
        return {}
    known = catalog(_cuda_types()[name][0].partition(".")[0])
    entry = known[known[name].get("type", name)] if known[name]["kind"] == "alias" else known[name]
    return {member: value for member, (value, _) in entry.get("members", {}).items()}


def _pointer_rules(
    header: Header, vocabulary: Vocabulary, function: str, outputs: set[str]
) -> dict[str, str]:
    """A pointer that is no output is plain memory: what it points to is never guessed."""
    signature = header.functions[function]
    _check_by_value(header, function, signature)
    rules = {}
    for position, member in enumerate(signature.parameters):
        name, ctype = member.name or f"arg{position}", header.resolve(member.type)
        if name.startswith("_"):
            raise GeneratorError(f"{function}: rename `{name}` to begin with a letter")
        if vocabulary.name_of(header, member.type) or not isinstance(ctype, Pointer):
            continue
        is_const = isinstance(ctype.target, Named | Pointer) and ctype.target.const
        if name in outputs:
            rules[name] = "out"
        elif is_const and is_char(ctype.target):
            rules[name] = "text?"
        else:
            rules[name] = "read" if is_const else "write"
    if wrong := outputs - rules.keys():
        raise GeneratorError(f"`outputs` names `{min(wrong)}`, which is no pointer of {function}")
    return rules


def _check_by_value(header: Header, function: str, signature: Signature) -> None:
    """The engine passes a struct as words, which is right for integers and pointers only."""
    for ctype in (signature.result, *(member.type for member in signature.parameters)):
        if isinstance(header.resolve(ctype), Record):
            size, alignment = measure(header, ctype)
            has_floats = not {"float", "double"}.isdisjoint(_scalars(header, ctype))
            if has_floats or size % 4 or not size or alignment > 8 or not isinstance(ctype, Named):
                raise GeneratorError(
                    f"{function}: a struct can be passed by value only if it is named, holds no "
                    "floating-point numbers, and is made of whole 32-bit words"
                )


def _scalars(header: Header, ctype: CType) -> Iterator[str]:
    match header.resolve(ctype):
        case Named(name):
            yield PRIMITIVES[name]
        case Array(element):
            yield from _scalars(header, element)
        case Record(fields=fields):
            for member in fields:
                yield from _scalars(header, member.type)
