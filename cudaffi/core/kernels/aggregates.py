"""Parameters that are given part by part: structs, their arrays, and tables of addresses.

native/aggregates.c accepts the first two once a slot has its `members`.
"""

from __future__ import annotations

import dataclasses
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from ..._engine.values.kernel_values import BYTES, INTEGER, Parameter
from ..shared import FORM_LIST, FORM_STRUCT, READ
from . import matching
from .array_slot import ArraySlot
from .array_types import WholeArray
from .cxx_type import Array, CxxType, Pointer
from .layouts import Enum, Member, Struct
from .slots import Slot, pack_address
from .traits import Traits, behind, differ_by_item, of_part
from .typed_slot import TypedSlot
from .uses import Uses

_lock = threading.RLock()


def slot_for(parameter: Parameter, declared: CxxType) -> TypedSlot:
    size = parameter[1]
    if isinstance(declared, WholeArray) and (declared.size == size or declared.is_bare_pointer):
        return ArraySlot(parameter, declared)
    if isinstance(declared, Struct) and not declared.numbers:
        # `cuda::std::array` wraps a member whose name is private.
        (name, _, inner, _), *more = declared.members or [Member("", 0, declared)]
        if name.startswith("__") and not more and matching.size_of(inner) == size:
            return slot_for(parameter, inner)
        return StructSlot(parameter, declared)
    if isinstance(declared, Array):
        return ListSlot(parameter, declared)
    if isinstance(declared, Pointer) and takes_arrays(declared.target):
        return TableSlot(parameter, declared)
    return TypedSlot(parameter, declared)


def parts_of(value: Any) -> dict[str, Any] | Sequence[Any] | None:
    """A mapping's, dataclass's or named tuple's parts by name, a list's in order, or None."""
    if isinstance(value, tuple | list):
        names = getattr(value, "_fields", None)
        return value if names is None else dict(zip(names, value, strict=True))
    if isinstance(value, Mapping):
        return dict(value)
    if dataclasses.is_dataclass(type(value)):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return None


def takes_arrays(declared: CxxType) -> bool:
    """Whether a type is or contains a pointer or a whole array."""
    if isinstance(declared, Struct):
        return any(takes_arrays(member.type) for member in declared.members)
    if isinstance(declared, Array):
        return takes_arrays(declared.element)
    if isinstance(declared, WholeArray):
        return not declared.is_bare_pointer
    return isinstance(declared, Pointer)


class StructSlot(TypedSlot):
    def __init__(self, parameter: Parameter, struct: Struct) -> None:
        super().__init__(parameter, struct)
        self._struct, self.form, self.members = struct, FORM_STRUCT, None
        modes = bytearray(self.address_modes)
        for _, offset, own, _ in members_of(struct):
            if isinstance(own, Pointer) and own.target.const and not offset % 8:
                modes[offset // 8] = READ
        self.address_modes = bytes(modes)

    def pack_parts(self, value: Any, waivers: int, uses: Uses) -> bytes | None:
        if (parts := parts_of(value)) is None:
            return None
        members = _settled(self, self._make_members)
        content = bytearray(self.size)
        for slot, part in zip(members, self._in_order(parts, members), strict=True):
            packed = _pack_part(slot, slot.name, part, waivers, uses)
            content[slot.offset : slot.offset + slot.size] = packed
        if isinstance(parts, dict) and not isinstance(value, Mapping):
            self.known[type(value)] = ...
        return bytes(content)

    def _make_members(self) -> tuple[Slot, ...]:
        slots: list[Slot] = []
        for name, offset, own, bits in members_of(self._struct):
            if bits or self._struct.is_union or not name or name in (each.name for each in slots):
                raise TypeError(
                    f"gives members one by one, but {self.takes()} has a union, a bit field "
                    "or a member without a name of its own; pass a ctypes value of the same layout"
                )
            slots.append(slot := _slot_of_part(own, self.traits, offset))
            slot.name, slot.offset = sys.intern(name), offset
        return tuple(slots)

    def _in_order(
        self, parts: dict[str, Any] | Sequence[Any], members: tuple[Slot, ...]
    ) -> Sequence[Any]:
        names = [slot.name for slot in members]
        if not isinstance(parts, dict):
            problem = f"has {len(parts)} items" * (len(parts) != len(names))
        else:
            lacking = [f"lacks `{name}`" for name in names if name not in parts]
            problem = " and ".join(lacking + [f"has `{key}`" for key in parts if key not in names])
        if problem:
            raise TypeError(
                f"{problem}, but the kernel takes {self.takes()}, whose members are "
                f"{', '.join(names)}"
            )
        return [parts[name] for name in names] if isinstance(parts, dict) else parts


class ListSlot(TypedSlot):
    """A member such as `float *p[8]`. If its items take arrays, the last may be left out."""

    def __init__(self, parameter: Parameter, declared: Array) -> None:
        super().__init__(parameter, declared)
        self._declared, self.form, self.members = declared, FORM_LIST, None
        self._items: _Items | None = None

    def pack_parts(self, value: Any, waivers: int, uses: Uses) -> bytes | None:
        if not isinstance(value, tuple | list | np.ndarray):
            return None
        element, length = self._declared.element, self._declared.length or 0
        items = self._items = self._items or _Items(element, self.traits)
        if common := items.common:
            _settled(self, lambda: (common,))
        if len(value) > length or (len(value) < length and not takes_arrays(element)):
            raise ValueError(f"has {len(value)} items, but the kernel takes {self.takes()}")
        return items.pack(value, waivers, uses).ljust(self.size, b"\0")

    def _cure(self) -> str:
        return "pass a list"


class TableSlot(TypedSlot):
    """A pointer such as `float **`. A list of its items is copied to the device for the launch."""

    def __init__(self, parameter: Parameter, declared: Pointer) -> None:
        super().__init__(parameter, declared)
        self._item_type = declared.target
        self._items: _Items | None = None

    def pack_parts(self, value: Any, waivers: int, uses: Uses) -> bytes | None:
        if not isinstance(value, tuple | list):
            return None
        if self.is_written and isinstance(self._item_type, Struct):
            raise TypeError(
                f"is a list, but the kernel takes {self.takes()}, and what it wrote to a copy of "
                "the list would be lost; declare the pointer const"
            )
        items = self._items = self._items or _Items(self._item_type, behind(self.traits))
        content = items.pack(value, waivers, uses)
        return pack_address(uses.upload(content, self.mode)._address if content else 0)

    def _cure(self) -> str:
        return "pass a list, a GPU array, an address or None"


class _Items:
    """The slots of a list's items. They have one in `common`, unless their textures differ."""

    def __init__(self, declared: CxxType, traits: Traits) -> None:
        size = matching.size_of(declared)
        is_mixed = differ_by_item(traits, size)
        self.common = None if is_mixed else _slot_of_part(declared, traits, 0, size)
        self._own = cache(lambda index: _slot_of_part(declared, traits, index * size))

    def pack(self, items: Any, waivers: int, uses: Uses) -> bytes:
        return b"".join(
            _pack_part(self.common or self._own(index), index, item, waivers, uses)
            for index, item in enumerate(items)
        )


def members_of(struct: Struct, start: int = 0, *, opens_unions: bool = False) -> Iterator[Member]:
    """A struct's members, with bases and anonymous structs flattened and empty members left out."""
    for member in struct.members:
        own, offset = member.type, start + member.offset
        is_transparent = isinstance(own, Struct) and not (member.name and own.members)
        if isinstance(own, Struct) and is_transparent and (opens_unions or not own.is_union):
            yield from members_of(own, offset, opens_unions=opens_unions)
        elif matching.size_of(own):
            yield member._replace(offset=offset)


def _settled(slot: Slot, make: Callable[[], tuple[Slot, ...]]) -> tuple[Slot, ...]:
    """A slot's members, which are made once and never replaced, since C may be reading them."""
    with _lock:
        if slot.members is None:
            slot.members = make()
        return slot.members


def _slot_of_part(declared: CxxType, whole: Traits, offset: int, stride: int = 0) -> Slot:
    kind = INTEGER if isinstance(declared, Enum) else BYTES
    slot = slot_for((kind, matching.size_of(declared)), declared)
    slot.learn(of_part(whole, offset, slot.size, stride))
    return slot


def _pack_part(slot: Slot, step: int | str, part: Any, waivers: int, uses: Uses) -> bytes:
    """Packs one member or item. After an error `uses.path` is left pointing at the part."""
    uses.path.append(step)
    content = slot.pack_argument(part, waivers, uses)
    uses.path.pop()
    return content
