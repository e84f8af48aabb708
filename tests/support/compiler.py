"""Builds the C libraries that stand in for NVIDIA's."""

import os
import shlex
import subprocess
import time
from pathlib import Path

from support.system import IS_WINDOWS

HERE = Path(__file__).parent
_SYSTEM_FLAGS = ["-static", "-Wl,--export-all-symbols"] if IS_WINDOWS else ["-fPIC"]


def compile_library(target, sources, *flags):
    target.parent.mkdir(parents=True, exist_ok=True)
    words = ["-shared", "-w", *_SYSTEM_FLAGS, "-I", HERE, *sources, *flags, "-o", target]
    if "HOST_CC" in os.environ:
        _run_outside_wine(words, target.with_name(f"{target.name}.log"))
    else:
        subprocess.run([*shlex.split(os.environ.get("CC", "gcc")), *words], check=True)
    return target


def _run_outside_wine(words, log):
    """Runs the Linux compiler and polls for its status, since Wine cannot wait for it."""
    import _winapi

    script, status = log.with_suffix(".sh"), log.with_suffix(".status")
    status.unlink(missing_ok=True)
    command = shlex.join([os.environ["HOST_CC"], *map(_on_linux, words)])
    log_name, status_name = (shlex.quote(_on_linux(path)) for path in (log, status))
    lines = f"PATH=/usr/bin:/bin {command} >{log_name} 2>&1\necho $? >{status_name}\n"
    script.write_bytes(lines.encode())
    line = subprocess.list2cmdline(["Z:\\bin\\sh", _on_linux(script)])
    _winapi.CreateProcess(None, line, None, None, False, 0, None, None, subprocess.STARTUPINFO())
    while not (status.exists() and status.read_text()):
        time.sleep(0.02)
    assert status.read_text() == "0\n", log.read_text("utf-8")


def _on_linux(word):
    if not isinstance(word, Path):
        return word
    path = word.absolute().as_posix()
    return f"{os.environ['WINEPREFIX']}/dosdevices/{path[:2].lower()}{path[2:]}"
