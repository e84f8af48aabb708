"""The five rules of docs/streams.md, on seeded programs that mix everything."""

import pytest
from support import process
from support.programs import Program

STEPS = 250


@pytest.fixture
def run(sim, racing, kernel_of, other_packages, their_stream):
    def run(seed):
        program = Program(sim, seed, kernel_of("u64", "u64", "u64"), other_packages, their_stream)
        return program.run(STEPS)

    return run


@pytest.mark.parametrize("seed", range(40))
def test_nothing_races_blocks_or_spoils_a_capture(run, seed):
    assert run(seed) == []


@pytest.mark.parametrize("seed", range(100, 110))
def test_nor_with_the_release_thread_at_work(run, release_thread, seed):
    assert run(seed) == []


def test_nor_on_a_driver_without_stream_ids():
    process.run("-m", "pytest", "-q", "-k", "nothing_races and 7", __file__, CUDAFFI_CUDA="11.8")


def test_a_program_that_leaves_out_its_own_joins_is_caught(sim, run, monkeypatch):
    monkeypatch.setattr(Program, "prepare", lambda *_, **__: None)
    assert "a race" in run(0)[0]
