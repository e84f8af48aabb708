"""The few driver functions that the objects call without the binding's conversions and lifetimes.

Each returns its status, and `fail` turns a status into the binding's own error.
"""

from __future__ import annotations

import threading
from typing import Any, NoReturn

from .._engine import late
from .._engine.calls.call import Call
from .._engine.calls.function import find_plan
from .._engine.scope import default_scope
from .._system.c import ffi
from .backend import IS_COMPILED, native
from .shared import LEGACY, PER_THREAD, hooks

_PARAMETERS = {
    "cuCtxGetCurrent": "uint64_t *",
    "cuCtxPopCurrent": "uint64_t *",
    "cuCtxPushCurrent": "uint64_t",
    "cuCtxSetCurrent": "uint64_t",
    "cuEventCreate": "uint64_t *, unsigned",
    "cuEventDestroy": "uint64_t",
    "cuEventQuery": "uint64_t",
    "cuEventRecord": "uint64_t, uint64_t",
    "cuGraphAddHostNode": "uint64_t *, uint64_t, uint64_t *, size_t, char *",
    "cuGraphExecHostNodeSetParams": "uint64_t, uint64_t, char *",
    # Before 12.0 it has two outputs, and since then it ignores the second.
    "cuGraphExecUpdate": "uint64_t, uint64_t, uint64_t *, uint64_t *",
    "cuGraphGetNodes": "uint64_t, void *, uint64_t *",
    "cuGraphHostNodeSetParams": "uint64_t, char *",
    "cuLaunchKernel": f"uint64_t, {'unsigned, ' * 7} uint64_t, void *, void *",
    "cuLaunchKernelEx": "char *, uint64_t, void *, void *",
    "cuModuleLoadData": "uint64_t *, char *",
    "cuPointerGetAttributes": "unsigned, int *, void **, uint64_t",
    "cuStreamEndCapture": "uint64_t, uint64_t *",
    # Its revisions differ only in how many outputs follow, and each of those may be null.
    "cuStreamGetCaptureInfo": f"uint64_t, uint64_t *, uint64_t *, uint64_t *{', size_t' * 3}",
    "cuStreamIsCapturing": "uint64_t, int *",
    "cuStreamQuery": "uint64_t",
    "cuStreamWaitEvent": "uint64_t, uint64_t, unsigned",
    "cuTensorMapEncodeTiled": f"uint64_t, int, unsigned, uint64_t{', void *' * 4}{', int' * 4}",
    "cuThreadExchangeStreamCaptureMode": "int *",
}


class _Functions:
    def __getattr__(self, name: str) -> Any:
        if name not in _PARAMETERS:
            raise AttributeError(name)
        if not (found := address(name)):
            raise _unavailable(name)
        function = ffi.cast(f"int(*)({_PARAMETERS[name]})", found)
        setattr(self, name, function)
        return function


functions = _Functions()


def address(name: str) -> int:
    """The address of a driver function, or 0 if the driver lacks it."""
    scope = default_scope("driver")
    loaded = scope.loader.load()
    plan = find_plan(scope.catalog[name], loaded)
    return loaded.address(plan) if plan else 0


def default_stream() -> int:
    """What the handle 0 means to the binding."""
    return PER_THREAD if default_scope("driver").loader.load().per_thread_stream else LEGACY


def fail(name: str, status: int) -> NoReturn:
    scope = default_scope("driver")
    plan = find_plan(scope.catalog[name], scope.loader.load())
    if plan is None:
        raise _unavailable(name)
    call = Call(scope, name, plan)
    raise late.failure.failure(call, status, (None,) * len(call.inputs))


def connect() -> None:
    """Gives the objects' C the driver's functions. Until then its quick paths decline."""
    if IS_COMPILED:
        addresses = {name: address(name) for name in native.DRIVER_FUNCTIONS}
        native.install_driver(addresses, threading.main_thread().ident)


def _unavailable(name: str) -> Exception:
    scope = default_scope("driver")
    return scope.loader.load().unavailable(name, scope.catalog[name]["since"])


hooks.fail = fail
