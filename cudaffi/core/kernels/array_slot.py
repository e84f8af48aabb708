"""A parameter that takes a whole array. native/array_slot.c accepts what is plainly right."""

from __future__ import annotations

import math
from typing import Any

from ..._engine.values.kernel_values import Parameter
from ..arrays.foreign import Foreign
from ..arrays.layout import Numbers, c_strides, is_packed
from ..shared import ANY_ORDER, C_ORDER, FORM_ARRAY, UNCHECKED
from . import matching
from .array_types import CHECK_BYTES, WholeArray
from .slots import GpuArray, facts_of, pack_address
from .typed_slot import TypedSlot
from .uses import Uses


class ArraySlot(TypedSlot):
    def __init__(self, parameter: Parameter, whole: WholeArray) -> None:
        super().__init__(parameter, whole)
        self._aim_at(whole.element)
        self._whole, self.form = whole, FORM_ARRAY
        self.extents, self.order, self.index_size = whole.extents, whole.order, whole.index.size
        self.itemsize = matching.size_of(whole.element)
        is_signed = whole.index.category == "signed"
        self.highest_index = (1 << min(8 * self.index_size - is_signed, 63)) - 1
        self.lowest_stride = -self.highest_index if is_signed and whole.is_ours else 0

    def pack_parts(self, value: Any, waivers: int, uses: Uses) -> bytes | None:
        """Packs None as an array without elements, whose address is null."""
        if value is not None or any(self.extents):
            return None
        return self._content(0, [], uses)

    def is_value(self, value: Any) -> bool:
        return value is not None and not isinstance(value, int | float) and super().is_value(value)

    def pack_array(self, array: GpuArray, waivers: int, uses: Uses) -> bytes:
        address = self.take(array, waivers, uses)
        dtype, _, is_readonly = facts_of(array)
        self.judge_array(address, (dtype, True, is_readonly), waivers)
        shape, strides = self._in_elements(*_layout_of(array))
        self._judge_shape(shape)
        self._judge_strides(shape, strides, waivers)
        lengths = [n for n, fixed in zip(shape, self.extents, strict=True) if fixed is None]
        if self.order == ANY_ORDER:
            # A stride that is out of range belongs to an axis that no index moves along.
            lengths += [s * (self.lowest_stride <= s <= self.highest_index) for s in strides]
        return self._content(address, lengths, uses)

    def refuse_host_object(self, value: Any) -> TypeError:
        if hasattr(value, "__len__"):
            return super(TypedSlot, self).refuse_host_object(value)
        return super().refuse_host_object(value)

    def _cure(self) -> str:
        return "pass a GPU array"

    def _content(self, address: int, numbers: list[int], uses: Uses) -> bytes:
        listed = [each.to_bytes(self.index_size, "little", signed=each < 0) for each in numbers]
        check = b"".join(map(pack_address, uses.watch())) if self._whole.is_checked else b""
        room = self.size - CHECK_BYTES * self._whole.is_checked
        return b"".join([pack_address(address), *listed]).ljust(room, b"\0") + check

    def _in_elements(self, shape: Numbers, strides: Numbers, size: int) -> tuple[Numbers, Numbers]:
        """The shape and strides in the kernel's elements.

        A last axis may make up one element, as three floats make a `float3`.
        """
        # The compiler leaves out the layout of a struct that the kernel does not use.
        wanted = self.itemsize or size
        if size != wanted:
            if shape[-1:] != (wanted / size,) or (strides[-1] != size and 0 not in shape):
                raise TypeError(
                    f"has elements of {size} bytes, but the kernel takes {self.takes()}, whose "
                    f"elements have {wanted}; give it such a dtype, or a last axis without gaps "
                    "that makes up one element"
                )
            shape, strides = shape[:-1], strides[:-1]
        axes = zip(shape, strides, strict=True)
        if 0 not in shape and any(length > 1 and stride % wanted for length, stride in axes):
            problem = f"has the strides {strides}, which are not whole elements of {wanted} bytes"
            raise self._refusal(problem, "pass a copy")
        return shape, tuple(stride // wanted for stride in strides)

    def _judge_shape(self, shape: Numbers) -> None:
        if len(shape) != len(self.extents):
            count = len(self.extents)
            cure = f"pass one of {count} {'axis' if count == 1 else 'axes'}, as by reshape"
            raise self._refusal(f"has the shape {shape}", cure)
        for axis, (length, fixed) in enumerate(zip(shape, self.extents, strict=True)):
            if fixed not in (None, length):
                raise self._refusal(f"has the shape {shape}", f"axis {axis} must have {fixed}")

    def _judge_strides(self, shape: Numbers, strides: Numbers, waivers: int) -> None:
        axes = [] if 0 in shape else [(s, n) for s, n in zip(strides, shape, strict=True) if n > 1]
        reach = sum(abs(stride) * (length - 1) for stride, length in axes)
        if (needed := max(reach, math.prod(shape), *shape)) > self.highest_index:
            raise OverflowError(
                f"needs indices up to {needed}, but the kernel takes {self.takes()}, whose "
                f"`{self._whole.index}` ends at {self.highest_index}; give it a wider index type"
            )
        if self.order != ANY_ORDER:
            step, name = (1, "C") if self.order == C_ORDER else (-1, "Fortran")
            if not is_packed(shape[::step], strides[::step], c_strides(shape[::step], 1)):
                cure = "pass a copy in that order, or declare a cudaffi::array"
                raise self._refusal(f"is not contiguous in {name} order", cure)
        elif any(stride < self.lowest_stride for stride, _ in axes):
            cure = "pass a copy, or declare a cudaffi::array with a signed index"
            raise self._refusal("has a reversed axis", cure)
        if self.is_written and not waivers & UNCHECKED and _may_overlap(axes):
            problem = "has several elements in one place, as a broadcast view has"
            raise ValueError(self._mistake(problem, "declare its elements const, or pass a copy"))

    def _refusal(self, problem: str, cure: str) -> ValueError:
        """The error for a mistake that no wrapper can waive."""
        return ValueError(f"{problem}, but the kernel takes {self.takes()}; {cure}")


def _layout_of(array: GpuArray) -> tuple[Numbers, Numbers, int]:
    """An array's shape, strides in bytes and element size. A buffer counts as a row of bytes."""
    if isinstance(array, Foreign):
        return array.layout()
    if getattr(array, "_dtype", None) is None:
        return (array._nbytes,), (1,), 1
    return array._shape, array._strides, array._itemsize


def _may_overlap(axes: list[tuple[int, int]]) -> bool:
    """Whether elements may share an address. Slices and transposes of dense arrays never do."""
    reach = 0
    for stride, length in sorted((abs(stride), length) for stride, length in axes):
        if stride <= reach:
            return True
        reach += stride * (length - 1)
    return False
