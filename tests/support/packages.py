"""Stand-ins for PyTorch and CuPy over the simulated driver.

Like the real ones, they have a current stream, and an allocator that hands freed memory straight
back to the stream that it was first taken for. What cudaffi asks of them runs no Python code.
"""

import ctypes
import sys
import weakref
from collections import defaultdict
from contextlib import contextmanager
from copy import copy
from functools import partial
from itertools import count
from operator import attrgetter, methodcaller
from types import ModuleType, SimpleNamespace

import numpy as np

from cudaffi import driver as cu

NBYTES = 64
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)

_as_method = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)(
    ("PyInstanceMethod_New", ctypes.pythonapi)
)


class Tensor(ctypes.Structure):
    """DLPack's DLTensor."""

    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class VersionedTensor(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("unused", ctypes.c_void_p * 2),
        ("flags", ctypes.c_uint64),
        ("tensor", Tensor),
    )


def head_of(capsule):
    return VersionedTensor.from_address(_capsule_pointer(capsule, b"dltensor_versioned"))


def tensor_in(capsule):
    if "versioned" in repr(capsule):
        return head_of(capsule).tensor
    return Tensor.from_address(_capsule_pointer(capsule, b"dltensor"))


def join(first, then):
    """Makes the stream `then` wait for `first`, with the bindings alone."""
    event = cu.cuEventCreate(cu.CU_EVENT_DISABLE_TIMING)
    cu.cuEventRecord(event, first)
    cu.cuStreamWaitEvent(then, event, 0)
    cu.cuEventDestroy(event)


class Storage:
    """The owner of some arrays' memory. `source` is the capsule of imported memory."""

    device, size = SimpleNamespace(index=0, type="cuda"), NBYTES
    data_ptr = _as_method(attrgetter("ptr"))

    def __init__(self, address, source=None):
        self.ptr, self.source, self.recorded, self._cdata = address, source, [], weakref.WeakSet()
        self.versions = count()

    def nbytes(self):
        return self.size

    def resizable(self):
        return self.source is None


class Array:
    """`nbytes` may claim more than there is, so that a test needs no large memory."""

    package, strides, itemsize = None, (1,), 1

    def __init__(self, storage, nbytes=NBYTES):
        self.nbytes, self.shape = nbytes, (NBYTES,)
        self.negated = self.conjugated = False
        self.data = SimpleNamespace(ptr=storage.ptr, device_id=0, mem=storage)
        storage._cdata.add(self)
        self.raise_version = storage.versions.__next__

    def view(self):
        return type(self)(self.data.mem)

    def take_memory_of(self, other):
        """Points this array at another's memory, as `parameter.data = other` does."""
        self.data.mem._cdata.remove(self)
        self.data = copy(other.data)
        self.data.mem._cdata.add(self)

    def touch(self):
        """Writes one byte on the package's current stream, as one of its operators would."""
        cu.cuMemsetD8Async(self.data.ptr, 0, 1, self.package.current)

    def fill(self, byte):
        cu.cuMemsetD8Async(self.data.ptr, byte, NBYTES, self.package.current)

    def __dlpack_device__(self):
        return 2, self.data.device_id

    def __dlpack__(self, stream=None, max_version=None):
        if stream != -1 and (stream or 1) != (self.package.current or 1):
            join(self.package.current, stream or 1)
        interface = {"version": 3, "shape": self.shape, "typestr": "u1"}
        interface["data"] = self.data.ptr, False
        return np.asarray(SimpleNamespace(__array_interface__=interface, owner=self)).__dlpack__()


class TorchTensor(Array):
    dtype, contiguous = "torch.uint8", True
    is_neg, is_conj = attrgetter("negated"), attrgetter("conjugated")
    data_ptr, get_device = _as_method(attrgetter("data.ptr")), attrgetter("data.device_id")
    is_contiguous, untyped_storage = attrgetter("contiguous"), attrgetter("data.mem")
    requires_grad, is_leaf, _base, tangent = False, True, None, None
    is_floating_point, is_complex = (
        _as_method(attrgetter("floats")),
        _as_method(attrgetter("pairs")),
    )
    floats = pairs = False

    def detach(self):
        alias = self.view()
        alias.floats, alias.pairs = self.floats, self.pairs
        return alias

    def stride(self):
        return self.strides

    def compute(self):
        """Makes it the result of a step that autograd has recorded."""
        self.requires_grad, self.is_leaf = True, False

    def set_(self, storage):
        self.data.mem = storage
        return self

    def move(self):
        """Gives the storage another address, as `resize_` does."""
        storage = self.data.mem
        storage.ptr += 256
        for alias in storage._cdata:
            alias.data.ptr = storage.ptr

    def record_stream(self, stream):
        self.data.mem.recorded.append(stream)


def through_interface(array, **changes):
    interface = array.__cuda_array_interface__ | changes
    return SimpleNamespace(__cuda_array_interface__=interface, array=array)


def read_only(array):
    return through_interface(array, data=(int(array.handle), True))


def is_raised_by(tensor, operation):
    """Whether the operation raises the tensor's version."""
    before = next(tensor.data.mem.versions)
    operation()
    return next(tensor.data.mem.versions) > before + 1


class CupyArray(Array):
    dtype, _c_contiguous, _f_contiguous = np.dtype(np.uint8), True, False


class ExportingInteger(np.int64):
    """An integer with `__dlpack__`, as NumPy's scalars are in 2.6."""

    def __dlpack_device__(self):
        return 1, 0

    def __dlpack__(self, **options):
        return np.asarray(self).__dlpack__(**options)


class Package(ModuleType):
    def __init__(self, name):
        super().__init__(name)
        self.current, self.freed, self.modes, self.is_recording = 0, [], {}, True
        self.is_grad_enabled = partial(getattr, self, "is_recording")
        forward_ad = SimpleNamespace(_current_level=-1, unpack_dual=lambda tensor: tensor)
        self.autograd = SimpleNamespace(forward_ad=forward_ad)
        self.utils, self.dispatch_keys = SimpleNamespace(_python_dispatch=SimpleNamespace()), set()
        self._pools, self._taken = defaultdict(list), []
        self._handles, self._streams, self.jit_traces = {}, {}, []
        kind = TorchTensor if name == "torch" else CupyArray
        self.Tensor = self.ndarray = type("Array", (kind,), {"package": self})
        self.uint8 = kind.dtype
        self._C = SimpleNamespace(
            _cuda_getCurrentRawStream=self._handles.__getitem__,
            _increment_version=partial(sorted, key=methodcaller("raise_version")),
            _len_torch_dispatch_stack=self.modes.__len__,
            _is_tracing=self.jit_traces.__len__,
            _get_dispatch_mode=self.modes.get,
            _TorchDispatchModeKey=SimpleNamespace(PROXY="tracer"),
            _dispatch_tls_is_dispatch_key_included=self.dispatch_keys.__contains__,
            DispatchKey=SimpleNamespace(PreDispatch="export"),
            _storage_Use_Count=lambda arrays: 1 + len(arrays),
        )
        self.cuda = SimpleNamespace(
            get_current_stream=self._streams.__getitem__, current_stream=self._handles.__getitem__
        )
        self.use(0)

    def use(self, stream, on_second_device=0):
        self.current = int(stream)
        self._handles.update({0: self.current, 1: int(on_second_device)})
        self._streams.update({i: SimpleNamespace(ptr=each) for i, each in self._handles.items()})

    def switch(self, stream):
        """Makes `stream` current after a wait for the old one, as the packages' manuals ask."""
        join(self.current, stream)
        self.use(stream)

    @contextmanager
    def stream(self, stream):
        before = self.current
        self.use(stream)
        try:
            yield
        finally:
            self.use(before)

    @contextmanager
    def no_grad(self):
        before, self.is_recording = self.is_recording, False
        try:
            yield
        finally:
            self.is_recording = before

    @contextmanager
    def exporting(self):
        """Traces ahead of the dispatcher, where the stack of modes does not show it."""
        flags = self.utils._python_dispatch
        flags._is_in_torch_dispatch_mode, _ = True, self.dispatch_keys.add("export")
        try:
            yield
        finally:
            flags._is_in_torch_dispatch_mode, _ = False, self.dispatch_keys.clear()

    @contextmanager
    def graph(self, stream):
        """Captures in global mode. Gives a list that then holds the executable."""
        outcome = []
        with self.stream(stream):
            cu.cuStreamBeginCapture(stream, cu.CU_STREAM_CAPTURE_MODE_GLOBAL)
            try:
                yield outcome
            finally:
                graph = cu.cuStreamEndCapture(stream)
        outcome.append(cu.cuGraphInstantiate(graph, 0))
        cu.cuGraphDestroy(graph)

    def empty(self, nbytes=NBYTES, dtype=None, device=None):
        """Allocates an array and writes to it, as the operator that makes one would."""
        if not nbytes:
            return self.ndarray(Storage(0), 0)
        while self.freed:
            address, home, recorded = self.freed.pop()
            for stream in recorded:
                join(stream, home)
            self._pools[home].append(address)
        if not self._pools[self.current]:
            self._taken.append(int(cu.cuMemAlloc(NBYTES)))
            self._pools[self.current].append(self._taken[-1])
        address = self._pools[self.current].pop()
        storage = Storage(address)
        weakref.finalize(storage, self.freed.append, (address, self.current, storage.recorded))
        array = self.ndarray(storage, nbytes)
        array.touch()
        return array

    def from_dlpack(self, array):
        capsule = array.__dlpack__(stream=self.current or 1, max_version=(1, 0))
        return self.ndarray(Storage(tensor_in(capsule).data, capsule))

    @property
    def blocks(self):
        """How many allocations the package has taken from the driver."""
        return len(self._taken)

    def reset(self):
        self.use(0)
        self.freed.clear(), self.modes.clear()
        self.is_recording, self.autograd.forward_ad._current_level = True, -1
        self._pools.clear()
        while self._taken:
            cu.cuMemFree(self._taken.pop())


def install(name):
    sys.modules[name] = Package(name)
    return sys.modules[name]
