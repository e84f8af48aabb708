"""Whether a texture or a surface is of a kind that a kernel's instructions use."""

from __future__ import annotations

from ..shared import FLOAT_TEXELS, INTEGER_TEXELS, OTHER_SHAPE, SURFACE_1D, TEXTURE_1D

_VALUES = {FLOAT_TEXELS: "floats", INTEGER_TEXELS: "integers"}
_SHAPES = {
    first << (axes - 1): f"{axes}D {kind}"
    for kind, first in (("texture", TEXTURE_1D), ("surface", SURFACE_1D))
    for axes in (1, 2, 3)
} | {OTHER_SHAPE: "layered, cubemap or linear-memory one"}
_TEXTURES, _SURFACES = 0b111 * TEXTURE_1D, 0b111 * SURFACE_1D
# CUDA's typedefs for handles, each with the shapes that it rules out.
HANDLES = {
    "cudaTextureObject_t": _SURFACES,
    "CUtexObject": _SURFACES,
    "cudaSurfaceObject_t": _TEXTURES,
    "CUsurfObject": _TEXTURES,
}


def refused_by(bits: int, declared: str = "") -> int:
    """The values and shapes that a parameter is not used with, if it is used with others.

    Where an index may reach it as a texture and as a surface, the name of its type decides.
    """
    if bits & _TEXTURES and bits & _SURFACES:
        bits &= ~HANDLES.get(declared, 0)
    return sum(known & ~bits for known in (sum(_VALUES), sum(_SHAPES)) if known & bits)


def mismatch(own: int, refused: int) -> str:
    """Completes "argument 2 ..." for a texture or surface that has some of the refused bits."""
    if not own & (shapes := refused & sum(_SHAPES)):
        return (
            f"is a Texture that gives {_listed(_VALUES, own)}, but the kernel fetches only "
            f"{_listed(_VALUES, ~refused)} from it; change T in tex2D<T> or its like. A texture of "
            'integers gives integers with filter="nearest", and floats with "linear"'
        )
    cure = (
        "use tex1D, tex2D or tex3D in place of tex1Dfetch, tex2DLayered and their like, or "
        "make that kind with the bindings"
        if shapes == _TEXTURES | _SURFACES
        else "give the array that many axes besides its channels, and pass the texture to "
        "tex2D and its like, but texture.surface to surf2Dwrite and its like"
    )
    return (
        f"is a {_listed(_SHAPES, own)}, but the kernel uses it only as a "
        f"{_listed(_SHAPES, ~shapes)}; {cure}. If the kernel does not use it at all, pass 0"
    )


def _listed(names: dict[int, str], bits: int) -> str:
    return " and a ".join(name for bit, name in names.items() if bit & bits)
