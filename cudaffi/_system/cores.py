"""How many cores this process can keep busy."""

from __future__ import annotations

import functools
import os
import sys
from contextlib import suppress
from pathlib import Path

from . import IS_WINDOWS, system
from .c import ffi

CGROUPS = Path("/sys/fs/cgroup")
_THIS_PROCESS = -1


def count() -> int:
    if not IS_WINDOWS:
        return min(len(os.sched_getaffinity(0)), _quota())
    ask = system.function("GetProcessAffinityMask", "int(*)(intptr_t, uint64_t *, uint64_t *)")
    masks = ffi.new("uint64_t[2]")
    ask(_THIS_PROCESS, masks, masks + 1)
    # There is no mask for a process in several groups of processors.
    return int(masks[0]).bit_count() or os.cpu_count() or 1


@functools.cache
def _quota() -> int:
    """The cores' worth of time that the process's control group and those above it allow."""
    limits = [sys.maxsize]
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
    return sys.maxsize
