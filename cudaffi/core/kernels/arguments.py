"""A kernel's arguments, checked and packed. Nothing here queues work."""

from __future__ import annotations

import struct
from collections.abc import Callable
from typing import Any

from ..._engine.bases import array_types
from ..._engine.convert import ARGUMENT_ERRORS, reworded
from ..._engine.kernel_values import INTEGER, REAL, Parameter, argument_bytes, is_plain_value
from ..arrays import foreign
from ..context import Context
from ..memory.allocation import Allocation, Memory
from ..streams.packages import packages

pack_address = struct.Struct("Q").pack
_NUMBER_FORMATS = {
    (REAL, 4): "<f",
    (REAL, 8): "<d",
    (INTEGER, 1): "<B",
    (INTEGER, 2): "<H",
    (INTEGER, 4): "<I",
    (INTEGER, 8): "<Q",
}


# Each argument's bytes, the memory among them, and other packages' arrays by position. The bytes
# of those are left empty, since asking for an address may order streams.
Arguments = tuple[list[bytes], list[Memory], list[tuple[int, foreign.Foreign]]]


class Signature:
    """`parameters` is None where nothing is known about them."""

    def __init__(self, name: str, parameters: tuple[Parameter, ...] | None) -> None:
        self.name, self.parameters = name, parameters
        self._slots = [_slot(parameter) for parameter in parameters or ()]

    def pack(self, given: tuple[Any, ...], context: Context) -> Arguments:
        slots = [_slot(None)] * len(given) if self.parameters is None else self._slots
        if len(given) != len(slots):
            raise TypeError(
                f"{self.name} takes {len(slots)} arguments, but {len(given)} were given"
            )
        packed: Arguments = [], [], []
        values, memory, _ = packed
        try:
            for value, (parameter, pack_number, takes_address) in zip(given, slots, strict=False):
                if pack_number and (type(value) is int or type(value) is float):
                    try:
                        values.append(pack_number(value))
                    except (struct.error, OverflowError):
                        values.append(argument_bytes(parameter, value))
                elif takes_address and isinstance(value, Memory):
                    if value._context_word != context.word:
                        _check_usable(value, context)
                    memory.append(value)
                    values.append(pack_address(value._word))
                else:
                    values.append(_pack_other(parameter, takes_address, value, context, packed))
        except ARGUMENT_ERRORS as error:
            raise self.reworded(error, len(values)) from error.__cause__
        return packed

    def reworded(self, error: Exception, position: int) -> Exception:
        return reworded(error, f"argument {position + 1} of {self.name}")


def first_device(given: tuple[Any, ...]) -> int | None:
    """That of the first array."""
    for value in given:
        if isinstance(value, Memory):
            if value._resource is not None:
                return value._live().context.ordinal
        elif type(value) not in (int, float) and (
            type(value) in array_types or not is_plain_value(value)
        ):
            ordinal = foreign.device_of(value, packages.of(value))
            if ordinal is not None:
                return ordinal
    return None


def _slot(
    parameter: Parameter | None,
) -> tuple[Parameter | None, Callable[[Any], bytes] | None, bool]:
    if parameter is None:
        return None, None, True
    form = _NUMBER_FORMATS.get(parameter)
    takes_address = parameter[0] != REAL and parameter[1] == 8
    return parameter, struct.Struct(form).pack if form else None, takes_address


def _pack_other(
    parameter: Parameter | None,
    takes_address: bool,
    value: Any,
    context: Context,
    packed: Arguments,
) -> bytes:
    if type(value) not in array_types and is_plain_value(value):
        return argument_bytes(parameter, value)
    array = None if isinstance(value, Memory) else foreign.recognise(value)
    if array is None and not isinstance(value, Memory):
        cure = (
            "copy it with Device.to_device"
            if hasattr(value, "__len__")
            else "pass a number, a struct or a GPU array"
        )
        raise TypeError(f"is a {type(value).__name__} on the host; {cure}")
    if array is None or not takes_address:
        assert parameter is not None
        raise TypeError(f"is an array, but the kernel takes a value of {parameter[1]} bytes there")
    _check_device(array.ordinal, context)
    values, _, arrays = packed
    arrays.append((len(values), array))
    return b""


def _check_usable(value: Memory, context: Context) -> None:
    allocation: Allocation | None = value._resource
    if allocation is None:
        raise ValueError(f"is a closed {type(value).__name__}")
    if allocation.origin.kind == "device":
        if not allocation.origin.reaches_peers:
            # The fault would ruin the context.
            raise ValueError(
                f"is {allocation.origin.name} memory of device {allocation.context.ordinal}, "
                f"which kernels on device {context.ordinal} cannot use; copy it there"
            )
        _check_device(allocation.context.ordinal, context)


def _check_device(ordinal: int, context: Context) -> None:
    if ordinal not in context.peers:
        raise ValueError(
            f"is on device {ordinal}, but the launch is on device {context.ordinal}; copy "
            "it there, or call Device.enable_access"
        )
