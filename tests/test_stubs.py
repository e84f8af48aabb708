"""The shipped stubs against the running modules, and against a type checker."""

import ast
import enum
import inspect
from pathlib import Path

import pytest
from support import process

import cudaffi
from cudaffi._dispatch.catalog import LIBRARIES, catalog

PACKAGE = Path(cudaffi.__file__).parent
pytestmark = pytest.mark.skipif(
    not (PACKAGE / "driver.pyi").exists(), reason="stubs come with a build"
)

PROGRAM = """
import numpy as np
from typing import assert_type
from cudaffi import Device, cublas, driver as cu, nvml, nvrtc, runtime

pointer = runtime.cudaMalloc(8)
assert_type(pointer + 4, cu.CUdeviceptr)
cu.cuMemcpyHtoD(pointer, np.zeros(8), np.int64(8))
assert_type(cu.cuStreamQuery(runtime.cudaStreamCreate()), bool)
assert_type(cu.cuGraphGetEdges(None)[2], list[cu.CUgraphEdgeData] | None)
assert_type(nvrtc.nvrtcGetPTX(nvrtc.nvrtcCreateProgram("", None, [], [])), bytes)
assert_type(nvml.nvmlDeviceGetPciInfo(nvml.nvmlDeviceGetHandleByIndex(0)).busId, str)
config = cu.CUlaunchConfig(gridDimX=1, attrs=[cu.CUlaunchAttribute()])
config.attrs[0].value.clusterDim.x = 4
x = Device(0).zeros(4, "f4")
cublas.cublasSaxpy(cublas.cublasCreate(), 4, 2.0, x, 1, pointer, 1)
cublas.cublasSaxpy(cublas.cublasCreate(), 4, 2.0, x, 1, [1.0], 1)  # wrong
cu.cuStreamSynchronize(cu.cuEventCreate(0))  # wrong
cu.cuMemAlloc("8")  # wrong
config.gridDimx = 1  # wrong
cu.cuNothing()  # wrong
"""


@pytest.mark.parametrize("library", LIBRARIES)
def test_the_stub_declares_what_the_module_has(library, standin):
    module = getattr(cudaffi, library)
    nodes = ast.parse((PACKAGE / f"{library}.pyi").read_text()).body
    declared = {
        getattr(n, "name", None) or n.target.id: n
        for n in nodes
        if not isinstance(n, ast.ImportFrom)
    }
    assert {name for name in declared if not name.startswith("_")} == {
        *dir(module),
        "info",
        "ffi",
        "lib",
    }
    newest = standin(library, catalog(library).versions[-1]).load()
    for name in dir(module):
        node, value = declared[name], getattr(module, name)
        if isinstance(node, ast.FunctionDef):
            assert [argument.arg for argument in node.args.args] == list(
                inspect.signature(value).parameters
            )
        elif isinstance(node, ast.AnnAssign) and ast.unparse(node.annotation).startswith("_Final"):
            assert type(value) is getattr(module, node.annotation.slice.id, int)
        elif isinstance(node, ast.ClassDef) and issubclass(value, enum.Enum):
            assert {n.targets[0].id: ast.literal_eval(n.value) for n in node.body} == dict(
                value.__members__
            )
        elif isinstance(node, ast.ClassDef) and hasattr(value, "buffer") and newest.available(name):
            struct = getattr(newest, name)()
            fields = {
                name
                for name, attribute in vars(type(struct)).items()
                if hasattr(attribute, "__set__")
            }
            assert {n.target.id for n in node.body if isinstance(n, ast.AnnAssign)} == fields


@pytest.mark.slow
def test_a_type_checker_finds_the_wrong_lines_only(tmp_path, mode):
    if mode != "api":
        pytest.skip("the same in both modes")
    pytest.importorskip("mypy")
    assert (PACKAGE / "py.typed").exists()
    (tmp_path / "program.py").write_text(PROGRAM)
    report = process.run("-m", "mypy", "--strict", "program.py", cwd=tmp_path, check=False).stdout
    found = [
        int(line.split(":")[1])
        for line in report.splitlines()
        if line.startswith("program.py") and ": error:" in line
    ]
    assert found == [n for n, line in enumerate(PROGRAM.splitlines(), 1) if "# wrong" in line], (
        report
    )
