"""`Program.kernel`: compiling at the first launch, and a template's arguments."""

import ctypes
import pickle
import re
import threading
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from support.leaks import enters_python
from support.on_host import OnHost, nvrtc_or_skip

import cudaffi

pytestmark = pytest.mark.toolkit
SOURCE = """
#include <cudaffi/array.cuh>
template <class T> using row = cudaffi::array<T, 1>;
template <class T> struct wider { typedef double type; };
template <class T> __global__ void scale(T by, T *__restrict__ x) {}
template <class T, int N> __global__ void whole(cudaffi::array<const T, N> x) {}
template <typename A, class C, class B = A, int W = (4 > 2), int V = 1 << 2>
__global__ void __launch_bounds__(64) mixed(typename wider<A>::type *sum, row<const A> a, C **c) {}
template <int W, class T> __global__ void tiled(const T x[]) {}
template <class T> __global__ void alone(T value) {}
extern "C" __global__ void plain(float *x) {}
template <class T> __device__ void plain(T &, T) {}
template <int B = 64, class T = float> __global__ void late(T *x) {}
template <class T> __global__ void both(T *x) {}
__global__ void both(float *x) {}
template <bool> struct when { typedef void type; };
namespace a { namespace b {
template <class T> __global__ typename when<sizeof(T) <= 4>::type inner(T *x) {}
} }
template <class T> struct Holder { T *x; };
template <class T> __global__ void held(Holder<T> holder) {}
"""


@pytest.fixture
def program():
    nvrtc_or_skip()
    return cudaffi.Program(SOURCE)


@pytest.fixture
def launched(sim, monkeypatch):
    """The instances that were compiled."""
    names, compile_it = [], cudaffi.Program.compile

    def spy(self, *arguments, **keywords):
        names.extend(keywords.get("names") or [""])
        return compile_it(self, *arguments, **keywords)

    monkeypatch.setattr(cudaffi.Program, "compile", spy)
    return names


def test_nothing_compiles_before_the_launch_and_nothing_twice(dev, program, launched):
    kernel, x = program.kernel("plain"), dev.zeros(1, "f4")
    assert (repr(kernel), launched) == ("<Kernel plain(...)>", [])
    for each in (kernel, kernel, program.kernel("plain"), kernel.configure):
        each(threads=1)(x) if each == kernel.configure else each(x, threads=1)
    assert launched == [""]


DEDUCED = [
    ("scale", lambda z: (2, z(1, "f4")), "scale<float>"),
    ("scale", lambda z: (np.float64(2), z(1, "f2")), "scale<__half>"),
    ("scale", lambda z: (2, z(1, ml_dtypes.bfloat16)), "scale<__nv_bfloat16>"),
    ("scale", lambda z: (np.int8(2), None), "scale<signed char>"),
    ("scale", lambda z: (2, cudaffi.strided(z(4, "u8")[::2])), "scale<unsigned long long>"),
    ("whole", lambda z: (z((2, 2, 2), "?"),), "whole<bool, 3>"),
    (
        "mixed",
        lambda z: (z(1), z(1, "i4"), [z(1, "?")]),
        "mixed<int, bool>",
    ),
    ("inner", lambda z: (z(1, "i4"),), "a::b::inner<int>"),
    ("alone", lambda z: (np.float32(1),), "alone<float>"),
]


@pytest.mark.parametrize(("name", "arguments", "instance"), DEDUCED)
def test_template_arguments_are_deduced_from_the_call(
    sim, dev, program, launched, name, arguments, instance
):
    launches = sim.launches
    program.kernel(name)(*arguments(dev.zeros), threads=1)
    assert (launched, sim.launches) == ([instance], launches + 1)


def test_the_first_arguments_are_given_and_the_rest_deduced(dev, program, torch, launched):
    tiled, x = program.kernel("tiled"), dev.zeros(1, "f4")
    tiled[8](x, threads=1), tiled[np.int64(2)][x.dtype](x, threads=1)
    tiled[True, "char"](x, threads=1), tiled[4](torch.empty(), threads=1)
    expected = ["8, float", "2, float", "true, char", "4, unsigned char"]
    assert launched == [f"tiled<{each}>" for each in expected]
    assert tiled[8] is tiled[8]
    assert [each.type for each in tiled[8, np.float32].parameters] == ["const float *"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p, x: p.kernel("tiled")(x, threads=1), r"`W` of tiled .* as in kernel\[8\]"),
        (lambda p, x: p.kernel("alone")(1.5, threads=1), "`T` .* NumPy scalar as argument 1"),
        (lambda p, x: p.kernel("late")(x, threads=1), "`B` .* default serves only if"),
        (lambda p, x: p.kernel("both")(x, threads=1), "may be both<float> or both;"),
        (lambda p, x: p.kernel("scale").parameters, "only a launch tells it"),
        (lambda p, x: p.kernel("scale")(x, threads=1), "takes 2 arguments, but 1 were given"),
        (lambda p, x: p.kernel("scale")(1, np.ones(1), threads=1), "on the host; copy it"),
        (lambda p, x: p.kernel("scale")[float], "not <class 'float'>"),
        (lambda p, x: p.kernel("scale")[np.float64](1, x, threads=1), "an array of float32"),
        (lambda p, x: p.compile().kernel("plain")[8], "is compiled already"),
        (lambda p, x: list(p.kernel("scale")), "not iterable"),
    ],
)
def test_a_wrong_use_of_a_template_says_what_to_give(dev, program, call, message):
    with pytest.raises(TypeError, match=message):
        call(program, dev.zeros(1, "f4"))


def test_each_dtype_keeps_its_own_instance_in_c(sim, dev, program, mode):
    """The instance for uint8 would accept int8 and bool arrays too, but must not get them."""
    kernel, arrays = program.kernel("scale"), [dev.zeros(1, each) for each in ("u1", "i1", "?")]
    sim.expect_parameters([1, 8])
    for _ in range(2):
        kernel(200, arrays[0], threads=1)
        for array in arrays[1:]:
            with pytest.raises(OverflowError, match="above"):
                kernel(200, array, threads=1)
    for array in arrays:
        assert enters_python(partial(kernel, 1, array, threads=1)) == (mode == "abi")


def test_an_instance_deduced_from_a_tuples_item_follows_that_items_dtype(dev, program, launched):
    kernel = program.kernel("held")
    for dtype in ("f4", "f4", "f8"):
        kernel((cudaffi.unchecked(dev.zeros(1, dtype)),), threads=1)
    assert launched == ["held<float>", "held<double>"]


def test_threads_that_race_into_the_first_launch_all_launch(sim, dev, program):
    kernel, launches = program.kernel("whole"), sim.launches
    arrays = [dev.zeros((1,) * (1 + i % 2), "f4") for i in range(6)]
    threads = [threading.Thread(target=kernel.configure(threads=1), args=[x]) for x in arrays]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert sim.launches == launches + 6


def test_the_first_launch_may_be_captured_or_a_node(dev, program, launched):
    graph, x = cudaffi.Graph(dev), dev.zeros(1, "f4")
    with graph.capture():
        program.kernel("whole")(x, threads=1)
    graph.add(program.kernel("scale").configure(threads=1), 2, x)
    graph.launch()
    assert launched == ["whole<float, 1>", "scale<float>"]


def test_a_kernel_pickles_without_compiling(dev, program, launched):
    stored = pickle.dumps(program.kernel("tiled", defines={"UNUSED": 1})[8])
    assert launched == []
    pickle.loads(stored)(dev.zeros(1, "i4"), threads=1)
    assert launched == ["tiled<8, int>"]


GET = "template <class T> __global__ void get(T *x) { *x = count(); }"
VARIABLES = {
    "__device__ int n; __device__ int count() { return n++; }": True,
    "__device__ int count() { static int n; return n++; }": True,
    "template <class> __device__ int n; __device__ int count() { return n<int>++; }": True,
    "__device__ const int n[2] = {1, 2}; __device__ int count() { return n[threadIdx.x]; }": False,
    "__constant__ int n = 1; __device__ int count() { return n; }": False,
    "__device__ int count() { static __shared__ int n[2]; return n[threadIdx.x]++; }": False,
}


@pytest.mark.parametrize("source", VARIABLES)
def test_no_build_gets_its_own_copy_of_a_variable_that_kernels_change(dev, source):
    nvrtc_or_skip()
    program, single, double = cudaffi.Program(source + GET), dev.zeros(1, "f4"), dev.zeros(1)
    program.kernel("get")(single, threads=1)
    for kernel, x in [(program.kernel("get"), double), (program.kernel("get", debug=True), single)]:
        with (
            pytest.raises(ValueError, match="own copy of `n")
            if VARIABLES[source]
            else nullcontext()
        ):
            kernel(x, threads=1)


@pytest.mark.parametrize("order", [1, -1])
def test_a_second_build_of_a_variable_that_the_user_can_set_is_refused(order):
    nvrtc_or_skip()
    program = cudaffi.Program("__constant__ int n; __global__ void get(int *x) { *x = n; }")
    first, second = [program.compile, lambda: program.kernel("get").parameters][::order]
    first()
    with pytest.raises(ValueError, match="own copy of `n`"):
        second()


def test_line_information_names_files_that_exist(program):
    headers = {"twice.h": "__device__ __noinline__ int twice(int x) { return 2 * x; }"}
    source = '#include "twice.h"\n__global__ void k(int *x) { *x = twice(*x); }'
    code = cudaffi.Program(source, headers=headers).compile("ptx", options=["-lineinfo"])
    files = re.findall(rb'\.file\s+\d+ "(.*?)"', code.code)
    assert {Path(each.decode()).read_text() for each in files} == {source, headers["twice.h"]}


DEBUGGED = """
#include <cudaffi/array.cuh>
struct Both { cudaffi::array<float, 1> parts[2]; };
__global__ void put(cudaffi::array<const float, 2> x, Both both, int i, int j) {
    both.parts[1][j] = x(1, i);
}
"""


@pytest.mark.linux
@pytest.mark.parametrize("is_for_all", [False, True])
def test_a_debugged_launch_names_the_index_that_was_out_of_bounds(
    sim, dev, tmp_path, monkeypatch, is_for_all
):
    if is_for_all:
        monkeypatch.setenv("CUDAFFI_DEBUG", "1")
    host = OnHost(sim, tmp_path, DEBUGGED, ["put"], "-DCUDAFFI_DEBUG")
    host.expect("put", debug=True)
    kernel = cudaffi.Program(DEBUGGED).kernel("put", debug=not is_for_all)
    x, out = dev.to_device(np.ones((2, 3), "f4")), dev.zeros(4, "f4")
    with sim.running(host.function("put")):
        for _ in range(2):
            with pytest.raises(IndexError) as caught:
                kernel(x, {"parts": [out, out[:2]]}, 3, 0, threads=1)
            assert str(caught.value) == (
                "argument 1 of put was given the index 3 on axis 1, whose length is 3, by thread "
                "(4, 5, 6) of block (1, 2, 3)"
            )
            with pytest.raises(IndexError, match=r"2 of put, at `parts\[1\]`, .* 2 on axis 0"):
                kernel(x, {"parts": [out, out[:2]]}, 0, 2, threads=1)
            kernel(x, {"parts": [out, out[:2]]}, 0, 1, threads=1)
            assert out.to_host().tolist() == [0, 1, 0, 0]


def test_a_debugged_launch_waits_unless_it_is_captured_and_a_fault_names_it(sim, dev, program):
    kernel, x = program.kernel("plain", debug=True), dev.zeros(1, "f4")
    stream, sim.busy = dev.create_stream(), 1
    for _ in range(3):
        kernel(x, threads=1, stream=stream)
        assert stream.is_done()
    graph = cudaffi.Graph(dev)
    with graph.capture():
        kernel(x, threads=1)
    graph.launch()
    del graph
    fault = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: setattr(sim, "failure", 700))
    with sim.running(fault), pytest.raises(cudaffi.CudaError, match="(?s)ILLEGAL_ADDR.* is plain"):
        kernel(x, threads=1, stream=stream)
