"""The four real compilers through compat: by themselves, and step by step against cuda.bindings."""

import importlib
import pickle

import pytest
from compat.likeness import alike

import cudaffi
from cudaffi.compat import nvrtc, nvvm

pytestmark = [pytest.mark.toolkit, pytest.mark.usefixtures("toolkit")]

SOURCE = b'template <int N> __global__ void k(int *out) { *out = N; }\n#include "more.h"'
HEADER = b'extern "C" __global__ void twice(int *x) { *x *= 2; }'
IR = b"""
target triple = "nvptx64-unknown-cuda"
target datalayout = "e-p:64:64:64-i1:8:8-i8:8:8-i16:16:16-i32:32:32-i64:64:64-i128:128:128-f32:32:32-f64:64:64-v16:16:16-v32:32:32-v64:64:64-v128:128:128-n16:32:64"
define void @nothing() {
  ret void
}
!nvvm.annotations = !{!0}
!0 = !{void ()* @nothing, !"kernel", i32 1}
!nvvmir.version = !{!1}
!1 = !{i32 %d, i32 0}
"""  # noqa: E501


def module(package, name):
    return importlib.import_module(f"{package}.{name}")


def filled(get_size, get, handle):
    buffer = bytearray(get_size(handle))
    get(handle, buffer)
    return bytes(buffer)


def failure(function, *arguments):
    with pytest.raises(Exception, match=r"ERROR_\w+ \(\d+\)") as caught:
        function(*arguments)
    return type(caught.value).__name__, str(caught.value), caught.value.status


def with_nvrtc(package):
    m, steps = module(package, "nvrtc"), {}
    steps["version"], steps["archs"] = m.nvrtcVersion(), m.nvrtcGetSupportedArchs()
    for label, source in ("good", SOURCE), ("bad", b"not C++"):
        _, program = m.nvrtcCreateProgram(source + b"\0", b"k.cu", 1, [HEADER], [b"more.h"])
        m.nvrtcAddNameExpression(program, b"k<3>")
        steps[label] = m.nvrtcCompileProgram(program, 1, [b"-arch=sm_80", b"--not-counted"])
        steps[f"{label} name"] = m.nvrtcGetLoweredName(program, b"k<3>")
        for output in "ProgramLog", "PTX", "CUBIN":
            _, size = getattr(m, f"nvrtcGet{output}Size")(program)
            steps[f"{label} {output}"] = buffer = b" " * size
            steps[f"{label} get {output}"] = (
                getattr(m, f"nvrtcGet{output}")(program, buffer) if size > 1 else None
            )
        steps[f"{label} end"] = m.nvrtcDestroyProgram(program), int(program)
    steps["null"] = m.nvrtcGetPTXSize(program), m.nvrtcGetPTX(program, bytearray(9))
    return steps


def with_nvjitlink(package):
    m, ptx = module(package, "nvjitlink"), with_nvrtc(package)["good PTX"]
    steps = {"option": failure(m.create, 1, ["-no"])}
    handle = m.create(1, ["-arch=sm_80"])
    m.add_data(handle, m.InputType.PTX, ptx, len(ptx), "k.ptx")
    m.complete(handle)
    steps["good"] = filled(m.get_linked_cubin_size, m.get_linked_cubin, handle)
    steps["types"] = type(handle).__name__, m.destroy(handle)
    handle = m.create(num_options=1, options=(b"-arch=sm_80",))
    broken = ptx.replace(b"ret;", b"no;")
    steps["bad"] = failure(m.add_data, handle, m.InputType.PTX, broken, len(broken), "no.ptx")
    steps["log"] = filled(m.get_error_log_size, m.get_error_log, handle)
    m.destroy(handle)
    return steps


def with_nvvm(package):
    m = module(package, "nvvm")
    steps = {"version": (m.version(), m.ir_version()), "text": m.get_error_string(4)}
    program, code = m.create_program(), IR % m.ir_version()[0]
    steps["empty"] = failure(m.compile_program, program, 0, [])
    m.add_module_to_program(program, code, len(code), "nothing.ll")
    m.verify_program(program, 0, [])
    m.compile_program(program, 1, ["-arch=compute_80"])
    steps["good"] = filled(m.get_compiled_result_size, m.get_compiled_result, program)
    steps["log"] = filled(m.get_program_log_size, m.get_program_log, program)
    m.destroy_program(program)
    return steps


def with_nvfatbin(package):
    m, compiled = module(package, "nvfatbin"), with_nvrtc(package)
    ptx, cubin = compiled["good PTX"], compiled["good CUBIN"]
    handle = m.create(["-compress=false"], 1)
    steps = {
        "version": m.version(),
        "bad": failure(m.add_cubin, handle, cubin, len(cubin), "90", "k"),
    }
    m.add_ptx(handle, ptx, len(ptx), "80", "k", "")
    m.add_cubin(handle, cubin, len(cubin), "80", "k")
    steps["good"] = filled(m.size, m.get, handle)
    m.destroy(handle)
    return steps


PROGRAMS = {
    "nvrtc": with_nvrtc,
    "nvjitlink": with_nvjitlink,
    "nvvm": with_nvvm,
    "nvfatbin": with_nvfatbin,
}


@pytest.mark.parametrize("library", PROGRAMS)
def test_each_step_gives_what_cuda_bindings_gives(peer_version, toolkit, library):
    if peer_version // 1000 != toolkit // 1000:
        pytest.skip("the peer needs a toolkit of its own major")
    # Compat runs first, so that cuda.bindings finds the same files, already loaded.
    ours, theirs = (PROGRAMS[library](package) for package in ("cudaffi.compat", "cuda.bindings"))
    assert [step for step in theirs if not alike(theirs[step], ours[step])] == []


def test_nvrtc_gives_statuses_code_and_logs_as_in_cuda_bindings():
    steps = with_nvrtc("cudaffi.compat")
    assert steps["good"] == (nvrtc.nvrtcResult.NVRTC_SUCCESS,)
    assert steps["good name"] == (0, b"_Z1kILi3EEvPi")
    assert b".entry twice" in steps["good PTX"]
    assert steps["good CUBIN"].startswith(b"\x7fELF")
    assert steps["bad"] == (nvrtc.nvrtcResult.NVRTC_ERROR_COMPILATION,)
    assert b"error" in steps["bad ProgramLog"]
    assert steps["bad end"] == ((0,), 0)
    assert steps["null"][0] == (nvrtc.nvrtcResult.NVRTC_ERROR_INVALID_PROGRAM, None)


@pytest.mark.parametrize(
    ("library", "since", "content"),
    [
        ("nvjitlink", 12000, b"\x7fELF"),
        ("nvvm", 12000, b".entry nothing"),
        ("nvfatbin", 12040, b".entry twice"),
    ],
)
def test_nvjitlink_nvvm_and_nvfatbin_produce_code(toolkit, library, since, content):
    if toolkit < since:
        pytest.skip(f"this toolkit has no {library} that takes our input")
    assert content in PROGRAMS[library]("cudaffi.compat")["good"]


def test_a_raised_status_is_a_cuda_error_that_pickles():
    with pytest.raises(cudaffi.CudaError) as caught:
        nvvm.destroy_program(0)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert type(copy) is nvvm.nvvmError
    assert (copy.status, copy.function) == (nvvm.Result.ERROR_INVALID_PROGRAM, "nvvmDestroyProgram")
    assert str(copy) == "ERROR_INVALID_PROGRAM (5)"


def test_a_buffer_must_hold_the_result_and_an_empty_log_spares_shared_bytes():
    _, program = nvrtc.nvrtcCreateProgram(HEADER, b"k.cu", 0, None, None)
    nvrtc.nvrtcCompileProgram(program, 0, [])
    with pytest.raises(ValueError, match="argument 'ptx' holds 8 bytes, but the call needs"):
        nvrtc.nvrtcGetPTX(program, bytearray(8))
    assert nvrtc.nvrtcGetProgramLogSize(program) == (0, 1)
    shared = b"a b"[1:2]
    assert nvrtc.nvrtcGetProgramLog(program, shared) == (0,)
    assert shared[0] == ord(" ")
    nvrtc.nvrtcDestroyProgram(program)
