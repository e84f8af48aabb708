"""Launches of kernels that take structs. The layout is written out, so no compiler is needed."""

import ctypes

import numpy as np
import pytest
from support.simulator import typed_kernel

from cudaffi import driver as cu
from cudaffi import unchecked
from cudaffi.core.kernels import kernel as kernels

ONE = {"grid": 1, "block": 1}
INT, DOUBLE = ("number", "int", 4, "signed"), ("number", "double", 8, "float")
BODY = "struct", "Body", 16, 8, (("id", 0, INT, None), ("mass", 8, DOUBLE, None))
RIGHT = np.dtype([("id", "i4"), ("mass", "f8")], align=True)
PACKED = np.dtype([("id", "i4"), ("mass", "f8")])
SWAPPED = np.dtype([("mass", "f8"), ("id", "i4")], align=True)


class Body(ctypes.Structure):
    _fields_ = (("id", ctypes.c_int), ("mass", ctypes.c_double))


class Single(ctypes.Structure):
    _fields_ = (("id", ctypes.c_int), ("mass", ctypes.c_float), ("more", ctypes.c_double))


@pytest.fixture
def taking(sim):
    def taking(code, size):
        sim.expect_parameters([size])
        return typed_kernel("k", f"_Z1k{code}", [size], (BODY if "Body" in code else None,))

    return taking


def record(dtype):
    return np.ones((), dtype)[()]


@pytest.mark.parametrize("value", [record(RIGHT), Body(1, 1)], ids=["record", "ctypes"])
def test_a_struct_of_the_right_layout_arrives_and_stays_in_c(sim, mode, monkeypatch, taking, value):
    kernel, arrived = taking("4Body", 16), sim.read(Body, "arguments")
    for _ in range(2):
        arrived.id = arrived.mass = 0
        kernel(value, **ONE)
        assert (arrived.id, arrived.mass) == (1, 1)
        if mode == "api":
            monkeypatch.setattr(kernels._Launchable, "_run", None)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (record(SWAPPED), "a record of 16 bytes, but .* `Body`, where `mass` is at byte 8, not 0"),
        (record("i8,f8"), "`id` is int32 at byte 0, not int64"),
        (Single(), "a Single, but .* `mass` is at byte 8, not 4"),
        (np.complex128(1), "`id` is int32 at byte 0, not float64"),
    ],
    ids=["order", "type", "ctypes", "number"],
)
def test_a_wrong_value_is_refused_whatever_was_accepted_before(sim, taking, value, message):
    kernel, before = taking("4Body", 16), sim.launches
    for _ in range(3):
        with pytest.raises(TypeError, match=f"argument 1 of k is .*{message}"):
            kernel(value, **ONE)
        kernel(record(RIGHT), **ONE)
        kernel(unchecked(value), **ONE)
    assert sim.launches - before == 6


def test_a_record_of_the_wrong_size_is_told_its_size_and_the_layout(taking, kernel_of):
    with pytest.raises(TypeError, match="a record of 12 bytes.*`double mass` at 8, size 16"):
        taking("4Body", 16)(record(PACKED), **ONE)
    with pytest.raises(TypeError, match="a record of 12 bytes, but .* a value of 16 bytes"):
        kernel_of(16)(record(PACKED), **ONE)


def test_an_array_is_checked_against_the_structs_layout_and_alignment(sim, dev, taking):
    kernel, before = taking("PK4Body", 8), sim.launches
    for _ in range(3):
        for right in (dev.zeros(4, RIGHT), dev.zeros(64, "u1"), dev.allocate(64)):
            kernel(right, **ONE)
        for dtype in (PACKED, SWAPPED, "f8"):
            with pytest.raises(TypeError, match=r"`const Body \*`, where .*`int id` at 0"):
                kernel(dev.zeros(4, dtype), **ONE)
        with pytest.raises(ValueError, match="4 bytes past a multiple of 8"):
            kernel(dev.zeros(64, "u1")[4:], **ONE)
        kernel(unchecked(dev.zeros(4, PACKED)), **ONE)
    assert sim.launches - before == 12


def test_a_bindings_struct_is_checked_against_the_kernels(sim):
    def taking(*names):
        sim.expect_parameters([8])
        members = tuple((name, 4 * index, INT, None) for index, name in enumerate(names))
        return typed_kernel("k", "_Z1k1S", [8], (("struct", "S", 8, 4, members),))

    taking("type", "id")(cu.CUmemLocation(), **ONE)
    with pytest.raises(TypeError, match="a CUmemLocation.*`type` is at byte 4, not 0"):
        taking("id", "type")(cu.CUmemLocation(), **ONE)


def test_records_are_checked_against_vector_types(dev, taking):
    taking("6float2", 8)(record("f4,f4"), **ONE)
    with pytest.raises(TypeError, match="`x` is float32 at byte 0, not int32"):
        taking("6float2", 8)(record("i4,i4"), **ONE)
    taking("P6float4", 8)(dev.zeros(4, "f4,f4,f4,f4"), **ONE)
    with pytest.raises(TypeError, match="the size is 16 bytes, not 12"):
        taking("P6float4", 8)(dev.zeros(4, "f4,f4,f4"), **ONE)
