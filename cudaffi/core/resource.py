"""Ownership. An object that users hold is an `Owner`; what CUDA holds for it is a `Resource`.

Children, views and graphs refer to the resource, so it is released when the last of them lets go,
and closing an owner never pulls memory from under them.
"""

from __future__ import annotations

import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any, Generic, Self, TypeVar

from .. import driver as cu
from .._engine.launcher import captures
from ..errors import CudaError, Error
from .context import Context

H = TypeVar("H")
_Release = tuple[Context, Callable[[Any], object], Any, tuple[object, ...]]


class _Thread(threading.local):
    # CUDA must not be called on the threads where it runs host callbacks.
    runs_callbacks = False


this_thread = _Thread()
# The garbage collector finalises a cycle in any order, so parents are held from outside it.
_parents: dict[int, list[Resource[Any]]] = {}
_postponed: deque[_Release] = deque()
_releasing: list[int] = []
_MAX_BACKLOG = 16
_PATIENCE_SECONDS = 1.0


class Resource(Generic[H]):
    """`release(handle)` runs once, in `context`, before any of `parents` is released."""

    __slots__ = ("__weakref__", "_process", "_release", "context", "handle", "parents")

    def __init__(
        self, context: Context, handle: H, release: Callable[[H], object], *parents: object
    ) -> None:
        self.context = context
        self.handle = handle
        self.parents = parents
        self._release = release
        self._process = os.getpid()
        if parents:
            _parents[id(self)] = [parent for parent in parents if isinstance(parent, Resource)]

    def __del__(self, _is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        # At exit the driver frees everything itself, and a forked child owns nothing.
        if not _is_finalizing() and self._process == os.getpid():
            _try_to_release((self.context, self._release, self.handle, self.parents))
            _parents.pop(id(self), None)


def _try_to_release(job: _Release) -> None:
    """Releasing waits for the GPU, which is forbidden in a callback and would ruin a capture."""
    thread = threading.get_ident()
    _releasing.append(thread)
    try:
        if captures or this_thread.runs_callbacks:
            _postponed.append(job)
            return
        context, release, handle, _ = job
        with context.current():
            release(handle)
    except Error as error:
        # Any other failure means that the context is lost, and everything in it with it.
        if isinstance(error, CudaError) and error.code == cu.CUDA_ERROR_NOT_PERMITTED:
            _postponed.append(job)
    finally:
        _releasing.remove(thread)


def release_postponed() -> None:
    for _ in range(0 if captures else len(_postponed)):
        try:
            job = _postponed.popleft()
        except IndexError:
            return
        _try_to_release(job)


def make_way_for_releases() -> None:
    """Before a capture: if those of several threads always overlapped, nothing would be freed."""
    # The wait is bounded because the open capture may be this thread's own, or waiting for it.
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while len(_postponed) > _MAX_BACKLOG and time.monotonic() < deadline:
        release_postponed()
        time.sleep(0.0005)


def wait_for_releases() -> None:
    """Once a capture is announced no release begins, and this waits for those that had."""
    while set(_releasing) - {threading.get_ident()}:
        time.sleep(0.0005)


def _forget_the_parents_work() -> None:
    _postponed.clear()
    _releasing.clear()


os.register_at_fork(after_in_child=_forget_the_parents_work)


class Owner(Generic[H]):
    __slots__ = ()
    _resource: Resource[H] | None

    @property
    def handle(self) -> H:
        """The raw handle, for the bindings. It is valid for as long as this object is open."""
        return self._live().handle

    def close(self) -> None:
        """Let go. CUDA's resource is freed once no child, graph or queued work needs it."""
        self._resource = None  # type: ignore[misc]

    def __enter__(self) -> Self:
        self._live()
        return self

    def __exit__(self, *_error: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError(f"a {type(self).__name__} belongs to this process and does not pickle")

    def _live(self) -> Resource[H]:
        resource = self._resource
        if resource is None:
            raise ValueError(f"this {type(self).__name__} is closed")
        return resource
