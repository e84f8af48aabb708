"""CUDA for Python: one install and one program for CUDA 11.8 to 13.5.

The bindings are the modules `driver`, `runtime`, `nvrtc`, `nvjitlink`, `nvvm`, `nvfatbin`, `nvml`
and `cufile`. Importing any of them needs no CUDA.
"""

from __future__ import annotations

from ._binding import Binding, load
from .errors import (
    CompileError,
    ConfigurationError,
    CudaError,
    Error,
    LibraryNotFoundError,
    OutOfMemoryError,
    SymbolUnavailableError,
)

__version__ = "0.1.0"

__all__ = [
    "Binding",
    "CompileError",
    "ConfigurationError",
    "CudaError",
    "Error",
    "LibraryNotFoundError",
    "OutOfMemoryError",
    "SymbolUnavailableError",
    "load",
]

# Imported on first access, so that a binding does not pay for them.
_LATE = {"require": "_require", "prototype": "_prototype"}

TYPE_CHECKING = False
if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        from importlib import import_module

        from ._dispatch.catalog import LIBRARIES

        if name in LIBRARIES:
            return import_module(f"{__name__}.{name}")
        if name not in _LATE:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"{__name__}.{_LATE[name]}"), name)
        return value
