"""Where NVIDIA's headers and its device runtime are, for a compiler of some version."""

from __future__ import annotations

import functools
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ..._dispatch import numbering
from ..._engine.scope import default_scope
from ..._system import system, toolkits

# Before CUDA 13 each wheel has a folder of its own, as NCCL's still has. These come first.
_WHEELS = ("cuda_runtime", "cuda_nvcc", "cuda_cccl", "curand")
_WHEEL_RECORD = re.compile(r"nvidia_(\w+)_cu(\d\d)-")
_RELEASE = re.compile(rb"#define\s+CUDART_VERSION\s+(\d+)")


class Toolkit(NamedTuple):
    """A compiler or a linker, by its file and its CUDA version, and what goes with it."""

    path: str
    major: int
    minor: int
    # Its file's size and time, since patches of one version differ only in their files.
    stamp: tuple[int, int] = (0, 0)

    @classmethod
    def at(cls, path: str, major: int, minor: int) -> Toolkit:
        status = os.stat(path)
        return cls(path, major, minor, (status.st_size, status.st_mtime_ns))

    def folders(self) -> tuple[Path, ...]:
        """The include folders: this installation's first, then others of its major version."""
        return _folders(self)

    def look_again(self) -> None:
        """Forgets the include folders, since what was missing may have been installed by now."""
        _folders.cache_clear()

    def device_runtime(self) -> Path | None:
        """The path of the device runtime, with which kernels launch kernels, or None."""
        names = toolkits.DEVICE_RUNTIMES
        beside = Path(self.path).with_name(os.path.basename(names[0]))
        files = (root / name for root in _roots(self) for name in names)
        return next(filter(os.path.isfile, (beside, *files)), None)


@functools.cache
def of_library(name: str) -> Toolkit:
    """The toolkit of a binding's library, which this loads for the rest of the process."""
    loaded = default_scope(name).loader.load()  # The binding's `info` is slow to make.
    version = loaded.version or loaded.snapshot
    return Toolkit.at(loaded.file.path, numbering.major(version), numbering.minor(version))


def program_folders() -> list[str]:
    """Where NVIDIA's programs may be, in the order in which libraries are searched."""
    sites = (Path(site, "nvidia").absolute() for site in sys.path)
    wheels = (folder for site in sites for folder in sorted(site.glob("cu[0-9]*"), reverse=True))
    variables = map(os.environ.get, ("CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH"))
    folders = [os.path.join(root, "bin") for root in (*wheels, sys.prefix, *variables) if root]
    return [*folders, *os.get_exec_path(), *(f"{root}/bin" for root in system.default_toolkits())]


def find_program(name: str) -> str | None:
    import shutil  # Imported late: it is slow to import.

    file = name + toolkits.PROGRAM_SUFFIX
    paths = (shutil.which(os.path.join(os.path.abspath(each), file)) for each in program_folders())
    return next((os.path.realpath(path) for path in paths if path), None)


@functools.cache
def _folders(toolkit: Toolkit) -> tuple[Path, ...]:
    folders = (root / name for root in _roots(toolkit) for name in ("include", "include/cccl"))
    return tuple(dict.fromkeys(folder.resolve() for folder in folders if os.path.isdir(folder)))


def _roots(toolkit: Toolkit) -> Iterator[Path]:
    own = toolkits.root_of(Path(toolkit.path).resolve())
    if own.parent.name == "nvidia":
        yield from _in_wheels(own.parent.parent, toolkit.major)
    elif (version := _version_at(own)) is None:
        yield own
        # A script may stand in for nvcc, and host code needs the headers of nvcc's own minor.
        if Path(toolkit.path).name == "nvcc":
            wanted = toolkit.major, toolkit.minor
            yield from (root for root in _installed(toolkit) if _version_at(root) == wanted)
    elif version[0] == toolkit.major:
        yield own
    for site in sys.path:
        if os.path.isdir(os.path.join(str(site), "nvidia")):
            yield from _in_wheels(Path(site).absolute(), toolkit.major)
    yield from _installed(toolkit)


def _installed(toolkit: Toolkit) -> Iterator[Path]:
    """The installations of its major version that are not wheels."""
    variables = map(os.environ.get, ("CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH"))
    usual = toolkits.usual_prefixes(toolkit.major, toolkit.minor)
    for prefix in filter(None, (sys.prefix, *variables, *usual)):
        roots = map(Path, reversed(system.roots_in(prefix)))
        yield from [root for root in roots if (_version_at(root) or (0,))[0] == toolkit.major][:1]


def _in_wheels(site: Path, major: int) -> Iterator[Path]:
    """The wheels' folders for a major version. Versions share folders, so their records decide."""
    records = (_WHEEL_RECORD.match(path.name) for path in sorted(site.glob("nvidia_*.dist-info")))
    installed = [(found[1], int(found[2])) for found in records if found]
    if major >= 13:
        yield site / "nvidia" / f"cu{major}"
    else:
        for name in _WHEELS:
            if (name, major) in installed or name not in dict(installed):
                yield site / "nvidia" / name
    yield from (site / "nvidia" / name for name, own in installed if own == major)


def _version_at(root: Path) -> tuple[int, int] | None:
    try:
        found = _RELEASE.search((root / "include" / "cuda_runtime_api.h").read_bytes())
    except OSError:
        return None
    return divmod(int(found[1]) // 10, 100) if found else None
