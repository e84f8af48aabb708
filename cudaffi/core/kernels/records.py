"""The layouts of NumPy's records, of ctypes values and of the bindings' structs, as C++ types."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from ..._engine.values.elements import name_of
from ..._system.c import ffi
from .cxx_type import Array, Category, CxxType, Fundamental, Numbers
from .layouts import Member, Struct

# Each number here is named as NumPy names it, apart from mere bytes.
BYTE = Fundamental("byte", 1, "char")
_CATEGORIES: dict[str, Category] = {"b": "bool", "i": "signed", "u": "unsigned"}
_PARTS = {"complex32": ("float16", 2), "complex64": ("float32", 4), "complex128": ("float64", 8)}
_ADDRESS = Fundamental("uint64", 8, "unsigned")


def of_dtype(dtype: Any) -> CxxType:
    """The layout of a NumPy or PyTorch dtype."""
    if not isinstance(dtype, np.dtype):
        return _number(name_of(dtype), dtype.itemsize)
    if dtype.subdtype:
        element = of_dtype(dtype.base)
        for length in reversed(dtype.shape):
            element = Array(element, length)
        return element
    if dtype.names is not None and dtype.fields is not None:
        members = (
            # A name that NumPy made up says nothing about the member that is meant.
            Member(f"{name}'" if name == f"f{index}" else name, at, of_dtype(own))
            for index, name in enumerate(dtype.names)
            for own, at, *_ in [dtype.fields[name]]
        )
        return Struct("record", dtype.itemsize, tuple(members))
    if issubclass(dtype.type, np.void | np.bytes_):
        return Array(BYTE, dtype.itemsize)
    name = "int64" if dtype.kind in "mM" else dtype.name
    return _number(name if dtype.isnative else f"big-endian {name}", dtype.itemsize)


def of_numbers(numbers: Numbers) -> CxxType:
    """The layout of a type such as `float2` or `__half`, for which the compiler is not asked."""
    one = _number(numbers.dtype, numbers.itemsize)
    if numbers.length == 1:
        return one
    names = "xyzw"[: numbers.length]
    members = (Member(name, index * numbers.itemsize, one) for index, name in enumerate(names))
    return Struct("vector", numbers.itemsize * numbers.length, tuple(members))


def of_value(value: Any) -> CxxType | None:
    """The layout of a NumPy, ctypes or cffi value, or None for any other."""
    if isinstance(value, np.generic):
        return of_dtype(value.dtype)
    if isinstance(value, ctypes.Structure | ctypes.Union | ctypes.Array | ctypes._SimpleCData):
        return _of_ctypes(type(value))
    ctype = getattr(value, "ctype", None)
    return _of_cffi(ctype) if isinstance(ctype, ffi.CType) else None


def _number(name: str, size: int) -> CxxType:
    if name in _PARTS:
        return Array(_number(*_PARTS[name]), 2)
    is_whole = name.startswith(("bool", "int", "uint"))
    return Fundamental(name, size, _CATEGORIES[name[0]] if is_whole else "float")


def _of_ctypes(cls: Any) -> CxxType:
    """The layout of a ctypes class. NumPy's own conversion lacks bit fields and pointers."""
    if issubclass(cls, ctypes.Array):
        return Array(_of_ctypes(cls._type_), cls._length_)
    if issubclass(cls, ctypes.Structure | ctypes.Union):
        members = tuple(
            Member(name, getattr(cls, name).offset, _of_ctypes(own))
            for base in reversed(cls.__mro__)
            for name, own, *_ in vars(base).get("_fields_", ())
        )
        return Struct(cls.__name__, ctypes.sizeof(cls), members, issubclass(cls, ctypes.Union))
    if issubclass(cls, ctypes._SimpleCData) and cls._type_ not in "PzZO":
        is_text = cls._type_ == "u"
        return of_dtype(np.dtype(f"i{ctypes.sizeof(cls)}" if is_text else cls))
    return _ADDRESS


def _of_cffi(ctype: Any) -> CxxType:
    if ctype.kind == "array":
        return Array(_of_cffi(ctype.item), ctype.length)
    if ctype.kind in ("pointer", "function"):
        return _ADDRESS
    size = ffi.sizeof(ctype)
    if ctype.kind in ("struct", "union"):
        members = tuple(Member(name, own.offset, _of_cffi(own.type)) for name, own in ctype.fields)
        return Struct(ctype.cname, size, members, ctype.kind == "union")
    if ctype.cname == "char":
        return BYTE
    if ctype.cname in ("float", "double"):
        return _number(f"float{8 * size}", size)
    is_signed = ctype.kind == "enum" or int(ffi.cast(ctype, -1)) < 0
    return _number(f"{'int' if is_signed else 'uint'}{8 * size}", size)
