"""Properties of views that hold against NumPy, for hypothesis to try on any driver."""

import math

import numpy as np
import pytest
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

DTYPES = [np.dtype(name) for name in ("u1", "i2", "f4", "f8", "c16", "S3", "i1,i8", "S100")]


def numbered(shape, dtype, first=0):
    content = np.arange(first, first + math.prod(shape) * dtype.itemsize) % 63 + 1
    return np.ndarray(shape, dtype, bytearray(content.astype("u1")))


def pair(dev, data):
    shape = data.draw(arrays.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=6))
    host = numbered(shape, data.draw(st.sampled_from(DTYPES)))
    return host, dev.to_device(host)


def key_for(host, data):
    """A random index, and the same with `...`, for which NumPy gives a view and never a scalar."""
    key = data.draw(arrays.basic_indices(host.shape, allow_newaxis=True, max_dims=6))
    return key, key if ... in np.index_exp[key] else (*np.index_exp[key], ...)


def derive(host, array, data):
    """The same random view of both arrays, or the arrays themselves if it is impossible."""
    step = data.draw(st.sampled_from(["index", "index", "transpose", "reshape", "view"]))
    if step == "index":
        key, host_key = key_for(host, data)
        return host[host_key], array[key]
    if step == "transpose":
        axes = data.draw(st.permutations(range(host.ndim)))
        return host.transpose(axes), array.transpose(*axes)
    if step == "reshape":
        divisors = [n for n in range(1, 9) if host.size and host.size % n == 0]
        shape = data.draw(st.permutations([-1, 1, data.draw(st.sampled_from(divisors or [1]))]))
        if not host.size or np.shares_memory(host, host.reshape(shape)):
            return host.reshape(shape), array.reshape(shape)
        with pytest.raises(ValueError, match="no view"):
            array.reshape(shape)
        return host, array
    dtype = data.draw(st.sampled_from(DTYPES[:5]))
    try:
        return host.view(dtype), array.view(dtype)
    except ValueError:
        return host, array


def same(array, host):
    assert (array.shape, array.dtype, array.nbytes) == (host.shape, host.dtype, host.nbytes)
    assert array.to_host().tobytes() == host.tobytes()


def check_views(dev, data):
    host, array = pair(dev, data)
    for _ in range(3):
        host, array = derive(host, array, data)
        same(array, host)
        for length, ours, theirs in zip(host.shape, array.strides, host.strides, strict=True):
            assert ours == theirs or length < 2 or not host.size
    same(array.copy(), host)


def check_assignment(dev, data):
    whole_host, whole = host, array = pair(dev, data)
    host, array = derive(host, array, data)
    key, host_key = key_for(host, data)
    shape, kind = host[host_key].shape, data.draw(st.sampled_from(["one", "host", "gpu", "own"]))
    if kind == "own":
        flips = tuple(slice(None, None, data.draw(st.sampled_from([1, -1]))) for _ in shape)
        values = host[host_key][(*flips, ...)].copy(), array[key][flips]
    elif kind == "one":
        values = [numbered((), host.dtype, 7)[()]] * 2
    else:
        smaller = [
            data.draw(st.sampled_from([1, n])) for n in shape[data.draw(st.integers(0, 1)) :]
        ]
        source = numbered(smaller[::-1], host.dtype, 7)
        values = source.T, source.T if kind == "host" else dev.to_device(source).T
    host[host_key], array[key] = values
    same(whole, whole_host)


def check_printing(dev, data):
    host, array = derive(*pair(dev, data), data)
    options = {"threshold": st.integers(0, 40), "edgeitems": st.integers(1, 3)}
    with np.printoptions(**data.draw(st.fixed_dictionaries(options))):
        assert str(array) == str(host)
