"""`ObjectCode.disassemble`, with the real nvdisasm."""

import pickle
import re

import pytest

import cudaffi
from cudaffi.core.compiling import toolkit as toolkits
from cudaffi.core.timing import kernels

pytestmark = pytest.mark.toolkit
SOURCE = """#include "twice.h"
__device__ __noinline__ float square(float v) { return v * v; }
template <class T> __global__ void scale(T *x) {
    x[threadIdx.x] = square(twice(x[0]));  // doublé
}
extern "C" __global__ void other(double *x) { *x += 1; }
"""
TWICE = "__device__ inline float twice(float v) {\n    return __sinf(2 * v);\n}"
STORE = "  x[threadIdx.x] = square(twice(x[0]));  // doublé\n"


@pytest.fixture(autouse=True)
def needs(request):
    if not cudaffi.nvrtc.available("nvrtcCompileProgram"):
        pytest.skip("needs NVRTC")
    if "missing" not in request.node.name and not toolkits.find_program("nvdisasm"):
        pytest.skip("needs nvdisasm")


def compiled(*options, target="cubin", source=SOURCE, name="a [b] é.cu"):
    program = cudaffi.Program(source, name=name, headers={"twice.h": TWICE})
    return program.compile(target, arch="sm_80", names=["scale<float>"], options=options)


def functions_in(text):
    return re.findall(r"(?m)^(\w\S*):$", text)


def test_disassembly_gives_one_kernel_by_its_usual_name_or_all():
    code = compiled()
    text = code.disassemble("scale")
    assert functions_in(text) == ["scale<float>"]
    assert re.search(r"(?m)^    00\w0 +MUFU.SIN R\d+, R\d+ ;$", text)
    assert "DADD" not in text
    assert "//" not in text
    assert sorted(functions_in(code.disassemble())) == ["other", "scale<float>"]


@pytest.mark.linux
@pytest.mark.parametrize(("cache", "name"), [("", "a__b___.cu"), ("0", "a [b] é.cu")])
def test_disassembly_quotes_a_source_and_a_header_that_were_strings(monkeypatch, cache, name):
    monkeypatch.setenv("CUDAFFI_CACHE_MB", cache)
    text = compiled("-lineinfo").disassemble("scale<float>")
    assert f"// {name}:4{STORE}" in text
    assert re.search(r"// twice.h:2  return __sinf\(2 \* v\);\n(?: +00.*\n)*.*MUFU.SIN", text)


def test_disassembly_quotes_a_file_as_compiled_or_after_a_pickle_as_on_disk(tmp_path):
    file = tmp_path / "my kernel.cu"
    file.write_bytes(("\ufeff" + SOURCE).replace("\n", "\r\n").encode())
    code = compiled("-lineinfo", source=file, name=None)
    stored = pickle.loads(pickle.dumps(code))
    assert f"// my kernel.cu:4{STORE}" in stored.disassemble("scale")
    file.unlink()
    assert f"// my kernel.cu:4{STORE}" in code.disassemble("scale")
    assert "// my kernel.cu:4\n" in stored.disassemble("scale")


def test_functions_that_were_not_inlined_follow_their_kernel():
    first, *called = functions_in(compiled("-G").disassemble("scale"))
    assert first == "scale<float>"
    assert {"square", "twice"} <= set(called)
    assert "other" not in called


def test_a_cubin_from_elsewhere_has_its_names_too():
    code = cudaffi.ObjectCode(compiled().code)
    assert functions_in(code.disassemble("scale")) == ["scale<float>"]
    with pytest.raises(ValueError, match="there is no kernel 'scal'; the code has other, scale"):
        code.disassemble("scal")


def test_ptx_is_assembled_first(toolkit):
    if toolkit < 12000:
        pytest.skip("without nvJitLink, linking needs a GPU")
    text = compiled("-lineinfo", target="ptx", name="a.cu").disassemble("scale", arch="sm_90")
    assert "MUFU.SIN" in text
    assert f"// a.cu:4{STORE}" in text


def test_the_kernels_of_bench_keep_their_load_and_their_clock(toolkit):
    if toolkit < 12000:
        pytest.skip("without nvJitLink, linking needs a GPU")
    code = cudaffi.ObjectCode(kernels.PTX.encode())
    assert "LDG.E.128" in code.disassemble(kernels.CLEAR_L2, arch="sm_80")
    assert code.disassemble(kernels.DELAY, arch="sm_80").count("GLOBALTIMER") == 2


def test_bad_arguments_and_damaged_code_are_clear_errors():
    code = compiled()
    with pytest.raises(TypeError, match="name must be a str"):
        code.disassemble(code.kernel("other"))
    with pytest.raises(ValueError, match="leave out arch="):
        code.disassemble(arch="sm_90")
    with pytest.raises(ValueError, match="cuobjdump"):
        cudaffi.ObjectCode(b"\x50\xed\x55\xba" + bytes(12)).disassemble()
    with pytest.raises(cudaffi.CompileError, match="nvdisasm.* failed"):
        cudaffi.ObjectCode(code.code[:200]).disassemble()


def test_a_missing_nvdisasm_names_its_wheel(monkeypatch):
    code = compiled()
    monkeypatch.setattr(toolkits, "program_folders", list)
    with pytest.raises(cudaffi.LibraryNotFoundError, match="pip install nvidia-cuda-nvdisasm"):
        code.disassemble()
