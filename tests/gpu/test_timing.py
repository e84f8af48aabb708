"""`bench`, `profile` and `tune` on a GPU. benchmarks/timing.py compares `bench` with Nsight."""

import json
import os
import signal
import threading
import time
from contextlib import nullcontext

import numpy as np
import pytest
from support import process
from support.kernels import PAUSE

import cudaffi
from cudaffi._engine.backend import HAS_C_ENGINE

pytestmark = pytest.mark.gpu
SOURCE = """
namespace sim {
template <class T> __global__ void add(T *total, const T *x, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) total[i] += x[i];
}
}
extern "C" __global__ void spin(long long nanoseconds) { pause_for(nanoseconds); }
__device__ int calls;
extern "C" __global__ void count() { if (threadIdx.x == 0) calls++; }
"""
LENGTH, BLOCKS = 100_000, [64, 256, 1024]


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDAFFI_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture(scope="module")
def code():
    return cudaffi.Program(PAUSE + SOURCE).compile(names=["sim::add<float>"])


@pytest.fixture
def dev():
    return cudaffi.Device(0)


@pytest.fixture
def add(code):
    kernel = code.kernel("sim::add<float>")
    return lambda total, x, block=256, n=LENGTH: kernel(total, x, n, threads=LENGTH, block=block)


@pytest.fixture
def arrays(dev):
    return dev.to_device(np.full(LENGTH, 5, "f4")), dev.to_device(np.ones(LENGTH, "f4"))


@pytest.fixture
def cupti():
    if not (HAS_C_ENGINE and cudaffi.cupti.available("cuptiSubscribe")):
        pytest.skip("needs CUPTI")


@pytest.fixture(params=["CUPTI", "events"])
def bench(request):
    """Inside a profile it has to do without CUPTI."""
    has_cupti = HAS_C_ENGINE and cudaffi.cupti.available("cuptiSubscribe")
    if request.param == "CUPTI":
        request.getfixturevalue("cupti")

    def bench(function):
        with cudaffi.profile() if has_cupti and request.param == "events" else nullcontext():
            timing = cudaffi.bench(function)
        assert f"by {request.param}" in timing.method
        return timing.seconds

    return bench


@pytest.mark.parametrize("on_a_stream", [False, True])
@pytest.mark.alone
def test_bench_agrees_with_the_gpus_own_clock(bench, dev, code, on_a_stream):
    stream = dev.create_stream(nonblocking=True) if on_a_stream else None
    spin = code.kernel("spin").configure(grid=1, block=1, stream=stream)
    assert bench(lambda: spin(5_000_000)) == pytest.approx(5e-3, rel=0.1)


@pytest.mark.cudaffi("driver", ">=12.5")
@pytest.mark.alone
def test_bench_sees_pytorchs_work_on_a_stream_that_it_is_not_told_of(bench):
    torch = pytest.importorskip("torch")
    side = torch.cuda.Stream()

    def on_the_side():
        with torch.cuda.stream(side):
            torch.cuda._sleep(5_000_000)

    assert bench(on_the_side) == pytest.approx(bench(lambda: torch.cuda._sleep(5_000_000)), rel=0.3)


def test_a_profile_has_kernels_copies_and_fills_with_their_facts(
    cupti, code, add, arrays, tmp_path
):
    total, x = arrays
    with cudaffi.profile() as profile:
        add(total, x)
        total.copy_from(x)
        x.buffer.fill(0)
    kernel, copy, fill = profile.events
    assert (kernel.name, kernel.grid, kernel.block) == ("sim::add<float>", (391, 1, 1), (256, 1, 1))
    # The hardware may hand out more registers than the compiler asks for.
    assert 0 <= kernel.registers - code.kernel("sim::add<float>").attribute("num_regs") <= 16
    assert (copy.name, copy.nbytes) == ("copy device to device", x.nbytes)
    assert (fill.kind, fill.nbytes, fill.device) == ("fill", x.nbytes, 0)
    profile.save(tmp_path / "trace.json")
    assert len(json.loads((tmp_path / "trace.json").read_text())["traceEvents"]) >= 3


def test_a_profile_sees_the_kernels_of_a_graph_that_was_made_earlier(cupti, add, arrays):
    graph = cudaffi.Graph()
    with graph.capture():
        add(*arrays), add(*arrays)
    graph.launch()
    for _ in range(3):
        with cudaffi.profile() as profile:
            graph.launch()
        assert [each.name for each in profile.events] == ["sim::add<float>"] * 2


def test_a_profile_of_100000_launches_loses_no_record(cupti, code):
    spin = code.kernel("spin").configure(grid=1, block=1)
    with cudaffi.profile() as profile:
        for _ in range(100_000):
            spin(0)
    assert [each.name for each in profile.events] == ["spin"] * 100_000


def test_profiles_end_while_another_thread_launches(cupti, dev, code):
    spin = code.kernel("spin").configure(grid=1, block=1, stream=dev.create_stream())
    ended = threading.Event()

    def launch():
        while not ended.wait(0.0001):
            spin(0)

    thread = threading.Thread(target=launch)
    thread.start()
    try:
        for _ in range(20):
            with cudaffi.profile() as profile:
                code.kernel("count")(threads=1)
            assert [each.name for each in profile.events].count("count") == 1
    finally:
        ended.set()
        thread.join()


WITH_PYTORCH = """
    import cudaffi, torch
    x = torch.ones(1000, device="cuda")

    def ours():
        with cudaffi.profile() as profile:
            x.sin()
        [event] = profile.events
        assert event.name.startswith("at::native::") and "sin" in event.name, event

    def theirs():
        with torch.profiler.profile() as profile:
            x.cos()
            try:
                ours()
            except RuntimeError as error:
                print("torch.profiler is running" in str(error))
            torch.cuda.synchronize()
        assert any("cos_kernel" in event.name for event in profile.events())

    ours(), theirs(), ours(), theirs()
"""


def test_a_profile_sees_pytorchs_kernels_and_takes_turns_with_its_profiler(cupti):
    pytest.importorskip("torch")
    assert process.output(WITH_PYTORCH).split() == ["True", "True"]


def test_tuning_a_kernel_that_accumulates_gives_the_result_of_one_call(add, arrays):
    @cudaffi.tune(block=[2048, *BLOCKS], n=[LENGTH, LENGTH, 10])
    def accumulate(total, x, *, block, n):
        add(total, x, block, n)

    accumulate(*arrays)
    np.testing.assert_array_equal(arrays[0].to_host(), 6)
    [result] = accumulate.results.values()
    assert [trial.reason is None for trial in result.trials] == [0, 0, 0, *[1, 1, 0] * 3]


@pytest.mark.alone
def test_tuning_restores_variables_and_picks_the_quickest(code):
    spin, count = code.kernel("spin"), code.kernel("count")
    code.variable("calls").fill(0)

    @cudaffi.tune(nanoseconds=[3_000_000, 100_000, 1_000_000])
    def step(*, nanoseconds):
        count(threads=1)
        spin(nanoseconds, threads=1)

    step()
    assert code.variable("calls").to_host() == 1
    assert [result.best for result in step.results.values()] == [{"nanoseconds": 100_000}]


@pytest.mark.parametrize("name", ["torch", "cupy"])
def test_tuning_restores_what_another_package_writes_on_its_own_stream(add, name):
    package = pytest.importorskip(name)
    if name == "torch":
        on_stream = package.cuda.stream(package.cuda.Stream())
        options = {"device": "cuda"}
    else:
        on_stream, options = package.cuda.Stream(non_blocking=True), {"dtype": "f4"}

    @cudaffi.tune(block=BLOCKS)
    def step(total, x, columns, *, block):
        x *= 2
        columns += 1
        add(total, x, block)

    with on_stream:
        total, x, matrix = (package.ones(shape, **options) for shape in (LENGTH, LENGTH, (4, 4)))
        step(total, x, matrix[:, ::2])
        assert (set(total.tolist()), set(x.tolist())) == ({3}, {2})
        assert matrix.tolist() == [[2, 1, 2, 1]] * 4


def test_tuning_within_autograd_leaves_saved_tensors_and_gradients_right():
    torch = pytest.importorskip("torch")
    triple = cudaffi.tune(block=BLOCKS)(lambda y, saved, *, block: y.mul_(3))
    x = torch.ones(8, dtype=torch.bfloat16, device="cuda", requires_grad=True)
    triple(x * x, x).sum().backward()
    assert x.grad.tolist() == [6] * 8


def test_a_tuned_launch_that_autograd_would_miss_is_refused():
    torch = pytest.importorskip("torch")
    source = "__global__ void copy(const float *x, float *y) { *y = *x; }"
    kernel = cudaffi.Program(source).kernel("copy")
    copy = cudaffi.tune(block=BLOCKS)(lambda x, y, *, block: kernel(x, y, grid=1, block=block))
    x, y = torch.ones(1, device="cuda", requires_grad=True), torch.zeros(1, device="cuda")
    with pytest.raises(ValueError, match="gradient would be lost"):
        copy(x, y)
    assert y.item() == 0


def test_a_shipped_kernel_is_tuned_among_its_saved_instances(dev, tmp_path):
    source = "template <int STEP> __global__ void mark(int *x) { *x = 1; }"
    cudaffi.Program(source).compile(names=["mark<2>", "mark<4>"]).save(path := tmp_path / "mark")
    kernel = cudaffi.ObjectCode(path).kernel("mark")
    mark = cudaffi.tune(step=[1, 2, 4])(lambda x, *, step: kernel[step](x, threads=1))
    mark(x := dev.zeros(1, "i4"))
    (result,) = mark.results.values()
    dropped = [trial.candidate["step"] for trial in result.trials if trial.reason]
    assert (dropped, x.item()) == ([1], 1)


@pytest.mark.linux
@pytest.mark.parametrize("calls", [1, 2, 5, 12])
def test_ctrl_c_in_the_middle_of_tuning_leaves_the_data_whole(code, add, arrays, calls):
    spin, made = code.kernel("spin"), []

    @cudaffi.tune(block=BLOCKS)
    def step(total, x, *, block):
        spin(20_000_000, threads=1)
        add(total, x, block)
        made.append(block)
        if len(made) == calls:
            threading.Timer(0.005, os.kill, (os.getpid(), signal.SIGINT)).start()

    # The sleep keeps a late signal from ending the whole run.
    with pytest.raises(KeyboardInterrupt):
        step(*arrays), time.sleep(1)
    np.testing.assert_array_equal(arrays[0].to_host(), 5)


TUNED = """
    import cudaffi
    program = cudaffi.Program("__global__ void add(int *x) { x[threadIdx.x] += %d; }")
    x, calls = cudaffi.Device(0).zeros(32, "i4"), []

    @cudaffi.tune(unroll=[1, 2, 4])
    def add(x, *, unroll):
        calls.append(unroll)
        program.compile(defines={"UNROLL": unroll}).kernel("add")(x, threads=32, block=32)

    add(x)
    print(x.to_host()[0], len(calls) > 1)
"""


def test_a_second_process_tunes_nothing_until_the_kernel_is_edited():
    outputs = [process.output(TUNED % step) for step in (1, 1, 2)]
    assert outputs == ["1 True", "1 False", "2 True"]
