"""The getters that keep the GIL must not wait for a lock that a callback's thread can hold."""

import tomllib
from pathlib import Path

import pytest
from support import process

from cudaffi._dispatch.artifacts import HEADERS

pytestmark = pytest.mark.gpu

CODE = """
    import faulthandler, threading, time
    faulthandler.dump_traceback_later(20, exit=True)
    from cudaffi import driver as cu
    cu.cuInit(0)
    context = cu.cuDevicePrimaryCtxRetain(0)
    cu.cuCtxSetCurrent(context)
    out = cu.ffi.new("int *")
    known = [a for a in cu.CUdevice_attribute if cu.lib.cuDeviceGetAttribute(out, a, 0) == 0]
    arguments = {{"cuDeviceGet": [(0,)], "cuDeviceGetAttribute": [(a, 0) for a in known]}}
    inside, release = threading.Event(), threading.Event()

    def stay(*_):
        inside.set()
        release.wait()

    def fail():
        cu.cuCtxSetCurrent(context)
        cu.lib.cuMemFree(1)

    def call_all():
        assert inside.wait(30)
        for name in {names}:
            for each in arguments.get(name, [()]) * 2:
                getattr(cu, name)(*each)
        release.set()

    # These wait for the callback, perhaps with a lock of the driver's in hand.
    frees = [
        (cu.cuMemFree, cu.cuMemAlloc(8)),
        (cu.cuMemFreeHost, cu.cuMemAllocHost(8)),
        (cu.cuCtxDestroy, cu.cuCtxCreate(None, 0, 0)),
    ]
    cu.cuCtxSetCurrent(context)

    def free(function, handle):
        cu.cuCtxSetCurrent(context)
        function(handle)

    cu.cuLaunchHostFunc(None, stay, None)
    assert inside.wait(30)
    for each in frees:
        threading.Thread(target=free, args=each).start()
    time.sleep(0.5)
    call_all()
    cu.cuCtxSynchronize()
    if cu.available("cuLogsRegisterCallback"):
        inside.clear(), release.clear()
        handle = cu.cuLogsRegisterCallback(stay, None)
        thread = threading.Thread(target=fail)
        thread.start()
        call_all()
        thread.join()
        cu.cuLogsUnregisterCallback(handle)
    print("returned")
"""


def test_they_return_while_another_thread_sits_inside_a_callback():
    names = tomllib.loads(Path(HEADERS, "rules", "driver.toml").read_text())["keep_gil"]
    assert process.output(CODE.format(names=names), timeout=60) == "returned"
