"""Copies between host and device."""

from __future__ import annotations

from typing import Any

from ... import driver as cu
from ..._engine.launcher import captures
from ..streams.queue import Queue, StreamLike, order, queue_for
from ..streams.stream import Stream
from . import staging
from .allocation import Memory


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
    if stream is None and 0 < nbytes < staging.WORTHWHILE and _is_current(target):
        cu.cuMemcpyHtoD(target._word, host, nbytes)
        return
    queue = _queue_for_host_copy(target, stream)
    with queue.context.current():
        if nbytes >= staging.WORTHWHILE and staging.copy(
            queue, host, target._word, nbytes, to_device=True
        ):
            return
        if nbytes and queue.handle:
            cu.cuMemcpyHtoDAsync(target._use_on(queue), host, nbytes, queue.handle)
            cu.cuStreamSynchronize(queue.handle)
        elif nbytes:
            cu.cuMemcpyHtoD(target._word, host, nbytes)


def download(host: Any, source: Memory, nbytes: int, stream: StreamLike) -> None:
    """Returns once the data is in the host memory."""
    if stream is None and 0 < nbytes < staging.WORTHWHILE and _is_current(source):
        cu.cuMemcpyDtoH(host, source._word, nbytes)
        return
    queue = _queue_for_host_copy(source, stream)
    with queue.context.current():
        if nbytes >= staging.WORTHWHILE and staging.copy(
            queue, host, source._word, nbytes, to_device=False
        ):
            return
        if nbytes and queue.handle:
            cu.cuMemcpyDtoHAsync(host, source._word, nbytes, queue.handle)
            cu.cuStreamSynchronize(queue.handle)
        elif nbytes:
            cu.cuMemcpyDtoH(host, source._word, nbytes)


def between(target: Memory, source: Memory, nbytes: int, stream: StreamLike) -> None:
    """Only queues the copy. The stream may be of either side's device."""
    queue = queue_for(stream, None if isinstance(stream, Stream) else target._live().context)
    with queue.context.current():
        addresses = target._use_on(queue), source._use_on(queue)
        if not nbytes:
            return
        # Two devices' default streams do not wait for each other, but here they stand for one.
        home = source._live().context
        joins = stream is None and home is not queue.context
        if joins:
            order(home, queue.handle, queue.handle)
        cu.cuMemcpyAsync(*addresses, nbytes, queue.handle)
        if joins:
            with home.current():
                order(queue.context, queue.handle, queue.handle)


def _is_current(memory: Memory) -> bool:
    """Whether it is open and its context current, so that a small copy need cost nothing more."""
    return 0 != memory._context_word == int(cu.cuCtxGetCurrent())


def _queue_for_host_copy(memory: Memory, stream: StreamLike) -> Queue:
    queue = queue_for(stream, memory._live().context)
    if captures:
        queue.refuse_capture("a copy that waits for ordinary host memory")
    return queue
