"""What a kernel is known to do, and with which parts of its arguments.

A trait is some of the bits in `shared.py`, such as FLOAT_TEXELS, and the place of the texture,
surface or tensor map that they concern. A place is a path of steps. The first step is a parameter's
index, and the second an offset within that parameter. Each further step is an offset from the
pointer that the step before it found. The empty place stands for any.

With `const Pair *p` as parameter 1, and a `Pair` of 24 bytes that has `s` at byte 16, the place of
`p[i].s` is ((1, 0), (0, 0), (16, 24)).
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import reduce
from operator import or_

from ..shared import STORES_TILES

# An offset, and the stride by which an index may move it either way, or 0 if it is constant.
Step = tuple[int, int]
Place = tuple[Step, ...]
Traits = tuple[tuple[int, Place], ...]

ANYWHERE: Place = ()


def merged(tables: Iterable[Mapping[str, Traits]]) -> dict[str, Traits]:
    """For each kernel, the traits that any of the tables gives it."""
    found: dict[str, Traits] = {}
    for table in tables:
        found |= {name: tuple(sorted({*own, *found.get(name, ())})) for name, own in table.items()}
    return found


def bits_of(traits: Traits) -> int:
    """The bits that apply anywhere, and those of a texture or a tensor map at offset 0."""
    return reduce(or_, (bits for bits, place in traits if not place or _ends_at_0(place)), 0)


def of_parameter(traits: Traits, index: int, size: int) -> Traits:
    # The parameters are like a table of pointers, with one unit for each.
    return of_part(behind(of_part(traits, index, 1)), 0, size)


def of_part(traits: Traits, start: int, size: int, stride: int = 0) -> Traits:
    """The traits of a member, with offsets from its start. With `stride`, of all items together."""
    found = []
    for bits, place in traits:
        if not place:
            found.append((bits, place))
            continue
        offset, step = place[0][0] - start, math.gcd(place[0][1], stride)
        if 0 <= (offset := offset % step if step else offset) < size:
            found.append((bits, ((offset, step if step < size else 0), *place[1:])))
    return tuple(found)


def behind(traits: Traits) -> Traits:
    """The traits of the memory that a pointer leads to, from those of the pointer."""
    return tuple(
        (bits, place[1:])
        for bits, place in traits
        if not place or (len(place) > 1 and not place[0][0])
    )


def differ_by_item(traits: Traits, size: int) -> bool:
    """Whether constant indices show that a list's items are different kinds of texture."""
    items = defaultdict(set)
    for bits, place in traits:
        if place and not place[0][1] and bits != STORES_TILES:
            index, offset = divmod(place[0][0], size)
            items[index].add((bits, offset, place[1:]))
    return len({frozenset(each) for each in items.values()}) > 1


def _ends_at_0(place: Place) -> bool:
    (offset, _), *further = place
    return not offset and not further
