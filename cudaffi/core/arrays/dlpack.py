"""DLPack capsules, in both directions."""

from __future__ import annotations

import ctypes
import struct
import sys
from contextlib import suppress
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from ..._system.c import ffi
from ..ordering.packages import capsule_pointer
from ..shared import DLPACK_CUDA, DlpackType, tables

GPU_KINDS = DLPACK_CUDA, 13  # The second is managed memory.

# DLPack's code and number of bits for each dtype, by name.
_NUMPY_TYPES = {
    "bool": (6, 8),
    **{f"int{bits}": (0, bits) for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": (1, bits) for bits in (8, 16, 32, 64)},
    **{f"float{bits}": (2, bits) for bits in (16, 32, 64)},
    **{f"complex{bits}": (5, bits) for bits in (64, 128)},
}
_FLOAT8_FORMS = "e3m4 e4m3 e4m3b11fnuz e4m3fn e4m3fnuz e5m2 e5m2fnuz e8m0fnu".split()
_ML_TYPES = {
    **{f"int{bits}": (0, bits) for bits in (1, 2, 4)},
    **{f"uint{bits}": (1, bits) for bits in (1, 2, 4)},
    "bfloat16": (4, 16),
    "complex32": (5, 32),
    **{f"float8_{form}": (code, 8) for code, form in enumerate(_FLOAT8_FORMS, 7)},
    "float6_e2m3fn": (15, 6),
    "float6_e3m2fn": (16, 6),
    "float4_e2m1fn": (17, 4),
}
_CODES = _NUMPY_TYPES | _ML_TYPES
_NAMES = {code: name for name, code in _CODES.items()}
_dtypes: dict[tuple[int, int], np.dtype[Any]] = {
    code: np.dtype(name) for name, code in _NUMPY_TYPES.items()
}
# The dtypes that C can export by itself. It does not handle padded types.
tables.dlpack_types.update(
    {dtype: DlpackType(code=code, bits=bits) for (code, bits), dtype in _dtypes.items()}
)

# A type of fewer than 8 bits is packed, unless it has the second flag. ml_dtypes never packs.
_READ_ONLY, _PADDED = 1, 4
_NUMPY_KNOWS_VERSIONS = np.lib.NumpyVersion(np.__version__) >= "2.1.0"

# A versioned capsule starts with its major and minor version and its flags, and then has a tensor:
# data, device type and id, ndim, code, bits, lanes, shape, strides, byte offset.
_HEAD = struct.Struct("II16xQ")
_TENSOR = struct.Struct("QiiiBBHQQQ")
_BYTES = ffi.typeof("char *")
_NUMBERS = ffi.typeof("int64_t *")

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)


class View(NamedTuple):
    """An array on a GPU. `strides` is None for C order, and `dtype` where NumPy has none."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None
    dtype: np.dtype[Any] | None
    readonly: bool
    owner: object


def read(capsule: Any) -> View:
    """The view that a capsule describes. The capsule stays unconsumed and owns the array."""
    head, tensor = _open(capsule)
    major, _, flags = _HEAD.unpack(head) if head else (1, 0, 0)
    if major != 1:
        raise BufferError(f"the array speaks DLPack {major}, and only 1 is known")
    data, _, _, ndim, code, bits, lanes, lengths, strides_at, offset = _TENSOR.unpack(tensor)
    is_plain = lanes == 1 and (bits >= 8 or flags & _PADDED)
    dtype = _dtype_of(code, bits) if is_plain else None
    shape = tuple(ffi.unpack(ffi.cast(_NUMBERS, lengths), ndim)) if ndim else ()
    strides = None
    if strides_at and dtype is not None:
        # CuPy divides a negative stride as if it were unsigned, which wrapping around undoes.
        strides = tuple(
            [
                (stride * dtype.itemsize + (1 << 63)) % (1 << 64) - (1 << 63)
                for stride in ffi.unpack(ffi.cast(_NUMBERS, strides_at), ndim)
            ]
        )
    return View(data + offset, shape, strides, dtype, bool(flags & _READ_ONLY), capsule)


def export(view: View, device: int, max_version: tuple[int, int] | None) -> Any:
    """A capsule for a view. NumPy builds it for a stand-in array, and we correct its fields.

    NumPy's deleter is C, so a consumer may call it from any thread, even after Python has ended.
    """
    assert view.dtype is not None
    code, bits = _code_of(view.dtype)
    if bits < 8 and not (_NUMPY_KNOWS_VERSIONS and max_version and max_version >= (1, 1)):
        raise BufferError(
            f"{view.dtype} takes a whole byte here, which only DLPack 1.1 can say; view the "
            "array as uint8"
        )
    if any(stride < 0 for stride in view.strides or ()) and _is_asked_by("torch"):
        raise BufferError("PyTorch would abort on this reversed view; copy it first")
    interface = {
        "version": 3,
        "shape": view.shape,
        "strides": view.strides,
        "typestr": "c16" if view.dtype.itemsize == 16 else f"u{view.dtype.itemsize}",
        "data": (view.address or 1, view.readonly),
    }
    stand_in = np.asarray(SimpleNamespace(__array_interface__=interface, owner=view.owner))
    capsule = (
        stand_in.__dlpack__(max_version=max_version)
        if _NUMPY_KNOWS_VERSIONS
        else stand_in.__dlpack__()
    )
    head, tensor = _open(capsule)
    *_, ndim, _, _, lanes, lengths, strides_at, _ = _TENSOR.unpack(tensor)
    _TENSOR.pack_into(
        tensor,
        0,
        view.address,
        DLPACK_CUDA,
        device,
        ndim,
        code,
        bits,
        lanes,
        lengths,
        strides_at,
        0,
    )
    if bits < 8:
        struct.pack_into("I", head, 4, 1)
        struct.pack_into("Q", head, _HEAD.size - 8, _HEAD.unpack(head)[2] | _PADDED)
    return capsule


def dtype_named(name: str) -> np.dtype[Any] | None:
    """The NumPy or ml_dtypes type of this name, or None if there is none of whole bytes."""
    code = _CODES.get(name)
    return _dtype_of(*code) if code and code[1] >= 8 else None


def _open(capsule: Any) -> tuple[Any, Any]:
    """The bytes of a capsule's head, which only a versioned one has, and of its tensor."""
    is_versioned = _capsule_name(capsule) != b"dltensor"
    name = b"dltensor_versioned" if is_versioned else b"dltensor"
    start = ffi.cast(_BYTES, capsule_pointer(capsule, name))
    if is_versioned:
        return ffi.buffer(start, _HEAD.size), ffi.buffer(start + _HEAD.size, _TENSOR.size)
    return None, ffi.buffer(start, _TENSOR.size)


def _dtype_of(code: int, bits: int) -> np.dtype[Any] | None:
    if (code, bits) not in _dtypes:
        with suppress(ImportError, KeyError, AttributeError):
            import ml_dtypes

            _dtypes[code, bits] = np.dtype(getattr(ml_dtypes, _NAMES[code, bits]))
    return _dtypes.get((code, bits))


def _code_of(dtype: np.dtype[Any]) -> tuple[int, int]:
    if dtype.name not in _CODES:
        raise BufferError(f"DLPack has no type for {dtype}; view the array as integers")
    code = _CODES[dtype.name]
    if code[1] >= 8:
        tables.dlpack_types[dtype] = DlpackType(code=code[0], bits=code[1])
    return code


def _is_asked_by(package: str) -> bool:
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("cudaffi."):
        frame = frame.f_back
    return bool(frame.f_globals.get("__name__", "").partition(".")[0] == package)
