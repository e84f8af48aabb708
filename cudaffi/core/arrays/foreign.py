"""Other packages' GPU arrays, through DLPack or `__cuda_array_interface__`."""

from __future__ import annotations

from typing import Any

import numpy as np

from ... import driver as cu
from ..context import context_of, current_ordinal
from ..streams.queue import LEGACY, Queue, StreamLike, order, queue_for
from . import dlpack
from .dlpack import View

_NO_ORDERING = -1


def is_on_gpu(array: Any) -> bool:
    if hasattr(array, "__dlpack_device__"):
        return array.__dlpack_device__()[0] in (dlpack.CUDA, dlpack.CUDA_MANAGED)
    return hasattr(array, "__cuda_array_interface__")


def device_of(array: Any) -> int:
    if hasattr(array, "__dlpack_device__"):
        return int(array.__dlpack_device__()[1])
    interface = array.__cuda_array_interface__
    ordinal = current_ordinal()
    if 0 in interface["shape"]:
        return ordinal  # An empty array has no address to ask about.
    return int(
        cu.cuPointerGetAttribute(cu.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, interface["data"][0])
    )


def borrow(array: Any, stream: StreamLike) -> tuple[View, Queue]:
    if not is_on_gpu(array):
        raise TypeError(
            f"a {type(array).__name__} is no array on a GPU; Device.to_device copies a host "
            "array there"
        )
    queue = queue_for(stream, context_of(device_of(array)))
    with queue.context.current():
        return view_for(array, queue), queue


def view_for(array: Any, queue: Queue) -> View:
    """Work on the queue from now on comes after whatever the producer has queued for the array."""
    # An earlier moment cannot be waited for inside a capture; the graph's launch comes later
    # anyway.
    capturing = queue.recording() is not None
    # The protocols have no 0, and the legacy stream waits for a per-thread one and the reverse.
    stream = int(queue.handle or LEGACY)
    if hasattr(array, "__dlpack__"):
        try:
            return _through_dlpack(array, _NO_ORDERING if capturing else stream)
        except BufferError:
            # An array of records has no DLPack form, but may have the other.
            if not hasattr(array, "__cuda_array_interface__"):
                raise
    interface = array.__cuda_array_interface__
    if interface.get("mask") is not None:
        raise TypeError("an array with a mask is not supported")
    producer = interface.get("stream")
    if producer and producer != stream and not capturing:
        order(queue.context, cu.CUstream(producer), queue.handle)
    records = interface["typestr"][1] == "V" and "descr" in interface
    dtype = (
        np.lib.format.descr_to_dtype(interface["descr"])
        if records
        else np.dtype(interface["typestr"])
    )
    address, readonly = interface["data"]
    strides = interface.get("strides")
    return View(
        address or 0,
        tuple(interface["shape"]),
        strides and tuple(strides),
        dtype,
        bool(readonly),
        queue.context.ordinal,
        array,
    )


def _through_dlpack(array: Any, stream: int) -> View:
    if getattr(array, "requires_grad", False):
        array = array.detach()
    try:
        return dlpack.read(array.__dlpack__(stream=stream, max_version=(1, 0)))
    except TypeError:
        return dlpack.read(array.__dlpack__(stream=stream))
