"""Stream-ordered allocation."""

from __future__ import annotations

from functools import partial

from ... import driver as cu
from ..._system.processes import PASSES_DESCRIPTORS
from .. import checks, releases
from ..context import Context
from ..resource import Owner, Resource
from ..streams.queue import Queue
from ..streams.uses import Uses
from ..streams.work import StreamLike, Work
from .allocation import POOL, Allocation
from .buffer import Buffer, allocate, device_location
from .cache import allocating
from .shared_pools import DESCRIPTOR, Sender


class BufferPool(Owner[cu.CUmemoryPool]):
    """All of `MemoryPool` that has nothing to do with arrays."""

    __slots__ = ("__weakref__", "_origin", "_resource")

    @checks.made_by("Device.create_pool", Context)
    def __init__(self, context: Context, keep: int | None, ipc: bool) -> None:
        threshold = (1 << 64) - 1 if keep is None else checks.whole_number("keep", keep)
        properties = cu.CUmemPoolProps(
            allocType=cu.CU_MEM_ALLOCATION_TYPE_PINNED, location=device_location(context.ordinal)
        )
        sender, self._origin = Sender(), POOL
        if ipc:
            if not PASSES_DESCRIPTORS:
                raise ValueError("a pool can be shared with other processes only on Linux")
            properties.handleTypes = DESCRIPTOR
        with context.current():
            handle = cu.cuMemPoolCreate(properties)
            resource = Resource(context, handle, partial(_destroy, context, sender), stalls=True)
            if ipc:
                self._origin = POOL._replace(is_sendable=True, send=partial(sender.reduce, handle))
            cu.cuMemPoolSetAttribute(
                resource.handle, cu.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, threshold
            )
        self._resource = resource

    @property
    def used(self) -> int:
        """The bytes that are allocated from it."""
        return self._attribute(cu.CU_MEMPOOL_ATTR_USED_MEM_CURRENT)

    @property
    def reserved(self) -> int:
        """The bytes that it has taken from the device."""
        return self._attribute(cu.CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT)

    def allocate(self, nbytes: int, *, stream: StreamLike = None) -> Buffer:
        """Memory for work queued on `stream` from now on; other streams must wait for that one."""
        pool, nbytes = self._live(), checks.whole_number("nbytes", nbytes)
        context = pool.context
        with Work(stream, context) as work, context.current():
            work.refuse_capture("an allocation from a pool")
            if not nbytes:
                return allocate(context, 0, "device")
            _free_in_order(pool, work)
            pointer = allocating(
                context,
                nbytes,
                partial(cu.cuMemAllocFromPoolAsync, nbytes, pool.handle, work.handle),
            )
            uses = _PoolUses(pool, work.queue)
            free = partial(_free, pool, uses, nbytes)
            allocation = Allocation(context, pointer, nbytes, self._origin, free, pool, uses=uses)
            work.write(allocation)
        return Buffer(allocation, int(pointer), nbytes)

    def trim(self, keep: int = 0) -> None:
        """Give freed memory back to the device, down to `keep` bytes."""
        pool, keep = self._live(), checks.whole_number("keep", keep)
        releases.run_due()
        with pool.context.current():
            # The driver only gives back what the host has seen to be free. Nothing waits there.
            cu.cuStreamSynchronize(pool.context.default_queue.helper(cu.CU_STREAM_NON_BLOCKING))
            cu.cuMemPoolTrimTo(pool.handle, keep)

    def _attribute(self, which: cu.CUmemPool_attribute) -> int:
        pool = self._live()
        releases.run_due()
        with pool.context.current():
            return int(cu.cuMemPoolGetAttribute(pool.handle, which))


class _PoolUses(Uses):
    """It also knows the memory's pool, and the queue on which it was allocated."""

    __slots__ = ("first", "pool")

    def __init__(self, pool: Resource[cu.CUmemoryPool], first: Queue) -> None:
        super().__init__(pool.context)
        # Not the resource, which a closed buffer must not keep alive.
        self.pool, self.first = pool.handle, first


def _free_in_order(pool: Resource[cu.CUmemoryPool], work: Work) -> None:
    """What this stream took before and is now dropped can serve it again, after its last uses."""

    def is_from_here(release: releases.Release) -> bool:
        uses = release.after
        return (
            isinstance(uses, _PoolUses)
            and (uses.pool, uses.first) == (pool.handle, work.queue)
            and not uses.is_shared
            and not any(
                queue.is_capturing() for queue, _ in uses.pending() if not queue.is_borrowed
            )
        )

    def free(release: releases.Release) -> None:
        assert isinstance(release.after, Uses)
        release.after.precede(work.handle)
        cu.cuMemFreeAsync(release.handle, work.handle)

    releases.hurry(is_from_here, free)


def _free(
    pool: Resource[cu.CUmemoryPool], uses: Uses, nbytes: int, pointer: cu.CUdeviceptr
) -> None:
    """The known uses have run. Any thread may get here, so no user's stream is touched."""
    helper = uses.home.helper(cu.CU_STREAM_NON_BLOCKING)
    if uses.is_shared:
        free = partial(cu.cuMemFreeAsync, hStream=helper)
        Resource(pool.context, pointer, free, pool, stalls=True, nbytes=nbytes)
    else:
        cu.cuMemFreeAsync(pointer, helper)


def _destroy(context: Context, sender: Sender, pool: cu.CUmemoryPool) -> None:
    # With frees still queued, the driver would finish this later, inside whichever thread
    # synchronises next. With many threads at work, that crashed the 13.0 driver.
    cu.cuStreamSynchronize(context.default_queue.helper(cu.CU_STREAM_NON_BLOCKING))
    sender.withdraw()
    cu.cuMemPoolDestroy(pool)
