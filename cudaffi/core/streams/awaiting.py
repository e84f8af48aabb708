"""Waiting for the GPU in asyncio.

A herald is a stream that waits for the work and then calls back. On the user's own stream the
callback would hold up later work until it had the GIL.
"""

from __future__ import annotations

from collections.abc import Callable, Generator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from ... import driver as cu
from ..._engine.bare import fail
from .. import releases
from ..context import Context
from .work import Work

if TYPE_CHECKING:
    from asyncio import Future

    from .event import Event
    from .stream import Stream


def behind(
    source: Stream | Event, context: Context, make_wait: Callable[[int], object], in_order: bool
) -> Generator[Any, None, None]:
    """`make_wait(handle)` makes a stream wait for the source, whose waits may end `in_order`."""
    from asyncio import get_running_loop  # Late: few programs want it, and it is slow to import.

    outcome: Future[int] = get_running_loop().create_future()
    herald = source._herald
    if herald is None or not (in_order or herald.is_done()):
        herald = source._herald = context.device.create_stream(nonblocking=True)
    with Work(herald, None) as work, work.calling_back():
        make_wait(work.handle)
        # Unlike a host function, this is also called once a kernel has failed.
        cu.cuStreamAddCallback(work.handle, _announce, outcome, 0)
        work.occupy()
    if status := (yield from outcome):
        fail("cuStreamSynchronize", status)


def _announce(_stream: object, status: int, outcome: Future[int]) -> None:
    releases.this_thread.runs_callbacks = True
    with suppress(RuntimeError):  # The loop is closed.
        outcome.get_loop().call_soon_threadsafe(_settle, outcome, int(status))


def _settle(outcome: Future[int], status: int) -> None:
    if not outcome.cancelled():
        outcome.set_result(status)
