import copy
import gc
import pickle
import weakref
from functools import partial
from random import Random

import numpy as np
import pytest
from support import process
from support.leaks import enters_python

import cudaffi


def test_structs_are_zeroed_and_take_fields(cu):
    assert not any(bytes(cu.CUlaunchConfig()))
    config = cu.CUlaunchConfig(1, 2, blockDimX=np.int64(3), hStream=5)
    assert (config.gridDimX, config.gridDimY, config.blockDimX) == (1, 2, 3)
    assert type(config.hStream) is cu.CUstream
    assert repr(config).startswith("CUlaunchConfig(gridDimX=1, gridDimY=2, gridDimZ=0")
    assert cu.ffi.sizeof(cu.CUlaunchConfig.ctype) == len(bytes(config))
    config.buffer[0] = 9
    assert config.gridDimX == 9


@pytest.mark.parametrize(
    ("fields", "error", "message"),
    [
        ({"gridDimx": 1}, TypeError, "no field 'gridDimx'"),
        ({"gridDimX": -1}, OverflowError, "CUlaunchConfig.gridDimX must be from 0"),
        ({"gridDimX": 1.0}, TypeError, "CUlaunchConfig.gridDimX must be an integer"),
        ({"attrs": [1]}, TypeError, "CUlaunchConfig.attrs item 0 must be a CUlaunchAttribute"),
    ],
)
def test_wrong_fields_are_named(cu, fields, error, message):
    with pytest.raises(error, match=message):
        cu.CUlaunchConfig(**fields)


def test_a_misspelt_field_cannot_be_assigned(cu):
    with pytest.raises(AttributeError):
        cu.CUlaunchConfig().gridDimx = 1


@pytest.mark.parametrize(("version", "alignment"), [(12000, 64), (13050, 128)])
def test_tensor_maps_are_truly_aligned(standin, version, alignment):
    cu = standin("driver", version).load()
    maps = [cu.CUtensorMap() for _ in range(50)]
    assert {np.frombuffer(m.buffer, np.uint8).ctypes.data % alignment for m in maps} == {0}


def test_nested_members_and_lists_are_live_and_counted(cu):
    config = cu.CUlaunchConfig(attrs=[cu.CUlaunchAttribute(), cu.CUlaunchAttribute()])
    config.attrs[0].value.clusterDim.x = 4
    view = config.attrs[0].value
    assert (config.numAttrs, config.attrs[0].value.clusterDim.x) == (2, 4)
    with pytest.raises(ValueError, match="would reach past the 2 items"):
        config.numAttrs = 3
    config.attrs = []
    assert (config.numAttrs, list(config.attrs)) == (0, [])
    del config
    gc.collect()
    assert view.clusterDim.x == 4


def test_arrays_are_live_views(cu):
    texture = cu.CUDA_TEXTURE_DESC(borderColor=[1, 0.5])
    texture.borderColor[-1] = 2
    texture.addressMode[:2] = [cu.CU_TR_ADDRESS_MODE_CLAMP] * 2
    assert texture.borderColor == [1, 0.5, 0, 2]
    assert texture.addressMode[1] is cu.CU_TR_ADDRESS_MODE_CLAMP
    with pytest.raises(IndexError):
        texture.borderColor[4]
    with pytest.raises(ValueError, match="holds 4 items, not 5"):
        texture.borderColor = [0] * 5


def test_pointers_keep_their_targets_alive_through_copies(cu):
    host = np.zeros(4)
    alive = weakref.ref(host)
    node = cu.CUgraphNodeParams()
    node.memcpy.copyParams = cu.CUDA_MEMCPY3D(dstHost=host)
    duplicate = copy.copy(node)
    del host, node
    gc.collect()
    assert duplicate.memcpy.copyParams.dstHost == alive().ctypes.data
    duplicate.memcpy.copyParams.dstHost = None
    gc.collect()
    assert alive() is None


def test_overwriting_a_member_releases_what_it_pointed_to(cu):
    host, node = np.zeros(4), cu.CUgraphNodeParams()
    alive = weakref.ref(host)
    node.memcpy.copyParams.dstHost = host
    del host
    node.memcpy.copyParams = cu.CUDA_MEMCPY3D()
    gc.collect()
    assert alive() is None


def test_the_buffer_keeps_the_struct_alive(cu):
    view = cu.CUuuid(bytes=b"\7" * 16).buffer
    gc.collect()
    _ = [cu.CUuuid() for _ in range(100)]
    assert view == b"\7" * 16


def test_a_union_with_pointers_can_be_printed(cu):
    node = cu.CUgraphNodeParams()
    node.buffer[:] = b"\1" * len(node.buffer)
    assert "0x101010101010101" in repr(node)


def test_a_struct_or_field_of_a_later_version_says_when_it_came(standin):
    old = standin("driver", 11080).load()
    assert not old.available("CUtensorMap")
    with pytest.raises(cudaffi.SymbolUnavailableError, match="CUtensorMap needs CUDA 12.0"):
        old.CUtensorMap()
    for use in (lambda: old.CUmemPoolProps(maxSize=1), lambda: old.CUmemPoolProps().maxSize):
        with pytest.raises(
            cudaffi.SymbolUnavailableError, match="CUmemPoolProps.maxSize needs CUDA 12.2"
        ):
            use()


def test_another_binding_takes_a_struct_only_if_the_layouts_agree(standin, cu):
    old = standin("driver", 11080).load()
    old.cuMemcpy2D(cu.CUDA_MEMCPY2D())
    with pytest.raises(TypeError, match="another binding, whose layout differs"):
        old.cuGraphKernelNodeSetParams(None, cu.CUDA_KERNEL_NODE_PARAMS())
    with pytest.raises(TypeError, match="must be a CUipcEventHandle, not CUipcMemHandle"):
        cu.cuIpcOpenEventHandle(cu.CUipcMemHandle())


def test_ipc_handles_pickle_whole(cu, fake):
    stored = pickle.dumps(cu.CUipcMemHandle(reserved=b"a\0b"), protocol=0)
    # A format-1 pickle, as users may have stored it.
    released = b"ccudaffi._pickles\nrestore_struct\n(I1\nVdriver\nVCUuuid\nC\x100123456789abcdeftR."
    code = (
        f"import pickle; print(pickle.loads({stored}).reserved[:4], pickle.loads({released}).bytes)"
    )
    assert (
        process.output(code, CUDAFFI_DRIVER_PATH=fake.path) == "b'a\\x00b\\x00' b'0123456789abcdef'"
    )
    with pytest.raises(pickle.UnpicklingError, match="upgrade cudaffi"):
        pickle.loads(released.replace(b"I1", b"I9"))
    with pytest.raises(TypeError, match="does not pickle"):
        pickle.dumps(cu.CUlaunchConfig())


def test_nvml_structs_set_their_own_version(standin):
    for version, revision in ((12090, 2), (13050, 3)):
        fake = standin("nvml", version)
        nvml = fake.load()
        size = len(bytes(nvml.nvmlGpuFabricInfoV_t()))
        for _ in range(2):
            fake.script("nvmlDeviceGetGpuFabricInfoV", peek={1: 4})
            nvml.nvmlDeviceGetGpuFabricInfoV(None)
            assert int.from_bytes(fake.pointee(1), "little") == size | revision << 24


@pytest.mark.parametrize("filled", [0, 3, 8])
def test_an_nvml_wait_gives_the_slots_that_it_filled(standin, filled):
    fake = standin("nvml")
    nvml = fake.load()
    request = nvml.nvmlSystemEventSetWaitRequest_t(
        data=[nvml.nvmlSystemEventData_v1_t(gpuId=i) for i in range(8)]
    )
    answer = copy.copy(request)
    answer.numEvent = filled
    fake.script("nvmlSystemEventSetWait", poke={0: bytes(answer)})
    nvml.nvmlSystemEventSetWait(request)
    events = request.data
    del request, answer
    gc.collect()
    assert [event.gpuId for event in events] == list(range(filled))


def test_a_count_that_nvml_raised_cannot_overrun_the_list(standin):
    fake = standin("nvml")
    nvml = fake.load()
    request = nvml.nvmlProcessDetailList_t(procArray=[nvml.nvmlProcessDetail_v1_t()])
    answer = bytearray(bytes(request))
    answer[8] = 50
    fake.script(
        "nvmlDeviceGetRunningProcessDetailList",
        status=nvml.NVML_ERROR_INSUFFICIENT_SIZE,
        poke={1: bytes(answer)},
    )
    with pytest.raises(cudaffi.CudaError):
        nvml.nvmlDeviceGetRunningProcessDetailList(None, request)
    assert (request.numProcArrayEntries, len(request.procArray)) == (50, 1)
    with pytest.raises(ValueError, match="assign it 50 items"):
        nvml.nvmlDeviceGetRunningProcessDetailList(None, request)


@pytest.mark.parametrize("side", ["src", "dst"])
def test_a_buffer_must_hold_the_extents_of_its_copy(cu, side):
    plane = {"MemoryType": cu.CU_MEMORYTYPE_HOST, "Pitch": 16, "XInBytes": 2, "Y": 1}
    plane = {side + name: value for name, value in plane.items()} | {"WidthInBytes": 8, "Height": 3}
    flat = cu.CUDA_MEMCPY2D(**plane)
    deep = cu.CUDA_MEMCPY3D(**plane, Depth=2, **{f"{side}Height": 5, f"{side}Z": 1})
    node = cu.CUgraphNodeParams(type=cu.CU_GRAPH_NODE_TYPE_MEMCPY)
    node.memcpy.copyParams = deep
    for copy_of, needed, call in (
        (flat, 58, lambda: cu.cuMemcpy2DAsync(flat, None)),
        (deep, 218, lambda: cu.cuMemcpy3D(deep)),
        (node.memcpy.copyParams, 218, lambda: cu.cuMemcpy3D(node.memcpy.copyParams)),
        (node.memcpy.copyParams, 218, lambda: cu.cuGraphNodeSetParams(1, node)),
    ):
        for _ in range(3):
            for right in (0x1000, bytearray(needed)):
                setattr(copy_of, f"{side}Host", right)
                call()
            setattr(copy_of, f"{side}Host", bytearray(needed - 1))
            with pytest.raises(ValueError, match=f"{side}Host, but its extents need {needed}"):
                call()


def test_a_copy_of_any_extents_takes_just_enough_bytes_and_stays_in_c(cu, mode):
    copy, random = cu.CUDA_MEMCPY3D(dstMemoryType=cu.CU_MEMORYTYPE_HOST), Random(0)
    launch = partial(cu.cuMemcpy3D, copy)
    launch()
    for _ in range(200):
        shape, start = ([random.randint(least, 5) for _ in range(3)] for least in (1, 0))
        whole = np.arange(11 * 12 * 13).reshape(11, 12, 13)
        copied = whole[tuple(slice(at, at + n) for at, n in zip(start, shape, strict=True))]
        copy.Depth, copy.Height, copy.WidthInBytes = shape
        copy.dstZ, copy.dstY, copy.dstXInBytes = start
        _, copy.dstHeight, copy.dstPitch = whole.shape
        copy.dstHost = enough = bytearray(int(copied.max()) + 1)
        assert enters_python(launch) == (mode == "abi")
        copy.dstHost = None
        enough.pop()  # A bytearray refuses this while anything still holds its memory.
        copy.dstHost = enough
        with pytest.raises(ValueError, match="its extents need"):
            launch()
    # In 64 bits this length would wrap around to a small one.
    copy.dstZ, copy.dstHeight, copy.dstPitch, copy.Depth = 1 << 32, 1 << 16, 1 << 16, 1
    with pytest.raises(ValueError, match="its extents need"):
        launch()


def test_a_pitched_pointers_buffer_must_hold_the_extents_of_its_copy(standin):
    runtime = standin("runtime").load()
    parameters = runtime.cudaMemcpy3DParms(extent=(8, 3, 2))
    for _ in range(3):
        parameters.dstPtr = np.empty(120, "u1"), 16, 8, 5
        runtime.cudaMemcpy3D(parameters)
        parameters.dstPtr.ptr = np.empty(119, "u1")
        with pytest.raises(ValueError, match=r"has 119 bytes in dstPtr\.ptr, .* need 120"):
            runtime.cudaMemcpy3D(parameters)
