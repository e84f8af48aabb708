"""The functions that large projects call, through cuda.bindings and through compat, on a GPU."""

import json
import re
from pathlib import Path

import pytest
from compat import scenarios
from support import process

TESTS = Path(__file__).parent.parent


def test_the_scenarios_cover_the_functions_in_use():
    lines = (TESTS / "data" / "functions-in-use.txt").read_text().splitlines()
    in_use = {line.split()[0] for line in lines if not line.startswith("#")}
    assert len(in_use) == 248
    assert in_use <= set(re.findall(r"\.(\w+)\(", Path(scenarios.__file__).read_text()))


@pytest.mark.gpu
@pytest.mark.parametrize("name", scenarios.SCENARIOS)
def test_a_program_behaves_as_with_the_peer(peer_version, name, child_path, record_property):
    if peer_version < 13000:
        pytest.skip("the scenarios use the signatures of 13")
    # A process of its own, since one scenario resets the primary context.
    report = json.loads(process.run(scenarios.__file__, name, PYTHONPATH=child_path).stdout)
    record_property("failed in both", report["failed"])
    assert report["problems"] == []
