"""A device's primary context, which PyTorch, CuPy and the runtime share."""

from __future__ import annotations

import threading
from contextlib import AbstractContextManager, nullcontext

from .. import driver as cu

_ALREADY_CURRENT = nullcontext()
_lock = threading.RLock()
_contexts: dict[int, Context] = {}


class Context:
    """Retained for as long as the process lives."""

    def __init__(self, ordinal: int) -> None:
        self.ordinal = ordinal
        # The devices whose memory its kernels may use.
        self.peers = {ordinal}
        self.handle = cu.cuDevicePrimaryCtxRetain(cu.cuDeviceGet(ordinal))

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
