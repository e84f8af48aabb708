"""Structs as in cuda.bindings: `getPtr()`, `_ptr=`, and real lists."""

from __future__ import annotations

from .._dispatch.dl import ffi
from .._engine import convert, fields
from .._engine.backend import HAS_C_ENGINE
from .._engine.structs import Struct, StructCodec, make_struct_class
from ._codecs import c_string, host_memory
from ._plans import is_struct, restate_type

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .._codegen.schema import Entry, Slot
    from .._engine.codecs import Owner
    from .._engine.scope import Scope

# cuda.bindings is compiled as C++, in which a dim3 starts as (1, 1, 1).
_INITIAL: dict[str, dict[str, Any]] = {
    "dim3": {"x": 1, "y": 1, "z": 1},
    "cudaKernelNodeParams": {"gridDim": (1, 1, 1), "blockDim": (1, 1, 1)},
    "cudaKernelNodeParamsV2": {"gridDim": (1, 1, 1), "blockDim": (1, 1, 1)},
}
# Only in these does assigning a list set its count.
_SELF_COUNTING = ("CUDA_MEMCPY_BATCH_NODE", "CUDA_FABRIC_CPY_BATCH_NODE", "cudaMemcpyBatchNode")


class ArrayField(fields.ArrayField):
    def get(self, base: int, owner: Owner) -> Any:
        return self.codec.load_all(base + self.offset, self.length, owner)


class StringField(fields.BytesField):
    def get(self, base: int, owner: Owner) -> Any:
        return ffi.string(ffi.cast("char *", base + self.offset), self.length)


class BytesField(fields.BytesField):
    def set(self, base: int, value: Any, owner: Owner) -> None:
        super().set(base, bytes(value) if isinstance(value, list) else value, owner)


class TextField(fields.TextField):
    def get(self, base: int, owner: Owner) -> Any:
        return self.cls._scope.codec("text").load(base + self.offset, owner)

    def set(self, base: int, value: Any, owner: Owner) -> None:
        super().set(base, c_string(value), owner)


class MemoryField(fields.PointerField):
    def set(self, base: int, value: Any, owner: Owner) -> None:
        # The header's `void *` does not say whether CUDA writes, so read-only buffers pass too.
        address, _, buffer = host_memory(value, writable=type(value) is bytes)
        self.point(base, address, buffer, owner)


class KernelParamsField(fields.PointerField):
    def set(self, base: int, value: Any, owner: Owner) -> None:
        from ._kernel_params import kernel_params

        self.point(base, *kernel_params(value), owner)


class ListField(fields.ListField):
    """As long as what was assigned, or else as CUDA's own count says."""

    def get(self, base: int, owner: Owner) -> Any:
        address, block = self.pointer(base), self._block(base, owner)
        if block is not None:
            return self.codec.load_all(address, block.size // self.codec.size, block)
        count = int(self.count().get(base, owner)) if "length" in self.slot else 1
        return self.codec.load_all(address, count if address else 0, owner)

    def set(self, base: int, value: Any, owner: Owner) -> None:
        values = [value] if isinstance(value, Struct) else convert.items(value or ())
        block = self.codec.store_all(values) if values else None
        self.point(base, block._address if block else 0, block, owner)
        if self.name.startswith(_SELF_COUNTING):
            self.set_count(base, len(values), owner)


class NumbersField(ListField):
    """A pointer to plain numbers is an address or a buffer, though a list is taken too."""

    def get(self, base: int, owner: Owner) -> Any:
        return self.pointer(base)

    def set(self, base: int, value: Any, owner: Owner) -> None:
        if isinstance(value, list | tuple):
            super().set(base, value, owner)
        else:
            address, _, buffer = host_memory(value, writable=False)
            self.point(base, address, buffer, owner)


_ROLES: dict[str, type[fields.Field]] = {
    "value": fields.Field,
    "array": ArrayField,
    "bytes": BytesField,
    "str": StringField,
    "text": TextField,
    "read": MemoryField,
    "write": MemoryField,
    "kernel_params": KernelParamsField,
    "in": ListField,
}


def _make_fields(cls: type[Struct], cfields: dict[str, Any]) -> dict[str, fields.Field]:
    def class_for(slot: Slot) -> type[fields.Field]:
        holds_numbers = slot["role"] == "in" and slot["type"] not in cls._scope.catalog
        return NumbersField if holds_numbers else _ROLES[slot["role"]]

    slots = map(restate_type, cls._layout["fields"])
    return {slot["name"]: class_for(slot)(cls, slot, cfields[slot["c_name"]]) for slot in slots}


class CompatStruct(Struct):
    # It is set only on a struct that was made with `_ptr`.
    __slots__ = ("_borrowed",)
    __eq__, __hash__ = object.__eq__, object.__hash__  # type: ignore[assignment]
    _make_fields = staticmethod(_make_fields)

    def getPtr(self) -> int:
        """The address of the struct."""
        return self._address

    @classmethod
    def _descriptor(cls, field: fields.Field) -> object:
        cache = getattr(cls, _view_slot(field.slot["name"]), None)
        if cache is None or not HAS_C_ENGINE:
            return super()._descriptor(field)
        from .._engine._native import Member

        return Member(cache, field)

    def _fill(self, values: tuple[object, ...], fields: dict[str, object] | None) -> None:
        named = dict(fields or ())
        addresses = [*values, *([named.pop("_ptr")] if "_ptr" in named else ())]
        if len(addresses) > 1:
            raise TypeError(f"{self._name} takes one address, and its fields by keyword")
        if addresses and (address := convert.integer(addresses[0], 0, convert.MAX_ADDRESS)):
            self._address, self._borrowed = address, True
        super()._fill((), named)


class _CopyBatch(CompatStruct):
    __slots__ = ()

    def set_dsts_srcs(self, dsts: Any, srcs: Any) -> None:
        """Assign both lists, and their count."""
        if len(dsts) != len(srcs):
            raise ValueError(f"dsts has {len(dsts)} items, but srcs has {len(srcs)}")
        self._fill((), {"dsts": dsts, "srcs": srcs})


class CompatStructCodec(StructCodec):
    def check(self, value: Any) -> Struct:
        if type(value) is not tuple:
            return super().check(value)
        # The class itself would take the first item for an address.
        struct = self.cls()
        Struct._fill(struct, value, None)
        return struct


def _view_slot(field: str) -> str:
    return f"_view_of_{field}"


def _is_nested(scope: Scope, slot: Slot) -> bool:
    return slot["role"] == "value" and is_struct(scope.catalog, slot)


def make_compat_struct(scope: Scope, name: str, entry: Entry) -> type[Struct]:
    for _, layout in entry["layouts"]:
        layout["initial"].update(_INITIAL.get(name, {}))
    base: type = _CopyBatch if {"dsts", "srcs"} <= entry["fields"].keys() else CompatStruct
    # As there, `attribute.value.clusterDim.x = 4` makes no new objects.
    views = {
        _view_slot(s["name"])
        for _, layout in entry["layouts"]
        for s in layout["fields"]
        if _is_nested(scope, s)
    }
    if views:
        base = type(f"{name}.views", (base,), {"__slots__": sorted(views)})
    cls = make_struct_class(scope, name, entry, base)
    cls.__module__ = f"cudaffi.compat.{scope.catalog.name}"
    return cls
