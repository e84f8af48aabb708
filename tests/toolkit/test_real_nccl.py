"""NCCL's structs start as the macros of its real header make them."""

import subprocess
from pathlib import Path

import pytest

from cudaffi import nccl
from cudaffi._codegen import wheels

pytestmark = pytest.mark.toolkit


@pytest.mark.parametrize(
    ("struct", "macro"),
    [
        ("ncclConfig_t", "NCCL_CONFIG_INITIALIZER"),
        ("ncclCollConfig_t", "NCCL_COLLCONFIG_INITIALIZER"),
        ("ncclEncryptionConfig_t", "NCCL_ENCRYPTION_CONFIG_INITIALIZER"),
        ("ncclSimInfo_t", "NCCL_SIM_INFO_INITIALIZER"),
    ],
)
def test_a_struct_starts_as_its_initializer(toolkit, has_large_wheels, tmp_path, struct, macro):
    if not (has_large_wheels and nccl.available(struct)):
        pytest.skip("needs a pinned NCCL that has it; run `nox -s libraries`")
    site = next(folder for folder in Path(nccl.info.path).parents if folder.name == "nvidia").parent
    lines = [f"#include <{name}>" for name in ("limits.h", "stdio.h", "nccl.h")]
    lines += [f"{struct} s = {macro};", "int main(void) { fwrite(&s, sizeof s, 1, stdout); }"]
    command = ["cc", "-w", *(f"-I{folder}" for folder in wheels.include_folders(site)), "-xc", "-"]
    subprocess.run(command, input="\n".join(lines).encode(), cwd=tmp_path, check=True)
    assert subprocess.check_output(tmp_path / "a.out") == bytes(getattr(nccl, struct)())
