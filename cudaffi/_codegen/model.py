"""The interface that one C header declares."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from .._system import system


class GeneratorError(Exception):
    """A header or a rule that the generator cannot accept."""


@dataclass(frozen=True)
class Named:
    """A built-in type, a typedef, or a tag with its keyword, such as `struct dim3`."""

    name: str
    const: bool = False


@dataclass(frozen=True)
class Pointer:
    target: CType
    const: bool = False


@dataclass(frozen=True)
class Array:
    element: CType
    length: int


@dataclass(frozen=True)
class Member:
    """A field or a parameter. An anonymous one has an empty name."""

    name: str
    type: CType


@dataclass(frozen=True)
class Signature:
    result: CType
    parameters: tuple[Member, ...]

    def without_names(self) -> Signature:
        return Signature(self.result, tuple(Member("", p.type) for p in self.parameters))


@dataclass(frozen=True)
class Record:
    keyword: str
    tag: str | None
    fields: tuple[Member, ...]
    alignment: int | None = None


@dataclass(frozen=True)
class Enum:
    tag: str | None
    members: tuple[tuple[str, int], ...]


@dataclass(frozen=True)
class Constant:
    """A numeric macro. `type` names the handle or enum that it belongs to, if any."""

    value: int
    type: str | None = None


CType = Named | Pointer | Array | Signature | Record | Enum

VOID = Named("void")


@dataclass
class Header:
    # Typedefs and tags, in an order in which C accepts them.
    types: dict[str, CType] = field(default_factory=dict)
    functions: dict[str, Signature] = field(default_factory=dict)
    constants: dict[str, Constant] = field(default_factory=dict)
    # Names that stand for another symbol, and each symbol's per-thread-stream twin.
    symbols: dict[str, str] = field(default_factory=dict)
    per_thread: dict[str, str] = field(default_factory=dict)
    long_bytes: int = system.LONG_BYTES

    def callable_names(self) -> dict[str, str]:
        """Each name that a program can call, and its symbol."""
        own = {symbol: symbol for symbol in self.functions if not symbol.startswith("_")}
        return own | self.symbols

    def typedef_chain(self, ctype: CType) -> list[str]:
        """The names that lead from a type to its definition."""
        names = []
        while isinstance(ctype, Named) and ctype.name in self.types:
            names.append(ctype.name)
            ctype = self.types[ctype.name]
        return names

    def resolve(self, ctype: CType) -> CType:
        chain = self.typedef_chain(ctype)
        return self.types[chain[-1]] if chain else ctype

    def flat_fields(self, record: Record) -> Iterator[Member]:
        """A record's fields as C's `.` sees them, through anonymous members."""
        for member in record.fields:
            if not member.name and isinstance(member.type, Record):
                yield from self.flat_fields(member.type)
            else:
                yield member


def mentioned_names(ctype: CType) -> Iterator[str]:
    match ctype:
        case Named(name):
            yield name
        case Pointer(inner) | Array(inner):
            yield from mentioned_names(inner)
        case Signature(result, members):
            yield from mentioned_names(result)
            for member in members:
                yield from mentioned_names(member.type)
        case Record(fields=members):
            for member in members:
                yield from mentioned_names(member.type)
