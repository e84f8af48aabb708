"""A flag that any thread can raise through one C function, even after Python has ended."""

from __future__ import annotations

from . import IS_WINDOWS, system
from .c import ffi

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# `create` makes one, `RAISE` is the C function, and `take` frees one that it finds raised.
if IS_WINDOWS:
    _create = system.function("CreateEventW", "void *(*)(void *, int, int, void *)")
    _wait = system.function("WaitForSingleObject", "uint32_t(*)(void *, uint32_t)")
    _free = system.function("CloseHandle", "int(*)(void *)")
    RAISE = system.function("SetEvent", "int(*)(void *)")

    def create() -> Any:
        return _create(ffi.NULL, True, False, ffi.NULL)

    def _is_raised(flag: Any) -> bool:
        return not _wait(flag, 0)

else:
    _SEMAPHORE_BYTES = 64
    _calloc = system.function("calloc", "void *(*)(size_t, size_t)")
    _initialise = system.function("sem_init", "int(*)(void *, int, unsigned)")
    _try = system.function("sem_trywait", "int(*)(void *)")
    _free = system.function("free", "void(*)(void *)")
    RAISE = system.function("sem_post", "int(*)(void *)")

    def create() -> Any:
        semaphore = _calloc(1, _SEMAPHORE_BYTES)
        _initialise(semaphore, 0, 0)
        return semaphore

    def _is_raised(flag: Any) -> bool:
        return not _try(flag)


def take(flag: Any) -> bool:
    if is_raised := _is_raised(flag):
        _free(flag)
    return is_raised
