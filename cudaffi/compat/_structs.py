"""Structs as in cuda.bindings: `getPtr()`, `_ptr=`, and real lists."""

from __future__ import annotations

from .._engine import late
from .._engine.backend import HAS_C_ENGINE
from .._engine.values import convert, fields
from .._engine.values.structs import Struct, StructCodec, make_struct_class
from ..errors import SymbolUnavailableError
from ._fields import Lent, make_fields
from ._plans import is_struct

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .._codegen.schema import Entry, Slot
    from .._engine.scope import Scope

# cuda.bindings is compiled as C++, in which a dim3 starts as (1, 1, 1).
_INITIAL: dict[str, dict[str, Any]] = {
    "dim3": {"x": 1, "y": 1, "z": 1},
    "cudaKernelNodeParams": {"gridDim": (1, 1, 1), "blockDim": (1, 1, 1)},
    "cudaKernelNodeParamsV2": {"gridDim": (1, 1, 1), "blockDim": (1, 1, 1)},
}


class _UnboundField:
    """Answers for a field until its class has a layout, so that `hasattr` can ask the class."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, _struct: None, cls: type[Struct]) -> Any:
        try:
            cls._bind()
        except SymbolUnavailableError as error:
            raise fields.MissingFieldError(*error.args, **vars(error)) from None
        return getattr(cls, self._name)


class _StructType(type):
    def __dir__(cls) -> list[str]:
        return [name for name in super().__dir__() if _is_shown(name) and hasattr(cls, name)]


def _is_shown(name: str) -> bool:
    return name.endswith("__") or not (name.startswith("_") or name in ("buffer", "ctype"))


class CompatStruct(Struct, metaclass=_StructType):
    # This slot is set only on a struct that was made with `_ptr`.
    __slots__ = ("_borrowed",)
    __eq__, __hash__ = object.__eq__, object.__hash__  # type: ignore[assignment]
    _make_fields = staticmethod(make_fields)

    def __dir__(self) -> list[str]:
        return [name for name in super().__dir__() if _is_shown(name)]

    def getPtr(self) -> int:
        """The address of the struct."""
        return self._address

    def _check_extents(self, prefix: str = "") -> None:
        """As in cuda.bindings, a pointer field does not know its buffer's size."""

    def _detach(self) -> None:
        """Make a view show a copy of its memory, which nothing else sees."""
        self._owner = copy = self.__copy__()
        self._address = copy._address
        for name in self._fields:
            if hasattr(self, _view_slot(name)):
                delattr(self, _view_slot(name))

    @classmethod
    def _descriptor(cls, field: fields.Field) -> object:
        cache = getattr(cls, _view_slot(field.slot["name"]), None)
        if cache is None or not HAS_C_ENGINE:
            return super()._descriptor(field)
        return late.c_engine.Member(cache, field)

    def _fill(self, values: tuple[object, ...], fields: dict[str, object] | None) -> None:
        named = dict(fields or ())
        addresses = [*values, *([named.pop("_ptr")] if "_ptr" in named else ())]
        if len(addresses) > 1:
            raise TypeError(f"{self._name} takes one address, and its fields by keyword")
        if addresses and (address := convert.integer(addresses[0], 0, convert.MAX_ADDRESS)):
            self._address, self._borrowed, self._kept = address, True, Lent()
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
    # As in cuda.bindings, `attribute.value.clusterDim.x = 4` makes no new objects.
    views = {
        _view_slot(s["name"])
        for _, layout in entry["layouts"]
        for s in layout["fields"]
        if _is_nested(scope, s)
    }
    if views:
        base = type(f"{name}.views", (base,), {"__slots__": sorted(views)})
    cls = make_struct_class(scope, name, entry, base)
    for field in entry["fields"]:
        setattr(cls, field, _UnboundField(field))
    cls.__module__ = f"cudaffi.compat.{scope.catalog.name}"
    return cls
