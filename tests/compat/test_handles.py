"""Handles and boxed integers, passed between compat, the native bindings and cuda.bindings."""

import ctypes
import struct

import pytest
from compat.differential import SAMPLE_ADDRESS
from support import process

from cudaffi import driver as native
from cudaffi.compat import driver, runtime

LAUNCH = (1, 1, 1, 1, 1, 1, 1, 0, 0)
CLASSES = [
    (driver.CUstream, ctypes.c_uint64),
    (driver.CUdeviceptr, ctypes.c_uint64),
    (driver.CUhostFn, ctypes.c_uint64),
    (driver.cuuint64_t, ctypes.c_uint64),
    (driver.cuuint32_t, ctypes.c_uint32),
    (driver.CUdevice, ctypes.c_int),
]


@pytest.mark.parametrize(("cls", "ctype"), CLASSES)
def test_getptr_is_the_memory_of_the_value(cls, ctype):
    handle = cls(init_value=5)
    cell = ctype.from_address(handle.getPtr())
    assert (cell.value, int(cls()), driver.sizeof(cls)) == (5, 0, ctypes.sizeof(ctype))
    cell.value = 6
    assert int(handle) == 6


@pytest.mark.parametrize(("cls", "ctype"), CLASSES)
def test_the_ptr_argument_gives_a_live_view(cls, ctype):
    cell = ctype(5)
    for view in cls(_ptr=ctypes.addressof(cell)), cls(0, ctypes.addressof(cell)):
        cell.value += 1
        assert isinstance(view, cls)
        assert (int(view), view.getPtr()) == (cell.value, ctypes.addressof(cell))
        assert (view, hash(view), repr(view)) == (
            cls(cell.value),
            cell.value,
            repr(cls(cell.value)),
        )


def test_a_view_passes_its_present_value(fake, cu):
    cell = ctypes.c_uint64(0)
    view = driver.CUdeviceptr(_ptr=ctypes.addressof(cell))
    for binding in cu, cu, fake.load(), fake.load():
        cell.value += 1
        fake.script("cuMemcpyHtoD_v2")
        binding.cuMemcpyHtoD(view, view, 0)
        assert (fake.word(0), fake.word(1)) == (cell.value, cell.value)


def test_a_handle_prints_and_compares_as_in_cuda_bindings():
    assert repr((driver.CUstream(16), driver.CUdeviceptr(16), driver.CUdevice(-1))) == (
        "(<CUstream 0x10>, <CUdeviceptr 16>, <CUdevice -1>)"
    )
    assert all((driver.CUdevice(0), driver.CUstream(0)))
    assert isinstance(runtime.cudaStream_t(1), driver.CUstream)
    assert driver.CUstream(3).__cuda_stream__() == (0, 3)
    assert driver.CUstream(3) == native.CUstream(3) == driver.CUstream(3)
    assert driver.CUstream(3) != driver.CUevent(3)
    assert type(driver.CU_STREAM_LEGACY) is int


@pytest.mark.parametrize(
    ("cls", "low", "high"),
    [
        (driver.cuuint32_t, 0, (1 << 32) - 1),
        (driver.cuuint64_t, 0, (1 << 64) - 1),
        (driver.CUdevice, -(1 << 31), (1 << 31) - 1),
        (runtime.GLuint, 0, (1 << 32) - 1),
    ],
)
def test_a_boxed_integer_refuses_what_does_not_fit(cls, low, high):
    assert (int(cls(low)), int(cls(high)), int(cls(init_value=high))) == (low, high, high)
    for value in low - 1, high + 1:
        for build in cls, lambda value: cls(init_value=value):
            with pytest.raises(OverflowError, match=f"must be from {low} to {high}, not {value}"):
                build(value)


def test_only_a_view_typed_as_void_p_reaches_a_kernel_as_its_address(fake, cu):
    cell = ctypes.c_uint64(5)
    view, void_p = driver.CUsurfObject(_ptr=ctypes.addressof(cell)), ctypes.c_void_p
    values, types = (view, view, driver.CUsurfObject(6)), (void_p, None, void_p)
    for _ in range(2):
        fake.script("cuLaunchKernel", peek={9: 24}, follow={9: 8})
        cu.cuLaunchKernel(*LAUNCH, (values, types), 0)
        assert fake.followed(9) == [struct.pack("Q", n) for n in (ctypes.addressof(cell), 5, 6)]


def assert_taken_everywhere(fake, binding, module):
    """`binding` takes `module`'s values as parameters, list items, fields and addresses."""
    for _ in range(2):
        fake.script("cuMemsetD8Async")
        binding.cuMemsetD8Async(module.CUdeviceptr(1), 2, module.cuuint64_t(3), module.CUstream(4))
        assert [fake.word(i) for i in range(4)] == [1, 2, 3, 4]
        fake.script("cuDeviceGetAttribute")
        binding.cuDeviceGetAttribute(module.CUdevice_attribute(5), module.CUdevice(-1))
        assert (fake.word(1), fake.word(2)) == (5, 0xFFFFFFFF)
        fake.script("cuMemcpyHtoD_v2")
        binding.cuMemcpyHtoD(1, module.CUdeviceptr(SAMPLE_ADDRESS), 0)
        assert fake.word(1) == SAMPLE_ADDRESS
    copy = binding.CUDA_MEMCPY2D()
    copy.srcDevice = copy.dstHost = module.CUdeviceptr(6)
    assert (int(copy.srcDevice), copy.dstHost) == (6, 6)
    assert int(binding.CUdeviceptr(module.CUdeviceptr(7))) == 7


def assert_native_takes(fake, module):
    binding = fake.load()
    assert_taken_everywhere(fake, binding, module)
    fake.script("cuGraphAddEmptyNode", peek={2: 8})
    binding.cuGraphAddEmptyNode(module.CUgraph(1), [module.CUgraphNode(8)])
    assert fake.pointee(2) == struct.pack("Q", 8)
    fake.script("cuLaunchKernel", peek={9: 8}, follow={9: 8})
    binding.cuLaunchKernel(*LAUNCH, (module.CUdeviceptr(9),), None)
    assert fake.followed(9) == [struct.pack("Q", 9)]


def test_handles_and_structs_pass_between_compat_and_the_native_bindings(fake, cu):
    assert_native_takes(fake, driver)
    assert_taken_everywhere(fake, cu, native)
    for maker, taker in (cu, fake.load()), (fake.load(), cu):
        copy = maker.CUDA_MEMCPY2D(srcXInBytes=7)
        fake.script("cuMemcpy2D_v2", peek={0: 8})
        taker.cuMemcpy2D(copy)
        assert fake.pointee(0) == struct.pack("Q", 7)


def test_the_native_bindings_refuse_a_compat_handle_of_another_kind(fake):
    for _ in range(2):
        with pytest.raises(TypeError, match="must be a CUstream, not CUevent"):
            fake.load().cuStreamSynchronize(driver.CUevent(1))


@pytest.mark.usefixtures("peer_version")
def test_compat_and_the_native_bindings_take_handles_of_cuda_bindings(fake, cu):
    from cuda.bindings import driver as peer

    assert_native_takes(fake, peer)
    assert_taken_everywhere(fake, cu, peer)
    fake.script("cuLaunchKernel", peek={9: 8}, follow={9: 8})
    cu.cuLaunchKernel(*LAUNCH, ((peer.CUdeviceptr(9),), (None,)), 0)
    assert fake.followed(9) == [struct.pack("Q", 9)]


def test_cuda_bindings_takes_our_handles(peer_version, standin, child_path):
    code = f"""
        from compat.differential import StandIn, import_rewired_peer
        from compat.test_handles import LAUNCH, assert_taken_everywhere, driver, native
        from cudaffi._dispatch.catalog import catalog

        path = {str(standin("driver", peer_version).path)!r}
        symbols = catalog("driver").interface({peer_version})["symbols"]
        peer = import_rewired_peer("driver", path, symbols)
        fake = StandIn("driver", path)
        for ours in driver, native:
            assert_taken_everywhere(fake, peer, ours)
            fake.script("cuLaunchKernel", peek={{9: 8}}, follow={{9: 8}})
            peer.cuLaunchKernel(*LAUNCH, ((ours.CUdeviceptr(9),), (None,)), 0)
            print(fake.followed(9)[0][0])
    """
    assert process.output(code, PYTHONPATH=child_path).split() == ["9", "9"]
