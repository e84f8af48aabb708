"""`require`, and the pytest plugin that skips by it."""

import textwrap

import pytest
from packaging.specifiers import SpecifierSet
from packaging.version import Version
from support import process

import cudaffi


@pytest.fixture
def old(standin):
    return standin("driver", 12040).load()


@pytest.mark.parametrize("version", ["", ">=12.4", "==12.*", SpecifierSet(">=12,<13")])
def test_require_returns_none_if_all_needs_are_met(old, version):
    symbols = ["cuInit", "cuCtxCreate", "CUdevResource", "CU_JIT_WALL_TIME"]
    assert cudaffi.require(old, version, symbols=symbols) is None


def test_one_message_lists_all_that_is_lacking(old):
    with pytest.raises(cudaffi.SymbolUnavailableError) as caught:
        cudaffi.require(old, ">=12.6", symbols=["cuLogsCurrent", "cuInit", "CU_JIT_SPLIT_COMPILE"])
    assert str(caught.value).splitlines() == [
        f"The CUDA driver at {old.info.path} is for CUDA 12.4, but this program needs:",
        "  CUDA >=12.6",
        "  cuLogsCurrent, which came with CUDA 12.9",
        "  CU_JIT_SPLIT_COMPILE, which came with CUDA 13.0",
        "Install an NVIDIA driver for CUDA 13.0 or later.",
    ]
    error = caught.value
    assert (error.symbol, error.since, error.found) == (
        "cuLogsCurrent",
        Version("13.0"),
        Version("12.4"),
    )


@pytest.mark.parametrize(
    ("version", "symbols", "message"),
    [
        ("<12", [], "CUDA 11.8 has all of that"),
        ("<12.6", ["cuLogsCurrent"], "No CUDA version that this cudaffi knows has all of that"),
        ("", ["cuInitt"], "did you mean cuInit"),
    ],
)
def test_needs_that_an_upgrade_does_not_meet_are_explained(old, version, symbols, message):
    with pytest.raises(cudaffi.SymbolUnavailableError, match=message):
        cudaffi.require(old, version, symbols=symbols)


def test_requiring_a_version_fails_if_the_library_does_not_tell_it(standin):
    with pytest.raises(cudaffi.SymbolUnavailableError, match="does not tell its version"):
        cudaffi.require(standin("nvvm").load(), ">=12")


def test_a_missing_library_is_reported_with_what_the_program_needs(tmp_path):
    absent = cudaffi.load("nvrtc", path=tmp_path / "absent.so")
    with pytest.raises(cudaffi.LibraryNotFoundError) as caught:
        cudaffi.require(absent, ">=12.4", symbols=["nvrtcGetLTOIR"])
    assert str(caught.value).startswith(
        "This program needs the NVRTC library (CUDA >=12.4, nvrtcGetLTOIR)"
    )
    assert caught.value.searched == (str(tmp_path / "absent.so"),)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"version": "12.4"}, ValueError, "a specifier such as '>=12.4', not '12.4'"),
        ({"version": 12.4}, TypeError, "not float"),
        ({"symbols": "cuInit"}, TypeError, "a list of names"),
        ({"symbols": [cudaffi.driver.cuInit]}, TypeError, "a list of names"),
        ({"library": "cuda"}, ValueError, "'cuda' is not a library"),
    ],
)
def test_wrong_arguments_of_require_are_refused(arguments, error, message):
    with pytest.raises(error, match=message):
        cudaffi.require(**{"library": "driver"} | arguments)


@pytest.mark.toolkit
@pytest.mark.cudaffi("nvrtc", ">=12.0", symbols=["nvrtcGetLTOIR"])
def test_the_marker_lets_through_only_what_it_asks_for():
    assert cudaffi.nvrtc.nvrtcVersion() >= (12, 0)


SUITE = """
    import cudaffi, pytest

    @pytest.mark.cudaffi("driver", ">=12.4")
    class TestRecent:
        def test_version(self):
            print("acts as", cudaffi.driver.cuDriverGetVersion())

        @pytest.mark.cudaffi("driver", symbols=["cuLogsCurrent"])
        def test_logs(self):
            cudaffi.driver.cuLogsCurrent(0)
"""


@pytest.fixture
def run_suite(tmp_path, fake):
    def run_suite(*options, tests=SUITE, conftest="", plugin=("-p", "pytest_cudaffi"), driver=None):
        (tmp_path / "test_user.py").write_text(textwrap.dedent(tests))
        (tmp_path / "conftest.py").write_text(conftest)
        done = process.run(
            *("-m", "pytest", "-s", "-rs", "--strict-markers", *plugin, *options),
            check=False,
            cwd=tmp_path,
            CUDAFFI_DRIVER_PATH=driver or fake.path,
            PYTEST_DISABLE_PLUGIN_AUTOLOAD=1,
        )
        return done.stdout + done.stderr

    return run_suite


def test_a_suite_runs_as_if_on_an_older_driver(run_suite):
    assert "2 passed" in run_suite()
    output = run_suite(
        "--cudaffi-cuda", "12.6", conftest="import cudaffi; cudaffi.driver.cuInit(0)"
    )
    assert "1 passed, 1 skipped" in output
    assert "acts as 12060" in output
    assert "SKIPPED [1] test_user.py:9: The CUDA driver at " in output
    assert "needs: cuLogsCurrent, which came with CUDA 12.9" in output


def test_a_suite_skips_without_the_library(run_suite, tmp_path):
    output = run_suite(driver=tmp_path / "absent.so")
    assert "2 skipped" in output
    assert "no driver library was found" in output


def test_a_mistyped_symbol_is_an_error_and_no_skip(run_suite):
    output = run_suite(tests=SUITE.replace('["cuLogsCurrent"]', '["cuLogCurrent"]'))
    assert "1 passed, 1 error" in output


def test_a_wrong_or_late_option_is_refused(run_suite):
    assert "--cudaffi-cuda='9.0' is not a CUDA version" in run_suite("--cudaffi-cuda=9.0")
    early = "import cudaffi; cudaffi.driver.cuInit(0); pytest_plugins = ['pytest_cudaffi']"
    assert "came too late" in run_suite("--cudaffi-cuda=12.4", conftest=early, plugin=())


def test_a_suite_that_does_not_use_the_plugin_never_imports_cudaffi(run_suite):
    tests = """
        import sys

        def test_modules():
            assert [name for name in sys.modules if "ffi" in name] == ["pytest_cudaffi"]
    """
    assert "1 passed" in run_suite(tests=tests)
