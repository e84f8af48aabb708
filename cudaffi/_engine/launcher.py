"""The engine's launcher: all that cudaffi's objects use beside the public bindings.

A kernel's parameter is `(kind, size)`. The C half, in native/launcher.c, takes the same values
as `sized_argument` does here, and falls back on it for the errors.
"""

from __future__ import annotations

import ctypes
from typing import TYPE_CHECKING, Any

from .._dispatch.dl import ffi
from . import convert, memory
from .backend import HAS_C_ENGINE, Block, Handle
from .call import Call
from .convert import ARGUMENT_ERRORS, reworded
from .function import find_plan
from .scope import default_scope

if TYPE_CHECKING or not HAS_C_ENGINE:
    from .pure import LauncherBase, Token, captures
else:
    from ._native import LauncherBase, Token, captures

__all__ = [
    "ARGUMENT_ERRORS",
    "BYTES",
    "INTEGER",
    "REAL",
    "LauncherBase",
    "Parameter",
    "Token",
    "accelerate",
    "captures",
    "is_plain_value",
    "reworded",
    "sized_argument",
]

# These match ParameterKind in launcher.h. A pointer is an integer; BYTES is of unknown type.
INTEGER, REAL, BYTES = range(3)
Parameter = tuple[int, int]

_INTEGERS: dict[int, Any] = {
    1: ctypes.c_uint8,
    2: ctypes.c_uint16,
    4: ctypes.c_uint32,
    8: ctypes.c_uint64,
}


def accelerate(
    launcher: LauncherBase,
    context: int,
    device: int,
    function: int,
    parameters: tuple[Parameter, ...],
    defaults: dict[str, Any] | None,
) -> None:
    """From now on, the launcher's plain launches in this context run in C."""
    scope = default_scope("driver")
    loaded = scope.loader.load()
    launch, current = (
        find_plan(scope.catalog[name], loaded) for name in ("cuLaunchKernel", "cuCtxGetCurrent")
    )
    if loaded.module.mode == "api" and launch and current:
        call = Call(scope, "cuLaunchKernel", launch)

        def fail(status: int) -> None:
            call.fail(status, (None,) * len(call.inputs))

        launcher._add_plan(
            context,
            device,
            function,
            call.address,
            loaded.address(current),
            fail,
            parameters,
            defaults,
        )


def is_plain_value(value: Any) -> bool:
    """Whether it is a number or has a C size, as opposed to being some kind of array."""
    return (
        value is None
        or isinstance(value, int | float | Handle | Block)
        or bool(memory.uses_of(value) & memory.SIZED)
    )


def sized_argument(parameter: Parameter | None, value: Any) -> Any:
    """A plain value as `cuLaunchKernel` takes it. An error completes "argument 2 ..."."""
    size = _size_of(value)
    if size is None:
        return _from_number(parameter, value)
    if parameter is None:
        return value
    kind, needed = parameter
    if size != needed:
        raise TypeError(
            f"is a {type(value).__name__} of {size} bytes, but the kernel takes "
            f"{_describe(parameter)}"
        )
    is_real = bool(memory.uses_of(value) & memory.REAL) or isinstance(
        value, ctypes.c_float | ctypes.c_double
    )
    if kind != BYTES and is_real != (kind == REAL):
        raise TypeError(f"is a {type(value).__name__}, but the kernel takes {_describe(parameter)}")
    return value


def _size_of(value: Any) -> int | None:
    if isinstance(value, Handle):
        return 8
    if isinstance(value, Block):
        return len(value.buffer)  # type: ignore[attr-defined]
    return len(ffi.from_buffer(value)) if memory.uses_of(value) & memory.SIZED else None


def _from_number(parameter: Parameter | None, value: Any) -> Any:
    kind, size = parameter or (BYTES, 0)
    if value is None and kind != REAL and size in (0, 8):
        return ctypes.c_uint64(0)
    if kind == BYTES:
        known = (
            f"takes {size} bytes of a type that is not known"
            if parameter
            else "does not say what it takes"
        )
        raise TypeError(
            f"is a bare {type(value).__name__}, and the kernel {known}; pass a sized value such "
            "as numpy.float32(x) or numpy.int32(n)"
        )
    if kind == REAL:
        number = default_scope("driver").codec("float" if size == 4 else "double").to_c(value)
        return ctypes.c_float(number) if size == 4 else ctypes.c_double(number)
    # PTX does not say whether an integer is signed, so either range will do.
    return _INTEGERS[size](convert.integer(value, -(1 << 8 * size - 1), (1 << 8 * size) - 1))


def _describe(parameter: Parameter) -> str:
    kind, size = parameter
    if kind == REAL:
        return "a float" if size == 4 else "a double"
    return (
        f"{size} bytes"
        if kind == BYTES
        else f"a {8 * size}-bit integer{' or a pointer' * (size == 8)}"
    )
