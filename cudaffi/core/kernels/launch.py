"""A launch made in Python: every kind of argument and geometry, and every error."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from ... import driver as cu
from ..._engine.launcher import (
    ARGUMENT_ERRORS,
    REAL,
    Parameter,
    is_plain_value,
    reworded,
    sized_argument,
)
from .. import checks
from ..arrays import foreign
from ..context import context_of
from ..memory.allocation import Memory
from ..streams.queue import Queue, StreamLike, queue_for
from ..streams.stream import Stream

Dimensions: TypeAlias = "int | Sequence[int]"
_Triple = tuple[int, int, int]
_MAX_UNSIGNED = (1 << 32) - 1


class Geometry(NamedTuple):
    grid: _Triple
    block: _Triple
    shared: int
    stream: StreamLike
    cluster: _Triple | None
    cooperative: bool


def dimensions(name: str, value: Any) -> _Triple:
    lengths = value if isinstance(value, Sequence) else (value,)
    if not 1 <= len(lengths) <= 3:
        raise ValueError(f"{name} must have one to three dimensions, not {len(lengths)}")
    x, y, z, *_ = (*(checks.whole_number(name, n, 1, _MAX_UNSIGNED) for n in lengths), 1, 1)
    return x, y, z


def shared_size(value: Any) -> int:
    return checks.whole_number("shared", value, 0, _MAX_UNSIGNED)


def geometry(kernel: str, /, **given: Any) -> Geometry:
    if wrong := given.keys() - set(Geometry._fields):
        raise TypeError(
            f"{kernel} takes its arguments by position, and a launch has no option {min(wrong)!r}"
        )
    if "grid" not in given or "block" not in given:
        raise TypeError(f"a launch of {kernel} needs grid= and block=")
    cluster = given.get("cluster")
    return Geometry(
        dimensions("grid", given["grid"]),
        dimensions("block", given["block"]),
        shared_size(given.get("shared", 0)),
        given.get("stream"),
        None if cluster is None else dimensions("cluster", cluster),
        bool(given.get("cooperative")),
    )


def choose_queue(stream: StreamLike, arguments: tuple[Any, ...]) -> Queue:
    if not isinstance(stream, Stream):
        for value in arguments:
            if isinstance(value, Memory):
                if value._resource is not None:
                    return queue_for(stream, value._resource.context)
            elif not is_plain_value(value) and foreign.is_on_gpu(value):
                return queue_for(stream, context_of(foreign.device_of(value)))
    return queue_for(stream, None)


def run(
    name: str,
    function: cu.CUfunction,
    parameters: tuple[Parameter, ...] | None,
    arguments: tuple[Any, ...],
    shape: Geometry,
    queue: Queue,
) -> None:
    if parameters is not None and len(arguments) != len(parameters):
        raise TypeError(
            f"{name} takes {len(parameters)} arguments, but {len(arguments)} were given"
        )
    values: list[Any] = []
    borrowed: list[Any] = []
    for position, value in enumerate(arguments):
        try:
            values.append(
                _convert(parameters[position] if parameters else None, value, queue, borrowed)
            )
        except ARGUMENT_ERRORS as error:
            raise reworded(error, f"argument {position + 1} of {name}") from error.__cause__
    if shape.cluster or shape.cooperative:
        config = cu.CUlaunchConfig(
            *shape.grid, *shape.block, shape.shared, queue.handle, _attributes(shape)
        )
        cu.cuLaunchKernelEx(config, function, values, None)
    else:
        cu.cuLaunchKernel(
            function, *shape.grid, *shape.block, shape.shared, queue.handle, values, None
        )
    if borrowed:
        queue.keep_until_done(borrowed)


def _convert(parameter: Parameter | None, value: Any, queue: Queue, borrowed: list[Any]) -> Any:
    if not isinstance(value, Memory):
        if is_plain_value(value):
            return sized_argument(parameter, value)
        if not foreign.is_on_gpu(value):
            cure = (
                "copy it with Device.to_device"
                if hasattr(value, "__len__")
                else "pass a number, a struct or a GPU array"
            )
            raise TypeError(f"is a {type(value).__name__} on the host; {cure}")
    if parameter is not None and (parameter[0] == REAL or parameter[1] != 8):
        raise TypeError(f"is an array, but the kernel takes a value of {parameter[1]} bytes there")
    if not isinstance(value, Memory):
        _check_device(foreign.device_of(value), queue)
        view = foreign.view_for(value, queue)
        borrowed.append(view.owner)
        return cu.CUdeviceptr(view.address)
    if value._resource is None:
        raise ValueError(f"is a closed {type(value).__name__}")
    allocation = value._live()
    if allocation.kind == "device" and allocation.context is not queue.context:
        if allocation.origin in ("pool", "growable"):
            # Peer access covers neither, and the fault would ruin the context.
            raise ValueError(
                f"is {allocation.origin} memory of device {allocation.context.ordinal}, which "
                f"kernels on device {queue.context.ordinal} cannot use; copy it there"
            )
        _check_device(allocation.context.ordinal, queue)
    return cu.CUdeviceptr(value._use_on(queue))


def _check_device(ordinal: int, queue: Queue) -> None:
    if ordinal not in queue.context.peers:
        raise ValueError(
            f"is on device {ordinal}, but the launch is on device {queue.context.ordinal}; copy "
            "it there, or call Device.enable_access"
        )


def _attributes(shape: Geometry) -> list[cu.CUlaunchAttribute]:
    attributes = []
    if shape.cluster:
        if any(blocks % size for blocks, size in zip(shape.grid, shape.cluster, strict=True)):
            raise ValueError(
                f"the grid {shape.grid} must be a multiple of the cluster {shape.cluster}"
            )
        attributes.append(cu.CUlaunchAttribute(id=cu.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION))
        attributes[-1].value.clusterDim = shape.cluster
    if shape.cooperative:
        attributes.append(cu.CUlaunchAttribute(id=cu.CU_LAUNCH_ATTRIBUTE_COOPERATIVE))
        attributes[-1].value.cooperative = 1
    return attributes
