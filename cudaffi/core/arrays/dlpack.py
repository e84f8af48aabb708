"""DLPack capsules, in both directions."""

from __future__ import annotations

import ctypes
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

CUDA, CUDA_MANAGED = 2, 13

_KINDS = {0: "i", 1: "u", 2: "f", 5: "c", 6: "b"}
_BFLOAT = 4
_READ_ONLY = 1
_NUMPY_KNOWS_VERSIONS = np.lib.NumpyVersion(np.__version__) >= "2.1.0"


class View(NamedTuple):
    """An array on a GPU. `strides` is None for C order, and `dtype` where NumPy has none."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None
    dtype: np.dtype[Any] | None
    readonly: bool
    device: int
    owner: object


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _VersionedTensor(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _open(capsule: Any) -> tuple[_Tensor, int]:
    """The tensor in a capsule, and its flags."""
    name = _capsule_name(capsule)
    if name == b"dltensor":
        return _Tensor.from_address(_capsule_pointer(capsule, name)), 0
    managed = _VersionedTensor.from_address(_capsule_pointer(capsule, b"dltensor_versioned"))
    if managed.major != 1:
        raise BufferError(f"the array speaks DLPack {managed.major}, and only 1 is known")
    return managed.tensor, managed.flags


def read(capsule: Any) -> View:
    """The capsule is left unconsumed, so it keeps the array alive and calls the deleter itself."""
    tensor, flags = _open(capsule)
    itemsize = tensor.bits * tensor.lanes // 8
    strides = (
        tuple(stride * itemsize for stride in tensor.strides[: tensor.ndim])
        if tensor.strides
        else None
    )
    shape = tuple(tensor.shape[: tensor.ndim])
    return View(
        tensor.data + tensor.byte_offset,
        shape,
        strides,
        _dtype(tensor),
        bool(flags & _READ_ONLY),
        tensor.device_id,
        capsule,
    )


def _dtype(tensor: _Tensor) -> np.dtype[Any] | None:
    try:
        if tensor.lanes != 1 or tensor.bits % 8:
            return None
        if tensor.code == _BFLOAT:
            import ml_dtypes

            bfloat: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
            return bfloat
        return np.dtype(f"{_KINDS[tensor.code]}{tensor.bits // 8}")
    except (ImportError, KeyError, TypeError):
        return None


def export(view: View, max_version: tuple[int, int] | None) -> Any:
    """NumPy builds the capsule, for an array that it never reads, and we correct the device.

    Its deleter is C, so a consumer may call that from any thread, and even after Python has ended.
    """
    assert view.dtype is not None
    is_bfloat = view.dtype.name == "bfloat16"
    interface = {
        "version": 3,
        "shape": view.shape,
        "strides": view.strides,
        "typestr": "u2" if is_bfloat else view.dtype.str,
        "data": (view.address or 1, view.readonly),
    }
    stand_in = np.asarray(SimpleNamespace(__array_interface__=interface, owner=view.owner))
    capsule = (
        stand_in.__dlpack__(max_version=max_version)
        if _NUMPY_KNOWS_VERSIONS
        else stand_in.__dlpack__()
    )
    tensor, _ = _open(capsule)
    tensor.data, tensor.byte_offset = view.address, 0
    tensor.device_type, tensor.device_id = CUDA, view.device
    if is_bfloat:
        tensor.code = _BFLOAT
    return capsule
