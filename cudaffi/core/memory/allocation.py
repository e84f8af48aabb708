"""What buffers and arrays share: an address within an allocation."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ... import driver as cu
from ..._engine.launcher import Token
from ..context import Context
from ..resource import Owner, Resource
from ..streams.queue import Mark, Queue, add_mark

if TYPE_CHECKING:
    from ..device import Device


class Allocation(Resource[cu.CUdeviceptr]):
    """`marks` notes the streams that used it. `origin` says where it came from, if that matters."""

    __slots__ = ("kind", "marks", "origin", "readonly")

    def __init__(
        self,
        context: Context,
        pointer: cu.CUdeviceptr,
        release: Callable[[cu.CUdeviceptr], object],
        *parents: object,
        kind: str = "device",
        origin: str | None = None,
        marks: set[Mark | Context] | None = None,
        readonly: bool = False,
    ) -> None:
        super().__init__(context, pointer, release, *parents)
        self.kind = kind
        self.origin = origin
        self.readonly = readonly
        self.marks = set() if marks is None else marks


class Memory(Token, Owner[cu.CUdeviceptr]):
    __slots__ = ("__weakref__", "_resource")

    def _attach(self, allocation: Allocation, address: int) -> None:
        self._resource = allocation
        self._word, self._context_word, self._marks = (
            address,
            int(allocation.context.handle),
            allocation.marks,
        )

    @property
    def handle(self) -> cu.CUdeviceptr:
        """The address, for the bindings. It is valid for as long as this object is open."""
        self._live()
        return cu.CUdeviceptr(self._word)

    @property
    def device(self) -> Device:
        return self._live().context.device

    def close(self) -> None:
        """Let go. The memory is freed once no view, graph or queued work needs it."""
        self._context_word = 0
        super().close()

    if TYPE_CHECKING:

        def _live(self) -> Allocation: ...

    def _require_writable(self) -> Allocation:
        allocation = self._live()
        if allocation.readonly:
            raise ValueError("the package that owns this memory has shared it as read-only")
        return allocation

    def _use_on(self, queue: Queue) -> int:
        """The address, for work that is about to be queued."""
        allocation = self._live()
        queue.uses(allocation, allocation.marks)
        if queue.mark is None and queue.context is not allocation.context:
            # Only its own device's default stream goes without saying.
            add_mark(allocation.marks, queue.context)
        return self._word


def nothing_to_free(_handle: Any) -> None:
    pass
