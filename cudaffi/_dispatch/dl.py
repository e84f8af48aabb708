"""The system's dynamic loader. A library opened here is never closed."""

from __future__ import annotations

import os

import _cffi_backend

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

backend: Any = _cffi_backend
# Knows C's own types only, so it serves every snapshot in both modes.
ffi = backend.FFI()

_process = backend.load_library(None)
_RTLD_DI_LINKMAP = 2


def libc(name: str, signature: str) -> Any:
    return _process.load_function(ffi.typeof(signature), name)


_dlopen = libc("dlopen", "uintptr_t(*)(char *, int)")
_dlsym = libc("dlsym", "uintptr_t(*)(uintptr_t, char *)")
_dlerror = libc("dlerror", "char *(*)(void)")
_dlinfo = libc("dlinfo", "int(*)(uintptr_t, int, char ***)")


class SharedObject:
    def __init__(self, handle: int) -> None:
        self.handle = handle
        link_map = ffi.new("char ***")
        _dlinfo(handle, _RTLD_DI_LINKMAP, link_map)
        self.path = os.path.abspath(os.fsdecode(ffi.string(link_map[0][1])))

    def address(self, symbol: str) -> int:
        """Zero if the library does not export the symbol."""
        address: int = _dlsym(self.handle, symbol.encode())
        return address


def open_library(name: str) -> SharedObject:
    # Local, so that an old copy cannot stand in for the newer one that another package needs.
    handle = _dlopen(os.fsencode(name), os.RTLD_LAZY | os.RTLD_LOCAL)
    if not handle:
        raise OSError(os.fsdecode(ffi.string(_dlerror())))
    return SharedObject(handle)


def already_open(soname: str) -> SharedObject | None:
    handle = _dlopen(os.fsencode(soname), os.RTLD_LAZY | os.RTLD_NOLOAD)
    return SharedObject(handle) if handle else None
