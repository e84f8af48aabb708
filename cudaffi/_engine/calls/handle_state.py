"""What the calls so far have shown about a library's handles, which are integers here."""

from __future__ import annotations

import functools
import struct
from collections import defaultdict
from weakref import WeakValueDictionary

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from ..roles.device import Touched

    # A thing that a handle keeps, whether it is an array, and its elements if they were checked.
    Kept = tuple[Any, bool, Touched | None]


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
        # The arrays that calls with a handle use, although they are not passed. C reads this.
        self.arrays: dict[int, tuple[Any, ...]] = {}
        # Those that were checked, and the same as an array of engine.h's `KeptRange`.
        self.checked: dict[int, list[Touched]] = {}
        self.ranges: dict[int, bytes] = {}
        # Each thread's open group.
        self.groups: dict[int, Group] = {}
        # For each handle that a living graph has captured, what the graphs keep in its place.
        self.captured: WeakValueDictionary[int, Any] = WeakValueDictionary()
        # All that is kept, by handle and key. C reads this too.
        self.kept: dict[int, dict[object, Kept]] = {}

    def noted(self, fact: str, handle: int) -> int:
        return self.facts[fact].get(handle, 0)

    def keep(self, handle: int, key: object, entry: Kept) -> None:
        """Has a handle keep something, in place of what it kept under this key."""
        if not handle:
            return
        kept = self.kept.setdefault(handle, {})
        kept[key] = entry
        entries = list(kept.values())
        if arrays := tuple(array for array, is_array, _ in entries if is_array):
            self.checked[handle] = checked = [touched for _, _, touched in entries if touched]
            self.ranges[handle] = b"".join(
                struct.pack("4Q", t.start, t.end, t.is_output, t.is_workspace) for t in checked
            )
            self.arrays[handle] = arrays
        else:
            self._drop_arrays(handle)

    def kept_array(self, handle: int, key: object) -> Any:
        thing, is_array, _ = self.kept.get(handle, {}).get(key, (None, False, None))
        return thing if is_array else None

    def take(self, handle: int) -> tuple[dict[str, int], dict[object, Kept]]:
        """Forget a handle. Gives what `restore` needs."""
        self._drop_arrays(handle)
        tables = list(self.facts.items())
        facts = {fact: table.pop(handle) for fact, table in tables if handle in table}
        return facts, self.kept.pop(handle, {})

    def restore(self, handle: int, facts: dict[str, int], kept: dict[object, Kept]) -> None:
        for fact, value in facts.items():
            self.facts[fact][handle] = value
        for key, entry in kept.items():
            self.keep(handle, key, entry)

    def _drop_arrays(self, handle: int) -> None:
        for table in self.arrays, self.checked, self.ranges:
            table.pop(handle, None)


@functools.cache
def state_of(path: str) -> HandleState:
    """The handle state of a library file, which all bindings of that file share."""
    return HandleState()
