"""NCCL's groups, whose calls queue their work only when the outermost one closes."""

import pickle

import pytest
from support import standin as standins

from cudaffi import nccl as module

QUEUE_AT_THE_END = """
int cuMemsetD8Async(const void *address, unsigned char byte, unsigned long size, void *stream);
static const void *sent;
static void *on;
static int depth;

int ncclGroupStart(void) { return depth++, 0; }
int ncclGroupEnd(void) { return --depth ? 0 : cuMemsetD8Async(sent, 0, 1, on); }
int ncclSend(const void *array, unsigned long n, int type, int peer, void *comm, void *stream)
{
    return sent = array, on = stream, depth ? 0 : cuMemsetD8Async(sent, 0, 1, on);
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


def test_a_length_counts_the_ranks(nccl, dev):
    part = dev.empty(4, "i4")
    with pytest.raises(ValueError, match="'recvbuff' holds 4 elements, but the call needs 12"):
        nccl.ncclAllGather(part, part, 4, nccl.ncclInt32, 1, None)


def test_the_unique_id_pickles_with_its_zeros(nccl, monkeypatch):
    monkeypatch.setenv("CUDAFFI_NCCL_PATH", nccl.info.path)
    identifier = module.ncclUniqueId(b"a\0b")
    assert bytes(pickle.loads(pickle.dumps(identifier))) == b"a\0b".ljust(128, b"\0")
