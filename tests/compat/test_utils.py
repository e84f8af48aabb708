"""The helpers of cuda.bindings.utils."""

import ctypes

import pytest
from support import process

import cudaffi
from cudaffi.compat import driver, runtime, utils

SWITCHES = {"": None, " ": None, "1": True, " Yes ": True, "0x2": True, "typo": True}
SWITCHES |= {"0": False, "-0": False, "OFF": False, "no": False, "false": False}


@pytest.fixture
def peer(peer_version):
    return pytest.importorskip("cuda.bindings.utils")


def test_get_cuda_native_handle_takes_only_opaque_handles():
    cell = ctypes.c_uint64(7)
    handles = [cls(7) for cls in (driver.CUstream, runtime.cudaEvent_t, cudaffi.driver.CUcontext)]
    for handle in *handles, driver.CUgraph(_ptr=ctypes.addressof(cell)):
        assert utils.get_cuda_native_handle(handle) == 7
    for other in 7, None, driver.CUdeviceptr(7), driver.CUdevice(7), driver.CUresult(0):
        with pytest.raises(TypeError, match="Unknown type"):
            utils.get_cuda_native_handle(other)


def test_get_cuda_native_handle_takes_every_class_that_cuda_bindings_takes(peer):
    import cuda.bindings.runtime  # noqa: F401

    assert len(peer._handle_getters) > 40
    for theirs in peer._handle_getters:
        module = {"driver": driver, "runtime": runtime}.get(theirs.__module__.split(".")[-1])
        assert not module or utils.get_cuda_native_handle(getattr(module, theirs.__name__)(7)) == 7


@pytest.mark.parametrize(("text", "meaning"), SWITCHES.items())
def test_envvar_bool_reads_each_spelling_and_defaults_when_blank(monkeypatch, text, meaning):
    monkeypatch.setenv("SOME_SWITCH", text)
    for default in True, False:
        assert utils.envvar_bool("SOME_SWITCH", default) is (
            default if meaning is None else meaning
        )


def test_a_ptx_version_is_read_and_mapped_to_its_cuda_release():
    assert utils.get_ptx_ver("// made by hand\r\n.version\t8.8\r\n.target sm_90") == "8.8"
    releases = map(utils.get_minimal_required_cuda_ver_from_ptx_ver, ["7.0", "8.6", "8.8"])
    assert list(releases) == [11000, 12070, 12090]
    with pytest.raises(ValueError, match="No .version directive"):
        utils.get_ptx_ver(".target sm_90")
    with pytest.raises(ValueError, match="PTX ISA version: '8.9'"):
        utils.get_minimal_required_cuda_ver_from_ptx_ver("8.9")


def test_ptx_versions_map_to_the_same_releases_as_in_cuda_bindings(peer):
    assert len(peer._ptx_utils._ptx_to_cuda) > 40
    for version in peer._ptx_utils._ptx_to_cuda:
        ours, theirs = (m.get_minimal_required_cuda_ver_from_ptx_ver for m in (utils, peer))
        assert ours(version) == theirs(version)


@pytest.mark.toolkit
@pytest.mark.usefixtures("toolkit")
def test_nvvm_options_pass_the_check_only_if_nvvm_takes_them(tmp_path):
    assert utils.check_nvvm_compiler_options(["-arch=compute_80", "-opt=0"]) is True
    assert utils.check_nvvm_compiler_options(["-no-such-option"]) is False
    code = "from cudaffi.compat.utils import *; print(check_nvvm_compiler_options([]))"
    assert process.output(code, CUDAFFI_NVVM_PATH=tmp_path / "absent") == "False"


@pytest.mark.parametrize(
    ("version", "silenced", "warnings"), [(12090, "", 1), (12090, "1", 0), (13000, "", 0)]
)
def test_a_driver_of_an_older_major_warns_once_unless_silenced(
    standin, version, silenced, warnings
):
    code = "from cudaffi.compat.utils import *" + "\nwarn_if_cuda_major_version_mismatch()" * 2
    done = process.run(
        *("-Walways", "-c", code),
        CUDAFFI_DRIVER_PATH=standin("driver", version).path,
        CUDA_PYTHON_DISABLE_MAJOR_VERSION_WARNING=silenced,
    )
    assert done.stderr.count("and the driver is for CUDA 12") == warnings
