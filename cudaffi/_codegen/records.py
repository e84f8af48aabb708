"""Turns a struct's declarations and rules into its fields in each snapshot."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator

from .cprint import declare
from .layout import measure
from .model import Array, CType, GeneratorError, Header, Member, Named, Pointer, Record
from .plans import plan_callback
from .rules import parse_rule, without_revision
from .schema import Entry, Layout, Slot
from .vocabulary import Vocabulary, is_char, is_void, public, python_name

# A field of one of these names gives way to the attribute that every struct has.
_RESERVED = {"buffer", "ctype"}


def struct_entries(vocabulary: Vocabulary, strict: bool) -> dict[str, Entry]:
    """An entry for each struct, and one named `Outer.field` for each unnamed struct inside it."""
    entries: dict[str, Entry] = {}
    for name, definitions in vocabulary.definitions.items():
        if vocabulary.kinds[name] != "struct" or vocabulary.canonical[name] != name:
            continue
        for version, definition in definitions.items():
            describer = _Describer(vocabulary, version, definition, strict)
            for inner_name, layout in describer.layouts(name, (definition,), describer.record):
                entry = entries.setdefault(
                    inner_name, Entry(kind="struct", since=version, layouts=[], fields={})
                )
                _add_layout(entry, version, layout)
    for name in vocabulary.rules["picklable"]:
        if name in vocabulary.canonical:
            entries[vocabulary.canonical[name]]["picklable"] = True
    return entries


def _add_layout(entry: Entry, version: int, layout: Layout) -> None:
    layouts = entry["layouts"]
    if layouts and layouts[-1][1] == layout:
        layouts[-1] = ((*layouts[-1][0], version), layout)
    else:
        layouts.append(((version,), layout))
    for field in layout["fields"]:
        entry["fields"].setdefault(field["name"], version)


class _Describer:
    def __init__(self, vocabulary: Vocabulary, version: int, definition: str, strict: bool) -> None:
        self.vocabulary = vocabulary
        self.rules = vocabulary.rules
        self.header = vocabulary.headers[version]
        self.strict = strict
        record = self.header.types[definition]
        assert isinstance(record, Record)
        self.record = record
        self.names = [
            n
            for n, meanings in vocabulary.definitions.items()
            if meanings.get(version) == definition
        ]
        self.names += [without_revision(name) for name in self.names]

    def layouts(
        self, name: str, path: tuple[str, ...], record: Record
    ) -> Iterator[tuple[str, Layout]]:
        fields, initial = [], {}
        for member in self.header.flat_fields(record):
            inner = member.type.element if isinstance(member.type, Array) else member.type
            if isinstance(inner, Record):
                yield from self.layouts(f"{name}.{member.name}", (*path, member.name), inner)
            slot = self._field(name, member)
            if slot["role"] == "initial":
                initial[slot["name"]] = self._initial(slot.pop("argument"), record)
                slot["role"] = "value"
            fields.append(slot)
        self._check_references(name, fields)
        shape = hashlib.sha256(f"{public(path[0])}{path[1:]}{_shape(self.header, record)}".encode())
        layout = Layout(
            path=path,
            alignment=measure(self.header, record)[1],
            shape=shape.hexdigest()[:16],
            fields=fields,
            initial=initial,
        )
        if record is self.record and (key := self.rules.find("extents", self.names)):
            layout["extents"] = self.rules["extents"][key]
        yield name, layout

    def _initial(self, choices: str, record: Record) -> int:
        for word in choices.split(" or "):
            if word == "sizeof":
                return measure(self.header, record)[0]
            if word in self.header.constants:
                return self.header.constants[word].value
            if re.fullmatch(r"-?\d+|0x[\da-f]+", word):
                return int(word, 0)
        raise GeneratorError(f"`{choices}` in a rule is not a macro or a number")

    def _check_references(self, owner: str, fields: list[Slot]) -> None:
        named = {word for field in fields for word in (field.get("length"), field.get("argument"))}
        unknown = set(filter(None, named)) - {field["name"] for field in fields}
        if unknown and self.strict:
            raise GeneratorError(f"{owner}: `{min(unknown)}` in a rule is not a field")

    def _field(self, owner: str, member: Member) -> Slot:
        rule = self.rules.member("structs", self.names, member.name) or self._convention(
            owner, member
        )
        slot = parse_rule(rule)
        slot["name"] = member.name + "_" if member.name in _RESERVED else python_name(member.name)
        slot["c_name"] = member.name
        ctype = self.header.resolve(member.type)
        if slot["role"] == "callback":
            slot["callback"] = plan_callback(self.vocabulary, self.header, ctype)
        elif slot["role"] == "id":
            slot["renumbered"] = self._renumbered(slot.pop("argument"))
        elif slot["role"] == "text" and isinstance(ctype, Array):
            slot["role"] = "str"
        if "type" not in slot and slot["role"] in ("value", "initial", "id", "array", "in"):
            slot["type"] = self._element_type(owner, member, slot["role"])
        self.vocabulary.note_declared(member.type, slot)
        return slot

    def _element_type(self, owner: str, member: Member, role: str) -> str:
        ctype, resolved = member.type, self.header.resolve(member.type)
        if isinstance(resolved, Array):
            ctype = resolved.element
        elif role == "in" and isinstance(resolved, Pointer):
            ctype = resolved.target
        if isinstance(ctype, Record):
            return f"{owner}.{member.name}"
        return self.vocabulary.pointee_name(self.header, ctype)

    def _convention(self, owner: str, member: Member) -> str:
        match self.header.resolve(member.type):
            case Array(Named("char")) if member.name in self.rules["text_fields"]:
                return "text"
            case Array(Named("char" | "unsigned char")):
                return "bytes"
            case Array():
                return "array"
            case Pointer(target) if not self.vocabulary.name_of(self.header, member.type):
                if is_char(target):
                    return "text"
                if is_void(target) or not self.strict:
                    return "read" if isinstance(target, Named) and target.const else "write"
                raise GeneratorError(
                    f"{owner}: no rule covers `{declare(member.type, member.name)}`"
                )
        macros = [name.removesuffix("_t") for name in self.names]
        macro = next((name for name in macros if name in self.header.constants), None)
        return f"initial {macro}" if member.name == "version" and macro else "value"

    def _renumbered(self, prefix: str) -> dict[int, int]:
        """From the newest value of each identifier to its value here, where the two differ."""
        newest: dict[str, int] = {}
        for header in self.vocabulary.headers.values():
            newest.update((name, constant.value) for name, constant in header.constants.items())
        return {
            newest[name]: constant.value
            for name, constant in self.header.constants.items()
            if name.startswith(prefix) and name != f"{prefix}MAX" and newest[name] != constant.value
        }


def _shape(header: Header, ctype: CType) -> str:
    match header.resolve(ctype):
        case Record(keyword, _, fields, alignment):
            members = ",".join(f"{field.name}:{_shape(header, field.type)}" for field in fields)
            return f"{keyword}{alignment}({members})"
        case Array(element, length):
            return f"{length}*{_shape(header, element)}"
    return str(measure(header, ctype)[0])
