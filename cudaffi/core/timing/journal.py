"""What one call of a function writes and launches, noted as each of its operations begins."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from typing import Any

from ..arrays.array import DeviceArray
from ..arrays.copies import overlap
from ..arrays.texture import Surface
from ..context import Context
from ..kernels.image import Module, Provenance
from ..ordering.observing import GRAPH_LAUNCH, Observed
from ..shared import WRITE
from . import backups
from .backups import Array, Backup, Place
from .stopwatch import Call

# Some memory, and the name of an operation that writes it.
Write = tuple[Place, str | None]


class CannotTry(BaseException):
    """The function does what no trial can undo. That ends the tuning, and not just a candidate."""


class Journal(Call):
    """A call's record, with a backup of each written array that `saved` does not cover.

    A first call may set up what later ones only use, such as a table. So a second call, given the
    `earlier` journal, undoes just those of its writes that it is about to make again.
    """

    def __init__(
        self, saved: list[Array], contexts: set[Context], earlier: Journal | None = None
    ) -> None:
        super().__init__()
        self.entries: dict[Write, Backup] = {}
        self.variables: set[Place] = set()
        self._saved, self._contexts, self._earlier = saved, contexts, earlier
        self._provenances: dict[int, Provenance] = {}
        self._used: dict[Place, DeviceArray] = {}
        self._set_up: set[Write] = set()

    def note(self, operation: Observed) -> None:
        if operation.capture is not None or operation.what == GRAPH_LAUNCH:
            raise CannotTry("captures or launches a graph")
        super().note(operation)
        self._contexts.add(operation.context)
        if (code := operation.module) is not None:
            provenance = code.provenance if isinstance(code, Module) else code
            self._provenances[id(provenance)] = provenance
        used = list(self._arrays_of(operation))
        for array, mode in used:
            if mode & WRITE and not any(backups.covers(each, array) for each in self._saved):
                self._back_up(array, operation)
        self._used |= {backups.place_of(array): array for array, _ in used}

    def to_undo(self) -> list[Backup]:
        """The backups that undo a call which was cut short, in the order of its writes.

        A fill or copy that was the first use of some memory stays. Either the next call makes it
        again, or it has set up what the next call counts on.
        """
        return [backup for write, backup in self.entries.items() if write not in self._set_up]

    def code(self) -> str:
        """A digest of all code that the call has launched, and of its sources."""
        digest = hashlib.sha256()
        for provenance in self._provenances.values():
            digest.update(provenance.code)
            digest.update(ascii(list(provenance.sources.values())).encode())
        return digest.hexdigest()

    def _back_up(self, array: DeviceArray, operation: Observed) -> None:
        if (write := (backups.place_of(array), operation.what)) in self.entries:
            return
        self._contexts.add(array._live().context)
        backups.settle(self._contexts)
        if self._earlier and (undone := self._earlier.entries.get(write)):
            undone.restore()
        self.entries[write] = Backup(array)
        backups.settle(self._contexts)
        if operation.is_set_up and not any(overlap(array, u) for u in self._used.values()):
            self._set_up.add(write)

    def _arrays_of(self, operation: Observed) -> Iterator[tuple[DeviceArray, int]]:
        found: list[tuple[Any, int]] = []
        for memory, mode in operation.memories:
            if isinstance(memory, Surface):
                raise CannotTry("writes a surface")
            if isinstance(memory, tuple):
                found.append((backups.alias_of_range(*memory), mode))
            else:
                found.append((backups.alias_of(memory), mode))
        for package, array, mode in operation.arrays:
            alias = backups.alias_of(array)
            if alias is None and mode & WRITE and not hasattr(array, "shape"):
                alias = backups.alias_of_storage(operation.context, package, array)
            found.append((alias, mode))
        if isinstance(operation.module, Module):
            for variable in backups.variables_of(operation.module):
                self.variables.add(backups.place_of(variable))
                found.append((variable, WRITE))
        return ((array, mode) for array, mode in found if isinstance(array, DeviceArray))
