"""Tracks memory whose address the program has taken, so that launches recognise the address."""

from __future__ import annotations

import struct
import threading
import weakref
from bisect import bisect_right, insort
from collections.abc import Iterator
from operator import attrgetter
from typing import Any

from ..shared import UNORDERED, RawMemory, hooks, tables
from .history import Range, host

_MAX_REMEMBERED = 4096
_start_of = attrgetter("start")


class _Registry:
    """Allocations by address, held weakly. Dead entries go whenever the list has doubled."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._entries: list[RawMemory] = []
        self._room = 64

    def add(self, owner: Any, start: int, end: int) -> None:
        """Registers a range of addresses within `owner`, an allocation with a `history`."""
        known = tables.raw_memory.get(start) or self.find(start)
        if start == end or (known and known.owner() is owner and end <= known.end):
            return
        with self._lock:
            if len(self._entries) >= self._room:
                self._entries = [each for each in self._entries if each.owner() is not None]
                self._room = 2 * len(self._entries) + 64
            history = weakref.ref(owner.history)
            entry = RawMemory(start=start, end=end, owner=weakref.ref(owner), history=history)
            insort(self._entries, entry, key=_start_of)
            tables.raw_start = min(start, tables.raw_start)
            tables.raw_end = max(end, tables.raw_end)
            tables.raw_memory.clear()

    def find(self, address: int) -> RawMemory | None:
        with self._lock:
            if len(tables.raw_memory) >= _MAX_REMEMBERED:
                tables.raw_memory.clear()
            found = tables.raw_memory[address] = self._search(address)
            return found

    def _search(self, address: int) -> RawMemory | None:
        for index in reversed(range(bisect_right(self._entries, address, key=_start_of))):
            entry = self._entries[index]
            if (owner := entry.owner()) is None:
                del self._entries[index]
            elif address < entry.end:
                return entry
            elif not owner.history.is_shared:  # Only other packages' arrays lie within each other.
                break
        return None


def ranges_in(content: bytes, modes: bytes, waivers: int) -> Iterator[Range]:
    """The raw memory that a value points into. `modes` has a byte per 8 bytes of `content`."""
    for address, mode in zip(struct.unpack_from(f"{len(modes)}Q", content), modes, strict=True):
        entry = _registry.find(address) if tables.raw_start <= address < tables.raw_end else None
        if entry and (owner := entry.owner()) is not None:
            mode |= waivers & UNORDERED
            yield owner.history, entry.start, entry.end, mode, owner
            if owner.history.is_on_host:
                yield host, entry.start, entry.end, mode, None


_registry = _Registry()
register, hooks.raw_memory_at = _registry.add, _registry.find
