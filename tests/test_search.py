"""Which copy of a toolkit library is chosen, and how each library's version is learnt."""

import ctypes
import shutil

import pytest
from packaging.version import Version
from support import process
from support.standin import DEFAULT_COUNT
from support.system import LIBRARY_FOLDER, SEARCH_VARIABLE, file_name

import cudaffi

STEMS = {"nvrtc": "nvrtc", "nvjitlink": "nvJitLink", "runtime": "cudart", "cufile": "cufile"}
PROJECTS = {
    "nvrtc": "cuda_nvrtc",
    "nvjitlink": "nvjitlink",
    "runtime": "cuda_runtime",
    "cufile": "cufile",
}


@pytest.fixture
def place(standin, tmp_path):
    def place(library, version, folder):
        suffix = 0 if library == "cufile" else version // 1000
        target = tmp_path / folder / file_name(STEMS[library], suffix)
        target.parent.mkdir(parents=True, exist_ok=True)
        return shutil.copy(standin(library, version).path, target)

    return place


@pytest.fixture
def wheel(place, tmp_path):
    def wheel(library, version, site="site"):
        major, project = version // 1000, PROJECTS[library]
        release = "1.14.1" if library == "cufile" else f"{major}.{version % 1000 // 10}.1"
        folder = f"cu{major}" if major >= 13 else project
        path = place(library, version, f"{site}/nvidia/{folder}/{LIBRARY_FOLDER}")
        (
            tmp_path
            / site
            / f"nvidia_{project}{'' if major >= 13 else f'_cu{major}'}-{release}.dist-info"
        ).mkdir()
        return path

    return wheel


@pytest.fixture
def chosen(standin, tmp_path):
    """The versions that a fresh process loads, when it sees only the wheels of this test."""

    def chosen(*libraries, driver=13050, before="", **environment):
        code = f"""
            import ctypes, os, sys, cudaffi.driver, packaging.version
            sys.path[:] = [p for p in sys.path if not os.path.isdir(p + "/nvidia")]
            sys.path += [{str(tmp_path / "site")!r}, {str(tmp_path / "later")!r}]
            {before}
            print(*(cudaffi.load(name).info.version for name in {libraries}))
        """
        cleared = dict.fromkeys(("CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH", "CUDAFFI_CUDA"))
        return process.output(
            code, CUDAFFI_DRIVER_PATH=standin("driver", driver).path, **cleared | environment
        ).split()

    return chosen


def test_each_place_in_the_search_overrides_those_after_it(place, wheel, chosen, tmp_path):
    place("nvrtc", 13000, "system")
    environment = {SEARCH_VARIABLE: tmp_path / "system"}
    assert chosen("nvrtc", **environment) == ["13.0"]
    place("nvrtc", 13010, f"the tóolkit/{LIBRARY_FOLDER.replace('lib', 'lib64')}")
    environment["CUDA_HOME"] = tmp_path / "the tóolkit"
    assert chosen("nvrtc", **environment) == ["13.1"]
    place("nvrtc", 13020, f"conda/{LIBRARY_FOLDER}")
    environment["CONDA_PREFIX"] = tmp_path / "conda"
    assert chosen("nvrtc", **environment) == ["13.2"]
    wheel("nvrtc", 13030)
    assert chosen("nvrtc", **environment) == ["13.3"]
    resident = place("nvrtc", 13040, "elsewhere")
    environment[SEARCH_VARIABLE] = resident.parent
    assert chosen("nvrtc", before=f"ctypes.CDLL({resident.name!r}, winmode=0)", **environment) == [
        "13.4"
    ]
    assert chosen("nvrtc", CUDAFFI_NVRTC_PATH=place("nvrtc", 13050, "named"), **environment) == [
        "13.5"
    ]


@pytest.mark.parametrize(
    ("driver", "expected"), [(13050, ["13.0", "13.0"]), (12040, ["12.9", "12.9"])]
)
def test_the_toolkit_is_of_a_major_that_the_driver_can_run(wheel, chosen, driver, expected):
    for library in ("nvrtc", "cufile"):
        wheel(library, 13000), wheel(library, 12090)
    assert chosen("nvrtc", "cufile", driver=driver) == expected


@pytest.mark.linux
def test_a_deleted_working_folder_does_not_stop_the_search(wheel, chosen, tmp_path):
    wheel("nvrtc", 13000)
    gone = str(tmp_path / "gone")
    before = f"sys.path.append(''); os.mkdir({gone!r}); os.chdir({gone!r}); os.rmdir({gone!r})"
    assert chosen("nvrtc", before=before) == ["13.0"]


def test_the_toolkit_keeps_to_one_major(wheel, chosen):
    runtime = wheel("runtime", 12090)
    wheel("nvrtc", 13000), wheel("nvrtc", 12090)
    assert chosen("nvrtc") == ["13.0"]
    assert chosen("nvrtc", CUDAFFI_CUDA="12.9") == ["12.9"]
    assert chosen("runtime", "nvrtc", CUDAFFI_RUNTIME_PATH=runtime) == ["12.9", "12.9"]


@pytest.mark.linux
def test_nvjitlink_is_no_older_than_nvrtc_and_the_old_one_stays_unloaded(wheel, chosen):
    wheel("nvjitlink", 12040), wheel("nvrtc", 12090), wheel("nvjitlink", 12090, site="later")
    check = (
        "cudaffi.load('nvjitlink').info; assert '/site/nvidia/nvjitlink' not in "
        "open('/proc/self/maps').read()"
    )
    assert chosen("nvjitlink", "nvrtc", before=check) == ["12.9", "12.9"]


def test_a_broken_copy_is_passed_over(wheel, chosen):
    wheel("nvrtc", 13000).write_bytes(b"truncated")
    wheel("nvrtc", 13010, site="later")
    assert chosen("nvrtc") == ["13.1"]


def test_layouts_follow_the_loaded_runtime_not_the_driver_or_cudaffi_cuda(standin):
    sizes = {
        v: len(bytes(standin("runtime", v).load(cuda="11.8").cudaDeviceProp()))
        for v in (11080, 12090, 13050)
    }
    assert sizes == {11080: 728, 12090: 1032, 13050: 1008}


@pytest.mark.linux
def test_the_11_8_runtime_is_known_without_calling_it(standin, tmp_path):
    fake = standin("runtime", 11080)
    (tmp_path / "libcudart.so").symlink_to(fake.path)
    fake.script("")
    assert cudaffi.load("runtime", path=tmp_path / "libcudart.so").info.version == Version("11.8")
    assert fake.trace == []


def test_a_runtime_of_an_unknown_major_is_refused(standin):
    with pytest.raises(cudaffi.LibraryNotFoundError, match="CUDA 14.0, whose signatures"):
        standin("runtime", 14000).load().cudaGetDeviceCount()


def test_cufile_13_3_and_13_4_load_side_by_side_with_their_own_layouts(standin):
    old, new = standin("cufile", 13030).load(), standin("cufile", 13040).load()
    assert (old.info.version, new.info.version) == (Version("13.3"), Version("13.4"))
    for level in ("L1", "L2", "L3"):
        sizes = [len(bytes(getattr(binding, f"cuFileGetStats{level}")())) for binding in (old, new)]
        assert sizes[1] - sizes[0] == 112
    assert len(new.cuFileGetStatsL3().detailed.read_size_kb_hist) == 32


@pytest.mark.linux
def test_a_cufile_newer_than_the_table_is_reported_as_such(c_library):
    source = "int cuFileGetVersion(int *version) { *version = 1230; return 0; }"
    info = cudaffi.load("cufile", path=c_library("libcufile.so.0", source)).info
    assert (info.snapshot, info.newer_than_snapshots) == (Version("13.5"), True)


@pytest.mark.linux
def test_nvml_is_known_by_its_driver_branch_without_a_call(standin, tmp_path):
    fake = standin("nvml", 12020)
    (tmp_path / "libnvidia-ml.so.1").symlink_to(fake.path)
    fake.script("")
    binding = cudaffi.load("nvml", path=tmp_path / "libnvidia-ml.so.1")
    assert binding.info.version == Version("12.2")
    assert fake.trace == []
    assert len(bytes(binding.nvmlProcessInfo_t())) == 24
    assert len(binding.nvmlDeviceGetComputeRunningProcesses(None)) == DEFAULT_COUNT


@pytest.mark.linux
def test_nvml_of_an_unknown_branch_follows_the_driver(standin, chosen, tmp_path):
    path = shutil.copy(standin("nvml", 13050).path, tmp_path / "libnvidia-ml.so.999.1")
    assert chosen("nvml", driver=13040, CUDAFFI_NVML_PATH=path) == ["13.4"]


def test_nvvm_gets_the_newest_snapshot_and_its_symbols_are_probed(standin):
    old = standin("nvvm", 12000).load()
    assert (old.info.version, old.info.snapshot, old.info.missing) == (
        None,
        Version("13.5"),
        ("nvvmLLVMVersion",),
    )
    with pytest.raises(cudaffi.SymbolUnavailableError, match="came with CUDA 13.1"):
        old.nvvmLLVMVersion("compute_90")


@pytest.mark.windows
def test_the_current_folder_is_never_searched(place, standin, tmp_path):
    shutil.copy(standin().path, place("nvrtc", 13000, "here").parent)
    code = """
        import os, sys, cudaffi.driver, packaging.version
        sys.path[:] = [p for p in sys.path if not os.path.isdir(p + "/nvidia")]
        print(cudaffi.load("driver").available("cuInit"))
        print(cudaffi.load("nvrtc").available("nvrtcVersion"))
    """
    if cudaffi.driver.available("cuInit"):
        pytest.skip("this machine's driver cannot be hidden")
    found = [process.output(code, cwd=tmp_path / "here", PATH=p) for p in (".", tmp_path / "here")]
    assert [each.split() for each in found] == [["False", "False"], ["False", "True"]]


@pytest.mark.windows
@pytest.mark.parametrize("library", ["cufile", "nccl"])
def test_a_library_that_windows_lacks_imports_and_says_so(library):
    with pytest.raises(cudaffi.LibraryNotFoundError, match="does not exist on Windows"):
        _ = getattr(cudaffi, library).info


def test_structs_follow_the_systems_long(standin):
    size = len(bytes(standin("runtime").load().cudaPointerAttributes()))
    assert size == 24 + 8 * ctypes.sizeof(ctypes.c_long)
