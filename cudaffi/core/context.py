"""A device's primary context, which PyTorch, CuPy and the runtime share."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pickle import UnpicklingError
from typing import TYPE_CHECKING, NoReturn

from .. import driver as cu
from ..errors import CudaError, OutOfMemoryError
from . import bare, primitives
from .backend import IS_COMPILED
from .interrupts import interruptibly
from .ordering import captures, history
from .ordering.callback_gate import CallbackGate
from .ordering.packages import current_streams
from .ordering.streams import context_of_stream
from .ordering.timeline import Timeline
from .shared import (
    BLOCKED,
    BOUNCE_BYTES,
    LEGACY,
    PER_THREAD,
    RUNNING,
    ContextFields,
    StreamFields,
    tables,
)

if TYPE_CHECKING:
    from .device import Device

_MAX_BORROWED = 64
# Time for an event on an idle stream to be reached.
_SETTLE_SECONDS = 0.0002

_lock = threading.RLock()
contexts: dict[int, Context] = {}
_device_makers: list[Callable[[int], Device]] = []


class Context(ContextFields):
    """A primary context and the timelines of its streams. It is retained until the process ends."""

    __slots__ = (
        "_has_stream_ids",
        "_helpers",
        "_pinned",
        "_wait_events",
        "callback_gate",
        "due_destroys",
        "handle",
        "peers",
        "synchronizing",
        "total_memory",
    )

    def __init__(self, ordinal: int) -> None:
        device = cu.cuDeviceGet(ordinal)
        self.handle = cu.cuDevicePrimaryCtxRetain(device)
        self.word, self.ordinal = int(self.handle), ordinal
        self.total_memory = cu.cuDeviceTotalMem(device)
        # The devices whose memory its kernels may use.
        self.peers = {ordinal}
        self.default_stream, self.own, self.borrowed = bare.default_stream(), {}, {}
        self.shared_history = history.History()
        self.copy_stream = self.spare_event = self.bounce = self.abandoned_bounce = 0
        self.staging, self.cache, self.callback_gate = None, None, CallbackGate()
        # This list has an item for each thread that is in a call which would spoil a new capture.
        self.synchronizing: list[None] = []
        # Each destroys a library's handle whose graphs have gone, and has what the handle keeps.
        self.due_destroys: list[tuple[Callable[[], object], object]] = []
        self._has_stream_ids = cu.available("cuStreamGetId")
        self._helpers: dict[str, int] = {}
        # These are made now, since later that could wait for a kernel or for other threads.
        cu.cuCtxPushCurrent(self.handle)
        try:
            with self.current():
                # An event on the legacy stream itself would hold up all streams that wait for it.
                self.legacy = Timeline(self, LEGACY, int(cu.cuStreamCreate(cu.CU_STREAM_DEFAULT)))
                self._pinned = [cu.cuMemHostAlloc(BOUNCE_BYTES, 0), cu.cuMemHostAlloc(1, 0)]
                self._wait_events = [primitives.create_event()]
        finally:
            cu.cuCtxPopCurrent()
        if IS_COMPILED:
            self.bounce = self._pinned[0]

    @property
    def device(self) -> Device:
        return _device_makers[0](self.ordinal)

    def current(self) -> primitives.Current:
        """Makes the context current for a `with` block, in which queries spoil no capture."""
        return primitives.Current(self.word)

    def timeline_of(self, stream: int) -> Timeline:
        """A stream's timeline. The context must be current, and the stream not capturing."""
        if stream == LEGACY:
            return self.legacy
        if (timeline := self.own.get(stream)) is not None:
            return timeline
        if self._has_stream_ids:
            key = cu.cuStreamGetId(stream)
        else:
            key = threading.get_ident() if stream == PER_THREAD else stream
        if (timeline := self.borrowed.get(key)) is None:
            if len(self.borrowed) >= _MAX_BORROWED:
                self._forget_an_idle_timeline()
            timeline = Timeline(self, stream, 0)
            timeline.is_ambiguous = not self._has_stream_ids
            timeline = self.borrowed.setdefault(key, timeline)
        return timeline

    def timelines(self) -> list[Timeline]:
        return [self.legacy, *self.own.copy().values(), *self.borrowed.copy().values()]

    def helper_stream(self, purpose: str) -> int:
        """A private non-blocking stream for a purpose. The "idle" one is never made to wait."""
        with _lock, self.current():
            if purpose not in self._helpers:
                self._helpers[purpose] = int(cu.cuStreamCreate(cu.CU_STREAM_NON_BLOCKING))
            return self._helpers[purpose]

    def refuse_default_stream(self) -> NoReturn:
        raise ValueError(
            "the default stream cannot be used while a stream that waits for it is capturing; "
            "pass stream=, or capture on a non-blocking stream"
        )

    def is_idle(self) -> bool:
        """Whether all the streams that we know of are idle."""
        # Other packages work on the default stream without our noting it.
        self.legacy.last_used = self.legacy.span
        busy = [timeline for timeline in self.timelines() if not timeline.is_idle()]
        if busy:
            time.sleep(_SETTLE_SECONDS)
        return all(timeline.is_idle() for timeline in busy)

    def synchronize(self) -> None:
        """Blocks until all of its work has run, in a way that the known captures survive."""
        timelines, abandoned = self.timelines(), self.abandoned_bounce
        spans = [timeline.advance() for timeline in timelines]
        with self.current():
            if not self._synchronize_unless_capturing():
                self.drain()
        for timeline, span in zip(timelines, spans, strict=True):
            timeline.finish(span)
        history.host.prune()
        self.shared_history.prune()
        if abandoned and self.abandoned_bounce:
            self.abandoned_bounce, self.bounce = 0, abandoned

    def drain(self) -> None:
        """Blocks until all work that is queued in it has run, without spoiling anyone's capture.

        `cuCtxSynchronize` and its like spoil the captures of all threads. A free waits for the
        same work and spoils none, but holds up other threads' calls meanwhile.
        """
        if primitives.is_main_thread():
            with self.current(), self._event_to_wait_with() as event:
                self._wait_for_known_streams(event)
        with self.callback_gate.shut():
            interruptibly(self._free_a_pinned_byte)

    def destroy_due_handles(self) -> None:
        """Runs `due_destroys`, unless a capture is known.

        A library's destroy may synchronise the context, which spoils any capture. So this is only
        for calls from which the user expects as much.
        """
        if not self.due_destroys:
            return
        with self.callback_gate.shut(), self.current():
            self.synchronizing.append(None)
            try:
                while self.due_destroys and not self._may_be_capturing():
                    destroy, _kept = self.due_destroys.pop()
                    destroy()
            finally:
                self.synchronizing.pop()

    def free_pinned_memory(self) -> None:
        """Frees the context's own pinned memory, as the process ends."""
        self.bounce = self.abandoned_bounce = 0
        while self._pinned:
            with self.current():
                cu.cuMemFreeHost(self._pinned.pop())

    @contextmanager
    def _event_to_wait_with(self) -> Iterator[int]:
        """Lends an event, since the driver makes none for as long as other threads keep copying."""
        try:
            event = self._wait_events.pop()
        except IndexError:
            event = primitives.create_event()
        try:
            yield event
        finally:
            self._wait_events.append(event)

    def _synchronize_unless_capturing(self) -> bool:
        with self._event_to_wait_with() as event:
            # Announced first, so that a capture of ours which begins now waits for this.
            self.synchronizing.append(None)
            try:
                if self._may_be_capturing():
                    return False
                if not cu.available("cuCtxRecordEvent"):
                    self._wait_for_known_streams(event)
                    interruptibly(self._synchronize_in_the_driver)
                    return True
                cu.cuCtxRecordEvent(self.handle, event)
            finally:
                self.synchronizing.pop()
            primitives.poll_event(event)
            cu.cuEventSynchronize(event)
        return True

    def _may_be_capturing(self) -> bool:
        return bool(
            tables.open_captures
            or primitives.state_of(LEGACY) == BLOCKED
            or captures.of_this_thread(self)
            or any(timeline.is_capturing() for timeline in self.own.copy().values())
        )

    def _synchronize_in_the_driver(self) -> None:
        with self.current():
            cu.cuCtxSynchronize()

    def _wait_for_known_streams(self, event: int) -> None:
        """Waits by polling, so that an interrupt leaves no thread inside the driver."""
        self.legacy.last_used = self.legacy.span
        for timeline in self.timelines():
            with suppress(ValueError):  # Its stream is capturing.
                timeline.wait_with(event)
        for stream in set(current_streams(self.ordinal)) - {LEGACY}:
            if primitives.state_of(stream) == RUNNING:
                primitives.poll_stream(stream)

    def _free_a_pinned_byte(self) -> None:
        with self.current():
            # A spare byte serves once memory has run out.
            with suppress(OutOfMemoryError):
                self._pinned.append(cu.cuMemHostAlloc(1, 0))
            if len(self._pinned) > 1:
                cu.cuMemFreeHost(self._pinned.pop())
            else:
                cu.cuCtxSynchronize()

    def _forget_an_idle_timeline(self) -> None:
        for key, timeline in self.borrowed.copy().items():
            if timeline.is_idle():
                self.borrowed.pop(key, None)
                return


def install_device_maker(make: Callable[[int], Device]) -> None:
    """Lets a context make its `Device`, which this lower layer cannot import."""
    _device_makers.append(make)


def context_of(ordinal: int) -> Context:
    if ordinal not in contexts:
        with _lock:
            if ordinal not in contexts:
                cu.cuInit(0)
                bare.connect()
                context = Context(ordinal)
                contexts[ordinal] = tables.contexts[context.word] = context
    return contexts[ordinal]


def current_ordinal() -> int:
    """The device of this thread's context, or else the first."""
    if not contexts:
        cu.cuInit(0)
    return cu.cuCtxGetDevice() if cu.cuCtxGetCurrent() else 0


def context_for_stream(stream: object) -> Context:
    """The stream's context if the stream is one of ours, or else the current device's."""
    if isinstance(stream, StreamFields):
        return context_of_stream(stream)
    return context_of(current_ordinal())


def device_count() -> int:
    try:
        cu.cuInit(0)
    except CudaError as error:
        if error.code != cu.CUDA_ERROR_NO_DEVICE:
            raise
        return 0
    return cu.cuDeviceGetCount()


def uuid_of(ordinal: int) -> bytes:
    return cu.cuDeviceGetUuid(cu.cuDeviceGet(ordinal)).bytes


def stored_ordinal(uuid: bytes) -> int:
    """The ordinal of the GPU that a pickle names by UUID, since ordinals differ by process."""
    for ordinal in range(device_count()):
        if uuid_of(ordinal) == uuid:
            return ordinal
    raise UnpicklingError(
        "this came from a GPU that this process does not see; check CUDA_VISIBLE_DEVICES"
    )
