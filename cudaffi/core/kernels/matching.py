"""Whether an argument's layout is that of a struct, and where it first differs.

Each number of the struct must meet a number of the same type at its offset, or mere bytes. What
lies in the struct's padding does not matter. Of a member that is an array, the first `SAMPLED`
elements and the last are compared, and no more than `MOST_NUMBERS` in all.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice

from . import records
from .array_types import WholeArray
from .cxx_type import Array, CxxType, Fundamental, Pointer, Reference
from .layouts import Enum, Member, Struct, element_of
from .records import BYTE

SAMPLED = 64
MOST_NUMBERS = 1 << 16

_LISTED = 8
_PADDING = re.compile(r"(?:^|[._])(?:pad|padding|reserved|unused|dummy)_*\d*_*(?:\[\d+\])*$", re.I)


def difference(wanted: CxxType, given: CxxType, *, is_array: bool) -> str | None:
    """The first difference, such as "`mass` is float64 at byte 8, not float32", or None.

    An array may hold several structs in each of its elements, or a struct in several.
    """
    size, given_size = size_of(wanted), size_of(given)
    is_record = isinstance(given, Struct | Array)
    if is_array and not is_record and given_size == 1 and _is_whole(given):
        return None
    smaller, larger = sorted((size, given_size))
    if size == given_size or (given_size > size and _is_open_ended(wanted)):
        return _misplaced(wanted, given, larger) or _mistyped(wanted, given, 0, "")
    if is_array and smaller and not (is_record and larger % smaller):
        repeated = Array(wanted if size < given_size else given, -(-larger // smaller))
        wanted, given = (repeated, given) if size < given_size else (wanted, repeated)
        return _misplaced(wanted, given, smaller) or _mistyped(wanted, given, 0, "")
    return f"the size is {size} bytes, not {given_size}"


def outline(struct: Struct) -> str:
    """A struct's first members and their offsets, for an error message."""
    listed = [
        f"`{each.type.declare(each.name)}` at {each.offset}" for each in struct.members[:_LISTED]
    ]
    return ", ".join([*listed, *["..."] * (len(struct.members) > _LISTED), f"size {struct.size}"])


def size_of(each: CxxType) -> int:
    if isinstance(each, Array):
        return size_of(each.element) * (each.length or 0)
    if isinstance(each, Pointer | Reference):
        return 8
    numbers = each.numbers
    return getattr(each, "size", numbers.itemsize * numbers.length if numbers else 0)


def _is_open_ended(wanted: CxxType) -> bool:
    """Whether a struct ends in an array without a length, for which an argument may have room."""
    last = wanted.members[-1].type if isinstance(wanted, Struct) and wanted.members else None
    return isinstance(last, Array) and not last.length


def _misplaced(wanted: CxxType, given: CxxType, period: int) -> str | None:
    """Describes a member that both layouts name, but at different offsets. Else None."""
    places: dict[str, list[int]] = defaultdict(list)
    for path, offset in _names(wanted, 0, ""):
        places[path].append(offset)
    for path, offset in _names(given, 0, ""):
        is_shared = path in places and not _PADDING.search(path)
        if is_shared and all((offset - place) % (period or 1) for place in places[path]):
            return f"`{path}` is at byte {places[path][0]}, not {offset}"
    return None


def _names(each: CxxType, start: int, path: str) -> Iterator[tuple[str, int]]:
    inner = element_of(each)
    for member in inner.members if isinstance(inner, Struct) else ():
        own = _joined(path, member.name)
        if member.name and not member.bits:
            yield own, start + member.offset
        yield from _names(member.type, start + member.offset, own)


def _mistyped(wanted: CxxType, given: CxxType, start: int, path: str) -> str | None:
    for name, offset, own, bits in islice(_leaves(Member(path, start, wanted)), MOST_NUMBERS):
        met = list(_numbers_at(given, offset))
        # An array that was not taken apart is one of bytes, which is storage for anything.
        is_free = isinstance(own, Array) or not size_of(own) or _PADDING.search(name)
        if is_free or any(number == BYTE for number, _ in met):
            continue
        if isinstance(own, Struct):
            # Unsigned integers are the usual storage for a union whose member varies.
            is_storage = any(number.category == "unsigned" for number, _ in met)
            problems = [
                _mistyped(each.type, given, offset + each.offset, _joined(name, each.name))
                for each in own.members
            ]
            if problems and all(problems) and not is_storage:
                return problems[0]
        elif bits:
            if met and not any(_is_whole(number) for number, _ in met):
                return f"`{name}` is a bit field at byte {offset}, not {met[0][0]}"
        elif not any(_stands_for(number, own) and not into for number, into in met):
            found = "padding" if not met else f"{'the middle of ' * bool(met[0][1])}{met[0][0]}"
            subject = f"`{name}`" if name else "the value"
            return f"{subject} is {_described(own)} at byte {offset}, not {found}"
    return None


def _leaves(member: Member) -> Iterator[Member]:
    """The innermost parts of a member, with whole paths and offsets. There is at least one."""
    path, start, own, _ = member
    if isinstance(own, Struct):
        own = _as_numbers(own)
    elif isinstance(own, WholeArray):
        own = Pointer(own.element)  # Only its first member is the same in every such type.
    if isinstance(own, Struct) and own.members and not own.is_union:
        for name, offset, inner, bits in own.members:
            yield from _leaves(Member(_joined(path, name), start + offset, inner, bits))
    elif isinstance(own, Array) and own.length and not _is_byte(own.element):
        length, step = own.length, size_of(own.element)
        for index in (*range(min(length, SAMPLED)), *[length - 1] * (length > SAMPLED)):
            yield from _leaves(Member(f"{path}[{index}]", start + index * step, own.element))
    else:
        yield member._replace(type=own)


def _as_numbers(struct: Struct) -> CxxType:
    """The numbers that a class such as `__half` stands for, though it stores an integer."""
    numbers = struct.numbers
    is_narrow = numbers and "float" in numbers.dtype and numbers.itemsize < 4
    if numbers and is_narrow and numbers.itemsize * numbers.length == struct.size:
        return records.of_numbers(numbers)
    only = struct.members[0].type if len(struct.members) == 1 else None
    if isinstance(only, Fundamental) and only.category == "unsigned" and struct.size <= 2:
        # Such a struct may be a narrow float of the user's own.
        return Fundamental(only.name, only.size, "void")
    return struct


def _numbers_at(given: CxxType, offset: int) -> Iterator[tuple[Fundamental, int]]:
    """Each number that covers a byte, and the byte's offset within it. A union has several."""
    if not 0 <= offset < size_of(given):
        return
    if isinstance(given, Array):
        yield from _numbers_at(
            BYTE if _is_byte(given.element) else given.element, offset % size_of(given.element)
        )
    elif isinstance(given, Struct):
        for member in given.members:
            yield from _numbers_at(member.type, offset - member.offset)
    elif isinstance(given, Fundamental):
        yield given, offset


def _stands_for(number: Fundamental, wanted: CxxType) -> bool:
    if number.size != size_of(wanted):
        # NumPy has no wider integers, so such a member comes in halves.
        return size_of(wanted) > 8 and _is_whole(number)
    if not isinstance(wanted, Fundamental) or wanted.category in ("char", "bool"):
        return _is_whole(number)
    if wanted.category == "void":
        return True
    if wanted.category == "unsigned" and wanted.size == 1:
        return _is_whole(number) or "float8" in number.name
    # Neither ctypes nor NumPy alone has the narrow floats, so their bits come as integers.
    is_bits = wanted.category == "float" and wanted.size < 4 and number.category == "unsigned"
    return is_bits or number.name == _described(wanted)


def _described(wanted: CxxType) -> str:
    if isinstance(wanted, Fundamental) and "float" in wanted.name and wanted.size < 4:
        return wanted.name
    if isinstance(wanted, Enum):
        return f"an enum like int{8 * wanted.size}"
    if isinstance(wanted, Pointer | Reference):
        return "a pointer like uint64"
    return wanted.numbers.dtype if wanted.numbers else f"`{wanted}`"


def _is_whole(number: CxxType) -> bool:
    return isinstance(number, Fundamental) and number.category != "float"


def _is_byte(each: CxxType) -> bool:
    return (
        isinstance(each, Fundamental) and each.size == 1 and each.category in ("char", "unsigned")
    )


def _joined(path: str, name: str) -> str:
    return f"{path}.{name}" if path and name else path or name
