"""What the engine asks of whoever defines arrays and orders the work on them."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_loaders: list[Callable[[], Any]] = []
# The start and end of each allocation that holds several arrays.
slabs: dict[int, int] = {}


def is_within_slab(address: int) -> bool:
    return any(start < address < end for start, end in slabs.copy().items())


def install(load: Callable[[], Any]) -> None:
    """Installs a function that gives the module which lends arrays to calls.

    It runs when a call first has a GPU array. The engine uses that module's `Loan`, `WaitingLoan`,
    `hold`, `describe`, `is_unordered`, `watch` and `share_memory`.
    """
    _loaders.append(load)


class _Lending:
    def __getattr__(self, name: str) -> Any:
        value = getattr(_loaders[-1](), name)
        setattr(self, name, value)
        return value


lending = _Lending()
