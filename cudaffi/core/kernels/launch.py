"""A launch made in Python: every kind of argument and geometry, and every error."""

from __future__ import annotations

import struct
from itertools import accumulate
from typing import Any

from ..._dispatch.dl import ffi
from ..._engine.bare import fail, functions
from ..._engine.convert import ARGUMENT_ERRORS
from ..context import Context, context_of, current_ordinal
from ..streams.work import StreamLike, StreamOwner, Work
from . import geometry
from .arguments import first_device, pack_address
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
    signature = function.signature
    values, memory, foreign = signature.pack(given, context)
    geometry.check_cluster(shape)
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
        queue_kernel(function, values, shape, work.handle)
        work.occupy()


def queue_kernel(function: Function, values: list[bytes], shape: Geometry, stream: int) -> None:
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
