"""libffi cannot pass a struct that holds a union by value, so ABI mode passes a twin of words.

CUDA's by-value structs hold only integers and pointers, which travel just as the twin's words do.
"""

from __future__ import annotations

from .dl import backend, ffi

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_twins: dict[int, Any] = {}


def twin(size: int) -> Any:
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
