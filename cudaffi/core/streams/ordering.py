"""What can be asked of, and done with, a stream's bare handle."""

from __future__ import annotations

from ... import driver as cu
from ..._dispatch.dl import ffi
from ..._engine.bare import LEGACY, PER_THREAD, fail, functions
from ..context import Context

__all__ = ["BLOCKED", "CAPTURING", "LEGACY", "PER_THREAD", "RUNNING", "order", "state_of"]

# The legacy stream is BLOCKED while a stream that waits for it captures: any use would spoil that.
RUNNING, CAPTURING, BLOCKED = range(3)

_INT = ffi.typeof("int *")
_CAPTURE_IMPLICIT = 906


def state_of(stream: int) -> int:
    """For a default stream, its context must be current."""
    capture = ffi.new(_INT)
    status = functions.cuStreamIsCapturing(stream, capture)
    if not status:
        return CAPTURING if capture[0] else RUNNING
    if status != _CAPTURE_IMPLICIT:
        fail("cuStreamIsCapturing", status)
    return BLOCKED


def order(context: Context, first: int, then: int, then_context: Context | None = None) -> None:
    """Work queued on `then` from now on waits for what is on `first`, a stream of `context`."""
    with context.current():
        event = cu.cuEventCreate(cu.CU_EVENT_DISABLE_TIMING)
        try:
            cu.cuEventRecord(event, first)
            if then_context in (None, context):
                cu.cuStreamWaitEvent(then, event, 0)
            else:
                with then_context.current():
                    cu.cuStreamWaitEvent(then, event, 0)
        finally:
            cu.cuEventDestroy(event)
