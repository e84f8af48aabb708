"""The arrays that a handle reaches beside those that were set in it.

They were added to it one by one, as gates are to a circuit, or belong to one of its sources: a
handle that it was made from or given, as a circuit is to a sampler.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from typing import NamedTuple

from .._engine.calls.handle_state import HandleState, Kept

_KEY = ("reach",)


class Access(NamedTuple):
    """How a call declares a handle: as one that points to `const`, or that is itself `const`."""

    is_to_const: bool
    is_const: bool

    def writes(self, kept: Kept) -> bool:
        """Whether a kept array may be written. Only `const` in both calls rules that out.

        Either alone proves nothing: cuDSS takes even a solution's array as `const void *`, and in C
        a `const` handle does not protect what it points to.
        """
        return not self.is_to_const and (kept.is_output or not self.is_const)


class Reach:
    """A handle's added arrays and sources. The handle keeps this, so it ends with the handle."""

    def __init__(self) -> None:
        self.added: list[Kept] = []
        # The reference dies with the source, whose value a new handle may then have.
        self._sources: dict[int, tuple[weakref.ref[Reach], Access]] = {}

    def add_source(self, handle: int, reach: Reach, access: Access) -> None:
        self._sources = self.sources() | {handle: (weakref.ref(reach), access)}

    def sources(self) -> dict[int, tuple[weakref.ref[Reach], Access]]:
        return {handle: link for handle, link in self._sources.items() if link[0]()}


def reach_of(state: HandleState, handle: int) -> Reach:
    reach: Reach = state.kept.setdefault(handle, {}).setdefault(_KEY, Kept(Reach())).thing
    return reach


def reached_arrays(state: HandleState, handle: int, access: Access) -> Iterator[tuple[Kept, bool]]:
    """Each array that a handle reaches, and whether a call with that `access` may write it."""
    pending, seen = [(handle, access)], {(handle, access)}
    while pending:
        current, access = pending.pop()
        if not (entry := state.kept.get(current, {}).get(_KEY)):
            continue
        arrays = [
            *entry.thing.added,
            *(state.arrays(current).values() if current != handle else ()),
        ]
        yield from ((kept, access.writes(kept)) for kept in arrays)
        found = {(source, link[1]) for source, link in entry.thing.sources().items()} - seen
        seen |= found
        pending += found
