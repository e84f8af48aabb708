"""`ObjectCode.function`. The real runtime needs a real driver, so a stand-in is linked."""

import shutil

import numpy as np
import pytest

import cudaffi

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")]
RUNTIME = """
int last;
int cudaGetLastError() { int was = last; last = 0; return was; }
const char *cudaGetErrorName(int e) { return e == 2 ? "cudaErrorMemoryAllocation" : "other"; }
void **__cudaRegisterFatBinary() { return 0; }
void __cudaRegisterFatBinaryEnd() {}
void __cudaUnregisterFatBinary() {}
char __cudaInitModule() { return 0; }
"""
SOURCE = """
#include <stdexcept>
#include <string>
#include <unistd.h>
#include <cudaffi/array.cuh>
struct alignas(32) Range { char tag; double low; float *values; };
enum class Side : unsigned char { left, right = 200 };
extern "C" int last;
static int calls;
static cudaStream_t seen;

namespace util { int count() { return calls; } }
__attribute__((noinline)) static size_t stream_seen() { return (size_t)seen; }
double last_of(cudaffi::array<const float, 2> x, cudaStream_t stream, int add) {
    calls++, seen = stream;
    return x.data()[(x.shape(0) - 1) * x.stride(0)] + add;
}
Side fill(char, const Range &range, Side side) noexcept {
    *range.values = range.low + (size_t)&range % 32;
    return side;
}
cudaError_t finish(int how) {
    if (how == 1) throw std::runtime_error("no room, café");
    if (how == 2) throw 7;
    if (how == 3) last = cudaErrorInvalidConfiguration;
    return how == 4 ? cudaErrorMemoryAllocation : cudaSuccess;
}
void write(int) {}  // <unistd.h> overloads it.
void touch(unsigned char *out, cudaStream_t stream) { seen = stream; }
void named(std::string) {}
void changes(int &) {}
void twice(int) {}
void twice(float) {}
namespace util { void twice(char) {} }
__device__ float square(float x) { return x * x; }
long double wide() { return 0; }
int main() {}
"""


@pytest.fixture(scope="module")
def compiled(simulator, c_library):
    folder = c_library("libruntime.so", RUNTIME).parent
    options = ["-cudart=none", f"-L{folder}", "-lruntime", f"-Xlinker=-rpath={folder}"]
    return lambda source: cudaffi.Program(source).compile(compiler="nvcc", options=options)


@pytest.fixture(scope="module")
def code(compiled):
    return compiled(SOURCE)


def test_arguments_are_checked_the_stream_is_filled_in_and_the_result_returns(dev, code):
    last_of, count, seen = map(code.function, ("last_of", "count", "stream_seen"))
    x, stream, calls = dev.to_device(np.eye(2, 3, 1, "f4")), dev.create_stream(), count()
    assert (last_of(x.T[:2], 2, stream=stream), seen()) == (3.0, int(stream.handle))
    assert (last_of(x, 0), seen()) == (0.0, 1)
    with pytest.raises(TypeError, match="argument 1 of last_of is an array of int32"):
        last_of(x.view("i4"), 0)
    assert count() == calls + 2
    assert repr(count) == "<host function int count()>"


def test_a_struct_arrives_aligned_behind_a_const_reference(dev, code):
    fill, out = code.function("fill"), dev.zeros(1, "f4")
    assert fill(0, dict(tag=1, low=2.5, values=out), 200) == 200
    assert out.item() == 2.5
    with pytest.raises(TypeError, match="at `values`, is an array of int32"):
        fill(0, dict(tag=1, low=2.5, values=out.view("i4")), 1)


def test_failures_raise_and_the_next_call_is_clean(code):
    finish = code.function("finish")
    for how, error, message in [
        (1, RuntimeError, "finish threw: no room, café"),
        (2, RuntimeError, "no std::exception"),
        (3, cudaffi.CudaError, r"finish failed with other \(9\)"),
        (4, cudaffi.OutOfMemoryError, "cudaErrorMemoryAllocation"),
    ]:
        with pytest.raises(error, match=message):
            finish(how)
        assert finish(0) is None


def test_a_call_is_ordered_and_captured_as_a_launch_is(sim, dev, code, mix, racing):
    touch, seen, x = code.function("touch"), code.function("stream_seen"), dev.zeros(8, "u1")
    first, second = (dev.create_stream(nonblocking=True) for _ in range(2))
    for _ in range(3):
        mix(x, x, stream=first)
        assert not sim.is_ordered(first, second)
        touch(x, stream=second)
        assert sim.is_ordered(first, second)
    with cudaffi.Graph(dev).capture() as stream:
        touch(x), x.fill(0)
        with pytest.raises(ValueError, match="outside the graph"):
            seen()
        handle = int(stream.handle)
    assert seen() == handle


@pytest.mark.parametrize(
    ("name", "error", "message"),
    [
        ("named", TypeError, "must be plain data"),
        ("changes", TypeError, "`int &`, and what it wrote there would be lost"),
        ("wide", TypeError, "its result a number"),
        ("square", TypeError, "is device code"),
        ("twice", ValueError, "without twice; for an overload"),
    ],
)
def test_what_cannot_be_called_says_why(code, name, error, message):
    code.function("count")
    with pytest.raises(error, match=message):
        code.function(name)


def test_a_function_without_a_stream_parameter_refuses_a_stream(dev, code):
    with pytest.raises(TypeError, match="no cudaStream_t parameter"):
        code.function("count")(stream=dev.create_stream())


def test_a_second_compile_takes_the_library_from_the_cache(code, compiled, monkeypatch):
    code.function("fill")
    monkeypatch.setattr("cudaffi.core.compiling.with_nvcc.Nvcc._run", None)
    assert compiled(SOURCE).function("count")() == 0


def test_a_templates_instance_is_callable_beside_a_function_under_if_0(compiled):
    source = "#if 0\nvoid gone() {}\n#endif\ntemplate <class T> T half(T x) { return x / 2; }"
    assert compiled(source).function("half<float>")(3) == 1.5


def test_the_real_runtime_links_and_a_second_copy_of_a_variable_is_refused():
    code = cudaffi.Program("""__device__ int total;
    __global__ void add() { total++; }
    void start(cudaStream_t s) { add<<<1, 1, 0, s>>>(); }""").compile(compiler="nvcc")
    assert repr(code.function("start")) == "<host function void start(CUstream_st *)>"
    with pytest.raises(ValueError, match="own copy of `total`"):
        code.kernel("add")
    with pytest.raises(ValueError, match="straight from Program.compile"):
        cudaffi.ObjectCode(code.code).function("start")


def test_tuning_undoes_a_host_functions_writes_and_notices_an_edit_of_it(dev, compiled):
    source = 'extern "C" int last; void bump(unsigned char *x, cudaStream_t) { *x += %d; }'
    for step, is_stored in [(1, False), (1, True), (2, False)]:
        bump, x = compiled(source % step).function("bump"), dev.zeros(1, "u1")
        tuned = cudaffi.tune(unused=[1, 2])(lambda bump=bump, x=x, *, unused: bump(x))
        tuned()
        assert (x.to_host()[0], [r.is_stored for r in tuned.results.values()]) == (
            step,
            [is_stored],
        )
