"""A launch recognises our memory by its bare address, and orders it as it would the array."""

import ctypes
from functools import partial

import numpy as np
import pytest
from support.leaks import enters_python

import cudaffi

pytestmark = pytest.mark.usefixtures("racing")
RECORD = np.dtype([("out", "u8"), ("source", "u8"), ("count", "u8")])


class Mix(ctypes.Structure):
    _fields_ = (("out", ctypes.c_void_p), ("source", ctypes.c_void_p), ("count", ctypes.c_size_t))


FORMS = {
    "handles": lambda mix, out, source: (mix.kernel, out, source, 8),
    "integers": lambda mix, out, source: (mix.kernel, int(out), int(source), 8),
    "NumPy's": lambda mix, *two: (mix.kernel, *(np.uint64(int(each)) for each in two), 8),
    "a record": lambda mix, *two: (mix.of_struct, np.array((*map(int, two), 8), RECORD)[()]),
    "ctypes": lambda mix, *two: (mix.of_struct, Mix(*map(int, two), 8)),
    "a dict": lambda mix, out, source: (mix.of_struct, dict(out=out, source=int(source), count=8)),
}


@pytest.fixture(params=FORMS)
def launcher(request, mix):
    def launcher(out, source):
        kernel, *arguments = FORMS[request.param](mix, out, source)
        return lambda **options: kernel(*arguments, threads=1, **options)

    return launcher


def test_a_read_waits_for_a_kernel_that_had_only_the_address(dev, launcher):
    out, source = dev.zeros(64, "u1"), dev.zeros(8, "u1")
    stream = dev.create_stream(nonblocking=True)
    launch = launcher(out[8:].handle, source.handle)
    for expected in (1, 4, 13):
        launch(stream=stream)
        assert out.to_host()[8] == expected


def test_a_graph_keeps_memory_of_which_it_has_only_the_address(dev, launcher):
    out, source, graph = dev.zeros(8, "u1"), dev.to_device(np.full(8, 4, "u1")), cudaffi.Graph(dev)
    launch = launcher(out.handle, source.handle)
    launch()
    with graph.capture():
        launch()
    del source
    dev.trim()
    graph.launch()
    assert out.to_host()[0] == 3 * 5 + 5


def test_an_address_in_a_pointer_to_const_is_only_read(sim, dev, launcher):
    outs, source = [dev.zeros(8, "u1") for _ in range(2)], dev.zeros(8, "u1")
    graph, side = cudaffi.Graph(dev), dev.create_stream(nonblocking=True)
    launches = [launcher(out.handle, source.handle) for out in outs]
    with graph.capture() as stream:
        side.wait(stream)
        launches[0](stream=stream), launches[1](stream=side)
        stream.wait(side)
    assert cudaffi.driver.cuGraphGetEdges(graph.handle)[0] == []


def test_an_address_of_freed_memory_is_passed_as_a_plain_number(sim, dev, kernel_of):
    kernel, address = kernel_of("u64"), int(dev.allocate(64).handle)
    dev.trim()
    sim.checks_races = 0
    for _ in range(3):
        kernel(address, threads=1)
        assert sim.read(ctypes.c_uint64, "arguments").value == address


def test_a_launch_on_addresses_stays_in_c(dev, mix, mode):
    out = dev.zeros(8, "u1")
    address = int(out.handle)
    assert enters_python(partial(mix.kernel, address, address, 8, threads=1)) == (mode == "abi")
