"""Precompiled headers, from NVRTC 12.8 on. They hold only within a process.

NVRTC does not notice that a header has changed since, so each is kept under the state of all that
it may hold. Making one slows a compile down, and pays only for the large template libraries.
"""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ... import nvrtc
from ..._system.toolkits import KeptFile
from . import cache
from .includes import TEMPLATE_LIBRARIES, Included
from .job import Job
from .text import without_comments

# Precompiling these adds a quarter to a compile, so it is put off until they are included again.
_COSTLY = ("cute/", "cutlass/")
# CUB's block headers take 300 MiB in CUDA 13.5. Only the used part of the heap takes memory.
_HEAP = 1 << 30
_MOST_KEPT = 2
# NVRTC says that a #line keeps it from precompiling, even one that comes behind the header.
_QUIETLY = ("--pch-messages=false", "--diag-suppress=20283")
_INCLUDE = re.compile(r"\s*#\s*include\b")
_OPENING = re.compile(r"\s*#\s*if")
_CLOSING = re.compile(r"\s*#\s*endif")
_NOT_CODE = re.compile(r"\s*(?:#(?!\s*line\b)|$)")

_lock = threading.Lock()
_kept: dict[str, KeptFile] = {}
_seen: set[int] = set()
_last_was_used = True


@contextmanager
def applied(job: Job, included: Included) -> Iterator[Job]:
    """The job, changed to use or to make a precompiled header if that pays."""
    is_wanted = (
        any(name.startswith(TEMPLATE_LIBRARIES) for name in included.names)
        and included.is_complete
        and not any("pch" in option for option in job.options if not option.startswith("-I"))
        and cache.limit()
        and nvrtc.available("nvrtcSetPCHHeapSize")
    )
    lines = job.source.split("\n")
    count = _leading_lines(lines) if is_wanted else 0
    # NVRTC would make other threads wait for its one heap.
    if not count or not _lock.acquire(blocking=False):
        yield job
        return
    try:
        leading = "\n".join(lines[:count])
        # The precompiled part stops here, so macros after the includes are free to change.
        source = "\n".join([leading, "#pragma nv_hdrstop", f"#line {count + 1}", *lines[count:]])
        place = os.path.dirname(os.path.abspath(job.name))
        key = repr((job._replace(source=leading, name=place, names=()), included.fingerprint()))
        is_costly = any(name.startswith(_COSTLY) for name in included.names)
        with _options(key, is_costly) as options:
            yield job._replace(source=source, options=(*job.options, *options)) if options else job
    finally:
        _lock.release()


@contextmanager
def _options(key: str, is_costly: bool) -> Iterator[tuple[str, ...]]:
    global _last_was_used
    if key in _kept:
        _kept[key], _last_was_used = _kept.pop(key), True
        yield f"--use-pch={_kept[key].path}", *_QUIETLY
        return
    # A search over defines never comes back to the same headers.
    is_promising = (_last_was_used and not is_costly) or hash(key) in _seen
    _seen.add(hash(key))
    if not is_promising:
        yield ()
        return
    if nvrtc.nvrtcGetPCHHeapSize() < _HEAP:
        nvrtc.nvrtcSetPCHHeapSize(_HEAP)
    import tempfile  # Imported late: it is slow to import.

    with tempfile.TemporaryDirectory(prefix="cudaffi-") as folder:
        path = os.path.join(folder, "headers.pch")
        _last_was_used = False
        try:
            yield f"--create-pch={path}", *_QUIETLY
        finally:
            # The file is written even if the code after the headers has an error.
            with suppress(OSError):
                _kept[key] = KeptFile(path)
            if len(_kept) > _MOST_KEPT:
                _kept.pop(next(iter(_kept))).close()


def _leading_lines(lines: list[str]) -> int:
    """How many lines lead up to the last #include, or its #endif, before any code."""
    count, depth, is_pending, start = 0, 0, False, 0
    for end in range(1, len(lines) + 1):
        # The mark is gone if a comment goes on, and joins the line if that is continued.
        *whole, mark = without_comments("\n".join([*lines[start:end], "@"])).split("\n")
        if mark != "@" or not whole:
            continue
        start, line = end, whole[0]
        if not _NOT_CODE.match(line):
            break
        depth += bool(_OPENING.match(line)) - bool(_CLOSING.match(line))
        is_pending |= bool(_INCLUDE.match(line))
        if is_pending and not depth:
            count, is_pending = end, False
    return count
