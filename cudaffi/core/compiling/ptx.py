"""The kernels that some PTX defines, their parameters, and its variables."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator

from ..._engine.values.kernel_values import BYTES, INTEGER, REAL, Parameter
from ..kernels.image import Signatures
from ..shared import (
    DYNAMIC_SHARED,
    FLOAT_TEXELS,
    INTEGER_TEXELS,
    OTHER_SHAPE,
    STORES_TILES,
    SURFACE_1D,
    TEXTURE_1D,
    TRAIT_BITS,
)

_NOISE = re.compile(rb'//[^\n]*|/\*.*?(?:\*/|\Z)|"[^"\n]*"?', re.DOTALL)
_ENTRY = re.compile(rb"\.entry\s+([\w$%]+)\s*+(?:\(([^(){}]*+)\)|(?=[{.]))")
_PARAMETER = re.compile(
    rb"\s*\.param(?:\s*\.align\s+\d+)?\s*\.([busf])(8|16|32|64)\b[^\[\]]*+(?:\[\s*(\d{1,6})\s*\]\s*)?"
)
_VARIABLE = re.compile(
    rb"^(?:\.visible |\.weak |\.common )?\.(global|const)(?: \.attribute\(\S*\))?"
    rb"(?: \.align \d+)? \.[busf](8|16|32|64|128) ([\w$]+)(?:\[(\d{1,15})\])?",
    re.MULTILINE,
)
# Literals, the static variables of functions, and the constants of CCCL and CUTLASS.
_NOT_THE_USERS = re.compile(
    rb"\$|__unnamed_|__const|__cudart|_Z[ZTG]|_ZN(?:\d+_INTERNAL_\w+?)?"
    rb"(?:4cuda|6thrust|3cub|4cute|7cutlass|2nv|\d+__cccl_\w+?|18cooperative_groups)\d"
)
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
# An instruction's name, its result and its other operands.
_INSTRUCTION = re.compile(
    rb"(?<![\w.:$%])(ld\.param|[a-z]++)[\w.:]*+[ \t]++([\w$%]++)[ \t]*+,([^;\n]*+)"
)
# How a register gets a parameter's address, which names a tensor map, or its value, a handle.
_TO_ADDRESS, _TO_VALUE = (b"mov", b"cvta", b"add"), (b"mov", b"ld.param")
_OPERAND = re.compile(rb"(?<![\w$%])[A-Za-z_$%][\w$]*+")
_ROUTINE = re.compile(rb"\.(?:entry|func)\s++(?:\([^()]{0,200}+\)\s*+)?([\w$%]++)")
# A name that stands alone, and so is neither a register nor a part of an instruction.
_WORD = re.compile(rb"(?<![\w$%.])[A-Za-z_$][\w$]*+(?!\.)")
_HEADER = re.compile(rb"\s*\.version\s+\d")


def is_ptx(code: bytes) -> bool:
    return _HEADER.match(_NOISE.sub(b" ", code[: 1 << 16])) is not None


def signatures(code: bytes) -> Signatures:
    entries = _ENTRY.findall(_NOISE.sub(b" ", code))
    return {name.decode(): _parameters(listed) for name, listed in entries}


def variables(code: bytes, space: bytes | None = None) -> dict[str, int]:
    """The size of each of the user's global and constant variables, or of those in `space`."""
    return {
        name.decode(): int(bits) // 8 * int(length or 1)
        for where, bits, name, length in _VARIABLE.findall(code)
        if space in (None, where) and not _NOT_THE_USERS.match(name)
    }


def traits(code: bytes) -> dict[str, int]:
    """The trait bits of each kernel that has any, including those of the functions it calls.

    A function that it reaches only through a pointer, or in other code, is not seen. It is taken
    to store through a tensor map, and to do nothing else.
    """
    signs = _DYNAMIC_SHARED, _TEXEL_USE, _TILE_STORE, _OUTSIDE, _INDIRECT
    if not any(sign.search(code) for sign in signs):
        return {}
    code = _NOISE.sub(b" ", code)
    kernels = signatures(code)
    found = defaultdict(int, dict.fromkeys(_DYNAMIC_SHARED.findall(code), DYNAMIC_SHARED))
    found |= dict.fromkeys(_OUTSIDE.findall(code), STORES_TILES)
    users: dict[bytes, set[bytes]] = defaultdict(set)
    for name, body in _bodies(code):
        if _INDIRECT.search(body):
            found[name] |= STORES_TILES
        if maps := _TILE_STORE.findall(body):
            found[name] |= _traced(name, body, {STORES_TILES: maps}, _TO_ADDRESS)
        if handles := _handles(body):
            found[name] |= _traced(name, body, handles, _TO_VALUE)
        for word in set(_WORD.findall(body)):
            users[word].add(name)
    todo = list(found)
    while todo:
        bits = _for_any_parameter(found[word := todo.pop()])
        for user in users[word]:
            if bits & ~found[user]:
                found[user] |= bits
                todo.append(user)
    return {name: bits for name in kernels if (bits := found[name.encode()])}


def _handles(body: bytes) -> dict[int, list[bytes]]:
    """The registers that hold textures and surfaces, by the traits of their use."""
    uses = defaultdict(list)
    for instruction, register in _TEXEL_USE.findall(body):
        bits, is_texture = OTHER_SHAPE, instruction.startswith(b"t")
        if (axes := _AXES.search(instruction)) and not _LINEAR_FETCH.match(instruction):
            bits = (TEXTURE_1D if is_texture else SURFACE_1D) << (int(axes[1]) - 1)
        if is_texture and (fetched := _FETCHED.search(instruction)):
            bits |= FLOAT_TEXELS if fetched[1] == b"f" else INTEGER_TEXELS
        uses[bits].append(register)
    return uses


def _traced(
    routine: bytes, body: bytes, uses: dict[int, list[bytes]], followed: tuple[bytes, ...]
) -> int:
    """The traits of each use, in the groups of the parameters that its registers come from."""
    sources: dict[bytes, list[bytes]] = defaultdict(list)
    for operation, result, operands in _INSTRUCTION.findall(body):
        sources[result] += _OPERAND.findall(operands) if operation in followed else [b""]
    traits = 0
    for bits, registers in uses.items():
        for group in _groups(routine, registers, sources):
            traits |= bits << (TRAIT_BITS * group)
    return traits


def _groups(routine: bytes, registers: list[bytes], sources: dict[bytes, list[bytes]]) -> set[int]:
    """After an instruction that is not followed, any parameter may be meant, which is group 0."""
    groups, seen = set(), set()
    while registers:
        if (word := registers.pop()) in seen:
            continue
        seen.add(word)
        owner, _, index = word.rpartition(b"_param_")
        # More digits would give traits too long for Python to write as JSON.
        if owner == routine and index.isdigit() and len(index) <= 3:
            groups.add(1 + int(index))
        elif sources.get(word):
            registers += sources[word]
        else:
            return {0}
    return groups or {0}


def _for_any_parameter(traits: int) -> int:
    """What a routine's traits say of its caller, whose parameters are not the same."""
    bits = 0
    while traits:
        traits, group = divmod(traits, 1 << TRAIT_BITS)
        bits |= group
    return bits


def _bodies(code: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Each kernel's or function's name, and the text from its first brace to its last."""
    _, *parts = _ROUTINE.split(code)
    for name, text in zip(parts[::2], parts[1::2], strict=True):
        if b";" not in text.partition(b"{")[0]:
            yield name, text[: text.rfind(b"}") + 1]


def _parameters(listed: bytes) -> tuple[Parameter, ...] | None:
    parameters = []
    for declaration in listed.split(b",") if listed.strip() else ():
        match = _PARAMETER.fullmatch(declaration)
        if match is None:
            return None
        letter, size, length = match[1], int(match[2]) // 8, match[3]
        if length or letter == b"b" or (letter == b"f" and size < 4):
            parameters.append((BYTES, size * int(length or 1)))
        else:
            parameters.append((REAL if letter == b"f" else INTEGER, size))
    return tuple(parameters)
