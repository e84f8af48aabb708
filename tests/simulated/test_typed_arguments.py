"""Launches of kernels whose C++ types are known, and `threads=`.

A kernel here is given by its parameter's mangled type, so that no compiler is needed.
"""

import contextlib
import ctypes
import pickle
import struct
from functools import partial

import ml_dtypes
import numpy as np
import pytest
from support.leaks import FEWER, drift, enters_python
from support.packages import read_only, through_interface
from support.simulator import typed_kernel
from support.system import IS_WINDOWS

import cudaffi
from cudaffi import driver as cu
from cudaffi import strided, unchecked, unordered
from cudaffi.core.kernels import kernel as kernels

ONE = {"grid": 1, "block": 1}
REFUSALS = TypeError, ValueError, OverflowError
TYPES = {
    "bool": ("b", 1),
    "int": ("i", 4),
    "unsigned": ("j", 4),
    "size_t": ("y" if IS_WINDOWS else "m", 8),
    "long": ("l", ctypes.sizeof(ctypes.c_long)),
    "float": ("f", 4),
    "double": ("d", 8),
    "half": ("6__half", 2),
    "bfloat16": ("13__nv_bfloat16", 2),
    "complex": ("N4cuda3std3__47complexIfEE", 8),
    "float2": ("6float2", 8),
    "float3": ("6float3", 12),
    "int2": ("4int2", 8),
    "dim3": ("4dim3", 12),
    "Pair": ("4Pair", 8),
    "cutlass": ("N7cutlass6half_tE", 2),
}
POINTERS = {"const float": "Kf", "void": "v", "char": "c", "uchar": "h", "float *": "Pf"}
POINTERS |= {name: code for name, (code, _) in TYPES.items()}
TYPES |= {f"{name} *": (f"P{code}", 8) for name, code in POINTERS.items()}


@pytest.fixture
def taking(sim):
    def taking(name):
        code, size = TYPES[name]
        sim.expect_parameters([size])
        return typed_kernel("k", f"_Z1k{code}", [size])

    return taking


@contextlib.contextmanager
def in_c(mode):
    """Fails a launch that the C engine hands to Python."""
    with pytest.MonkeyPatch.context() as patch:
        if mode == "api":
            patch.setattr(kernels._Launchable, "_run", lambda *_: pytest.fail("it left C"))
        yield


@pytest.mark.parametrize(
    ("declared", "value", "expected"),
    [
        ("int", np.prod((3, 4)), struct.pack("i", 12)),
        ("int", np.uint32(5), struct.pack("i", 5)),
        ("int", -(2**31), struct.pack("i", -(2**31))),
        ("int", ctypes.c_int(7), struct.pack("i", 7)),
        ("int", np.True_, struct.pack("i", 1)),
        ("int", unchecked(3_000_000_000), struct.pack("I", 3_000_000_000)),
        ("size_t", np.prod((3, 4)), struct.pack("Q", 12)),
        ("long", -5, struct.pack("l", -5)),
        ("size_t", 2**64 - 1, b"\xff" * 8),
        ("bool", True, b"\1"),
        ("bool", np.True_, b"\1"),
        ("float", np.sqrt(2), struct.pack("f", 2**0.5)),
        ("float", np.int32(3), struct.pack("f", 3)),
        ("float", np.float32(3), struct.pack("f", 3)),
        ("float", ctypes.c_double(3), struct.pack("f", 3)),
        ("float", float("-inf"), struct.pack("f", float("-inf"))),
        ("double", np.float32(0.5), struct.pack("d", 0.5)),
        ("half", 0.1, np.float16(0.1).tobytes()),
        ("half", np.float16(3), np.float16(3).tobytes()),
        ("half", np.float32(3), np.float16(3).tobytes()),
        ("bfloat16", 3.01171875, np.array(3.01171875, ml_dtypes.bfloat16).tobytes()),
        ("bfloat16", 1.00390625, np.array(1.00390625, ml_dtypes.bfloat16).tobytes()),
        ("bfloat16", unchecked(np.uint16(9)), struct.pack("H", 9)),
        ("complex", 1 + 2j, struct.pack("2f", 1, 2)),
        ("complex", np.sqrt(4), struct.pack("2f", 2, 0)),
        ("complex", np.complex128(1 + 2j), struct.pack("2f", 1, 2)),
        ("float2", 1 + 2j, struct.pack("2f", 1, 2)),
        ("float2", np.complex64(1 + 2j), struct.pack("2f", 1, 2)),
        ("float3", (1, 2.5, np.float64(3)), struct.pack("3f", 1, 2.5, 3)),
        ("int2", [1, np.int64(-2)], struct.pack("2i", 1, -2)),
        ("dim3", (4, 5), struct.pack("3I", 4, 5, 1)),
        ("dim3", 4, struct.pack("3I", 4, 1, 1)),
        ("Pair", np.array([(1, 2)], "i4,f4")[0], struct.pack("if", 1, 2)),
        ("float *", None, bytes(8)),
        ("float *", 512, struct.pack("Q", 512)),
        ("float *", np.uint64(512), struct.pack("Q", 512)),
    ],
    ids=str,
)
def test_an_unambiguous_value_is_converted_to_the_parameters_type(
    sim, mode, taking, declared, value, expected
):
    kernel, arrived = taking(declared), sim.read(ctypes.c_char * len(expected), "arguments")
    for setting in (contextlib.nullcontext(), in_c(mode)):
        arrived.raw = b"?" * len(expected)
        with setting:
            kernel(value, **ONE)
        assert arrived.raw == expected


@pytest.mark.parametrize(
    ("declared", "value", "error", "message"),
    [
        ("int", 2.0, TypeError, "is a float, but the kernel takes `int`; pass an integer"),
        ("int", np.float64(2), TypeError, "pass an integer"),
        ("int", np.int64(2**32), OverflowError, "must be from"),
        ("float", 1j, TypeError, "is a complex, but the kernel takes `float`; pass a number"),
        ("half", 1e6, OverflowError, "is 1000000.0, which is too large for `__half`"),
        ("float3", (1, 2), ValueError, "it has 2 items.*a tuple of 3 numbers"),
        ("float3", 1.0, TypeError, "a tuple of 3 numbers"),
        ("float3", np.zeros(3), TypeError, "a tuple of 3 numbers"),
        ("int2", (1.5, 2), ValueError, "a tuple of 2 integers"),
        ("dim3", (1, 2, 3, 4), ValueError, "one to three"),
        ("Pair", 1, TypeError, "its 8 bytes as a NumPy record"),
        ("float *", 1.5, TypeError, "pass a GPU array"),
        ("float *", [1.5], TypeError, "on the host; copy it"),
    ],
    ids=str,
)
def test_a_value_that_cannot_be_converted_is_refused_with_what_to_pass(
    sim, taking, declared, value, error, message
):
    kernel, before = taking(declared), sim.launches
    for _ in range(2):
        with pytest.raises(error, match=f"argument 1 of k .*{message}"):
            kernel(value, **ONE)
    assert sim.launches == before


def their(package, dtype="float32", is_contiguous=True):
    array = package.empty()
    array.dtype = np.dtype(dtype)
    array.contiguous = array._c_contiguous = is_contiguous
    return array


MISTAKES = {
    "dtype": ("float *", lambda dev, _: dev.zeros(4, "f8"), "an array of float64.*`float \\*`"),
    "sign": ("unsigned *", lambda dev, _: dev.zeros(4, "i4"), "int32.*array of uint32"),
    "records": ("float *", lambda dev, _: dev.zeros(4, "f4,i4"), "array of float32"),
    "bytes": ("uchar *", lambda dev, _: dev.zeros(4, "f4"), "array of uint8"),
    "vector": ("float3 *", lambda dev, _: dev.zeros(3, "f8"), "array of float32"),
    "their dtype": ("float *", lambda _, package: their(package, "f8"), "an array of float64"),
    "transposed": ("const float *", lambda dev, _: dev.zeros((2, 3), "f4").T, "not contiguous"),
    "their view": ("float *", lambda _, p: their(p, is_contiguous=False), "copy the result back"),
    "broadcast": (
        "const float *",
        lambda dev, _: cudaffi.DeviceArray(dev.allocate(4), 9, "f4", strides=[0]),
        "not contiguous",
    ),
    "read-only": (
        "float *",
        lambda dev, _: cudaffi.asarray(read_only(dev.zeros(4, "f4"))),
        "read-only.*declare the pointer const",
    ),
    "too high": ("int", lambda *_: 3_000_000_000, "above 2147483647.*`int`"),
    "too high, sized": ("int", lambda *_: np.uint32(3_000_000_000), "above 2147483647"),
    "negative": ("size_t", lambda *_: -1, f"negative.*`unsigned long{' long' * IS_WINDOWS}`"),
    "not a truth": ("bool", lambda *_: 2, "above 1,"),
    "same size": ("half", lambda *_: np.int16(1), "an int16"),
    "other half": ("bfloat16", lambda *_: np.float16(1), "float16.*`__nv_bfloat16`"),
    "float for int": ("int", lambda *_: np.float32(1), "float32.*`int`"),
    "not a pointer": ("size_t", lambda dev, _: dev.allocate(4), "is an array, but"),
    "CUTLASS's half": ("cutlass *", lambda dev, _: dev.zeros(4, "f4"), "array of float16"),
    "misaligned": ("float2 *", lambda dev, _: dev.zeros(5, "f4")[1:], "4 bytes past a multiple"),
    "misaligned address": ("float *", lambda *_: 514, "2 bytes past a multiple of 4"),
    "misaligned handle": ("double *", lambda *_: cu.CUdeviceptr(516), "past a multiple of 8"),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_is_refused_every_time_unless_it_is_unchecked(
    sim, mode, dev, package, taking, mistake
):
    declared, make, message = MISTAKES[mistake]
    kernel, value, before = taking(declared), make(dev, package), sim.launches
    for _ in range(3):
        with pytest.raises(REFUSALS, match=f"argument 1 of k .*({message}).*(unchecked|strided)"):
            kernel(value, **ONE)
        kernel(unchecked(value), **ONE)
    assert sim.launches - before == 3


def test_strided_waives_the_layout_alone(sim, mode, dev, package, taking):
    kernel, before = taking("float *"), sim.launches
    for view in (dev.zeros((2, 3), "f4").T, their(package, is_contiguous=False)):
        kernel(strided(view), **ONE)
        with in_c(mode):
            kernel(strided(view), **ONE), kernel(unordered(strided(view)), **ONE)
        with pytest.raises(ValueError, match="cudaffi.strided"):
            kernel(view, **ONE)
    with pytest.raises(TypeError, match="an array of float64"):
        kernel(strided(dev.zeros((2, 3)).T), **ONE)
    assert sim.launches - before == 6


def test_wrappers_nest_print_and_pickle():
    wrapped = unordered(strided(unchecked(3)))
    assert repr(pickle.loads(pickle.dumps(wrapped))) == "cudaffi.unordered(cudaffi.unchecked(3))"
    assert repr(strided(unordered(3))) == "cudaffi.unordered(cudaffi.strided(3))"


def test_a_mistake_is_noticed_after_many_right_launches(dev, package, taking):
    kernel = taking("float *")
    for right, wrong in [
        (dev.zeros(4, "f4"), dev.zeros(4, "f8")),
        (their(package), their(package, "i4")),
    ]:
        for _ in range(999):
            kernel(right, **ONE)
        with pytest.raises(TypeError, match="array of float32"):
            kernel(wrong, **ONE)


@pytest.mark.parametrize(
    ("declared", "changes", "message"),
    [
        ("int *", {}, "array of float32"),
        ("float *", {"shape": (2,), "strides": (8,)}, "not contiguous"),
        ("float *", None, "read-only"),
    ],
)
def test_a_mistake_in_an_array_interface_is_refused(sim, dev, taking, declared, changes, message):
    ours, before = dev.zeros(4, "f4"), sim.launches
    array = read_only(ours) if changes is None else through_interface(ours, **changes)
    with pytest.raises(REFUSALS, match=message):
        taking(declared)(array, **ONE)
    assert sim.launches == before
    taking("const float *")(read_only(ours), **ONE)


@pytest.mark.parametrize(
    ("declared", "dtype"),
    [
        ("void *", "f8"),
        ("char *", "f4"),
        ("uchar *", "?"),
        ("float3 *", "f4"),
        ("float2 *", "c8"),
        ("complex *", "c8"),
        ("complex *", "f4"),
        ("float *", "f4,f4"),
        ("Pair *", "i4,f4"),
        ("Pair *", "f4"),
        ("float * *", "u8"),
        ("size_t *", np.ulonglong),
        ("bfloat16 *", ml_dtypes.bfloat16),
    ],
    ids=str,
)
def test_ordinary_arrays_are_taken(sim, mode, dev, package, taking, declared, dtype):
    kernel, before = taking(declared), sim.launches
    for array in (dev.zeros((4, 1), dtype).T, their(package, dtype), dev.allocate(8)):
        kernel(array, **ONE)
        with in_c(mode):
            kernel(array, **ONE)
    assert sim.launches - before == 6


def test_code_without_types_takes_any_dtype_but_only_c_order(sim, dev, package, kernel_of):
    kernel, before = kernel_of("u64", "u32"), sim.launches
    for view in (dev.zeros((2, 3)).T, their(package, is_contiguous=False)) * 2:
        kernel(strided(view), 3_000_000_000, **ONE)
        with pytest.raises(ValueError, match="argument 1 of k is not contiguous"):
            kernel(view, 1, **ONE)
    assert sim.launches == before + 4
    assert [(each.type, each.size) for each in kernel.parameters] == [(None, 8), (None, 4)]


@pytest.mark.usefixtures("racing")
def test_an_unchecked_array_is_still_ordered_and_chooses_the_device(sim, taking):
    kernel, other = taking("float *"), cudaffi.Device(1)
    stream = other.create_stream(nonblocking=True)
    for _ in range(3):
        array = other.zeros((2, 3), "f8")
        kernel(unchecked(array.T), **ONE)
        assert sim.read(ctypes.c_uint64, "launch_context").value == other._context.word
        other.synchronize()
        kernel(unchecked(array.T), stream=stream, **ONE)
        array.to_host()


@pytest.mark.slow
def test_conversions_and_wrappers_leak_nothing(sim, dev, taking):
    for declared, value in [("float3", (1, 2, 3)), ("float *", strided(dev.zeros((2, 2), "f4").T))]:
        launch = partial(taking(declared), value, threads=5)
        assert drift(launch, FEWER, [value], sim.take_trace) == {}


def shape_of(sim):
    numbers = tuple(sim.read(ctypes.c_uint * 6, "geometry"))
    return numbers[:3], numbers[3:]


@pytest.mark.parametrize(
    ("options", "grid", "block"),
    [
        ({"threads": 10}, (1, 1, 1), (10, 1, 1)),
        ({"threads": np.int64(1000)}, (4, 1, 1), (256, 1, 1)),
        ({"threads": 1 << 33}, (1 << 25, 1, 1), (256, 1, 1)),
        ({"threads": (100, 100)}, (4, 13, 1), (32, 8, 1)),
        ({"threads": (1000, 2)}, (8, 1, 1), (128, 2, 1)),
        ({"threads": (1, 1, 1000)}, (1, 1, 16), (1, 1, 64)),
        ({"threads": (100, 9), "block": (16, 4)}, (7, 3, 1), (16, 4, 1)),
        ({"threads": 700, "cluster": 2}, (4, 1, 1), (256, 1, 1)),
    ],
    ids=str,
)
def test_threads_choose_the_grid(sim, mode, kernel_of, options, grid, block):
    kernel = kernel_of()
    for launch in (partial(kernel, **options), kernel.configure(**options)):
        for setting in (contextlib.nullcontext(), in_c(mode)):
            sim.read(ctypes.c_uint * 6, "geometry")[:] = [0] * 6
            with setting:
                launch()
            assert shape_of(sim) == (grid, block)


@pytest.mark.parametrize("code", np.typecodes["AllInteger"])
def test_numpys_integers_stay_in_c_as_grids_shapes_and_indices(dev, mode, kernel_of, code):
    two, x = np.dtype(code).type(2), dev.empty(4)
    for call in (
        partial(kernel_of(), grid=two, block=(two, 1)),
        partial(dev.empty, (two, two)),
        partial(x.__getitem__, two),
    ):
        call()
        assert enters_python(call) == (mode == "abi")


def test_first_and_later_launches_cover_the_threads_alike(sim, kernel_of):
    random = np.random.default_rng(0)
    for _ in range(200):
        kernel = kernel_of()
        threads = tuple(map(int, 2 ** random.uniform(0, 12, random.integers(1, 4))))
        first, later = [(kernel(threads=threads), shape_of(sim))[1] for _ in range(2)]
        assert first == later
        for wanted, blocks, each in zip(threads, *first, strict=False):
            assert (blocks - 1) * each < wanted <= blocks * each


def test_zero_threads_launch_nothing_but_the_arguments_are_checked(sim, kernel_of):
    kernel = kernel_of("u32")
    kernel(1, threads=1)
    before = sim.launches
    kernel(0, threads=0), kernel(0, threads=(5, 0)), kernel.configure(threads=0)(0)
    assert sim.launches == before
    for arguments, options, error, message in [
        ((1.5,), {"threads": 0}, TypeError, "argument 1"),
        ((1,), {"threads": -1}, ValueError, "threads must be at least 0"),
        ((1,), {"threads": 1, "grid": 1}, TypeError, "threads= or grid=, not both"),
        ((1,), {"block": 1}, TypeError, "needs grid= and block=, or threads="),
        ((1,), {"threads": 1 << 60}, ValueError, "which no GPU has"),
        ((1,), {"threads": 1, "priority": "high"}, TypeError, "priority must be an integer"),
    ]:
        with pytest.raises(error, match=message):
            kernel(*arguments, **options)


def test_dependent_and_priority_reach_the_driver(sim, mode, kernel_of):
    kernel = kernel_of()
    for setting in (contextlib.nullcontext(), in_c(mode)):
        with setting:
            kernel(threads=1, dependent=True)
            assert (sim.dependent, sim.priority) == (1, 0)
            kernel(threads=1, priority=-2)
            assert (sim.dependent, sim.priority) == (0, -2)


USING_SHARED = """
.version 8.0
.extern .shared .align 16 .b8 tile[];
.func (.param .b32 result) helper(.param .b32 i);
.visible .entry plain() { .reg .b64 %tile; ret; } // It has no tile.
.visible .entry direct() { mov.u64 %rd1, tile; }
.visible .entry caller() { { call.uni (result), helper, (i); } }
.func (.param .b32 result) helper(.param .b32 i) { ld.shared.f32 %f1, [tile+4]; }
"""


@pytest.mark.parametrize("name", ["direct", "caller"])
def test_dynamic_shared_memory_needs_its_size(sim, dev, name):
    code, before = (
        pickle.loads(pickle.dumps(cudaffi.ObjectCode(USING_SHARED.encode()))),
        sim.launches,
    )
    kernel = code.kernel(name)
    for _ in range(3):
        for launch in (
            partial(kernel, threads=1),
            kernel.configure(threads=1),
            partial(cudaffi.Graph(dev).add, kernel.configure(threads=1)),
        ):
            with pytest.raises(TypeError, match=f"{name} uses an `extern __shared__` .* shared="):
                launch()
        kernel(threads=1, shared=64), kernel(threads=1, shared=0), code.kernel("plain")(threads=1)
    assert sim.launches - before == 9


@pytest.mark.parametrize(("blocking", "note"), [("1", "The kernel is k"), ("", "a launch of k")])
def test_a_failed_launch_names_its_kernel(kernel_of, monkeypatch, blocking, note):
    monkeypatch.setenv("CUDA_LAUNCH_BLOCKING", blocking)
    kernel = kernel_of()
    for _ in range(2):
        with pytest.raises(cudaffi.CudaError, match=note):
            kernel(grid=1, block=4096)
        kernel(**ONE)
