"""A CUDA graph, and all that has to live for as long as it may be launched."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from functools import partial
from typing import SupportsInt

from ... import driver as cu
from ..._engine.scope import default_scope
from ..._engine.values import callbacks
from ..._system.c import ffi
from .. import releases
from ..bare import fail, functions
from ..context import Context
from ..memory.cache import Lease
from ..ordering.callback_gate import CallbackGate
from ..ordering.history import END_OF_MEMORY, History
from ..ordering.packages import Package
from ..resource import H, Resource
from ..shared import READ
from .branches import Branches, Piece

# This marker among the kept things says that the graph has conditional nodes.
HAS_CONDITIONS = object()
# These need not wait for the graph's launches: memory knows its own uses, and a module's release
# waits for everything. A tuple is a `Range`.
SAFE_TO_DROP = (Resource, Lease, CallbackGate, Package, tuple, str, type(None))


def key_of(thing: object) -> object:
    """Ranges are told apart by their values, and all else by its identity."""
    return thing if type(thing) is tuple else id(thing)


class Template:
    """A `CUgraph`, which keeps alive what its capture and each of its added nodes use."""

    def __init__(
        self,
        context: Context,
        handle: cu.CUgraph,
        lock: AbstractContextManager[object],
        captured: Iterable[object] = (),
    ) -> None:
        self.context, self.handle = context, handle
        # The launches that some kept thing has to outlive.
        self.launches = History(context)
        # The kept things by key, and how often the capture and the nodes use each.
        self._things = {key_of(thing): thing for thing in captured}
        self._counts = dict.fromkeys(self._things, 1)
        self.has_added_nodes = False
        self.branches: Branches | None = None
        destroy = partial(destroy_under, lock, cu.cuGraphDestroy)
        self.resource = Resource(context, handle, destroy, self._things, after=self.launches)
        # Whether the user has had the handle, and so may change the graph at any time.
        self.is_exposed = False
        # The added nodes that a dependent launch may overlap.
        self.launch_nodes: set[cu.CUgraphNode] = set()
        self._ends: dict[cu.CUgraphNode, None] | None = None
        # An exposed graph's number of nodes when `_ends` was last brought up to date.
        self._node_count = 0

    def things(self) -> list[object]:
        return list(self._things.values())

    def has(self, mark: object) -> bool:
        return id(mark) in self._things

    def keep(self, things: list[object]) -> tuple[list[object], bool]:
        """Counts one more use of each. Gives their keys, and whether any is new to the graph."""
        keys, new, counts = list(map(key_of, things)), [], self._counts
        for key, thing in zip(keys, things, strict=False):
            if count := counts.get(key):
                counts[key] = count + 1
            else:
                self._things[key], counts[key] = thing, 1
                new.append(thing)
        if new and self.is_exposed:
            self._tie_callbacks(new)
        return keys, bool(new)

    def release(self, keys: list[object]) -> bool:
        """The reverse of `keep`. Gives whether any has left the graph."""
        gone, counts = [], self._counts
        for key in keys:
            if count := counts.pop(key) - 1:
                counts[key] = count
            else:
                gone.append(self._things.pop(key))
        if gone:
            self._drop_after_launches(gone)
        return bool(gone)

    def expose(self) -> None:
        self.forget_ends()
        if not self.is_exposed:
            self._tie_callbacks(self.things())
            self.is_exposed = True

    def let_go(self) -> None:
        """Drops what a replaced graph keeps.

        It is never launched again, but its handle lives on.
        """
        things = self.things()
        self._things.clear()
        self._counts.clear()
        self._drop_after_launches(things)

    def ends(self) -> list[cu.CUgraphNode]:
        """The nodes that no other waits for."""
        if self._ends is None:
            awaited = set(cu.cuGraphGetEdges(self.handle)[0])
            nodes = cu.cuGraphGetNodes(self.handle)
            self._ends = dict.fromkeys(node for node in nodes if node not in awaited)
        return list(self._ends)

    def prepare_to_add(self) -> Branches:
        if self.is_exposed and self._node_count != (count := count_nodes(self.handle)):
            self._node_count = count
            self.forget_ends()  # The user has added nodes.
        if self.branches is None:
            self.branches = Branches(Piece(self.ends(), list(self._things)))
        return self.branches

    def join_branches(self) -> bool:
        """Adds the edges that rule 1 needs between branches, and returns whether there were any."""
        edges = (
            list(self.branches.missing_edges()) if self.branches and self.branches.has_any else []
        )
        if edges:
            with self.context.current():
                earlier, later = zip(*edges, strict=True)
                cu.cuGraphAddDependencies(self.handle, earlier, later, None)
            self.forget_ends()
        return bool(edges)

    def note_added(self, nodes: list[cu.CUgraphNode], after: list[cu.CUgraphNode]) -> None:
        self.has_added_nodes = True
        self._node_count += len(nodes)
        if self._ends is not None:
            for earlier in after:
                self._ends.pop(earlier, None)
            self._ends[nodes[-1]] = None

    def forget_ends(self) -> None:
        self._ends = None

    def _tie_callbacks(self, things: list[object]) -> None:
        """Ties callbacks to the CUDA graph, since the user's clones may outlive this object."""
        if claims := [thing for thing in things if isinstance(thing, callbacks.Claim)]:
            callbacks.tie_to_graph(claims, default_scope("driver"), self.handle)

    def _drop_after_launches(self, things: list[object]) -> None:
        pending = self.launches.pending()
        if pending and (held := [each for each in things if not isinstance(each, SAFE_TO_DROP)]):
            launches = History(self.context)
            for access in pending:
                launches.note(access.timeline, access.span, 0, END_OF_MEMORY, READ)
            releases.make_room(self.context)
            nbytes = sum(map(_nbytes_of, held))
            Resource(self.context, None, None, *held, after=launches, nbytes=nbytes)


def count_nodes(graph: SupportsInt) -> int:
    count = ffi.new("uint64_t *")
    if status := functions.cuGraphGetNodes(int(graph), ffi.NULL, count):
        fail("cuGraphGetNodes", status)
    return int(count[0])


def _nbytes_of(thing: object) -> int:
    """The size of an array or storage: PyTorch's has a method `nbytes`, and CuPy's a `size`."""
    nbytes = getattr(thing, "nbytes", None) or getattr(thing, "size", 0)
    return int(nbytes() if callable(nbytes) else nbytes)


def destroy_under(
    lock: AbstractContextManager[object], destroy: Callable[[H], None], handle: H
) -> None:
    with lock:
        destroy(handle)
