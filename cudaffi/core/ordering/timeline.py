"""How far each stream has come.

A stream's work falls into numbered spans, and an event ends a span. Our own streams get an event
only when someone needs it, so most launches cost none. Such an event also covers the work that has
followed meanwhile, so a stream that others wait for records one before each operation. A borrowed
stream may be destroyed at any time, so each operation on it records its event at once.
"""

from __future__ import annotations

import threading
import time
from bisect import bisect_left
from typing import TYPE_CHECKING, NoReturn

from ... import driver as cu
from ...errors import CudaError
from .. import primitives, releases
from ..backend import compiled
from ..resource import Resource
from ..shared import EAGER_EVENTS, LEGACY, RING, RUNNING, TimelineFields
from . import holding

if TYPE_CHECKING:
    from ..context import Context

_WATCH_SECONDS = 1.0
_NO_SLOT = -1


class Timeline(TimelineFields):
    """The progress of one stream, which the timeline does not keep alive.

    A span whose own event has been reused is covered by any later event.
    """

    __slots__ = ("__weakref__", "_events_owner", "_last_held")

    def __init__(self, context: Context, stream: int, event_stream: int) -> None:
        self.context, self.stream, self.event_stream = context, stream, event_stream
        self.span = 1
        self.finished = self.last_used = self.last_recorded = self.last_event = 0
        self.events, self.event_spans = [0] * (RING + 1), [0] * (RING + 1)
        self.eager_events, self.key, self.awaited = EAGER_EVENTS, object(), {}
        self.is_blocking = self.is_captured = self.is_ambiguous = self.is_ended = False
        self.lock, self.error = threading.RLock(), None
        self.held, self.untended_bytes, self.is_watched = {}, 0, False
        self._events_owner: Resource[list[int]] | None = None

    @compiled
    def advance(self) -> int:
        """Ends the open span without an event, and gives its number."""
        with self.lock:
            self.span += 1
            return self.span - 1

    @compiled
    def end_span(self, slot: int = _NO_SLOT) -> int:
        """Ends the open span with an event. Only the thread that is queueing here may call it."""
        span = self.advance()
        slot = span % RING if slot == _NO_SLOT else slot
        # Before reusing an event, check whether its span has run. Otherwise a wait for that span
        # would also wait for later work.
        loses_event = self.event_spans[slot] > self.finished and not self.is_captured
        if loses_event and not self.is_reached((span - 1) % RING):
            self.is_reached(slot)
        if self.is_ambiguous and self.last_event:
            # The handle may have passed to a new stream, and a later event must imply the earlier.
            primitives.check("cuStreamWaitEvent", self.stream, self.last_event, 0)
        self.last_event = self._record(slot, self.stream)
        self.event_spans[slot] = self.last_recorded = span
        return span

    @compiled
    def mark(self) -> None:
        """Ends the span if any work lacks an event, so that waits for it cover nothing later."""
        if self.last_used > self.last_recorded and self.last_used > self.finished:
            self.end_span()

    @compiled
    def slot_for(self, span: int) -> int:
        """The slot of an event that covers a span, from any thread. -1 if there can be none."""
        if self.event_spans[span % RING] == span:
            return span % RING
        spans = self.event_spans[:] if span < self.span else []
        if covering := min(filter(span.__le__, spans), default=0):
            return spans.index(covering)
        with self.lock, primitives.Current(self.context.word):
            if not (span := self._end_span_from_outside()):
                return _NO_SLOT
            self.event_spans[span % RING] = self.last_recorded = span
            return span % RING

    def has_finished(self, span: int) -> bool:
        """Whether a span has run. It never blocks."""
        if span > self.finished and (slot := self.slot_for(span)) != _NO_SLOT:
            self.is_reached(slot)
        return span <= self.finished

    def slot_to_wait_for(self, span: int) -> int:
        """The slot of the event to wait for, or -1 if the span has already run."""
        slot = self.slot_for(span) if span > self.finished else _NO_SLOT
        if slot == _NO_SLOT and span > self.finished:
            self.refuse_wait()
        return slot

    def refuse_wait(self) -> NoReturn:
        raise ValueError(
            "this has to wait for work on a stream that is now capturing a graph; "
            "call that Stream's synchronize() before the capture begins"
        )

    def wait(self, span: int) -> None:
        """Blocks until a span has run."""
        if (slot := self.slot_to_wait_for(span)) != _NO_SLOT:
            covered = self.event_spans[slot]
            self._wait_for(self.events[slot], covered)

    def wait_with(self, event: int) -> None:
        """Blocks until the work so far has run. If that lacks an event, it uses the given one."""
        if (span := self.last_used) <= max(self.finished, self.last_recorded):
            self.wait(span)
        elif span := self._end_span_from_outside(event):
            self._wait_for(event, span)

    def precede(self, span: int, stream: int) -> None:
        """Makes a stream of the current context wait for a span."""
        if (slot := self.slot_to_wait_for(span)) != _NO_SLOT:
            cu.cuStreamWaitEvent(stream, self.events[slot], 0)

    def finish(self, span: int) -> None:
        if span > self.finished:
            self.finished = span

    def poll(self) -> None:
        """Brings `finished` up to date with the events."""
        ahead = sorted(
            (span, slot) for slot, span in enumerate(self.event_spans) if span > self.finished
        )
        if ahead and not self.is_reached(ahead[-1][1]):
            bisect_left(ahead, True, hi=len(ahead) - 1, key=lambda e: not self.is_reached(e[1]))

    def is_idle(self) -> bool:
        """Whether all our work on the stream has run. No event is added behind a pending one."""
        return self.has_finished(max(self.event_spans)) and self.has_finished(self.last_used)

    def is_capturing(self) -> bool:
        """Whether a capture has taken the stream, which must be one of ours."""
        with self.lock:
            return not self.is_ended and self._is_taken_by_a_capture()

    def is_reached(self, slot: int) -> bool:
        span = self.event_spans[slot]
        try:
            with self.context.current():
                is_reached = span > 0 and cu.cuEventQuery(self.events[slot])
        except CudaError as error:
            if error.code != cu.CUDA_ERROR_INVALID_VALUE:
                raise
            # The event was recorded inside a capture that has since ended.
            self.event_spans[slot] = 0
            return False
        if is_reached:
            self.finish(span)
        return is_reached

    def end(self) -> None:
        """Marks all spans as finished, just before the idle stream is destroyed."""
        with self.lock:
            self.is_ended = True
            self.finish(self.advance())
        self.context.own.pop(self.stream, None)

    def raise_error(self) -> None:
        """Raises what a callback on this stream has raised since the last time."""
        error, self.error = self.error, None
        if error is not None:
            raise error

    def tend(self) -> None:
        """Polls, and limits the held memory. An operation calls this when the holds have grown."""
        self.poll()
        # This event is outside the ring, so progress shows however far the GPU is behind.
        if self.event_spans[RING] <= self.finished:
            self.end_span(RING)
        self.untended_bytes = 0
        holding.limit(self)
        if not self.is_watched:
            self.is_watched, self._last_held = True, time.monotonic()
            releases.watch(self._watch)

    def own_events(self) -> None:
        """Ties the events to this timeline's life, before the first one is made.

        The legacy stream's events are never destroyed.
        """
        with self.lock:  # The stream's own thread and one that waits for it may come at once.
            if self._events_owner is None and self.stream != LEGACY:
                self._events_owner = Resource(self.context, self.events, _destroy_events)

    def _record(self, slot: int, stream: int) -> int:
        if not self.events[slot]:
            self.own_events()
            self.events[slot] = primitives.create_event()
        primitives.check("cuEventRecord", self.events[slot], stream)
        return self.events[slot]

    def _end_span_from_outside(self, event: int = 0) -> int:
        """Ends the open span from any thread, with an event or the ring's. 0 if it cannot."""
        with self.lock:
            # The stream's own thread may begin a capture at any moment, so this checks twice.
            if self.is_ended or not self.event_stream or self._is_taken_by_a_capture():
                return 0
            span = self.advance()
            if event:
                primitives.check("cuEventRecord", event, self.event_stream)
            else:
                self.event_spans[span % RING] = 0
                self._record(span % RING, self.event_stream)
            return 0 if self._is_taken_by_a_capture() else span

    def _wait_for(self, event: int, span: int) -> None:
        with self.context.current():
            primitives.poll_event(event)
            cu.cuEventSynchronize(event)
        self.finish(span)

    def _is_taken_by_a_capture(self) -> bool:
        return not self.is_captured and primitives.state_of(self.event_stream) != RUNNING

    def _watch(self) -> bool:
        """Releases finished holds, and returns whether to go on watching.

        Watching lasts a while beyond the last hold, since a loop would only start it again.
        """
        self.is_watched = False
        if self.held:
            self._last_held = time.monotonic()
            self.is_watched = True
            holding.poll_and_release(self)
        elif time.monotonic() < self._last_held + _WATCH_SECONDS and not self.is_ended:
            self.is_watched = True
        return self.is_watched


def _destroy_events(events: list[int]) -> None:
    for event in filter(None, events):
        cu.cuEventDestroy(event)
