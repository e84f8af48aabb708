"""What buffers and arrays share: an address within an allocation."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from ... import driver as cu
from ..._engine.bases import MemoryBase
from ..context import Context
from ..resource import Owner, Resource
from ..streams.uses import Uses

if TYPE_CHECKING:
    from ..device import Device


class Origin(NamedTuple):
    """Where memory came from, and what follows from that."""

    name: str
    kind: str = "device"
    # Whether IPC, and kernels on a device with peer access, can have it.
    is_sendable: bool = False
    reaches_peers: bool = True
    # Whether the driver's release waits for the whole context, or only the known uses come first.
    release_stalls: bool = True


DEVICE = Origin("device", is_sendable=True)
PINNED = Origin("pinned", kind="pinned")
MANAGED = Origin("managed", kind="managed")
GROWABLE = Origin("growable", reaches_peers=False)
POOL = Origin("pool", reaches_peers=False, release_stalls=False)
OTHER_PROCESS = Origin("another process's")
OTHER_PACKAGE = Origin("another package's", release_stalls=False)


class Allocation(Resource[cu.CUdeviceptr]):
    """Some memory, and its last uses."""

    __slots__ = ("origin", "readonly", "uses")

    def __init__(
        self,
        context: Context,
        pointer: cu.CUdeviceptr,
        nbytes: int,
        origin: Origin,
        release: Callable[[cu.CUdeviceptr], object] | None,
        *parents: object,
        uses: Uses | None = None,
        readonly: bool = False,
    ) -> None:
        self.origin = origin
        self.readonly = readonly
        self.uses = uses or Uses(context)
        if origin.release_stalls and release is not None:
            release = partial(_after_other_devices, self.uses, release)
            super().__init__(context, pointer, release, *parents, stalls=True, nbytes=nbytes)
        else:
            super().__init__(context, pointer, release, *parents, after=self.uses, nbytes=nbytes)


def _after_other_devices(
    uses: Uses, release: Callable[[cu.CUdeviceptr], object], pointer: cu.CUdeviceptr
) -> None:
    uses.wait_for_other_devices()
    release(pointer)


class Memory(MemoryBase, Owner[cu.CUdeviceptr]):
    __slots__ = ("__weakref__", "_resource")

    def _attach(self, allocation: Allocation, address: int) -> None:
        self._resource = allocation
        self._word, self._context_word = address, allocation.context.word
        self._uses = allocation.uses

    @property
    def handle(self) -> cu.CUdeviceptr:
        """The address, for the bindings. It is valid for as long as this object is open."""
        self._live().uses.is_raw = True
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
