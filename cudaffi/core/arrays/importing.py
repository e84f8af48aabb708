"""Other packages' arrays as ours."""

from __future__ import annotations

import math
from typing import Any

from ... import driver as cu
from ..._engine.convert import reworded
from .. import releases
from ..context import context_of
from ..memory.allocation import OTHER_PACKAGE, Allocation
from ..streams import sharing
from ..streams.work import StreamLike, Work, resolve
from . import foreign
from .array import DeviceArray
from .layout import check_dtype


def asarray(array: Any, *, stream: StreamLike = None) -> DeviceArray:
    """Another package's GPU array without a copy, ready for work that is queued on `stream`.

    It comes through DLPack or `__cuda_array_interface__`, and stays alive while it is in use.
    """
    if isinstance(array, DeviceArray):
        own = array._live()
        sharing.make_ready(own, resolve(stream, own.context)[1])
        return array
    try:
        source = foreign.recognise(array)
    except ValueError as error:
        raise reworded(error, "the array") from None
    if source is None:
        raise TypeError(
            f"a {type(array).__name__} is not an array on a GPU; Device.to_device copies a host "
            "array there"
        )
    context = context_of(source.ordinal)
    releases.make_room(context)
    with Work(stream, context, source.stream if source.is_capturing() else None) as work:
        view = source.view_for(work)
        work.lead_nobody()
    if view.dtype is None:
        raise TypeError(
            "NumPy has no such dtype; install ml_dtypes for bfloat16 and float8, or view the "
            "array as integers"
        )
    nbytes = math.prod(view.shape) * check_dtype(view.dtype).itemsize
    allocation = Allocation(
        context,
        cu.CUdeviceptr(view.address),
        nbytes,
        OTHER_PACKAGE,
        None,
        view.owner,
        readonly=view.readonly,
    )
    allocation.uses.is_shared = True
    return DeviceArray._over(allocation, view)
