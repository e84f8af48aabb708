"""The base types of handles and structs. They are the same in both modes of one install."""

from __future__ import annotations

__all__ = ["HAS_C_ENGINE", "Block", "Handle", "foreign_types", "make_handle_type"]

try:
    from ._native import Block, Handle, foreign_types, make_handle_type

    HAS_C_ENGINE = True
except ModuleNotFoundError:
    from .pure import Block, Handle, foreign_types, make_handle_type

    HAS_C_ENGINE = False
