"""Runs Python under NVIDIA's compute-sanitizer."""

import os
import shutil
import subprocess
import sys

import pytest

from . import process
from .system import IS_WINDOWS

# A program that hangs would hold up the tests that need the GPU alone. `timeout` signals the
# sanitizer's children too, and at this signal Python prints where each of its threads is.
TIME_LIMIT = [] if IS_WINDOWS else ["timeout", "--signal=ABRT", "--kill-after=10", "180"]


def run(options, *arguments):
    """The finished process, whose `stdout` also has its stderr."""
    if not shutil.which("compute-sanitizer"):
        pytest.skip("needs compute-sanitizer")
    # In CUDA 13.0, though not 13.1, its backtraces leak Python's frames and the arrays in them.
    sanitizer = ["compute-sanitizer", "--error-exitcode=9", "--show-backtrace=no", *options]
    return subprocess.run(
        [*TIME_LIMIT, *sanitizer, sys.executable, "-P", "-X", "faulthandler", *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=os.environ | {"CUDAFFI_MEMORY_CACHE_MB": "0", "PYTHONPATH": process.PATH},
        check=False,
    )
