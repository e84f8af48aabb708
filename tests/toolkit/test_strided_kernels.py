"""The PTX of strided copies is what their source gives, and every toolkit takes it."""

import re
import runpy
import subprocess
from pathlib import Path

import pytest

import cudaffi
from cudaffi.core.arrays import plans, strided

TOOL = Path(__file__).parents[2] / "tools" / "kernels.py"


def test_the_ptx_has_the_kernels_that_plans_name_and_keeps_to_registers():
    assert sorted(re.findall(r"\.entry (\w+)", strided.ptx())) == sorted(plans.KERNELS)
    assert not re.search(r"\.local|\b(div|rem)\.[su]64", strided.ptx())


def test_a_plan_is_as_large_as_a_kernels_parameter():
    (plan,) = plans.plans_for((2,), 1, (2,), None, 1)
    sizes = set(re.findall(r"_param_0\[(\d+)\]", strided.ptx()))
    assert sizes == {str(strided._HEAD.size + len(plan.layout))}


@pytest.mark.toolkit
def test_the_ptx_is_what_the_source_gives(toolkit):
    if toolkit != 11080:
        pytest.skip("it is written by NVRTC 11.8")
    assert strided.ptx() == runpy.run_path(str(TOOL))["ptx"](), "run `nox -s kernels`"


@pytest.mark.toolkit
@pytest.mark.parametrize("arch", ["sm_50", "sm_90"])
def test_the_oldest_assembler_takes_the_ptx(toolkit, tmp_path, arch):
    if toolkit != 11080:
        pytest.skip("needs the ptxas of 11.8")
    (ptxas,) = Path(cudaffi.nvrtc.info.path).parents[2].glob("cuda_nvcc/bin/ptxas*")
    source, cubin = Path(strided.__file__).with_suffix(".ptx"), tmp_path / "strided.cubin"
    subprocess.run([ptxas, f"-arch={arch}", "-Werror", source, "-o", cubin], check=True)
    assert b"cudaffi_squares_1" in cubin.read_bytes()


@pytest.mark.toolkit
def test_later_toolkits_take_the_ptx(toolkit):
    if toolkit < 12000:
        pytest.skip("CUDA 11.8 has no nvJitLink")
    arch = "sm_120" if toolkit >= 12080 else "sm_80"
    assert b"cudaffi_squares_1" in cudaffi.Program(strided.ptx()).compile(arch=arch).code
