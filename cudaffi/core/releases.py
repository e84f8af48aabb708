"""Releases, which are put off so that letting go of something never waits.

A finaliser only appends to a list, through C alone, so it cannot swallow Ctrl-C or call CUDA at a
bad moment. The list is worked off by later calls and by a thread of its own. A release may have to
come `after` some queued work, which is polled. One that `stalls`, as a free does, comes after all
work in the context, and holds up every thread's calls meanwhile, even if it waits for work that we
cannot see. So the thread runs those only once they are worth it and the streams that we know are
idle, or when too much has piled up. Only an allocation that is too much by itself has its finaliser
wait for that thread, and briefly.
"""

from __future__ import annotations

import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any, Protocol

from .. import driver as cu
from .._engine import late
from .._system import system
from ..errors import CudaError, Error
from . import primitives
from .shared import hooks, tables

if TYPE_CHECKING:
    from .context import Context

dropped, waiting, watchers = tables.dropped, tables.waiting, tables.watchers

# The releases that are put off stay within these limits. See also `spare_bytes`.
MAX_BYTES = 1 << 30
MAX_COUNT = 1024
# The thread rests between rounds, or a loop that drops things would keep losing the GIL to it.
_POLL_SECONDS = 0.002
_WATCH_SECONDS, _SLOW_WATCH_SECONDS = 0.02, 0.25
# Dropping this much ends that rest, since another package may want the memory at once.
URGENT_BYTES = 64 << 20
_HAND_OVER_SECONDS = 0.25
_EXIT_PATIENCE_SECONDS = 5.0


class Progress(Protocol):
    """Some queued work."""

    def is_done(self) -> bool: ...
    def wait(self) -> None: ...


class Release(weakref.ref[Any]):
    """What is to happen once a resource has died. It holds the resource's parents until then."""

    __slots__ = ("after", "context", "function", "handle", "nbytes", "parents", "stalls", "wakers")
    after: Progress | None
    wakers: list[weakref.ref[Any]]
    context: Context
    function: Callable[[Any], object] | None
    handle: Any
    nbytes: int
    parents: tuple[object, ...]
    stalls: bool

    def ties_up(self, nbytes: int) -> None:
        self.nbytes = nbytes
        if nbytes >= URGENT_BYTES and len(self.wakers) == 1:
            self.wakers.append(weakref.ref(self(), _state.urgent_wake_ups.put))
            if nbytes > MAX_BYTES and self.stalls:
                self.wakers.append(weakref.ref(self(), self._give_the_thread_a_moment))

    def _give_the_thread_a_moment(self, _dead: object) -> None:
        """Waits briefly for the release, as the next line may ask another package for memory."""
        thread = _state.thread
        if thread in (None, threading.current_thread()) or _state.is_exiting:
            return
        # The other weak references may not have been told yet.
        dropped.append(self)
        _state.wake_ups.put(None)
        _state.urgent_wake_ups.put(None)
        deadline = time.monotonic() + _HAND_OVER_SECONDS
        while self.function and not this_thread.runs_callbacks and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)


class _ThisThread(threading.local):
    # CUDA must not be called on the threads where it runs host callbacks.
    runs_callbacks = False


class _State:
    """The state that a forked child starts afresh, since it owns nothing of its parent's."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.stalling_lock = threading.RLock()
        self.expected: set[Release] = set()
        # Like `waiting`, a set that keeps its order.
        self.stalling: dict[Release, None] = {}
        self.slow_watchers: set[Callable[[], bool]] = set()
        self.wake_ups: SimpleQueue[object] = SimpleQueue()
        self.urgent_wake_ups: SimpleQueue[object] = SimpleQueue()
        self.thread: threading.Thread | None = None
        self.is_exiting = False


this_thread = _ThisThread()
# Each function here releases something that is kept for the life of the process.
before_exit: list[Callable[[], object]] = []
_state = _State()
_inherited: list[object] = []


def on_death(
    resource: object,
    context: Context,
    handle: Any,
    function: Callable[[Any], object] | None,
    parents: tuple[object, ...] = (),
    after: Progress | None = None,
    stalls: bool = False,
    nbytes: int = 0,
) -> Release:
    """Have `function(handle)` called, with the context current, once the resource has died."""
    release = Release(resource, dropped.append)
    release.context, release.handle, release.function = context, handle, function
    release.parents, release.after, release.stalls = parents, after, stalls
    release.wakers = [weakref.ref(resource, _state.wake_ups.put)]
    release.ties_up(nbytes)
    _state.expected.add(release)
    if _state.thread is None:
        _start_thread()
    return release


def living(context: Context) -> list[tuple[Release, object]]:
    """Each release that is still expected, and its resource."""
    return [(each, each()) for each in _state.expected.copy() if each.context is context]


def watch(watcher: Callable[[], bool], *, slowly: bool = False) -> None:
    """Has the watcher called now and then, for as long as it returns True."""
    (_state.slow_watchers if slowly else watchers).add(watcher)
    _start_thread()
    _state.wake_ups.put(None)


def run_dropped() -> None:
    """Release what has just died and need not wait, unless another thread is already at it."""
    if not dropped or this_thread.runs_callbacks:
        return
    # The lock is taken inside the `try`, since an interrupt may come right after it is taken.
    try:
        if _state.lock.acquire(blocking=False):
            _sort_dropped()
    finally:
        try:
            _state.lock.release()
        except RuntimeError:
            pass


def run_due() -> None:
    """Release all that need not wait any longer, and wait for what another thread is releasing."""
    with _state.lock:
        if tables.exporting:
            hooks.release_exports()
        _call(watchers)
        for release in filter(_is_due, list(waiting)):
            _run_waiting(release, release.function)
        _sort_dropped()


def run_stalling(is_right_time: Callable[[Context], bool]) -> None:
    """Drain each context for which it is the right time, and run its releases that stall."""
    if _state.slow_watchers:
        run_due()
        with _state.lock:
            _call(_state.slow_watchers)
    run_due()
    # The lock is taken even with nothing to run, to wait for releases that another thread began.
    with _state.stalling_lock:
        if not (batch := list(_state.stalling)):
            return
        chosen = set(filter(_drains, filter(is_right_time, {each.context for each in batch})))
        ran = [release for release in batch if release.context in chosen and _run_stalling(release)]
    has_parents = any(release.parents for release in ran)
    for release in ran:
        _let_go_of_parents(release)
    if has_parents:
        run_stalling(is_right_time)


def hurry(is_chosen: Callable[[Release], bool], function: Callable[[Release], None]) -> None:
    """Releases the chosen waiting resources now, through a `function` that makes the GPU wait."""
    with _state.lock:
        _sort_dropped()
        for release in filter(is_chosen, list(waiting)):
            _run_waiting(release, lambda _: function(release))  # noqa: B023


def make_room(context: Context) -> None:
    """Runs due releases before a new resource is made. It blocks only if too many are put off."""
    run_dropped()
    if (waiting or _state.stalling) and _is_over_limit(context):
        flush(context)


def is_idle(context: Context) -> bool:
    try:
        return context.is_idle()
    except Error as error:
        return _is_lost(error)


def flush(context: Context) -> None:
    """Block until the memory that is put off has been released."""
    run_due()
    is_crowded = len(waiting) > MAX_COUNT
    for release in list(waiting):
        after = release.after
        if after and (is_crowded or (release.nbytes and release.context is context)):
            with suppress(ValueError):  # Its stream is capturing, so it has to stay.
                after.wait()
    run_stalling(lambda other: other is context or _is_over_limit(other))


def spare_bytes(context: Context) -> int:
    """How much of a device's memory we may keep from other packages without using it."""
    return min(MAX_BYTES, context.total_memory // 16)


def is_worth_a_stall(context: Context, nbytes: int) -> bool:
    """Whether freeing so much is worth holding up every thread's calls."""
    return nbytes >= min(URGENT_BYTES, spare_bytes(context) // 2)


def is_own_thread() -> bool:
    return threading.current_thread() is _state.thread


@contextmanager
def ignoring_errors() -> Iterator[None]:
    try:
        yield
    except Error as error:
        _ignore(error)


def _ignore(error: Error) -> None:
    """Uncounts an error that the user has not seen, so that a fault is still reported at exit."""
    if isinstance(error, CudaError):
        late.failure.raised[error.code] -= 1


def _has_gathered_enough(context: Context) -> bool:
    sizes = [release.nbytes for release in list(_state.stalling) if release.context is context]
    return len(sizes) >= MAX_COUNT // 4 or is_worth_a_stall(context, sum(sizes))


def _is_over_limit(context: Context) -> bool:
    put_off = [*waiting, *_state.stalling]
    nbytes = sum([release.nbytes for release in put_off if release.context is context])
    return len(put_off) > MAX_COUNT or nbytes > spare_bytes(context)


def _drains(context: Context) -> bool:
    try:
        context.drain()
    except Error as error:
        return _is_lost(error)
    return True


def _sort_dropped() -> None:
    while dropped:
        release = dropped.pop()
        if release in _state.expected:
            (_state.stalling if release.stalls else waiting)[release] = None
            _state.expected.remove(release)
            if not release.stalls and _is_due(release):
                _run_waiting(release, release.function)


def _is_due(release: Release) -> bool:
    try:
        return release.after is None or release.after.is_done()
    except Error as error:
        return _is_lost(error)


def _run_waiting(release: Release, function: Callable[[Any], object] | None) -> None:
    if _run(waiting, release, function):
        _let_go_of_parents(release)


def _run_stalling(release: Release) -> bool:
    with ExitStack() as stack:
        # In a context that has failed no callback runs any more.
        with ignoring_errors():
            stack.enter_context(release.context.callback_gate.shut())
        return _run(_state.stalling, release, release.function)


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
        if not _is_lost(error):
            among[release] = None
            return False
    return True


def _let_go_of_parents(release: Release) -> None:
    parents = release.parents
    release.function, release.handle, release.parents, release.after = None, None, (), None
    release.wakers = []
    if parents:
        with primitives.relaxed():
            del parents


def _is_lost(error: Error) -> bool:
    """Whether the context is gone, and everything in it, so that there is nothing to try again."""
    _ignore(error)
    passing = cu.CUDA_ERROR_NOT_PERMITTED, cu.CUDA_ERROR_OUT_OF_MEMORY
    return not (isinstance(error, CudaError) and error.code in passing)


def _call(all_watchers: set[Callable[[], bool]]) -> None:
    for watcher in all_watchers.copy():
        # The watcher is removed first, so that another thread can add it again meanwhile.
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


# The garbage collector may run any finaliser on this thread, at any moment.
@primitives.relaxed()
def _serve() -> None:
    state = _state
    pause: float | None = None
    while True:
        _listen(state.wake_ups, pause)
        if state.is_exiting:
            return
        run_stalling(
            lambda each: _is_over_limit(each) or (_has_gathered_enough(each) and is_idle(each))
        )
        _listen(state.urgent_wake_ups, _POLL_SECONDS)
        if (
            waiting
            or tables.exporting
            or any(map(_has_gathered_enough, list(tables.contexts.values())))
        ):
            pause = 0
        else:
            pause = (
                _WATCH_SECONDS if watchers else _SLOW_WATCH_SECONDS if state.slow_watchers else None
            )


def _listen(wake_ups: SimpleQueue[object], seconds: float | None) -> None:
    with suppress(Empty):
        wake_ups.get(timeout=seconds)
        for _ in range(wake_ups.qsize()):
            wake_ups.get()


def is_forked() -> bool:
    """Whether this is a child of a process that used CUDA, and so cannot use it."""
    return bool(_inherited)


def stop_thread() -> bool:
    """Stops the release thread at exit, and returns whether it has left the driver."""
    _state.is_exiting = True
    if _state.thread is not None and _state.thread.is_alive():
        _state.wake_ups.put(None)
        _state.thread.join(_EXIT_PATIENCE_SECONDS)
        return not _state.thread.is_alive()
    return True


def _start_afresh() -> None:
    global _state
    if tables.contexts:
        _inherited.append((_state, waiting.copy()))
    _state = _State()
    waiting.clear()
    watchers.clear()
    tables.exporting.clear()


hooks.run_due = run_due
system.register_at_fork(after_in_child=_start_afresh)
