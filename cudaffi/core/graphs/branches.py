"""Rule 1 among the nodes that are added to a graph: branches that share memory get an edge."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from ... import driver as cu
from ..ordering.history import Range, modes_conflict


@dataclass(eq=False)
class Piece:
    """One call's nodes, which run one after another, or else the last nodes of the capture."""

    handles: list[cu.CUgraphNode] = field(default_factory=list)
    # The keys of what the template keeps for this piece. A range is its own key.
    kept: list[object] = field(default_factory=list)
    # The pieces that this one comes after, or None for all earlier pieces.
    after: list[Piece] | None = None


class Branches:
    def __init__(self, captured: Piece) -> None:
        self._pieces = [captured]
        self.has_any = False

    def add(self, piece: Piece) -> None:
        self._pieces.append(piece)
        self.has_any |= piece.after is not None

    def missing_edges(self) -> Iterator[tuple[cu.CUgraphNode, cu.CUgraphNode]]:
        """Yields the edges that rule 1 needs, as (earlier, later), and counts them as added."""
        # For each piece, a bit for itself and for each that it comes after.
        reach: dict[Piece, int] = {}
        users: dict[object, list[tuple[Piece, int, int, int]]] = defaultdict(list)
        for position, piece in enumerate(self._pieces):
            reach[piece] = 1 << position if piece.after is not None else (2 << position) - 1
            ranges: list[Range] = [key for key in piece.kept if type(key) is tuple]
            ranges += [(None, *each[1:]) for each in ranges if each[0] and each[0].is_shared]
            for earlier in piece.after or ():
                reach[piece] |= reach[earlier]
            for key, start, end, mode, _ in ranges if piece.after is not None else ():
                for other, other_start, other_end, other_mode in reversed(users[key]):
                    overlaps = other_start < end and start < other_end
                    if (
                        overlaps
                        and reach[other] & ~reach[piece]
                        and modes_conflict(other_mode, mode)
                    ):
                        lasts = other.handles if other is self._pieces[0] else other.handles[-1:]
                        yield from ((last, piece.handles[0]) for last in lasts)
                        piece.after = [*(piece.after or ()), other]
                        reach[piece] |= reach[other]
            for key, start, end, mode, _ in ranges:
                users[key].append((piece, start, end, mode))
