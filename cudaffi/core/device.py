"""Devices, and all that is created on one."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

import numpy as np

from .. import driver as cu
from ..errors import CudaError, Error
from . import checks, pickles, releases
from .arrays import copies, creating
from .arrays.array import DeviceArray
from .arrays.creating import MemoryPool
from .arrays.host import default_order, host_source
from .backend import quick
from .context import (
    Context,
    context_of,
    current_ordinal,
    device_count,
    install_device_maker,
    stored_ordinal,
    uuid_of,
)
from .memory.buffer import Buffer, allocate
from .memory.cache import Cache, cache_of, trim
from .memory.growable import GrowableBuffer
from .ordering.streams import StreamLike
from .resource import Resource
from .streams.event import Event
from .streams.partition import Partition, split
from .streams.stream import Stream, create_stream

if TYPE_CHECKING:
    from uuid import UUID

    from numpy.typing import ArrayLike, DTypeLike, NDArray

    from .arrays.layout import Order, Shape


class MemoryInfo(NamedTuple):
    """Bytes of a device's memory, over all processes."""

    used: int
    free: int
    total: int

    def __reduce__(self) -> tuple[Any, ...]:
        return pickles.reduce("memory info", *self)


def is_available() -> bool:
    """Whether there is a GPU that can be used. Never raises."""
    try:
        return Device.count() > 0
    except Error:
        return False


class Device:
    """A GPU, through its primary context. Its methods work from any thread."""

    _known: ClassVar[dict[int, Device]] = {}
    _ordinal: int
    # The C path of `empty` reads this. It is set when the first array is made.
    _cache: Cache | None = None

    def __new__(cls, ordinal: int = 0) -> Device:
        ordinal = checks.whole_number("ordinal", ordinal)
        if ordinal not in cls._known:
            cu.cuInit(0)
            if ordinal >= cu.cuDeviceGetCount():
                raise ValueError(
                    f"there is no device {ordinal}: this process sees {cu.cuDeviceGetCount()} "
                    "(check CUDA_VISIBLE_DEVICES)"
                )
            device = super().__new__(cls)
            device._ordinal = ordinal
            cls._known.setdefault(ordinal, device)
        return cls._known[ordinal]

    @staticmethod
    def count() -> int:
        """The number of GPUs. It raises only if the driver is missing or broken."""
        return device_count()

    @property
    def ordinal(self) -> int:
        """The device's number among those that this process sees."""
        return self._ordinal

    @property
    def handle(self) -> int:
        """The `CUdevice`, for the bindings."""
        return cu.cuDeviceGet(self._ordinal)

    @property
    def name(self) -> str:
        """The model's name, such as "NVIDIA H200"."""
        return cu.cuDeviceGetName(self.handle)

    @property
    def uuid(self) -> UUID:
        """The identifier of the GPU, which is the same in every process."""
        from uuid import UUID  # Imported late: it is slow to import.

        return UUID(bytes=uuid_of(self._ordinal))

    @property
    def arch(self) -> str:
        """The GPU's architecture, such as "sm_90"."""
        major = cu.cuDeviceGetAttribute(
            cu.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, self.handle
        )
        minor = cu.cuDeviceGetAttribute(
            cu.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, self.handle
        )
        return f"sm_{major}{minor}"

    def attribute(self, name: str | cu.CUdevice_attribute) -> int:
        """The value of a `CU_DEVICE_ATTRIBUTE_*`.

        Pass the enum's member, or a name such as "multiprocessor_count".
        """
        return cu.cuDeviceGetAttribute(
            checks.member(cu.CUdevice_attribute, "CU_DEVICE_ATTRIBUTE_", name), self.handle
        )

    def memory_info(self) -> MemoryInfo:
        """The bytes that are used, free and there in total, for all processes on the GPU."""
        releases.run_stalling(releases.is_idle)
        with self._context.current():
            free, total = cu.cuMemGetInfo()
        return MemoryInfo(total - free, free, total)

    def can_access(self, peer: Device) -> bool:
        """Whether kernels here can be given access to the peer's memory."""
        checks.instance("peer", peer, Device)
        return peer is self or bool(cu.cuDeviceCanAccessPeer(self.handle, peer.handle))

    def enable_access(self, peer: Device) -> None:
        """Let kernels here use the peer's memory. Doing it again is not an error."""
        checks.instance("peer", peer, Device)
        try:
            if peer is not self:
                with self._context.current():
                    cu.cuCtxEnablePeerAccess(peer._context.handle, 0)
        except CudaError as error:
            if error.code != cu.CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED:
                raise
        self._context.peers.add(peer._ordinal)

    def make_current(self) -> None:
        """Make the device current on this thread, for the bindings and as launches' default."""
        cu.cuCtxSetCurrent(self._context.handle)

    def synchronize(self) -> None:
        """Block until all work on the device has run, and raise any error of a callback."""
        own = self._context
        timelines = own.timelines()
        own.synchronize()
        releases.run_stalling(lambda context: context is own)
        own.destroy_due_handles()
        for timeline in timelines:
            if timeline.error is not None:
                timeline.raise_error()

    def create_stream(self, *, priority: int = 0, nonblocking: bool = False) -> Stream:
        """Create a stream. Lower numbers for `priority` run first.

        Unless the stream is `nonblocking`, its work and the default stream's wait for each other.
        """
        releases.make_room(self._context)
        with self._context.current():
            return create_stream(self._context, priority, nonblocking)

    def create_event(self, *, timing: bool = True, ipc: bool = False) -> Event:
        """Create an event. With `ipc` it pickles for another process, and cannot be timed."""
        timing = timing and not ipc
        flags = (0 if timing else cu.CU_EVENT_DISABLE_TIMING) | (
            cu.CU_EVENT_INTERPROCESS if ipc else 0
        )
        with self._context.current():
            return Event(
                Resource(self._context, cu.cuEventCreate(flags), cu.cuEventDestroy), timing, ipc
            )

    def allocate(
        self, nbytes: int, kind: Literal["device", "pinned", "managed"] = "device"
    ) -> Buffer:
        """Uninitialised memory on the device, pinned on the host, or managed between the two."""
        return allocate(self._context, nbytes, kind)

    def allocate_growable(self, nbytes: int = 0, *, limit: int | None = None) -> GrowableBuffer:
        """Memory that can grow in place up to `limit`, by default all that the device has."""
        return GrowableBuffer(
            self._context, nbytes, cu.cuDeviceTotalMem(self.handle) if limit is None else limit
        )

    def create_pool(self, *, keep: int | None = None, ipc: bool = False) -> MemoryPool:
        """Create a memory pool that retains up to `keep` bytes of freed memory, by default all.

        With `ipc` its buffers pickle for other processes.
        """
        return MemoryPool(self._context, keep, ipc)

    @quick
    def empty(
        self,
        shape: Shape,
        dtype: DTypeLike = np.float64,
        *,
        order: Order = "C",
        stream: StreamLike = None,
    ) -> DeviceArray:
        """An uninitialised array in C or Fortran order, from a cache. It may be used on any stream.

        Passing the stream that will use it lets a loop there reuse temporaries without waiting.
        """
        self._cache = self._context.cache = cache_of(self._context)
        return creating.empty(self._context, shape, dtype, order, stream)

    @quick
    def zeros(
        self,
        shape: Shape,
        dtype: DTypeLike = np.float64,
        *,
        order: Order = "C",
        stream: StreamLike = None,
    ) -> DeviceArray:
        """An array with every byte zero. The arguments are those of `empty`."""
        array = self.empty(shape, dtype, order=order, stream=stream)
        array.buffer.fill(0, stream=stream)
        array._history.seal()
        return array

    def to_device(
        self,
        array: ArrayLike,
        dtype: DTypeLike | None = None,
        *,
        order: Order | None = None,
        stream: StreamLike = None,
    ) -> DeviceArray:
        """Copy a host array to the device. The call returns once the source may be changed.

        The copy is in C order by default. For a source in Fortran order, `order` must say "C" or
        "F".
        """
        source, dtype = host_source(array, dtype)
        order = default_order(source) if order is None else order
        target = self.empty(source.shape, dtype, order=order, stream=stream)
        if source.dtype == dtype:
            target.copy_from(source, stream=stream)
        else:
            copies.upload(target, source, stream, wait=True)
        target._history.seal()
        return target

    def pinned(self, shape: Shape, dtype: DTypeLike = np.float64) -> NDArray[Any]:
        """An uninitialised NumPy array in pinned memory, for copies with `wait=False`."""
        return creating.pinned(self._context, shape, dtype)

    def pin(self, array: NDArray[Any]) -> AbstractContextManager[NDArray[Any]]:
        """Pin a NumPy array for a `with` block, whose end waits for the GPU's queued work."""
        return creating.pin(self._context, array)

    def trim(self) -> None:
        """Wait for queued work, and return the cache's and the pools' idle memory to the device."""
        trim(self._context)

    def split(self, sm_counts: Iterable[int | None], *, aligned: bool = True) -> list[Partition]:
        """Split the device into disjoint partitions with at least these numbers of SMs.

        A last count of None takes all the SMs that it can. Counts are rounded up to the groups in
        which the GPU schedules SMs together, which clusters need. With `aligned=False` the split is
        finer, and gives up that guarantee.
        """
        return split(self._context, sm_counts, aligned)

    @property
    def _context(self) -> Context:
        return context_of(self._ordinal)

    def __reduce__(self) -> tuple[Any, ...]:
        return pickles.reduce("device", uuid_of(self._ordinal))

    def __repr__(self) -> str:
        size = cu.cuDeviceTotalMem(self.handle) / 2**30
        return f"<Device {self._ordinal}: {self.name}, {self.arch}, {size:.0f} GiB>"


def context_for(device: Device | None) -> Context:
    """What `device=` means: that device's context, or the current one's."""
    if device is None:
        return context_of(current_ordinal())
    return checks.instance("device", device, Device)._context


def restore(uuid: bytes) -> Device:
    return Device(stored_ordinal(uuid))


install_device_maker(Device)
