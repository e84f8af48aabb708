"""NCCL's releases, which are not tied to CUDA's."""

import pytest
from packaging.version import Version

import cudaffi
from cudaffi.cli import main

# NCCL exists only on Linux.
pytestmark = pytest.mark.linux


@pytest.fixture(scope="module")
def nccl(c_library):
    source = "int ncclGetVersion(int *version) { *version = 22105; return 0; }"
    return cudaffi.load("nccl", path=c_library("libnccl.so.2", source))


def test_nccl_has_no_cuda_version(nccl):
    assert (nccl.info.library_version, nccl.info.version) == (Version("2.21.5"), None)
    assert nccl.info.snapshot == Version("12.4")


def test_errors_and_require_use_nccls_own_versions(nccl):
    with pytest.raises(
        cudaffi.SymbolUnavailableError, match="Install NCCL 2.28 or later"
    ) as caught:
        nccl.ncclAlltoAll(None, None, 0, 0, None, None)
    assert (caught.value.since, caught.value.found) == (Version("2.28"), Version("2.21.5"))
    cudaffi.require(nccl, ">=2.21")
    with pytest.raises(cudaffi.SymbolUnavailableError, match="NCCL >=2.27"):
        cudaffi.require(nccl, ">=2.27")


def test_check_reports_nccls_release_apart_from_cudas(tmp_path, capsys):
    (tmp_path / "app.py").write_text("from cudaffi import nccl\nnccl.ncclAlltoAll()\n")
    assert main(["check", str(tmp_path), "--cuda", "12.0"]) == 0
    assert "The oldest CUDA that serves is 11.8 (nccl 2.28)." in capsys.readouterr().out
