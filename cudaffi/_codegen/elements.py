"""NumPy's name for the elements that a device pointer points to."""

from __future__ import annotations

from .cprint import declare
from .layout import fixed_name
from .model import CType, GeneratorError, Header, Named, Pointer

_NAMES = {
    "void": "bytes",
    "float": "float32",
    "double": "float64",
    "cuFloatComplex": "complex64",
    "cuDoubleComplex": "complex128",
}


def element_of(header: Header, target: CType) -> str:
    """Beyond NumPy's names, `address` stands for a pointer and `bytes` for any memory."""
    resolved = header.resolve(target)
    if isinstance(resolved, Pointer):
        return "address"
    last = [resolved.name] if isinstance(resolved, Named) else []
    for name in (*header.typedef_chain(target), *last):
        if known := _NAMES.get(name) or fixed_name(header, name):
            return known.removesuffix("_t")
    raise GeneratorError(f"an array cannot hold {declare(target)}; give its rule a type with `as`")
