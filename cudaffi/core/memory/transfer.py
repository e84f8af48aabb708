"""Copies between host and device."""

from __future__ import annotations

from typing import Any

from ... import driver as cu
from ..streams.work import StreamLike, StreamOwner, Work
from . import staging
from .allocation import Memory

_HOST_COPY = "a copy that waits for ordinary host memory"


def host_size(host: Any, writable: bool) -> int:
    try:
        view = memoryview(host)
    except TypeError:
        raise TypeError(
            f"the other side must be a Buffer or an object with bytes, not {type(host).__name__}"
        ) from None
    if view.format == "O":
        raise TypeError("the other side holds Python objects, which a GPU cannot")
    if not view.c_contiguous or (writable and view.readonly):
        raise ValueError(f"the host memory must be contiguous{' and writable' * writable}")
    return view.nbytes


def upload(target: Memory, host: Any, nbytes: int, stream: StreamLike) -> None:
    """Returns once the host memory may be changed."""
    allocation = target._live()
    with Work(stream, allocation.context) as work:
        work.refuse_capture(_HOST_COPY)
        if not nbytes:
            return
        work.write(allocation)
        if nbytes >= staging.WORTHWHILE and staging.copy(work, host, target._word, nbytes, True):
            return
        if stream is None:
            # It may return before the data has landed.
            cu.cuMemcpyHtoD(target._word, host, nbytes)
            if allocation.uses.is_shared or allocation.uses.is_raw:
                work.wait()  # For the streams that we cannot make wait.
        else:
            cu.cuMemcpyHtoDAsync(target._word, host, nbytes, work.handle)
            work.wait()


def download(host: Any, source: Memory, nbytes: int, stream: StreamLike) -> None:
    """Returns once the data is in the host memory."""
    allocation = source._live()
    with Work(stream, allocation.context) as work:
        work.refuse_capture(_HOST_COPY)
        if not nbytes:
            return
        if stream is None:
            allocation.uses.wait_for_everyone(but=work.queue)
        work.use(allocation)
        if nbytes >= staging.WORTHWHILE and staging.copy(work, host, source._word, nbytes, False):
            return
        if stream is None:
            number = work.queue.advance()
            cu.cuMemcpyDtoH(host, source._word, nbytes)
            work.has_run(number)
        else:
            cu.cuMemcpyDtoHAsync(host, source._word, nbytes, work.handle)
            work.wait()


def between(target: Memory, source: Memory, nbytes: int, stream: StreamLike) -> None:
    """Only queues the copy. The stream may be of either side's device."""
    written, read = target._live(), source._live()
    with Work(stream, None if isinstance(stream, StreamOwner) else written.context) as work:
        if not nbytes:
            return
        work.write(written)
        work.use(read)
        if stream is None:
            # Two devices' default streams do not wait for each other, but here they stand for one.
            work.follow(read.context.default_queue.default_stream, read.context.ordinal)
        cu.cuMemcpyAsync(target._word, source._word, nbytes, work.handle)
