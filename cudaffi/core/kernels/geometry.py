"""A launch's grid, block and options."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from ... import driver as cu
from .. import checks
from ..streams.work import StreamLike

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


_OPTIONS = frozenset(Geometry._fields)


def dimensions(name: str, value: Any) -> _Triple:
    if type(value) is int and 0 < value <= _MAX_UNSIGNED:
        return value, 1, 1
    if type(value) is tuple and 0 < len(value) <= 3:
        x, y, z, *_ = *value, 1, 1
        if type(x) is type(y) is type(z) is int and 0 < min(value) <= max(value) <= _MAX_UNSIGNED:
            return x, y, z
    lengths = value if isinstance(value, Sequence) else (value,)
    if not 1 <= len(lengths) <= 3:
        raise ValueError(f"{name} must have one to three dimensions, not {len(lengths)}")
    x, y, z, *_ = (*(checks.whole_number(name, n, 1, _MAX_UNSIGNED) for n in lengths), 1, 1)
    return x, y, z


def shared_size(value: Any) -> int:
    return checks.whole_number("shared", value, 0, _MAX_UNSIGNED)


def parse(kernel: str, given: dict[str, Any]) -> Geometry:
    if not _OPTIONS.issuperset(given):
        raise TypeError(
            f"{kernel} takes its arguments by position, and a launch has no option "
            f"{min(given.keys() - _OPTIONS)!r}"
        )
    if "grid" not in given or "block" not in given:
        raise TypeError(f"a launch of {kernel} needs grid= and block=")
    cluster = given.get("cluster")
    fields = (
        dimensions("grid", given["grid"]),
        dimensions("block", given["block"]),
        shared_size(given["shared"]) if "shared" in given else 0,
        given.get("stream"),
        None if cluster is None else dimensions("cluster", cluster),
        bool(given.get("cooperative")),
    )
    return tuple.__new__(Geometry, fields)  # The class's own constructor costs as much again.


def fits_clusters(shape: Geometry) -> bool:
    return not any(n % size for n, size in zip(shape.grid, shape.cluster or (), strict=False))


def check_cluster(shape: Geometry) -> None:
    if not fits_clusters(shape):
        raise ValueError(f"the grid {shape.grid} must be a multiple of the cluster {shape.cluster}")


def check_limits(kernel: str, function: cu.CUfunction, ordinal: int, shape: Geometry) -> None:
    """For a launch that is to be captured: the driver's own refusal would spoil the capture."""

    def allowed(name: str) -> int:
        return cu.cuFuncGetAttribute(cu.CUfunction_attribute[f"CU_FUNC_ATTRIBUTE_{name}"], function)

    threads = math.prod(shape.block)
    limits = [
        ("threads in a block", threads, allowed("MAX_THREADS_PER_BLOCK")),
        ("threads along z", shape.block[2], 64),
        ("blocks along x", shape.grid[0], (1 << 31) - 1),
        ("blocks along y or z", max(shape.grid[1:]), 65535),
        ("bytes of shared memory", shape.shared, allowed("MAX_DYNAMIC_SHARED_SIZE_BYTES")),
    ]
    if shape.cluster:
        largest = 16 if allowed("NON_PORTABLE_CLUSTER_SIZE_ALLOWED") else 8
        limits.append(("blocks in a cluster", math.prod(shape.cluster), largest))
    if shape.cooperative and all(wanted <= most for _, wanted, most in limits):
        sms = cu.cuDeviceGetAttribute(cu.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, ordinal)
        each = cu.cuOccupancyMaxActiveBlocksPerMultiprocessor(function, threads, shape.shared)
        limits.append(("cooperating blocks", math.prod(shape.grid), sms * each))
    for what, wanted, most in limits:
        if wanted > most:
            raise ValueError(f"{kernel} can have at most {most} {what}, not {wanted}")
