"""The C++ types that stand for a whole array: `cudaffi::array`, `cuda::std::span` and `mdspan`.

Each is a pointer, the lengths that its type does not fix, and then any strides, padded to 8 bytes.
"""

from __future__ import annotations

import re
from dataclasses import dataclass

from ..shared import ANY_ORDER, C_ORDER, FORTRAN_ORDER
from .cxx_type import Array, CxxType, Fundamental, Named, Pointer

# A checked `cudaffi::array` ends in the address of a fault's record, and its own number.
CHECK_BYTES = 16
_DYNAMIC = (1 << 64) - 1
_SIZE = Fundamental("size_t", 8, "unsigned")
_ORDERS = {"stride": ANY_ORDER, "right": C_ORDER, "left": FORTRAN_ORDER}

# These patterns match names without spaces. Debugging information may leave out namespaces.
_STD = "(?:cuda::std::)?"
_OURS = re.compile(r"(?:cudaffi::(?:checked::)?)?array<.+,(\d{1,2}),[^,]+>")
_SPAN = re.compile(rf"{_STD}span<.+,(\d+)[UL]*>")
_EXTENTS = re.compile(rf"{_STD}extents<[^,<>]+((?:,\d+[UL]*)*)>")
_MDSPAN = re.compile(
    rf"{_STD}mdspan<.+,{_EXTENTS.pattern},"
    rf"{_STD}layout_(stride|right|left),{_STD}default_accessor<.+>>"
)
# Debugging information may give the extents as an alias, as it does for `dextents`.
_ALIAS_OF_EXTENTS = re.compile(rf",\w+(?=,{_STD}layout_)")


@dataclass(frozen=True)
class WholeArray(Named):
    """A type that describes a whole array. `extents` has None for each length that is not fixed."""

    element: CxxType
    index: Fundamental
    extents: tuple[int | None, ...]
    order: int
    is_ours: bool = False
    is_checked: bool = False

    @property
    def size(self) -> int:
        count = self.extents.count(None) + len(self.extents) * (self.order == ANY_ORDER)
        # C++ has no empty arrays, so ours has room for one axis at least.
        numbers = max(count, 2 * self.is_ours) * self.index.size
        return 8 + numbers + -numbers % 8 + CHECK_BYTES * self.is_checked

    @property
    def is_bare_pointer(self) -> bool:
        """Whether it holds only a pointer. CUDA 12 pads such an `mdspan`, so `size` may be off."""
        return self.size == 8

    @property
    def alignment(self) -> int:
        return 8


def readable(declared: CxxType) -> str:
    """A type's name, with the number that compilers write for `dynamic_extent` spelled as that."""
    return re.sub(rf"\b{_DYNAMIC}[UL]*", "dynamic_extent", str(declared))


def of_instance(named: Named) -> WholeArray | None:
    """The whole-array type that a type from a mangled name stands for, or None."""
    if not (named.arguments and named.name.startswith(("cudaffi::", "cuda::std::"))):
        return None
    element, *rest = named.arguments
    is_ours = named.name.startswith("cudaffi::")
    # An `mdspan` has its index type first among the arguments of its extents.
    candidates = [*rest, *getattr(rest[0], "arguments", ())] if rest else []
    index = next((each for each in candidates if isinstance(each, Fundamental)), _SIZE)
    return _read(named, element, index, is_ours, named.name.startswith("cudaffi::checked::"))


def of_struct(name: str, size: int, members: list[tuple[str, CxxType]]) -> WholeArray | None:
    """The whole-array type that a struct from debugging information stands for, or None.

    `members` has the struct's members at any depth.
    """
    leaves = [(each, own) for each, own in members if not isinstance(own, Named)]
    if not (leaves and isinstance(pointer := leaves[0][1], Pointer)):
        return None
    names = [each for each, _ in leaves]
    is_ours = names[:3] == ["data_", "shape_", "stride_"]
    if not (is_ours or names[0].startswith("__")):
        return None
    numbers = (each.element if isinstance(each, Array) else each for _, each in leaves)
    index = next((each for each in numbers if isinstance(each, Fundamental)), _SIZE)
    inner = (own.name.replace(" ", "") for _, own in members if isinstance(own, Named))
    if extents := next(filter(_EXTENTS.fullmatch, inner), None):
        name = _ALIAS_OF_EXTENTS.sub(f",{extents}", name)
    whole = _read(Named(name), pointer.target, index, is_ours, "fault_" in names)
    return whole if whole and whole.size == size else None


def _read(
    named: Named, element: CxxType, index: Fundamental, is_ours: bool, is_checked: bool
) -> WholeArray | None:
    text, order = named.name.replace(" ", ""), C_ORDER
    if is_ours and (found := _OURS.fullmatch(text)):
        lengths, order = [_DYNAMIC] * int(found[1]), ANY_ORDER
    elif found := _SPAN.fullmatch(text):
        lengths = [int(found[1])]
    elif found := _MDSPAN.fullmatch(text):
        lengths, order = list(map(int, re.findall(r"\d+", found[1]))), _ORDERS[found[2]]
    else:
        return None
    extents = tuple(None if length == _DYNAMIC else length for length in lengths)
    if index.category not in ("signed", "unsigned") or index.size > 8:
        return None
    facts = element, index, extents, order, is_ours, is_checked
    return WholeArray(named.name, *facts, const=named.const, volatile=named.volatile)
