"""One parameter of a kernel: what it takes, and why it refuses the rest.

A slot notes in `known` what it has accepted, where native/arguments.c looks it up. So every error
is worded here. Each completes the sentence "argument 2 of scale ...".
"""

from __future__ import annotations

import struct
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._engine.values import convert
from ..._engine.values.kernel_values import (
    BYTES,
    INTEGER,
    REAL,
    Parameter,
    argument_bytes,
    is_plain_value,
)
from .. import pickles
from ..arrays import foreign
from ..arrays.descriptor import Descriptor
from ..memory.allocation import Memory
from ..ordering import addresses, autograd
from ..shared import (
    EITHER_SIGN,
    FORM_PLAIN,
    SIGNED,
    STRIDED,
    TRUTH,
    UNCHECKED,
    UNORDERED,
    WRITE,
    SlotFields,
    tables,
)
from ..wrappers import Wrapped, unchecked
from . import texels
from .traits import Traits, bits_of
from .uses import Uses, check_device, check_usable

_INTEGER_CODES = {1: "b", 2: "h", 4: "i", 8: "q"}
# An array's dtype, and whether it is contiguous and read-only. The dtype is NumPy's, PyTorch's, or
# None for mere bytes.
ArrayFacts = tuple[Any, bool, bool]
GpuArray = Memory | foreign.Foreign
pack_address = struct.Struct("Q").pack


@dataclass(frozen=True)
class KernelParameter:
    """One parameter of a kernel, as `Kernel.parameters` lists it.

    `type` is the C++ type, or None for code that was not compiled here. `size` is in bytes.
    """

    type: str | None
    size: int

    def __reduce__(self) -> tuple[Any, ...]:
        return pickles.reduce("parameter", self.type, self.size)


class Unchecked:
    """Pickles of format 2 name this class, and `unchecked`, in this module."""

    def __new__(cls, stored: tuple[Any]) -> Any:
        return unchecked(*stored)


class Slot(SlotFields):
    """A parameter whose C++ type is unknown. If `parameter` is None, so is its size."""

    def __init__(self, parameter: Parameter | None) -> None:
        self.parameter = parameter
        self.kind, self.size = parameter or (BYTES, 8)
        self.is_typed = self.is_pointer = self.is_written = False
        self.sign, self.mode, self.dtype, self.known = EITHER_SIGN, WRITE, None, {}
        self.form, self.alignment, self.refused_texels = FORM_PLAIN, 1, 0
        self.stores_tiles = True
        self.traits: Traits = ()
        self.address_modes = bytes([WRITE] * (self.size // 8))
        self._settle()

    def learn(self, traits: Traits) -> None:
        """Takes note of what the kernel does with this parameter, or this part of one."""
        self.traits, self.refused_texels = traits, texels.refused_by(bits_of(traits))

    def pack_argument(self, value: Any, waivers: int, uses: Uses) -> bytes:
        """The bytes that the kernel gets. `uses` is told of all the memory that they lead to."""
        if type(value) is Wrapped:
            value, waivers = value.value, waivers | value.waivers
        if isinstance(value, Memory):
            return self.pack_array(value, waivers, uses)
        if isinstance(value, Descriptor):
            return self._pack_descriptor(value, waivers, uses)
        if type(value) not in tables.array_types:
            if (content := self.pack_parts(value, waivers, uses)) is not None:
                return content
            if self.is_value(value):
                return self._pack_value(value, waivers, uses)
        if (array := foreign.recognise(value)) is None:
            raise self.refuse_host_object(value)
        return self.pack_array(array, waivers, uses)

    def pack_parts(self, value: Any, waivers: int, uses: Uses) -> bytes | None:
        """Packs a value that is given part by part, as in a dict or a list. Else None."""
        return None

    def pack_array(self, array: GpuArray, waivers: int, uses: Uses) -> bytes:
        if not self.takes_address:
            raise TypeError(f"is an array, but the kernel takes {self.takes()} there")
        self.judge_array(address := self.take(array, waivers, uses), facts_of(array), waivers)
        return pack_address(address)

    def take(self, array: GpuArray, waivers: int, uses: Uses) -> int:
        """Makes the array one of the launch's uses, and gives its address."""
        mode = self.mode | waivers & UNORDERED
        if isinstance(array, foreign.Foreign):
            check_device(array.ordinal, uses.context)
            return uses.take(array, mode)
        if array._context is not uses.context:
            check_usable(array, uses.context)
        uses.use(array, mode)
        return array._address

    def is_value(self, value: Any) -> bool:
        """Whether an argument is a plain value rather than some kind of array."""
        return is_plain_value(value)

    def pack(self, value: Any, waivers: int) -> bytes:
        if isinstance(value, np.void) and self.parameter and value.nbytes != self.size:
            raise TypeError(f"is {described(value)}, but the kernel takes {self.takes()}")
        return argument_bytes(self.parameter, value)

    def judge_array(self, address: int, facts: ArrayFacts, waivers: int) -> None:
        if not (facts[1] or waivers & STRIDED):
            back = " and copy the result back" * self.is_written
            raise ValueError(
                "is not contiguous in C order, as after a slice, transpose or broadcast, but the "
                f"kernel gets only its address; pass a contiguous copy{back}, or pass "
                "cudaffi.strided(...) if the kernel handles the strides"
            )

    def takes_bytes(self, size: int) -> bool:
        return self.parameter is None or (self.kind != REAL and self.size == size)

    def takes(self) -> str:
        return f"a value of {self.size} bytes"

    def refuse_host_object(self, value: Any) -> TypeError:
        cure = (
            "copy it with Device.to_device"
            if hasattr(value, "__len__")
            else "pass a number, a struct or a GPU array"
        )
        return TypeError(f"is {convert.with_article(type(value).__name__)} on the host; {cure}")

    def _pack_value(self, value: Any, waivers: int, uses: Uses) -> bytes:
        content = self.pack(value, waivers)
        modes = self.address_modes if self.parameter else bytes([WRITE] * (len(content) // 8))
        for used in addresses.ranges_in(content, modes, waivers):
            uses.use_range(used)
        return content

    def _pack_descriptor(self, value: Descriptor[Any], waivers: int, uses: Uses) -> bytes:
        check_usable(value, uses.context)
        if self.is_pointer or not self.takes_bytes(len(value._content)):
            raise TypeError(
                f"is {convert.with_article(type(value).__name__)}, but the kernel takes "
                f"{self.takes()}; declare the parameter as `{value._cxx_type}`"
            )
        if value._texels & self.refused_texels and not waivers & UNCHECKED:
            raise TypeError(texels.mismatch(value._texels, self.refused_texels))
        uses.use(value, self.mode | waivers & UNORDERED)
        if value._watched:
            uses.use_range(autograd.use_of(value._watched, self.stores_tiles))
        return value._content

    def _settle(self) -> None:
        self.takes_address = self.kind != REAL and self.size == 8
        if self.kind == REAL:
            self.address_modes = b""
        # This shortcut packs the commonest numbers. Any other value goes on to `pack`.
        code = None
        if self.kind == REAL:
            code = {4: "f", 8: "d"}.get(self.size)
        elif self.kind == INTEGER and self.sign != TRUTH and self.alignment == 1:
            code = _INTEGER_CODES.get(self.size)
            code = code if self.sign == SIGNED else code and code.upper()
        self.pack_number = struct.Struct(f"<{code or ''}").pack
        self.number_types: set[type] = {int, float} if code else set()


def facts_of(array: GpuArray) -> ArrayFacts:
    """An array's dtype, contiguity and read-only flag. A slot must have taken the array first."""
    if isinstance(array, foreign.Foreign):
        return array.facts()
    return getattr(array, "_dtype", None), array._is_contiguous, array._is_readonly


def described(value: Any) -> str:
    if isinstance(value, np.void):
        return f"a record of {value.nbytes} bytes"
    return "None" if value is None else convert.with_article(type(value).__name__)
