"""Whether a texture or a surface is of a kind that a kernel's instructions use."""

from __future__ import annotations

from ..shared import FLOAT_TEXELS, INTEGER_TEXELS, OTHER_SHAPE, SURFACE_1D, TEXTURE_1D

_VALUES = {FLOAT_TEXELS: "floats", INTEGER_TEXELS: "integers"}
_SHAPES = {
    first << (axes - 1): f"{axes}D {kind}"
    for kind, first in (("texture", TEXTURE_1D), ("surface", SURFACE_1D))
    for axes in (1, 2, 3)
} | {OTHER_SHAPE: "layered, cubemap or linear-memory one"}


def refused_by(traits: int) -> int:
    """The values and shapes that a parameter is not used with, if it is used with others."""
    return sum(known & ~traits for known in (sum(_VALUES), sum(_SHAPES)) if known & traits)


def mismatch(own: int, refused: int) -> str:
    """Completes "argument 2 ..." for a texture or surface that has some of the refused bits."""
    if own & refused & sum(_SHAPES):
        cure = (
            "use tex1D, tex2D or tex3D in place of tex1Dfetch, tex2DLayered and their like, or "
            "make that kind with the bindings"
            if not refused & OTHER_SHAPE
            else "give the array that many axes besides its channels, and pass the texture to "
            "tex2D and its like, but texture.surface to surf2Dwrite and its like"
        )
        return (
            f"is a {_listed(_SHAPES, own)}, but the kernel uses it only as a "
            f"{_listed(_SHAPES, ~refused)}; {cure}"
        )
    return (
        f"is a Texture that gives {_listed(_VALUES, own)}, but the kernel fetches only "
        f"{_listed(_VALUES, ~refused)} from it; change T in tex2D<T> or its like. A texture of "
        'integers gives integers with filter="nearest", and floats with "linear"'
    )


def _listed(names: dict[int, str], bits: int) -> str:
    return " and a ".join(name for bit, name in names.items() if bit & bits)
