"""What only compiling and `doctor` need to know of an installation."""

from __future__ import annotations

import functools
import os
import re
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path

from . import IS_WINDOWS, system

PROGRAM_SUFFIX = ".exe" if IS_WINDOWS else ""
DEVICE_RUNTIMES = (
    ("lib/x64/cudadevrt.lib", "lib/cudadevrt.lib")
    if IS_WINDOWS
    else ("lib/libcudadevrt.a", "lib64/libcudadevrt.a")
)


def usual_prefixes(major: int, minor: int) -> list[str]:
    if IS_WINDOWS:
        return system.default_toolkits()
    return [f"/usr/local/cuda-{major}.{minor}", *system.default_toolkits(), "/usr"]


def root_of(file: Path) -> Path:
    """The installation that a library or a program belongs to."""
    folder = file.parent
    # Debian has its libraries in /usr/lib/<triplet>, and CUDA 13 for Windows in bin/x64.
    is_deeper = "-linux-gnu" in folder.name or folder.name in ("x64", "x86_64")
    return folder.parent.parent if is_deeper else folder.parent


def paths_for_nvrtc(name: str, options: Sequence[str]) -> tuple[str, Sequence[str | bytes]]:
    """The name and options for NVRTC, which on Windows takes ANSI paths and an ASCII name."""
    if not IS_WINDOWS:
        return name, options
    if not name.isascii():
        options = (f"-I{Path(name).absolute().parent}", *options)
    encoded = [
        each if each.startswith("-D") else each.encode("mbcs", "replace") for each in options
    ]
    return re.sub(r"[^ -~]", "_", name), encoded


def driver_facts() -> dict[str, str]:
    """What the system says of its driver, without loading that."""
    if IS_WINDOWS:
        file = Path(os.environ.get("SYSTEMROOT", "C:\\Windows"), "System32", "nvcuda.dll")
        return {"kernel": f"NVIDIA's {file} is {'there' if file.exists() else 'missing'}"}
    try:
        first_line = Path("/proc/driver/nvidia/version").read_text().partition("\n")[0]
    except OSError:
        return {"kernel": "NVIDIA's module is not loaded, or not visible here"}
    return {"kernel": " ".join(first_line.split())}


class KeptFile:
    """Takes a file over until it is closed. On Linux it goes however the process ends."""

    def __init__(self, path: str) -> None:
        self.close: Callable[[], object]
        if IS_WINDOWS:
            import shutil  # These are imported late, since they are slow to import.
            import tempfile

            folder = tempfile.mkdtemp(prefix="cudaffi-")
            self.close = weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
            self.path = os.path.join(folder, "kept")
            os.replace(path, self.path)
        else:
            descriptor = os.open(path, os.O_RDONLY)
            self.close = functools.partial(os.close, descriptor)
            self.path = f"/proc/self/fd/{descriptor}"
