"""The runtime, the linkers, NVML and cuFile on real hardware. Nothing here changes a setting."""

import warnings
from functools import partial

import numpy as np
import pytest
from support import kernels, process

import cudaffi
from cudaffi import driver as cu
from cudaffi import nvml
from cudaffi import runtime as rt
from cudaffi._dispatch.catalog import catalog

pytestmark = pytest.mark.gpu


def test_a_runtime_program_shares_handles_with_the_driver(saxpy, mode):
    assert rt.info.mode == mode
    rt.cudaSetDevice(0)
    assert rt.cudaGetDeviceProperties(0).name == cu.cuDeviceGetName(0)
    host = np.arange(256, dtype=np.float32)
    x, y = rt.cudaMalloc(host.nbytes), cu.cuMemAlloc(host.nbytes)
    stream, done = rt.cudaStreamCreate(), cu.cuEventCreate(0)
    assert (type(x), type(stream)) == (cu.CUdeviceptr, cu.CUstream)
    rt.cudaMemcpy(x, host, host.nbytes, rt.cudaMemcpyHostToDevice)

    calls = []
    rt.cudaStreamBeginCapture(stream, rt.cudaStreamCaptureModeThreadLocal)
    rt.cudaMemcpyAsync(y, x, host.nbytes, rt.cudaMemcpyDeviceToDevice, stream)
    cu.cuLaunchKernel(
        saxpy, 1, 1, 1, 256, 1, 1, 0, stream, (np.float32(2), x, y, np.int32(256)), None
    )
    rt.cudaLaunchHostFunc(stream, calls.append, "ran")
    graph = rt.cudaStreamEndCapture(stream)
    assert set(rt.cudaGraphGetNodes(graph)) == set(cu.cuGraphGetNodes(graph))
    executable = rt.cudaGraphInstantiate(graph, 0)
    rt.cudaGraphLaunch(executable, stream)
    cu.cuGraphLaunch(executable, stream)
    rt.cudaEventRecord(done, stream)
    rt.cudaEventSynchronize(done)
    result = np.empty_like(host)
    rt.cudaMemcpy(result, y, host.nbytes, rt.cudaMemcpyDeviceToHost)
    np.testing.assert_array_equal(result, 3 * host)
    assert calls == ["ran", "ran"]
    assert rt.cudaStreamQuery(stream) is True
    assert rt.cudaPointerGetAttributes(y).type is rt.cudaMemoryTypeDevice
    cu.cuMemFree(x), rt.cudaFree(y), rt.cudaGraphExecDestroy(executable), rt.cudaGraphDestroy(graph)
    assert rt.cudaGetLastError() is rt.cudaSuccess


def test_runtime_structs_by_value():
    pitched = rt.cudaMalloc3D(rt.cudaExtent(64, 4, 2))
    assert (pitched.xsize, pitched.ysize) == (64, 4)
    rt.cudaMemset3D(pitched, 7, (64, 4, 2))
    row = bytearray(64)
    rt.cudaMemcpy(row, pitched.ptr + pitched.pitch * 7, 64, rt.cudaMemcpyDeviceToHost)
    assert row == b"\7" * 64
    rt.cudaFree(pitched.ptr)


def test_a_fatbin_of_linked_units_runs(arch, upload):
    module = cu.cuModuleLoadFatBinary(kernels.pack_fatbin(kernels.link_two_units(arch), arch))
    result = np.zeros(8, np.int32)
    out = upload(result)
    cu.cuLaunchKernel(
        cu.cuModuleGetFunction(module, "call"), 1, 1, 1, 8, 1, 1, 0, None, (out,), None
    )
    cu.cuMemcpyDtoH(result, out, result.nbytes)
    np.testing.assert_array_equal(result, 3 * np.arange(8))


@pytest.fixture
def card():
    nvml.nvmlInit()
    yield nvml.nvmlDeviceGetHandleByIndex(0)
    nvml.nvmlShutdown()


@pytest.fixture
def peer():
    with warnings.catch_warnings(action="ignore"):
        module = pytest.importorskip("pynvml")
    module.nvmlInit()
    yield module
    module.nvmlShutdown()


def test_every_nvml_getter_of_a_device_answers(card, peer):
    known, answered, refused = catalog("nvml"), [], {}
    for name in known.names():
        if (
            name.startswith("nvmlDeviceGet")
            and known[name].get("inputs") == ["device"]
            and nvml.available(name)
        ):
            try:
                repr(getattr(nvml, name)(card))
                answered.append(name)
            except cudaffi.CudaError as error:
                refused[name] = error.code
    print(f"{len(answered)} answered, {len(refused)} refused")
    assert len(answered) > 60
    # A few mean "not on this card" by another status, and then NVIDIA's binding gets the same one.
    for name, status in refused.items():
        if status not in (nvml.NVML_ERROR_NOT_SUPPORTED, nvml.NVML_ERROR_NO_PERMISSION):
            print(name, status.name)
            with pytest.raises(peer.NVMLError) as caught:
                getattr(peer, name)(peer.nvmlDeviceGetHandleByIndex(0))
            assert caught.value.value == status, name


@pytest.mark.filterwarnings("ignore")
def test_stable_nvml_getters_agree_with_nvidia_ml_py(card, peer):
    theirs = peer.nvmlDeviceGetHandleByIndex(0)
    plain = (
        "Name UUID Serial VbiosVersion BoardPartNumber MinorNumber Index Brand Architecture "
        "NumGpuCores MemoryBusWidth MaxPcieLinkWidth PowerManagementDefaultLimit ComputeMode "
        "SupportedMemoryClocks CudaComputeCapability PowerManagementLimitConstraints EccMode "
        "MigMode"
    ).split()
    for name in (f"nvmlDeviceGet{what}" for what in plain):
        ours, expected = getattr(nvml, name)(card), getattr(peer, name)(theirs)
        assert np.array_equal(ours, expected), name
    assert nvml.nvmlDeviceGetPciInfo(card).busId == peer.nvmlDeviceGetPciInfo(theirs).busId
    assert nvml.nvmlDeviceGetMemoryInfo_v2(card).total == peer.nvmlDeviceGetMemoryInfo(theirs).total
    assert nvml.nvmlSystemGetDriverVersion() == peer.nvmlSystemGetDriverVersion()
    field = nvml.nvmlFieldValue_t(fieldId=nvml.NVML_FI_DEV_POWER_MAX_LIMIT)
    nvml.nvmlDeviceGetFieldValues(card, [field])
    assert field.value.uiVal == peer.nvmlDeviceGetPowerManagementLimitConstraints(theirs)[1]


CUFILE = """
from cudaffi import cufile

cufile.cuFileDriverOpen()
assert cufile.cuFileDriverGetProperties().max_device_cache_size > 0
assert cufile.cuFileGetParameterSizeT(cufile.CUFILE_PARAM_PROPERTIES_MAX_DIRECT_IO_SIZE_KB) > 0
assert type(cufile.cuFileGetParameterBool(cufile.CUFILE_PARAM_PROPERTIES_ALLOW_COMPAT_MODE)) is bool
assert cufile.cuFileGetParameterString(cufile.CUFILE_PARAM_LOGGING_LEVEL).isupper()
cufile.cuFileSetStatsLevel(3)
cufile.cuFileStatsStart()
statistics = cufile.cuFileGetStatsL3()
assert statistics.detailed.read_size_kb_hist == [0] * 32
assert len(statistics.per_gpu_stats) == 16
cufile.cuFileStatsStop()
cufile.cuFileDriverClose()
print(cufile.info.mode)
"""


def test_cufile_opens_and_tells_its_parameters_and_statistics(tmp_path, mode):
    # cuFile writes its log into the working folder.
    done = process.run("-X", "faulthandler", "-c", CUFILE, cwd=tmp_path, check=False)
    # The dump of a crash names a current thread only if that thread is Python's.
    if "Segmentation fault" in done.stderr and "Current thread" not in done.stderr:
        pytest.xfail("a thread of cuFile's own crashed over its statistics; see docs/limits.md")
    assert (done.returncode, done.stdout.strip()) == (0, mode), done.stderr


def test_a_buffer_must_hold_the_elements_that_a_cuda_array_gives():
    floats = rt.cudaChannelFormatDesc(32, 0, 0, 0, rt.cudaChannelFormatKindFloat)
    array, values = rt.cudaMallocArray(floats, 8, 1, 0), np.arange(8, dtype="f4")
    copy = partial(rt.cudaMemcpy3DParms, extent=(8, 1, 1), kind=rt.cudaMemcpyDefault)
    back = np.zeros(8, "f4")
    for _ in range(2):
        rt.cudaMemcpy3D(copy(srcPtr=(values, 32, 8, 1), dstArray=array))
        rt.cudaMemcpy3D(copy(srcArray=array, dstPtr=(back, 32, 8, 1)))
        with pytest.raises(ValueError, match=r"has 28 bytes in dstPtr\.ptr, .* need 32"):
            rt.cudaMemcpy3D(copy(srcArray=array, dstPtr=(back[:7], 32, 8, 1)))
    rt.cudaFreeArray(array)
    assert back.tolist() == values.tolist()
