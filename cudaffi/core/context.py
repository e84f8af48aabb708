"""A device's primary context, which PyTorch, CuPy and the runtime share."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pickle import UnpicklingError
from typing import TYPE_CHECKING, ClassVar

from .. import driver as cu
from ..errors import CudaError

if TYPE_CHECKING:
    from .device import Device

_ALREADY_CURRENT = nullcontext()
_lock = threading.RLock()
_contexts: dict[int, Context] = {}


class Context:
    """Retained for as long as the process lives."""

    # `Device` makes all the objects that refer back to it, so it puts itself here.
    device_class: ClassVar[Callable[[int], Device]]

    def __init__(self, ordinal: int) -> None:
        self.ordinal = ordinal
        # The devices whose memory its kernels may use.
        self.peers = {ordinal}
        self.handle = cu.cuDevicePrimaryCtxRetain(cu.cuDeviceGet(ordinal))

    @property
    def device(self) -> Device:
        return Context.device_class(self.ordinal)

    def current(self) -> AbstractContextManager[None]:
        """Makes it current for a `with` block. A thread that had no context keeps this one."""
        current = cu.cuCtxGetCurrent()
        if current == self.handle:
            return _ALREADY_CURRENT
        if current:
            return self
        cu.cuCtxSetCurrent(self.handle)
        return _ALREADY_CURRENT

    def __enter__(self) -> None:
        cu.cuCtxPushCurrent(self.handle)

    def __exit__(self, *_error: object) -> None:
        cu.cuCtxPopCurrent()


def context_of(ordinal: int) -> Context:
    if ordinal not in _contexts:
        with _lock:
            if ordinal not in _contexts:
                cu.cuInit(0)
                _contexts[ordinal] = Context(ordinal)
    return _contexts[ordinal]


def current_ordinal() -> int:
    """The device of this thread's context, or else the first."""
    if not _contexts:
        cu.cuInit(0)
    return cu.cuCtxGetDevice() if cu.cuCtxGetCurrent() else 0


def device_count() -> int:
    try:
        cu.cuInit(0)
    except CudaError as error:
        if error.code != cu.CUDA_ERROR_NO_DEVICE:
            raise
        return 0
    return cu.cuDeviceGetCount()


def uuid_of(ordinal: int) -> bytes:
    return cu.cuDeviceGetUuid(cu.cuDeviceGet(ordinal)).bytes


def stored_ordinal(uuid: bytes) -> int:
    """Processes may number their GPUs differently, so pickles name one by its UUID."""
    for ordinal in range(device_count()):
        if uuid_of(ordinal) == uuid:
            return ordinal
    raise UnpicklingError(
        "this came from a GPU that this process does not see; check CUDA_VISIBLE_DEVICES"
    )
