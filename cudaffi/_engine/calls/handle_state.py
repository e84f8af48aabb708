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

    # A thing that a handle keeps. An array also has the address that the handle was given, and,
    # if it was checked, the elements that the library uses.
    Kept = tuple[Any, int | None, Touched | None]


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
        # By handle and key, the arrays that calls with a handle use although they are not passed.
        self.arrays: dict[int, dict[object, Kept]] = {}
        # The same for C: those arrays, and last the bytes of a `KeptRange` for each.
        self.arrays_for_c: dict[int, tuple[Any, ...]] = {}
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
        if arrays := {key: entry for key, entry in kept.copy().items() if entry[1] is not None}:
            ranges = b"".join(_packed(address, touched) for _, address, touched in arrays.values())
            self.arrays[handle] = arrays
            self.arrays_for_c[handle] = *(array for array, _, _ in arrays.values()), ranges
        else:
            self._drop_arrays(handle)

    def kept_array(self, handle: int, key: object) -> Any:
        return self.arrays.get(handle, {}).get(key, (None,))[0]

    def end_use(self, handle: int, key: object) -> None:
        """Lets a kept array overlap others, as the library has finished with its content."""
        array, address, touched = self.kept.get(handle, {}).get(key, (None, None, None))
        if touched:
            self.keep(handle, key, (array, address, None))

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
        self.arrays.pop(handle, None)
        self.arrays_for_c.pop(handle, None)


def _packed(address: int | None, touched: Touched | None) -> bytes:
    used = (touched.start, touched.end, touched.is_output) if touched else (0, 0, False)
    return struct.pack("4Q", address, *used)


@functools.cache
def state_of(path: str) -> HandleState:
    """The handle state of a library file, which all bindings of that file share."""
    return HandleState()
