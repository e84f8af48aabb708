"""The C compiler, driven directly: an extension here is one command, and links to nothing."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
import sysconfig
import tempfile
from collections.abc import Sequence
from pathlib import Path

from .model import GeneratorError

# Free-threaded Python has no limited API.
LIMITED_API = not sysconfig.get_config_var("Py_GIL_DISABLED")
SUFFIX = ".abi3.so" if LIMITED_API else str(sysconfig.get_config_var("EXT_SUFFIX"))

# Optimising the snapshots' modules doubles the build's time and gains nothing per call.
MODULE_FLAGS = ["-O0", "-g0", "-s", "-w", "-DNDEBUG", "-fno-asynchronous-unwind-tables"]
ENGINE_FLAGS = ["-O2", "-g0", "-std=c11", "-Wall", "-Wextra", "-fvisibility=hidden", "-fno-plt"]


class Compiler:
    def __init__(self) -> None:
        configured = shlex.split(sysconfig.get_config_var("CC") or "cc")
        self.command = shlex.split(os.environ.get("CC", "")) or (
            configured if shutil.which(configured[0]) else ["cc"]
        )

    def why_unusable(self) -> str | None:
        """None if it can build an extension. After that, any failure is a real error."""
        with tempfile.TemporaryDirectory() as folder:
            probe = Path(folder, "probe.c")
            probe.write_text(
                "#include <Python.h>\nPyObject *probe(void) { return PyLong_FromLong(0); }\n"
            )
            try:
                self.build([probe], probe.with_suffix(".so"), MODULE_FLAGS)
            except (OSError, GeneratorError) as error:
                return str(error)
        return None

    def build(self, sources: Sequence[Path], target: Path, flags: Sequence[str]) -> None:
        includes = dict.fromkeys(sysconfig.get_path(name) for name in ("include", "platinclude"))
        command = [
            *self.command,
            *("-shared", "-fPIC", "-pipe"),
            *(["-DPy_LIMITED_API=0x030B0000"] if LIMITED_API else []),
            *(argument for folder in includes for argument in ("-isystem", folder)),
            *flags,
            *map(str, sources),
            *("-o", str(target)),
        ]
        done = subprocess.run(
            command, capture_output=True, encoding="utf-8", errors="replace", check=False
        )
        if done.returncode:
            raise GeneratorError(f"{shlex.join(command)} failed:\n{done.stderr}")
