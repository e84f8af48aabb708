"""Structs from dicts, dataclasses and tuples, and lists of arrays."""

import ctypes
import pickle
from collections import namedtuple
from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest
from support.leaks import enters_python
from support.on_host import OnHost, nvrtc_or_skip

import cudaffi

pytestmark = [pytest.mark.toolkit, pytest.mark.linux]
SOURCE = """
namespace sim {
struct Body { int id; double mass; float at[3]; };
enum class Mode : short { add, twice };
struct Scale { double by; bool is_on; };
struct Counted { int n; };
struct Step : Counted { const Body *bodies; float *out[3]; Scale scale; Mode mode; float w[2]; };
__device__ Body heaviest[2];
}
__global__ void step(sim::Step s) {
    double by = s.scale.is_on ? s.scale.by : 1;
    for (int i = 0; i < s.n; i++)
        *s.out[i] = s.bodies[i].mass * by + s.w[1] + int(s.mode) + !s.out[2];
}
__global__ void halve(float **all, int n) { for (int i = 0; i < n; i++) *all[i] /= 2; }
struct Tensor { float *values; long long n; };
__global__ void fill(const Tensor *all, int n) {
    for (int i = 0; i < n; i++) for (int j = 0; j < all[i].n; j++) all[i].values[j] = i + 1;
}
__global__ void rewrite(Tensor *all) {}
__global__ void weigh(const sim::Body *const *lists, double *out) { *out = lists[1][0].mass; }
struct Bits { int low : 3; };
__global__ void bits(Bits) {}
"""
NAMES = ["step", "halve", "fill", "rewrite", "weigh", "bits"]
MEMBERS = ["n", "bodies", "out", "scale", "mode", "w"]


@dataclass
class Step:
    """Its fields are in another order than the struct's."""

    w: object
    mode: object
    scale: object
    out: object
    bodies: object
    n: object


FORMS = {
    "dict": dict,
    "dataclass": Step,
    "named tuple": namedtuple("Reversed", MEMBERS[::-1]),
    "tuple": lambda **members: tuple(members[name] for name in MEMBERS),
}


@pytest.fixture(scope="module")
def host(simulator, tmp_path_factory):
    return OnHost(simulator, tmp_path_factory.mktemp("host"), SOURCE, NAMES)


@pytest.fixture
def code(host):
    return cudaffi.Program(SOURCE).compile()


@pytest.fixture
def members(dev, code):
    bodies = dev.zeros(2, code.dtype("sim::Body"))
    bodies["mass"] = [10, 20]
    out = [dev.zeros(1, "f4") for _ in range(2)]
    return dict(n=2, bodies=bodies, out=out, scale=dict(by=3, is_on=True), mode=1, w=(0, 0.5))


@pytest.mark.parametrize("form", FORMS)
def test_a_struct_is_filled_from_its_members_and_later_launches_stay_in_c(
    host, code, members, mode, form
):
    kernel, value = code.kernel("step"), FORMS[form](**members)
    for _ in range(2):
        members["out"][0].fill(0)
        host.run("step", kernel, value)
        assert [each.item() for each in members["out"]] == [32.5, 62.5]
    assert enters_python(partial(kernel, value, threads=1)) == (mode == "abi")


MISTAKES = [
    (lambda m: m.pop("w"), TypeError, "argument 1 of step lacks `w`, .* members are n, bodies"),
    (lambda m: m.update(extra=1), TypeError, "has `extra`"),
    (lambda m: m.update(scale=(1,)), TypeError, "at `scale`, has 1 items"),
    (lambda m: m.update(n=1 << 31), OverflowError, "at `n`, is 2147483648"),
    (lambda m: m.update(n=1.5), TypeError, "at `n`, is a float"),
    (lambda m: m.update(scale=dict(by="2", is_on=1)), TypeError, "at `scale.by`, is a str"),
    (lambda m: m.update(w=[1]), ValueError, r"at `w`, has 1 items, .* `float\[2\]`"),
    (lambda m: m.update(out=m["out"] * 2), ValueError, "at `out`, has 4 items"),
    (lambda m: m.update(out=m["out"][0]), TypeError, "at `out`, is an array"),
    (lambda m: m.update(out=[m["out"][0].view("i4")]), TypeError, r"at `out\[0\]`, .* of int32"),
    (lambda m: m.update(bodies=m["bodies"].view("f8")), TypeError, "at `bodies`, .* `id` is int32"),
    (lambda m: m.update(bodies=m["bodies"][::-1]), ValueError, "at `bodies`, is not contiguous"),
]


@pytest.mark.parametrize(("spoil", "error", "message"), MISTAKES)
def test_a_wrong_member_is_named(sim, host, code, members, spoil, error, message):
    kernel, wrong = code.kernel("step"), dict(members)
    spoil(wrong)
    for _ in range(2):
        launches = sim.launches
        with pytest.raises(error, match=message):
            kernel(wrong, threads=1)
        assert sim.launches == launches
        host.run("step", kernel, members)


def test_a_list_serves_for_a_table_of_arrays_or_of_structs(dev, host, code):
    arrays = [dev.zeros(n, "f4") for n in (1, 2, 3)]
    for _ in range(2):
        host.run("fill", code.kernel("fill"), [(each, each.size) for each in arrays], 3)
        host.run("halve", code.kernel("halve"), arrays, 3)
        assert [each.to_host().tolist() for each in arrays] == [[0.5], [1, 2], [1.5, 3, 3]]


def test_the_arrays_of_a_table_are_checked_against_their_structs_layout(dev, host, code, members):
    kernel, bodies, out = code.kernel("weigh"), members["bodies"], dev.zeros(1, "f8")
    host.run("weigh", kernel, [bodies, bodies[1:]], out)
    assert out.item() == 20
    with pytest.raises(TypeError, match=r"at `\[1\]`, is an array of float64"):
        kernel([bodies, out], out, threads=1)


@pytest.mark.parametrize("item", ["cudaffi::array<float, 1>", "Holder"])
def test_numbers_are_refused_for_a_table_of_whole_arrays(sim, dev, item):
    nvrtc_or_skip()
    kernel = cudaffi.Program(f"""#include <cudaffi/array.cuh>
    struct Holder {{ cudaffi::array<float, 1> values; }};
    __global__ void k(const {item} *all) {{}}""").kernel("k")
    stacked = dev.zeros((3, 6), "f4")
    sim.expect_parameters([8])
    for _ in range(3):
        kernel([(row,) if item == "Holder" else row for row in stacked], threads=1)
        with pytest.raises(TypeError, match="is a pointer like uint64 at byte 0, not float32"):
            kernel(stacked, threads=1)


def test_a_writable_table_of_structs_and_a_bit_field_are_refused(dev, code):
    with pytest.raises(TypeError, match="would be lost; declare the pointer const"):
        code.kernel("rewrite")([(dev.zeros(1, "f4"), 1)], threads=1)
    with pytest.raises(TypeError, match="a union, a bit field"):
        code.kernel("bits")({"low": 1}, threads=1)


def test_a_graph_keeps_a_table_and_the_arrays_in_it(sim, dev, mix, racing):
    out, graph = dev.zeros(8, "u1"), cudaffi.Graph(dev)
    with graph.capture():
        mix.of_table([out, dev.to_device(np.full(8, 4, "u1"))], 8, threads=1)
    dev.trim()
    graph.launch(stream=dev.create_stream(nonblocking=True)), graph.launch()
    assert out.to_host()[0] == 3 * 5 + 5


def test_a_table_is_uploaded_without_waiting_for_earlier_kernels(sim, dev, mix, racing):
    out, source, stream = dev.zeros(8, "u1"), dev.zeros(8, "u1"), dev.create_stream()
    for _ in range(5):
        mix.of_table([out, source], 8, threads=1, stream=stream)
    assert not sim.is_ordered(stream, dev._context.helper_stream("set-up"))


def test_a_structs_dtype_is_the_compilers_and_survives_a_pickle(code):
    layout = {"names": ["id", "mass", "at"], "formats": ["i4", "f8", ("f4", 3)]}
    expected = np.dtype({**layout, "offsets": [0, 8, 16], "itemsize": 32})
    assert code.dtype("Body") == pickle.loads(pickle.dumps(code)).dtype("sim::Body") == expected
    assert code.dtype("Step").names == tuple(MEMBERS)
    assert code.dtype("Scale") == np.dtype([("by", "f8"), ("is_on", "?")], align=True)
    with pytest.raises(ValueError, match="no kernel of this code takes a struct 'Bod'.* sim::Body"):
        code.dtype("Bod")


def test_a_field_is_a_view(dev, code):
    bodies = dev.zeros((2, 2), code.dtype("Body"))
    bodies["at"][1, :, 2] = 5
    bodies[0]["id"] = [1, 2]
    expected = np.zeros((2, 2), bodies.dtype)
    expected["at"][1, :, 2], expected[0]["id"] = 5, [1, 2]
    assert np.array_equal(bodies.to_host(), expected)
    assert (bodies["at"].shape, bodies["at"].strides) == ((2, 2, 3), (64, 32, 4))
    with pytest.raises(ValueError, match="no field 'x'; its fields are id, mass, at"):
        bodies["x"]


def test_a_struct_behind_a_members_pointer_must_be_aligned(dev, host):
    kernel = cudaffi.Program("""struct alignas(16) V { float a, b, c, d; };
    struct F { V *p; }; __global__ void k(F f) { f.p[0] = f.p[1]; }""").kernel("k")
    x = dev.zeros(12, "f4")
    for _ in range(2):
        kernel((x[4:],), threads=1)
        with pytest.raises(ValueError, match="at `p`, starts 4 bytes past a multiple of 16"):
            kernel((x[1:9],), threads=1)


@pytest.mark.slow
def test_a_standard_array_takes_a_list_and_an_unused_member_any_array(sim, dev, host):
    kernel = cudaffi.Program("""#include <cuda/std/array>
    #include <cudaffi/array.cuh>
    struct Unused { int a, b; };
    struct S { cuda::std::array<int, 2> pair; cudaffi::array<Unused, 1> all; };
    __global__ void k(S) {}""").kernel("k")
    sim.expect_parameters([32])
    x = dev.zeros(3, "i4,i4")
    for _ in range(2):
        kernel(([5, 6], x), threads=1)
        assert sim.read(ctypes.c_int64 * 4, "arguments")[:] == [5 + (6 << 32), x._address, 3, 1]


def test_an_enum_with_high_values_is_unsigned_and_namesakes_are_ambiguous(host):
    code = cudaffi.Program("""
    enum class High : unsigned char { top = 200 }; enum class Low : signed char { low = -56 };
    struct Q { High high; Low low; }; namespace other { struct Q { int n; }; }
    __global__ void k(Q *, other::Q *) {}""").compile()
    assert code.dtype("::Q") == np.dtype([("high", "u1"), ("low", "i1")])
    with pytest.raises(ValueError, match="ambiguous"):
        code.dtype("Q")
    with pytest.raises(ValueError, match="no kernel of this code takes"):
        code.dtype("third::Q")
