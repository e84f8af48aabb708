"""The driver's steps that every operation of the objects takes. Handles are integers here."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from .._system.c import ffi
from ..errors import SymbolUnavailableError
from .backend import compiled
from .bare import fail, functions
from .shared import (
    BLOCKED,
    CAPTURE_IMPLICIT,
    CAPTURE_MODE_RELAXED,
    CAPTURING,
    EVENT_DISABLE_TIMING,
    MAX_SLEEP_MICROSECONDS,
    NOT_READY,
    RUNNING,
    SPIN_MICROSECONDS,
)

_WORD, _INT, _THREE_WORDS = map(ffi.typeof, ("uint64_t *", "int *", "uint64_t[3]"))


@compiled
class Current:
    """Makes a context current for a `with` block. A thread that had no context keeps this one.

    It also relaxes the thread's capture mode, or an allocation or a query would spoil another
    package's capture on any thread.
    """

    __slots__ = ("_context", "_is_pushed", "_mode")

    def __init__(self, context: int) -> None:
        self._context = context

    def __enter__(self) -> None:
        self._is_pushed = bool(enter_context(self._context))
        self._mode = ffi.new(_INT, CAPTURE_MODE_RELAXED)
        functions.cuThreadExchangeStreamCaptureMode(self._mode)

    def __exit__(self, _kind: object, _error: object, _traceback: object) -> None:
        functions.cuThreadExchangeStreamCaptureMode(self._mode)
        if self._is_pushed:
            leave_context()


@contextmanager
def relaxed() -> Iterator[None]:
    """Relaxes the thread's capture mode, so that a finaliser which frees spoils no capture."""
    mode = ffi.new(_INT, CAPTURE_MODE_RELAXED)
    functions.cuThreadExchangeStreamCaptureMode(mode)
    try:
        yield
    finally:
        functions.cuThreadExchangeStreamCaptureMode(mode)


def enter_context(context: int) -> int:
    """Makes a context current. Returns the one for `leave_context` to restore, or 0 for none."""
    current = current_context()
    if current == context:
        return 0
    check("cuCtxPushCurrent" if current else "cuCtxSetCurrent", context)
    return current


def leave_context() -> None:
    check("cuCtxPopCurrent", ffi.new(_WORD))


@compiled
def current_context() -> int:
    word = ffi.new(_WORD)
    if status := functions.cuCtxGetCurrent(word):
        fail("cuCtxGetCurrent", status)
    return word[0]  # type: ignore[no-any-return]


@compiled
def state_of(stream: int) -> int:
    """RUNNING, CAPTURING or BLOCKED. For a default stream, its context must be current."""
    capture = ffi.new(_INT)
    status = functions.cuStreamIsCapturing(stream, capture)
    if not status:
        return CAPTURING if capture[0] else RUNNING
    if status != CAPTURE_IMPLICIT:
        fail("cuStreamIsCapturing", status)
    return BLOCKED


def capture_info(stream: int) -> tuple[int, int]:
    """The id and the graph of the stream's capture, or zeros."""
    found = ffi.new(_THREE_WORDS)
    check("cuStreamGetCaptureInfo", stream, found, found + 1, found + 2, 0, 0, 0)
    return (found[1], found[2]) if found[0] else (0, 0)


def end_capture(stream: int) -> int:
    graph = ffi.new(_WORD)
    check("cuStreamEndCapture", stream, graph)
    return graph[0]  # type: ignore[no-any-return]


def update_executable(executable: int, graph: int) -> None:
    reasons = ffi.new(_THREE_WORDS)
    check("cuGraphExecUpdate", executable, graph, reasons, reasons + 1)


def create_event() -> int:
    event = ffi.new(_WORD)
    check("cuEventCreate", event, EVENT_DISABLE_TIMING)
    return event[0]  # type: ignore[no-any-return]


def order(first_context: int, first: int, then_context: int, then: int) -> None:
    """Makes later work on the stream `then` wait for all that is now on the stream `first`."""
    with Current(first_context):
        event = create_event()
        try:
            check("cuEventRecord", event, first)
            with Current(then_context):
                check("cuStreamWaitEvent", then, event, 0)
        finally:
            functions.cuEventDestroy(event)


@compiled
def poll_stream(stream: int) -> None:
    """On the main thread, block until the stream is idle in a way that Ctrl-C ends.

    The driver's own wait has to follow in any case: only that reports a failure and flushes a
    kernel's `printf`. The capture mode must be relaxed.
    """
    _poll("cuStreamQuery", stream)


@compiled
def poll_event(event: int) -> None:
    """As `poll_stream`, until an event is reached."""
    _poll("cuEventQuery", event)


def is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def check(name: str, *arguments: object) -> None:
    if status := getattr(functions, name)(*arguments):
        fail(name, status)


def _poll(name: str, handle: int) -> None:
    if not is_main_thread():
        return
    try:
        query, start = getattr(functions, name), time.monotonic()
    except SymbolUnavailableError:
        return  # The driver's own wait still serves.
    while query(handle) == NOT_READY:
        microseconds = (time.monotonic() - start) * 1e6
        if microseconds > SPIN_MICROSECONDS:
            time.sleep(min(microseconds / 128, MAX_SLEEP_MICROSECONDS) / 1e6)
