"""Copies between host and device."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ... import driver as cu
from ..streams import sharing
from ..streams.work import StreamLike, StreamOwner, Work
from . import staging
from .allocation import Memory
from .cache import cache_of

if TYPE_CHECKING:
    from ..arrays.descriptor import Descriptor

HOST_COPY = "a copy that waits for ordinary host memory"


def host_size(host: Any, writable: bool) -> int:
    try:
        view = memoryview(host)
    except TypeError:
        raise TypeError(
            f"the other side must be a Buffer or an object with bytes, not {type(host).__name__}"
        ) from None
    if view.format == "O":
        raise TypeError("the other side holds Python objects, which a GPU cannot use")
    if not view.c_contiguous or (writable and view.readonly):
        raise ValueError(f"the host memory must be contiguous{' and writable' * writable}")
    return view.nbytes


def upload(target: Memory, host: Any, nbytes: int, stream: StreamLike, wait: bool = True) -> None:
    """With `wait`, it returns once the host memory may be changed."""
    allocation = target._live()
    with Work(stream, allocation.context) as work:
        if wait:
            work.refuse_capture(HOST_COPY)
        if not nbytes:
            return
        work.write(allocation)
        if not wait:
            _hold(work, host)
        elif staging.copy(work, True, host, allocation, target._word, nbytes):
            return
        if wait and stream is None and not work.context.default_queue.aside:
            # It may return before the data has landed.
            cu.cuMemcpyHtoD(target._word, host, nbytes)
            if allocation.uses.is_shared or allocation.uses.is_raw:
                work.wait()  # For the streams that we cannot make wait.
        else:
            _copy(work, wait, partial(cu.cuMemcpyHtoDAsync, target._word, host, nbytes))


def download(host: Any, source: Memory, nbytes: int, stream: StreamLike, wait: bool = True) -> None:
    """With `wait`, it returns once the data is in the host memory."""
    allocation = source._live()
    prepare_to_read(source, stream, wait)
    with Work(stream, allocation.context) as work:
        if not nbytes:
            return
        work.use(allocation)
        if not wait:
            _hold(work, host)
        elif staging.copy(work, False, host, allocation, source._word, nbytes):
            return
        if wait and stream is None and not work.context.default_queue.aside:
            number = work.queue.advance()
            cu.cuMemcpyDtoH(host, source._word, nbytes)
            work.has_run(number)
        else:
            _copy(work, wait, partial(cu.cuMemcpyDtoHAsync, host, source._word, nbytes))


def prepare_to_read(source: Memory | Descriptor[Any], stream: StreamLike, wait: bool) -> None:
    """A read to the host without `stream=` comes after all earlier work on the memory."""
    allocation = source._live()
    with Work(stream, allocation.context) as work:
        if wait:
            work.refuse_capture(HOST_COPY)
        if stream is None and wait:
            allocation.uses.wait_for_everyone(but=work.queue)
        elif stream is None:
            sharing.make_ready(allocation, work.handle)


def between(target: Memory, source: Memory, nbytes: int, stream: StreamLike) -> None:
    """Only queues the copy. The stream may be of either side's device."""
    written, read = target._live(), source._live()
    with Work(stream, None if isinstance(stream, StreamOwner) else written.context) as work:
        if not nbytes or target._word == source._word:
            return
        work.write(written)
        work.use(read)
        if stream is None:
            # Two devices' default streams do not wait for each other, but here they stand for one.
            work.follow(read.context.default_queue.default_stream, read.context.ordinal)
        address = source._word
        if abs(target._word - address) < nbytes:
            spare = cache_of(work.context).allocate(nbytes, stream)
            work.use(spare)
            address = int(spare.handle)
            cu.cuMemcpyAsync(address, source._word, nbytes, work.handle)
        cu.cuMemcpyAsync(target._word, address, nbytes, work.handle)


def require_pinned(name: str, host: Any) -> None:
    if not (isinstance(host, np.ndarray) and host.flags.c_contiguous):
        raise ValueError(f"with wait=False, {name} must be a NumPy array in C order")
    if host.size and not staging.is_pinned(host.ctypes.data, host.nbytes):
        raise ValueError(
            f"with wait=False, {name} must be in pinned memory; make it with Device.pinned, or "
            "use it inside `with Device.pin(array):`"
        )


def _hold(work: Work, host: Any) -> None:
    # A loop makes many short-lived views of one array.
    work.borrow(host.base if isinstance(host.base, np.ndarray) else host, None, None)


def _copy(work: Work, wait: bool, copy: Callable[[int], None]) -> None:
    if wait and (aside := work.context.default_queue.aside):
        work.wait()
        with work.context.current():
            try:
                copy(aside)
            finally:
                cu.cuStreamSynchronize(aside)
        return
    try:
        copy(work.handle)
        if wait:
            work.wait()
    except KeyboardInterrupt:
        if wait:
            work.wait()  # Or the host's memory could be freed under the transfer.
        raise
