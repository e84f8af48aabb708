"""`cudaffi check` on Jupyter notebooks."""

import json

import pytest

CU = "from cudaffi import driver as cu\n"
USE = "cu.cuLogsCurrent(0)"


@pytest.fixture
def check(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def check(*cells, options=(), encoding="utf-8", language="python"):
        listed = [{"cell_type": "markdown", "source": [f"# Écrit\n{USE}"]}]
        listed += [{"cell_type": "code", "source": cell.splitlines(True)} for cell in cells]
        content = {"cells": listed, "metadata": {"kernelspec": {"language": language}}}
        (tmp_path / "my work.ipynb").write_text(json.dumps(content, ensure_ascii=False), encoding)
        return cli("check", ".", "--cuda", "12.2", *options)

    return check


def places(records):
    return [(each["cell"], each["line"], each["column"]) for each in records]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_finding_names_its_cell(check, encoding):
    outcome = check(CU, "", f"x = 1\r\ny = {USE}\r\n", encoding=encoding)
    assert outcome.status == 1
    assert outcome.out.startswith("my work.ipynb:cell 4:2:5: cuLogsCurrent needs CUDA 12.9\n")


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        (f"!pip install \\\n  'cudaffi' (really\n%load_ext x\n{USE}", [(3, 4, 1)]),
        (f"if True:\n    !echo don't\n    files = !ls\n    {USE}", [(3, 4, 5)]),
        (f"cu.cuInit?\n??cu\n{USE}", [(3, 3, 1)]),
        (f"%time {USE}\n%timeit -n 10 -q {USE}", [(3, 1, 7), (3, 2, 18)]),
        (f"%%time\n{USE}", [(3, 2, 1)]),
        (f"%%bash\n{USE}\nls -l $HOME", []),
        (f'!ls\nsource = """\n%r1 = "(\n"""\nx = (5\n% {USE})', [(3, 6, 3)]),
        (f"await stream\n{USE}  # cudaffi: ignore", []),
    ],
)
def test_uses_are_found_among_ipythons_magics_and_shell_lines(check, cell, expected):
    report = check(CU, cell, options=["--json"]).json
    assert (places(report["findings"]), report["unreadable"]) == (expected, [])


def test_a_broken_cell_is_named_and_the_others_are_checked(check):
    report = check(CU, "x = 1\ndef broken(", USE, options=["--json"]).json
    assert (places(report["unreadable"]), places(report["findings"])) == ([(3, 2, 11)], [(4, 1, 1)])


def test_an_obstacle_names_its_cell(check):
    assert places(
        check("x = 1", "import cuda.bindings.cudla", options=["--json"]).json["obstacles"]
    ) == [(3, 1, 8)]


def test_another_language_is_left_alone(check):
    assert check("x <- c(1, 2) $ y", language="R").status == 0


@pytest.mark.parametrize("content", ["", "[]", '{"cells": [1]}', '{"worksheets": []}'])
def test_a_file_that_is_not_a_notebook_is_reported(cli, tmp_path, content):
    (tmp_path / "a.ipynb").write_text(content)
    outcome = cli("check", tmp_path)
    assert outcome.status == 1
    assert "a.ipynb:1:1: not checked: it is not a notebook of format 4" in outcome.out


@pytest.mark.parametrize("path", [".", "X.IPYNB"])
def test_the_suffix_may_be_in_capitals(cli, tmp_path, monkeypatch, path):
    monkeypatch.chdir(tmp_path)
    cells = [{"cell_type": "code", "source": [CU, USE]}]
    (tmp_path / "X.IPYNB").write_text(json.dumps({"cells": cells}))
    assert places(cli("check", path, "--cuda", "12.2", "--json").json["findings"]) == [(1, 2, 1)]
