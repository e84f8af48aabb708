"""CUDA for Python: one install and one program for CUDA 11.8 to 13.5.

The bindings are modules named for their libraries, such as `driver`, `runtime`, `nvrtc` and `nvml`.
Importing any of them needs no CUDA.

PYTEST_DONT_REWRITE: `cudaffi run` imports this before pytest starts, which would warn of that.
"""

from __future__ import annotations

from .errors import (
    CompileError,
    CompileWarning,
    ConfigurationError,
    CudaError,
    Error,
    LibraryNotFoundError,
    OutOfMemoryError,
    SymbolUnavailableError,
    UsageWarning,
)

if _archive := getattr(__spec__.loader, "archive", None):
    from .errors import ArchiveError

    raise ArchiveError(
        f"cudaffi cannot run from inside {_archive}, since the system loads "
        "compiled code only from real files. Install cudaffi in the Python that runs the archive "
        "and leave it out of that, or build the archive with a tool that unpacks it, such as shiv."
    )

__version__ = "0.2.0"

__all__ = [
    "Binding",
    "Buffer",
    "CompileError",
    "CompileWarning",
    "ConfigurationError",
    "CudaError",
    "Device",
    "DeviceArray",
    "Error",
    "Event",
    "Graph",
    "GrowableBuffer",
    "Kernel",
    "Launcher",
    "LibraryNotFoundError",
    "Linker",
    "MemoryPool",
    "Node",
    "ObjectCode",
    "OutOfMemoryError",
    "Partition",
    "Program",
    "Stream",
    "SymbolUnavailableError",
    "TensorMap",
    "Texture",
    "UsageWarning",
    "asarray",
    "asstream",
    "bench",
    "is_available",
    "load",
    "profile",
    "prototype",
    "require",
    "strided",
    "tune",
    "unchecked",
    "unordered",
    "unpickle",
]

# These are imported on first access, so that a binding does not pay for them.
_LATE = {
    "Binding": "_binding",
    "load": "_binding",
    "Buffer": "core",
    "Device": "core",
    "DeviceArray": "core",
    "Event": "core",
    "Graph": "core",
    "GrowableBuffer": "core",
    "Kernel": "core",
    "Launcher": "core",
    "Linker": "core",
    "MemoryPool": "core",
    "Node": "core",
    "ObjectCode": "core",
    "Partition": "core",
    "Program": "core",
    "Stream": "core",
    "TensorMap": "core",
    "Texture": "core",
    "asarray": "core",
    "asstream": "core",
    "is_available": "core",
    "strided": "core",
    "unchecked": "core",
    "unordered": "core",
    "bench": "core.timing",
    "profile": "core.timing",
    "tune": "core.timing",
    "unpickle": "_pickles",
    "require": "_require",
    "prototype": "_prototype",
}

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ._binding import Binding, load
    from ._pickles import unpickle
    from ._prototype import prototype
    from ._require import require
    from .core import (
        Buffer,
        Device,
        DeviceArray,
        Event,
        Graph,
        GrowableBuffer,
        Kernel,
        Launcher,
        Linker,
        MemoryPool,
        Node,
        ObjectCode,
        Partition,
        Program,
        Stream,
        TensorMap,
        Texture,
        asarray,
        asstream,
        is_available,
        strided,
        unchecked,
        unordered,
    )
    from .core.timing import bench, profile, tune
else:

    def __dir__() -> list[str]:
        return sorted({*globals(), *_LATE})

    def __getattr__(name: str) -> object:
        from ._dispatch.catalog import LIBRARIES

        if name not in LIBRARIES and name not in _LATE:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        # Importing `importlib` would cost a millisecond.
        module = __import__(f"{__name__}.{_LATE.get(name, name)}", fromlist=["__name__"])
        if name not in _LATE:
            return module
        value = globals()[name] = getattr(module, name)
        return value
