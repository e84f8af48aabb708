"""Other packages' GPU arrays, through DLPack or `__cuda_array_interface__`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ... import driver as cu
from ..._engine.values.convert import with_article
from ..context import context_of, current_ordinal
from ..ordering import Work
from ..ordering.history import END_OF_MEMORY, bounds
from ..ordering.packages import Package, package_of
from ..ordering.partners import Partner
from ..shared import DLPACK_NO_ORDERING, LEGACY, LOW_ADDRESS_BITS, PER_THREAD, UNORDERED
from . import dlpack
from .dlpack import View
from .layout import Numbers, c_strides, is_packed

# JAX's modules. Its `__dlpack__` mistakes -1 for a handle, and takes None as "wait on the host".
_JAX = ("jax", "jaxlib")


class Foreign:
    """Another package's GPU array. `stream` is the stream that its package now uses, if known.

    An error completes the sentence "argument 2 ...".
    """

    __slots__ = ("_interface", "_view", "array", "ordinal", "package", "stream")

    def __init__(self, array: Any, package: Package | None, ordinal: int) -> None:
        self.array, self.package, self.ordinal = array, package, ordinal
        self._interface: dict[str, Any] | None = None
        self._view: View | None = None
        self.stream: int | None = None
        if package:
            _refuse_lazy_views(array, package)
            self._require_memory(package)
            self.stream = package.current_stream(ordinal)
        elif not hasattr(array, "__dlpack__"):
            self._interface = _interface_of(array)
            self.stream = self._interface.get("stream") or None

    def address(self) -> int:
        """The first element's address if the package gives it without an export, or else 0."""
        package = self.package
        try:
            return package.address_of(self.array) if package and package.address_of else 0
        except RuntimeError:
            return 0

    def address_for(self, work: Work, mode: int) -> int:
        """The first element's address. The work is ordered with the array and keeps it alive."""
        package, export = self.package, None
        if package and package.address_of:
            address = self.address()
        else:
            if self.stream is not None and self.ordinal == work.context.ordinal:
                work.prefer(self.stream)
            view = self.view_for(work, is_ordered=not mode & UNORDERED)
            address, export = view.address, view.owner
        context = context_of(self.ordinal)
        if package:
            work.borrow_from(context, package, self.array, mode, export)
        else:
            if self.stream is not None and not mode & UNORDERED:
                work.join(Partner(context, self.stream))
            work.borrow(None, self.array, mode, export)
            if not self.is_readonly(view.readonly):
                work.use_range(context.shared_history, *_addresses_of(view), mode, None)
        return address

    def facts(self) -> tuple[Any, bool, bool]:
        """The dtype, and whether the array is contiguous and read-only. Take its address first."""
        view, array = self._view, self.array
        if view is None:
            ask = self.package and self.package.is_contiguous
            return array.dtype, bool(not ask or ask(array)), False
        is_contiguous = view.strides is None or view.dtype is None
        if view.strides is not None and view.dtype is not None:
            packed = c_strides(view.shape, view.dtype.itemsize)
            is_contiguous = is_packed(view.shape, view.strides, packed)
        return view.dtype, is_contiguous, self.is_readonly(view.readonly)

    def layout(self) -> tuple[Numbers, Numbers, int]:
        """The shape, the strides in bytes and the element size. Take the address first."""
        view, array, package = self._view, self.array, self.package
        if view is None:
            assert package is not None
            assert package.strides_of is not None
            return tuple(array.shape), package.strides_of(array, array.itemsize), array.itemsize
        if view.dtype is None:
            raise TypeError("has a dtype that NumPy lacks; install ml_dtypes")
        itemsize = view.dtype.itemsize
        return view.shape, view.strides or c_strides(view.shape, itemsize), itemsize

    def nbytes(self) -> int:
        """The size of its elements together. Take the address first."""
        if self._view is None:
            return int(self.array.nbytes)
        shape, _, itemsize = self.layout()
        return math.prod(shape) * itemsize

    def is_readonly(self, as_exported: bool) -> bool:
        return as_exported or _is_jax(self.array)

    def view_for(self, work: Work, is_ordered: bool = True) -> View:
        """Exports the array.

        If its `stream` is unknown, the work's stream waits for the producer.
        """
        self._view = self._export(work, is_ordered)
        return self._view

    def _export(self, work: Work, is_ordered: bool) -> View:
        if self._interface is not None:
            return _view_of_interface(self.array, self._interface)
        if view := known_view(self.array, self.package):
            return view
        try:
            return _through_dlpack(self.array, self._consumer(work, is_ordered))
        except BufferError:
            # An array of records has no DLPack form, but may have the array interface.
            if not hasattr(self.array, "__cuda_array_interface__"):
                raise
        interface = _interface_of(self.array)
        if interface.get("stream") and is_ordered and not self.package:
            work.join(Partner(context_of(self.ordinal), interface["stream"]))
        return _view_of_interface(self.array, interface)

    def _require_memory(self, package: Package) -> None:
        if not package.address_of or (address := self.address()) >> LOW_ADDRESS_BITS:
            return
        has_memory = address and (not package.has_memory or package.has_memory(self.array))
        if not has_memory and 0 not in self.array.shape:
            what = with_article(type(self.array).__name__)
            raise TypeError(
                f"is {what} without plain memory of its own, as a sparse, fake or wrapped one is, "
                "or one whose storage was freed; under a tracer, use torch.library.custom_op"
            )

    def _consumer(self, work: Work, is_ordered: bool) -> int | None:
        """What `__dlpack__` is given as its stream."""
        if self.package:
            return DLPACK_NO_ORDERING
        if work.capture is not None or not is_ordered:
            # A capture cannot wait for what is outside it.
            return None if _is_jax(self.array) else DLPACK_NO_ORDERING
        # Not every producer knows the per-thread stream, which waits for the legacy one anyway.
        return LEGACY if work.stream == PER_THREAD else work.stream


def recognise(array: Any) -> Foreign | None:
    """Wraps another package's GPU array. None for anything else."""
    package = package_of(array)
    ordinal = device_of(array, package)
    return None if ordinal is None else Foreign(array, package, ordinal)


def known_view(array: Any, package: Package | None) -> View | None:
    """A view of an array without exporting it, or None if its package cannot describe it.

    PyTorch refuses an export unless the tensor's device is its current one.
    """
    if not (package and package.strides_of and package.address_of and package.storage_of):
        return None
    name_of = package.dtype_name_of
    dtype = dlpack.dtype_named(name_of(array.dtype)) if name_of else array.dtype
    try:
        if dtype is None or not ((address := package.address_of(array)) or 0 in array.shape):
            return None
    except RuntimeError:
        return None
    strides, storage = package.strides_of(array, dtype.itemsize), package.storage_of(array)
    # The class's own constructor costs as much again.
    return tuple.__new__(View, (address, tuple(array.shape), strides, dtype, False, storage))


def device_of(array: Any, package: Package | None) -> int | None:
    if package and package.device_of:
        ordinal = package.device_of(array)
        return ordinal if ordinal >= 0 else None
    if hasattr(array, "__dlpack_device__"):
        kind, ordinal = array.__dlpack_device__()
        return int(ordinal) if kind in dlpack.GPU_KINDS else None
    interface = getattr(array, "__cuda_array_interface__", None)
    if interface is None:
        return None
    ordinal = current_ordinal()
    if 0 in interface["shape"]:
        return ordinal  # An empty array has no address to ask about.
    return int(
        cu.cuPointerGetAttribute(cu.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, interface["data"][0])
    )


def is_on_gpu(array: Any) -> bool:
    # `torch.compile` fails if it traces a tensor's `__dlpack_device__`.
    if (package := package_of(array)) and package.device_of:
        return bool(package.device_of(array) >= 0)
    if hasattr(array, "__dlpack_device__"):
        return array.__dlpack_device__()[0] in dlpack.GPU_KINDS
    return hasattr(array, "__cuda_array_interface__")


def _addresses_of(view: View) -> tuple[int, int]:
    if view.dtype is None:
        return 0, END_OF_MEMORY
    itemsize = view.dtype.itemsize
    strides = view.strides or c_strides(view.shape, itemsize)
    return bounds(view.address, view.shape, strides, itemsize)


def is_jax_buffer(array: Any) -> bool:
    """Whether a callback of JAX's was given it. Its export orders nothing, and names no stream."""
    return type(array).__name__ == "Buffer" and _is_from_jax(array)


def _is_jax(array: Any) -> bool:
    """Whether it is one of JAX's arrays, which are immutable, unlike its callbacks' buffers."""
    return _is_from_jax(array) and not is_jax_buffer(array)


def _is_from_jax(array: Any) -> bool:
    return type(array).__module__.partition(".")[0] in _JAX


def _refuse_lazy_views(array: Any, package: Package) -> None:
    for is_lazy, word, cure in (
        (package.is_conjugated, "conjugated", "resolve_conj"),
        (package.is_negated, "negated", "resolve_neg"),
    ):
        if is_lazy and is_lazy(array):
            raise ValueError(
                f"is a {word} view, whose memory does not hold the values that it shows; call "
                f".{cure}() on it"
            )


def _interface_of(array: Any) -> dict[str, Any]:
    interface: dict[str, Any] = array.__cuda_array_interface__
    if interface.get("mask") is not None:
        raise TypeError("has a mask, which is not supported")
    shape, strides = tuple(interface["shape"]), interface.get("strides")
    if strides is not None and len(strides) != len(shape):
        raise ValueError(f"has strides {strides}, which do not fit the shape {shape}")
    return interface


def _view_of_interface(array: Any, interface: dict[str, Any]) -> View:
    records = interface["typestr"][1] == "V" and "descr" in interface
    dtype = (
        np.lib.format.descr_to_dtype(interface["descr"])
        if records
        else np.dtype(interface["typestr"])
    )
    address, readonly = interface["data"]
    shape, strides = tuple(map(int, interface["shape"])), interface.get("strides")
    strides = None if strides is None else tuple(map(int, strides))
    return View(int(address or 0), shape, strides, dtype, bool(readonly), array)


def _through_dlpack(array: Any, stream: int | None) -> View:
    if getattr(array, "requires_grad", False):
        array = array.detach()
    try:
        return dlpack.read(array.__dlpack__(stream=stream, max_version=(1, 1)))
    except TypeError:
        return dlpack.read(array.__dlpack__(stream=stream))
