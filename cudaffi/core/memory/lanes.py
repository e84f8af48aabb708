"""ABI mode's staging: each of several Python threads moves pieces through its own pinned chunks."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Iterator
from contextlib import suppress
from queue import SimpleQueue

from ... import driver as cu
from ..._system import system
from ...errors import Error, OutOfMemoryError
from .. import releases
from ..context import Context
from ..resource import Resource

# Below this, waking the threads costs more than they gain.
WORTHWHILE = 32 << 20
# Each lane has two chunks.
CHUNK = 2 << 20
# With fewer than this each, more threads only queue for the GIL.
_BYTES_PER_LANE = 8 << 20
_MAX_LANES = 12


class _Copy:
    """Lanes take its pieces as they come free, so none waits for one that starts late."""

    def __init__(
        self, context: Context, is_upload: bool, host: int, device: int, nbytes: int, sides: object
    ) -> None:
        self.context, self.is_upload, self.host, self.device = context, is_upload, host, device
        self.sides = sides
        offsets = reversed(range(0, nbytes, CHUNK))
        self.remaining = [(offset, min(CHUNK, nbytes - offset)) for offset in offsets]
        self.outcomes: SimpleQueue[Error | None] = SimpleQueue()

    def pieces(self) -> Iterator[tuple[int, int]]:
        while True:
            try:
                yield self.remaining.pop()
            except IndexError:
                return


class _Lane:
    """A thread and its chunks: while the GPU moves one, the thread copies the other.

    Interrupts only reach the main thread, which therefore does none of the copying.
    """

    def __init__(self, context: Context) -> None:
        address = cu.cuMemHostAlloc(2 * CHUNK, cu.CU_MEMHOSTALLOC_PORTABLE)
        self._pinned = Resource(context, address, cu.cuMemFreeHost, stalls=True)
        self.chunks = [address, address + CHUNK]
        self.copies: SimpleQueue[_Copy | None] = SimpleQueue()
        self.at_work = threading.Lock()
        self._channels: dict[Context, tuple[Resource[cu.CUstream], list[Resource[cu.CUevent]]]] = {}
        self.thread = threading.Thread(target=self._serve, name="cudaffi-copy", daemon=True)

    def _serve(self) -> None:
        while copy := self.copies.get():
            outcome = None
            with self.at_work:
                try:
                    self._run(copy)
                except Error as error:
                    copy.remaining.clear()
                    outcome = error
            copy.outcomes.put(outcome)
            del copy, outcome

    def _run(self, copy: _Copy) -> None:
        context = copy.context
        with context.current():
            if context not in self._channels:
                stream = cu.cuStreamCreate(cu.CU_STREAM_NON_BLOCKING)
                untimed = cu.CU_EVENT_DISABLE_TIMING
                self._channels[context] = (
                    Resource(context, stream, cu.cuStreamDestroy),
                    [
                        Resource(context, cu.cuEventCreate(untimed), cu.cuEventDestroy)
                        for _ in range(2)
                    ],
                )
            self.stream, self.events = self._channels[context]
            try:
                move = self._upload if copy.is_upload else self._download
                move(copy.host, copy.device, copy.pieces())
            finally:
                cu.cuStreamSynchronize(self.stream.handle)

    def _upload(self, host: int, device: int, pieces: Iterator[tuple[int, int]]) -> None:
        stream = self.stream.handle
        for turn, (offset, size) in enumerate(pieces):
            chunk, event = self.chunks[turn % 2], self.events[turn % 2].handle
            if turn >= 2:
                cu.cuEventSynchronize(event)
            ctypes.memmove(chunk, host + offset, size)
            cu.cuMemcpyHtoDAsync(device + offset, chunk, size, stream)
            cu.cuEventRecord(event, stream)

    def _download(self, host: int, device: int, pieces: Iterator[tuple[int, int]]) -> None:
        stream, arriving = self.stream.handle, None
        for turn, (offset, size) in enumerate(pieces):
            chunk, event = self.chunks[turn % 2], self.events[turn % 2].handle
            cu.cuMemcpyDtoHAsync(chunk, device + offset, size, stream)
            cu.cuEventRecord(event, stream)
            if arriving:
                _unpack(*arriving)
            arriving = event, host + offset, chunk, size
        if arriving:
            _unpack(*arriving)


def _unpack(event: cu.CUevent, target: int, chunk: int, size: int) -> None:
    cu.cuEventSynchronize(event)
    ctypes.memmove(target, chunk, size)


_lanes: list[_Lane] = []
_hiring = threading.Lock()


def copy(
    context: Context,
    is_upload: bool,
    host: int,
    device: int,
    nbytes: int,
    cores: int,
    sides: object,
) -> bool:
    """False if no lane can be had. `sides` keeps the two sides' memory alive."""
    lanes = _hire(context, min(cores, _MAX_LANES, nbytes // _BYTES_PER_LANE))
    job = _Copy(context, is_upload, host, device, nbytes, sides)
    try:
        for lane in lanes:
            lane.copies.put(job)
        errors = [job.outcomes.get() for _ in lanes]
    except BaseException:
        job.remaining.clear()
        for lane in lanes:
            with lane.at_work:
                pass
        raise
    for error in filter(None, errors):
        raise error
    return bool(lanes)


def _hire(context: Context, count: int) -> list[_Lane]:
    # RuntimeError means that Python is ending, or can start no more threads.
    with _hiring, suppress(OutOfMemoryError, RuntimeError):
        while len(_lanes) < count:
            lane = _Lane(context)
            lane.thread.start()
            _lanes.append(lane)
    return _lanes[:count]


def dismiss() -> None:
    while _lanes:
        lane = _lanes.pop()
        lane.copies.put(None)
        lane.thread.join()


releases.before_exit.append(dismiss)
system.register_at_fork(after_in_child=_lanes.clear)
