"""Stream-ordered allocation."""

from __future__ import annotations

from ... import driver as cu
from .. import checks
from ..context import Context
from ..resource import Owner, Resource
from ..streams.queue import LEGACY, Mark, StreamLike, order_after_uses, queue_for, tidy
from .allocation import Allocation
from .buffer import Buffer, allocate, device_location


class MemoryPool(Owner[cu.CUmemoryPool]):
    """Allocates and frees without waiting for the GPU. `Device.create_pool` makes one."""

    __slots__ = ("__weakref__", "_resource")

    @checks.made_by("Device.create_pool", Context)
    def __init__(self, context: Context, keep: int | None) -> None:
        threshold = (1 << 64) - 1 if keep is None else checks.whole_number("keep", keep)
        properties = cu.CUmemPoolProps(
            allocType=cu.CU_MEM_ALLOCATION_TYPE_PINNED, location=device_location(context.ordinal)
        )
        with context.current():
            resource = Resource(context, cu.cuMemPoolCreate(properties), _destroy)
            cu.cuMemPoolSetAttribute(
                resource.handle, cu.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, threshold
            )
        self._resource = resource

    @property
    def used(self) -> int:
        """The bytes that are allocated from it."""
        return int(cu.cuMemPoolGetAttribute(self.handle, cu.CU_MEMPOOL_ATTR_USED_MEM_CURRENT))

    @property
    def reserved(self) -> int:
        """The bytes that it has taken from the device."""
        return int(cu.cuMemPoolGetAttribute(self.handle, cu.CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT))

    def allocate(self, nbytes: int, *, stream: StreamLike = None) -> Buffer:
        """Memory for work queued on `stream` from now on; other streams must wait for that one."""
        pool, nbytes = self._live(), checks.whole_number("nbytes", nbytes)
        context, queue = pool.context, queue_for(stream, pool.context)
        queue.refuse_capture("an allocation from a pool")
        if not nbytes:
            return allocate(context, 0, "device")
        marks: set[Mark | Context] = set() if queue.mark is None else {queue.mark}
        # Another package may destroy its stream first, so only our own can carry the free.
        home = queue.handle if isinstance(queue.mark, Mark) else LEGACY

        def release(pointer: cu.CUdeviceptr) -> None:
            order_after_uses(context, marks, home)
            cu.cuMemFreeAsync(pointer, home)

        tidy()
        with context.current():
            pointer = cu.cuMemAllocFromPoolAsync(nbytes, pool.handle, queue.handle)
        return Buffer(
            Allocation(context, pointer, release, pool, queue.owner, origin="pool", marks=marks),
            int(pointer),
            nbytes,
        )

    def trim(self, keep: int = 0) -> None:
        """Give freed memory back to the device, down to `keep` bytes."""
        cu.cuMemPoolTrimTo(self.handle, checks.whole_number("keep", keep))


def _destroy(pool: cu.CUmemoryPool) -> None:
    # With frees still queued, the driver would finish this later, inside whichever thread
    # synchronises next. With many threads at work, that crashed the 13.0 driver.
    cu.cuCtxSynchronize()
    cu.cuMemPoolDestroy(pool)
