"""Preprocessed C to the model."""

from __future__ import annotations

import re

from pycparser import c_ast
from pycparser.c_parser import CParser, ParseError

from .evaluate import Evaluator
from .layout import PRIMITIVES
from .model import (
    VOID,
    Array,
    Constant,
    CType,
    Enum,
    GeneratorError,
    Header,
    Member,
    Named,
    Pointer,
    Record,
    Signature,
)

# What the headers take from the C library beyond the types that CFFI knows.
SYSTEM_TYPES: dict[str, CType] = {
    "off_t": Named("long"),
    "loff_t": Named("long"),
    "struct timespec": Record(
        "struct", "timespec", (Member("tv_sec", Named("long")), Member("tv_nsec", Named("long")))
    ),
}

_BUILT_IN_TYPEDEFS = [name for name in PRIMITIVES if name.endswith("_t")] + ["bool"]
_ALIGNMENT_MARK = "__alignment__"
_NESTED = r"(?:[^()]|\((?:[^()]|\([^()]*\))*\))*"
_ALIGNED_RECORD = re.compile(rf"__attribute__\(\(aligned\(({_NESTED})\)\)\)\s*(\w*)\s*\{{")
_ATTRIBUTE = re.compile(rf"__attribute__\s*\(\(({_NESTED})\)\)")


class Parser:
    """Collects declarations in `header`, and notes which file each came from."""

    def __init__(self, header: Header | None = None) -> None:
        self.header = header or Header(types=dict(SYSTEM_TYPES))
        self.origins: dict[str, str] = {}
        self._evaluate = Evaluator(self.header, self._type)
        self._enum_of_member: dict[str, Enum] = {}
        self._file = ""

    def read(self, text: str) -> None:
        for node in self._parse(_lift_attributes(text)):
            self._file = node.coord.file if node.coord else ""
            match node:
                case c_ast.Typedef():
                    self._define(node.name, self._type(node.type))
                case c_ast.FuncDef():
                    self._read_wrapper(node)
                case c_ast.Decl():
                    ctype = self._type(node.type)
                    if isinstance(ctype, Signature) and "static" not in node.storage:
                        self.header.functions[node.name] = ctype
                        self.origins[node.name] = self._file
                    elif isinstance(ctype, Enum):
                        constants = {name: Constant(value) for name, value in ctype.members}
                        self.header.constants.update(constants)

    def constant(self, expansion: str) -> Constant:
        """The value of a macro, given its full expansion."""
        node = self._parse(f"int macro = {expansion};")[0].init
        if isinstance(node, c_ast.ID) and node.name in self._enum_of_member:
            enum = self._enum_of_member[node.name]
            name = next((n for n, ctype in self.header.types.items() if ctype is enum), None)
            return Constant(self._evaluate(node), name)
        cast = self._type(node.to_type.type) if isinstance(node, c_ast.Cast) else None
        typed = isinstance(cast, Named) and isinstance(self.header.resolve(cast), Pointer | Enum)
        return Constant(
            self._evaluate(node), cast.name if typed and isinstance(cast, Named) else None
        )

    def _parse(self, text: str) -> list[c_ast.Node]:
        known = {*_BUILT_IN_TYPEDEFS, *self.header.types} & set(re.findall(r"\w+", text))
        prelude = "".join(f"typedef int {name};" for name in known)
        try:
            return list(CParser().parse(f"{prelude}\n#line 1\n{text}").ext[len(known) :])
        except (ParseError, RecursionError) as error:
            raise GeneratorError(f"this is not C that can be parsed: {error}") from None

    def _define(self, name: str, ctype: CType) -> None:
        if name in self.header.types.keys() | PRIMITIVES.keys():
            return
        self.header.types[name] = ctype
        self.origins[name] = self._file

    def _read_wrapper(self, node: c_ast.FuncDef) -> None:
        """An inline function that only forwards to a symbol is another name for it."""
        match node.body.block_items:
            case [c_ast.Return(expr=c_ast.FuncCall(name=c_ast.ID(name=symbol), args=arguments))]:
                if arguments and all(isinstance(argument, c_ast.ID) for argument in arguments):
                    self.header.symbols[node.decl.name] = symbol

    def _type(self, node: c_ast.Node) -> CType:
        match node:
            case c_ast.TypeDecl():
                inner = self._type(node.type)
                return (
                    Named(inner.name, "const" in node.quals) if isinstance(inner, Named) else inner
                )
            case c_ast.IdentifierType():
                return Named(_spell(node.names))
            case c_ast.PtrDecl():
                return Pointer(self._type(node.type), "const" in node.quals)
            case c_ast.ArrayDecl():
                return Array(self._type(node.type), self._evaluate(node.dim) if node.dim else 0)
            case c_ast.FuncDecl():
                parameters = tuple(self._parameter(p) for p in node.args or ())
                only_void = parameters == (Member("", VOID),)
                return Signature(self._type(node.type), () if only_void else parameters)
            case c_ast.Struct() | c_ast.Union():
                keyword = type(node).__name__.lower()
                record = None if node.decls is None else self._record(keyword, node)
                return self._hoist(keyword, node.name, record)
            case c_ast.Enum():
                return self._hoist("enum", node.name, node.values and self._enum(node))
        raise GeneratorError(f"{node.coord}: {type(node).__name__} is not supported")

    def _hoist(self, keyword: str, tag: str | None, definition: Record | Enum | None) -> CType:
        """Tags are global in C, so a tagged definition moves to the top level."""
        if tag is None and definition is not None:
            return definition
        if definition is not None:
            self._define(f"{keyword} {tag}", definition)
        return Named(f"{keyword} {tag}")

    def _parameter(self, node: c_ast.Node) -> Member:
        if not isinstance(node, c_ast.Decl | c_ast.Typename):
            raise GeneratorError(f"{node.coord}: every parameter needs a type")
        ctype = self._type(node.type)
        return Member(
            node.name or "", Pointer(ctype.element) if isinstance(ctype, Array) else ctype
        )

    def _record(self, keyword: str, node: c_ast.Struct | c_ast.Union) -> Record:
        fields: list[Member] = []
        alignment = None
        for declaration in node.decls:
            if not isinstance(declaration, c_ast.Decl):
                continue
            if declaration.bitsize or (declaration.align and fields):
                raise GeneratorError(f"{declaration.coord}: CFFI cannot lay out this field")
            if declaration.align:
                alignment = self._evaluate(declaration.align[0].alignment)
            ctype = self._type(declaration.type)
            if declaration.name == _ALIGNMENT_MARK and isinstance(ctype, Array):
                alignment = ctype.length
            else:
                fields.append(Member(declaration.name or "", ctype))
        return Record(keyword, node.name, tuple(fields), alignment)

    def _enum(self, node: c_ast.Enum) -> Enum:
        members, value = [], -1
        for member in node.values.enumerators:
            value = self._evaluate(member.value) if member.value else value + 1
            self._evaluate.enumerators[member.name] = value
            members.append((member.name, value))
        enum = Enum(node.name, tuple(members))
        self._enum_of_member.update((name, enum) for name, _ in members)
        return enum


def _lift_attributes(text: str) -> str:
    """Keep a record's alignment as a marker field, and drop attributes that change no layout."""

    def drop(match: re.Match[str]) -> str:
        if re.match(r"\s*_*(aligned|packed|vector_size|mode)", match[1]):
            raise GeneratorError(f"CFFI cannot lay out a type with {match[0]}")
        return ""

    return _ATTRIBUTE.sub(drop, _ALIGNED_RECORD.sub(rf"\2 {{ char {_ALIGNMENT_MARK}[\1];", text))


def _spell(words: list[str]) -> str:
    """One spelling for each built-in type."""
    if words == ["_Bool"]:
        return "bool"
    size = [word for word in words if word not in ("signed", "unsigned", "int")] or ["int"]
    sign = [w for w in words if w == "unsigned" or (w == "signed" and size == ["char"])]
    return " ".join(sign + size)
