"""`cudaffi.bench` against simulated time, in which a kernel takes 1 µs for each block."""

import re
from threading import Event, Thread

import pytest
from support import process

import cudaffi
from cudaffi import driver as cu
from cudaffi._engine.backend import HAS_C_ENGINE
from cudaffi.core.timing import benching, recording

pytestmark = pytest.mark.usefixtures("timed")


@pytest.fixture(autouse=True)
def few_rounds(monkeypatch):
    monkeypatch.setattr(benching, "_MOST_ROUNDS", 7)


@pytest.fixture
def events(request):
    """Holds CUPTI's lock as another recording would, so that bench falls back to events."""
    if HAS_C_ENGINE:
        request.getfixturevalue("cupti")
    with recording._lock:
        yield


@pytest.fixture(params=["cupti", "events"])
def method(request):
    request.getfixturevalue(request.param)
    return request.param


@pytest.fixture
def run(dev, mix):
    x = dev.zeros(8, "u1")
    return lambda blocks, stream=None: mix.kernel(x, x, 8, grid=blocks, block=1, stream=stream)


def microseconds(function, **options):
    return round(cudaffi.bench(function, **options).seconds * 1e6, 2)


@pytest.mark.parametrize("blocks", [1, 50, 5000])
def test_a_timing_leaves_out_the_overhead_of_the_host_and_of_events(method, run, blocks):
    timing = cudaffi.bench(lambda: run(blocks))
    assert timing.seconds == pytest.approx(blocks * 1e-6, rel=1e-3)
    assert timing.spread == pytest.approx(0, abs=1e-9)
    assert 5 <= len(timing.samples) <= 7
    assert f"by {method}" in str(timing).lower()


def test_many_small_kernels_add_up_without_the_gaps_that_the_host_would_leave(method, run):
    assert microseconds(lambda: [run(1) for _ in range(20)]) == 20


def test_l2_is_cleared_before_each_round_unless_told_not_to(method, run, sim):
    sim.cold_nanoseconds = 4000
    assert microseconds(lambda: run(3)) == 7
    assert microseconds(lambda: run(3), clear_l2=False) == 3


@pytest.mark.parametrize("nonblocking", [False, True])
def test_work_on_a_stream_of_ours_is_timed(method, dev, run, nonblocking):
    stream = dev.create_stream(nonblocking=nonblocking)
    assert microseconds(lambda: run(3, stream)) == pytest.approx(3, abs=0.01 if nonblocking else 2)


def test_overlapping_work_on_two_streams_is_timed_once(method, dev, mix):
    lanes = [(dev.zeros(8, "u1"), dev.create_stream(nonblocking=True)) for _ in range(2)]

    def both():
        for x, stream in lanes:
            mix.kernel(x, x, 8, grid=1000, block=1, stream=stream)

    assert microseconds(both) == pytest.approx(1000, abs=6)


def test_another_packages_work_on_its_current_stream_is_timed(method, package, their_stream):
    package.use(their_stream())
    assert microseconds(package.empty().touch) == 3


def test_work_on_a_stream_unknown_to_cudaffi_is_timed(method, dev, their_stream):
    hidden = their_stream()
    kept = dev.empty(8, "u1")
    address = int(kept.handle)
    work = lambda: [cu.cuMemsetD8Async(address, 0, 8, hidden) for _ in range(10)]  # noqa: E731
    assert microseconds(work) == pytest.approx(30, abs=0.01)


def test_a_stream_that_lives_for_one_call_is_not_used_afterwards(method, dev, run):
    assert microseconds(lambda: run(100, dev.create_stream(nonblocking=True))) >= 100


def test_during_another_threads_capture_events_time_only_our_streams_and_say_so(events, dev, run):
    stream, began, may_end = dev.create_stream(nonblocking=True), Event(), Event()

    captured = dev.empty(1, "u1")

    def capture():
        with cudaffi.Graph(dev).capture():
            captured.fill(0)
            began.set()
            may_end.wait()

    thread = Thread(target=capture)
    thread.start()
    try:
        began.wait()
        assert "on cudaffi's streams" in cudaffi.bench(lambda: run(1, stream)).method
        with pytest.raises(ValueError, match="a stream that each call makes anew"):
            cudaffi.bench(lambda: run(1, dev.create_stream()))
    finally:
        may_end.set()
        thread.join()


def test_events_say_when_the_gpu_has_waited_for_the_host(events, dev, run):
    assert "waits for the host" not in cudaffi.bench(lambda: run(1)).method
    assert "waits for the host" in cudaffi.bench(lambda: (dev.synchronize(), run(1))).method


def test_a_timing_prints_its_rates_beside_the_cards_peak(cupti, run):
    text = str(cudaffi.bench(lambda: run(2), nbytes=1_024_000, flops=5e6))
    assert re.fullmatch(
        r"2\.00 ± 0\.00 µs; 512 GB/s, 50% of the card's 1\.02 TB/s; 2\.50 TFLOP/s "
        r"\(median of \d, L2 cleared, by CUPTI\)",
        text,
    )


def test_bench_detaches_cupti_after_an_error(cupti, run):
    def fail_while_recorded():
        run(1)
        if cupti.is_attached:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cudaffi.bench(fail_while_recorded)
    assert not cupti.is_attached
    assert cudaffi.bench(lambda: run(1)).method.endswith("by CUPTI")


def test_a_function_without_gpu_work_is_refused(cupti):
    with pytest.raises(ValueError, match="queues no work"):
        cudaffi.bench(lambda: None)


def test_bench_uses_events_without_cupti_and_says_so(sim, tmp_path):
    program = f"""
        import cudaffi
        from support.simulator import Simulator
        Simulator({str(sim.path)!r}).keeps_time = 1
        x = cudaffi.Device(0).empty(8, "u1")
        print(ascii(cudaffi.bench(lambda: x.fill(0))))
    """
    text = process.output(program, PYTHONPATH=process.PATH, CUDAFFI_CUPTI_PATH=tmp_path / "none")
    assert text.startswith("3.00 ")
    assert text.endswith("by events, since there is no CUPTI)")


@pytest.mark.parametrize(
    ("function", "options", "error", "message"),
    [
        (None, {}, TypeError, "pass `lambda"),
        (print, {"nbytes": "8"}, TypeError, "nbytes must be a number"),
        (print, {"flops": -1}, ValueError, "flops must be finite and at least 0"),
    ],
)
def test_bad_arguments_are_refused_before_any_call(function, options, error, message, capsys):
    with pytest.raises(error, match=message):
        cudaffi.bench(function, **options)
    assert capsys.readouterr().out == ""


def test_bench_is_refused_in_a_capture_which_stays_valid(dev, run):
    graph = cudaffi.Graph()
    with graph.capture():
        run(1)
        with pytest.raises(ValueError, match="cannot be inside a capture"):
            cudaffi.bench(lambda: run(1))
    graph.launch()
