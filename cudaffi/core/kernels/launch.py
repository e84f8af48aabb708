"""A launch made in Python: every kind of argument and geometry, and every error."""

from __future__ import annotations

import struct
from itertools import accumulate
from typing import Any

from ..._dispatch.dl import ffi
from ..._engine import primitives
from ..._engine.bare import fail, functions
from ..._engine.bases import capturing_threads
from ..._engine.convert import ARGUMENT_ERRORS
from ..context import Context, context_of, current_ordinal
from ..streams.ordering import LEGACY
from ..streams.packages import packages
from ..streams.queue import Queue
from ..streams.work import StreamLike, StreamOwner, Work
from . import geometry
from .arguments import Arguments, first_device, pack_address
from .function import Function
from .geometry import Geometry

# CUlaunchConfig and CUlaunchAttribute, which are the same in every version.
_CONFIG = struct.Struct("7IQQI4x")
_ATTRIBUTE = struct.Struct("I4x3I52x")
_COOPERATIVE, _CLUSTER_DIMENSION = 2, 4


def choose_context(stream: StreamLike, given: tuple[Any, ...]) -> Context:
    if isinstance(stream, StreamOwner):
        return stream._live().context
    ordinal = first_device(given)
    return context_of(current_ordinal() if ordinal is None else ordinal)


def run(function: Function, context: Context, given: tuple[Any, ...], shape: Geometry) -> None:
    packed = function.signature.pack(given, context)
    if shape.cluster:
        geometry.check_cluster(shape)
    if not _run_plainly(function, context, packed, shape):
        _run_in_order(function, context, packed, shape)


def _run_plainly(function: Function, context: Context, packed: Arguments, shape: Geometry) -> bool:
    """ABI mode's quick path. It accepts a launch for which no other stream has to be ordered."""
    (values, memory, foreign), stream, home = packed, shape.stream, context.default_queue
    queue: Queue | None
    if stream is None:
        handle = foreign[0][1].stream if foreign else home.default_stream
        queue = home if handle == LEGACY else None
    elif isinstance(stream, StreamOwner) and not foreign:
        handle, queue = stream._word, stream._queue
    else:
        return False
    if not handle or capturing_threads or not context.is_current() or primitives.state_of(handle):
        return False
    for current in packages.current_streams(context.ordinal):
        if current != handle and current != LEGACY and primitives.state_of(current):
            return False
    for each in (uses := [value._uses for value in memory]):
        write = each.write
        is_ready = not write or write[0] is queue or write[1] <= write[0].finished
        if queue is None or not is_ready or (stream is None and each.is_shared):
            return False
    for position, array in foreign:
        address = array.stream == handle and array.ordinal == context.ordinal and array.address()
        if not address or (memory and handle != home.default_stream):
            return False
        values[position] = pack_address(address)
    try:
        _queue(function, values, shape, handle)
        if queue is not None:
            number = queue.newest_use = queue.now
            for each in uses:
                if each.latest.get(queue) != number:
                    each.note(queue, number)
    except BaseException:
        for each in uses:
            each.unnoted += 1
        raise
    return True


def _run_in_order(function: Function, context: Context, packed: Arguments, shape: Geometry) -> None:
    (values, memory, foreign), signature = packed, function.signature
    here = (array.stream for _, array in foreign if array.ordinal == context.ordinal)
    current = next(filter(None, here), None)
    with Work(shape.stream, context, current) as work:
        if work.recording is None:
            work.warn_if_it_misses_a_capture(signature.name)
        else:
            geometry.check_limits(signature.name, function.handle, context.ordinal, shape)
            work.keep(function.module)
        for value in memory:
            work.use(value._live())
        for position, array in foreign:
            try:
                values[position] = pack_address(array.address_for(work))
            except ARGUMENT_ERRORS as error:
                raise signature.reworded(error, position) from error.__cause__
        if current:
            work.stay_with_default_stream()
        _queue(function, values, shape, work.handle)
        work.occupy()


def _queue(function: Function, values: list[bytes], shape: Geometry, stream: int) -> None:
    try:
        frame = function.frames.pop()
    except IndexError:
        frame = _frame(values)
    frame[0][:] = b"".join(values)
    grid, block, shared, _, cluster, cooperative = shape
    if cluster or cooperative:
        name = "cuLaunchKernelEx"
        listed = [_ATTRIBUTE.pack(_CLUSTER_DIMENSION, *cluster)] if cluster else []
        listed += [_ATTRIBUTE.pack(_COOPERATIVE, 1, 0, 0)] * cooperative
        attributes = ffi.new("char[]", b"".join(listed))
        config = _CONFIG.pack(
            *grid, *block, shared, stream, int(ffi.cast("uintptr_t", attributes)), len(listed)
        )
        status = functions.cuLaunchKernelEx(config, function.word, frame[1], ffi.NULL)
    else:
        name = "cuLaunchKernel"
        status = functions.cuLaunchKernel(
            function.word, *grid, *block, shared, stream, frame[1], ffi.NULL
        )
    if function.signature.parameters is not None:
        function.frames.append(frame)
    if status:
        fail(name, status)


def _frame(values: list[bytes]) -> tuple[Any, Any]:
    """Room for the values, one after another, and a pointer to each."""
    *offsets, size = accumulate(map(len, values), initial=0)
    content = ffi.new("char[]", size)
    pointers = ffi.new("void *[]", [content + offset for offset in offsets])
    return ffi.buffer(content), pointers if values else ffi.NULL
