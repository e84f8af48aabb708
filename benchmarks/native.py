"""The benchmark's C: the plain-C loops, and a driver that does nothing."""

import ctypes
import subprocess
from pathlib import Path

from cudaffi._dispatch.artifacts import HEADERS
from cudaffi._dispatch.catalog import catalog

HERE = Path(__file__).parent


def _compile(target: Path, *arguments: object) -> Path:
    command = ["cc", "-O2", "-shared", "-fPIC", "-w", f"-I{HEADERS}/13.0", *arguments, "-o", target]
    subprocess.run(list(map(str, command)), check=True)
    return target


def build_loops(folder: Path) -> ctypes.CDLL:
    import cudaffi

    return ctypes.CDLL(_compile(folder / "loops.so", HERE / "loops.c", cudaffi.driver.info.path))


def load_stand_in(folder: Path) -> Path:
    symbols = catalog("driver").interface(13000)["wrappers"]
    idle = folder / "idle.c"
    idle.write_text(
        "".join(f"__attribute__((weak)) int {name}() {{ return 0; }}\n" for name in symbols)
    )
    library = _compile(
        folder / "libcuda.so.1", HERE / "stand_in.c", idle, "-Wl,-soname,libcuda.so.1"
    )
    ctypes.CDLL(library)
    return library
