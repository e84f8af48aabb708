"""Handles and enums."""

import copy
import pickle
from types import SimpleNamespace

import numpy as np
import pytest

import cudaffi
from cudaffi import driver as cu
from cudaffi import runtime


def test_handles_work_as_integers():
    stream = cu.CUstream(0x1234)
    assert (int(stream), hex(stream), f"{stream:x}", repr(stream)) == (
        0x1234,
        "0x1234",
        "1234",
        "CUstream(0x1234)",
    )
    assert stream == 0x1234 == cu.CUstream(np.uint64(0x1234)) == cu.CUstream(stream)
    assert stream != cu.CUevent(0x1234)
    assert stream != "stream"
    assert {0x1234: "found"}[stream] == "found"
    assert hash(cu.CUstream(2**64 - 1)) == hash(2**64 - 1)
    assert stream
    assert not cu.CUstream()
    assert copy.deepcopy(stream) is stream
    assert cu.CUstream(2) == cu.CU_STREAM_PER_THREAD


def test_only_device_pointers_add_offsets():
    base = cu.CUdeviceptr(1000)
    assert type(base + 8) is type(8 + base) is type(base - np.int64(8)) is cu.CUdeviceptr
    assert (base + 8, base + 8 - base, base < base + 1) == (1008, 8, True)
    with pytest.raises(TypeError):
        cu.CUstream(1) + 1
    with pytest.raises(TypeError):
        base + base
    with pytest.raises(OverflowError):
        base - 1001


@pytest.mark.parametrize(
    ("value", "error"),
    [
        (-1, OverflowError),
        (2**64, OverflowError),
        (1.0, TypeError),
        ("1", TypeError),
        (cu.CUevent(1), TypeError),
    ],
)
def test_a_handle_is_built_from_an_address_only(value, error):
    with pytest.raises(error, match=r"CUstream\(\) argument"):
        cu.CUstream(value)


def test_handles_are_immutable_and_do_not_pickle():
    with pytest.raises(AttributeError):
        cu.CUstream(1).value = 2
    with pytest.raises(TypeError, match="IPC"):
        pickle.dumps(cu.CUstream(1))


def test_the_runtimes_handles_are_the_drivers():
    assert runtime.cudaStream_t is cu.CUstream
    assert runtime.cudaArray_const_t is cu.CUarray
    assert cu.CUdevice is int


def test_a_handle_parameter_takes_integers_and_protocols_but_no_other_handle(fake):
    class Foreign:
        def __cuda_stream__(self):
            return 0, 77

    class Indexed:
        def __index__(self):
            return 78

    driver = fake.load()
    for value, word in [
        (cu.CUstream(5), 5),
        (6, 6),
        (None, 0),
        (Foreign(), 77),
        (Indexed(), 78),
        (np.int64(9), 9),
    ]:
        fake.script("cuStreamSynchronize")
        driver.cuStreamSynchronize(value)
        assert fake.word(0) == word
    fake.script("cuFuncLoad")
    driver.cuFuncLoad(cu.CUkernel(3))
    assert fake.word(0) == 3
    with pytest.raises(
        TypeError,
        match=r"cuStreamSynchronize\(\) argument 'hStream' must be a CUstream, not CUevent",
    ):
        driver.cuStreamSynchronize(cu.CUevent(5))


@pytest.mark.parametrize(
    ("protocol", "error", "message"),
    [
        (lambda: 5, TypeError, r"must give \(version, handle\) through __cuda_stream__"),
        ((0, 5, 6), TypeError, r"must give \(version, handle\) through __cuda_stream__"),
        (lambda: (1, 5), ValueError, "speaks version 1 of __cuda_stream__"),
        (lambda: int("x"), ValueError, "gives no stream through __cuda_stream__: invalid literal"),
    ],
)
def test_a_broken_stream_protocol_is_named(fake, protocol, error, message):
    with pytest.raises(error, match=f"argument 'hStream' {message}"):
        fake.load().cuStreamSynchronize(SimpleNamespace(__cuda_stream__=protocol))


def test_enums_are_shared_and_keep_unknown_values(fake):
    assert fake.load().CUresult is cu.CUresult
    assert cu.CUDA_SUCCESS is cu.CUresult.CUDA_SUCCESS
    assert cu.CU_STREAM_ATTRIBUTE_PRIORITY is cu.CUstreamAttrID.CU_LAUNCH_ATTRIBUTE_PRIORITY
    for _ in range(2):
        fake.script("cuGraphNodeGetType", poke={1: (999).to_bytes(4, "little")})
        kind = fake.load().cuGraphNodeGetType(None)
        assert (type(kind), kind, kind.name) == (cu.CUgraphNodeType, 999, "UNKNOWN_999")
    assert pickle.loads(pickle.dumps([kind, cu.CUDA_SUCCESS])) == [999, cu.CUDA_SUCCESS]


def test_a_member_of_another_enum_is_refused(fake):
    with pytest.raises(TypeError, match="'attrib' must be a CUdevice_attribute, not CUlimit"):
        fake.load().cuDeviceGetAttribute(cu.CU_LIMIT_STACK_SIZE, 0)


def test_renumbered_nvml_fields_are_translated_both_ways(standin):
    nvml = standin("nvml", 12090).load()
    field = nvml.nvmlFieldValue_t(fieldId=cudaffi.nvml.NVML_FI_DEV_POWER_SYNC_BALANCING_AF)
    assert (field.fieldId, int.from_bytes(bytes(field)[:4], "little")) == (273, 255)
    assert nvml.nvmlFieldValue_t(fieldId=1).fieldId == 1
