"""Copies of memory, by which a trial's writes are undone.

The copies go through separate arrays over the same addresses, and the host waits before and after.
So they are ordered with the work of any package on any stream, and autograd sees no write.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from ... import driver as cu
from ...errors import CudaError, OutOfMemoryError
from ..arrays import borrowing, foreign
from ..arrays.array import DeviceArray
from ..arrays.descriptor import Descriptor
from ..arrays.dlpack import View, dtype_named
from ..context import Context, context_of
from ..kernels.image import Module
from ..ordering import Work
from ..ordering.history import END_OF_MEMORY, History
from ..ordering.packages import Package, package_of
from ..shared import MemoryFields, tables
from ..wrappers import unwrap

Array = DeviceArray | np.ndarray[Any, Any]
# An address, a shape, strides and the size of an element.
Place = tuple[int, tuple[int, ...], tuple[int, ...], int]

_BYTE = np.dtype(np.uint8)


class Backup:
    """A saved copy of an array, which it keeps alive. Make and restore it between two `settle`s."""

    def __init__(self, array: Array) -> None:
        self.array = array
        self._content: Array
        if isinstance(array, np.ndarray):
            self._content = array.copy()
            return
        try:
            self._content = array.copy(stream=_stream_for(array))
        except OutOfMemoryError:
            self._content = on_host(array)

    def restore(self) -> None:
        if isinstance(self.array, np.ndarray):
            self.array[...] = self._content
        else:
            self.array.copy_from(self._content, stream=_stream_for(self.array))


def settle(contexts: Iterable[Context]) -> None:
    for context in contexts:
        context.synchronize()


def on_host(array: Array) -> np.ndarray[Any, Any]:
    """A NumPy copy of an array's values."""
    return (
        array.copy() if isinstance(array, np.ndarray) else array.to_host(stream=_stream_for(array))
    )


def place_of(array: Array) -> Place:
    address = array.ctypes.data if isinstance(array, np.ndarray) else array._address
    return address, array.shape, array.strides, array.dtype.itemsize


def covers(outer: Array, inner: DeviceArray) -> bool:
    """Whether each byte of `inner` surely belongs to `outer`."""
    if isinstance(outer, np.ndarray):
        return False
    is_within = outer._start <= inner._start and inner._end <= outer._end
    return is_within and (outer._is_contiguous or place_of(outer) == place_of(inner))


def leaves(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Yields the name, such as "x[0]", and value of each item within nested containers."""
    value = unwrap(value)[0]
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from leaves(f"{name}[{key!r}]", item)
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from leaves(f"{name}[{index}]", item)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        for field in dataclasses.fields(value):
            yield from leaves(f"{name}.{field.name}", getattr(value, field.name))
    else:
        yield name, value


def alias_of(value: Any) -> Array | None:
    """An array over the memory of any package's array. None if nothing there can be written."""
    if isinstance(value, MemoryFields):
        return _alias_of_ours(value)
    if isinstance(value, np.ndarray):
        return np.asarray(value) if value.flags.writeable and not value.dtype.hasobject else None
    if isinstance(value, type | np.generic):
        return None
    package = package_of(value)
    if (ordinal := foreign.device_of(value, package)) is None:
        return _alias_on_host(value)
    context = context_of(ordinal)
    if package and package.strides_of:
        return _alias_in_package(context, package, value)
    source = foreign.Foreign(value, package, ordinal)
    with Work(context, source.stream) as work:
        view = source.view_for(work)
    return None if source.is_readonly(view.readonly) else _alias(context, view)


def alias_of_range(owner: Any, start: int, end: int) -> DeviceArray | None:
    """A byte array over a range, or None if it is read-only or has no addresses, as a texture."""
    if end == END_OF_MEMORY or owner.readonly:
        return None
    return _alias(owner.context, View(start, (end - start,), None, _BYTE, False, owner))


def alias_of_storage(context: Context, package: Package | None, storage: Any) -> DeviceArray | None:
    """A byte array over a package's storage. It raises if the storage's extent is not known."""
    for each in [package] if package else tables.packages:
        with suppress(AttributeError, TypeError):
            address, nbytes = each.extent_of(storage)  # type: ignore[misc]
            return _alias(context, View(address, (nbytes,), None, _BYTE, False, storage))
    raise ValueError(f"cannot tell which memory this {type(storage).__name__} has")


def variables_of(module: Module) -> Iterator[DeviceArray]:
    for symbol in module.provenance.variables:
        try:
            address, nbytes = cu.cuModuleGetGlobal(module.handle, symbol)
        except CudaError as error:
            if error.code != cu.CUDA_ERROR_NOT_FOUND:
                raise
            continue  # The assembler has dropped this variable.
        view = View(int(address), (nbytes,), None, _BYTE, False, module)
        if (alias := _alias(module.context, view)) is not None:
            yield alias


def _alias_of_ours(memory: MemoryFields) -> DeviceArray | None:
    context = memory._context
    if context is None or memory._is_readonly:
        return None
    if memory._package is not None:
        return alias_of_storage(context, memory._package, memory._storage)
    if isinstance(memory, DeviceArray):
        layout = memory._address, memory._shape, memory._strides, memory._dtype
    elif isinstance(memory, Descriptor) and memory._end == END_OF_MEMORY:
        return None  # A surface has no address.
    else:
        layout = memory._start, (memory._end - memory._start,), (1,), _BYTE
    return _alias(context, View(*layout, False, memory._resource))


def _alias_in_package(context: Context, package: Package, array: Any) -> DeviceArray | None:
    """An alias of a package's array. Unlike an export, it takes lazy views and any dtype."""
    assert package.address_of
    assert package.strides_of
    try:
        address = package.address_of(array)
    except RuntimeError:
        return None  # The array is sparse, or has no memory of its own.
    if not address or 0 in array.shape:
        return None
    itemsize, dtype = array.nbytes // math.prod(array.shape), array.dtype
    if package.dtype_name_of:
        name = package.dtype_name_of(dtype)
        known = dtype_named(name)
        dtype = np.dtype([(name, f"V{itemsize}")]) if known is None else known
    layout = address, tuple(array.shape), package.strides_of(array, itemsize)
    return _alias(context, View(*layout, dtype, False, package.storage_of_any(array)))


def _alias_on_host(value: Any) -> np.ndarray[Any, Any] | None:
    """A NumPy view of a tensor on the host, such as an optimiser's count of steps, or None."""
    if not (hasattr(value, "detach") and hasattr(value, "numpy")):
        return None
    try:
        array: np.ndarray[Any, Any] = value.detach().numpy()
    except (TypeError, RuntimeError):
        return None  # NumPy lacks its dtype or its layout.
    return array


def _alias(context: Context, view: View) -> DeviceArray | None:
    if 0 in view.shape:
        return None
    if view.strides is not None:
        # A broadcast axis has one element.
        lengths = zip(view.shape, view.strides, strict=True)
        view = view._replace(shape=tuple(length if stride else 1 for length, stride in lengths))
    return borrowing.adopt(DeviceArray, context, view, History(context))


def _stream_for(array: DeviceArray) -> int:
    return array._live().context.helper_stream("timing")
