"""Each example checks its own result against NumPy."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import process

from cudaffi import driver as cu

pytestmark = pytest.mark.gpu
EXAMPLES = sorted((Path(__file__).parents[2] / "examples").glob("*.py"))


@pytest.fixture(params=EXAMPLES, ids=lambda path: path.stem)
def example(request):
    if "torch" in request.param.stem:
        pytest.importorskip("torch")
    return request.param


def lacks_partitions(example):
    return "partitions" in example.stem and not cu.available("cuGreenCtxCreate")


def test_example(example):
    done = process.run(example, check=not lacks_partitions(example))
    if lacks_partitions(example):
        assert "SymbolUnavailableError: cuDeviceGetDevResource needs CUDA 12.4" in done.stderr
    else:
        assert (done.stdout.startswith("The "), done.stderr) == (True, "")


@pytest.mark.slow
def test_compute_sanitizer_finds_no_error_and_no_leak(example):
    if not shutil.which("compute-sanitizer") or lacks_partitions(example):
        pytest.skip("needs compute-sanitizer, and a driver that can run the example")
    options = ["--leak-check=full", "--error-exitcode=9", "--target-processes=all"]
    # In CUDA 13.0, though not 13.1, its backtraces leak Python's frames and the arrays in them.
    options.append("--show-backtrace=no")
    done = subprocess.run(
        ["compute-sanitizer", *options, sys.executable, "-P", example],
        capture_output=True,
        text=True,
        env=os.environ | {"CUDAFFI_MEMORY_CACHE_MB": "0"},
        check=False,
    )
    assert done.returncode == 0, done.stdout
    assert "LEAK SUMMARY: 0 bytes" in done.stdout
