"""Copies and fills between views of any layout, against NumPy, on any driver.

A view lies at any offset in a larger buffer, all of which is compared, so a stray write shows.
"""

import math
import random

import numpy as np

import cudaffi

ITEMSIZES = (1, 1, 2, 2, 4, 4, 8, 16, 3, 12, 64)
# These lengths lie around the tiles' sizes, and the multiples that allow wide accesses.
LENGTHS = (1, 2, 3, 4, 5, 8, 17, 31, 32, 33, 63, 64, 65, 100, 128, 132, 260, 1025, 2052)
NUMBERS = {1: "u1", 2: "f2", 4: "f4", 8: "i8", 16: "c16"}
MAX_BYTES = 200_000


class Side:
    """Equal random bytes on the host and on the device, and the same view of each."""

    def __init__(self, dev, shape, dtype, strides, offset=0, seed=0):
        reaches = [(length - 1) * stride for length, stride in zip(shape, strides, strict=True)]
        first = offset - sum(reach for reach in reaches if reach < 0)
        size = offset + sum(map(abs, reaches)) + np.dtype(dtype).itemsize + 32
        self.bytes = np.random.default_rng(seed).integers(0, 256, size, "u1")
        self.whole = dev.to_device(self.bytes)
        self.host = np.ndarray(shape, dtype, self.bytes, first, strides)
        self.array = cudaffi.DeviceArray(
            self.whole.buffer, shape, dtype, strides=strides, offset=first
        )

    def is_as_on_the_host(self):
        return np.array_equal(self.whole.to_host(), self.bytes)


def any_shape(choices, itemsize):
    while True:
        shape = tuple(choices.choices(LENGTHS, k=choices.choice([1, 2, 2, 2, 3, 3, 4, 6])))
        if math.prod(shape) * itemsize <= MAX_BYTES:
            return shape


def any_side(dev, choices, shape, dtype, may_repeat=False):
    """A random `Side`: dense in some order of its axes, or else with gaps or reversed axes."""
    is_dense, stride, strides = choices.random() < 0.5, dtype.itemsize, [0] * len(shape)
    for axis in choices.sample(range(len(shape)), len(shape)):
        step = 1 if is_dense else choices.choice([1, 1, 1, -1, 2, *[0] * may_repeat])
        strides[axis] = stride * step
        stride *= shape[axis] * max(abs(step), 1)
        stride += 0 if is_dense else choices.choice([0, 0, 1, 4, 16, dtype.itemsize])
    offset = choices.choice([0, 0, 0, 0, 1, 2, 4, 8, dtype.itemsize])
    return Side(dev, shape, dtype, strides, offset, choices.getrandbits(32))


def check_copy_and_fill(dev, seed):
    choices = random.Random(seed)
    dtype = np.dtype(f"V{choices.choice(ITEMSIZES)}")
    shape = any_shape(choices, dtype.itemsize)
    source = any_side(dev, choices, shape, dtype, may_repeat=True)
    target = any_side(dev, choices, shape, dtype)
    for _ in range(2):
        target.array.copy_from(source.array)
        target.host[...] = source.host
        assert target.is_as_on_the_host(), f"the copy of seed {seed}"
        value = np.void(choices.randbytes(dtype.itemsize))
        target.array.fill(value)
        target.host[...] = value
        assert target.is_as_on_the_host(), f"the fill of seed {seed}"
        if number_type := NUMBERS.get(dtype.itemsize):
            number = choices.choice([0, 1, True, 77, 2.5])
            target.array.view(number_type)[...] = target.host.view(number_type)[...] = number
            assert target.is_as_on_the_host(), f"the number of seed {seed}"
    assert source.is_as_on_the_host()


def check_transfers(dev, seed):
    """Checks an upload and a download between arrays of random layouts."""
    choices = random.Random(seed)
    dtype = np.dtype(f"V{choices.choice(ITEMSIZES)}")
    shape = any_shape(choices, dtype.itemsize)
    source = any_side(dev, choices, shape, dtype, may_repeat=True)
    middle, out = (any_side(dev, choices, shape, dtype) for _ in range(2))
    middle.array.copy_from(source.host)
    middle.host[...] = source.host
    assert middle.is_as_on_the_host(), f"the upload of seed {seed}"
    # Here the device's copy of the bytes is what is expected.
    middle.array.to_host(out=out.host)
    out.array.copy_from(source.array)
    assert out.is_as_on_the_host(), f"the download of seed {seed}"


# For each kernel, the dtype, shape and view of an array whose copy() takes it, with partial tiles.
COPIES = {
    f"{action}_{size}": (f"V{size}", shape, view)
    for action, sizes, shape, view in [
        ("copy", (1, 2, 4, 8, 16), (3, 67, 35), lambda a: a[:, 1:-1, 1:-1]),
        ("transpose", (1, 2, 4, 8, 16), (3, 67, 131), lambda a: a.transpose(0, 2, 1)),
        ("squares", (1, 2), (3, 132, 260), lambda a: a.transpose(0, 2, 1)),
    ]
    for size in sizes
}


def check_kernel(dev, name):
    dtype, shape, view = COPIES[name]
    host = np.frombuffer(random.Random(0).randbytes(math.prod(shape) * int(dtype[1:])), dtype)
    copy = view(dev.to_device(host.reshape(shape))).copy()
    assert copy.to_host().tobytes() == view(host.reshape(shape)).tobytes()


if __name__ == "__main__":
    for name in COPIES:
        check_kernel(cudaffi.Device(0), name)
    for number in range(60):
        check_copy_and_fill(cudaffi.Device(0), number)
    print("all right")
