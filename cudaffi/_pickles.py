"""The stored form of structs. Pickles name `restore_struct`, so it stays here for good."""

from __future__ import annotations

from typing import Any

FORMAT = 1


def reduce_struct(library: str, name: str, content: bytes) -> tuple[Any, ...]:
    return restore_struct, (FORMAT, library, name, content)


def restore_struct(format_number: int, *stored: Any) -> Any:
    from pickle import UnpicklingError

    from ._engine.scope import default_scope

    if format_number != FORMAT:
        raise UnpicklingError(
            f"this struct was stored in format {format_number}; upgrade cudaffi to read it"
        )
    library, name, content = stored
    struct = default_scope(library)[name]()
    struct.buffer[:] = content
    return struct
