"""Callbacks live exactly as long as CUDA may call them."""

import ctypes
import gc
import struct
import sys
import threading
import weakref

import pytest
from support.threads import run_together

import cudaffi

HOST_FUNCTION = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
LOG_FUNCTION = ctypes.CFUNCTYPE(
    None, ctypes.c_void_p, ctypes.c_int, ctypes.c_char_p, ctypes.c_size_t
)


class Recorder:
    def __init__(self, calls):
        self.calls = calls

    def __call__(self, *arguments):
        self.calls.append(arguments)


def test_a_host_function_lives_until_it_has_run(fake):
    calls = []
    callback = Recorder(calls)
    alive = weakref.ref(callback)
    fake.script("cuLaunchHostFunc")
    fake.load().cuLaunchHostFunc(None, callback, {"any": "object"})
    del callback
    gc.collect()
    thread = threading.Thread(target=HOST_FUNCTION(fake.word(1)), args=[fake.word(2)])
    thread.start()
    thread.join()
    assert calls == [({"any": "object"},)]
    assert alive() is None


def test_a_callable_that_is_false_is_called(fake):
    class Calls(list):
        __call__ = list.append

    calls = Calls()
    fake.script("cuLaunchHostFunc")
    fake.load().cuLaunchHostFunc(None, calls, "data")
    HOST_FUNCTION(fake.word(1))(fake.word(2))
    assert calls == ["data"]


def test_a_failed_call_does_not_keep_its_callback(fake):
    callback = Recorder([])
    alive = weakref.ref(callback)
    fake.script("cuLaunchHostFunc", status=1)
    with pytest.raises(cudaffi.CudaError):
        fake.load().cuLaunchHostFunc(None, callback, None)
    del callback
    gc.collect()
    assert alive() is None


def test_a_registered_callback_lives_until_it_is_removed(fake):
    cu, calls = fake.load(), []
    callback = Recorder(calls)
    alive = weakref.ref(callback)
    fake.script("cuLogsRegisterCallback", poke={2: struct.pack("Q", 0x77)})
    handle = cu.cuLogsRegisterCallback(callback, "data")
    log, token = LOG_FUNCTION(fake.word(0)), fake.word(1)
    del callback
    fake.script("cuLogsUnregisterCallback", status=1)
    with pytest.raises(cudaffi.CudaError):
        cu.cuLogsUnregisterCallback(handle)
    for _ in range(2):
        gc.collect()
        log(token, 1, b"text", 4)
    fake.script("")
    cu.cuLogsUnregisterCallback(handle)
    gc.collect()
    log(token, 1, b"late", 4)
    assert calls == [("data", cu.CU_LOG_LEVEL_WARNING, "text", 4)] * 2
    assert alive() is None


def test_an_exception_is_reported_and_does_not_unwind_into_c(fake, monkeypatch):
    reports = []
    monkeypatch.setattr(sys, "unraisablehook", lambda report: reports.append(report.exc_type))
    fake.script("cuLaunchHostFunc")
    fake.load().cuLaunchHostFunc(None, lambda _: 1 / 0, None)
    HOST_FUNCTION(fake.word(1))(fake.word(2))
    assert reports == [ZeroDivisionError]


@pytest.mark.parametrize("order", [("fn", "userData"), ("userData", "fn")])
def test_a_callback_in_a_struct_outlives_the_struct(fake, order):
    calls = []
    fields = {"fn": Recorder(calls), "userData": "data"}
    parameters = fake.load().CUDA_HOST_NODE_PARAMS(**{name: fields[name] for name in order})
    assert (parameters.fn, parameters.userData) == (fields["fn"], "data")
    function, token = struct.unpack("QQ", bytes(parameters))
    del parameters, fields
    for _ in range(5):
        gc.collect()
        HOST_FUNCTION(function)(token)
    assert calls == [("data",)] * 5


def test_threads_register_and_remove_callbacks_without_a_leak(c_library):
    source = """
        #include <stdlib.h>
        typedef void (*callback)(void *, int, char *, size_t);
        int cuLogsRegisterCallback(callback function, void *data, void **handle) {
            function(data, 0, "hello", 5);
            *handle = malloc(1);
            return 0;
        }
        int cuLogsUnregisterCallback(void *handle) { free(handle); return 0; }
    """
    cu = cudaffi.load("driver", path=c_library("libcuda.so", source))
    calls, alive = [], []

    def churn():
        for _ in range(500):
            callback = Recorder(calls)
            alive.append(weakref.ref(callback))
            cu.cuLogsUnregisterCallback(cu.cuLogsRegisterCallback(callback, None))

    run_together([churn] * 16)
    gc.collect()
    assert len(calls) == 16 * 500
    assert not any(reference() for reference in alive)
