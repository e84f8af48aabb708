"""Every type that DLPack and NumPy or ml_dtypes share goes both ways, and any other is refused."""

import ml_dtypes
import numpy as np
import pytest
from support.packages import head_of, tensor_in

import cudaffi

# The codes and widths of dlpack.h.
TYPES = {
    "bool": (6, 8),
    "int8": (0, 8),
    "int64": (0, 64),
    "uint16": (1, 16),
    "uint32": (1, 32),
    "float16": (2, 16),
    "float64": (2, 64),
    "complex64": (5, 64),
    "complex128": (5, 128),
    "bfloat16": (4, 16),
    "complex32": (5, 32),
    "float8_e3m4": (7, 8),
    "float8_e4m3": (8, 8),
    "float8_e4m3b11fnuz": (9, 8),
    "float8_e4m3fn": (10, 8),
    "float8_e4m3fnuz": (11, 8),
    "float8_e5m2": (12, 8),
    "float8_e5m2fnuz": (13, 8),
    "float8_e8m0fnu": (14, 8),
    "float6_e2m3fn": (15, 6),
    "float6_e3m2fn": (16, 6),
    "float4_e2m1fn": (17, 4),
    "int4": (0, 4),
    "uint2": (1, 2),
}
PADDED = 4


class Producer:
    """It passes on one of our exports, with changes."""

    def __init__(self, array, flags=None, **changes):
        self.array, self.flags, self.changes = array, flags, changes

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, **options):
        capsule = self.array.__dlpack__(**options)
        if self.flags is not None:
            head_of(capsule).flags = self.flags
        for name, value in self.changes.items():
            setattr(tensor_in(capsule), name, value)
        return capsule


@pytest.mark.parametrize("name", TYPES)
def test_each_dtype_is_exported_and_imported_unchanged(dev, name):
    host = np.ones((2, 3)).astype(getattr(ml_dtypes, name, name))
    array = dev.to_device(host)
    for _ in range(2):
        capsule = array.__dlpack__(max_version=(1, 1))
        head = head_of(capsule)
        tensor = head.tensor
        assert (tensor.code, tensor.bits, tensor.lanes) == (*TYPES[name], 1)
        assert (tensor.shape[:2], head.flags) == ([2, 3], PADDED * (tensor.bits < 8))
        assert not tensor.strides or tensor.strides[:2] == [3, 1]
        back = cudaffi.asarray(Producer(array)).to_host()
        assert (back.dtype, back.tobytes()) == (host.dtype, host.tobytes())


@pytest.mark.parametrize(
    "dtype",
    [pytest.param(np.longdouble, marks=pytest.mark.linux), "M8[s]", "i1,i1", ml_dtypes.int4],
)
def test_what_a_consumer_would_misread_is_not_exported(dev, dtype):
    with pytest.raises(BufferError, match="view the array as"):
        dev.empty(2, dtype).__dlpack__(max_version=(1, 0))


@pytest.mark.parametrize(
    "change",
    [{"code": 17, "bits": 4}, {"code": 17, "bits": 4, "lanes": 2}, {"code": 2, "bits": 128}],
    ids=["packed", "pairs", "quadruple"],
)
def test_what_we_would_misread_is_not_imported(dev, change):
    with pytest.raises(TypeError, match="NumPy has no such dtype"):
        cudaffi.asarray(Producer(dev.empty(16, "u1"), **change))


def test_strides_that_were_divided_as_unsigned_are_negative(dev):
    class Reversed(Producer):
        def __dlpack__(self, **options):
            capsule = super().__dlpack__(**options)
            tensor_in(capsule).strides[0] = ((1 << 64) - 4) // 4
            return capsule

    array = dev.to_device(np.arange(8, dtype="f4"))
    every_other = cudaffi.DeviceArray(array.buffer, 3, "f4", strides=[8], offset=12)
    assert cudaffi.asarray(Reversed(every_other)).to_host().tolist() == [3, 2, 1]


def test_broadcast_and_read_only_views_stay_so(dev):
    row = cudaffi.DeviceArray(dev.to_device([1.0, 2.0]).buffer, (3, 2), "f8", strides=(0, 8))
    imported = cudaffi.asarray(Producer(row, flags=1))
    assert imported.to_host().tolist() == [[1, 2]] * 3
    capsule = imported.__dlpack__(max_version=(1, 0))
    assert (head_of(capsule).flags, tensor_in(capsule).strides[:2]) == (1, [0, 1])
    with pytest.raises(BufferError, match="read-?only"):
        imported.__dlpack__()


def test_a_reversed_view_is_kept_from_pytorch_which_would_abort(dev):
    view = cudaffi.DeviceArray(dev.allocate(16), 2, "f8", strides=[-8], offset=8)
    capsule = view.__dlpack__()
    assert tensor_in(capsule).strides[0] == -1
    with pytest.raises(BufferError, match="reversed view"):
        eval("view.__dlpack__()", {"__name__": "torch.utils.dlpack", "view": view})


def test_the_array_interface_refuses_what_it_cannot_name(dev):
    with pytest.raises(TypeError, match="cannot name bfloat16; use the package's from_dlpack"):
        dev.empty(2, ml_dtypes.bfloat16).__cuda_array_interface__  # noqa: B018
