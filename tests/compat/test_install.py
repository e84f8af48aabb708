"""`cudaffi.compat.install()`, with cuda-bindings absent, installed, and of another major."""

import os
import textwrap
from pathlib import Path

import pytest
from support import process

import cudaffi
from cudaffi._dispatch import numbering
from cudaffi._dispatch.catalog import catalog

# Whatever this environment has under `cuda` is out of sight, so that each test lays out its own.
START = """
import os, sys
import numpy, packaging, _cffi_backend, cudaffi.compat
sys.modules.pop("cuda", None)
sys.path[:] = [folder for folder in sys.path if not os.path.isdir(os.path.join(folder, "cuda"))]
sys.path.append(os.environ["SITE"])
"""


@pytest.fixture
def site(tmp_path):
    def site(*modules, version=None):
        files = {f"cuda/{name}.py": "real = True" for name in modules}
        if version:
            files[f"cuda_bindings-{version}.dist-info/METADATA"] = f"Version: {version}\n"
            for (
                name
            ) in "__init__ driver nvml cydriver cudla _internal/__init__ _internal/nvvm".split():
                files[f"cuda/bindings/{name}.py"] = "real = True"
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    return site


@pytest.fixture
def run(tmp_path):
    def run(code, first="", **environment):
        program = f"{START}{first}\ncudaffi.compat.install()\n{textwrap.dedent(code)}"
        done = process.run("-c", program, check=False, SITE=tmp_path, **environment)
        return (done.stdout + done.stderr).strip().splitlines()[-1]

    return run


@pytest.mark.parametrize("version", [None, "12.9.4", "13.0.3"])
@pytest.mark.parametrize("first", ["", "import cuda"])
def test_every_import_of_cuda_bindings_gives_compat(site, run, version, first):
    site("pathfinder", version=version)
    code = """
        import importlib, importlib.metadata as metadata, importlib.util
        assert importlib.util.find_spec("cuda.bindings")
        assert importlib.util.find_spec("cuda.bindings.unknown") is None
        import cuda.bindings.driver
        from cuda import cuda as old_driver, cudart, nvrtc, pathfinder
        from cuda.bindings import *
        from cuda.bindings._version import __version__, __version_tuple__
        from cuda.cudart import cudaError_t
        from cuda.bindings.cydriver import __pyx_capi__
        from cuda.bindings._internal.nvvm import _inspect_function_pointer
        from cudaffi import compat
        for name in "driver runtime nvrtc nvjitlink nvvm nvfatbin nvml cufile utils".split():
            assert importlib.import_module(f"cuda.bindings.{name}") is getattr(compat, name)
        assert (old_driver, cudart, nvrtc) == (cuda.bindings.driver, compat.runtime, compat.nvrtc)
        assert (utils, pathfinder.real) == (compat.utils, True)
        asked = map(metadata.version, ["cuda-bindings", "cuda_bindings", "cuda-python"])
        print({cuda.__version__, cuda.bindings.__version__, __version__, *asked}, __version_tuple__)
    """
    assert run(code, first) == "{'13.5.1'} (13, 5, 1)"


def test_the_version_is_that_of_the_newest_snapshot():
    from cudaffi.compat import __version__

    assert numbering.parse(__version__) == catalog("driver").versions[-1]


def test_a_cuda_package_that_appears_after_install_can_be_imported(run, tmp_path):
    code = """
        from cuda.bindings import driver
        os.mkdir(folder := os.path.join(os.environ["SITE"], "cuda"))
        open(os.path.join(folder, "later.py"), "w").write("real = True")
        import importlib; importlib.invalidate_caches()
        from cuda import later
        print(later.real, driver.__name__)
    """
    assert run(code) == "True cudaffi.compat.driver"
    assert not (tmp_path / "cuda" / "bindings").exists()


def test_install_is_refused_once_cuda_bindings_is_imported(site, run):
    site(version="13.5.1")
    message = run("", first="import cuda.bindings.driver")
    assert "ConfigurationError: cudaffi.compat.install() came too late" in message


def test_a_second_install_changes_nothing(run):
    code = """
        import cuda.bindings.driver
        before = list(sys.meta_path), os.environ["PYTHONPATH"]
        cudaffi.compat.install()
        print(before == (sys.meta_path, os.environ["PYTHONPATH"]))
    """
    assert run(code) == "True"


@pytest.mark.parametrize(
    ("version", "statement", "expected"),
    [
        (None, "from cuda.bindings import _v2", "a private preview of another calling convention"),
        (None, "import cuda.bindings.cudla", "accelerator, which cudaffi.compat lacks. Install"),
        (None, "from cuda import ccudart", "ended with cuda-bindings 12"),
        ("13.0.3", "import cuda.bindings._v2", "Install cuda-bindings 13.5"),
        ("13.5.1", "from cuda.bindings import cudla; print(cudla.real)", "True"),
    ],
)
def test_what_compat_lacks_comes_from_cuda_bindings_or_is_explained(
    site, run, version, statement, expected
):
    site(version=version)
    assert expected in run(statement)


def test_asking_for_an_absent_module_gives_none(run):
    code = """
        from importlib.util import find_spec
        names = "cudla cycudla _v2 _internal.cudla cydriver nvml cufile _internal.nvvm".split()
        print(*(name for name in names if find_spec(f"cuda.bindings.{name}")))
    """
    assert run(code) == "cydriver nvml cufile _internal.nvvm"


def test_a_missing_function_is_the_error_that_packages_catch(run, standin):
    code = """
        from cuda.bindings import driver
        from cuda.bindings._internal.utils import FunctionNotFoundError
        try:
            driver.cuDeviceGetUuid(0)
        except FunctionNotFoundError as error:
            print(isinstance(error, RuntimeError), error.symbol)
    """
    path = standin(exports=("cuInit", "cuDriverGetVersion")).path
    assert run(code, CUDAFFI_DRIVER_PATH=path) == "True cuDeviceGetUuid"


def test_after_install_enums_and_attributes_look_as_in_cuda_bindings(run, fake):
    show = """
        from cudaffi.compat import driver as cu
        kind = cu.cuPointerGetAttribute(cu.CU_POINTER_ATTRIBUTE_MEMORY_TYPE, 1)[1]
        error = cu.CUresult(1)
        print(type(kind).__name__, error, f"{error} {error:03d}")
    """
    name = "<CUresult.CUDA_ERROR_INVALID_VALUE: 1>"
    installed = run("import cuda.cuda" + textwrap.dedent(show), CUDAFFI_DRIVER_PATH=fake.path)
    assert installed == f"int {name} {name} 001"
    assert process.output(show, CUDAFFI_DRIVER_PATH=fake.path) == "CUmemorytype 1 1 001"


def test_a_python_that_cannot_run_cudaffi_is_left_alone(tmp_path):
    startup = Path(cudaffi.__file__).parent / "compat" / "_startup"
    (tmp_path / "sitecustomize.py").write_text("print('own')")
    # With -S it has no site-packages, and so no CFFI.
    code = "import sys, sitecustomize; print('cudaffi' in sys.modules)"
    done = process.run("-S", "-c", code, PYTHONPATH=f"{startup}{os.pathsep}{tmp_path}")
    assert done.stdout.split() == ["own", "False"]
