"""What the calls so far have shown about a library's handles, which are integers here."""

from __future__ import annotations

import functools
from _thread import RLock
from collections import defaultdict
from weakref import WeakValueDictionary

from .. import late
from ..backend import HAS_C_ENGINE
from .together import overlap, why_unwritable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from ..roles.device import Touched

    # The name under which a handle keeps something, and then the values that tell several apart.
    Key = tuple[object, ...]


class Kept:
    """A thing that a handle keeps, such as its stream.

    An array also has the address that the handle was given and, if it was checked, the elements
    that the library uses. If it `is_output`, a call that may write its handle's arrays writes it.
    A tensor has `watched`, by which each call tells autograd of its use.
    """

    def __init__(
        self,
        thing: Any,
        address: int | None = None,
        touched: Touched | None = None,
        is_output: bool = True,
        watched: object = None,
    ) -> None:
        self.thing, self.address, self.touched = thing, address, touched
        self.is_output, self.watched = is_output, watched

    def for_c(self) -> dict[str, Any]:
        """The fields of a `KeptArray` in engine.h, but for its key."""
        fields = {"array": self.thing, "address": self.address}
        fields |= {"watched": self.watched, "is_output": self.is_output}
        if touched := self.touched:
            fields |= {"start": touched.start, "end": touched.end}
            # C leaves a call that writes such an array to Python.
            fields["is_unwritable"] = bool(why_unwritable(touched))
        return fields


class Group:
    """A thread's calls that a library carries out only when the outermost group closes."""

    def __init__(self) -> None:
        self.depth = 0
        # Each call's stream, and its arrays with whether they are written.
        self.uses: list[tuple[int, list[tuple[Any, bool]]]] = []
        # Each of `waits` waits for a call and gives its status. `conclusions` run after a success.
        self.waits: list[Callable[[], int]] = []
        self.conclusions: list[Callable[[], None]] = []


class HandleState:
    def __init__(self) -> None:
        # For each fact of the rules' [notes], its value by handle.
        self.facts: dict[str, dict[int, int]] = defaultdict(dict)
        self.kept: dict[int, dict[Key, Kept]] = {}
        # For each handle that keeps arrays, the C engine's copy of `arrays(handle)`.
        self._kept_for_c: dict[int, object] = {}
        self._has_quick_path = False
        # Threads may share a handle, and none must store a copy that lacks another's array.
        self._keeping = RLock()
        # Each thread's open group.
        self.groups: dict[int, Group] = {}
        # For each handle that a living graph has captured, what the graphs keep in its place.
        self.captured: WeakValueDictionary[int, Any] = WeakValueDictionary()

    def noted(self, fact: str, handle: int) -> int:
        return self.facts[fact].get(handle, 0)

    def keep(self, handle: int, key: Key, entry: Kept) -> None:
        """Has a handle keep something, in place of what it kept under this key."""
        if not handle:
            return
        with self._keeping:
            self.kept.setdefault(handle, {})[key] = entry
            if self._has_quick_path:
                self._copy_for_c(handle)

    def kept_for_c(self) -> dict[int, object]:
        """The table that quick paths read. It is kept up only once one has asked for it.

        A prototype has none, and its handles may keep thousands of arrays.
        """
        with self._keeping:
            if HAS_C_ENGINE and not self._has_quick_path:
                for handle in list(self.kept):
                    self._copy_for_c(handle)
                self._has_quick_path = True
        return self._kept_for_c

    def _copy_for_c(self, handle: int) -> None:
        if arrays := self.arrays(handle):
            fields = tuple({"key": key, **array.for_c()} for key, array in arrays.items())
            self._kept_for_c[handle] = late.c_engine.KeptArrays(fields)
        else:
            self._kept_for_c.pop(handle, None)

    def arrays(self, handle: int) -> dict[Key, Kept]:
        """The arrays that calls with a handle use although they are not passed."""
        # Another thread may add to the original.
        kept = self.kept.get(handle, {}).copy()
        return {key: entry for key, entry in kept.items() if entry.address is not None}

    def note_overwritten(self, writer: int, workspace: Touched) -> None:
        """Sets the note `is_overwritten` of other handles that keep a part of this workspace.

        Only a handle that the rules have given that note needs its workspace to stay as it is.
        """
        notes = self.facts["is_overwritten"]
        for handle in notes.copy().keys() - {writer}:
            for kept in filter(None, (entry.touched for entry in self.arrays(handle).values())):
                if "purpose" in kept.parameter.slot and overlap(kept, workspace):
                    notes[handle] = 1

    def take(self, handle: int) -> tuple[dict[str, int], dict[Key, Kept]]:
        """Forgets a handle. Gives what `restore` needs."""
        self._kept_for_c.pop(handle, None)
        tables = list(self.facts.items())
        facts = {fact: table.pop(handle) for fact, table in tables if handle in table}
        return facts, self.kept.pop(handle, {})

    def restore(self, handle: int, facts: dict[str, int], kept: dict[Key, Kept]) -> None:
        for fact, value in facts.items():
            self.facts[fact][handle] = value
        for key, entry in kept.items():
            self.keep(handle, key, entry)


@functools.cache
def state_of(path: str) -> HandleState:
    """The handle state of a library file, which all bindings of that file share."""
    return HandleState()
