"""Graphs: work that is recorded once and launched many times."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from ... import driver as cu
from .. import checks
from ..backend import quick
from ..device import Device, context_for
from ..ordering import Work
from ..ordering.captures import Capture
from ..ordering.observing import GRAPH_LAUNCH
from ..ordering.streams import StreamLike
from ..resource import Owner
from ..shared import READ, Replay
from ..streams.capturing import capturing, lend_stream
from ..streams.stream import Callback, Stream
from . import conditions, nodes, steps
from .branches import Piece
from .executable import Executable, is_current
from .nodes import Node
from .template import Template


class Graph(Owner[cu.CUgraph]):
    """Work that is recorded once and launched many times.

    A graph belongs to one device, by default the current one. It keeps alive all that its work
    uses.
    """

    __slots__ = (
        "__weakref__",
        "_captures",
        "_context",
        "_earlier",
        "_editing",
        "_executable",
        "_replay",
        "_resource",
        "_template",
    )

    def __init__(self, device: Device | None = None) -> None:
        context = self._context = context_for(device)
        self._editing: AbstractContextManager[object] = threading.RLock()
        self._executable = Executable()
        # Any change resets this to None until the next launch.
        self._replay: Replay | None = None
        # The captures that are under way, by thread.
        self._captures: dict[int, conditions.OpenCapture] = {}
        # The templates that a capture replaced after their handles were given out.
        self._earlier: list[Template] = []
        with context.current():
            template = Template(context, cu.cuGraphCreate(0), self._executable.lock)
        self._template: Template | None = template
        self._resource = template.resource

    @property
    def handle(self) -> cu.CUgraph:
        """The `CUgraph`, for the bindings. It is valid for as long as this object is open.

        The next launch includes what was changed through the handle. A capture makes a new handle.
        """
        with self._editing:
            template = self._live_template()
            self._join_branches()
            template.expose()
            self._replay, self._executable.is_stale = None, True
            return template.handle

    @contextmanager
    def capture(self) -> Iterator[Stream]:
        """Record the graph's work in a `with` block, which gives the stream that captures it.

        In the block that stream is the current one, and its work is recorded, not run. Other
        streams join by waiting for it. Capturing again updates the graph, which is quick if only
        arguments changed. If the block raises, the graph stays as it was.
        """
        self._refuse_to_lose_nodes()
        context, thread = self._context, threading.get_ident()
        own, stream = lend_stream(context)
        with stream:
            capture = Capture(context, own._handle)
            state = self._captures[thread] = conditions.OpenCapture(capture, own)
            try:
                with capturing(stream._live(), capture) as outcome:
                    yield stream
                    if state.has_broken_body:
                        raise ValueError(
                            "a while_ or if_ of this capture ended in an error; capture it again"
                        )
            finally:
                self._captures.pop(thread, None)
            kept = [*capture.kept, *capture.ranges()]
            self._adopt(Template(context, outcome[0], self._executable.lock, kept))

    def while_(self, flag: Any, *, stream: StreamLike = None) -> AbstractContextManager[Stream]:
        """Within a capture, open a `with` block whose work repeats while `flag` is not zero.

        The block gives the stream for that work. The device reads the flag, an array of one
        element, before each round. `stream` is by default that of the innermost block.
        """
        return conditions.body_of(self._capture("while_"), self._context, True, flag, stream)

    def if_(self, flag: Any, *, stream: StreamLike = None) -> AbstractContextManager[Stream]:
        """As `while_`, for work that runs once or not at all."""
        return conditions.body_of(self._capture("if_"), self._context, False, flag, stream)

    def add(
        self, work: Any, /, *arguments: Any, after: Iterable[Node] | None = None, **options: Any
    ) -> Node:
        """Add a node that runs `after` the given nodes, by default after all the graph's work.

        The node also comes after any earlier node whose use of the same memory conflicts with its
        own.

        `work` is a configured kernel, a method that fills or copies, a function for the host to
        call, or another graph, which is copied.
        """
        with self._editing:
            template = self._live_template()
            if threading.get_ident() in self._captures:
                raise ValueError("the graph is capturing; add nodes once the capture has ended")
            pieces = None if after is None else self._pieces_of(after)
            if isinstance(work, Graph):
                if arguments or options or work is self:
                    raise TypeError("a child is another graph, and takes no arguments")
            else:
                make = steps.maker_for(work, self._context)
                made = make(arguments, options)
            self._replay = None
            self._executable.discard()
            with self._context.current():
                branches = template.prepare_to_add()
                earlier = template.ends() if pieces is None else [p.handles[-1] for p in pieces]
                if isinstance(work, Graph):
                    work._join_branches()
                    node = nodes.add_child(self, work._live_template(), earlier)
                else:
                    node = nodes.add_steps(self, make, made, earlier)
            node._piece.after = pieces
            branches.add(node._piece)
            template.note_added(node._piece.handles, earlier)
            return node

    @quick
    def launch(self, *, stream: StreamLike = None) -> None:
        """Queue the graph's work. It is ordered like a kernel that takes all of its arrays."""
        replay, context = self._replay, self._context
        if replay is None or not is_current(replay):
            self._prepare()
            self.launch(stream=stream)  # The second call may take the fast path in C.
            return
        with Work(context, stream, GRAPH_LAUNCH) as work:
            for package in replay.packages:
                work.borrow(package, None, READ, None)
            for partner in replay.partners:
                work.join(partner)
            for use in replay.uses:
                work.use_range(use.history, use.start, use.end, use.mode, None)
            work.refuse_capture("the launch of a graph")
            handle = work.begin()
            for thing in self._live_template().things() if replay.calls_back else ():
                if isinstance(thing, Callback):
                    thing.report_to(work.timeline)
            with work.calling_back() if replay.calls_back else nullcontext(), replay.lock:
                cu.cuGraphLaunch(replay.executable, handle)

    def write_dot(self, path: str | os.PathLike[str]) -> None:
        """Write the graph in Graphviz's language."""
        handle = self._live().handle
        if not isinstance(path, str | os.PathLike):
            raise TypeError(f"path must be a str or a pathlib.Path, not {type(path).__name__}")
        # The driver would not say why a file cannot be written.
        with open(path, "w"):
            pass
        cu.cuGraphDebugDotPrint(handle, path, cu.CU_GRAPH_DEBUG_DOT_FLAGS_KERNEL_NODE_PARAMS)

    def close(self) -> None:
        with self._editing:
            self._replay = self._template = None
            self._earlier.clear()
            self._executable.discard()
        super().close()

    def _live_template(self) -> Template:
        self._live()
        assert self._template is not None
        return self._template

    def _capture(self, method: str) -> conditions.OpenCapture:
        self._live()
        if threading.get_ident() not in self._captures:
            raise ValueError(f"{method} belongs inside `with graph.capture() as stream:`")
        return self._captures[threading.get_ident()]

    def _pieces_of(self, after: Any) -> list[Piece]:
        listed = (after,) if isinstance(after, Node) else checks.items("after", after)
        if any(checks.instance("each of after", node, Node)._graph is not self for node in listed):
            raise ValueError("after has a node of another graph")
        return list(dict.fromkeys(node._piece for node in listed))

    def _refuse_to_lose_nodes(self) -> None:
        if self._live_template().has_added_nodes:
            raise ValueError(
                "a capture would replace the nodes that were added; capture first, or capture "
                "into another Graph and add that"
            )

    def _join_branches(self) -> None:
        if self._live_template().join_branches():
            self._replay = None
            self._executable.discard()

    def _prepare(self) -> None:
        if threading.get_ident() in self._captures:
            raise ValueError("the graph is capturing; launch it once the capture has ended")
        with self._editing:
            if self._replay is not None:
                self._replay, self._executable.is_stale = None, True
            self._join_branches()
            self._replay = self._executable.replay_of(self._live_template())
            if self._replay is None:
                raise ValueError(
                    "the graph is empty; record work in `with graph.capture() as stream:`, or "
                    "add it, first"
                )

    def _adopt(self, template: Template) -> None:
        with self._editing:
            self._refuse_to_lose_nodes()
            earlier = self._live_template()
            # After a failure the next launch goes back to the earlier template.
            self._replay, self._executable.is_stale = None, True
            if (replay := self._executable.replay_of(template)) is None:
                raise ValueError("nothing was captured; queue the work inside the `with` block")
            self._replay, self._template, self._resource = replay, template, template.resource
            if earlier.is_exposed:
                earlier.let_go()
                self._earlier.append(earlier)
