"""The functions that large projects call, through cuda.bindings and through compat, on a GPU."""

import ctypes
import json
import re
from pathlib import Path

import pytest
from compat import scenarios
from support import process

import cudaffi
from cudaffi.compat import driver

TESTS = Path(__file__).parent.parent


def test_the_scenarios_cover_the_functions_in_use():
    lines = (TESTS / "data" / "functions-in-use.txt").read_text().splitlines()
    in_use = {line.split()[0] for line in lines if not line.startswith("#")}
    assert len(in_use) == 248
    assert in_use <= set(re.findall(r"\.(\w+)\(", Path(scenarios.__file__).read_text()))


@pytest.mark.gpu
@pytest.mark.parametrize("style", ["compat", "The native bindings", "The objects"])
def test_the_manuals_program_runs_in_each_style(style):
    manual = (TESTS.parent / "docs" / "migrating.md").read_text()
    start, body = (
        manual.partition(f"# {title}\n")[2].partition("```python\n")[2].partition("```")[0]
        for title in ("One program in three styles", style)
    )
    assert process.output(f"{start}{body}print(host.sum())") == str(2.0 * sum(range(32)))


@pytest.mark.gpu
def test_a_handle_that_views_memory_reaches_a_kernel_as_that_address():
    device = cudaffi.Device(0)
    device.make_current()
    source = 'extern "C" __global__ void mark(size_t *out) { *out = 9; }'
    mark, memory = cudaffi.Program(source).compile().kernel("mark"), device.pinned(1, "u8")
    memory[0] = 0
    parameters = (driver.CUsurfObject(_ptr=memory.ctypes.data),), (ctypes.c_void_p,)
    assert driver.cuLaunchKernel(mark.handle, 1, 1, 1, 1, 1, 1, 0, 0, parameters, 0) == (0,)
    device.synchronize()
    assert memory[0] == 9


@pytest.mark.gpu
@pytest.mark.cudaffi("driver", ">=13.0")
@pytest.mark.parametrize("name", scenarios.SCENARIOS)
def test_a_program_behaves_as_with_cuda_bindings(peer_version, name, child_path, record_property):
    if peer_version < 13000:
        pytest.skip("the scenarios use the signatures of 13")
    # Each runs in its own process, since one scenario resets the primary context.
    report = json.loads(process.run(scenarios.__file__, name, PYTHONPATH=child_path).stdout)
    record_property("failed in both", report["failed"])
    assert report["problems"] == []
