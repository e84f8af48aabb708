"""Kernels' parameter types, from the debugging information in PTX that was compiled with -G.

That is DWARF 2 to 4, written as lists of numbers. Damaged information gives no types. Nor does a
kernel get any if a parameter nests more than `DEEPEST` types, or has more than `MOST_TYPES`, for
which an array counts as one element.
"""

from __future__ import annotations

import re
from collections.abc import Collection
from contextlib import suppress
from typing import Any, NamedTuple

from ..kernels import mangled, texels
from ..kernels.layouts import Stored

DEEPEST = 128
MOST_TYPES = 1 << 16

_DATA = re.compile(rb"\.b(8|16|32|64)[ \t]+([^\n/]+)")
# The sizes of the forms of attributes. Addresses have 8 bytes, and offsets 4.
_FIXED_FORMS = {0x01: 8, 0x05: 2, 0x06: 4, 0x07: 8, 0x0B: 1, 0x0C: 1, 0x0E: 4, 0x17: 4, 0x19: 0}
_REFERENCE_FORMS = {0x11: 1, 0x12: 2, 0x13: 4, 0x14: 8}
_BLOCK_FORMS = {0x0A: 1, 0x03: 2, 0x04: 4}
_STRING_FORM, _VARYING_FORMS, _VARYING_BLOCK_FORMS = 0x08, (0x0D, 0x0F), (0x09, 0x18)
_ATTRIBUTES = {
    0x03: "name",
    0x0B: "size",
    0x0C: "bit offset",
    0x0D: "bits",
    0x1C: "value",
    0x2F: "last",
    0x37: "count",
    0x38: "offset",
    0x3E: "encoding",
    0x49: "type",
    0x6E: "symbol",
    0x2007: "symbol",
}
_TAGS = {
    0x01: "array",
    0x02: "struct",
    0x04: "enum",
    0x05: "parameter",
    0x0D: "member",
    0x0F: "pointer",
    0x10: "reference",
    0x13: "struct",
    0x15: "function",
    0x16: "alias",
    0x17: "union",
    0x1C: "member",
    0x21: "bound",
    0x24: "number",
    0x26: "const",
    0x2E: "routine",
    0x35: "volatile",
    0x37: "alias",
    0x3B: "void",
    0x42: "reference",
}
_CATEGORIES = {2: "bool", 4: "float", 5: "signed", 6: "signed", 7: "unsigned", 8: "unsigned"}
_ADD_CONSTANT = b"\x23"
# The front end turns a base class into a member with such a name.
_BASE = re.compile(r"__[bv]_(?:\d|N|St)")
_VOID: Stored = ("number", "void", 0, "void")


class _Entry(NamedTuple):
    tag: str
    facts: dict[str, Any]
    children: list[_Entry]


class _Unreadable(Exception):
    pass


_DAMAGE = (_Unreadable, LookupError, TypeError, ValueError, OverflowError)


def parameters(assembly: bytes, symbols: Collection[str]) -> dict[str, tuple[Stored, ...]]:
    """The parameter types of each of these kernels whose information can be read."""
    try:
        entries = _entries(_section(assembly, b"info"), _section(assembly, b"abbrev"))
    except _DAMAGE:
        return {}
    found = {}
    for entry in entries.values():
        if entry.tag == "routine" and (symbol := entry.facts.get("symbol", "")) in symbols:
            with suppress(*_DAMAGE):
                listed = (each for each in entry.children if each.tag == "parameter")
                found[symbol] = tuple(_Types(entries).of(each, 0, 0) for each in listed)
    return found


class _Bytes:
    def __init__(self, content: bytes) -> None:
        self.content, self.position = content, 0

    def take(self, count: int) -> bytes:
        start, self.position = self.position, self.position + count
        if self.position > len(self.content):
            raise _Unreadable
        return self.content[start : self.position]

    def fixed(self, size: int) -> int:
        return int.from_bytes(self.take(size), "little")

    def varying(self, is_signed: bool = False) -> int:
        """A LEB128 number."""
        number = 0
        for shift in range(0, 70, 7):
            byte = self.fixed(1)
            number |= (byte & 0x7F) << shift
            if byte < 0x80:
                return number - ((byte & 0x40) << shift + 1) * is_signed
        raise _Unreadable

    def value(self, form: int) -> int | str | bytes:
        if (size := _FIXED_FORMS.get(form, _REFERENCE_FORMS.get(form))) is not None:
            return self.fixed(size)
        if form == _STRING_FORM:
            length = self.content.index(0, self.position) - self.position
            return self.take(length + 1)[:-1].decode(errors="replace")
        if form in _VARYING_FORMS:
            return self.varying(is_signed=form == _VARYING_FORMS[0])
        is_varying = form in _VARYING_BLOCK_FORMS
        return self.take(self.varying() if is_varying else self.fixed(_BLOCK_FORMS[form]))


def _section(assembly: bytes, name: bytes) -> _Bytes:
    """The bytes of a debug section. Labels become zeros, since no type needs an address."""
    start = assembly.index(b"{", assembly.rindex(b".section\t.debug_" + name))
    content = bytearray()
    for bits, items in _DATA.findall(assembly, start, assembly.index(b"}", start)):
        for item in map(bytes.strip, items.split(b",")):
            content += int(item if item.isdigit() else 0).to_bytes(int(bits) // 8, "little")
    return _Bytes(bytes(content))


def _entries(info: _Bytes, abbreviations: _Bytes) -> dict[int, _Entry]:
    """The entries of the one compilation unit, by their offsets."""
    shapes = {}
    while code := abbreviations.varying():
        tag, has_children = _TAGS.get(abbreviations.varying(), ""), abbreviations.fixed(1)
        pairs = iter(lambda: (abbreviations.varying(), abbreviations.varying()), (0, 0))
        shapes[code] = tag, has_children, [(_ATTRIBUTES.get(key), form) for key, form in pairs]
    end, version = 4 + info.fixed(4), info.fixed(2)
    if not 2 <= version <= 4:
        raise _Unreadable
    info.take(5)
    entries: dict[int, _Entry] = {}
    open_lists: list[list[_Entry]] = [[]]
    while (offset := info.position) < end:
        if not (code := info.varying()):
            open_lists.pop()
            continue
        tag, has_children, attributes = shapes[code]
        facts = {key or "": info.value(form) for key, form in attributes}
        entries[offset] = entry = _Entry(tag, facts, [])
        open_lists[-1].append(entry)
        if has_children:
            open_lists.append(entry.children)
    return entries


class _Types:
    """Reads one parameter's type. At most two pointers are followed into a struct."""

    def __init__(self, entries: dict[int, _Entry]) -> None:
        self._entries, self._count = entries, 0

    def of(self, user: _Entry, depth: int, pointers: int, keeps_handles: bool = False) -> Stored:
        """The type that an entry names, which lies behind that many pointers.

        With `keeps_handles`, a typedef for a texture or a surface keeps its name.
        """
        self._count += 1
        if depth > DEEPEST or self._count > MOST_TYPES:
            raise _Unreadable
        if "type" not in user.facts:
            return _VOID
        tag, facts, children = entry = self._entries[user.facts["type"]]
        name, size = _name(entry), int(facts.get("size", 0))
        if tag == "alias":
            is_handle = name in texels.HANDLES and keeps_handles
            stored = self.of(entry, depth + 1, pointers, keeps_handles)
            return (stored[0], name, *stored[2:]) if is_handle else stored
        if tag in ("const", "volatile"):
            return tag, self.of(entry, depth + 1, pointers, keeps_handles)
        if tag in ("pointer", "reference"):
            return tag, self.of(entry, depth + 1, pointers + 1, keeps_handles)
        if tag == "array":
            bounds = [each.facts for each in children if each.tag == "bound"]
            stored = self.of(entry, depth + 1 + len(bounds), pointers, keeps_handles)
            for bound in reversed(bounds):
                stored = "array", stored, int(bound.get("count", bound.get("last", -1) + 1)) or None
            return stored
        if tag in ("struct", "union"):
            if not size or pointers > 2:
                return "named", name
            members = (each for each in children if each.tag == "member")
            return (
                tag,
                name,
                size,
                0,
                tuple(self._member(m, name, depth + 1, pointers) for m in members),
            )
        if tag == "number" and facts["encoding"] in _CATEGORIES:
            return tag, name, size, "char" if name == "char" else _CATEGORIES[facts["encoding"]]
        if tag == "enum":
            # Its underlying type is not told, but its values show whether that is unsigned.
            is_high = any(int(each.facts.get("value", 0)) >> 8 * size - 1 > 0 for each in children)
            return (tag, name, size, True) if is_high else (tag, name, size)
        return _VOID if tag == "void" else ("opaque", name or tag)

    def _member(self, entry: _Entry, owner: str, depth: int, pointers: int) -> Stored:
        facts, name = entry.facts, str(entry.facts.get("name", ""))
        offset = facts.get("offset", 0)
        if isinstance(offset, bytes):
            if not offset.startswith(_ADD_CONSTANT):
                raise _Unreadable
            offset = _Bytes(offset[1:]).varying()
        bits = None
        if width := int(facts.get("bits", 0)):
            # DWARF counts from the highest bit of the field's unit.
            bits = 8 * int(facts["size"]) - int(facts["bit offset"]) - width, width
        # Both handles are one type, so a template's instance has whichever name came first.
        own = self.of(entry, depth, pointers, keeps_handles="<" not in owner)
        return "" if _BASE.match(name) else name, int(offset), own, bits


def _name(entry: _Entry) -> str:
    """An entry's name, demangled for older compilers. Newer ones leave out the namespaces."""
    name = str(entry.facts.get("name", ""))
    known = mangled.parse(name)
    return known.name if known else name
