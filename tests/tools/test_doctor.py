"""`doctor` on broken machines, each made of small real libraries."""

import functools
import json
import os
import shutil

import pytest
from support import process
from support.standin import release
from support.system import IS_WINDOWS

import cudaffi
from cudaffi._dispatch import numbering
from cudaffi._dispatch.catalog import LIBRARIES, catalog
from cudaffi.cli.doctor.probe import examine

DRIVER = """
    #include <stdio.h>
    #include <stdlib.h>
    #include <string.h>
    #include <unistd.h>
    __attribute__((constructor)) static void start(void) {{ puts("noise"); {on_load}; }}
    int cuDriverGetVersion(int *version) {{ *version = {version}; return {status} == 34 ? 34 : 0; }}
    int cuInit(unsigned flags) {{ {on_init}; return {status}; }}
    int cuDeviceGetCount(int *count) {{ *count = 2; return 0; }}
    int cuDeviceGet(int *device, int ordinal) {{ *device = ordinal; return 0; }}
    int cuDeviceGetName(char *name, int size, int device) {{ strcpy(name, "GPU\\xff"); return 0; }}
    int cuDeviceTotalMem_v2(size_t *bytes, int device) {{ *bytes = 80ull << 30; return 0; }}
    int cuDeviceGetAttribute(int *value, int what, int device) {{
        *value = what == 75 ? 9 : 0;
        return 0;
    }}
"""
NOT_A_LIBRARY = "EXE format" if IS_WINDOWS else "invalid ELF header"
PAIR = "int {function}(int *major, int *minor) {{ *major = {0}; *minor = {1}; return 0; }}"
SINGLE = "int {function}(int *version) {{ *version = {0}; return 0; }}"
PROPERTY = "int {function}(int part, int *n) {{ *n = (int[]){{{0}, {1}, {2}}}[part]; return 0; }}"
CODED = "int {function}(int *version) {{ *version = {0} * 10000 + {1} * 100 + {2}; return 0; }}"


@pytest.fixture(scope="module")
def driver(c_library):
    @functools.cache
    def driver(version=12090, status=0, on_load="", on_init=""):
        return c_library("libcuda.so.1", DRIVER.format(**locals()))

    return driver


@pytest.fixture(scope="module")
def paired(c_library):
    def paired(name, function, *version):
        return c_library(name, PAIR.format(*version, function=function))

    return paired


@pytest.fixture(scope="module")
def numbered(c_library):
    """A library with version numbers of its own, which has only the function that tells them."""

    def numbered(name, minor):
        known = catalog(name)
        [[(way, function)]] = (way.items() for way in known.library["version"])
        parts = release(known, numbering.parse(minor))
        source = (PROPERTY if way == "properties" else CODED).format(*parts, function=function)
        return c_library(f"lib{name}.so", source)

    return numbered


@pytest.fixture(scope="module")
def sound_machine(c_library, driver, paired, numbered):
    """Variables that name a working file for every library, so no installed one is used."""
    files = {
        "driver": driver(),
        "runtime": c_library(
            "libcudart.so.12", SINGLE.format(12090, function="cudaRuntimeGetVersion")
        ),
        "nvrtc": paired("libnvrtc.so.12", "nvrtcVersion", 12, 9),
        "nvjitlink": paired("libnvJitLink.so.12", "nvJitLinkVersion", 12, 9),
        "nvvm": paired("libnvvm.so.4", "nvvmVersion", 2, 0),
        "nvfatbin": paired("libnvfatbin.so.12", "nvFatbinVersion", 12, 9),
        "cupti": c_library("libcupti.so.12", "int cuptiFinalize(void) { return 0; }"),
        "nvml": c_library("libnvidia-ml.so.575.57", "int nvmlInit_v2(void) { return 0; }"),
        "cufile": c_library("libcufile.so.0", SINGLE.format(1140, function="cuFileGetVersion")),
    }
    files |= {name: numbered(name, "12.9") for name in LIBRARIES if name not in files}
    return {f"CUDAFFI_{name.upper()}_PATH": path for name, path in files.items()}


@pytest.fixture
def doctor(sound_machine, mode):
    def doctor(*options, **changes):
        environment = sound_machine | {"CUDAFFI_MODE": mode, "CUDAFFI_CUDA": None} | changes
        done = process.run("-m", "cudaffi", "doctor", *options, check=False, **environment)
        assert done.stderr == ""
        return done

    return doctor


@pytest.fixture
def report(doctor):
    def report(**changes):
        done = doctor("--json", **changes)
        report = json.loads(done.stdout)
        assert done.returncode == bool(report["problems"])
        return report

    return report


def only(findings):
    (finding,) = findings
    return finding["id"], f"{finding['message']} {finding['cure']}"


def test_a_sound_machine_is_described_and_has_no_problems(doctor, driver, mode):
    done = doctor(CUDAFFI_CUDA="12.4")
    assert done.returncode == 0
    lines = done.stdout.splitlines()
    at = lines.index(f"driver     CUDA 12.9 acting as 12.4, snapshot 12.4, {mode} mode")
    assert lines[at + 1].strip() == f"{driver()} (CUDAFFI_DRIVER_PATH)"
    assert (
        lines[at + 2]
        .strip()
        .startswith(f"lacks {436 if IS_WINDOWS else 452} symbols: cuArray3DCreate_v2, ")
    )
    assert f"cufft      version 11.4.0 for CUDA 12.9, snapshot 12.9, {mode} mode" in lines
    assert "variable   CUDAFFI_CUDA=12.4" in lines
    assert lines[-3:] == ["gpu 1      GPU\\xff, sm_90, 80.0 GiB", "", "0 problems found."]


@pytest.mark.linux
def test_copies_of_a_library_that_were_passed_over_are_listed(
    report, sound_machine, paired, tmp_path
):
    for home, major in (("conda", 13), ("home", 12)):
        (tmp_path / home / "lib").mkdir(parents=True)
        shutil.copy(
            paired(f"libnvrtc.so.{major}", "nvrtcVersion", major, 0), tmp_path / home / "lib"
        )
    homes = {"CONDA_PREFIX": tmp_path / "conda", "CUDA_HOME": tmp_path / "home"}
    facts = report(CUDAFFI_NVRTC_PATH=None, **homes)["libraries"]["nvrtc"]
    assert facts["version"].startswith("12.")
    newer = str(tmp_path / "conda/lib/libnvrtc.so.13")
    assert {"path": newer, "found_by": "CONDA_PREFIX", "version": "13"} in facts["passed_over"]


def test_a_missing_driver_is_reported_with_the_places_searched(report):
    if cudaffi.driver.available("cuInit"):
        pytest.skip("this machine's driver cannot be hidden")
    kind, text = only(report(CUDAFFI_DRIVER_PATH=None)["problems"])
    assert kind == "no-driver"
    assert f"the system loader ({'nvcuda.dll' if IS_WINDOWS else 'libcuda.so.1'})" in text
    assert "Install NVIDIA's driver" in text


@pytest.mark.parametrize(
    ("status", "expected", "cure"),
    [
        (34, "stub", "{path} is the toolkit's stub"),
        (803, "mismatch", "{path} does not fit the kernel's NVIDIA module"),
        (804, "compat-unsupported", "{path} is a forward-compatibility library"),
        (100, "no-device", "CUDA_VISIBLE_DEVICES"),
        (12345, "start-failed", "See whether nvidia-smi works"),
    ],
)
def test_a_driver_that_does_not_start_is_explained_by_its_status(
    report, driver, status, expected, cure
):
    path = driver(status=status)
    kind, text = only(report(CUDAFFI_DRIVER_PATH=path)["problems"])
    assert kind == expected
    assert cure.format(path=path) in text


def test_a_toolkit_too_new_for_a_real_driver_is_a_problem(report, real_driver):
    problems = report(CUDAFFI_DRIVER_PATH=real_driver("11.4"))["problems"]
    _, text = only(problem for problem in problems if problem["id"] == "toolkit-too-new")
    assert "The driver is for CUDA 11.4, which is too old for CUDA runtime 12.9, NVRTC 12.9" in text
    assert '"cu11"' in text


def test_a_library_is_too_new_by_its_cuda_and_not_by_its_own_number(report, numbered):
    kind, text = only(report(CUDAFFI_CUFFT_PATH=numbered("cufft", "13.0"))["problems"])
    assert kind == "toolkit-too-new"
    assert "too old for cuFFT for CUDA 13.0." in text
    assert 'the extra "cufft-cu12"' in text


@pytest.mark.parametrize(
    ("version", "note"), [(12040, "ptx-too-new"), (13090, "newer-than-snapshots")]
)
def test_what_limits_only_some_programs_is_a_note(report, driver, version, note):
    found = report(CUDAFFI_DRIVER_PATH=driver(version))
    assert (found["problems"], only(found["notes"])[0]) == ([], note)


def test_an_nvjitlink_older_than_nvrtc_is_a_problem(report, paired):
    old = paired("libnvJitLink.so.12", "nvJitLinkVersion", 12, 4)
    kind, text = only(report(CUDAFFI_NVJITLINK_PATH=old)["problems"])
    assert kind == "nvjitlink-too-old"
    assert "nvJitLink 12.4 is older than NVRTC 12.9" in text


@pytest.mark.slow
def test_a_fallback_to_abi_mode_is_a_problem(report, trimmed_package):
    kind, text = only(report(**trimmed_package("12.9", "13.5"))["problems"])
    assert kind == "abi-fallback"
    assert "Calls to driver, runtime, " in text
    assert "the compiled module was not built" in text


@pytest.mark.parametrize(
    ("changes", "expected", "fragment"),
    [
        ({"CUDAFFI_MODE": "fast"}, "bad-setting", "CUDAFFI_MODE='fast' is not a mode"),
        ({"CUDAFFI_NVVM_PATH": __file__}, "bad-library", "is not a usable NVVM library"),
        ({"CUDAFFI_NVVM_PATH": __file__}, "bad-library", NOT_A_LIBRARY),
    ],
)
def test_a_wrong_setting_is_a_problem(report, changes, expected, fragment):
    kind, text = only(report(**changes)["problems"])
    assert kind == expected
    assert fragment in text


@pytest.mark.linux
def test_a_damaged_file_on_the_search_path_is_a_problem(report, tmp_path):
    (tmp_path / "libnvidia-ml.so.1").write_bytes(b"cut short")
    kind, text = only(report(CUDAFFI_NVML_PATH=None, LD_LIBRARY_PATH=tmp_path)["problems"])
    assert kind == "bad-library"
    assert f"{tmp_path}/libnvidia-ml.so.1: file too short" in text


@pytest.mark.parametrize(
    ("fault", "fragment"),
    [
        pytest.param(
            {"on_load": "*(volatile int *)0 = 0"},
            "CUDA driver library ended the process (Segm",
            marks=pytest.mark.linux,
        ),
        ({"on_init": 'fputs("fatal", stderr); exit(3)'}, "(exit status 3: fatal)"),
    ],
)
def test_a_driver_that_crashes_is_reported_and_other_libraries_are_examined(
    report, driver, fault, fragment
):
    found = report(CUDAFFI_DRIVER_PATH=driver(**fault))
    kind, text = only(found["problems"])
    assert kind == "crash"
    assert fragment in text
    assert found["libraries"]["cublas"]["version"] == "12.9"
    assert IS_WINDOWS or found["libraries"]["cufile"]["version"] == "12.9"


def test_a_driver_that_hangs_is_reported_after_the_timeout(sound_machine, driver, monkeypatch):
    for name, path in (
        sound_machine | {"CUDAFFI_DRIVER_PATH": driver(on_load="sleep(600)")}
    ).items():
        monkeypatch.setenv(name, os.fspath(path))
    libraries, _ = examine(timeout=2)
    assert libraries["driver"] == {"failure": "crash", "message": "gave no answer within 2 s"}


@pytest.mark.gpu
def test_a_real_gpu_and_its_driver_are_reported(cli):
    found = cli("doctor", "--json").json
    assert found["gpus"][0]["name"] == cudaffi.driver.cuDeviceGetName(0)
    assert found["libraries"]["driver"]["path"] == cudaffi.driver.info.path
