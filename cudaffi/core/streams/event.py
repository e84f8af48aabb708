"""Events."""

from __future__ import annotations

from typing import Any

from ... import driver as cu
from ...errors import CudaError
from .. import checks, pickles
from ..context import context_of, stored_ordinal, uuid_of
from ..resource import Owner, Resource
from .queue import StreamLike, queue_for, tidy


class Event(Owner[cu.CUevent]):
    """A point in a stream. `Device.create_event` and `Stream.record` make one."""

    __slots__ = ("__weakref__", "_resource", "_shareable", "_timing")

    @checks.made_by("Device.create_event", Resource)
    def __init__(self, resource: Resource[cu.CUevent], timing: bool, shareable: bool) -> None:
        self._resource = resource
        self._timing = timing
        self._shareable = shareable

    def record(self, *, stream: StreamLike = None) -> None:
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
        resource = self._live()
        if not self._shareable:
            raise TypeError(
                "only an event from create_event(ipc=True) can be sent to another process"
            )
        with resource.context.current():
            handle = bytes(cu.cuIpcGetEventHandle(resource.handle))
        pickles.exported[handle] = resource
        return pickles.reduce("event", uuid_of(resource.context.ordinal), handle)

    def __repr__(self) -> str:
        return f"<Event {f'{self._resource.handle:#x}' if self._resource else 'closed'}>"


def _restore(uuid: bytes, handle: bytes) -> Event:
    context, resource = context_of(stored_ordinal(uuid)), pickles.exported.get(handle)
    if resource is not None:
        return Event(resource, timing=False, shareable=True)
    with context.current():
        opened = cu.cuIpcOpenEventHandle(cu.CUipcEventHandle(handle))
    return Event(Resource(context, opened, cu.cuEventDestroy), timing=False, shareable=False)


pickles.restorers["event"] = _restore
