"""Large copies of ordinary host memory, on the C engine's threads. ABI mode has none."""

import os
from functools import partial

import numpy as np
import pytest
from support import process
from support.threads import run_together

import cudaffi
from cudaffi._system import cores
from cudaffi.core.memory import staging
from cudaffi.core.shared import STAGED_FROM

MAX_THREADS = 8


@pytest.fixture(autouse=True)
def many_cores(sim, monkeypatch):
    staging._ring.unpin()
    monkeypatch.setattr(staging, "cores", lambda: MAX_THREADS)
    yield
    monkeypatch.undo()
    staging._ring.unpin()


def random_bytes(size, offset=0):
    return np.random.default_rng(size).integers(0, 256, size + offset, np.uint8)[offset:]


@pytest.mark.parametrize("beyond", [-1, 1, 5_000_011, 90_000_007])
def test_a_copy_of_an_odd_size_and_offset_is_exact_and_pins_bounded_memory(sim, dev, mode, beyond):
    size = STAGED_FROM + beyond
    source, out = random_bytes(size, offset=3), np.zeros(size + 6, np.uint8)
    array = cudaffi.DeviceArray(dev.allocate(size + 1), size, np.uint8, offset=1)
    before = sim.allocated
    array.copy_from(source)
    array.to_host(out=out[5:-1])
    assert np.array_equal(out[5:-1], source)
    assert (out[:5].any(), out[-1]) == (False, 0)
    assert (sim.allocated > before) == (beyond > 0 and mode == "api")
    assert sim.allocated - before <= min(size + (5 << 20), 49 << 20)


def test_copies_from_several_threads_at_once_are_right(dev):
    results = []

    def work(size):
        source = random_bytes(size)
        results.append(
            all(np.array_equal(dev.to_device(source).to_host(), source) for _ in range(2))
        )

    run_together(partial(work, STAGED_FROM + 99_991 * n) for n in range(6))
    assert results == [True] * 6


@pytest.mark.parametrize("is_upload", [True, False])
def test_whichever_step_fails_the_next_copy_works(sim, dev, is_upload):
    source, failures = random_bytes(STAGED_FROM), 0
    array, out = dev.to_device(source), np.empty_like(source)
    copy = partial(array.copy_from, source) if is_upload else partial(array.to_host, out=out)
    for step in range(1, 60, 3):
        (array if is_upload else out).fill(0)
        sim.fail_in = step
        try:
            copy()
        except cudaffi.OutOfMemoryError:
            failures += 1
            copy()
        sim.fail_in = 0
        assert np.array_equal(array.to_host() if is_upload else out, source)
    assert failures


@pytest.mark.slow
@pytest.mark.linux
def test_interrupts_at_any_moment_leave_copies_right():
    assert process.run("-m", "support.interrupts", 40, PYTHONPATH=process.PATH).stdout == "right\n"


@pytest.mark.linux
def test_the_threads_sleep_follow_the_affinity_and_survive_a_fork(mode):
    if mode != "api" or len(os.sched_getaffinity(0)) < 2:
        pytest.skip("needs the C engine and two cores")
    code = """
        import os, pathlib, time, numpy as np, cudaffi
        from cudaffi.core.memory import staging
        staging.cores = lambda: 4
        dev, host = cudaffi.Device(0), np.arange(1 << 21)
        def works():
            return np.array_equal(dev.to_device(host).to_host(), host)
        dev.empty(1)
        before = set(os.listdir("/proc/self/task"))
        assert works()
        workers = set(os.listdir("/proc/self/task")) - before
        def states():
            tasks = (pathlib.Path("/proc/self/task", each, "stat") for each in workers)
            return {task.read_text().rpartition(")")[2].split()[0] for task in tasks}
        while states() != {"S"}:
            time.sleep(0.01)
        os.sched_setaffinity(0, one := {min(os.sched_getaffinity(0))})
        assert works()
        cores = [os.sched_getaffinity(int(each)) for each in workers]
        print(len(workers), cores == [one] * 3, flush=True)
        dev.synchronize()
        with cudaffi.core.releases._state.stalling_lock, cudaffi.core.releases._state.lock:
            child = os.fork()
        if not child:
            os._exit(not works())
        print(os.wait()[1])
    """
    assert process.output(code, PYTHONWARNINGS="ignore").split() == ["3", "True", "0"]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"cpu.max": "250000 100000\n"}, 2),
        ({"cpu.max": "50000 100000\n"}, 1),
        ({"cpu.max": "max 100000\n"}, 64),
        ({"cpu.cfs_quota_us": "300000\n", "cpu.cfs_period_us": "100000\n"}, 3),
        ({"cpu.cfs_quota_us": "-1\n", "cpu.cfs_period_us": "100000\n"}, 64),
    ],
)
@pytest.mark.linux
def test_a_control_groups_quota_limits_the_cores(tmp_path, monkeypatch, files, expected):
    monkeypatch.undo()
    for folder in (tmp_path, tmp_path / "cpu", tmp_path / "cpu,cpuacct"):
        folder.mkdir(exist_ok=True)
        for name, text in files.items():
            (folder / name).write_text(text)
    monkeypatch.setattr(cores, "CGROUPS", tmp_path)
    monkeypatch.setattr(cores, "_quota", cores._quota.__wrapped__)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    assert cores.count() == expected
