"""The traits of kernels, as the instructions of their PTX show them."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache

from ..kernels.traits import ANYWHERE, Place, Traits
from ..shared import (
    DYNAMIC_SHARED,
    FLOAT_TEXELS,
    INTEGER_TEXELS,
    OTHER_SHAPE,
    STORES_TILES,
    SURFACE_1D,
    TEXTURE_1D,
)
from . import ptx
from .dataflow import Flow, Module

# A routine's further traits apply anywhere. Recursion over a table would give new ones for ever.
_MOST_PLACES = 1024
# What a function stores or returns is followed through this many nested calls.
_MOST_CALLS = 8

_DYNAMIC_SHARED = re.compile(rb"\.extern\s++\.shared[^;\[]{0,80}?\s([\w$]++)\s*+\[\s*+\]")
# An instruction on a texture or a surface, and the register that has its handle.
_TEXEL_USE = re.compile(
    rb"(?<![\w.$%])((?:tex|tld4|suld|sust|sured)\.[\w.]{1,99}+)[^;\[]{0,200}+(?:\[\s*+([\w$%]++))?"
)
# In such an instruction, its number of axes, and the first letter of the type that a fetch gives.
_AXES = re.compile(rb"\.([123])d\.")
_FETCHED = re.compile(rb"\.v[24]\.([fsu])\d")
# `tex1Dfetch`, which reads linear memory, is the one-axis fetch with an integer coordinate.
_LINEAR_FETCH = re.compile(rb"tex\.1d\.v[24]\.\w++\.s32")
# A store names its tensor map first, with coordinates. A load has only an address there.
_TILE_STORE = re.compile(rb"\.async\.bulk\.tensor[\w.:]{0,99}+\s*+\[\s*+([\w$%]++)[^,\]]{0,40}+,")
# A function of other code, unless the driver supplies it, and a call through a pointer.
_OUTSIDE = re.compile(
    rb"\.extern\s++\.func\s++(?:\([^()]{0,200}+\)\s*+)?"
    rb"(?!(?:vprintf|malloc|free|__assertfail)\b)([\w$]++)"
)
_INDIRECT = re.compile(rb"\.call(?:prototype|targets)\b")
_ROUTINE = re.compile(rb"\.(?:entry|func)\s++(?:\([^()]{0,200}+\)\s*+)?([\w$%]++)")
# A name that stands alone, and so is neither a register nor a part of an instruction.
_WORD = re.compile(rb"(?<![\w$%.])[A-Za-z_$][\w$]*+(?!\.)")


def traits(code: bytes) -> dict[str, Traits]:
    """The traits of each kernel that has any, including those of the functions it calls.

    A function that it reaches only through a pointer, or in other code, is not seen. It is taken
    to store through a tensor map, and to do nothing else.
    """
    signs = _DYNAMIC_SHARED, _TEXEL_USE, _TILE_STORE, _OUTSIDE, _INDIRECT
    if not any(sign.search(code) for sign in signs):
        return {}
    code = ptx.without_noise(code)
    bodies, kernels = dict(_bodies(code)), ptx.signatures(code)
    variables = {name.encode(): -1 - index for index, name in enumerate(ptx.variables(code))}

    @cache
    def flow(routine: bytes, is_map: bool, calls: int = _MOST_CALLS) -> Flow:
        def flow_of(callee: bytes) -> Flow | None:
            is_followed = calls and callee in bodies and callee != routine
            return flow(callee, False, calls - 1) if is_followed else None

        # A missed store would hide a write from autograd, so a map is not followed into memory.
        return Flow(routine, bodies[routine], None if is_map else Module(variables, flow_of))

    users: dict[bytes, set[bytes]] = defaultdict(set)
    todo = [(name, DYNAMIC_SHARED, ANYWHERE) for name in _DYNAMIC_SHARED.findall(code)]
    todo += [(name, STORES_TILES, ANYWHERE) for name in _OUTSIDE.findall(code)]
    for name, body in bodies.items():
        todo += [(name, bits, place) for bits, place in _own_traits(name, body, flow)]
        for word in set(_WORD.findall(body)):
            users[word].add(name)
    found: dict[bytes, set[tuple[int, Place]]] = defaultdict(set)
    while todo:
        name, bits, place = todo.pop()
        is_map = bits == STORES_TILES
        # A map behind a kernel's pointer may be a copy that the kernel made of any other.
        may_be_copy = is_map and len(place) > 2 and name.decode() in kernels
        if may_be_copy or len(found[name]) >= _MOST_PLACES:
            place = ANYWHERE
        if (bits, place) not in found[name]:
            found[name].add((bits, place))
            for user in users[name]:
                places = flow(user, is_map).passed(name, place) if place else [ANYWHERE]
                todo += [(user, bits, each) for each in places]
    return {name: tuple(sorted(own)) for name in kernels if (own := found[name.encode()])}


def _own_traits(
    routine: bytes, body: bytes, flow: Callable[[bytes, bool], Flow]
) -> Iterator[tuple[int, Place]]:
    if _INDIRECT.search(body):
        yield STORES_TILES, ANYWHERE
    for address in set(_TILE_STORE.findall(body)):
        places = flow(routine, True).places(address, ((0, 0),))
        yield from ((STORES_TILES, each) for each in places)
    for instruction, handle in set(_TEXEL_USE.findall(body)):
        yield from ((_texels(instruction), each) for each in flow(routine, False).places(handle))


def _texels(instruction: bytes) -> int:
    """The bits for the shape that an instruction needs, and for the values that it fetches."""
    bits, is_texture = OTHER_SHAPE, instruction.startswith(b"t")
    if (axes := _AXES.search(instruction)) and not _LINEAR_FETCH.match(instruction):
        bits = (TEXTURE_1D if is_texture else SURFACE_1D) << (int(axes[1]) - 1)
    if is_texture and (fetched := _FETCHED.search(instruction)):
        bits |= FLOAT_TEXELS if fetched[1] == b"f" else INTEGER_TEXELS
    return bits


def _bodies(code: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Each kernel's or function's name, and the text from its first brace to its last."""
    _, *parts = _ROUTINE.split(code)
    for name, text in zip(parts[::2], parts[1::2], strict=True):
        if b";" not in text.partition(b"{")[0]:
            yield name, text[text.find(b"{") : text.rfind(b"}") + 1]
