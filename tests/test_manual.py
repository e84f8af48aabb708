"""The manual's samples run, its links lead somewhere, and it names every variable."""

import re
from pathlib import Path

import pytest
from support import process

import cudaffi

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# What a page's samples take for granted. tests/compat runs the programs of migrating.md.
PRELUDES = {"commands.md": "import cudaffi, pytest\nfrom cudaffi import driver as cu\ncu.cuInit(0)"}
RUNNABLE = [
    page for page in PAGES if "```python" in page.read_text("utf-8") and page.name != "migrating.md"
]


def samples(page):
    return re.findall(r"(?ms)^```python\n(.*?)^```", page.read_text("utf-8"))


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text("utf-8"))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def has_cudss():
    return cudaffi.prototype("int cudssCreate();", "cudss").available("cudssCreate")


@pytest.mark.gpu
@pytest.mark.cudaffi("driver", ">=12.9")
@pytest.mark.parametrize("page", RUNNABLE, ids=lambda page: page.name)
def test_the_samples_of_a_page_run_as_one_program(page):
    possible = [sample for sample in samples(page) if "cudss" not in sample or has_cudss()]
    program = "\n".join([PRELUDES.get(page.name, ""), *possible])
    if "torch" in program or "cublas" in program:
        pytest.importorskip("torch")  # It brings NVIDIA's libraries.
    for package in ("jax", "cupy", "scipy"):
        if f"import {package}" in program:
            pytest.importorskip(package)
    assert process.run("-c", program, XLA_PYTHON_CLIENT_PREALLOCATE="false").stderr == ""


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_samples_compile_and_links_resolve(page):
    for sample in samples(page):
        compile(sample, page.name, "exec")
    prose = re.sub(r"(?ms)^```.*?^```|`[^`\n]*`", "", page.read_text("utf-8"))
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), anchor


def test_every_variable_and_public_name_is_documented():
    manual = "".join(page.read_text("utf-8") for page in PAGES)
    sources = "".join(
        path.read_text("utf-8") for path in Path(cudaffi.__file__).parent.rglob("[a-z]*.py")
    )
    variables = set(re.findall(r'"(CUDAFFI_[A-Z_]+)"', sources))
    assert variables
    assert {
        name for name in variables if name not in (ROOT / "docs" / "versions.md").read_text("utf-8")
    } == set()
    assert {name for name in cudaffi.__all__ if name not in manual} == set()


def test_ci_runs_the_readmes_test_command():
    command = (ROOT / ".ci" / "run").read_text("utf-8").splitlines()[-2]
    assert f"\n{command}\n" in (ROOT / "README.md").read_text("utf-8")
