"""The kernels of strided copies. The simulator runs their source, and checks every access."""

import ctypes
import math
import struct

import numpy as np
import pytest
from support import strides

import cudaffi
from cudaffi.core.arrays import plans, strided


def last_kernel(sim):
    return sim.read(ctypes.c_char_p, "last_strided").value.decode().removeprefix("cudaffi_")


@pytest.fixture
def short_reach(monkeypatch):
    """Lowers a launch's reach, so small arrays take several launches, as those past 2 GiB do."""
    monkeypatch.setattr(plans, "MAX_REACH", 20_000)
    strided._launches.cache_clear()
    yield
    strided._launches.cache_clear()


def test_any_copy_and_fill_matches_numpy(dev):
    for seed in range(400):
        strides.check_copy_and_fill(dev, seed)


def test_copies_and_fills_in_several_launches_match_numpy(dev, short_reach):
    for seed in range(100):
        strides.check_copy_and_fill(dev, seed)


@pytest.mark.parametrize("name", strides.COPIES)
def test_each_kernel_is_chosen_and_right(sim, dev, name):
    strides.check_kernel(dev, name)
    assert last_kernel(sim) == name


@pytest.mark.parametrize("channels", [2, 3, 5, 17])
@pytest.mark.parametrize("axes", [(0, 3, 1, 2), (0, 2, 3, 1)])
def test_a_few_channels_go_through_tiles(sim, dev, channels, axes):
    shape = (2, 50, 61, channels) if axes[1] == 3 else (2, channels, 50, 61)
    host = np.arange(math.prod(shape), dtype="f4").reshape(shape)
    copy = dev.to_device(host).transpose(axes).copy()
    assert np.array_equal(copy.to_host(), host.transpose(axes))
    assert last_kernel(sim) == "transpose_4"


@pytest.mark.parametrize(("start", "unit"), [(0, 16), (1, 2), (2, 4), (4, 8)])
def test_a_fill_is_as_wide_as_its_alignment_allows(sim, dev, start, unit):
    array, host = dev.zeros((5, 64), "i2"), np.zeros((5, 64), "i2")
    array[:, start : start + 32] = host[:, start : start + 32] = 0x1234
    assert (last_kernel(sim), array.to_host().tolist()) == (f"fill_{unit}", host.tolist())


def test_an_array_of_many_short_axes_is_transposed_right(dev):
    host = np.arange(1 << 14, dtype="i2").reshape((2,) * 14)
    assert np.array_equal(dev.to_device(host).T.copy().to_host(), host.T)


def test_a_node_may_take_several_launches(dev, short_reach):
    host = np.arange(20_000, dtype="f4").reshape(100, 200)
    target, graph = dev.zeros((200, 100), "f4"), cudaffi.Graph(dev)
    graph.add(target.copy_from, dev.to_device(host).T)
    graph.launch()
    assert np.array_equal(target.to_host(), host.T)


@pytest.mark.parametrize(
    ("shape", "source"),
    [
        ((3, (1 << 31) + 3), ((1 << 31) + 4, 1)),
        ((1 << 17, 1 << 17), (1, 1 << 17)),
        ((1 << 18, 1 << 18), (0, -1)),
        ((5, 7), (1 << 35, 3)),
    ],
)
def test_the_launches_of_a_huge_copy_cover_it_and_count_in_31_bits(shape, source):
    moved = 0
    for plan in plans.plans_for(shape, 1, (shape[1], 1), source, 16):
        count, axis_count, columns, rows = struct.unpack_from("<4I", plan.layout)
        axes = list(struct.iter_unpack("<2I2i", plan.layout[24:]))[:axis_count]
        lengths = [columns, rows] if columns else [axis[0] for axis in axes]
        for side in (2, 3):
            assert sum(n * abs(axis[side]) for n, axis in zip(lengths, axes, strict=True)) < 1 << 31
        assert max(count, plan.blocks) < 1 << 31
        size = 16 if "squares" in plan.kernel else int(plan.kernel.rpartition("_")[2])
        moved += math.prod(lengths) * size
    assert moved == math.prod(shape)


def test_the_reciprocal_divides_any_index():
    lengths = [1, 3, 7, 641, *((1 << bits) + step for bits in range(1, 31) for step in (-1, 0, 1))]
    for length in lengths:
        last = ((1 << 31) - 1) // length * length
        for index in (0, length - 1, length, last - 1, last, (1 << 31) - 1):
            total = (index * plans._reciprocal(length) >> 32) + index
            assert (total % (1 << 32)) >> (length - 1).bit_length() == index // length
