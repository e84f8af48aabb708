"""Finding a driver, matching its snapshot, and saying what is missing."""

import ast
import os
import shutil
import threading
from pathlib import Path

import pytest
from packaging.version import Version
from support import process
from support.cases import SLOW_BUT_DRIVER
from support.compiler import compile_library
from support.threads import run_together

import cudaffi
from cudaffi._dispatch import artifacts
from cudaffi._dispatch.catalog import catalog

EXPORTS = {
    int(file.stem): frozenset(file.read_text().split())
    for file in (Path(__file__).parent / "data" / "driver-exports").iterdir()
}
ABSENT = "cuEventCreateFromEGLSync"  # No driver for x86-64 has it.
NO_SYSTEM_DRIVER = pytest.mark.skipif(
    cudaffi.driver.available("cuInit"), reason="this machine has a driver"
)


def ask_real_driver(path, expression, **environment):
    """Evaluates in a new process, since a loaded driver serves every later libcuda.so.1."""
    code = f"from cudaffi import driver; info = driver.info; print(({expression},))"
    return ast.literal_eval(process.output(code, CUDAFFI_DRIVER_PATH=path, **environment))


@pytest.mark.parametrize("version", ["12.0", "12.4", "12.9", "13.2"])
@pytest.mark.parametrize("per_thread", ["0", "1"])
def test_a_real_driver_gets_its_own_snapshot_with_nothing_missing(
    real_driver, mode, version, per_thread
):
    facts = (
        "str(info.version), str(info.snapshot), info.mode, info.missing, driver.cuGetErrorName(2)"
    )
    answer = ask_real_driver(real_driver(version), facts, CUDAFFI_PER_THREAD_STREAM=per_thread)
    assert answer == (version, version, mode, (), "CUDA_ERROR_OUT_OF_MEMORY")


@pytest.mark.parametrize(
    ("version", "acting_as"),
    [*((each, None) for each in ("11.4", "12.0", "12.4", "12.9", "13.2")), ("13.2", "11.8")],
)
@pytest.mark.parametrize("per_thread", ["0", "1"])
def test_a_real_driver_has_all_that_the_quick_paths_call(
    real_driver, mode, version, acting_as, per_thread
):
    answer = process.output(
        "from cudaffi.core.backend import IS_COMPILED; print(IS_COMPILED)",
        CUDAFFI_DRIVER_PATH=real_driver(version),
        CUDAFFI_CUDA=acting_as,
        CUDAFFI_PER_THREAD_STREAM=per_thread,
    )
    assert answer == str(mode == "api")


def test_the_11_4_driver_gets_11_8_and_a_list_of_what_it_lacks(real_driver):
    *versions, missing = ask_real_driver(
        real_driver("11.4"), "str(info.version), str(info.snapshot), info.missing"
    )
    assert versions == ["11.4", "11.8"]
    assert set(missing) == set(catalog("driver").interface(11080)["wrappers"]) - {
        *EXPORTS[11040],
        ABSENT,
    }
    assert "cuLaunchKernelEx" in missing


def test_what_a_driver_older_than_all_snapshots_lacks_is_explained(standin):
    with pytest.raises(
        cudaffi.SymbolUnavailableError, match=r"cuLaunchKernelEx needs CUDA 11.8.*11.4"
    ):
        standin("driver", 11040, EXPORTS[11040]).load().cuLaunchKernelEx(None, None, None, None)


@pytest.mark.parametrize("version", sorted(EXPORTS)[1:])
def test_with_a_real_export_list_every_name_of_its_time_is_available(standin, version):
    driver, known = standin("driver", version, EXPORTS[version]).load(), catalog("driver")
    assert driver.info.missing == ()
    for name in known.names():
        if known[name]["kind"] == "function" and name != ABSENT:
            assert driver.available(name) == (known[name]["since"] <= version), name
    with pytest.raises(cudaffi.SymbolUnavailableError, match="exists only on some platforms"):
        getattr(driver, ABSENT)(1, 0)


def test_a_driver_that_claims_14_gets_the_newest_snapshot_and_padded_structs(standin):
    fake = standin("driver", 14000)
    driver = fake.load()
    assert (driver.info.version, driver.info.snapshot) == (Version("14.0"), Version("13.5"))
    assert driver.info.newer_than_snapshots
    size = len(bytes(driver.CUdevprop()))
    for _ in range(2):
        fake.script("cuDeviceGetProperties", peek={0: size + 1024}, poke={0: b"\1" * (size + 1024)})
        assert bytes(driver.cuDeviceGetProperties(0)) == b"\1" * size
        assert fake.pointee(0) == bytes(size + 1024)


def test_a_version_between_snapshots_gets_the_older(standin):
    assert standin("driver", 12070).load().info.snapshot == Version("12.6")


def test_a_function_of_12_9_is_unavailable_when_the_driver_acts_as_12_8(real_driver):
    question = "driver.available('cuLogsCurrent'), driver.cuDriverGetVersion()"
    assert ask_real_driver(real_driver("12.9"), question) == (True, 12090)
    assert ask_real_driver(real_driver("12.9"), question, CUDAFFI_CUDA="12.8") == (False, 12080)


def test_a_newer_function_imports_and_names_both_versions_when_called(real_driver):
    code = """
        from cudaffi import SymbolUnavailableError
        from cudaffi.driver import cuDevSmResourceSplit
        try:
            cuDevSmResourceSplit(1, None, 0, [])
        except SymbolUnavailableError as error:
            print(error.symbol, error.since, error.found, error, sep="|")
    """
    *facts, message = process.output(
        code, CUDAFFI_DRIVER_PATH=real_driver("13.2"), CUDAFFI_CUDA="13.0"
    ).split("|")
    assert facts == ["cuDevSmResourceSplit", "13.1", "13.0"]
    assert "cuDevSmResourceSplit needs CUDA 13.1" in message
    assert "acting as 13.0" in message


def test_the_cure_for_an_old_driver_is_a_newer_one(standin):
    with pytest.raises(
        cudaffi.SymbolUnavailableError,
        match=r"needs CUDA 13.1.*for CUDA 13.0\. Install an NVIDIA driver",
    ):
        standin("driver", 13000).load().cuDevSmResourceSplit(1, None, 0, [])


def test_one_missing_symbol_fails_only_that_call(standin):
    driver = standin("driver", 12090, EXPORTS[12090] - {"cuMemAlloc_v2"}).load()
    assert driver.info.missing == ("cuMemAlloc_v2",)
    assert driver.cuDeviceGetCount() == 3
    with pytest.raises(cudaffi.SymbolUnavailableError, match="is not exported"):
        driver.cuMemAlloc(1)
    with pytest.raises(cudaffi.SymbolUnavailableError):
        _ = driver.lib.cuMemAlloc


@pytest.mark.parametrize(("setting", "suffix"), [("1", "_ptsz"), ("0", ""), ("", "")])
@pytest.mark.linux
def test_per_thread_streams_pick_the_other_symbols(fake, monkeypatch, tmp_path, setting, suffix):
    monkeypatch.setenv("CUDAFFI_PER_THREAD_STREAM", setting)
    (tmp_path / "libcuda.so").symlink_to(fake.path)
    driver = cudaffi.load("driver", path=tmp_path / "libcuda.so")
    (
        driver.cuStreamSynchronize(None),
        driver.cuStreamSynchronize(None),
        driver.lib.cuStreamSynchronize(driver.ffi.NULL),
    )
    assert fake.trace[-3:] == [f"cuStreamSynchronize{suffix}"] * 3


def test_two_drivers_load_side_by_side_and_share_their_types(standin):
    old, new = standin("driver", 12000), standin("driver", 13050)
    old.load().cuInit(0), new.load().cuInit(0)
    old.script(""), new.script("")
    old.load().cuInit(0), new.load().cuCtxSynchronize()
    assert (old.trace, new.trace) == (["cuInit"], ["cuCtxSynchronize"])
    assert old.load().CUstream is new.load().CUstream is cudaffi.driver.CUstream


def test_plain_cffi_is_unchecked_and_passes_unions_by_value(fake):
    driver = fake.load()
    ffi, lib = driver.ffi, driver.lib
    fake.script("cuMemAdvise_v2", status=1)
    location = ffi.new("CUmemLocation *", {"type": 1, "id": 7})
    assert lib.cuMemAdvise(8, 16, lib.CU_MEM_ADVISE_SET_READ_MOSTLY, location[0]) == 1
    assert [fake.word(i) for i in range(4)] == [8, 16, 1, 7 << 32 | 1]
    assert lib.CUDA_VERSION == 13050
    assert {"cuMemAlloc", "cuMemAlloc_v2"} <= set(dir(lib))
    assert not hasattr(lib, "cuNothing")


def test_load_is_lazy_and_cached(tmp_path):
    absent = cudaffi.load("driver", path=tmp_path / "absent.so")
    assert absent is cudaffi.load("driver", path=str(tmp_path / "absent.so"))
    assert callable(absent.cuInit)
    assert not absent.available("cuInit")
    assert cudaffi.load("driver").cuInit is cudaffi.driver.cuInit


@pytest.mark.parametrize("library", SLOW_BUT_DRIVER)
def test_every_name_can_be_imported_without_cuda(library, tmp_path):
    code = f"""
        import pydoc
        from cudaffi.{library} import *
        import cudaffi.{library} as module
        assert all(name in globals() for name in dir(module))
        print(len(dir(module)), "cuda" in pydoc.render_doc(module).lower())
    """
    count, documented = process.output(
        code, **{f"CUDAFFI_{library.upper()}_PATH": tmp_path / "none"}
    ).split()
    assert (int(count), documented) == (len(catalog(library).names()) + 1, "True")


def test_the_first_call_imports_nothing_heavy(fake):
    if not Path(artifacts.BUILT).is_dir():
        pytest.skip("a bare checkout runs the generator")
    code = """
        import sys
        before = set(sys.modules)
        from cudaffi import driver
        driver.cuInit(0)
        print(*set(sys.modules) - before)
    """
    loaded = {
        name.partition(".")[0]
        for name in process.output(code, CUDAFFI_DRIVER_PATH=fake.path).split()
    }
    assert not loaded & {
        "cffi",
        "pycparser",
        "numpy",
        "packaging",
        "typing",
        "re",
        "enum",
        "pathlib",
        "importlib",
    }


def test_the_objects_leave_out_imports_that_few_programs_need():
    if not Path(artifacts.BUILT).is_dir():
        pytest.skip("a bare checkout runs the generator")
    code = """
        import numpy, sys
        before = set(sys.modules)
        from cudaffi import Program
        print(*set(sys.modules) - before)
    """
    assert not set(process.output(code).split()) & {"packaging", "shutil", "tempfile", "uuid"}


def test_the_imports_at_exit_leave_out_typing(fake):
    if not Path(artifacts.BUILT).is_dir():
        pytest.skip("a bare checkout runs the generator")
    code = """
        import atexit, sys
        before = set(sys.modules)
        atexit.register(lambda: print(*set(sys.modules) - before))
        from cudaffi import driver
        driver.cuInit(0)
    """
    loaded = set(process.output(code, CUDAFFI_DRIVER_PATH=fake.path).split())
    assert "cudaffi._engine.calls.failure" in loaded
    assert "typing" not in loaded


@NO_SYSTEM_DRIVER
def test_no_driver_lists_the_places_and_the_cure():
    with pytest.raises(cudaffi.LibraryNotFoundError, match="Install NVIDIA's driver") as caught:
        cudaffi.driver.cuInit(0)
    assert caught.value.library == "driver"
    assert all(place in str(caught.value) for place in caught.value.searched)
    with pytest.raises(cudaffi.LibraryNotFoundError):
        _ = cudaffi.driver.info


@pytest.mark.linux
def test_the_stub_driver_is_named_with_its_cure(tmp_path):
    source = tmp_path / "stub.c"
    source.write_text("".join(f"int {name}() {{ return 34; }}" for name in EXPORTS[13020]))
    driver = cudaffi.load(
        "driver", path=compile_library(tmp_path / "stubs" / "libcuda.so", [source])
    )
    assert driver.info.version is None
    with pytest.raises(
        cudaffi.CudaError, match=r"stubs/libcuda.so is the toolkit's stub.*LD_LIBRARY_PATH"
    ):
        driver.cuInit(0)


@pytest.mark.parametrize("kind", ["absent", "text", "folder", "another library"])
def test_a_named_file_that_is_not_a_driver_fails_without_fallback(tmp_path, standin, kind):
    path = tmp_path / "my lïbcuda.so"
    {
        "absent": lambda: None,
        "text": lambda: path.write_text("not a library" * 100),
        "folder": path.mkdir,
        "another library": lambda: shutil.copy(standin("nvrtc").path, path),
    }[kind]()
    with pytest.raises(
        cudaffi.LibraryNotFoundError, match=r"my lïbcuda.so.*not a usable CUDA driver.*Point it at"
    ):
        cudaffi.load("driver", path=path).cuInit(0)


@pytest.mark.parametrize(
    ("variable", "value", "cure"),
    [
        ("CUDAFFI_MODE", "fast", "Use 'api'"),
        ("CUDAFFI_CUDA", "twelve", "Use one of 11.8, 12.0"),
        ("CUDAFFI_CUDA", "12", "Use one of"),
        ("CUDAFFI_CUDA", "10.2", "Use one of"),
        ("CUDAFFI_CUDA", "12.40", "Use one of"),
        ("CUDAFFI_CUDA", "14.0", "Use one of"),
        ("CUDAFFI_PER_THREAD_STREAM", "yes", "Use 1 for on"),
    ],
)
def test_a_wrong_variable_is_one_clear_error(variable, value, cure):
    done = process.run("-m", "cudaffi", "demo", check=False, **{variable: value})
    assert done.returncode == 2
    assert done.stderr.startswith(f"cudaffi: {variable}={value!r}")
    assert cure in done.stderr
    assert done.stderr.count("\n") == 1


def test_wrong_arguments_of_load_are_refused_at_once():
    with pytest.raises(ValueError, match="Use one of driver, runtime"):
        cudaffi.load("cudnn")
    with pytest.raises(cudaffi.ConfigurationError, match="mode='quick'"):
        cudaffi.load("driver", mode="quick")
    with pytest.raises(TypeError, match="'12.4'"):
        cudaffi.load("driver", cuda=12.4)
    for name, value in {"per_thread_stream": "0", "path": 1}.items():
        with pytest.raises(TypeError, match=name):
            cudaffi.load("driver", **{name: value})


@pytest.mark.parametrize("damage", ["absent", "stale", "corrupt"])
def test_without_a_current_compiled_module_the_abi_one_serves(fake, mode, tmp_path, damage):
    if mode != "api":
        pytest.skip("needs compiled modules")
    for file in Path(artifacts.BUILT).glob("driver*"):
        if not file.name.startswith("driver_13050_api"):
            (tmp_path / file.name).symlink_to(file)
        elif damage == "corrupt":
            (tmp_path / file.name).write_bytes(b"corrupt")
        elif damage == "stale":
            stamp = catalog("driver").modules[13050][1].to_bytes(8, "little")
            (tmp_path / file.name).write_bytes(file.read_bytes().replace(stamp, stamp[::-1]))
    code = f"""
        import cudaffi._dispatch.modules
        cudaffi._dispatch.modules.BUILT = {str(tmp_path)!r}
        driver = cudaffi.load("driver", mode="auto")
        counts = driver.cuDeviceGetCount(), driver.cuDeviceGetCount()
        print(driver.info.mode, driver.info.snapshot, *counts)
        try:
            cudaffi.load("driver", mode="api").cuInit(0)
        except cudaffi.ConfigurationError as error:
            print(error)
    """
    served, refusal = process.output(code, CUDAFFI_DRIVER_PATH=fake.path).splitlines()
    assert served == "abi 13.5 3 3"
    assert {"absent": "was not built", "stale": "is stale", "corrupt": "does not load"}[
        damage
    ] in refusal


def test_threads_race_into_the_first_call_against_a_slow_loader(c_library):
    source = """
        #include <unistd.h>
        static int asked;
        __attribute__((constructor)) static void start(void) { usleep(200000); }
        int cuDriverGetVersion(int *version) { asked++; usleep(50000); *version = 13000; return 0; }
        int cuDeviceGetCount(int *count) { *count = asked; return 0; }
    """
    path = c_library("libcuda.so.1", source)
    barrier, results = threading.Barrier(16), []

    def race():
        barrier.wait()
        driver = cudaffi.load("driver", path=path)
        results.append(
            (
                driver.cuDeviceGetCount(),
                driver.cuDeviceGetCount,
                type(driver.CUlaunchConfig(gridDimX=1)),
            )
        )

    run_together([race] * 16)
    assert len(results) == 16
    assert [count for count, *_ in set(results)] == [1]


@pytest.mark.linux
def test_the_system_loader_finds_a_driver_and_nothing_calls_cuinit(fake, tmp_path):
    (tmp_path / "libcuda.so.1").symlink_to(fake.path)
    code = """
        import ctypes
        from cudaffi import driver
        trace = (ctypes.c_char * 99).in_dll(ctypes.CDLL(driver.info.path), "record")
        print(driver.info.path, trace.value.decode())
    """
    path = os.pathsep.join([str(tmp_path), os.environ.get("LD_LIBRARY_PATH", "")])
    assert process.output(code, LD_LIBRARY_PATH=path).split() == [
        str(tmp_path / "libcuda.so.1"),
        "cuDriverGetVersion",
    ]
