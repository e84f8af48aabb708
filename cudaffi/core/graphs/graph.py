"""Graphs: work that is recorded once and launched many times."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ... import driver as cu
from ..._engine.launcher import captures
from ...errors import CudaError
from ..context import Context
from ..device import Device, context_for
from ..resource import Owner, Resource, make_way_for_releases, wait_for_releases
from ..streams.queue import Mark, StreamLike, add_mark, queue_for, tidy, wait_for_uses
from ..streams.stream import Stream


class Graph(Owner[cu.CUgraph]):
    """Work on one device, by default the current one. It keeps alive all that it captured."""

    __slots__ = (
        "__weakref__",
        "_context",
        "_executable",
        "_launches",
        "_lock",
        "_resource",
        "_used",
    )

    def __init__(self, device: Device | None = None) -> None:
        self._context = context_for(device)
        with self._context.current():
            self._resource = Resource(self._context, cu.cuGraphCreate(0), cu.cuGraphDestroy)
        self._executable: Resource[cu.CUgraphExec] | None = None
        # The marks of the memory that it uses, and of the streams that it was launched on.
        self._used: list[set[Mark | Context]] = []
        self._launches: set[Mark | Context] = set()
        # A postponed release runs on any thread, and the driver crashes if one destroys a graph
        # while another is at work on its executable.
        self._lock = threading.RLock()

    @contextmanager
    def capture(self) -> Iterator[Stream]:
        """Gives a stream whose work is recorded, not run. Others join by waiting for it.

        Capturing again updates the graph, which is quick if only arguments changed. If the block
        raises, the graph stays as it was.
        """
        self._live()
        make_way_for_releases()
        recording: list[Any] = []
        try:
            with Device(self._context.ordinal).create_stream(nonblocking=True) as stream:
                with _capturing(self._context, stream._live(), recording) as outcome:
                    yield stream
                self._adopt(outcome[0], recording)
        finally:
            tidy()

    def launch(self, *, stream: StreamLike = None) -> None:
        self._live()
        executable, queue = self._executable, queue_for(stream, self._context)
        if executable is None:
            raise ValueError(
                "the graph is empty; record work in `with graph.capture() as stream:` first"
            )
        queue.refuse_capture("the launch of a graph")
        if queue.mark is not None and queue.mark not in self._launches:
            for marks in (*self._used, self._launches):
                add_mark(marks, queue.mark)
        with self._context.current(), self._lock:
            cu.cuGraphLaunch(executable.handle, queue.handle)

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
        self._executable = None
        super().close()

    def _adopt(self, handle: cu.CUgraph, recording: list[Any]) -> None:
        context, lock = self._context, self._lock
        launches: set[Mark | Context] = set()

        def release(handle: cu.CUgraph) -> None:
            wait_for_uses(context, launches)
            with lock:
                cu.cuGraphDestroy(handle)

        def release_executable(executable: cu.CUgraphExec) -> None:
            with lock:
                cu.cuGraphExecDestroy(executable)

        resource = Resource(context, handle, release, recording)
        self._live()
        with context.current():
            if not cu.cuGraphGetNodes(handle):
                raise ValueError(
                    "nothing was captured; pass the stream that capture() gives as stream="
                )
            if not self._update(handle):
                self._executable = Resource(
                    context, cu.cuGraphInstantiate(handle, 0), release_executable
                )
        self._used, self._launches = (
            [marks for _, marks in recording if marks is not None],
            launches,
        )
        self._resource = resource

    def _update(self, handle: cu.CUgraph) -> bool:
        if self._executable is None:
            return False
        try:
            with self._lock:
                return bool(cu.cuGraphExecUpdate(self._executable.handle, handle))
        except CudaError as error:
            if error.code != cu.CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE:
                raise
            return False


@contextmanager
def _capturing(
    context: Context, stream: Resource[cu.CUstream], recording: list[Any]
) -> Iterator[list[cu.CUgraph]]:
    """Gives a list that holds the captured graph once the block has ended well."""
    outcome: list[cu.CUgraph] = []
    keys = [-id(recording)]  # Announces the capture before the driver has numbered it.
    captures[keys[0]] = recording
    try:
        wait_for_releases()
        with context.current():
            # Relaxed, so that this and other threads can go on allocating and compiling.
            cu.cuStreamBeginCapture(stream.handle, cu.CU_STREAM_CAPTURE_MODE_RELAXED)
        try:
            keys.append(cu.cuStreamGetCaptureInfo(stream.handle)[1])
            captures[keys[1]] = recording
            yield outcome
        except BaseException:
            _abandon(stream.handle)
            raise
        outcome.append(cu.cuStreamEndCapture(stream.handle))
    finally:
        for key in keys:
            del captures[key]


def _abandon(stream: cu.CUstream) -> None:
    try:
        cu.cuGraphDestroy(cu.cuStreamEndCapture(stream))
    except CudaError:
        pass  # The error that ruined the capture is already on its way.
