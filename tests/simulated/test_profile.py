"""`cudaffi.profile` on the stand-in of CUPTI, in which a kernel takes 1 µs for each block."""

import json
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from support.simulator import typed_kernel

import cudaffi

pytestmark = pytest.mark.usefixtures("cupti")


@pytest.fixture
def scale(sim):
    sim.expect_parameters([8])
    kernel = typed_kernel("sim::scale<float>", "_ZN3sim5scaleIfEEvPT_", [8])
    x = cudaffi.Device(0).empty(4, "f4")
    return lambda grid=1, **keywords: kernel(x, grid=grid, block=(32, 2), **keywords)


@pytest.fixture
def mixed(dev, scale):
    x = dev.empty(3000, "u1")
    scale()
    with cudaffi.profile() as profile:
        x.copy_from(np.zeros(3000, "u1"))
        scale(10, shared=64)
        scale(20, shared=64)
        x.fill(1)
    scale()
    return profile


def test_a_profile_has_each_event_of_its_block_with_its_details(mixed):
    copy, first, second, fill = mixed.events
    assert (copy.kind, copy.name, copy.start, copy.nbytes) == (
        "copy",
        "copy host to device",
        0,
        3000,
    )
    assert (fill.kind, fill.nbytes, fill.grid) == ("fill", 3000, None)
    assert (first.kind, first.name, first.device) == ("kernel", "sim::scale<float>", 0)
    assert (first.grid, first.block, first.registers, first.shared) == (
        (10, 1, 1),
        (32, 2, 1),
        32,
        80,
    )
    assert (first.seconds, second.seconds) == (10e-6, 20e-6)
    assert second.start == pytest.approx(first.start + first.seconds)


def test_the_table_has_a_row_for_each_name_with_the_longest_first(mixed):
    titles, kernel, copy, fill, summary = (line.split() for line in str(mixed).splitlines())
    assert titles == "time share calls each grid block registers shared rate name".split()
    assert kernel == "30.0 µs 83.3% 2 15.0 µs varies 32x2 32 80 sim::scale<float>".split()
    assert copy == "3.00 µs 8.3% 1 3.00 µs 1.00 GB/s copy host to device".split()
    assert fill[-1] == "fill"
    assert " ".join(summary).startswith("4 events kept the GPU busy for 36.0 µs of")


def test_a_kernels_name_is_escaped_in_html(mixed):
    assert ">sim::scale&lt;float&gt;</td>" in mixed._repr_html_()


def test_the_trace_has_each_event_in_microseconds(mixed, tmp_path):
    mixed.save(path := tmp_path / "a tracé.json")
    entries = json.loads(path.read_text())["traceEvents"]
    spans = [entry for entry in entries if entry["ph"] == "X"]
    assert [span["dur"] for span in spans] == [3, 10, 20, 3]
    assert spans[1]["args"] == {
        "grid": [10, 1, 1],
        "block": [32, 2, 1],
        "registers": 32,
        "shared": 80,
    }
    assert {"name": f"stream {spans[1]['tid']}"} in [entry["args"] for entry in entries]


def test_a_profile_sees_other_packages_graphs_and_devices(scale, torch):
    tensor, graph = torch.empty(), cudaffi.Graph()
    there = cudaffi.Device(1).empty(8, "u1")
    with graph.capture():
        scale(2)
    with cudaffi.profile() as profile:
        tensor.touch()
        graph.launch()
        there.fill(0)
    seen = sorted((each.device, each.kind) for each in profile.events)
    assert seen == [(0, "fill"), (0, "kernel"), (1, "fill")]


def test_no_record_is_lost_when_they_fill_several_buffers(scale):
    with cudaffi.profile() as profile:
        for _ in range(20_000):
            scale()
    assert len(profile.events) == 20_000


def test_lost_records_are_reported(cupti, scale):
    cupti.drops = 2
    with pytest.warns(RuntimeWarning, match="lost 2 records"), cudaffi.profile() as profile:
        scale(), scale(), scale()
    assert str(profile).endswith("2 more were lost.")


def test_cupti_is_detached_within_a_call_of_the_drivers_and_attaches_again(cupti, scale):
    for count in (1, 2):
        with cudaffi.profile() as profile:
            for _ in range(count):
                scale()
        assert len(profile.events) == count
        assert (cupti.is_attached, cupti.finalized_in_a_call) == (0, 1)


def test_a_cupti_that_cannot_attach_twice_stays_attached_but_records_nothing(cupti):
    cupti.version = 23
    with cudaffi.profile():
        pass
    assert (cupti.is_attached, cupti.is_subscribed, cupti.enabled_kinds) == (1, 0, 0)


def test_an_error_in_the_block_propagates_and_detaches_cupti(cupti, scale):
    with pytest.raises(ZeroDivisionError), cudaffi.profile() as profile:
        scale(1 // 0)
    assert not cupti.is_attached
    with pytest.raises(ValueError, match="has run to its end"):
        profile.save("unwritten.json")


def test_a_nested_profile_is_refused_and_the_outer_one_goes_on(scale):
    with cudaffi.profile() as outer:
        with pytest.raises(RuntimeError, match="one profiler at a time"), cudaffi.profile():
            pass
        scale()
    assert len(outer.events) == 1


def test_a_profile_is_refused_inside_pytorchs_profiler(cupti, monkeypatch):
    running = SimpleNamespace(_is_profiler_enabled=True)
    monkeypatch.setitem(sys.modules, "torch.autograd.profiler", running)
    with pytest.raises(RuntimeError, match="torch.profiler is running"), cudaffi.profile():
        pass
    assert not cupti.is_attached


@pytest.mark.parametrize("why", ["no PyTorch", "a tool"])
def test_a_profile_is_refused_beside_another_subscriber(cupti, monkeypatch, why):
    cupti.is_subscribed = 1
    if why == "a tool":
        monkeypatch.setenv("CUDA_INJECTION64_PATH", "libToolsInjection64.so")
    else:
        monkeypatch.delitem(sys.modules, "torch")
    with pytest.raises(RuntimeError, match="another profiler or a debugger"), cudaffi.profile():
        pass
    assert (cupti.is_subscribed, cupti.enabled_kinds) == (1, 0)


def test_a_profile_works_after_pytorchs_which_stays_subscribed_and_left_a_buffer(cupti, scale):
    cupti.is_subscribed = 1
    cupti.library.start_another_profiler()
    scale()
    cupti.enabled_kinds = 0
    with cudaffi.profile() as profile:
        scale(5)
    assert [each.grid for each in profile.events] == [(5, 1, 1)]
    assert (cupti.is_subscribed, cupti.is_attached, cupti.enabled_kinds) == (1, 1, 0)


def test_a_profiler_that_takes_the_records_meanwhile_is_an_error(cupti, scale):
    def disturbed():
        with cudaffi.profile():
            scale()
            cupti.library.start_another_profiler()

    with pytest.raises(RuntimeError, match="another profiler must have been started"):
        disturbed()


def test_a_profile_is_refused_in_a_capture(scale):
    with cudaffi.Graph().capture():
        scale()
        with pytest.raises(ValueError, match="cannot be inside a capture"), cudaffi.profile():
            pass
