"""The functions of Windows itself."""

from __future__ import annotations

from .c import backend, ffi

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_ONLY_IN_SYSTEM32 = 0x800
_libraries: dict[str, Any] = {}


def function(name: str, signature: str, library: str = "kernel32") -> Any:
    if library not in _libraries:
        _libraries[library] = backend.load_library(f"{library}.dll", _ONLY_IN_SYSTEM32)
    return _libraries[library].load_function(ffi.typeof(signature), name)
