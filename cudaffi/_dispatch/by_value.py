"""The type as which ABI mode passes a struct by value.

libffi cannot pass one that holds a union. Integers and pointers travel just as 32-bit words do, so
a twin of words stands in for those. Floats may travel elsewhere, so they keep their type.
"""

from __future__ import annotations

from .._system.c import backend, ffi

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_twins: dict[int, Any] = {}


def twin(struct: Any) -> Any:
    if _has_floats(struct):
        return struct
    size = ffi.sizeof(struct)
    if size not in _twins:
        ctype = backend.new_struct_type(f"struct words_{size}")
        backend.complete_struct_or_union(
            ctype, [("words", ffi.typeof(f"uint32_t[{size // 4}]"), -1)]
        )
        _twins.setdefault(size, ctype)
    return _twins[size]


def view(ctype: Any, address: Any) -> Any:
    """The memory at an address, as a twin."""
    return ffi.cast(backend.new_pointer_type(ctype), address)[0]


def content(ctype: Any, value: Any) -> bytes:
    return bytes(ffi.buffer(ffi.new(backend.new_pointer_type(ctype), value)))


def _has_floats(ctype: Any) -> bool:
    if ctype.kind == "array":
        return _has_floats(ctype.item)
    if ctype.kind in ("struct", "union"):
        return any(_has_floats(field.type) for _, field in ctype.fields)
    return ctype.cname in ("float", "double")
