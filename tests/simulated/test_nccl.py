"""NCCL's groups and non-blocking communicators, whose calls queue their work late."""

import pickle
from contextlib import contextmanager

import pytest
from support import standin as standins

from cudaffi import nccl as module

# Communicator 2 does not block: it does its work only when it has been asked a few times.
NONBLOCKING = 2
QUEUE_AT_THE_END = """
int touch_on_stream(const void *address, int is_written, void *stream);
static const void *array;
static void *on;
static long long *late, last_comm, polls;
static int depth, is_written;

static int work(void)
{
    if (late)
        *late = 0x77, late = 0;
    int status = touch_on_stream(array, is_written, on);
    return array = 0, status;
}
static int submit(long long comm)
{
    return last_comm = comm, depth ? 0 : comm == 2 ? (polls = 3, 7) : work();
}
int ncclCommGetAsyncError(long long comm, int *status)
{
    return *status = polls > 1 ? 7 : 0, polls && !--polls ? work() : 0;
}
int ncclGroupStart(void) { return depth++, 0; }
int ncclGroupEnd(void) { return depth--, submit(last_comm); }
int ncclCommFinalize(long long comm) { return submit(comm); }
int ncclCommInitRankConfig(long long *comm) { return submit(*comm = 2); }
int ncclCommSplit(long long comm, int color, int key, long long *child)
{
    return late = child, submit(comm);
}
int ncclCommWindowRegister(long long comm, void *memory, long long size, long long *window)
{
    return late = window, submit(comm);
}
int ncclSend(const void *sent, long long n, int type, int peer, long long comm, void *stream)
{
    return array = sent, is_written = 0, on = stream, submit(comm);
}
int ncclRecv(void *received, long long n, int type, int peer, long long comm, void *stream)
{
    return array = received, is_written = 1, on = stream, submit(comm);
}
"""


@pytest.fixture(scope="module")
def nccl(simulator, tmp_path_factory):
    source = tmp_path_factory.mktemp("nccl") / "working.c"
    source.write_text(QUEUE_AT_THE_END)
    return standins.build(source.parent, "nccl", 13050, working=[source, simulator.path]).load()


@pytest.mark.usefixtures("racing")
def test_the_arrays_of_a_group_live_and_are_ordered_until_it_closes(nccl, dev, their_stream):
    stream = their_stream()
    for _ in range(3):
        nccl.ncclSend(dev.zeros(4, "f4"), 4, nccl.ncclFloat32, 0, 1, stream)
        nccl.ncclGroupStart()
        nccl.ncclGroupStart()
        with dev.zeros(4, "f4") as sent:
            nccl.ncclSend(sent, 4, nccl.ncclFloat32, 0, 1, stream)
        nccl.ncclGroupEnd()
        other = dev.zeros(4, "f4")
        nccl.ncclGroupEnd()
        dev.zeros(4, "f4")
        other.to_host()


@contextmanager
def group(nccl, is_wanted):
    if is_wanted:
        nccl.ncclGroupStart()
    yield
    if is_wanted:
        nccl.ncclGroupEnd()


def test_the_status_in_progress_is_no_error(nccl):
    comm = nccl.ncclCommInitRankConfig(1, nccl.ncclUniqueId(), 0, None)
    assert (comm, nccl.ncclCommGetAsyncError(comm)) == (NONBLOCKING, nccl.ncclInProgress)
    for _ in range(3):
        nccl.ncclCommFinalize(comm)
        assert [nccl.ncclCommGetAsyncError(comm) for _ in range(3)] == [7, 7, 0]


@pytest.mark.usefixtures("racing")
@pytest.mark.parametrize("is_grouped", [False, True])
def test_work_that_is_queued_after_the_call_is_ordered(sim, nccl, dev, their_stream, is_grouped):
    stream, other = their_stream(), dev.create_stream(nonblocking=True)
    for _ in range(3):
        received = dev.zeros(4, "f4")
        with group(nccl, is_grouped):
            nccl.ncclRecv(received, 4, nccl.ncclFloat32, 0, NONBLOCKING, stream)
        while nccl.ncclCommGetAsyncError(NONBLOCKING):
            pass
        received.to_host(stream=other)


@pytest.mark.parametrize("is_grouped", [False, True])
@pytest.mark.parametrize("comm", [1, NONBLOCKING])
def test_handles_that_are_written_late_arrive(sim, nccl, dev, comm, is_grouped):
    with group(nccl, is_grouped):
        child = nccl.ncclCommSplit(comm, 0, 0, None)
    with group(nccl, is_grouped):
        window = nccl.ncclCommWindowRegister(comm, dev.zeros(4, "u1"), 4, 0)
    assert (child, window) == (0x77, 0x77)
    kept = sim.settle()
    nccl.ncclCommWindowDeregister(comm, window)
    assert sim.settle() == kept - 1


def test_all_gather_needs_room_for_every_rank(nccl, dev):
    part = dev.empty(4, "i4")
    with pytest.raises(ValueError, match="'recvbuff' holds 4 elements, but the call needs 12"):
        nccl.ncclAllGather(part, part, 4, nccl.ncclInt32, 1, None)


def test_the_unique_id_pickles_with_its_zeros(nccl, monkeypatch):
    monkeypatch.setenv("CUDAFFI_NCCL_PATH", nccl.info.path)
    identifier = module.ncclUniqueId(b"a\0b")
    assert bytes(pickle.loads(pickle.dumps(identifier))) == b"a\0b".ljust(128, b"\0")
