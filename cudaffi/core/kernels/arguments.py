"""A kernel's arguments, checked and packed. Nothing here queues the kernel."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import Any

from ..._engine.values.convert import ARGUMENT_ERRORS, reworded
from ..._engine.values.kernel_values import Parameter, is_plain_value
from ..arrays import foreign
from ..arrays.descriptor import Descriptor
from ..memory.allocation import Memory
from ..ordering.packages import package_of
from ..shared import tables
from ..wrappers import Wrapped
from .aggregates import parts_of, slot_for
from .cxx_type import CxxType
from .slots import Slot
from .traits import Traits, of_parameter
from .uses import Uses

_UNKNOWN = Slot(None)


class Signature:
    """A kernel's parameters, as slots. `slots` is None if nothing is known about them."""

    def __init__(
        self,
        name: str,
        parameters: Sequence[Parameter] | None,
        types: Sequence[CxxType] | None,
        traits: Traits,
    ) -> None:
        self.name = name
        self.slots = None if parameters is None else tuple(map(Slot, parameters))
        if parameters and types:
            self.slots = tuple(map(slot_for, parameters, types))
        for index, slot in enumerate(self.slots or ()):
            slot.learn(of_parameter(traits, index, slot.size))

    def pack(self, given: tuple[Any, ...], uses: Uses) -> list[bytes]:
        slots = (_UNKNOWN,) * len(given) if self.slots is None else self.slots
        if len(given) != len(slots):
            raise TypeError(
                f"{self.name} takes {len(slots)} arguments, but {len(given)} were given"
            )
        values: list[bytes] = []
        try:
            for value, slot in zip(given, slots, strict=False):
                # The commonest numbers, which ABI mode packs for each launch.
                if type(value) in slot.number_types and (slot.size < 8 or value < tables.raw_start):
                    try:
                        values.append(slot.pack_number(value))
                        continue
                    except (struct.error, OverflowError):
                        pass
                uses.path[0] = len(values)
                values.append(slot.pack_argument(value, 0, uses))
        except ARGUMENT_ERRORS as error:
            raise reworded(error, uses.place(self.name)) from error.__cause__
        return values


def first_device(given: Sequence[Any]) -> int | None:
    """The ordinal of the first array's device, or None. The array may be in a struct or a list."""
    for argument in given:
        value = argument.value if type(argument) is Wrapped else argument
        ordinal = None
        if isinstance(value, Memory | Descriptor):
            if value._resource is not None:
                return value._live().context.ordinal
        elif type(value) in (int, float):
            continue
        elif (parts := parts_of(value)) is not None:
            ordinal = first_device([*parts.values()] if isinstance(parts, dict) else parts)
        elif type(value) in tables.array_types or not is_plain_value(value):
            ordinal = foreign.device_of(value, package_of(value))
        if ordinal is not None:
            return ordinal
    return None
