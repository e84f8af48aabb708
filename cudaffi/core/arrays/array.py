"""Device arrays: a buffer with a shape, strides and a dtype, but no arithmetic."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np

from ..._engine.bases import quick
from .. import checks
from ..memory import transfer
from ..memory.allocation import Allocation, Memory
from ..memory.buffer import Buffer
from ..streams import sharing
from ..streams.ordering import LEGACY
from ..streams.work import StreamLike, handle_of
from . import dlpack, foreign
from .layout import Shape, c_strides, extent, is_native, is_packed, layout_of

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike, NDArray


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
        packed = c_strides(self._shape, self._dtype.itemsize)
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
        self._is_contiguous = is_packed(self._shape, self._strides, packed)
        low, high = (
            (0, nbytes)
            if self._is_contiguous
            else extent(self._shape, self._strides, self._dtype.itemsize)
        )
        offset = checks.whole_number("offset", offset)
        if offset + low < 0 or offset + high > buffer.nbytes:
            raise ValueError(
                f"the array spans bytes {offset + low} to {offset + high}, but the buffer has "
                f"{buffer.nbytes}"
            )
        self._attach(buffer._live(), buffer._word + offset)

    @classmethod
    def _over(cls, allocation: Allocation, view: dlpack.View) -> Self:
        """For a layout that is known to be right."""
        assert view.dtype is not None
        self = cls.__new__(cls)
        self._shape, self._dtype = view.shape, view.dtype
        packed = c_strides(view.shape, view.dtype.itemsize)
        self._strides = packed if view.strides is None else view.strides
        self._is_contiguous = is_packed(view.shape, self._strides, packed)
        self._attach(allocation, view.address)
        return self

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
        low, high = extent(self.shape, self._strides, self._dtype.itemsize)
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
        stream = sharing.export_to_anyone(self._live())
        return {
            "version": 3,
            "shape": self._shape,
            "typestr": self._dtype.str,
            "descr": self._dtype.descr,
            "strides": None if self._is_contiguous else self._strides,
            "data": (self._word if self.size else 0, self._live().readonly),
            "stream": stream,
        }

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CUDA, self._live().context.ordinal

    @quick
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
        allocation = self._live()
        view = dlpack.View(
            self._word, self._shape, self._strides, self._dtype, allocation.readonly, allocation
        )
        capsule = dlpack.export(view, device[1], max_version)
        if stream != dlpack.NO_ORDERING:
            sharing.make_ready(allocation, handle_of(stream) or LEGACY)
        allocation.uses.is_shared = True
        return capsule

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


def host_array(array: Any) -> NDArray[Any]:
    """In C order and in this machine's byte order."""
    if type(array) is not np.ndarray and foreign.is_on_gpu(array):
        raise TypeError("this array is already on a GPU; cudaffi.asarray shares it without a copy")
    host = np.asarray(array, order="C")
    return host if is_native(host.dtype) else host.astype(host.dtype.newbyteorder("="))
