"""Large copies of ordinary host memory, through pinned chunks on several threads.

The driver stages such a copy on one thread, so it runs at the speed of one core's memcpy.
"""

from __future__ import annotations

import ctypes
import os
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import numpy as np

from ... import driver as cu
from ...errors import OutOfMemoryError
from ..context import Context
from ..resource import Resource
from ..streams.work import Work

# Below this, waking the threads costs more than they gain.
WORTHWHILE = 32 << 20
# Each lane has two chunks, so at most 48 MiB are ever pinned.
CHUNK = 2 << 20
MAX_LANES = 12
# With fewer than this each, more threads only queue for the GIL.
_BYTES_PER_LANE = 8 << 20


class _Lane:
    """One thread's stream and chunks: while the GPU moves one, the thread copies the other."""

    def __init__(self, context: Context, pinned: Resource[int]) -> None:
        self.context = context
        self.chunks = [pinned.handle, pinned.handle + CHUNK]
        self.stream = Resource(
            context, cu.cuStreamCreate(cu.CU_STREAM_NON_BLOCKING), cu.cuStreamDestroy, pinned
        )
        self.events = [
            Resource(context, cu.cuEventCreate(cu.CU_EVENT_DISABLE_TIMING), cu.cuEventDestroy)
            for _ in self.chunks
        ]

    def run(
        self, to_device: bool, host: int, device: int, pieces: Iterator[tuple[int, int]]
    ) -> None:
        with self.context.current():
            try:
                (self._upload if to_device else self._download)(host, device, pieces)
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


class _Stager:
    """Serves one copy at a time. Its pinned memory is taken on first need and shared by devices."""

    def __init__(self) -> None:
        self.busy = threading.Lock()
        self._pinned: list[Resource[int]] = []
        self._lanes: dict[Context, list[_Lane]] = {}
        self._threads = ThreadPoolExecutor(MAX_LANES, thread_name_prefix="cudaffi-copy")

    def lanes(self, context: Context, count: int) -> list[_Lane]:
        lanes = self._lanes.setdefault(context, [])
        while len(lanes) < count:
            if len(self._pinned) == len(lanes):
                address = cu.cuMemHostAlloc(2 * CHUNK, cu.CU_MEMHOSTALLOC_PORTABLE)
                self._pinned.append(Resource(context, address, cu.cuMemFreeHost, stalls=True))
            lanes.append(_Lane(context, self._pinned[len(lanes)]))
        return lanes[:count]

    def run(self, lanes: list[_Lane], to_device: bool, host: int, device: int, nbytes: int) -> None:
        # Lanes take pieces as they come free, so one that starts late or never loses nothing.
        remaining = [
            (offset, min(CHUNK, nbytes - offset)) for offset in reversed(range(0, nbytes, CHUNK))
        ]
        jobs = []
        try:
            for lane in lanes[1:]:
                try:
                    jobs.append(
                        self._threads.submit(
                            lane.run, to_device, host, device, _take_all(remaining)
                        )
                    )
                except RuntimeError:
                    break  # Python is shutting down, or can start no more threads.
            lanes[0].run(to_device, host, device, _take_all(remaining))
        finally:
            remaining.clear()
            wait(jobs)
        for job in jobs:
            job.result()


def _take_all(shared: list[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    while True:
        try:
            yield shared.pop()
        except IndexError:
            return


_stager = _Stager()


def copy(work: Work, host: Any, device: int, nbytes: int, to_device: bool) -> bool:
    """Copy after all that is on the stream, and wait. False if the driver's own copy is as good."""
    count = min(MAX_LANES, len(os.sched_getaffinity(0)), nbytes // _BYTES_PER_LANE)
    address = (host if isinstance(host, np.ndarray) else np.frombuffer(host, np.uint8)).ctypes.data
    if count < 2 or any(cu.cuPointerGetAttributes([cu.CU_POINTER_ATTRIBUTE_MEMORY_TYPE], address)):
        return False
    with work.context.current():
        cu.cuStreamSynchronize(work.handle)
    if not _stager.busy.acquire(blocking=False):
        return False
    try:
        try:
            with work.context.current():
                lanes = _stager.lanes(work.context, count)
        except OutOfMemoryError:
            return False
        _stager.run(lanes, to_device, address, device, nbytes)
    finally:
        _stager.busy.release()
    return True
