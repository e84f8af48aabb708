"""Streams."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from ... import driver as cu
from ..._engine.scope import default_scope
from ..._engine.values import callbacks
from .. import checks, primitives, releases
from ..backend import quick
from ..context import Context, context_of, current_ordinal
from ..ordering import Work, history
from ..ordering.rules import finish_wait
from ..ordering.streams import StreamLike, handle_of
from ..ordering.timeline import Timeline
from ..resource import Owner, Resource
from ..shared import LEGACY, OUTSIDE_CAPTURES, PER_THREAD, UNKNOWN_CAPTURE, WRITE, StreamFields
from .event import Event, mark

if TYPE_CHECKING:
    from ..device import Device


class Stream(StreamFields, Owner[cu.CUstream]):
    """A queue of work on one device. `Device.create_stream` and `asstream` make one."""

    __slots__ = ("__weakref__", "_resource")

    @checks.made_by("Device.create_stream", Resource)
    def __init__(self, resource: Resource[cu.CUstream], timeline: Timeline | None) -> None:
        self._resource, self._timeline = resource, timeline
        self._handle, self._context = int(resource.handle), resource.context

    @property
    def device(self) -> Device:
        """The device that runs the stream's work."""
        return self._live().context.device

    @property
    def priority(self) -> int:
        """The stream's priority. Lower numbers run first."""
        with self._live().context.current():
            return cu.cuStreamGetPriority(self.handle)

    @quick
    def is_done(self) -> bool:
        """Whether all the work that was queued on the stream has run."""
        with self._work() as work, work.context.current():
            work.refuse_capture("a call of Stream.is_done")
            span = work.timeline.advance()
            if is_done := cu.cuStreamQuery(work.stream):
                finish_wait(work.timeline, span)
            return is_done

    @quick
    def synchronize(self) -> None:
        """Block until the stream's queued work has run, and raise any error of its callbacks."""
        with self._work() as work:
            work.refuse_capture("a wait for a stream")
            work.wait()
        releases.run_due()
        work.timeline.raise_error()

    def record(self, event: Event | None = None) -> Event:
        """Record `event`, or a new event with timing, on this stream and return it."""
        event = self.device.create_event() if event is None else event
        checks.instance("event", event, Event).record(stream=self)
        return event

    @quick
    def wait(self, other: Event | StreamLike) -> None:
        """Make later work on this stream wait for an event, or for another stream's queued work."""
        with self._work() as work:
            if isinstance(other, Event):
                handle = other._live().handle
                _prepare_to_wait(work, other._recorded_in)
                cu.cuStreamWaitEvent(work.stream, handle, 0)
                return
            if hasattr(other, "synchronize") and "Event" in type(other).__name__:
                raise TypeError(
                    f"other must be one of our events or any stream, not {type(other).__name__}; "
                    "for another package's event, wait for the stream that recorded it"
                )
            # As for `asstream`, None is the default stream.
            first = (
                other._work()
                if isinstance(other, Stream)
                else Work(work.context, 0 if other is None else other)
            )
            with first:
                recorded_in = mark(first)
            _prepare_to_wait(work, recorded_in)
            primitives.order(first.context.word, first.stream, work.context.word, work.stream)

    def add_callback(self, function: Callable[..., object], *arguments: object) -> None:
        """Call `function(*arguments)` on a thread of CUDA's when the stream gets here.

        The call is ordered as a write of the NumPy arrays among the arguments. The function must
        not use CUDA. An exception goes to `sys.unraisablehook` at once, and the next `synchronize`
        raises it.
        """
        if not callable(function):
            raise TypeError(f"function must be callable, not {type(function).__name__}")
        callback = Callback(function, arguments)
        with self._work("this callback") as work:
            capture = work.capture
            if capture is not None and capture.outer is not None:
                raise ValueError("a callback cannot be inside while_ or if_; add it after them")
            if capture is None:
                callback.report_to(work.timeline)
            for array in arguments:
                if isinstance(array, np.ndarray) and array.size:
                    work.use_range(history.host, *history.bounds_of(array), WRITE, None)
            stream = work.begin()
            with work.calling_back():
                if capture is None or not capture.is_ours:
                    cu.cuLaunchHostFunc(stream, Callback.run, callback)
                    return
                # Our graph owns the callback, so both are released together.
                token = callbacks.register(Callback.run, callback)
                capture.kept += callbacks.Claim(token), callback
                cu.cuLaunchHostFunc(stream, _host_trampoline(), token)

    def __await__(self) -> Generator[Any, None, None]:
        """As `synchronize`, but other tasks run meanwhile."""
        with self._work() as work:
            work.refuse_capture("a wait for a stream")
            timeline, span = work.timeline, work.timeline.advance()
        with self.device.create_event(timing=False) as event:
            event.record(stream=self)
            yield from event.__await__()
        finish_wait(timeline, span)
        timeline.raise_error()

    def close(self) -> None:
        """Drop this reference. A stream that cudaffi made is destroyed once its work has run."""
        self._context = None
        super().close()

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, int(self.handle)

    def __repr__(self) -> str:
        return f"<Stream {f'{self._handle:#x}' if self._resource else 'closed'}>"

    def _work(self, what: str | None = None) -> Work:
        return Work(self._live().context, self, what)


class Callback:
    """A function for CUDA to call, and the stream whose next wait raises its exception."""

    def __init__(self, function: Callable[..., object], arguments: tuple[object, ...]) -> None:
        self._function, self._arguments = function, arguments
        self._timeline: Callable[[], Timeline | None] = lambda: None

    def report_to(self, timeline: Timeline) -> None:
        # The reference is weak, since the exception's traceback leads back here.
        self._timeline = weakref.ref(timeline)

    def run(self) -> None:
        releases.this_thread.runs_callbacks = True
        try:
            self._function(*self._arguments)
        except Exception as error:
            _report(error, self._timeline())
            raise


def _report(error: Exception, timeline: Timeline | None) -> None:
    if timeline is not None and timeline.error is None:
        timeline.error = error


class _Ending:
    """Puts off destroying a stream until our work has run, so its timeline can always be polled."""

    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline

    def is_done(self) -> bool:
        return not self._timeline.is_capturing() and self._timeline.is_idle()

    def wait(self) -> None:
        self._timeline.wait(self._timeline.span)

    def destroy(self, handle: cu.CUstream) -> None:
        self._timeline.end()
        cu.cuStreamDestroy(handle)


def create_stream(context: Context, priority: int, nonblocking: bool, *parents: object) -> Stream:
    """Creates a stream. `context`, or a partition of it, must be current."""
    handle = cu.cuStreamCreateWithPriority(
        cu.CU_STREAM_NON_BLOCKING if nonblocking else 0, priority
    )
    timeline = Timeline(context, int(handle), int(handle))
    timeline.is_blocking = not nonblocking
    ending = _Ending(timeline)
    resource = Resource(context, handle, ending.destroy, *parents, after=ending)
    context.own[timeline.stream] = timeline
    return Stream(resource, timeline)


def asstream(stream: StreamLike) -> Stream:
    """Another package's stream, a raw handle, or None for the default stream, as a `Stream`.

    The result keeps the given object alive. Closing it does nothing to the original stream.
    """
    if isinstance(stream, Stream):
        return Stream(stream._live(), stream._timeline)
    handle = handle_of(stream)
    ordinal = current_ordinal()
    if handle not in (0, LEGACY, PER_THREAD):
        with context_of(ordinal).current():
            cu.cuCtxPushCurrent(cu.cuStreamGetCtx(handle))
            try:
                ordinal = cu.cuCtxGetDevice()
            finally:
                cu.cuCtxPopCurrent()
    return Stream(Resource(context_of(ordinal), cu.CUstream(handle), None, stream), None)


def _prepare_to_wait(work: Work, recorded_in: int) -> None:
    """Refuses the waits that would spoil a capture."""
    if recorded_in == UNKNOWN_CAPTURE:
        return
    if work.capture is not None:
        if recorded_in != primitives.capture_info(work.stream)[0]:
            raise ValueError(
                "a capturing stream cannot wait for work outside its capture; make the stream "
                "that launches the graph wait for it"
            )
    elif recorded_in != OUTSIDE_CAPTURES:
        if work.stream == LEGACY:
            raise ValueError("the default stream cannot join a capture; use another stream")
        # The stream is about to join a capture, after which its earlier work cannot be polled.
        work.timeline.mark()


def _host_trampoline() -> int:
    plan = {"parameters": [("userdata", "address")], "result": "void"}
    return callbacks.trampoline(default_scope("driver"), cast("Any", plan))
