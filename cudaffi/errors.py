"""cudaffi's exceptions and warnings. A wrong argument raises one of Python's own instead."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from packaging.version import Version

__all__ = [
    "CompileError",
    "CompileWarning",
    "ConfigurationError",
    "CudaError",
    "Error",
    "LibraryNotFoundError",
    "OutOfMemoryError",
    "SymbolUnavailableError",
    "UsageWarning",
]


class Error(Exception):
    """The base of cudaffi's errors."""

    def __init__(self, message: str, **facts: Any) -> None:
        super().__init__(message)
        # Python pickles an exception as its arguments and its attributes, so this round-trips.
        self.__dict__.update(facts)


class ConfigurationError(Error, ValueError):
    """A `CUDAFFI_*` variable, or the matching argument of `load`, has a value that cannot work."""


class ArchiveError(Error, ImportError):
    """cudaffi is inside a zip file. Its import fails, so a program catches `ImportError`."""


class LibraryNotFoundError(Error):
    """No usable copy of `library` was found. `searched` lists the places."""

    library: str
    searched: tuple[str, ...]


class SymbolUnavailableError(Error):
    """`symbol` came with CUDA `since`, and the loaded library, of CUDA `found`, lacks it.

    Each is None where it does not apply or cannot be known, as when `require` refuses a version.
    """

    symbol: str | None
    since: Version | None
    found: Version | None


class CudaError(Error):
    """A call of `function` in `library` returned the status `code`, called `name`.

    `details` holds the outputs that CUDA fills in on failure, by parameter name. From
    CUDA 12.9 on, `driver_log` holds what the driver logged about this failure.
    """

    library: str
    function: str
    code: int
    name: str
    details: dict[str, Any]
    driver_log: tuple[str, ...] = ()


class OutOfMemoryError(CudaError):
    """CUDA could not allocate memory."""


class CompileError(CudaError):
    """Compiling or linking failed, and `log` says why."""

    log: str


class CompileWarning(UserWarning):
    """The compiler or the linker warned, now or when the cached code was made."""


class UsageWarning(UserWarning):
    """The call is right, but slow or likely to wait for good. It comes before work is queued."""
