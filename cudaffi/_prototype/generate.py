"""Turns declarations into a catalog, with the generator that our own libraries use."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from .._codegen.library import Library
from .._codegen.model import Array, Enum, GeneratorError, Header, Member, Pointer, Signature
from .._codegen.rules import Rules
from .._codegen.schema import Entry
from .._codegen.user_header import Reading
from .._codegen.vocabulary import Vocabulary, public, python_name
from .._dispatch.catalog import catalog
from . import bound_types
from .conventions import Conventions
from .limits import problems, remove
from .rules import FunctionRules, find_statuses


def generate(
    reading: Reading, settings: dict[str, Any], outputs: dict[str, set[str]], is_pasted: bool
) -> tuple[bytes, bytes]:
    """The catalog, and the source of the CFFI module. Nothing is left out of pasted text."""
    header, variables, left_out = reading

    def leave_out(reasons: dict[str, str]) -> None:
        if reasons and is_pasted:
            raise GeneratorError("{}: {}".format(*next(iter(reasons.items()))))
        left_out.update((public(name), why) for name, why in remove(reading, reasons).items())

    while reasons := problems(header):
        leave_out(reasons)
    header.functions = {n: _with_names(_decayed(header, s)) for n, s in header.functions.items()}
    version, bound = catalog("driver").versions[-1], bound_types.among(header)
    tables: dict[str, Any] = {"shared": {n: f"{found.library}.{n}" for n, found in bound.items()}}
    vocabulary = Vocabulary(Rules(tables), {version: header})
    statuses = find_statuses(header, vocabulary, bound)
    leave_out(statuses.others)
    if not header.functions:
        first = "".join(f"; {name}: {why}" for name, why in list(left_out.items())[:1])
        raise GeneratorError(f"it declares no function that can be called{first}")

    conventions = Conventions(
        header, statuses.checked, _by_symbol(outputs, reading), adds_outputs=not is_pasted
    )
    functions = FunctionRules(header, vocabulary, conventions)
    tables |= functions.tables
    tables["library"] = settings | statuses.rules
    tables["library"] |= {
        "keepers": conventions.handle_types(),
        "pointees": functions.pointees,
        "uses": functions.uses,
        "variables": {
            name: (vocabulary.pointee_name(header, variable.type), variable.content)
            for name, variable in variables.items()
        },
    }
    library = Library(settings["title"], Rules(tables), {version: header}, unreviewed=[version])
    if library.skipped and is_pasted:
        leave_out(library.skipped)
    absent = (name for name in left_out if name not in library.entries and name[0] != "_")
    library.skipped |= {name: left_out[name] for name in absent}
    library.entries |= _members_of_bound_enums(header, vocabulary, version)
    name = library.module_names[version]
    return library.catalog(), library.modules[name].abi(name).encode()


def _decayed(header: Header, signature: Signature) -> Signature:
    """A parameter whose typedef is an array or a function is a pointer to it, as in C."""

    def decayed(member: Member) -> Member:
        match header.resolve(member.type):
            case Array(target) | (Signature() as target):
                return Member(member.name, Pointer(target))
        return member

    return replace(signature, parameters=tuple(map(decayed, signature.parameters)))


def _with_names(signature: Signature) -> Signature:
    """Each parameter has its name in Python, which does not begin with an underscore."""
    names = [python_name(member.name.lstrip("_")) for member in signature.parameters]
    parameters = (
        Member(name if name.isidentifier() and names.count(name) == 1 else f"arg{i}", member.type)
        for i, (name, member) in enumerate(zip(names, signature.parameters, strict=True))
    )
    signature = replace(signature, parameters=tuple(parameters))
    if len({member.name for member in signature.parameters}) < len(names):
        return _with_names(signature.without_names())
    return signature


def _by_symbol(outputs: dict[str, set[str]], reading: Reading) -> dict[str, set[str]]:
    by_symbol = {}
    for function, names in outputs.items():
        symbol = reading.header.symbols.get(function, function)
        if symbol not in reading.header.functions:
            why = reading.left_out.get(function)
            what = f"was left out: {why}" if why else "they do not declare"
            raise GeneratorError(f"`outputs` names {function}, which {what}")
        by_symbol[symbol] = {python_name(name.lstrip("_")) for name in names}
    return by_symbol


def _members_of_bound_enums(header: Header, vocabulary: Vocabulary, since: int) -> dict[str, Entry]:
    """The members of enums that cudaffi binds, which the generator leaves to their library."""
    return {
        member: Entry(kind="constant", since=since, value=value, type=public(name))
        for name, ctype in header.types.items()
        if isinstance(ctype, Enum) and vocabulary.kinds[public(name)] == "shared"
        for member, value in ctype.members
    }
