"""Files with host code, through whichever nvcc is installed."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

import cudaffi
from cudaffi.core.compiling import with_nvcc

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")]
ARCH = "sm_80"
# A shell that read any of this would leave a file behind.
AWKWARD = """my "ké" r's, $(touch ran) `touch ran` $HOME;\\"""
WITH_HOST_CODE = """#include <cstdio>
#include "factor.h"
#include <given.h>
namespace sim { __constant__ float weights[4]; }
template <class V> __global__ void scale(V *x) { *x *= FACTOR * GIVEN; }
extern "C" __global__ void add(const T *x, unsigned n) { int idle; }
#define MADE(name) extern "C" __global__ void made_##name(short) {}
MADE(here)
int main() { scale<int><<<1, 1>>>(nullptr); std::puts("host"); }
"""


def test_a_file_with_host_code_has_types_names_a_log_and_the_cache(tmp_path, monkeypatch):
    (tmp_path / "k.cu").write_text(WITH_HOST_CODE, encoding="utf-8-sig", newline="\r\n")
    (tmp_path / "factor.h").write_text("#define FACTOR 3", encoding="utf-8-sig")
    program = cudaffi.Program(tmp_path / "k.cu", headers={"given.h": "#define GIVEN 2"})
    for _ in range(2):
        with pytest.warns(cudaffi.CompileWarning, match=r'k\.cu\(6\).*"idle"'):
            code = program.compile(
                arch=ARCH, compiler="nvcc", names=["scale<float>"], defines={"T": "double"}
            )
        image = code._live()
        assert {name: list(map(str, image.types[image.symbol(name)])) for name in code.kernels} == {
            "add": ["const double *", "unsigned int"],
            "made_here": ["short"],
            "scale<float>": ["float *"],
            "scale<int>": ["int *"],
        }
        assert [str(image.type_of(symbol)) for symbol in image.variables] == ["float[4]"]
        assert (code.kind, b"cudaffi" in code.code) == ("cubin", False)
        monkeypatch.setattr(with_nvcc.Nvcc, "compile", None)


def test_paths_and_macros_are_never_interpreted_by_a_shell(tmp_path, monkeypatch):
    folders = [tmp_path / f"{AWKWARD}{number}" for number in range(4)]
    source, headers, scratch, toolkit = folders
    for folder in folders[:3]:
        folder.mkdir()
    real = Path(with_nvcc._find())
    if (real.parent / "nvcc.profile").exists():
        toolkit.symlink_to(real.parent.parent)
        monkeypatch.setattr(with_nvcc, "_find", lambda: str(toolkit / "bin" / "nvcc"))
    monkeypatch.chdir(source)
    monkeypatch.setenv("TMPDIR", str(scratch))
    monkeypatch.setattr(tempfile, "tempdir", None)
    text = '"a b, $(touch ran) `touch ran` \\"c\\" \'"'
    (source / "forced $x.h").write_text("#define FORCED 1")
    (source / f"{AWKWARD}.cu").write_text(
        f'#include <value.h>\nstatic_assert(sizeof(A) == {len(text) - 3}, "");'
        'static_assert(sizeof(B) == sizeof(A), "");'
        "__device__ int value = VALUE * FORCED;"
    )
    options = [f"-I{headers}", f"-DB={text}", "-include", "forced $x.h"]

    def compiled(header):
        (headers / "value.h").write_text(header)
        return cudaffi.Program(source / f"{AWKWARD}.cu").compile(
            "ptx", arch=ARCH, compiler="nvcc", options=options, defines={"A": text}
        )

    assert b"value = 11111;" in compiled("#define VALUE 11111").code
    with pytest.raises(cudaffi.CompileError) as caught:
        compiled("#error changed")
    assert f"{headers}/value.h:1" in caught.value.log
    assert not list(tmp_path.rglob("ran"))


def test_structs_have_their_layouts_beside_host_code():
    source = """#include <cstdio>
        struct Body { int id; double mass; };
        template <class T> __global__ void k(T *bodies) {}
        int main() { k<Body><<<1, 1>>>(nullptr); std::puts("host"); }
    """
    [(pointer,)] = (
        cudaffi.Program(source).compile(arch=ARCH, compiler="nvcc")._live().types.values()
    )
    assert [each[:2] for each in pointer.target.members] == [("id", 0), ("mass", 8)]


def test_nvcc_compiles_kernels_that_launch_kernels_to_ltoir_and_cubin():
    source = '__global__ void child() {} extern "C" __global__ void k(int) { child<<<1, 1>>>(); }'
    for target in ("ltoir", "cubin"):
        code = cudaffi.Program(source).compile(target, arch=ARCH, compiler="nvcc")
        assert (cudaffi.ObjectCode(code.code).kind, code.kernels) == (target, ("child", "k"))
        assert str(code._live().types["k"][0]) == "int"


def test_nvccs_failures_are_explained(monkeypatch):
    def compile_it(headers=None, **settings):
        cudaffi.Program("int x;", headers=headers).compile(arch=ARCH, compiler="nvcc", **settings)

    with pytest.raises(ValueError, match=r"would hand the option '-ccbin=\$\(x\)' to a shell"):
        compile_it(options=["-ccbin=$(x)"])
    with pytest.raises(ValueError, match="must not lead upwards"):
        compile_it(headers={"../a.h": ""})
    with pytest.raises(cudaffi.CompileError, match=r'nvcc failed.\nnames\(1\).*"absent"'):
        compile_it(names=["absent"])
    for source, arch, cure in [
        ("#include <curand_absent.h>", ARCH, r'pip install "cudaffi\[curand-cu'),
        ('__global__ void k() { asm volatile("wgmma.fence.sync.aligned;"); }', ARCH, "sm_90a"),
        ("", "sm_199", "needs a newer CUDA"),
    ]:
        with pytest.raises(cudaffi.CompileError, match=cure):
            cudaffi.Program(source).compile(arch=arch, compiler="nvcc")
    monkeypatch.setattr(sys, "path", [])
    monkeypatch.setattr("cudaffi._system.system.default_toolkits", list)
    for variable in ("CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH", "PATH"):
        monkeypatch.setenv(variable, os.devnull)
    with pytest.raises(cudaffi.LibraryNotFoundError, match="pip install .nvidia-cuda-nvcc"):
        compile_it()
