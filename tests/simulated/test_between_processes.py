"""Pickles of arrays, and how long shared memory lives.

The simulator opens another process's memory as 64 new bytes full of a mark, so only the tests on a
GPU see values cross.
"""

import copy
import io
import os
import pickle
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager

import numpy as np
import pytest
from support import process
from support.simulator import ReleaseThread

import cudaffi
from cudaffi._system import holds

GRID = np.arange(12, dtype=np.float32).reshape(3, 4)
RECORD = np.dtype([("tag", "i1"), (("a title", "at"), "f8", 2), ("inner", "u2,S3")], align=True)
# The other process runs each line that it is given, and answers with a line.
PEER = """
import pickle, sys, cudaffi
from cudaffi._system import holds
holds._USES_LOOPBACK = {}
dev = cudaffi.Device(0)
for line in sys.stdin:
    answer = None
    try:
        exec(line)
    except pickle.UnpicklingError as error:
        answer = error
    dev.synchronize()
    print(answer, flush=True)
"""


@pytest.fixture(params=[holds._USES_LOOPBACK, True], ids=["this system", "as on Windows"])
def peer(request, monkeypatch):
    monkeypatch.setattr(holds, "_USES_LOOPBACK", request.param)
    monkeypatch.setattr(holds, "_sender", holds._Sender())

    @contextmanager
    def peer():
        command = [sys.executable, "-P", "-c", PEER.format(request.param)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, text=True, **pipes) as child:

            def ask(line):
                print(line, file=child.stdin, flush=True)
                return child.stdout.readline().strip()

            ask.kill, ask.pid = child.kill, child.pid
            yield ask

    return peer


def wait_until_alive(sim, count):
    ReleaseThread.until(lambda: sim.settle() == count)


def loads_naming_only_ours(stored):
    class Strict(pickle.Unpickler):
        def find_class(self, module, name):
            assert (module, name) == ("cudaffi", "unpickle")
            return cudaffi.unpickle

    return Strict(io.BytesIO(stored)).load()


@pytest.mark.parametrize(
    "host",
    [GRID, GRID[0, 0], GRID[:0], np.ones(2, RECORD), np.array(["2026-01-01"], "M8[D]")],
    ids=["grid", "one", "empty", "records", "dates"],
)
def test_an_array_pickles_and_copies_by_value(host):
    array = cudaffi.Device(1).to_device(host)
    stored, copies = pickle.dumps(array), [copy.copy(array), *copy.deepcopy([array])]
    array.buffer.fill(0xFF)
    for each in (*copies, loads_naming_only_ours(stored)):
        assert (type(each), each.device) == (cudaffi.DeviceArray, array.device)
        assert (each.dtype, each.dtype.isalignedstruct) == (host.dtype, host.dtype.isalignedstruct)
        assert np.array_equal(each.to_host(), host)


def test_a_pickle_holds_only_a_views_elements_and_keeps_fortran_order(dev):
    array = dev.to_device(GRID)
    for view, host, strides in [(array.T, GRID.T, (4, 16)), (array[::-2, 1], GRID[::-2, 1], (4,))]:
        for each in (pickle.loads(pickle.dumps(view)), copy.deepcopy(view)):
            assert (each.strides, each.to_host().tolist()) == (strides, host.tolist())
    assert len(pickle.dumps(dev.zeros((1000, 1000))[0, :4])) < 200


def test_an_array_unpickles_without_its_gpu_or_an_import_of_ml_dtypes(dev):
    ml_dtypes = pytest.importorskip("ml_dtypes")
    stored = pickle.dumps(dev.to_device([1.5, 2], ml_dtypes.bfloat16))
    assert dev.uuid.bytes in stored
    stored = stored.replace(dev.uuid.bytes, b"another machine!")
    code = f"import pickle; a = pickle.loads({stored}); print(a.dtype, a)"
    assert process.output(code) == "bfloat16 [1.5 2]"


@pytest.mark.parametrize("key", [np.s_[...], np.s_[::-1, 1::2], np.s_[1, 2], np.s_[:0]], ids=str)
def test_a_shared_array_arrives_with_its_memory_and_layout(dev, key):
    array = dev.to_device(GRID)
    for shared in (array[key].T.share(), array.share()[key].T):
        arrived = loads_naming_only_ours(pickle.dumps(shared))
        assert type(arrived) is cudaffi.DeviceArray
        assert (arrived.shape, arrived.strides) == (shared.shape, shared.strides)
        assert np.array_equal(arrived.to_host(), GRID[key].T)
        assert not arrived.size or arrived.handle == array[key].handle
    assert copy.deepcopy(array.share()).handle != array.handle


def test_pickling_a_shared_array_waits_for_its_queued_work(sim, dev, racing):
    stream = dev.create_stream(nonblocking=True)
    array = dev.zeros(8, stream=stream)
    assert not stream.is_done()
    pickle.loads(pickle.dumps(array.share()))
    assert stream.is_done()


def test_sharing_a_plain_pools_memory_is_refused_at_once(dev):
    array = dev.create_pool().empty(4)
    with pytest.raises(TypeError, match=r"this is pool memory; share an array's copy\(\)"):
        array.share()


def test_memory_lives_until_its_last_receiver_lets_go(sim, dev, peer):
    before = sim.settle()
    stored = pickle.dumps(dev.to_device(GRID)[::-1, 1].share())
    assert sim.settle() == before + 1
    with peer() as first, peer() as second:
        load = f"a = pickle.loads({stored}); answer = a.strides, a.view('u4')[0].item()"
        assert first(load) == second(load) == str(((-16,), 0x5A5A5A5A))
        assert first(f"b = pickle.loads({stored}); answer = a.handle == b.handle") == "True"
        first("del a")
        second("del a")
        assert (second(load), second("del a")) == (str(((-16,), 0x5A5A5A5A)), "None")
        assert sim.settle() == before + 1
        first("b.close()")
        wait_until_alive(sim, before)
        other = dev.to_device(GRID)
        assert "this shared memory is gone" in first(load)
        with pytest.raises(pickle.UnpicklingError, match="this shared memory is gone"):
            pickle.loads(stored)
        assert np.array_equal(other.to_host(), GRID)


def test_each_pickle_keeps_the_memory_until_it_is_loaded(sim, dev, peer):
    before = sim.settle()
    with dev.allocate(8) as buffer:
        first, second = pickle.dumps(buffer), pickle.dumps(buffer)
    with peer() as ask:
        for stored in (first, first, second):
            assert sim.settle() == before + 1
            assert ask(f"answer = pickle.loads({stored}).nbytes") == "8"
        wait_until_alive(sim, before)


def test_shared_memory_is_freed_when_its_receiver_is_killed(sim, dev, peer):
    before = sim.settle()
    stored = pickle.dumps([dev.zeros(4).share(), dev.create_event(ipc=True)])
    with peer() as ask:
        assert ask(f"kept = pickle.loads({stored}); answer = kept[1].is_done()") == "True"
        assert (sim.settle(), len(holds.kept())) == (before + 1, 2)
        ask.kill()
    wait_until_alive(sim, before)
    assert holds.kept() == set()


@pytest.mark.parametrize(
    ("made", "what"),
    [
        ("dev.zeros(4).share()", "memory"),
        ("dev.allocate(8)", "memory"),
        ("dev.create_event(ipc=True)", "event"),
    ],
)
def test_a_pickle_whose_sender_has_ended_is_refused(peer, made, what):
    with peer() as ask:
        stored = bytes.fromhex(ask(f"answer = pickle.dumps({made}).hex()"))
        kept = pickle.loads(stored)
    with pytest.raises(pickle.UnpicklingError, match=f"shared {what} is gone: its sender has"):
        pickle.loads(stored)
    kept.close()


def test_many_holds_from_many_threads_share_one_connection(sim, peer):
    with peer() as ask:
        made = "answer = b'|'.join(pickle.dumps(dev.allocate(8)).hex().encode() for _ in range(40))"
        stored, buffers = ask(made + ".decode()").split("|"), []

        def load(each):
            buffers.append(pickle.loads(bytes.fromhex(each)))

        threads = [threading.Thread(target=load, args=[each]) for each in stored]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
        assert ask("answer = len(holds.kept()), len(holds._sender.receivers)") == "(40, 1)"
        buffers.clear()
        sim.settle()
        assert holds._connections == {}
        ReleaseThread.until(lambda: ask("answer = len(holds.kept())") == "0")


def test_a_receiver_cannot_share_memory_or_an_event_further(peer):
    with peer() as ask:
        made = "answer = pickle.dumps([dev.zeros(4).share(), dev.create_event(ipc=True)]).hex()"
        array, event = pickle.loads(bytes.fromhex(ask(made)))
        with pytest.raises(TypeError, match="this is another process's memory"):
            array.share()
        with pytest.raises(TypeError, match="only an event from create_event"):
            pickle.dumps(event)


@pytest.mark.linux
def test_a_sender_that_does_not_answer_is_an_error_that_ends_no_other_hold(peer):
    with peer() as ask:
        made = "b = dev.allocate(8); answer = pickle.dumps(b).hex()"
        first, second = (bytes.fromhex(ask(made)) for _ in range(2))
        kept = pickle.loads(first)
        (connection,) = holds._connections.values()
        os.kill(ask.pid, signal.SIGSTOP)
        try:
            os.waitpid(ask.pid, os.WUNTRACED)
            connection.socket.settimeout(0.01)
            with pytest.raises(pickle.UnpicklingError, match="must still run, and answer"):
                pickle.loads(second)
        finally:
            connection.socket.settimeout(holds._PATIENCE_SECONDS)
            os.kill(ask.pid, signal.SIGCONT)
        again = pickle.loads(second)
        count = "answer = [len(each.held) for each in holds._sender.receivers.values()]"
        assert (ask(count), kept.nbytes, again.nbytes) == ("[2]", 8, 8)


def test_a_failed_load_holds_nothing(sim, peer):
    with peer() as ask:
        stored = bytes.fromhex(ask("b = dev.allocate(8); answer = pickle.dumps(b).hex()"))
        failures = 0
        for step in range(1, 12):
            sim.fail_in = step
            try:
                pickle.loads(stored)
            except cudaffi.OutOfMemoryError:
                failures += 1
            sim.fail_in = 0
            sim.settle()
            assert holds._connections == {}
        assert 0 < failures < 11


@pytest.mark.linux
def test_a_receivers_forked_child_holds_nothing(sim, dev, peer):
    before = sim.settle()
    stored = pickle.dumps(dev.allocate(8))
    with peer() as ask:
        ask(f"import os, time; b = pickle.loads({stored})")
        child = int(ask("answer = os.fork() or time.sleep(300) or os._exit(0)"))
        ask.kill()
        try:
            wait_until_alive(sim, before)
        finally:
            os.kill(child, signal.SIGKILL)
