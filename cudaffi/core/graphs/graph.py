"""Graphs: work that is recorded once and launched many times."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import NamedTuple

from ... import driver as cu
from ..._engine.bases import quick
from ...errors import CudaError
from ..device import Device, context_for
from ..memory.allocation import Allocation
from ..memory.cache import Lease
from ..resource import H, Owner, Resource
from ..streams.captures import Recording, capturing
from ..streams.packages import Package, packages
from ..streams.stream import Stream
from ..streams.uses import Uses
from ..streams.work import StreamLike, Work


class _Replay(NamedTuple):
    """All that a launch needs. native/streams.c reads it by position."""

    word: int
    uses: tuple[Uses, ...]
    packages: tuple[Package, ...]
    acquire: Callable[[], object]
    release: Callable[[], object]
    executable: Resource[cu.CUgraphExec]
    graph: Resource[cu.CUgraph]
    calls_back: bool


class Graph(Owner[cu.CUgraph]):
    """Work on one device, by default the current one. It keeps alive all that it captured."""

    __slots__ = ("__weakref__", "_context", "_lock", "_replay", "_resource")

    def __init__(self, device: Device | None = None) -> None:
        self._context = context_for(device)
        with self._context.current():
            self._resource = Resource(self._context, cu.cuGraphCreate(0), cu.cuGraphDestroy)
        self._replay: _Replay | None = None
        # A release runs on any thread, and the driver crashes if one destroys a graph while
        # another is at work on its executable.
        self._lock = threading.RLock()

    @contextmanager
    def capture(self) -> Iterator[Stream]:
        """Gives a stream whose work is recorded, not run. Others join by waiting for it.

        Capturing again updates the graph, which is quick if only arguments changed. If the block
        raises, the graph stays as it was.
        """
        self._live()
        recording = Recording([], set(), is_ours=True)
        with self._context.device.create_stream(nonblocking=True) as stream:
            resource = stream._live()  # The block may close the stream.
            with capturing(self._context, int(resource.handle), recording) as outcome:
                yield stream
            self._adopt(outcome[0], recording.kept)

    @quick
    def launch(self, *, stream: StreamLike = None) -> None:
        """Queue the captured work, by the same rules as a kernel with the captured arrays."""
        self._live()
        replay, context = self._replay, self._context
        if replay is None:
            raise ValueError(
                "the graph is empty; record work in `with graph.capture() as stream:` first"
            )
        currents = [package.current_stream(context.ordinal) for package in replay.packages]
        with Work(stream, context, currents[0] if currents else None) as work:
            work.refuse_capture("the launch of a graph")
            work.warn_if_it_misses_a_capture("the graph")
            for uses in replay.uses:
                work.count_as_use(uses)
            for current in currents:
                work.follow(current, context.ordinal)
            work.stay_with_default_stream()
            with work.calling_back() if replay.calls_back else nullcontext(), self._lock:
                cu.cuGraphLaunch(replay.word, work.handle)

    def write_dot(self, path: str | os.PathLike[str]) -> None:
        """Write the graph in Graphviz's language."""
        handle = self.handle
        if not isinstance(path, str | os.PathLike):
            raise TypeError(f"path must be a str or a pathlib.Path, not {type(path).__name__}")
        # The driver would not say why a file cannot be written.
        with open(path, "w"):
            pass
        cu.cuGraphDebugDotPrint(handle, path, cu.CU_GRAPH_DEBUG_DOT_FLAGS_KERNEL_NODE_PARAMS)

    def close(self) -> None:
        self._replay = None
        super().close()

    def _adopt(self, handle: cu.CUgraph, kept: list[object]) -> None:
        context, lock, launches = self._context, self._lock, Uses(self._context)
        things = {id(thing): thing for thing in kept}.values()
        destroy = partial(_destroy, lock, cu.cuGraphDestroy)
        graph = Resource(context, handle, destroy, *things, after=launches)
        self._live()
        with context.current():
            if not cu.cuGraphGetNodes(handle):
                raise ValueError(
                    "nothing was captured; pass the stream that capture() gives as stream="
                )
            executable = self._updated(handle) or Resource(
                context,
                cu.cuGraphInstantiate(handle, 0),
                partial(_destroy, lock, cu.cuGraphExecDestroy),
            )
        touched = (
            thing.uses if isinstance(thing, Allocation | Lease) else thing for thing in things
        )
        uses = (launches, *(each for each in touched if isinstance(each, Uses)))
        owners = tuple(dict.fromkeys(filter(None, map(packages.of, things))))
        calls_back = any(thing is context.callback_gate for thing in things)
        self._replay = _Replay(
            int(executable.handle),
            uses,
            owners,
            lock.acquire,
            lock.release,
            executable,
            graph,
            calls_back,
        )
        self._resource = graph

    def _updated(self, handle: cu.CUgraph) -> Resource[cu.CUgraphExec] | None:
        """The present executable, if it could be made to run this graph."""
        if self._replay is None:
            return None
        executable = self._replay.executable
        try:
            with self._lock:
                return executable if cu.cuGraphExecUpdate(executable.handle, handle) else None
        except CudaError as error:
            if error.code != cu.CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE:
                raise
            return None


def _destroy(lock: AbstractContextManager[object], destroy: Callable[[H], None], handle: H) -> None:
    with lock:
        destroy(handle)
