"""benchmarks/publish.py renews each table of performance.md, and leaves its text alone."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest
from support import process

ROOT = Path(__file__).parent.parent
PAGE = (ROOT / "docs" / "performance.md").read_text("utf-8")
FIGURES = {"a solver: 500 steps": {"cudaffi": [3.64, 0.11], "baseline": [9, 1], "CuPy": [640, 30]}}
TABLE = """\
|  | cudaffi | CuPy |
| --- | --: | --: |
| a solver: 500 steps | 3.6 ±0.1 | 640 ±30 |
"""


@pytest.fixture
def page(tmp_path, monkeypatch):
    """The page in a copy of the checkout."""
    # Wine lacks the system call that the default function uses.
    shutil.copytree(ROOT / "benchmarks", tmp_path / "benchmarks", copy_function=shutil.copyfile)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "benchmarks"), prepend=os.pathsep)
    (tmp_path / "docs").mkdir()
    return Path(shutil.copy(ROOT / "docs" / "performance.md", tmp_path / "docs"))


@pytest.fixture
def groups(page):
    return process.output("import run; print(*run.GROUPS)").split()


def publish(page, *runs):
    folders = [page.parent / f"run {index}" for index in range(len(runs))]
    for folder, results in zip(folders, runs, strict=True):
        folder.mkdir()
        (folder / "results.json").write_text(json.dumps(results))
    return process.run(page.parents[1] / "benchmarks" / "publish.py", *folders, check=False)


def test_several_runs_replace_all_measured_tables_and_the_chart(page, groups):
    earlier = {"jobs": {"outdated": {"cudaffi": [1, 1]}}, groups[0]: FIGURES}
    done = publish(page, earlier, dict.fromkeys(groups[1:], FIGURES))
    assert done.returncode == 0, done.stderr
    assert page.read_text("utf-8") == re.sub(r"(?m)^\|  \|.*\n(\|.*\n)+", TABLE, PAGE)
    assert ">3.6 ms<" in page.with_suffix(".svg").read_text("utf-8")


def test_a_run_that_lacks_a_group_changes_nothing(page, groups):
    done = publish(page, dict.fromkeys(groups, FIGURES) | {"cute": {}})
    assert "these groups have no results: cute" in done.stderr
    assert (page.read_text("utf-8"), page.with_suffix(".svg").exists()) == (PAGE, False)
