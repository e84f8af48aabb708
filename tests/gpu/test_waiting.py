"""Ctrl-C during a wait, and the end of the process, each in a process of its own."""

import textwrap

import pytest
from support import process

pytestmark = pytest.mark.gpu
START = """
    import signal, threading, time, numpy as np, cudaffi
    code = cudaffi.Program(r'''
    __device__ void pause(int ms) { for (int i = 0; i < ms; i++) __nanosleep(1000000); }
    __global__ void hold(float *x, const volatile int *flag) {
        for (int i = 0; i < 20000 && !*flag; i++) pause(1);
        *x += 1;
    }
    __global__ void late_print(int ms) { pause(ms); if (ms) printf("printed\\n"); }
    __global__ void late_fault(int ms) { pause(ms); if (ms) *(volatile int *)8 = 1; }
    ''').compile()
    dev = cudaffi.Device(0)
    stream, x = dev.create_stream(nonblocking=True), dev.zeros(1 << 20, "f4")
    hold, late_print, late_fault = map(code.kernel, ["hold", "late_print", "late_fault"])
    late_print(0, threads=1), late_fault(0, threads=1)
"""
INTERRUPTS = """
    flag = dev.allocate(4, "pinned")
    released = np.frombuffer(flag.host_view(), "i4")
    waits = [stream.synchronize, lambda: stream.record().synchronize(), dev.synchronize]
    waits += [x[0].item, x.to_host, x[::2].to_host, lambda: x.copy_from(np.ones(x.shape, "f4"))]
    for wait in waits:
        wait()
    x.fill(0)
    for wait in waits:
        released[0] = 0
        hold(x, cudaffi.unordered(flag), threads=1, stream=stream)
        threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
        try:
            wait()
        except KeyboardInterrupt:
            print(stream.is_done())
        released[0] = 1
        stream.synchronize()
    print(x[0].item())
"""


def run(lines):
    return process.run("-c", textwrap.dedent(START) + textwrap.dedent(lines), check=False)


def test_ctrl_c_ends_each_wait_while_the_kernel_runs():
    done = run(INTERRUPTS)
    assert (done.stdout.split(), done.stderr) == (["False"] * 7 + ["7.0"], "")


def test_a_normal_exit_waits_for_printf_and_callbacks():
    done = run("""
        late_print(500, threads=1, stream=stream)
        stream.add_callback(print, "called")
    """)
    assert (sorted(done.stdout.split()), done.stderr) == (["called", "printed"], "")


@pytest.mark.alone  # Another process's work would leave gaps between the copies.
def test_threads_that_keep_copying_hold_up_neither_a_wait_for_the_device_nor_the_exit():
    done = run("""
        def copy(stream, array, host):
            while True:
                array.copy_from(host, stream=stream)
                array.to_host(stream=stream)
        jobs = [(dev.create_stream(nonblocking=True), x.copy(), x.to_host()) for _ in range(8)]
        for job in jobs:
            threading.Thread(target=copy, args=job, daemon=True).start()
        time.sleep(1)
        for _ in range(20):
            dev.synchronize()
        print("waited")
    """)
    assert (done.stdout.split(), done.stderr, done.returncode) == (["waited"], "", 0)


def test_a_fault_that_nobody_saw_is_reported_at_exit():
    assert "CUDA_ERROR_ILLEGAL_ADDRESS" in run("late_fault(500, threads=1, stream=stream)").stderr
