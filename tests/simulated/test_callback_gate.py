"""A call that waits while it holds the driver's lock never has a Python callback ahead of it.

The simulator reports one that does, and the `sim` fixture then fails the test.
"""

import numpy as np
import pytest

import cudaffi
from cudaffi import driver as cu

pytestmark = pytest.mark.usefixtures("racing")


@pytest.fixture(params=["on the stream", "in a graph"])
def call_back(request, dev):
    def call_back(stream):
        if request.param == "on the stream":
            stream.add_callback(int)
            return
        graph = cudaffi.Graph(dev)
        with graph.capture() as captured:
            captured.add_callback(int)
        graph.launch(stream=stream)

    return call_back


@pytest.mark.parametrize("is_named", [True, False])
@pytest.mark.parametrize("step", [1, 2])
def test_a_copy_of_pageable_memory_does_not_deadlock_behind_a_callback(
    sim, dev, call_back, is_named, step
):
    stream, host = dev.create_stream(), np.arange(8)
    array, named = dev.zeros(8 * step, host.dtype)[::step], stream if is_named else None
    for turn in range(3):
        call_back(stream)
        array.copy_from(host + turn, stream=named)
        call_back(stream)
        assert np.array_equal(array.to_host(stream=named), host + turn)
    assert sim.take_faults() == []


def test_a_free_does_not_deadlock_behind_a_callback(sim, dev, call_back):
    stream, before = dev.create_stream(nonblocking=True), sim.allocated
    buffer = dev.allocate(4096)
    call_back(stream)
    buffer.close()
    dev.trim()
    assert (sim.take_faults(), sim.allocated) == ([], before)


def test_the_simulator_reports_a_raw_copy_behind_a_callback(sim, dev, call_back):
    array = dev.zeros(8, "u1")
    call_back(dev.create_stream())
    cu.cuMemcpyDtoH(bytearray(8), array, 8)
    assert sim.take_faults() == ["the driver's lock is held while a callback waits for the GIL"]
