"""Which streams have used some memory, and what queued work keeps alive."""

from __future__ import annotations

import threading
from collections import deque
from typing import Any, Protocol, TypeAlias

from ... import driver as cu
from ..._engine.launcher import Token, captures
from ..context import Context, context_of, current_ordinal
from ..resource import Owner, Resource, release_postponed

_MAX_MARKS = 16
# Unlike stream 0 in per-thread mode, it comes after the default streams of all threads.
LEGACY = cu.CUstream(cu.CU_STREAM_LEGACY)


class Mark:
    """Stands for a stream without keeping it alive. A stream finishes its work before it ends."""

    __slots__ = ("context", "handle", "lock")

    def __init__(self, context: Context, handle: cu.CUstream) -> None:
        self.context = context
        self.handle: cu.CUstream | None = handle
        self.lock = threading.RLock()

    def precede(self, stream: cu.CUstream) -> None:
        """Make `stream` wait for all that has been queued here."""
        with self.lock:
            if self.handle is not None and self.handle != stream:
                order(self.context, self.handle, stream)


class Queue:
    """What `stream=` means: a handle, its context, its mark, and what keeps it alive.

    The default stream has no mark, since memory is always taken to have been used there. Another
    package's stream has its context for a mark: only waiting for all of that is sure to cover it.
    """

    __slots__ = ("context", "handle", "mark", "owner")

    def __init__(
        self,
        context: Context,
        handle: cu.CUstream,
        mark: Mark | Context | None = None,
        owner: object = None,
    ) -> None:
        self.context = context
        self.handle = handle
        self.mark = mark
        self.owner = owner

    def uses(self, resource: object, marks: set[Mark | Context] | None = None) -> None:
        """Note that work queued here touches a resource."""
        if captures and (recording := self.recording()) is not None:
            recording.append((resource, marks))
        elif marks is not None and self.mark is not None:
            add_mark(marks, self.mark)

    def recording(self) -> list[Any] | None:
        """What the graph that captures this stream is to keep, if there is one."""
        if not captures or not self.handle:
            return None
        status, identifier, *_ = cu.cuStreamGetCaptureInfo(self.handle)
        return captures.get(identifier) if status else None

    def refuse_capture(self, what: str) -> None:
        if self.recording() is not None:
            raise ValueError(
                f"{what} cannot be captured into a graph; do it before or after the capture"
            )

    def keep_until_done(self, things: list[Any]) -> None:
        """Keep other packages' arrays alive for as long as the work queued so far."""
        if (recording := self.recording()) is not None:
            recording.append((things, None))
            return
        event = Resource(
            self.context, cu.cuEventCreate(cu.CU_EVENT_DISABLE_TIMING), cu.cuEventDestroy
        )
        cu.cuEventRecord(event.handle, self.handle)
        tidy()
        _in_flight.append((event, things))


_in_flight: deque[tuple[Resource[cu.CUevent], list[Any]]] = deque()


def tidy() -> None:
    """Let go of what no queued work needs any more."""
    release_postponed()
    while _in_flight:
        try:
            oldest = _in_flight.popleft()
        except IndexError:
            return
        if not cu.cuEventQuery(oldest[0].handle):
            _in_flight.appendleft(oldest)
            return


def add_mark(marks: set[Mark | Context], mark: Mark | Context) -> None:
    if len(marks) >= _MAX_MARKS:
        marks.difference_update(
            [old for old in list(marks) if isinstance(old, Mark) and old.handle is None]
        )
    marks.add(mark)


def order(context: Context, first: cu.CUstream, then: cu.CUstream) -> None:
    """Work queued on `then` from now on waits for what is on `first`, a stream of `context`."""
    with context.current():
        event = cu.cuEventCreate(cu.CU_EVENT_DISABLE_TIMING)
    try:
        with context.current():
            cu.cuEventRecord(event, first)
        cu.cuStreamWaitEvent(then, event, 0)
    finally:
        with context.current():
            cu.cuEventDestroy(event)


def order_after_uses(context: Context, marks: set[Mark | Context], stream: cu.CUstream) -> None:
    """Make `stream` wait for everything queued so far that used some memory."""
    if stream != LEGACY:
        order(context, LEGACY, stream)
    for mark in list(marks):
        if isinstance(mark, Mark):
            mark.precede(stream)
        else:
            with mark.current():
                cu.cuCtxSynchronize()


def wait_for_uses(context: Context, marks: set[Mark | Context]) -> None:
    """Block until all queued work that used some memory is done."""
    order_after_uses(context, marks, LEGACY)
    cu.cuStreamSynchronize(LEGACY)


class StreamOwner(Token, Owner[cu.CUstream]):
    """What `queue_for` needs of a `Stream`."""

    __slots__ = ()


class _SpeaksStreamProtocol(Protocol):
    @property
    def __cuda_stream__(self) -> Any: ...


StreamLike: TypeAlias = "StreamOwner | cu.CUstream | _SpeaksStreamProtocol | int | None"


def queue_for(stream: StreamLike, context: Context | None) -> Queue:
    """`context` is where the work has to happen, or None if the stream is to say."""
    if isinstance(stream, StreamOwner):
        resource = stream._live()
        if context is not None and resource.context is not context:
            raise ValueError(
                f"the stream is of device {resource.context.ordinal}, but this is work for "
                f"device {context.ordinal}"
            )
        return Queue(resource.context, resource.handle, stream._mark, resource)
    context = context or context_of(current_ordinal())
    if stream is None:
        return Queue(context, _DEFAULT)
    try:
        handle = cu.CUstream(stream)
    except TypeError as error:
        raise TypeError(
            "stream must be a Stream, an object with __cuda_stream__, or None, not "
            f"{type(stream).__name__}"
        ) from error
    return Queue(context, handle, context if handle else None, stream)


_DEFAULT = cu.CUstream()
