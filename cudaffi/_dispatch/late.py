"""Modules that are imported on first use, and that a finaliser can still use as Python ends.

Finalisers run after Python has taken its import system apart. So whatever has not been imported by
then is imported just before, among the `atexit` handlers.
"""

from __future__ import annotations

import atexit
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_modules: list[LateModule] = []
_last_search_path: list[str] = []


class LateModule:
    def __init__(self, name: str) -> None:
        self._name = name
        self._module: Any = None
        _modules.append(self)

    def __getattr__(self, name: str) -> Any:
        value = self.__dict__[name] = getattr(self._load(), name)
        return value

    def _load(self) -> Any:
        self._module = self._module or __import__(self._name, fromlist=["__name__"])
        return self._module


def search_path() -> list[str]:
    """`sys.path`, which is None by the time of the finalisers."""
    return sys.path or _last_search_path


@atexit.register
def _prepare_for_finalisers() -> None:
    _last_search_path[:] = sys.path
    for module in _modules:
        try:
            module._load()
        except ImportError:
            pass  # The package was removed while it ran, which only a finaliser would notice.
    # Python empties modules newest first, and ours must outlast those whose objects call them.
    needed = sys.stdlib_module_names | {"cudaffi", "_cffi_backend"}
    for name in list(sys.modules):
        if name.partition(".")[0] not in needed:
            sys.modules[name] = sys.modules.pop(name)
