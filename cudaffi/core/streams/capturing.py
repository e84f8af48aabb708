"""Beginning and ending our own captures."""

from __future__ import annotations

import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ... import driver as cu
from ...errors import CudaError
from .. import primitives, releases
from ..context import Context
from ..ordering.captures import Capture
from ..resource import Resource
from ..shared import RUNNING, tables
from .stream import Stream, create_stream

_SYNCHRONIZE_POLL_SECONDS = 0.0005
# This marker in a capture's `kept` says that the capture of a conditional body was spoilt. The
# driver frees such a body but leaves it in its node, and crashes when it destroys the outer graph.
_LOST_BODY = object()

_never_ending: list[Resource[cu.CUstream]] = []
# By context, the stream that captured last, and its loan.
_last_lent: dict[Context, tuple[Stream, weakref.ref[_Loan]]] = {}
_lock = threading.RLock()


class _Loan(Resource[cu.CUstream]):
    """Stands in for a stream's resource. The stream can be lent again once this has died."""

    __slots__ = ("_lender",)

    def __init__(self, lender: Resource[cu.CUstream]) -> None:
        self.context, self.handle, self._lender = lender.context, lender.handle, lender


def lend_stream(context: Context) -> tuple[Stream, Stream]:
    """A stream to capture on, and a second object for it, which the borrower may close.

    Creating a stream takes longer than a short capture, so the last one is reused if it is free.
    """
    releases.make_room(context)
    with _lock, context.current():
        last = _last_lent.get(context)
        own = last[0] if last and _is_free(*last) else create_stream(context, 0, nonblocking=True)
        loan = _Loan(own._live())
        _last_lent[context] = own, weakref.ref(loan)
    return own, Stream(loan, own._timeline)


def _is_free(stream: Stream, loan: weakref.ref[_Loan]) -> bool:
    """Whether nobody has the stream, it has only ever captured, and its last capture has ended."""
    assert stream._timeline is not None
    is_unused = loan() is None and not stream._timeline.last_used
    return is_unused and primitives.state_of(stream._handle) == RUNNING


@contextmanager
def capturing(
    owner: Resource[cu.CUstream], capture: Capture, into: cu.CUgraph | None = None
) -> Iterator[list[cu.CUgraph]]:
    """Captures a `with` block. The yielded list gets the graph, new or `into`, on success."""
    context, stream, open_captures = capture.context, capture.stream, tables.open_captures
    outcome: list[cu.CUgraph] = []
    thread, identifier = threading.get_ident(), None
    open_captures.setdefault(thread, []).append(capture)
    try:
        while context.synchronizing:
            time.sleep(_SYNCHRONIZE_POLL_SECONDS)
        with context.current():
            # The mode is relaxed, so that all threads can go on allocating and compiling.
            if into is None:
                cu.cuStreamBeginCapture(stream, cu.CU_STREAM_CAPTURE_MODE_RELAXED)
            else:
                cu.cuStreamBeginCaptureToGraph(
                    stream, into, [], None, cu.CU_STREAM_CAPTURE_MODE_RELAXED
                )
        try:
            identifier = primitives.capture_info(stream)[0]
            tables.captures[identifier] = capture
            yield outcome
        except BaseException:
            _abandon(owner, capture)
            raise
        outcome.append(_end(stream, capture))
    finally:
        if identifier is not None:
            tables.captures.pop(identifier, None)
        open_captures[thread].remove(capture)
        if not open_captures[thread]:
            del open_captures[thread]


def _end(stream: int, capture: Capture) -> cu.CUgraph:
    try:
        return cu.CUgraph(primitives.end_capture(stream))
    except CudaError as error:
        if capture.outer:
            capture.kept.append(_LOST_BODY)
        if error.code == cu.CUDA_ERROR_STREAM_CAPTURE_UNJOINED:
            cure = "A stream joined the capture and did not return; end with stream.wait(other)."
            error.args = (f"{error}\n{cure}",)
        raise


def _abandon(owner: Resource[cu.CUstream], capture: Capture) -> None:
    has_lost_body = any(each is _LOST_BODY for each in capture.kept)
    # The error that ruined the capture is already on its way.
    with suppress(CudaError):
        status = cu.cuStreamIsCapturing(owner.handle)
        if has_lost_body and status == cu.CU_STREAM_CAPTURE_STATUS_INVALIDATED:
            _never_ending.append(owner)  # Ending a spoilt capture would destroy its graph.
            return
        graph = _end(int(owner.handle), capture)
        if not (capture.outer or has_lost_body):
            cu.cuGraphDestroy(graph)
