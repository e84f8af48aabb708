"""Events."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .. import driver as cu
from ..errors import CudaError
from . import checks
from .ordering import tidy
from .resource import Owner, Resource

if TYPE_CHECKING:
    from .stream import StreamLike


class Event(Owner[cu.CUevent]):
    """A point in a stream. `Device.create_event` and `Stream.record` make one."""

    __slots__ = ("__weakref__", "_resource", "_shareable", "_timing")

    @checks.made_by("Device.create_event", Resource)
    def __init__(self, resource: Resource[cu.CUevent], timing: bool, shareable: bool) -> None:
        self._resource = resource
        self._timing = timing
        self._shareable = shareable

    def record(self, *, stream: StreamLike = None) -> None:
        from .stream import queue_for

        resource = self._live()
        queue = queue_for(stream, resource.context)
        with resource.context.current():
            cu.cuEventRecord(resource.handle, queue.handle)

    def is_done(self) -> bool:
        return cu.cuEventQuery(self.handle)

    def synchronize(self) -> None:
        cu.cuEventSynchronize(self.handle)
        tidy()

    def milliseconds_since(self, start: Event) -> float:
        """The time from `start` to this event. Waits until both have happened."""
        checks.instance("start", start, Event)
        if not (self._timing and start._timing):
            raise ValueError("both events must have been created with timing")
        start.synchronize()
        self.synchronize()
        try:
            return cu.cuEventElapsedTime(start.handle, self.handle)
        except CudaError as error:
            if error.code != cu.CUDA_ERROR_INVALID_HANDLE:
                raise
            raise ValueError("both events must have been recorded, on the same device") from error

    def __reduce__(self) -> tuple[Any, ...]:
        from .pickles import reduce_event

        resource = self._live()
        if not self._shareable:
            raise TypeError(
                "only an event from create_event(ipc=True) can be sent to another process"
            )
        return reduce_event(resource)

    def __repr__(self) -> str:
        return f"<Event {f'{self._resource.handle:#x}' if self._resource else 'closed'}>"
