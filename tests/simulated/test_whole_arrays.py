"""Parameters that take a whole array. The kernels are compiled by NVRTC and run on the host."""

from functools import partial

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import whole_arrays
from support.leaks import FEWER, drift, enters_python
from support.on_host import OnHost, nvrtc_or_skip

import cudaffi
from cudaffi import unchecked

pytestmark = [pytest.mark.toolkit, pytest.mark.linux]
MORE = """
struct xyz { float x, y, z; };
__global__ void last(cudaffi::array<const xyz, 1> points, cudaffi::array<float, 0> out,
                     cudaffi::array<const float, 1, unsigned> bias) {
    out() = points[points.size() - 1].z + (bias.data() ? bias[0] : 0);
}
"""
NAMES = ["add_one<short>", "add_one<short, int>", "in_struct", "in_table", "last"]
LAYOUTS = {"right": "C", "left": "F", "stride": "F"}
SPANS = [
    f"spans<cs::layout_{layout}, {index}, {extents}>"
    for layout in LAYOUTS
    for index, extents in [("int", "ANY, ANY"), ("short", "ANY, 3"), ("size_t", "2, 3")]
]


@pytest.fixture(scope="module")
def host(simulator, tmp_path_factory):
    return OnHost(simulator, tmp_path_factory.mktemp("host"), whole_arrays.OURS + MORE, NAMES)


@pytest.fixture(scope="module")
def standard(simulator, tmp_path_factory):
    if nvrtc_or_skip()[1:3] < (12, 9):
        pytest.skip("needs mdspan")
    names = [*SPANS, "spans_in_struct", "rows"]
    return OnHost(simulator, tmp_path_factory.mktemp("host"), whole_arrays.STANDARD, names)


@pytest.fixture
def launch(host):
    """Gives a function that launches a kernel. Each test loads the code anew."""
    program = cudaffi.Program(whole_arrays.OURS + MORE)
    return lambda name: partial(host.run, name, program.kernel(name))


FORMS = {
    "add_one<short>": lambda source, target: (source, target),
    "add_one<short, int>": lambda source, target: (source, target),
    "in_struct": lambda source, target: ({"tag": 1, "from": source, "to": target},),
    "in_table": lambda source, target: ([source, target],),
}


@pytest.mark.parametrize("name", FORMS)
def test_any_view_is_read_and_written_as_numpy_does(dev, launch, name):
    run = launch(name)

    @settings(max_examples=60, deadline=None, database=None, suppress_health_check=[*HealthCheck])
    @given(st.data())
    def check(data):
        def call(*both):
            run(*FORMS[name](*both))

        whole_arrays.check_add_one(data, call, dev.to_device, cudaffi.DeviceArray.to_host)

    check()
    run = None


@pytest.mark.slow
@pytest.mark.parametrize("name", SPANS)
def test_an_mdspan_takes_only_arrays_of_its_layout_and_extents(dev, standard, name):
    layout = name.partition("layout_")[2].partition(",")[0]
    values = np.arange(6, dtype="f4").reshape(2, 3)
    source = dev.to_device(values, order=LAYOUTS[layout])
    kernel = cudaffi.Program(whole_arrays.STANDARD).compile(names=standard.names).kernel(name)
    for _ in range(2):
        standard.run(name, kernel, source, target := dev.zeros((2, 3), "f4"))
        assert np.array_equal(target.to_host(), values + 1)
    mistakes = {"has the shape": source[None], "reversed axis|not contiguous": source[::-1]}
    if "ANY, ANY" not in name:
        mistakes["axis 1 must have 3"] = dev.zeros((2, 4), "f4", order=LAYOUTS[layout])
    for message, array in mistakes.items():
        with pytest.raises(ValueError, match=message) as refusal:
            kernel(array, target, threads=1)
        assert ("dynamic_extent" in str(refusal.value).partition("takes")[2]) == ("ANY" in name)


def test_spans_work_as_parameters_and_as_members(dev, standard):
    code = cudaffi.Program(whole_arrays.STANDARD).compile(names=standard.names)
    rows, in_struct = code.kernel("rows"), code.kernel("spans_in_struct")
    values = np.arange(12, dtype="f4").reshape(2, 6)
    source = dev.to_device(values)
    for _ in range(2):
        row, target = dev.zeros(3, "f4"), dev.zeros((2, 3), "f4", order="F")
        standard.run("rows", rows, source[0], row)
        standard.run("spans_in_struct", in_struct, (source[:, ::2], target, row[:2]))
        assert row.to_host().tolist() == [5, 7, 3]
        assert np.array_equal(target.to_host(), values[:, ::2] + 1)


def test_a_last_axis_makes_up_an_element_and_none_is_an_absent_array(dev, launch):
    run, out = launch("last"), dev.zeros((), "f4")
    points = dev.to_device(np.arange(12, dtype="f4").reshape(4, 3))
    for _ in range(2):
        run(points[::2], out, None)
        assert out.item() == 8
        run(points[::-1], out, points[1])
        assert out.item() == 2 + 3


def broadcast(array, shape):
    return cudaffi.DeviceArray(array.buffer, shape, array.dtype, strides=[0] * len(shape))


def with_strides(x, *strides, offset=0):
    return cudaffi.DeviceArray(x.buffer, (2, 2, 2), x.dtype, strides=strides, offset=offset)


MISTAKES = [
    (
        lambda x: (x.view("u2"), x),
        TypeError,
        "1 of .* array of uint16, .* make it an array of int16",
    ),
    (lambda x: (x, x[0]), ValueError, r"2 of .* shape \(4, 4\), .* pass one of 3 axes"),
    (lambda x: (x, broadcast(x, (2, 2, 2))), ValueError, "several elements in one place"),
    (lambda x: (x, with_strides(x, 2, 2, 8)), ValueError, "several elements in one place"),
    (lambda x: (with_strides(x, 32, 8, 2, offset=1), x), ValueError, "1 bytes past a multiple"),
    (lambda x: (with_strides(x, 32, 9, 2), x), ValueError, "not whole elements of 2 bytes"),
    (lambda x: (broadcast(x, (1 << 16, 1 << 15, 1)), x), OverflowError, "ends at 2147483647"),
    (lambda x: (unchecked(x.view("i4")), x), TypeError, "has elements of 4 bytes"),
    (lambda x: (np.zeros((1, 1, 1), "i2"), x), TypeError, "on the host; copy it"),
    (lambda x: (int(x.handle), x), TypeError, "is an int, .* pass a GPU array"),
]


@pytest.mark.parametrize(("arguments", "error", "message"), MISTAKES)
def test_a_mistake_is_refused_on_the_first_call_and_on_later_ones(
    sim, dev, launch, arguments, error, message
):
    run, x = launch("add_one<short, int>"), dev.zeros((4, 4, 4), "i2")
    for _ in range(2):
        launches = sim.launches
        with pytest.raises(error, match=message):
            run(*arguments(x))
        assert sim.launches == launches
        run(broadcast(x, (4, 4, 4)), x.copy())


def test_more_than_four_billion_elements_need_no_wider_type_than_the_default(dev, launch):
    x, out = dev.to_device(np.array([4], "i2")), dev.zeros((1, 1, 1), "i2")
    launch("add_one<short>")(broadcast(x, (1 << 20, 1 << 20, 2)), out)
    assert out.item() == 5


def test_another_packages_array_arrives_with_its_own_strides(sim, dev, package):
    nvrtc_or_skip()
    source = """#include <cudaffi/array.cuh>
    __global__ void k(cudaffi::array<unsigned char, 1> x) {}"""
    kernel, theirs = cudaffi.Program(source).kernel("k"), package.empty()
    theirs.shape, theirs.strides, theirs.nbytes = (16,), (3,), 16
    theirs.contiguous = theirs._c_contiguous = False
    sim.expect_parameters([24])
    for _ in range(3):
        kernel(theirs, threads=1)
        arrived = np.frombuffer(sim.read(np.ctypeslib.as_ctypes_type("i8") * 3, "arguments"), "i8")
        assert arrived.tolist() == [theirs.data.ptr, 16, 3]


@pytest.mark.parametrize("name", ["add_one<short, int>", "in_struct"])
def test_a_repeated_launch_stays_in_c_and_leaks_nothing(dev, host, mode, name):
    x, kernel = dev.zeros((4, 4, 4), "i2"), cudaffi.Program(whole_arrays.OURS).kernel(name)
    host.expect(name)
    call = partial(kernel, *FORMS[name](x.T[::-1], x.copy()[:, ::2]), threads=1)
    assert enters_python(call) == (mode == "abi")
    assert drift(call, FEWER, watch=[x]) == {}
