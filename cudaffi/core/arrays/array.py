"""Device arrays: a buffer with a shape, strides and a dtype, but no arithmetic."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

import numpy as np

from ... import driver as cu
from .. import checks
from ..memory import transfer
from ..memory.allocation import Allocation, Memory, nothing_to_free
from ..memory.buffer import Buffer
from ..streams.queue import LEGACY, StreamLike, add_mark, order_after_uses, queue_for, wait_for_uses
from . import dlpack, foreign

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike, NDArray

Shape: TypeAlias = "int | Iterable[int]"


class DeviceArray(Memory):
    """A view of a buffer. `strides` and `offset` are in bytes; the default is C order."""

    __slots__ = ("_dtype", "_is_contiguous", "_shape", "_strides")

    def __init__(
        self,
        buffer: Buffer,
        shape: Shape,
        dtype: DTypeLike,
        *,
        strides: Iterable[int] | None = None,
        offset: int = 0,
    ) -> None:
        if not isinstance(buffer, Buffer):
            raise TypeError(
                f"buffer must be a Buffer, not {type(buffer).__name__}; cudaffi.asarray takes "
                "other packages' arrays"
            )
        self._shape, self._dtype, nbytes = layout_of(shape, dtype)
        packed = _c_strides(self._shape, self._dtype.itemsize)
        self._strides = (
            packed
            if strides is None
            else tuple(
                checks.whole_number("strides", s, -(1 << 63))
                for s in checks.items("strides", strides)
            )
        )
        if len(self._strides) != len(self._shape):
            raise ValueError(f"strides {self._strides} do not fit the shape {self._shape}")
        axes = zip(self._shape, self._strides, packed, strict=True)
        self._is_contiguous = (
            strides is None or not nbytes or all(n == 1 or a == b for n, a, b in axes)
        )
        low, high = (
            (0, nbytes)
            if self._is_contiguous
            else _extent(self._shape, self._strides, self._dtype.itemsize)
        )
        offset = checks.whole_number("offset", offset)
        if offset + low < 0 or offset + high > buffer.nbytes:
            raise ValueError(
                f"the array spans bytes {offset + low} to {offset + high}, but the buffer has "
                f"{buffer.nbytes}"
            )
        self._attach(buffer._live(), buffer._word + offset)

    @property
    def shape(self) -> tuple[int, ...]:
        self._live()
        return self._shape

    @property
    def strides(self) -> tuple[int, ...]:
        self._live()
        return self._strides

    @property
    def dtype(self) -> np.dtype[Any]:
        self._live()
        return self._dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self._dtype.itemsize

    @property
    def buffer(self) -> Buffer:
        """The bytes that the array spans."""
        low, high = _extent(self.shape, self._strides, self._dtype.itemsize)
        return Buffer(self._live(), self._word + low, high - low)

    def to_host(
        self, *, out: NDArray[Any] | None = None, stream: StreamLike = None
    ) -> NDArray[Any]:
        """A NumPy copy, made after the work on `stream`. Returns once the data is there."""
        if out is None:
            out = np.empty(self.shape, self._dtype)
        elif not isinstance(out, np.ndarray) or not out.flags.writeable:
            raise TypeError("out must be a writable NumPy array")
        elif out.shape != self._shape or out.dtype != self._dtype:
            self._refuse_other_layout("out", out)
        if self._is_contiguous and out.flags.c_contiguous:
            transfer.download(out, self, out.nbytes, stream)
            return out
        span = self.buffer
        content = np.empty(span.nbytes, np.uint8)
        transfer.download(content, span, span.nbytes, stream)
        out[...] = np.ndarray(
            self._shape, self._dtype, content, self._word - span._word, self._strides
        )
        return out

    def copy_from(self, source: ArrayLike | DeviceArray, *, stream: StreamLike = None) -> None:
        """Fill it from a host array or a `DeviceArray` of the same shape and dtype.

        A copy on the device is only queued. One from the host returns once that may be changed.
        """
        other = source if isinstance(source, DeviceArray) else host_array(source)
        if other.shape != self._shape or other.dtype != self._dtype:
            self._refuse_other_layout("source", other)
        self._require_writable()
        if not self._is_contiguous:
            raise ValueError("only an array in C order can be filled")
        if not isinstance(other, DeviceArray):
            transfer.upload(self, other, other.nbytes, stream)
        elif other._is_contiguous:
            transfer.between(self, other, other.nbytes, stream)
        else:
            raise ValueError("a source on the device must be in C order")

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        # A consumer waits for the stream that is named here, and that waits for all others.
        self._share_with(LEGACY)
        return {
            "version": 3,
            "shape": self._shape,
            "typestr": self._dtype.str,
            "descr": self._dtype.descr,
            "strides": None if self._is_contiguous else self._strides,
            "data": (self._word if self.size else 0, self._live().readonly),
            "stream": int(LEGACY),
        }

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CUDA, self._live().context.ordinal

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        device = self.__dlpack_device__()
        if copy or (dl_device is not None and tuple(dl_device) != device):
            raise BufferError(
                "a DeviceArray is only shared in place; to_host() copies it to the host"
            )
        self._share_with(None if stream == -1 else cu.CUstream(stream or LEGACY))
        view = dlpack.View(
            self._word,
            self._shape,
            self._strides,
            self._dtype,
            self._live().readonly,
            device[1],
            self._live(),
        )
        return dlpack.export(view, max_version)

    def __array__(self, *_arguments: object, **_options: object) -> NoReturn:
        raise TypeError("a DeviceArray is on the GPU; call to_host() for a NumPy copy")

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a DeviceArray does not pickle; use to_host() for its content, or .buffer to share "
            "it by IPC"
        )

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("an array without dimensions has no length")
        return self._shape[0]

    def __repr__(self) -> str:
        state = (
            f"{self._shape} {self._dtype} on device {self._resource.context.ordinal}"
            if self._resource
            else "closed"
        )
        return f"<DeviceArray {state}>"

    def _refuse_other_layout(self, name: str, other: Any) -> NoReturn:
        raise ValueError(
            f"{name} is {other.shape} {other.dtype}, but the array is {self.shape} {self._dtype}"
        )

    def _share_with(self, stream: cu.CUstream | None) -> None:
        allocation = self._live()
        context = allocation.context
        if stream is not None and self.size:
            with context.current():
                order_after_uses(context, allocation.marks, stream)
        # The consumer may use it on any stream, which a pool's free has to know.
        if allocation.origin == "pool":
            add_mark(allocation.marks, context)


def asarray(array: Any, *, stream: StreamLike = None) -> DeviceArray:
    """Another package's GPU array without a copy, ready for work that is queued on `stream`.

    It comes through DLPack or `__cuda_array_interface__`, and stays alive while it is in use.
    """
    if isinstance(array, DeviceArray):
        own = array._live()
        queue = queue_for(stream, own.context)
        # A capture cannot wait for earlier work, and the graph's launch comes later anyway.
        if queue.recording() is None:
            with own.context.current():
                order_after_uses(own.context, own.marks, queue.handle or LEGACY)
        return array
    view, queue = foreign.borrow(array, stream)
    if view.dtype is None:
        raise TypeError(
            "NumPy has no such dtype; install ml_dtypes for bfloat16, or view the array as integers"
        )
    context, marks = queue.context, {queue.mark} if queue.mark else set()
    release = (lambda _: wait_for_uses(context, marks)) if view.address else nothing_to_free
    allocation = Allocation(
        context,
        cu.CUdeviceptr(view.address),
        release,
        view.owner,
        origin="another package's",
        marks=marks,
        readonly=view.readonly,
    )
    low, high = _extent(
        view.shape, view.strides or _c_strides(view.shape, view.dtype.itemsize), view.dtype.itemsize
    )
    return DeviceArray(
        Buffer(allocation, view.address + low, high - low),
        view.shape,
        view.dtype,
        strides=view.strides,
        offset=-low,
    )


def layout_of(shape: Any, dtype: Any) -> tuple[tuple[int, ...], np.dtype[Any], int]:
    """The checked shape and dtype, and the size in bytes."""
    lengths = tuple(
        checks.whole_number("shape", n)
        for n in (shape if isinstance(shape, Iterable) else (shape,))
    )
    checked = np.dtype(dtype)
    if checked.hasobject or not _is_native(checked) or not checked.itemsize or checked.subdtype:
        raise TypeError(f"a GPU cannot hold the dtype {checked}")
    return lengths, checked, math.prod(lengths) * checked.itemsize


def host_array(array: Any) -> NDArray[Any]:
    """In C order and in this machine's byte order."""
    if type(array) is not np.ndarray and foreign.is_on_gpu(array):
        raise TypeError("this array is already on a GPU; cudaffi.asarray shares it without a copy")
    host = np.asarray(array, order="C")
    return host if _is_native(host.dtype) else host.astype(host.dtype.newbyteorder("="))


def _is_native(dtype: np.dtype[Any]) -> bool:
    # `isnative` overlooks fields that are arrays.
    return dtype.isnative if dtype.names is None else dtype == dtype.newbyteorder("=")


def _c_strides(shape: tuple[int, ...], itemsize: int) -> tuple[int, ...]:
    return tuple(itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def _extent(shape: tuple[int, ...], strides: tuple[int, ...], itemsize: int) -> tuple[int, int]:
    """The first and the end of the bytes that an array spans, counted from its first element."""
    if 0 in shape:
        return 0, 0
    reaches = [(length - 1) * stride for length, stride in zip(shape, strides, strict=True)]
    return sum(min(reach, 0) for reach in reaches), sum(
        max(reach, 0) for reach in reaches
    ) + itemsize
