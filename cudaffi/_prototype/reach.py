"""The arrays and streams that a handle reaches beside those that were set in it.

Arrays may be added to it one by one, as gates are to a circuit. It also reaches all that its
sources do. Those are the handles that it was made from or given, as a circuit is to a sampler.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from .._engine.calls.handle_state import HandleState, Kept

if TYPE_CHECKING:
    from .._engine.calls.handle_state import Key

_KEY = ("reach",)


class Access(NamedTuple):
    """What a call's declaration promises of a handle's arrays."""

    # The handle points to `const`.
    reads_all: bool
    # The handle is itself `const`, or the call only describes it.
    reads_inputs: bool

    def writes(self, kept: Kept) -> bool:
        """Whether a kept array may be written. Only `const` in both calls rules that out.

        Either alone proves nothing: cuDSS takes even a solution's array as `const void *`, and in C
        a `const` handle does not protect what it points to.
        """
        return not self.reads_all and (kept.is_output or not self.reads_inputs)


class Reach:
    """What one handle reaches. The handle keeps this, so it ends with the handle."""

    def __init__(self, handle: int) -> None:
        self.handle = handle
        self.added: dict[Key, Kept] = {}
        # The streams that it got without a `SetStream`. A list of streams is noted as 0.
        self.streams: set[int] = set()
        # A reference dies with its source, whose value a new handle may then have.
        self._sources: dict[Key, tuple[weakref.ref[Reach], Access]] = {}

    def add(self, kept: Kept) -> None:
        nbytes = kept.touched and kept.touched.extent.nbytes
        self.added[kept.address, nbytes, kept.is_output] = kept

    def set_source(self, key: Key, source: Reach, access: Access) -> None:
        self._sources[key] = weakref.ref(source), access

    def walk(self, access: Access) -> Iterator[tuple[Reach, Access]]:
        """Itself, and all its living sources and theirs, each with the access that it was given."""
        pending, seen = [(self, access)], {(self, access)}
        while pending:
            yield (last := pending.pop())
            for reference, given in last[0]._sources.copy().values():
                if (source := reference()) and (source, given) not in seen:
                    seen.add((source, given))
                    pending.append((source, given))


def make_reach(state: HandleState, handle: int) -> Reach:
    entry = state.kept.setdefault(handle, {}).setdefault(_KEY, Kept(Reach(handle)))
    reach: Reach = entry.thing
    return reach


def reached(state: HandleState, handle: int, access: Access) -> Iterator[tuple[Reach, Access]]:
    if entry := state.kept.get(handle, {}).get(_KEY):
        yield from entry.thing.walk(access)
