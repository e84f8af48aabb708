"""Large copies of ordinary host memory, through pinned memory on several threads.

The driver stages such a copy on one thread, so it runs at the speed of one core's memcpy. The work
is done by native/staging.c, or in ABI mode by `lanes`.
"""

from __future__ import annotations

import functools
import math
import os
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ... import driver as cu
from ..._engine.backend import HAS_C_ENGINE
from ..._engine.bases import has_quick_paths
from ...errors import OutOfMemoryError
from .. import releases
from ..context import Context
from ..resource import Resource
from ..streams.work import Work
from . import lanes
from .allocation import Allocation

# Below this, waking the threads costs more than they gain.
WORTHWHILE = 1 << 20
# These match native/staging.h. The ring is pinned a segment at a time, as copies need it.
SEGMENT, MAX_SEGMENTS, MAX_THREADS, _EVENTS = 4 << 20, 8, 12, 32
CGROUPS = Path("/sys/fs/cgroup")


class _Ring:
    """It serves one copy at a time, of any device. Meanwhile the others go through the driver."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.is_busy = False
        self.segments: list[Resource[int]] = []
        self._channels: dict[Context, tuple[Resource[Any], ...]] = {}

    def copy(self, context: Context, is_upload: bool, host: int, device: int, nbytes: int) -> bool:
        if self.is_busy:
            return False
        with self.lock:
            try:
                self.is_busy = True
                return self._copy(context, is_upload, host, device, nbytes)
            finally:
                self.is_busy = False

    def unpin(self) -> None:
        with self.lock:
            self.segments.clear()

    def _copy(self, context: Context, is_upload: bool, host: int, device: int, nbytes: int) -> bool:
        from ..._engine._native import run_staged_copy

        try:
            while len(self.segments) < min(MAX_SEGMENTS, math.ceil(nbytes / SEGMENT)):
                address = cu.cuMemHostAlloc(SEGMENT, cu.CU_MEMHOSTALLOC_PORTABLE)
                self.segments.append(Resource(context, address, cu.cuMemFreeHost, stalls=True))
            stream, *events = (int(each.handle) for each in self._channel(context))
        except OutOfMemoryError:
            return False
        segments = tuple([segment.handle for segment in self.segments])
        piece, threads = _plan(nbytes)
        run_staged_copy(
            stream, tuple(events), segments, is_upload, host, device, nbytes, piece, threads
        )
        return True

    def _channel(self, context: Context) -> tuple[Resource[Any], ...]:
        """A stream and its events."""
        if context not in self._channels:
            stream = cu.cuStreamCreate(cu.CU_STREAM_NON_BLOCKING)
            self._channels[context] = (
                Resource(context, stream, cu.cuStreamDestroy),
                *(
                    Resource(
                        context, cu.cuEventCreate(cu.CU_EVENT_DISABLE_TIMING), cu.cuEventDestroy
                    )
                    for _ in range(_EVENTS)
                ),
            )
        return self._channels[context]


_ring = _Ring()
releases.before_exit.append(_ring.unpin)
if HAS_C_ENGINE:
    from ..._engine._native import set_host_arrays

    set_host_arrays(np.ndarray, WORTHWHILE)


def copy(
    work: Work, is_upload: bool, host: Any, allocation: Allocation, device: int, nbytes: int
) -> bool:
    """Copy after all that is on the stream, and wait. False if the driver's own copy is as good."""
    is_in_c = has_quick_paths()
    if nbytes < (WORTHWHILE if is_in_c else lanes.WORTHWHILE) or _plan(nbytes)[1] < 2:
        return False
    address = address_of(host)
    if is_pinned(address, 1):
        return False
    work.wait()
    with work.context.current():
        if is_in_c:
            return _ring.copy(work.context, is_upload, address, device, nbytes)
        sides = host, allocation
        return lanes.copy(work.context, is_upload, address, device, nbytes, cores(), sides)


def address_of(host: Any) -> int:
    array = host if isinstance(host, np.ndarray) else np.frombuffer(host, np.uint8)
    return array.ctypes.data


def is_pinned(address: int, nbytes: int) -> bool:
    return all(
        cu.cuPointerGetAttributes([cu.CU_POINTER_ATTRIBUTE_MEMORY_TYPE], byte)[0]
        for byte in {address, address + nbytes - 1}
    )


def cores() -> int:
    return min(len(os.sched_getaffinity(0)), _quota(), MAX_THREADS)


def _plan(nbytes: int) -> tuple[int, int]:
    """The size of a piece, and the number of threads."""
    piece = 64 << 10 if nbytes <= 2 << 20 else 256 << 10 if nbytes <= 32 << 20 else 1 << 20
    return piece, min(cores(), 4 if nbytes <= 2 << 20 else MAX_THREADS)


@functools.cache
def _quota() -> int:
    """The cores' worth of time that the process's control group and those above it allow."""
    limits = [MAX_THREADS]
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                own = Path(path.lstrip("/"))
                limits += (_quota_of(CGROUPS / controllers / each) for each in (own, *own.parents))
    return min(limits)


def _quota_of(folder: Path) -> int:
    for files in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):
            quota, period = map(
                int, " ".join((folder / name).read_text() for name in files).split()
            )
            if quota > 0:
                return max(quota // period, 1)
    return MAX_THREADS
