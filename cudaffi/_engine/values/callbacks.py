"""Python callables behind C function pointers.

Each callback type has one trampoline. CUDA hands it a token in place of the user's data, and the
token finds the callable; so a call that comes after the callable's time is over finds nothing.
"""

from __future__ import annotations

import atexit
import itertools
import sys
import time
from _thread import start_new_thread
from weakref import WeakValueDictionary

from ..._dispatch.lock import lock
from ..._system import flag, system
from ..._system.c import ffi
from . import memory
from .codecs import Codec

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from ..._codegen.schema import CallbackPlan
    from ..scope import Scope

_EXIT_PATIENCE_SECONDS = 5.0
_SWEEP_SECONDS = 0.1

_tokens = itertools.count(1)
# The callable, its data, and whether it is forgotten once it has run.
_registry: dict[int, tuple[Callable[..., Any], Any, bool]] = {}
_queued: set[int] = set()
_trampolines: dict[tuple[Scope, str], Any] = {}
claims: WeakValueDictionary[int, Claim] = WeakValueDictionary()
_kept_by_graphs: dict[GraphLifetime, object] = {}


def register(
    function: Callable[..., Any], data: Any, once: bool = False, queued: bool = False
) -> int:
    token = next(_tokens)
    _registry[token] = (function, data, once)
    if queued:
        _queued.add(token)
    return token


def registered(token: int) -> tuple[Callable[..., Any], Any, bool] | None:
    return _registry.get(token)


def forget(token: int) -> None:
    _registry.pop(token, None)
    _queued.discard(token)


class Claim:
    """Keeps a token registered while it lives. `successors` took its place in a graph's copy."""

    def __init__(self, token: int) -> None:
        self.token = token
        self.successors: set[Claim] = set()
        self._registry = _registry
        claims[token] = self

    def __del__(self) -> None:
        self._registry.pop(self.token, None)


def trampoline(scope: Scope, plan: CallbackPlan) -> int:
    with lock:
        key = (scope, repr(plan))
        if key not in _trampolines:
            _trampolines[key] = c_function(scope, plan, None)
        return memory.address_of(_trampolines[key])


def is_trampoline(address: int) -> bool:
    return address in map(memory.address_of, list(_trampolines.values()))


def c_function(scope: Scope, plan: CallbackPlan, function: Callable[..., Any] | None) -> Any:
    """A C function that calls `function`, or else whatever its token names."""
    parameters = [(role, scope.codec(name)) for role, name in plan["parameters"]]
    result = None if plan["result"] == "void" else scope.codec(plan["result"])
    position = next((i for i, (role, _) in enumerate(parameters) if role == "userdata"), None)

    def call(*words: Any) -> Any:
        token = 0 if position is None else words[position]
        target, data, once = (
            _registry.get(token, (None, None, False))
            if function is None
            else (function, None, False)
        )
        try:
            values = (
                data if role == "userdata" else _argument(codec, word)
                for (role, codec), word in zip(parameters, words, strict=True)
            )
            answer = None if target is None else target(*values)
            return result and result.to_c(0 if answer is None else answer)
        finally:
            if once:
                forget(token)

    types = ", ".join(codec.ctype if role == "value" else "uint64_t" for role, codec in parameters)
    # CFFI reports an exception through sys.unraisablehook, and returns zero to C.
    return ffi.callback(f"{result.ctype if result else 'void'}({types})", call)


def _argument(codec: Codec, word: Any) -> Any:
    if codec.is_struct:
        return codec.load(word, None).__copy__() if word else None
    return codec.from_c(word)


class GraphLifetime:
    """Knows when a graph, its clones, its executables and their launches are all gone.

    CUDA announces that from a thread of its own, perhaps after Python has ended. So it only raises
    a flag, which is freed by the question that finds it raised.
    """

    def __init__(self, driver: Scope, graph: Any) -> None:
        self._flag = flag.create()
        flags = driver["CU_USER_OBJECT_NO_DESTRUCTOR_SYNC"]
        user_object = driver["cuUserObjectCreate"](
            memory.address_of(self._flag), memory.address_of(flag.RAISE), 1, flags
        )
        try:
            driver["cuGraphRetainUserObject"](graph, user_object, 1, 0)
        finally:
            driver["cuUserObjectRelease"](user_object, 1)

    def is_over(self) -> bool:
        if self._flag and flag.take(self._flag):
            self._flag = None
        return self._flag is None


def tie_to_graph(thing: object, driver: Scope, graph: Any) -> None:
    """Keeps an object alive until the graph, and all that was made from it, is gone."""
    lifetime = GraphLifetime(driver, graph)
    with lock:
        if not _kept_by_graphs:
            start_new_thread(_sweep, (driver,))
        _kept_by_graphs[lifetime] = thing


def _sweep(driver: Scope) -> None:
    """Releases what was tied to dead graphs. Its thread lasts as long as anything is tied."""
    # A finaliser which frees must spoil no capture.
    driver["cuThreadExchangeStreamCaptureMode"](driver["CU_STREAM_CAPTURE_MODE_RELAXED"])
    while True:
        time.sleep(_SWEEP_SECONDS)
        over = [lifetime for lifetime in _kept_by_graphs.copy() if lifetime.is_over()]
        with lock:
            dropped = [_kept_by_graphs.pop(lifetime) for lifetime in over]
            is_finished = not _kept_by_graphs
        dropped.clear()  # Their finalisers must not run under the lock.
        if is_finished:
            return


def has_uncaught_exception() -> bool:
    """Whether an exception is ending the program. One at an interactive prompt ends nothing."""
    error = getattr(sys, "last_value", None)
    # pytest sets it too, but only an uncaught one has passed through the program's first frame.
    frame = getattr(getattr(error, "__traceback__", None), "tb_frame", None)
    is_first = frame is not None and frame.f_globals.get("__name__") in ("__main__", "runpy")
    return is_first and not hasattr(sys, "ps1")


@atexit.register
def _let_queued_callbacks_run() -> None:
    """Waits briefly for queued callbacks, since one that runs after Python has ended crashes."""
    deadline = time.monotonic() + _EXIT_PATIENCE_SECONDS
    while _queued and time.monotonic() < deadline and not has_uncaught_exception():
        time.sleep(0.001)


system.register_at_fork(after_in_child=_queued.clear)
system.register_at_fork(after_in_child=_kept_by_graphs.clear)
