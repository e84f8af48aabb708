"""Comparisons, printing, and what NumPy and other packages' habits get from an array."""

import inspect
import operator

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import views

import cudaffi

GRID = np.arange(24, dtype=np.float32).reshape(4, 6)
COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]


def test_one_element_converts_by_value(dev):
    done, three = dev.zeros(1, "i4"), dev.to_device(GRID)[0, 3]
    assert (bool(done), bool(three), three.item(), int(three), complex(three)) == (0, 1, 3, 3, 3)
    assert (float(three), f"{three:.1f}") == (3, "3.0")


@pytest.mark.parametrize("compare", COMPARISONS)
@pytest.mark.parametrize("shape", [(), (1,), (1, 1)])
def test_one_element_compares_by_value_on_either_side(dev, compare, shape):
    three = dev.to_device(np.full(shape, 3, "f4"))
    for n in (2, 3, 4):
        for other in (n, np.float32(n), [n], (n,), np.array([[n]]), dev.to_device([n])):
            assert compare(three, other) is compare(3, n)
            assert compare(other, three) is compare(n, 3)


def test_an_element_compares_as_numpys_does(dev):
    tenth, nan = dev.to_device([0.1], "f4"), dev.to_device([np.nan])
    assert (tenth == 0.1) == (np.float32(0.1) == 0.1)
    assert (operator.eq(nan, nan), operator.ne(nan, nan)) == (False, True)
    assert dev.to_device([b"abc"]) == b"abc"


@pytest.mark.parametrize("compare", COMPARISONS)
def test_only_one_element_compares_and_a_refusal_copies_nothing(sim, dev, compare):
    four, one, before = dev.zeros(4), dev.zeros(1), sim.moved
    pairs = [(four, other) for other in (0, np.float64(0), four, one, [0] * 4, np.zeros(4))]
    for pair in [*pairs, (one, [0, 0]), (one, np.zeros(2)), (four[:0], 0)]:
        for left, right in (pair, pair[::-1]):
            with pytest.raises(ValueError, match=r"only one element with one.*compare to_host"):
                compare(left, right)
    assert sim.moved == before


def test_comparing_with_another_packages_larger_array_raises(dev, package):
    with pytest.raises(ValueError, match=r"a side has shape \(64,\)"):
        operator.eq(dev.zeros(1, "u1"), package.empty())


def test_an_array_is_unequal_to_none_text_and_other_objects(dev):
    for array in (dev.zeros(1), dev.zeros(4)):
        for other in (None, "auto", object(), np.ndarray, inspect.Parameter.empty):
            assert (array == other, array != other) == (False, True)


def test_only_an_array_of_one_element_has_a_truth_value(dev):
    for ask in (lambda: bool(dev.zeros(2)), lambda: not dev.zeros((0, 2))):
        with pytest.raises(ValueError, match=r"neither true nor false; use to_host\(\).any"):
            ask()
    with pytest.raises(ValueError, match="neither true nor false"):
        any(dev.zeros((2, 2)))


def test_membership_goes_by_value(dev):
    array = dev.to_device(GRID)
    assert (7 in array, 24 in array, array[1, 1] in array[0]) == (True, False, False)
    assert (array[0, 2] in [1, 2], array[0, 3] in [1, 2]) == (True, False)


def test_an_array_is_hashable_unless_it_has_one_element(dev):
    first, second = dev.zeros(4), dev.zeros(4)
    assert {first: 1, second: 2}[second] == 2
    with pytest.raises(TypeError, match=r"use item\(\)"):
        operator.contains({0}, first[0])


@settings(max_examples=150, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.data())
def test_any_view_prints_as_numpys(dev, data):
    views.check_printing(dev, data)


def test_printing_copies_only_what_it_shows(sim, dev):
    host = np.arange(1e6).reshape(1000, 1000)
    array = dev.to_device(host)
    before = sim.moved
    assert f"{array}" == str(host)
    assert sim.moved - before == 36 * 8
    array.close()
    assert str(array) == "<DeviceArray closed>"


@pytest.mark.parametrize(
    "call",
    [
        np.asarray,
        np.sum,
        np.mean,
        np.sqrt,
        np.isnan,
        np.ma.masked_invalid,
        np.histogram,
        lambda a: np.concatenate([a, a]),
        lambda a: np.array([a[0, 0], a[0, 1]]),
        lambda a: GRID + a,
        lambda a: np.float32(2) * a,
        lambda a: np.allclose(a, GRID),
        lambda a: np.array_equal(a, GRID),
        lambda a: np.array_equiv(GRID, a),
        lambda a: np.zeros(3, like=a),
    ],
)
def test_numpys_functions_raise_an_error_that_names_to_host(dev, call):
    with pytest.raises(TypeError, match=r"call to_host\(\) for a NumPy copy"):
        call(dev.to_device(GRID))


def test_numpy_may_ask_for_a_shape_or_a_view(dev):
    array = dev.to_device(GRID)
    assert (np.shape(array), np.ndim(array), np.size(array)) == ((4, 6), 2, 24)
    assert (np.result_type(array, 1.0), np.iscomplexobj(array)) == (np.float32, False)
    for view in (np.transpose, np.flip, lambda a: np.moveaxis(a, 0, 1)):
        assert np.array_equal(view(array).to_host(), view(GRID))


@pytest.mark.parametrize(
    ("name", "cure"),
    [("get", "to_host"), ("copy_to_host", "to_host"), ("cpu", "to_host"), ("set", "copy_from")],
)
def test_a_method_name_from_another_package_is_answered_with_ours(dev, name, cure):
    array = dev.zeros(4)
    with pytest.raises(AttributeError, match=rf"has no {name}\(\); use {cure}\("):
        getattr(array, name)
    assert name not in dir(array)
    assert not hasattr(cudaffi.DeviceArray, name)
