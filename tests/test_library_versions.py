"""Libraries whose version numbers are their own, and not CUDA's."""

import os
import shutil

import pytest
from packaging.version import Version
from support import process
from support.compiler import compile_library
from support.system import LIBRARY_FOLDER, SEARCH_VARIABLE, file_name

import cudaffi

PROPERTY = "int {}(int part, int *value) {{ *value = (int[]){{{}}}[part]; return 0; }}"


@pytest.fixture
def numbered(c_library):
    def numbered(library, number, file="libnumbered.so"):
        return c_library(file, PROPERTY.format(f"{library}GetProperty", number.replace(".", ",")))

    return numbered


@pytest.fixture
def install(tmp_path):
    """Lays a file out as NVIDIA's wheel for a major version of CUDA does."""

    def install(file, project, number, major, site="site"):
        folder = tmp_path / site / "nvidia" / ("cu13" if major == 13 else project) / LIBRARY_FOLDER
        folder.mkdir(parents=True, exist_ok=True)
        suffix = f"_cu{major}" * (major < 13)
        (tmp_path / site / f"nvidia_{project}{suffix}-{number}.dist-info").mkdir()
        return shutil.copy(file, folder)

    return install


@pytest.fixture
def shown(c_library, tmp_path):
    """What a fresh process prints, when it sees only the wheels of this test."""

    def shown(expression, driver, before="", **environment):
        code = f"""
            import ctypes, os, sys, cudaffi.driver, cudaffi._prototype, packaging.version, pytest
            sys.path[:] = [p for p in sys.path if not os.path.isdir(p + "/nvidia")]
            sys.path.append({str(tmp_path / "site")!r})
            {before}
            print({expression})
        """
        source = f"int cuDriverGetVersion(int *version) {{ *version = {driver}; return 0; }}"
        cleared = dict.fromkeys(("CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH", "CUDAFFI_CUDA"))
        path = c_library("libcuda.so.1", source)
        return process.output(code, CUDAFFI_DRIVER_PATH=path, **cleared | environment)

    return shown


@pytest.mark.parametrize(
    ("library", "number", "cuda", "snapshot", "is_newer"),
    [
        ("curand", "10.4.0", "13.0", "13.0", False),
        ("curand", "10.3.10", "12.9", "12.9", False),
        ("cufft", "11.4.1", "12.9", "12.9", False),
        ("cufft", "12.0.0", "13.0", "13.0", False),
        ("cublas", "13.1.1", "13.0", "13.0", False),
        ("cublas", "11.4.1", None, "11.8", False),
        ("cusparse", "12.5.10", "12.9", "12.9", False),
        ("cusparse", "12.6.3", "13.0", "13.0", False),
        ("cusolver", "11.4.1", "11.8", "11.8", False),
        ("cusolver", "11.4.3", "12.0", "12.0", False),
        ("cufft", "12.99.0", "13.6", "13.5", True),
    ],
)
def test_a_librarys_own_version_gives_its_cuda_version(
    numbered, library, number, cuda, snapshot, is_newer
):
    info = cudaffi.load(library, path=numbered(library, number)).info
    assert (info.library_version, info.version) == (Version(number), cuda and Version(cuda))
    assert (info.snapshot, info.newer_than_snapshots) == (Version(snapshot), is_newer)


def test_a_function_that_is_too_new_names_both_numbers(numbered):
    old = cudaffi.load("cublas", path=numbered("cublas", "11.11.3"))
    message = "cublasSscal_v2_64 needs CUDA 12.0, but .* is version 11.11.3, for CUDA 11.8"
    with pytest.raises(cudaffi.SymbolUnavailableError, match=message):
        old.cublasSscal_v2_64(None, 0, 1.0, None, 1)


@pytest.mark.parametrize(
    "binding",
    ["cudaffi.cufft", "cudaffi.prototype('int f(void);', 'cufft')"],
    ids=["bound", "pasted"],
)
def test_cufft_12_is_not_taken_on_a_driver_for_cuda_12(numbered, install, shown, tmp_path, binding):
    old = install(numbered("cufft", "11.3.3", file_name("cufft", 11)), "cufft", "11.3.3.83", 12)
    new = install(numbered("cufft", "12.0.0", file_name("cufft", 12)), "cufft", "12.0.0.61", 13)
    assert [shown(f"{binding}.info.path", driver) for driver in (12080, 13000)] == [old, new]


@pytest.mark.parametrize("newer_is_a_wheel", [False, True])
def test_a_library_without_a_binding_is_chosen_to_fit_the_driver(
    c_library, install, shown, newer_is_a_wheel
):
    old, new = (c_library(file_name("toy", major), "int f;") for major in (12, 13))
    if newer_is_a_wheel:
        install(new, "toy", "13.0.0", 13)
    expression = "cudaffi.prototype('int f(void);', 'toy').info.path"
    folders = {SEARCH_VARIABLE: f"{new.parent}{os.pathsep}{old.parent}"}
    assert shown(expression, 12080, **folders) == str(old)


def test_a_copy_that_another_package_loaded_comes_first(numbered, install, shown):
    install(numbered("cufft", "12.0.0", file_name("cufft", 12)), "cufft", "12.0.0.61", 13)
    theirs = numbered("cufft", "11.4.1", file_name("cufft", 11))
    environment = {SEARCH_VARIABLE: theirs.parent, "CUDAFFI_CUDA": "13.0"}
    assert [
        shown("cudaffi.cufft.info.library_version", 13000, before, **environment)
        for before in ("", f"ctypes.CDLL({str(theirs)!r})")
    ] == ["12.0.0", "11.4.1"]


def test_a_missing_library_names_its_extra(shown):
    before = "caught = pytest.raises(cudaffi.LibraryNotFoundError, getattr, "
    before += "cudaffi.cufft, 'info')"
    if shown("cudaffi.cufft.available('cufftCreate')", 12080) == "True":
        pytest.skip("this machine's cuFFT cannot be hidden")
    assert 'the extra "cufft-cu12"' in shown("caught.value", 12080, before)


@pytest.mark.parametrize(("site", "patch"), [("site", 5), ("other", 4)])
def test_what_a_wheel_links_to_is_found_beside_it_or_in_another_folder(
    install, shown, tmp_path, site, patch
):
    """This cuSOLVER has no rpath, and reports the patch number of the cuSPARSE that it got."""

    def build(number, name, code, *flags):
        (tmp_path / "source.c").write_text(code)
        target = tmp_path / number / name
        return compile_library(target, [tmp_path / "source.c"], f"-Wl,-soname,{name}", *flags)

    copies = [("12.5.4", 12, "other"), ("12.6.3", 13, "site"), ("12.5.5", 12, "site")]
    for number, major, folder in copies[: 2 + (site == "site")]:
        code = PROPERTY.format("cusparseGetProperty", number.replace(".", ","))
        linked = build(number, file_name("cusparse", 12), code)
        install(linked, "cusparse", number, major, folder)
    code = """
        int cusparseGetProperty(int, int *);
        int cusolverGetProperty(int part, int *value) {
            return part == 2 ? cusparseGetProperty(2, value) : (*value = part ? 7 : 11, 0);
        }"""
    install(build("11.7.5", file_name("cusolver", 11), code, linked), "cusolver", "11.7.5", 12)
    before = f"sys.path.insert(0, {str(tmp_path / 'other')!r})"
    assert shown("cudaffi.cusolver.info.library_version", 13000, before) == f"11.7.{patch}"
