"""Children, pipes and exit statuses."""

from __future__ import annotations

import errno
import shlex
import signal
from typing import TYPE_CHECKING

from . import IS_WINDOWS

if TYPE_CHECKING:
    from concurrent.futures import Executor

# What a shell reports for a program that Ctrl-C or a closed pipe ended.
INTERRUPTED, READER_LEFT = 128 + 2, 128 + 13
# NVIDIA's headers for Windows declare other functions, and nvcc there works only with MSVC.
READS_HEADERS = RUNS_NVCC = PASSES_DESCRIPTORS = not IS_WINDOWS


def is_closed_pipe(error: OSError) -> bool:
    as_on_windows = IS_WINDOWS and error.errno == errno.EINVAL and not error.filename
    return as_on_windows or error.errno == errno.EPIPE


def describe_exit(status: int) -> str:
    if status < 0:
        return str(signal.strsignal(-status))
    # Windows reports a crash as a status such as 0xc0000005.
    return f"exit status {status if status < 256 else hex(status)}"


def split_command(line: str) -> list[str]:
    return shlex.split(line.replace("\\", "\\\\") if IS_WINDOWS else line)


def pool(workers: int) -> Executor:
    """A pool of forked processes, which know the build's modules, or on Windows of threads."""
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

    if IS_WINDOWS:
        return ThreadPoolExecutor(workers)
    return ProcessPoolExecutor(workers, multiprocessing.get_context("fork"))


def limited(command: list[str], file_bytes: int, memory_bytes: int, seconds: int) -> list[str]:
    """A command that runs another within these limits. Only for a system that `READS_HEADERS`.

    A shell sets them, since Python would have to fork, which can deadlock beside other threads.
    """
    import resource

    setting = ""
    for flag, kind, limit, unit in (
        ("f", resource.RLIMIT_FSIZE, file_bytes, 512),
        ("v", resource.RLIMIT_AS, memory_bytes, 1024),
        ("t", resource.RLIMIT_CPU, seconds, 1),
        ("c", resource.RLIMIT_CORE, 0, 1),
    ):
        soft, _ = resource.getrlimit(kind)
        lowest = limit if soft == resource.RLIM_INFINITY else min(soft, limit)
        setting += f"ulimit -{flag} {lowest // unit}; "
    return ["/bin/sh", "-c", setting + 'exec "$@"', "sh", *command]
