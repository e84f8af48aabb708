"""Values and shared memory between real processes."""

import pickle

import numpy as np
import pytest
from support import process

import cudaffi

pytestmark = pytest.mark.gpu
PROGRAM = """
import multiprocessing, time
from concurrent.futures import ProcessPoolExecutor
import numpy as np, cudaffi

spawn, kept = multiprocessing.get_context("spawn"), []

def task(number, form):
    dev = cudaffi.Device(0)
    kept[:] = kept or [dev.zeros(1000), dev.create_pool(ipc=form == "pool")]
    array = (kept[1] if form == "pool" else dev).empty(1000, "f8")
    array.fill(number)
    return array if form == "value" else array.buffer if form == "buffer" else array.share()

def values(results):
    if type(results[0]) is cudaffi.Buffer:
        results = [cudaffi.DeviceArray(buffer, 1000, "f8") for buffer in results]
    return [set(array.to_host().tolist()) for array in results]

def produce(pipe):
    for number in range(24):
        pipe.send(cudaffi.Device(0).zeros(256 << 20, "u1").share())
        pipe.recv()

if __name__ == "__main__":
    dev = cudaffi.Device(0)
"""


def run(tmp_path, main):
    (program := tmp_path / "program.py").write_text(PROGRAM + main)
    done = process.run(program)
    assert done.stderr == ""
    return done.stdout.strip()


@pytest.mark.parametrize(
    "form", ["value", "share", "buffer", pytest.param("pool", marks=pytest.mark.linux)]
)
def test_each_task_of_a_worker_gives_its_own_values(tmp_path, form):
    main = f"""
    with ProcessPoolExecutor(1, spawn) as pool:
        results = list(pool.map(task, range(6), [{form!r}] * 6))
        print(values(results))
        del results
        dev.synchronize()
    """
    assert run(tmp_path, main) == str([{float(number)} for number in range(6)])


@pytest.mark.linux
def test_what_was_received_is_not_overwritten_after_its_sender_has_ended(tmp_path):
    main = """
    with ProcessPoolExecutor(1, spawn) as pool:
        results = list(pool.map(task, range(3), ["share"] * 3))
    others = [dev.to_device(np.full(n, 99.0)) for n in [1000, 1 << 18] * 32]
    print(values(results))
    """
    assert run(tmp_path, main) == "[{0.0}, {1.0}, {2.0}]"


@pytest.mark.slow
@pytest.mark.alone
def test_a_sender_frees_what_its_receiver_has_dropped(tmp_path):
    """In all, 6 GiB are sent."""
    main = """
    ours, theirs = spawn.Pipe()
    (producer := spawn.Process(target=produce, args=(theirs,), daemon=True)).start()
    used = []
    for _ in range(24):
        assert ours.poll(120)
        assert ours.recv()[-1] == 0
        dev.synchronize()
        used.append(dev.memory_info().used)
        ours.send(None)
    producer.join()
    print(max(used) - used[0])
    """
    assert int(run(tmp_path, main)) < 2 << 30


def test_a_view_is_written_in_place_and_its_pickle_goes_stale_with_it():
    dev, host = cudaffi.Device(0), np.arange(24, dtype="f4").reshape(4, 6)
    array = dev.to_device(host)
    stored = pickle.dumps(array[::-1, 1::2].T.share())
    work = f"import pickle; a = pickle.loads({stored}); print(a); a[0] = -1"
    assert process.output(work) == str(host[::-1, 1::2].T)
    host[:, 1] = -1
    assert np.array_equal(array.to_host(), host)
    array.close()
    others = [dev.zeros((4, 6), "f4") for _ in range(8)]
    assert "this shared memory is gone" in process.run("-c", work, check=False).stderr
    assert not any(other.to_host().any() for other in others)
