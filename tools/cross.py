"""Builds wheels for Windows, Arm and manylinux on x86-64 Linux, and tests them without a GPU.

    python tools/cross.py dist                       all that an index takes, into dist/
    python tools/cross.py windows [pytest's words]   under Wine
    python tools/cross.py arm [pytest's words]       under qemu

It needs `build` and micromamba. The Pythons and the compilers for Linux come from conda-forge.
"""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
CACHE = ROOT / ".cache" / "cross"
PYTHON, GLIBC = "3.12", "2.28"
# The fuzzers only test Python code that is the same everywhere, and so does much else that would
# take hours under qemu.
UNDER_WINE = [["-m", "not gpu", "--ignore=tests/tools/test_fuzz.py"], ["tests/simulated"]]
UNDER_QEMU = [
    [
        *(f"tests/test_{n}.py" for n in ("calls", "callbacks", "structs", "values", "search")),
        *(f"tests/toolkit/test_{n}.py" for n in ("code", "compilers", "layouts", "types")),
        "tests/test_every_function.py",
        "tests/toolkit/test_headers.py::test_cub_compiles_from_cuda_12_on",
        "tests/tools/test_doctor.py::test_a_missing_driver_is_reported_with_the_places_searched",
    ],
    [
        *(f"tests/simulated/test_{n}.py" for n in ("launches", "streams", "staging", "libraries")),
        # qemu cannot fork a process that has threads.
        *("-k", "not fork"),
    ],
]
TEST_TOOLS = ["pytest", "pytest-xdist", "colorama", "hypothesis", "ml_dtypes"]


class System(NamedTuple):
    conda: str
    tag: str
    # What pip may take, beyond the tag.
    older_tags: tuple[str, ...] = ()


INTEL = System("linux-64", "manylinux_2_28_x86_64")
ARM = System(
    "linux-aarch64", "manylinux_2_28_aarch64", ("manylinux_2_27_aarch64", "manylinux2014_aarch64")
)
WINDOWS = System("win-64", "win_amd64")


def run(*command: object, **environment: object) -> None:
    words = list(map(str, command))
    print("cross >", shlex.join(words), flush=True)
    variables = os.environ | {name: str(value) for name, value in environment.items()}
    # Wine's Python does not start unless it can make sense of all three streams.
    with subprocess.Popen(
        words,
        env=variables,
        cwd=ROOT,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    ) as process:
        assert process.stdout is not None
        while chunk := os.read(process.stdout.fileno(), 4096):
            os.write(sys.stdout.fileno(), chunk)
    if process.returncode:
        sys.exit(f"cross: that failed with status {process.returncode}")


def need(program: str, *packages: str) -> str:
    if not shutil.which(program):
        install = ["apt-get", "install", "-y", "--no-install-recommends", *packages]
        if os.geteuid():
            sys.exit(f"cross: {program} is missing. On Debian, run: sudo {shlex.join(install)}")
        run("apt-get", "update")
        run(*install)
    return program


def from_conda(name: str, platform: str, *packages: str) -> Path:
    prefix = CACHE / name
    if not (prefix / "conda-meta" / "history").exists():
        options = ["-qy", "-p", prefix, "--platform", platform, "-c", "conda-forge"]
        run("micromamba", "create", *options, *packages, CONDA_OVERRIDE_GLIBC=GLIBC)
    return prefix


def python_for(system: System) -> Path:
    return from_conda(system.conda, system.conda, f"python={PYTHON}")


def compiler_for(system: System) -> str:
    """Those for Linux link against the oldest C library that the wheel's tag promises."""
    if system is WINDOWS:
        return need("x86_64-w64-mingw32-gcc", "gcc-mingw-w64-x86-64-win32")
    packages = f"gcc_impl_{system.conda}=15", f"sysroot_{system.conda}={GLIBC}"
    prefix = from_conda(f"gcc-{system.conda}", INTEL.conda, *packages)
    return str(next(prefix.glob("bin/*-conda-linux-gnu-gcc")))


def build_wheel(system: System, folder: Path) -> Path:
    run(
        *(sys.executable, "-m", "build", "--wheel", "-o", folder),
        CC=shlex.quote(compiler_for(system)),
        CFLAGS="-Werror",
        CUDAFFI_BUILD="all",
        _CUDAFFI_TARGET=f"{system.tag} {python_for(system)}",
    )
    # A compiler that does not work would have given the pure wheel.
    return max(folder.glob(f"*-{system.tag}.whl"), key=os.path.getmtime)


def install(system: System, site: Path) -> str:
    """The wheel, the test tools and the small wheels of the newest CUDA, whose minor it gives."""
    pins = tomllib.loads((ROOT / "headers" / "sources.toml").read_text())
    minor, wheels = list(pins.items())[-1]
    small = ("nvidia-cuda-", "nvidia-nv", *["nvidia-cufile"] * (system is not WINDOWS))
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    pip = [sys.executable, "-m", "pip", "install", "-qq", "--upgrade", "--target", site]
    pip += ["--no-compile", "--only-binary=:all:", f"--python-version={PYTHON}"]
    pip += [f"--platform={tag}" for tag in (system.tag, *system.older_tags)]
    wheels = {name: pin for name, pin in wheels.items() if "cupti" not in name}
    nvidia = [f"{name}=={pin[0]}" for name, pin in wheels.items() if name.startswith(small)]
    run(*pip, *TEST_TOOLS, *project["dependencies"], *nvidia, "nvidia-cuda-cccl")
    run(*pip, "--no-deps", build_wheel(system, CACHE / "wheels"))
    return minor


def test(python: list[object], minor: str, suites: list[list[str]], **environment: object) -> None:
    for suite in suites:
        for mode in ("api", "abi"):
            options = ["-q", "-n", "auto", "--toolkit", minor, *suite]
            run(*python, "-P", "-m", "pytest", *options, CUDAFFI_MODE=mode, **environment)


def windows(words: list[str]) -> None:
    wine, prefix = need("wine", "wine", "wine64"), python_for(WINDOWS)
    minor = install(WINDOWS, prefix / "Lib" / "site-packages")
    environment = {
        "WINEPREFIX": CACHE / "wine",
        "WINEDEBUG": "-all",
        # Without these, NumPy and `platform` crash.
        "WINEDLLOVERRIDES": "mscoree,mshtml,wbemprox,winedbg.exe=;ucrtbase=n,b",
    }
    run(wine, "winecfg", "-v", "win10", **environment)
    compiler = shutil.which(compiler_for(WINDOWS))
    suites = [words] if words else UNDER_WINE
    test([wine, prefix / "python.exe"], minor, suites, HOST_CC=compiler, **environment)


def arm(words: list[str]) -> None:
    qemu, prefix = need("qemu-aarch64", "qemu-user"), python_for(ARM)
    minor = install(ARM, prefix / "lib" / f"python{PYTHON}" / "site-packages")
    compiler = Path(compiler_for(ARM))
    sysroot = compiler.parent.parent / "aarch64-conda-linux-gnu" / "sysroot"
    # Python takes this for its own program, so its children are emulated too.
    launcher = prefix / "bin" / "emulated-python"
    command = [qemu, "-L", sysroot, "-0", launcher, prefix / "bin" / f"python{PYTHON}"]
    launcher.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, command))} "$@"\n')
    launcher.chmod(0o755)
    suites = [words] if words else UNDER_QEMU
    test([launcher], minor, suites, CC=shlex.quote(str(compiler)))


def dist(_words: list[str]) -> None:
    folder = ROOT / "dist"
    shutil.rmtree(folder, ignore_errors=True)
    run(sys.executable, "-m", "build", "-o", folder, CUDAFFI_BUILD="none")
    for system in (INTEL, ARM, WINDOWS):
        wheel = build_wheel(system, folder)
        run(sys.executable, "-m", "abi3audit", "--strict", wheel)
        if system is not WINDOWS:
            _audit(wheel, system)
    run(sys.executable, "-m", "twine", "check", "--strict", *folder.iterdir())


def _audit(wheel: Path, system: System) -> None:
    """auditwheel only reports, so the tag that it finds is compared here."""
    command = [sys.executable, "-m", "auditwheel", "show", str(wheel)]
    report = " ".join(subprocess.check_output(command, text=True).split())
    found = report.partition('platform tag: "')[2].partition('"')[0]
    print(f"cross > auditwheel: {wheel.name} fits {found}")
    if not found.startswith("manylinux_2_") or int(found.split("_")[2]) > int(GLIBC[2:]):
        sys.exit(f"cross: {wheel.name} does not fit {system.tag}.\n{report}")


if __name__ == "__main__":
    tasks = {task.__name__: task for task in (dist, windows, arm)}
    if sys.argv[1:2] not in ([name] for name in tasks):
        sys.exit(__doc__)
    tasks[sys.argv[1]](sys.argv[2:])
