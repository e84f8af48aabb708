"""The cache behind arrays: which block serves an array, and how much is kept for how long.

A block is a whole allocation of the driver's, or once a small size has many, part of a slab. It is
never split or merged, so it keeps its history when a dropped array hands it back. The stream that
last used it can have it again at once; any other only when that work has run. A block that was
exported, or whose address was taken, may be in use anywhere, so it comes back by way of `releases`,
once the context has drained.
"""

from __future__ import annotations

import gc
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice, takewhile
from typing import TypeVar, cast

from ... import driver as cu
from ...errors import OutOfMemoryError
from .. import checks, pickles, primitives, releases
from ..backend import IS_COMPILED, compiled
from ..context import Context
from ..ordering import Work
from ..ordering.history import History
from ..ordering.streams import StreamLike, handle_of
from ..ordering.timeline import Timeline
from ..shared import BLOCKED, BLOCKS_TRIED, LARGE_STEP, LEGACY, CacheBlock, LeaseFields
from . import idle_pools, slabs
from .allocation import DEVICE, Allocation
from .bins import Bins, new_block, rounded

# A block that has been idle for one to two of these periods goes back to the driver. A request for
# an evicted block within one period is taken as the sign of a loop.
IDLE_SECONDS = 0.75
# How many whole blocks a small size has before its further ones come from slabs.
BLOCKS_BEFORE_SLABS = 64
# How many of the blocks that there was no room for are remembered.
_REMEMBERED = 16

T = TypeVar("T")

_caches: dict[Context, Cache] = {}
_lock = threading.RLock()


@compiled
class ReturningLease(LeaseFields):
    """A lease whose block returns to the cache when it dies: at once in C, else by `releases`."""

    __slots__ = ()


class Lease(ReturningLease):
    """The loan of a block while arrays refer to it. It stands in for their `Allocation`."""

    __slots__ = ("__weakref__",)
    origin = DEVICE
    readonly = False

    @property
    def context(self) -> Context:
        return self.cache.context

    @property
    def history(self) -> History:
        return self.block.history

    @property
    def handle(self) -> cu.CUdeviceptr:
        return cu.CUdeviceptr(self.block.address)

    @property
    def nbytes(self) -> int:
        return self.block.bin.nbytes


class _WholeBlock(Allocation):
    """A block that is a whole allocation. When it dies, the cache may take its memory back."""

    __slots__ = ()


class Cache(Bins):
    def __init__(self, context: Context) -> None:
        chosen = checks.megabytes("CUDAFFI_MEMORY_CACHE_MB", -1)
        self._may_grow = chosen < 0
        super().__init__(context, releases.spare_bytes(context) if chosen < 0 else chosen, Lease)
        self._slabs = slabs.Slabs(self)
        # By size, how many whole blocks exist.
        self._counts: Counter[int] = Counter()
        # The addresses of blocks that are to be freed when they die.
        self._unwanted: set[int] = set()
        # The time and size of the last blocks that there was no room for.
        self._crowded_out: deque[tuple[float, int]] = deque(maxlen=_REMEMBERED)
        # The time and the clock of the last look for idle blocks.
        self._looked_at, self._looked_up_to = 0.0, 0

    def allocate(self, nbytes: int, stream: StreamLike) -> Allocation:
        """Allocates memory for use on any stream. `stream` can use it without waiting."""
        context = self.context
        timeline = _timeline_if_running(context, stream)
        if not (nbytes and self.limit):
            address, free = (
                (self._ask_driver(nbytes, nbytes), cu.cuMemFree) if nbytes else (0, None)
            )
            return Allocation(context, cu.CUdeviceptr(address), nbytes, DEVICE, free)
        releases.make_room(context)
        size = rounded(nbytes)
        block = self._reuse(size, timeline) or self._obtain(nbytes, size)
        if block.bin.nbytes > self.room and not block.surplus:
            # A block too large to cache gets no lease, so it is freed as soon as it dies and
            # another package can have the memory.
            return cast("Allocation", block.allocation)
        lease = Lease(cache=self, block=block)
        if not IS_COMPILED:
            releases.on_death(lease, context, block, self.put)
        return cast("Allocation", lease)

    def give_up(self, allocation: Allocation) -> None:
        """Keeps memory that another process has from being reused, unless it is part of a slab."""
        if isinstance(whole := whole_of(allocation), _WholeBlock):
            self._unwanted.add(int(whole.handle))

    def trim(self) -> None:
        """Returns all cached memory to the driver, and blocks until that is done."""
        releases.flush(self.context)
        self._slabs.settle()
        releases.flush(self.context)
        self.empty()
        releases.flush(self.context)

    def empty(self) -> None:
        self.room = self.limit
        self._crowded_out.clear()
        for block in self.oldest_first():
            self._evict(block)
        self._slabs.release(self.clock)

    def _reuse(self, size: int, timeline: Timeline | None) -> CacheBlock | None:
        for block, may_ask in self._candidates(size):
            surplus = block.bin.nbytes - size
            if _is_free_for(block.history, timeline, may_ask) and self.remove(block, surplus):
                # Check again: another thread may have used the block and put it back meanwhile.
                if _is_free_for(block.history, timeline, may_ask):
                    block.history.renew()
                    return block
                self.put(block)
        return None

    def _candidates(self, size: int) -> Iterator[tuple[CacheBlock, bool]]:
        """Each block, and whether it is worth asking the driver if its last work has run."""
        fitting = self.fitting(size)
        for each in fitting:
            yield from ((block, False) for block in each.blocks[: -BLOCKS_TRIED - 1 : -1])
        # A few more blocks let each stream of a loop keep its own, so that no event is queried.
        count = sum(len(each.blocks) for each in fitting)
        if count >= BLOCKS_TRIED or (count + 1) * size > self.limit // 4:
            oldest = (block for each in fitting for block in each.blocks[:BLOCKS_TRIED])
            yield from ((block, True) for block in islice(oldest, BLOCKS_TRIED))

    def _obtain(self, nbytes: int, size: int) -> CacheBlock:
        is_plentiful = size <= slabs.MAX_BLOCK_BYTES and self._counts[size] >= BLOCKS_BEFORE_SLABS
        if is_plentiful and self.limit >= LARGE_STEP:
            self._slabs.settle()
            self._bound_slabs()
            block = self._slabs.carve(self._ask_driver(nbytes, size * slabs.count_for(size)), size)
        else:
            self._grow_for_a_loop(size)
            if size <= self.room:
                self._evict_down_to(self.room - size)
            block = self._block(self._ask_driver(nbytes, size), size)
        # A watcher that began before the block was counted could find too little, and stop.
        releases.watch(self._watch, slowly=True)
        return block

    def _bound_slabs(self) -> None:
        if self._slabs.nbytes > self.limit and self._slabs.idle_bytes() > self.limit:
            self._slabs.release(self.clock)

    def _ask_driver(self, wanted: int, nbytes: int) -> int:
        with self.context.current():
            return int(allocating(self.context, wanted, partial(cu.cuMemAlloc, nbytes)))

    def _block(self, address: int, size: int) -> CacheBlock:
        retire = partial(self._retire, size)
        owner = _WholeBlock(self.context, cu.CUdeviceptr(address), size, DEVICE, retire)
        with _lock:
            self._counts[size] += 1
        return new_block(owner, owner.history, address, self.bin_of(size, False))

    def _retire(self, size: int, pointer: cu.CUdeviceptr) -> None:
        """Caches or frees a whole block that has died. The context has drained by now."""
        address = int(pointer)
        if address in self._unwanted:
            self._unwanted.discard(address)
            cu.cuMemFree(pointer)
        elif size > self.room - self.unused:
            self._crowded_out.append((time.monotonic(), size))
            cu.cuMemFree(pointer)
        else:
            self.put(self._block(address, size))
        with _lock:
            self._counts[size] -= 1

    def _evict(self, block: CacheBlock) -> bool:
        if is_removed := self.remove(block, 0):
            self._unwanted.add(block.address)
        return is_removed

    def _evict_down_to(self, nbytes: int) -> None:
        if self.unused > nbytes:
            for block in takewhile(lambda _: self.unused > nbytes, self.oldest_first()):
                if self._evict(block):
                    self._crowded_out.append((time.monotonic(), block.bin.nbytes))

    def _grow_for_a_loop(self, size: int) -> None:
        """Makes more room if a block that would serve now has just gone for lack of it."""
        since, largest = time.monotonic() - IDLE_SECONDS, self.largest_for(size)
        missed = [
            n for when, n in self._crowded_out.copy() if when > since and size <= n <= largest
        ]
        if missed and self._may_grow:
            room = min(self.room + min(missed), self._most_room(size))
            if room > self.room and room >= size:
                self.room = self.most_unused = room

    def _most_room(self, about_to_take: int) -> int:
        """The most that the cache may keep. Beyond the limit, it is never more than stays free."""
        with self.context.current():
            free, total = cu.cuMemGetInfo()
        return max(self.limit, min(total // 4, free - about_to_take))

    def _watch(self) -> bool:
        """Gives idle memory back, for as long as the cache has enough to be worth a free."""
        self._bound_slabs()
        if releases.is_own_thread() and time.monotonic() >= self._looked_at + IDLE_SECONDS:
            with releases.ignoring_errors():
                self._release_idle()
            held = sum(size * count for size, count in self._counts.copy().items())
            return max(self.room, self._slabs.nbytes) > self.limit or releases.is_worth_a_stall(
                self.context, held + self._slabs.nbytes
            )
        return True

    def _release_idle(self) -> None:
        stamp, self._looked_up_to, self._looked_at = (
            self._looked_up_to,
            self.clock,
            time.monotonic(),
        )
        idle = list(takewhile(lambda block: block.stamp <= stamp, self.oldest_first()))
        nbytes = sum(block.bin.nbytes for block in idle) + self._slabs.idle_bytes()
        self._slabs.settle()
        # A free waits for all queued work, so a busy device keeps idle memory within the limit.
        if nbytes > self.limit or (
            releases.is_worth_a_stall(self.context, nbytes) and releases.is_idle(self.context)
        ):
            for block in idle:
                self._evict(block)
            self._slabs.release(stamp)
        if self.room > self.limit:
            needed = self.limit + self.most_unused if self.most_unused > self.limit else 0
            self.room = max(self.limit, min(self.room, needed, self._most_room(0)))
            self._evict_down_to(self.room)
        self.most_unused = self.unused


def whole_of(allocation: Allocation) -> Allocation:
    """The driver's allocation that some memory is, or is part of."""
    whole: Allocation = allocation.block.allocation if isinstance(allocation, Lease) else allocation
    return whole


def cache_of(context: Context) -> Cache:
    return _caches.get(context) or _caches.setdefault(context, Cache(context))


def trim(context: Context) -> None:
    """Gives the driver back all memory that we hold without using it."""
    releases.flush(context)
    context.destroy_due_handles()
    if context in _caches:
        _caches[context].trim()
    else:
        releases.flush(context)
    idle_pools.trim(context)


def allocating(context: Context, nbytes: int, allocate: Callable[[], T]) -> T:
    """Calls `allocate`. If memory runs out, it frees garbage and idle memory and tries again."""
    releases.make_room(context)
    try:
        return allocate()
    except OutOfMemoryError:
        gc.collect()
        trim(context)
    try:
        return allocate()
    except OutOfMemoryError as error:
        error.args = (f"Out of memory: {nbytes:,} bytes are wanted. {_account(context)}\n{error}",)
        raise


def _account(context: Context) -> str:
    with context.current():
        free, _ = cu.cuMemGetInfo()
    held = sum(
        release.nbytes
        for release, resource in releases.living(context)
        if isinstance(resource, Allocation) and resource.origin.fills_the_device
    )
    shared = sum(
        each.nbytes
        for each in pickles.kept_for_others()
        if isinstance(each, Allocation | Lease) and each.context is context
    )
    account = f"Device {context.ordinal} has {free:,} free, and cudaffi's arrays and buffers hold "
    account += f"{held:,}; its cache is empty. "
    if shared:
        account += f"Of those, {shared:,} are shared with other processes, or in unloaded pickles. "
    if idle := idle_pools.idle_bytes(context):
        account += f"Its pools have {idle:,} more, which the driver would not take back. "
    return account + "If PyTorch or CuPy holds the rest, empty their caches."


def _timeline_if_running(context: Context, stream: StreamLike) -> Timeline | None:
    """The stream's timeline, or None while a capture keeps the stream from running work."""
    with Work(context, stream) as work:
        may_be_legacy = stream is None or handle_of(stream, context) <= LEGACY
        if may_be_legacy and primitives.state_of(LEGACY) == BLOCKED:
            return None
        return work.timeline if work.capture is None else None


def _is_free_for(history: History, timeline: Timeline | None, may_ask: bool) -> bool:
    return all(
        access.timeline is timeline or (may_ask and access.timeline.has_finished(access.span))
        for access in history.pending()
    )


def _keep_nothing() -> None:
    for cache in _caches.values():
        cache.limit = 0
        cache.empty()
        for blocks in (cache.unsettled, *(each.blocks for each in cache.bins)):
            blocks.clear()


releases.before_exit.append(_keep_nothing)
