"""The kernels that some PTX defines, their parameters, and its variables."""

from __future__ import annotations

import re

from ..._engine.values.kernel_values import BYTES, INTEGER, REAL, Parameter
from ..kernels.image import Signatures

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
_HEADER = re.compile(rb"\s*\.version\s+\d")


def without_noise(code: bytes) -> bytes:
    """The code without its comments and strings."""
    return _NOISE.sub(b" ", code)


def is_ptx(code: bytes) -> bool:
    return _HEADER.match(without_noise(code[: 1 << 16])) is not None


def signatures(code: bytes) -> Signatures:
    entries = _ENTRY.findall(without_noise(code))
    return {name.decode(): _parameters(listed) for name, listed in entries}


def variables(code: bytes, space: bytes | None = None) -> dict[str, int]:
    """The size of each of the user's global and constant variables, or of those in `space`."""
    return {
        name.decode(): int(bits) // 8 * int(length or 1)
        for where, bits, name, length in _VARIABLE.findall(code)
        if space in (None, where) and not _NOT_THE_USERS.match(name)
    }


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
