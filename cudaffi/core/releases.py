"""Releases, which are put off so that letting go of something never waits.

A finaliser only appends to a list, through C alone, so it cannot swallow Ctrl-C or call CUDA at a
bad moment. The list is worked off by later calls and by a thread of its own. A release may have to
come `after` some queued work, which is polled. One that `stalls`, as a free does, waits for the
whole context and holds up every thread's calls meanwhile; it runs once the streams that we know
are idle, or when too much has piled up.
"""

from __future__ import annotations

import atexit
import os
import threading
import weakref
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, Protocol, TypeVar

from .. import driver as cu
from .._engine.bases import dropped, waiting, watchers
from ..errors import CudaError, Error, OutOfMemoryError
from .context import Context, contexts

T = TypeVar("T")

# What is put off on one device stays below these, and below a sixteenth of its memory.
MAX_BYTES = 1 << 30
MAX_COUNT = 1024
# The thread rests between rounds, or a loop that drops things would keep losing the GIL to it.
_POLL_SECONDS = 0.002
_SLOW_POLL_SECONDS = 0.25
# Another package may want this much memory at once, so it ends that rest.
_URGENT_BYTES = 64 << 20
_EXIT_PATIENCE_SECONDS = 5.0


class Progress(Protocol):
    """Some queued work."""

    def is_done(self) -> bool: ...
    def wait(self) -> None: ...


class Release(weakref.ref[Any]):
    """What is to happen once a resource has died. It holds the resource's parents until then."""

    __slots__ = ("after", "bells", "context", "function", "handle", "nbytes", "parents", "stalls")
    after: Progress | None
    bells: list[weakref.ref[Any]]
    context: Context
    function: Callable[[Any], object] | None
    handle: Any
    nbytes: int
    parents: tuple[object, ...]
    stalls: bool


class _ThisThread(threading.local):
    # CUDA must not be called on the threads where it runs host callbacks.
    runs_callbacks = False


class _State:
    """All that a forked child starts afresh, since it owns nothing of its parent's."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.stalling_lock = threading.RLock()
        self.expected: set[Release] = set()
        # Like `waiting`, a set that keeps its order.
        self.stalling: dict[Release, None] = {}
        self.nbytes: Counter[Context] = Counter()
        self.slow_watchers: set[Callable[[], bool]] = set()
        self.bell: SimpleQueue[object] = SimpleQueue()
        self.urgent_bell: SimpleQueue[object] = SimpleQueue()
        self.thread: threading.Thread | None = None
        self.is_exiting = False


this_thread = _ThisThread()
_state = _State()
_inherited: list[object] = []


def expect(release: Release) -> None:
    """From now on it is run when its resource, which is still alive, has died."""
    resource = release()
    release.bells = [weakref.ref(resource, _state.bell.put)]
    if release.nbytes >= _URGENT_BYTES:
        release.bells.append(weakref.ref(resource, _state.urgent_bell.put))
    _state.expected.add(release)
    _start_thread()


def watch(watcher: Callable[[], bool], *, slowly: bool = False) -> None:
    """Call it now and then, for as long as it gives True."""
    (_state.slow_watchers if slowly else watchers).add(watcher)
    _start_thread()
    _state.bell.put(None)


def run_dropped() -> None:
    """Release what has just died and need not wait, unless another thread is already at it."""
    if dropped and not this_thread.runs_callbacks and _state.lock.acquire(blocking=False):
        try:
            _sort_dropped()
        finally:
            _state.lock.release()


def run_due() -> None:
    """Release all that need not wait any longer."""
    if dropped or waiting or watchers:
        with _state.lock:
            _call(watchers)
            for release in filter(_is_due, list(waiting)):
                _run_waiting(release, release.function)
            _sort_dropped()


def run_stalling(is_right_time: Callable[[Context], bool]) -> bool:
    """Those of the contexts for which it is the right time. Gives whether there were any."""
    if _state.slow_watchers:
        with _state.lock:
            _call(_state.slow_watchers)
    run_due()
    # Taken even if there are none, so that those which another thread has begun are over.
    with _state.stalling_lock:
        if not (batch := list(_state.stalling)):
            return False
        chosen = set(filter(is_right_time, {release.context for release in batch}))
        ran = [
            release
            for release in batch
            if release.context in chosen and _run(_state.stalling, release, release.function)
        ]
    has_parents = any(release.parents for release in ran)
    for release in ran:
        _let_go_of_parents(release)
    if has_parents:
        run_stalling(is_right_time)
    return bool(ran)


def hurry(is_chosen: Callable[[Release], bool], function: Callable[[Release], None]) -> None:
    """Release some that are waiting, by another function, which has the GPU do the waiting."""
    with _state.lock:
        _sort_dropped()
        for release in filter(is_chosen, list(waiting)):
            _run_waiting(release, lambda _: function(release))  # noqa: B023


def make_room(context: Context) -> None:
    """Before more is made. It blocks only while too much is put off."""
    run_dropped()
    if _is_over_limit(context):
        _flush(context)


def allocating(context: Context, allocate: Callable[[], T]) -> T:
    """What is put off must not make an allocation fail."""
    make_room(context)
    try:
        return allocate()
    except OutOfMemoryError:
        if not _flush(context):
            raise
    return allocate()


def is_idle(context: Context) -> bool:
    try:
        return context.default_queue.all_are_idle()
    except Error:
        return True  # The context is lost, and its work with it.


def _flush(context: Context) -> bool:
    run_dropped()
    had_any, is_crowded = _state.nbytes[context] > 0, len(waiting) > MAX_COUNT
    for release in list(waiting):
        after = release.after
        if after and (is_crowded or (release.nbytes and release.context is context)):
            with suppress(ValueError):  # Its stream is capturing, so it has to stay.
                after.wait()
    return run_stalling(lambda other: other is context or _is_over_limit(other)) or had_any


def _is_over_limit(context: Context) -> bool:
    return (
        _state.nbytes[context] > min(MAX_BYTES, context.total_memory // 16)
        or len(waiting) + len(_state.stalling) > MAX_COUNT
    )


def _sort_dropped() -> None:
    while dropped:
        release = dropped.pop()
        if release in _state.expected:
            _state.nbytes[release.context] += release.nbytes
            (_state.stalling if release.stalls else waiting)[release] = None
            _state.expected.remove(release)
            if not release.stalls and _is_due(release):
                _run_waiting(release, release.function)


def _is_due(release: Release) -> bool:
    try:
        return release.after is None or release.after.is_done()
    except Error as error:
        return not _is_in_callback(error)


def _run_waiting(release: Release, function: Callable[[Any], object] | None) -> None:
    if _run(waiting, release, function):
        _let_go_of_parents(release)


def _run(
    among: dict[Release, None], release: Release, function: Callable[[Any], object] | None
) -> bool:
    # A parent's own finaliser may have come by here first.
    if release not in among:
        return False
    del among[release]
    try:
        if function:
            with release.context.current():
                function(release.handle)
    except Error as error:
        # Any other failure means that the context is lost, and everything in it with it.
        if _is_in_callback(error):
            among[release] = None
            return False
    return True


def _let_go_of_parents(release: Release) -> None:
    with _state.lock:
        _state.nbytes[release.context] -= release.nbytes
    release.function, release.parents, release.after = None, (), None


def _is_in_callback(error: Error) -> bool:
    return isinstance(error, CudaError) and error.code == cu.CUDA_ERROR_NOT_PERMITTED


def _call(all_watchers: set[Callable[[], bool]]) -> None:
    for watcher in all_watchers.copy():
        # Out first, so that another thread may ask for it again meanwhile.
        all_watchers.discard(watcher)
        goes_on = True
        try:
            goes_on = watcher()
        finally:
            if goes_on:
                all_watchers.add(watcher)


def _start_thread() -> None:
    if _state.thread is None:
        # Python may be ending, or out of threads. Later calls still do the work.
        with _state.lock, suppress(RuntimeError):
            if _state.thread is None and not _state.is_exiting:
                _state.thread = threading.Thread(target=_serve, name="cudaffi-release", daemon=True)
                _state.thread.start()


def _serve() -> None:
    state = _state
    pause: float | None = None
    while True:
        _listen(state.bell, pause)
        if state.is_exiting:
            return
        run_stalling(lambda context: _is_over_limit(context) or is_idle(context))
        _listen(state.urgent_bell, _POLL_SECONDS)
        is_pending = waiting or watchers or state.stalling
        pause = 0 if is_pending else _SLOW_POLL_SECONDS if state.slow_watchers else None


def _listen(bell: SimpleQueue[object], seconds: float | None) -> None:
    with suppress(Empty):
        bell.get(timeout=seconds)
        for _ in range(bell.qsize()):
            bell.get()


@atexit.register
def _finish() -> None:
    """No thread may be in the driver while that ends, and a leak checker is to find nothing."""
    _state.is_exiting = True
    if _state.thread is None or not _state.thread.is_alive():
        return
    _state.bell.put(None)
    _state.thread.join(_EXIT_PATIENCE_SECONDS)
    if not _state.thread.is_alive() and not _inherited:
        run_stalling(is_idle)
        with suppress(Error):
            for context in filter(is_idle, contexts.values()):
                context.free_pinned_bytes()


def _start_afresh() -> None:
    global _state
    if contexts:
        _inherited.append((_state, waiting.copy()))
    _state = _State()
    waiting.clear()
    watchers.clear()


os.register_at_fork(after_in_child=_start_afresh)
