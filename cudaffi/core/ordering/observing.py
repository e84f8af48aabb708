"""Lets a thread observe each of its own operations just before the operation is queued."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

from ..shared import MemoryFields, tables

if TYPE_CHECKING:
    from ..context import Context
    from ..kernels.image import Module, Provenance
    from .captures import Capture
    from .packages import Package

# The `what` of a graph's launch, which native/shared.c spells too.
GRAPH_LAUNCH = "the graph"


class Observed(NamedTuple):
    """An operation that has passed its checks and has its stream. Each use ends in its mode."""

    context: Context
    stream: int
    capture: Capture | None
    # A kernel's name, or such words as "this copy". A call of a library may have neither.
    what: str | None
    # Whether it is a copy or a fill.
    is_set_up: bool
    # The kernel's module. A host function has only its provenance.
    module: Module | Provenance | None
    # Our own memory. Memory that is known only by its addresses comes as (owner, start, end).
    memories: list[tuple[MemoryFields | tuple[object, int, int], int]]
    # Other packages' arrays, or their storages.
    arrays: list[tuple[Package | None, Any, int]]


def is_observed() -> bool:
    return threading.get_ident() in tables.observers


@contextmanager
def observing(observer: Callable[[Observed], None] | None) -> Iterator[None]:
    """Replaces this thread's observer for a `with` block. None turns observing off.

    An observer may queue work, which it is not told of. If it raises, the operation is not queued.
    """

    def tell(*facts: Any) -> None:
        assert observer is not None
        with observing(None):
            observer(Observed(*facts))

    thread = threading.get_ident()
    outer = tables.observers.get(thread)
    try:
        _install(thread, tell if observer else None)
        yield
    finally:
        _install(thread, outer)


def _install(thread: int, tell: Callable[..., None] | None) -> None:
    if tell is None:
        tables.observers.pop(thread, None)
    else:
        tables.observers[thread] = tell
