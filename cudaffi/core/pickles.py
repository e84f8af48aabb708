"""The stored forms of the objects. Pickles name `restore`, so it stays here for good."""

from __future__ import annotations

from collections.abc import Callable
from pickle import UnpicklingError
from typing import Any
from weakref import WeakValueDictionary

# 2 added pools' buffers, and the types, the variables and the log of object code. Each object is
# stored in the oldest format that holds it, so that as many releases as possible can read it.
FORMATS = (1, 2)

# For each kind, what makes the object from its stored parts. The kind's own module adds it.
restorers: dict[str, Callable[..., Any]] = {}
# By IPC handle: the driver refuses to open one in the process that made it.
exported: WeakValueDictionary[bytes, Any] = WeakValueDictionary()


def restore(format_number: int, kind: str, *stored: Any) -> Any:
    if format_number not in FORMATS or kind not in restorers:
        raise UnpicklingError(
            f"this {kind} was stored in format {format_number}; upgrade cudaffi to read it"
        )
    return restorers[kind](*stored)


def reduce(kind: str, *stored: Any, format_number: int = 1) -> tuple[Any, ...]:
    return restore, (format_number, kind, *stored)
