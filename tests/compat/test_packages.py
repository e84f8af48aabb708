"""cuda.core and the packages above it, under `cudaffi run`. `nox -s compat` installs cuda-core."""

from importlib import metadata
from pathlib import Path

import pytest
from support import process

from cudaffi._engine.backend import HAS_C_ENGINE

PROGRAMS = Path(__file__).with_name("package_programs.py")
NEEDS = {
    "core_launch": "cuda-core",
    "core_graph_update": "cuda-core",
    "core_pool": "cuda-core",
    "core_system": "cuda-core",
    "nvml_getters": "cuda-bindings",
    "cufile_round_trip": "cuda-bindings",
    "numba_kernel": "numba-cuda",
    "nvmath_fft": "nvmath-python",
    "rmm_pool": "rmm-cu13",
}


def require(package):
    if not list(metadata.distributions(name=package)):
        pytest.skip(f"needs {package}")


def run(name, **options):
    return process.run("-m", "cudaffi", "run", PROGRAMS, name, **options)


@pytest.mark.usefixtures("toolkit")
@pytest.mark.parametrize("chosen", ["api", "abi"])
def test_cuda_core_compiles_and_links_without_a_gpu(chosen):
    require("cuda-core")
    if chosen == "api" and not HAS_C_ENGINE:
        pytest.skip("this build has no compiled modules")
    done = run("compile_without_a_gpu", CUDAFFI_MODE=chosen)
    assert done.stdout.splitlines() == [r"b'\x7fELF' b'\x7fELF'", "NVRTCError True"]
    assert done.stderr == ""


@pytest.mark.gpu
@pytest.mark.cudaffi("driver", ">=13.0")
@pytest.mark.parametrize("name", NEEDS)
def test_a_program_prints_the_same_on_compat_as_on_cuda_bindings(peer_version, name):
    require(NEEDS[name])
    if peer_version < 13000:
        pytest.skip("the packages would use their builds for CUDA 12")
    expected = process.run(PROGRAMS, name).stdout
    assert run(name).stdout == expected

    older = run(name, check=False, CUDAFFI_CUDA="12.4")
    is_explained = older.returncode == 1 and "Error" in older.stderr
    assert older.returncode == 0 or is_explained, older.stderr
    if older.returncode == 0 and name not in ("core_system", "nvml_getters"):
        assert older.stdout == expected
