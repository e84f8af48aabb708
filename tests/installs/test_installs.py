"""Each way to install, with and without a compiler, on a copy with only two of the libraries."""

import os
import shutil
import subprocess
import sys
import sysconfig
import zipapp
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
KEPT = ("driver", "nvrtc")
CALL = """
import cudaffi
driver = cudaffi.load("driver", path={!r})
versions = driver.cuDriverGetVersion(), driver.cuDriverGetVersion()
print(driver.info.mode, *versions, driver.CUlaunchConfig(2).gridDimX)
"""


def run(*command, cwd=None, check=True, **environment):
    merged = {name: value for name, value in os.environ.items() if not name.startswith("CUDAFFI_")}
    merged |= {name: str(value) for name, value in environment.items()}
    done = subprocess.run(
        list(map(str, command)), cwd=cwd, env=merged, capture_output=True, text=True, check=False
    )
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "my prôject"
    for name in run("git", "ls-files", "-zco", "--exclude-standard", cwd=ROOT).stdout.split("\0"):
        file = ROOT / name
        of_a_library = name.startswith("headers/") and name.count("/") == 2
        if file.is_file() and (not of_a_library or file.stem in KEPT):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, folder / name)
    return folder


@pytest.fixture
def call(tmp_path):
    """Gives a function that calls a tiny driver in a given Python, and returns the mode used."""
    source, library = tmp_path / "driver.c", tmp_path / "libcuda.so.1"
    source.write_text("int cuDriverGetVersion(int *version) { *version = 12090; return 0; }")
    run("cc", "-shared", "-fPIC", source, "-o", library)

    def call(python, **environment):
        environment.setdefault("CUDAFFI_CACHE_DIR", tmp_path / "cache")
        mode, *results = run(
            python, "-P", "-c", CALL.format(str(library)), **environment
        ).stdout.split()
        assert results == ["12090", "12090", "2"]
        return mode

    return call


@pytest.fixture
def python(tmp_path):
    """An empty environment that sees this one's build tools and dependencies."""
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    site = next((tmp_path / "venv").glob("lib/*/site-packages"))
    (site / "tools.pth").write_text(sysconfig.get_path("purelib"))
    return tmp_path / "venv" / "bin" / "python"


@pytest.mark.parametrize("compiler", ["cc", "no-such-compiler"])
@pytest.mark.parametrize("way", ["folder", "editable", "sdist", "git"])
def test_each_way_to_install_works_with_and_without_a_compiler(
    project, python, call, tmp_path, way, compiler
):
    target = {
        "folder": [project],
        "editable": ["-e", project],
        "git": [f"git+{project.as_uri()}"],
    }.get(way)
    if way == "git":
        identity = ["-c", "user.name=cudaffi", "-c", "user.email=cudaffi@example.invalid"]
        for command in (["init"], ["add", "."], [*identity, "commit", "-m", "Everything"]):
            run("git", *command, cwd=project)
    if way == "sdist":
        run(
            sys.executable,
            "-m",
            "build",
            "--no-isolation",
            "--sdist",
            "-o",
            tmp_path / "dist",
            project,
        )
        target = list((tmp_path / "dist").iterdir())
    options = ["--no-build-isolation", "--no-deps", "--no-cache-dir", "--no-compile"]
    run(python, "-m", "pip", "install", *options, *target, CC=compiler, CUDAFFI_BUILD="12.9")
    assert call(python) == ("api" if compiler == "cc" else "abi")
    assert not (tmp_path / "cache" / "generated").exists()
    assert run(python.with_name("cudaffi"), "--version").stdout.startswith("cudaffi ")


FROZEN = """
import sys, cudaffi
driver = cudaffi.load("driver", path=sys.argv[1])
from cudaffi.core import backend
print(driver.info.mode, backend.IS_COMPILED, driver.cuDriverGetVersion())
print(cudaffi.nvrtc.info.mode, cudaffi.nvrtc.info.path.removeprefix(sys._MEIPASS))
"""


@pytest.mark.usefixtures("call")
def test_a_frozen_program_runs_compiled_with_nvidias_wheels(project, python, tmp_path):
    options = ["--no-build-isolation", "--no-deps", "--no-cache-dir", "--no-compile"]
    run(python, "-m", "pip", "install", *options, project, CUDAFFI_BUILD="12.9")
    site, nvrtc = next(python.parents[1].glob("lib/*/site-packages")), "nvidia/cuda_nvrtc/lib"
    record = site / "nvidia_cuda_nvrtc_cu12-12.9.86.dist-info"
    for folder in (site / nvrtc, record):
        folder.mkdir(parents=True)
    (record / "METADATA").write_text("Name: nvidia-cuda-nvrtc-cu12\nVersion: 12.9.86\n")
    (record / "RECORD").write_text(f"{nvrtc}/libnvrtc.so.12,,\n{record.name}/METADATA,,\n")
    (tmp_path / "nvrtc.c").write_text(
        "int nvrtcVersion(int *a, int *b) { *a = 12; *b = 9; return 0; }"
    )
    run("cc", "-shared", "-fPIC", tmp_path / "nvrtc.c", "-o", site / nvrtc / "libnvrtc.so.12")
    (tmp_path / "app.py").write_text(FROZEN)
    run(python, "-P", "-m", "PyInstaller", "app.py", cwd=tmp_path, XDG_CACHE_HOME=tmp_path)
    shutil.rmtree(python.parents[1])
    frozen = tmp_path / "dist" / "app" / "app"
    done = run(frozen, tmp_path / "libcuda.so.1", CUDAFFI_CACHE_DIR=tmp_path / "cache")
    assert done.stdout == f"api True 12090\napi /{nvrtc}/libnvrtc.so.12\n"
    assert not (tmp_path / "cache" / "generated").exists()


def test_a_zipapp_says_what_to_do_and_runs_when_that_is_done(project, tmp_path):
    app, archive = tmp_path / "app", tmp_path / "app.pyz"
    shutil.copytree(project / "cudaffi", app / "cudaffi")
    (app / "__main__.py").write_text("import cudaffi; print(cudaffi.load.__name__)")
    zipapp.create_archive(app, archive)
    refusal = run(sys.executable, archive, check=False).stderr
    assert f"cudaffi.errors.ArchiveError: cudaffi cannot run from inside {archive}" in refusal
    assert "leave it out" in refusal
    shutil.rmtree(app / "cudaffi")
    zipapp.create_archive(app, archive)
    assert run(sys.executable, archive, PYTHONPATH=project).stdout == "load\n"


def test_a_bare_checkout_generates_into_the_cache_once(project, call, tmp_path):
    assert call(sys.executable, PYTHONPATH=project) == "abi"
    files = {
        file: file.stat().st_mtime_ns for file in (tmp_path / "cache").rglob("*") if file.is_file()
    }
    assert call(sys.executable, PYTHONPATH=project) == "abi"
    assert files == {file: file.stat().st_mtime_ns for file in files} != {}
    for file in files:
        file.write_bytes(file.read_bytes()[:-100])
    assert call(sys.executable, PYTHONPATH=project) == "abi"


def test_a_bare_checkout_needs_no_cache(project, call):
    assert (
        call(
            sys.executable,
            PYTHONPATH=project,
            CUDAFFI_CACHE_DIR="",
            XDG_CACHE_HOME="",
            HOME="/dev/null",
        )
        == "abi"
    )


def test_a_wheel_without_a_compiler_is_pure_and_holds_nothing_stale(project, tmp_path):
    (project / "cudaffi" / "_generated").mkdir()
    (project / "cudaffi" / "_generated" / "stale.py").touch()
    run(sys.executable, "-m", "build", "-nw", "-o", tmp_path, project, CUDAFFI_BUILD="none")
    with zipfile.ZipFile(next(tmp_path.glob("*-py3-none-any.whl"))) as wheel:
        assert not [name for name in wheel.namelist() if name.endswith((".so", "stale.py"))]
        assert {"cudaffi/driver.pyi", "cudaffi/py.typed", "cudaffi/_stubs.pyi"} <= set(
            wheel.namelist()
        )


def test_a_compile_error_after_a_good_probe_is_fatal(project):
    with (project / "cudaffi" / "_engine" / "native" / "call.c").open("a") as file:
        file.write("#error broken on purpose\n")
    done = run(sys.executable, "build_ffi.py", cwd=project, check=False, CUDAFFI_BUILD="12.9")
    assert done.returncode == 1
    assert "broken on purpose" in done.stderr


def test_a_wrong_cudaffi_build_lists_the_valid_values(project):
    done = run(sys.executable, "build_ffi.py", cwd=project, check=False, CUDAFFI_BUILD="12.7")
    assert done.stderr.startswith(
        "cudaffi: CUDAFFI_BUILD='12.7' is not understood. Use all, none, or a list"
    )
