"""The types of the elements that a library's device pointers point to."""

from __future__ import annotations

import functools
import struct

from ..backend import Handle
from . import convert

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ..._dispatch.catalog import Catalog

# Each one's size, and how `struct` packs the parts of a number, where it can.
_TYPES = {
    # These take any dtype. The wider ones stand for types that NumPy lacks.
    **{f"bytes{size if size > 1 else ''}": (size, "") for size in (1, 2, 4, 8, 16)},
    "address": (8, ""),
    "float8_e4m3fn": (1, ""),
    "float8_e5m2": (1, ""),
    "bfloat16": (2, ""),
    "float16": (2, "e"),
    "float32": (4, "f"),
    "float64": (8, "d"),
    "complex64": (8, "ff"),
    "complex128": (16, "dd"),
    **{f"int{8 * struct.calcsize(code)}": (struct.calcsize(code), code) for code in "bhiq"},
    **{f"uint{8 * struct.calcsize(code)}": (struct.calcsize(code), code) for code in "BHIQ"},
}


class Element:
    """One type of element. Its errors complete the sentence "argument 'x' ..."."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.size, self._parts = _TYPES[name]
        # The dtypes that were found right, each as its own value. The C engine takes no others.
        self._dtypes: dict[object, object] = {}
        self.native = {"dtypes": self._dtypes, "size": self.size, "parts": self._parts.encode()}

    def check(self, dtype: Any) -> None:
        """Refuses a wrong dtype. The dtype is NumPy's, PyTorch's, or None for mere bytes."""
        if dtype is None or dtype in self._dtypes:
            return
        name, takes_any = name_of(dtype), self.name.startswith("bytes")
        right = ("uint64", "int64") if self.name == "address" else (self.name,)
        if getattr(dtype, "hasobject", False) or not (takes_any or name in right):
            wanted = "numbers" if takes_any else right[0]
            raise TypeError(f"must be an array of {wanted}, not of {name}")
        self._dtypes.setdefault(dtype, dtype)

    def pack(self, value: Any) -> bytes:
        """The bytes of a number as one element."""
        if not self._parts:
            raise TypeError(f"must be an array of {self.name}, since a number cannot be made one")
        if self._parts in "bhiqBHIQ":
            low = -(1 << 8 * self.size - 1) if self._parts.islower() else 0
            return struct.pack(self._parts, convert.integer(value, low, low + 256**self.size - 1))
        try:
            number = _as_complex(value)
            if len(self._parts) == 1 and (isinstance(value, complex) or number.imag != 0):
                raise convert.wrong_type("a real number", value)
            return struct.pack(f"<{self._parts}", *(number.real, number.imag)[: len(self._parts)])
        except OverflowError:
            raise OverflowError(f"is too large for a {self.name}") from None


@functools.cache
def element(name: str) -> Element:
    return Element(name)


def name_of(dtype: Any) -> str:
    """The name of a NumPy or PyTorch dtype."""
    return str(dtype).removeprefix("torch.")


def names_by_number(catalog: Catalog) -> dict[int, str]:
    """The library's own table of types, or else the runtime's."""
    return catalog.elements or catalog.sibling("runtime").elements


def is_number(value: object) -> bool:
    kind = type(value)
    is_numeric = any(hasattr(kind, method) for method in ("__complex__", "__float__", "__index__"))
    return is_numeric and not issubclass(kind, Handle) and not hasattr(kind, "__len__")


def _as_complex(value: Any) -> complex:
    try:
        return complex(value)
    except OverflowError:
        raise
    except Exception as error:
        raise convert.raised("a number", "converting it", error) from error
