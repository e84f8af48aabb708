"""CFFI's back end, without the package around it, which is slow to import."""

from __future__ import annotations

import _cffi_backend

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

backend: Any = _cffi_backend
# Knows C's own types only, so it serves every snapshot in both modes.
ffi = backend.FFI()
