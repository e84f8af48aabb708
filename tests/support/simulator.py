"""The tests' side of the simulated driver in simulated/driver/."""

import ctypes
import gc
import threading
import time
from contextlib import contextmanager
from functools import partial

import cudaffi
from cudaffi._engine.values.kernel_values import BYTES
from cudaffi.core import releases


def typed_kernel(name, symbol, sizes, layouts=None):
    """A kernel whose C++ types come from the mangled `symbol`, so no compiler is needed."""
    parts = b"", "ptx", {}, {symbol: tuple((BYTES, size) for size in sizes)}, {symbol: symbol}
    parts += {}, "", {}, {symbol: layouts} if layouts else {}
    return cudaffi.ObjectCode._from_parts(*parts).kernel(name)


def make_mix():
    """The simulator's one kernel that computes: `out = 3 * out + source + 1`, on bytes."""
    kernel = typed_kernel("mix", "_Z3mixPhPKhy", [8, 8, 8])
    mix = partial(_mix, kernel)
    mix.kernel = kernel
    byte, size = ("number", "unsigned char", 1, "unsigned"), ("number", "size_t", 8, "unsigned")
    members = ("out", ("pointer", byte)), ("source", ("pointer", ("const", byte))), ("count", size)
    listed = tuple((name, 8 * i, own, None) for i, (name, own) in enumerate(members))
    mix.of_struct = typed_kernel("mix", "_Z3mix3Mix", [24], (("struct", "Mix", 24, 8, listed),))
    mix.of_table = typed_kernel("mix", "_Z3mixPPhy", [8, 8])
    return mix


def _mix(kernel, out, source, count=None, stream=None):
    kernel(out, source, out.shape[0] if count is None else count, threads=1, stream=stream)


class Simulator:
    def __init__(self, path):
        vars(self).update(path=path, library=ctypes.CDLL(str(path)))

    def __getattr__(self, name):
        return self._variable(name).value

    def __setattr__(self, name, value):
        self._variable(name).value = value

    def _variable(self, name):
        is_wide = name in ("allocated", "capacity", "free_stream", "launch_stream", "moved")
        return (ctypes.c_int64 if is_wide else ctypes.c_int).in_dll(self.library, name)

    def take_trace(self):
        text = (ctypes.c_char * (1 << 16)).in_dll(self.library, "trace")
        calls, text.value = text.value.decode().split(), b""
        return [call.removesuffix("_v2") for call in calls]

    def take_waits(self):
        """Each wait of a stream for another since the last call, as "id:tick<id:tick"."""
        text = (ctypes.c_char * (1 << 20)).in_dll(self.library, "stream_waits")
        waits, text.value = text.value.decode().split(), b""
        return waits

    def is_ordered(self, first, then):
        """Whether all that is on one stream has to run before the next work on the other."""
        handles = (ctypes.c_void_p(int(getattr(s, "handle", s))) for s in (first, then))
        return bool(self.library.is_ordered(*handles))

    def use_on_host(self, array, is_written):
        """Tells the check for races that the host uses this NumPy array now."""
        start, size = ctypes.c_void_p(array.ctypes.data), ctypes.c_size_t(array.nbytes)
        self.library.use_on_host(start, size, is_written)

    def take_faults(self):
        """The first misuse or race since the last call, and the number of spoilt captures."""
        first = self.read(ctypes.c_char * 256, "first_misuse").value.decode()
        faults = [first] * bool(self.misuses) + ["a spoilt capture"] * self.spoilt
        self.misuses = self.spoilt = 0
        return faults

    def expect_parameters(self, sizes):
        (ctypes.c_int * 64).in_dll(self.library, "parameter_sizes")[: len(sizes)] = sizes
        self.parameter_count = len(sizes)

    @contextmanager
    def running(self, body):
        """Within the block, each launch calls the C function `body` on its arguments' bytes."""
        self.read(ctypes.c_void_p, "kernel_body").value = ctypes.cast(body, ctypes.c_void_p).value
        try:
            yield
        finally:
            self.read(ctypes.c_void_p, "kernel_body").value = None

    def read(self, ctype, name):
        return ctype.in_dll(self.library, name)

    def run_stream(self, stream):
        """Completes a stream's queued work, without synchronising the host with it."""
        self.library.run_stream(ctypes.c_void_p(int(getattr(stream, "handle", stream))))

    @property
    def own_waits(self):
        """How often this thread has had to wait for work."""
        return self.library.waits_of_this_thread()

    def settle(self):
        """Frees all dropped objects. Gives the number of the driver's objects that remain."""
        gc.collect()
        for ordinal in (0, 1, 0):
            cudaffi.Device(ordinal).synchronize()
            cudaffi.Device(ordinal).trim()
        return self.alive


class ReleaseThread:
    """Pauses the release thread, so that tests repeat exactly. `release_thread` resumes it."""

    def __init__(self):
        self.may_run, self.is_parked = threading.Event(), threading.Event()
        self._listen, releases._listen = releases._listen, self._gate

    def _gate(self, wake_ups, seconds):
        self._listen(wake_ups, seconds)
        if not self.may_run.is_set():
            self.is_parked.set()
            self.may_run.wait()
            self.is_parked.clear()

    def discard_wake_ups(self):
        """Empties the queue of wake-ups, which grows while the thread is paused."""
        self._listen(releases._state.wake_ups, 0)

    def park(self):
        self.may_run.clear()
        releases._state.wake_ups.put(None)
        assert self.is_parked.wait(60)

    @staticmethod
    def until(condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.001)


def aligned(dev, length, dtype):
    """An array at a multiple of 256 bytes, as a real driver's allocations are."""
    array = dev.empty(length + 256, dtype)
    return array[-array._address % 256 // array.dtype.itemsize :][:length]
