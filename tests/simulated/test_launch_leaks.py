"""Launches leave memory and reference counts flat: a million of them if they stay in C."""

import ctypes
from functools import partial

import numpy as np
import pytest
from support.leaks import FEWER, MILLION, drift, enters_python, refused

import cudaffi
from cudaffi import driver as cu

pytestmark = pytest.mark.slow


@pytest.fixture
def tidy(sim):
    """Gives a function that clears the trace, since a long one slows the simulator down."""
    return partial(setattr, sim.read(ctypes.c_char, "trace"), "value", b"\0")


@pytest.mark.parametrize("configured", [False, True])
def test_launches_that_stay_in_c_leak_nothing(sim, dev, kernel_of, mode, tidy, configured):
    kernel, stream = kernel_of("u64", "u64", "f32", "u32", "f64", 8), dev.create_stream()
    values = dev.empty(1), 1 << 40, 1.5, np.int32(1), np.float64(1), cu.CUmemLocation()
    geometry = {"grid": (1000, 2), "block": 1, "shared": 1000, "stream": stream}
    call = (
        partial(kernel.configure(**geometry), *values)
        if configured
        else partial(kernel, *values, **geometry)
    )
    assert mode == "abi" or not enters_python(call)
    calls, before = MILLION if mode == "api" else FEWER, sim.launches
    assert drift(call, calls, [stream, stream._timeline], tidy) == {}
    assert sim.launches - before >= calls


def test_launches_that_alternate_between_streams_leak_nothing(dev, kernel_of, tidy):
    kernel, array = kernel_of("u64"), dev.empty(1)
    streams = [dev.create_stream(), dev.create_stream()]

    def launch():
        for stream in streams:
            kernel(array, grid=1, block=1, stream=stream)

    watch = [array, streams, [stream._timeline for stream in streams]]
    assert drift(partial(launch), FEWER, watch, tidy) == {}


def test_temporary_launchers_leak_nothing(dev, kernel_of, tidy):
    kernel, stream = kernel_of("f32"), dev.create_stream()

    def launch():
        kernel.configure(grid=1, block=1, stream=stream)(1.5)

    assert drift(partial(launch), FEWER, [kernel, stream], tidy) == {}


def test_launches_that_fail_or_are_refused_leak_nothing(sim, dev, kernel_of, tidy):
    kernel, array = kernel_of("u64", "u32"), dev.empty(1)
    kernel(array, 1, grid=1, block=1)

    def fail(*values):
        sim.fail_in = 1
        refused(cudaffi.OutOfMemoryError, kernel, *values, grid=1, block=1)

    assert drift(partial(fail, array, 1000), FEWER, [kernel], tidy) == {}
    wrong = partial(refused, TypeError, kernel, array, 1.5, grid=1, block=1)
    assert drift(wrong, FEWER, tidy=tidy) == {}
