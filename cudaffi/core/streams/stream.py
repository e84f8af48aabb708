"""Streams."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from ... import driver as cu
from .. import checks
from ..context import Context
from ..resource import Resource, this_thread
from .event import Event
from .queue import Mark, StreamLike, StreamOwner, order, queue_for, tidy

if TYPE_CHECKING:
    from ..device import Device


class Stream(StreamOwner):
    """A queue of work on one device. `Device.create_stream` makes one."""

    __slots__ = ("__weakref__", "_resource")

    @checks.made_by("Device.create_stream", Resource)
    def __init__(self, resource: Resource[cu.CUstream], mark: Mark) -> None:
        self._resource = resource
        self._word, self._context_word, self._mark = (
            int(resource.handle),
            int(resource.context.handle),
            mark,
        )

    @property
    def device(self) -> Device:
        return self._live().context.device

    @property
    def priority(self) -> int:
        """Lower numbers run first."""
        with self._live().context.current():
            return cu.cuStreamGetPriority(self.handle)

    def is_done(self) -> bool:
        """Whether all that was queued has run."""
        return cu.cuStreamQuery(self.handle)

    def synchronize(self) -> None:
        """Block until all that was queued has run."""
        cu.cuStreamSynchronize(self.handle)
        tidy()

    def record(self, event: Event | None = None) -> Event:
        """Mark this point of the stream, with a new event that can be timed unless one is given."""
        event = self.device.create_event() if event is None else event
        checks.instance("event", event, Event).record(stream=self)
        return event

    def wait(self, other: Event | StreamLike) -> None:
        """Later work here waits for an event, or for all that is now on another stream."""
        resource = self._live()
        with resource.context.current():
            if isinstance(other, Event):
                cu.cuStreamWaitEvent(resource.handle, other.handle, 0)
            else:
                first = queue_for(other, None if isinstance(other, Stream) else resource.context)
                order(first.context, first.handle, resource.handle)

    def add_callback(self, function: Callable[..., object], *arguments: object) -> None:
        """Call `function(*arguments)` on a thread of CUDA's when the stream gets here.

        It must not use CUDA. An exception is reported through `sys.unraisablehook`.
        """
        if not callable(function):
            raise TypeError(f"function must be callable, not {type(function).__name__}")
        with self._live().context.current():
            cu.cuLaunchHostFunc(self.handle, _run_callback, (function, arguments))

    def close(self) -> None:
        """Let go of the stream. It ends once its work has run."""
        self._context_word = 0
        super().close()

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, int(self.handle)

    def __repr__(self) -> str:
        return f"<Stream {f'{self._word:#x}' if self._resource else 'closed'}>"


def create_stream(context: Context, priority: int, nonblocking: bool, *parents: object) -> Stream:
    """A stream of whichever context is current, which `context` or a partition of it must be."""
    handle = cu.cuStreamCreateWithPriority(
        cu.CU_STREAM_NON_BLOCKING if nonblocking else 0, priority
    )
    mark = Mark(context, handle)

    def release(handle: cu.CUstream) -> None:
        cu.cuStreamSynchronize(handle)
        with mark.lock:
            mark.handle = None
        cu.cuStreamDestroy(handle)

    return Stream(Resource(context, handle, release, *parents), mark)


def _run_callback(job: tuple[Callable[..., object], tuple[object, ...]]) -> None:
    this_thread.runs_callbacks = True
    function, arguments = job
    function(*arguments)
