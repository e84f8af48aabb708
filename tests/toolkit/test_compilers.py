"""The toolkit's real libraries, none of which needs a GPU."""

import os

import pytest
from support import kernels, process

import cudaffi
from cudaffi import nvfatbin, nvjitlink, nvrtc, nvvm, runtime
from cudaffi._dispatch import numbering
from cudaffi._dispatch.catalog import catalog

pytestmark = pytest.mark.toolkit

IR = """
target triple = "nvptx64-nvidia-cuda"
target datalayout = "e-p:64:64:64-i1:8:8-i8:8:8-i16:16:16-i32:32:32-i64:64:64-i128:128:128\
-f32:32:32-f64:64:64-v16:16:16-v32:32:32-v64:64:64-v128:128:128-n16:32:64"
define void @fill(i32* %out) {{
  store i32 42, i32* %out
  ret void
}}
!nvvm.annotations = !{{!0}}
!0 = !{{void (i32*)* @fill, !"kernel", i32 1}}
!nvvmir.version = !{{!1}}
!1 = !{{i32 {}, i32 {}}}
"""


def require(library, toolkit):
    if toolkit not in catalog(library).versions or not catalog(library).library["sonames"]:
        pytest.skip(f"this minor has no wheel of {library}")


@pytest.mark.parametrize("library", ["runtime", "nvrtc", "nvjitlink", "nvfatbin", "cufile"])
def test_each_library_is_matched_by_its_own_version(library, toolkit, mode):
    require(library, toolkit)
    info = cudaffi.load(library).info
    assert (info.version, info.snapshot) == (numbering.public(toolkit),) * 2
    assert (info.mode, info.missing) == (mode, ())
    assert f"{os.sep}nvidia{os.sep}" in info.path


def test_every_per_thread_symbol_of_the_runtime_is_exported(toolkit):
    assert cudaffi.load("runtime", per_thread_stream=True).info.missing == ()


@pytest.mark.linux
def test_the_runtime_answers_without_a_driver(toolkit):
    assert runtime.cudaGetErrorName(2) == "cudaErrorMemoryAllocation"
    description = runtime.cudaCreateChannelDesc(8, 16, 0, 0, runtime.cudaChannelFormatKindFloat)
    assert (description.x, description.y, description.f) == (
        8,
        16,
        runtime.cudaChannelFormatKindFloat,
    )


def test_nvrtc_compiles_to_cubin_and_ptx(toolkit):
    assert 80 in nvrtc.nvrtcGetSupportedArchs()
    assert kernels.compile_source(kernels.SAXPY, nvrtc.nvrtcGetCUBIN, "-arch=sm_80").startswith(
        b"\x7fELF"
    )
    ptx = kernels.compile_source(kernels.SAXPY, nvrtc.nvrtcGetPTX, "-arch=compute_80")
    assert b".entry saxpy" in ptx
    assert b"\0" not in ptx


def test_nvrtc_takes_headers_and_name_expressions(toolkit):
    source = '#include "n.h"\ntemplate <int> __global__ void k() {} // größe'
    program = nvrtc.nvrtcCreateProgram(source, None, ["#define N 3"], ["n.h"])
    nvrtc.nvrtcAddNameExpression(program, "k<N>")
    nvrtc.nvrtcCompileProgram(program, None)
    assert nvrtc.nvrtcGetLoweredName(program, "k<N>") == "_Z1kILi3EEvv"
    nvrtc.nvrtcDestroyProgram(program)


@pytest.mark.parametrize(
    ("source", "option", "words"),
    [("nonsense;", "-w", "test.cu(1): error"), ("", "-bogus", "-bogus")],
)
def test_a_compile_error_carries_the_log(toolkit, source, option, words):
    with pytest.raises(cudaffi.CompileError) as caught:
        kernels.compile_source(source, nvrtc.nvrtcGetPTX, option)
    assert words in caught.value.log
    assert words in str(caught.value)


def test_a_flow_callback_can_cancel_a_compilation(toolkit):
    if not nvrtc.available("nvrtcSetFlowCallback"):
        pytest.skip("came with 12.8")
    program = nvrtc.nvrtcCreateProgram(kernels.SAXPY, "saxpy.cu", [], [])
    nvrtc.nvrtcSetFlowCallback(program, lambda answer, _: answer, 1)
    with pytest.raises(cudaffi.CudaError, match="NVRTC_ERROR_CANCELLED"):
        nvrtc.nvrtcCompileProgram(program, [])
    nvrtc.nvrtcDestroyProgram(program)


def test_two_units_link_and_pack_into_a_fatbin(toolkit):
    require("nvjitlink", toolkit)
    cubin = kernels.link_two_units(80)
    assert cubin.startswith(b"\x7fELF")
    if toolkit in catalog("nvfatbin").versions:
        fatbin = kernels.pack_fatbin(cubin, 80)
        assert fatbin.startswith(bytes.fromhex("50ed55ba"))
        assert cubin in fatbin
        with pytest.raises(cudaffi.CudaError, match="NVFATBIN_ERROR_UNRECOGNIZED_OPTION"):
            nvfatbin.nvFatbinCreate(["-bogus"])


def test_link_failures_carry_their_logs(toolkit):
    require("nvjitlink", toolkit)
    handle = nvjitlink.nvJitLinkCreate(["-arch=sm_80"])
    cubin = kernels.compile_source(kernels.CALLER, nvrtc.nvrtcGetCUBIN, "-rdc=true", "-arch=sm_80")
    nvjitlink.nvJitLinkAddData(handle, nvjitlink.NVJITLINK_INPUT_CUBIN, cubin, len(cubin), "caller")
    with pytest.raises(cudaffi.CompileError, match=kernels.missing_callee(toolkit)):
        nvjitlink.nvJitLinkComplete(handle)
    nvjitlink.nvJitLinkDestroy(handle)
    with pytest.raises(cudaffi.CudaError, match="NVJITLINK_ERROR_UNRECOGNIZED_OPTION"):
        nvjitlink.nvJitLinkCreate(["-arch=sm_80", "-bogus"])


def test_nvvm_compiles_ir_to_ptx_and_its_failures_carry_their_logs(toolkit, mode):
    assert (nvvm.info.version, nvvm.info.mode) == (None, mode)
    good, bad = nvvm.nvvmCreateProgram(), nvvm.nvvmCreateProgram()
    source = IR.format(*nvvm.nvvmIRVersion()[:2])
    nvvm.nvvmAddModuleToProgram(good, source, len(source), "fill")
    nvvm.nvvmCompileProgram(good, ["-arch=compute_80"])
    assert b".entry fill" in nvvm.nvvmGetCompiledResult(good)
    nvvm.nvvmAddModuleToProgram(bad, b"nonsense", 8, None)
    with pytest.raises(cudaffi.CompileError) as caught:
        nvvm.nvvmCompileProgram(bad, ["-arch=compute_80"])
    assert caught.value.log
    nvvm.nvvmDestroyProgram(good), nvvm.nvvmDestroyProgram(bad)


def test_the_demo_without_a_gpu_compiles_and_says_why_it_stops(toolkit, mode):
    output = process.run("-m", "cudaffi", "demo", CUDA_VISIBLE_DEVICES="").stdout
    assert f"snapshot {numbering.text(toolkit)}, {mode} mode" in output
    assert "compiled  saxpy for sm_" in output
    assert "was not launched, because there is no usable GPU" in output
