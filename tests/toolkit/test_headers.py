"""The headers that ordinary CUDA C++ includes compile, or the error gives the cure."""

import itertools
import re
import shutil
import struct
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest

import cudaffi
from cudaffi._dispatch.catalog import LIBRARIES, catalog
from cudaffi.core.compiling import precompiled, standard, wheels, with_nvrtc
from cudaffi.core.compiling import toolkit as toolkits
from cudaffi.core.compiling.toolkit import Toolkit

pytestmark = [pytest.mark.toolkit, pytest.mark.usefixtures("toolkit")]
ARCH = "sm_80"
STANDARD = sorted(path.name for path in standard.FOLDER.iterdir())
NVIDIAS = """
    cuda_fp16.h cuda_bf16.h cuda_fp8.h mma.h cooperative_groups.h cooperative_groups/reduce.h
    cuda_pipeline.h cuComplex.h cuda_runtime.h device_launch_parameters.h math_constants.h
    cuda/std/cstdint cuda/std/cstddef cuda/std/cfloat cuda/std/cmath cuda/std/complex cuda/atomic
""".split()
USES = """
static_assert(sizeof(int8_t) == 1 && sizeof(uint16_t) == 2 && sizeof(std::int_least32_t) == 4, "");
static_assert(sizeof(uintptr_t) == 8 && int8_t(-1) < 0 && uint64_t(-1) == UINT64_MAX, "");
static_assert(INT16_MIN == -32768 && UINT32_MAX == 4294967295u && SIZE_MAX == size_t(-1), "");
static_assert(INT64_C(1) << 40 == 1099511627776 && INT_LEAST8_MAX == 127 && LONG_MIN < 0, "");
static_assert(std::is_same_v<std::remove_const_t<const float>, float>, "");
static_assert(std::numeric_limits<short>::max() == SHRT_MAX && FLT_MANT_DIG == 24, "");
static_assert(sizeof(std::sqrt(2.0f)) == 4 && sizeof(sqrt(2)) == 8, "");
static_assert(sizeof(fma(1.0f, 1.0f, 1.0f)) == 4 && sizeof(std::fma(1.0f, 1.0, 1)) == 8, "");
static_assert(sizeof(ldexp(1.0f, 3u)) == 4 && sizeof(std::ldexp(1, 3)) == 8 && uint(-1) > 0, "");
using namespace std;
extern "C" __global__ void k(float *x, char *text) {
    assert(x);
    *x = sqrt(*x) + std::pow(*x, 2.0) + std::abs(*x) + std::isnan(*x) + fpclassify(*x) + INFINITY;
    printf("%d", int(strlen(text)) + std::strcmp(text, "a") + is_signed<int>::value);
}
"""


def including(*names):
    return "".join(f"#include <{name}>\n" for name in names)


def compiled(source, target="cubin", **settings):
    return cudaffi.Program(source).compile(target, arch=ARCH, **settings)


def cure(source):
    with pytest.raises(cudaffi.CompileError) as caught:
        compiled(source)
    return str(caught.value).splitlines()[-2]


@pytest.fixture
def alone(monkeypatch):
    """Hides every installed toolkit from the search."""
    monkeypatch.setattr(toolkits.toolkits, "usual_prefixes", lambda *_: [])
    for variable in ("CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH"):
        monkeypatch.delenv(variable, raising=False)
    toolkits._folders.cache_clear()
    yield
    toolkits._folders.cache_clear()


@pytest.mark.slow
@pytest.mark.parametrize("order", [STANDARD + NVIDIAS, NVIDIAS + STANDARD], ids=["ours", "theirs"])
def test_standard_headers_and_nvidias_agree_whichever_come_first(order):
    assert compiled(including(*order) + USES).log == ""


def test_each_c_header_stands_alone_and_needs_no_other_wheel(monkeypatch):
    monkeypatch.setattr(Toolkit, "folders", lambda _: ())
    for name in ("cmath", "cstdint", "cstring", "cstdlib", "cstdio", "cfloat"):
        assert compiled(including(name), "ptx").log == ""


def test_offsetof_is_a_constant():
    pair = 'struct Pair { char a; double b; }; static_assert(offsetof(Pair, b) == 8, "");'
    assert compiled(including("cuda/std/cstddef", "cstddef") + pair).log == ""


def test_the_constants_are_those_of_ieee_754():
    single, double = np.finfo("f4"), np.finfo("f8")
    expected = {"INFINITY": np.inf, "-HUGE_VAL": -np.inf, "NAN": np.nan}
    for prefix, facts in {"FLT": single, "DBL": double}.items():
        expected |= {
            f"{prefix}_MAX": facts.max,
            f"{prefix}_MIN": facts.smallest_normal,
            f"{prefix}_TRUE_MIN": facts.smallest_subnormal,
            f"{prefix}_EPSILON": facts.eps,
            f"{prefix}_DIG": facts.precision,
            f"{prefix}_MAX_EXP": facts.maxexp,
            f"{prefix}_MIN_EXP": facts.minexp + 1,
        }
    expected |= {"M_PI": np.pi, "M_PI_2": np.pi / 2, "M_PI_4": np.pi / 4, "M_1_PI": 1 / np.pi}
    expected |= {"M_2_PI": 2 / np.pi, "M_2_SQRTPI": 2 / np.sqrt(np.pi), "M_E": np.e}
    expected |= {"M_LN2": np.log(2), "M_LN10": np.log(10), "M_SQRT2": np.sqrt(2)}
    expected |= {"M_LOG2E": np.log2(np.e), "M_LOG10E": np.log10(np.e), "M_SQRT1_2": np.sqrt(0.5)}
    source = "".join(f"__device__ double v{n} = {name};\n" for n, name in enumerate(expected))
    code = compiled(including("math.h", "float.h") + source, "ptx").code.decode()
    found = dict(re.findall(r" v(\d+) = 0d(\w{16});", code))
    for number, (name, value) in enumerate(expected.items()):
        assert found[str(number)] == struct.pack(">d", value).hex().upper(), name


def test_assert_follows_ndebug():
    source = including("assert.h") + "__global__ void k(int *p) { assert(p); }"
    assert b"__assertfail" in compiled(source, "ptx").code
    assert b"__assertfail" not in compiled(f"#define NDEBUG\n{source}", "ptx").code
    bare = source.partition("\n")[2]
    assert b"__assertfail" not in compiled(bare, "ptx", defines={"NDEBUG": None}).code


def test_cuda_h_gives_its_types():
    code = compiled(including("cuda.h") + 'extern "C" __global__ void k(CUdeviceptr, CUresult) {}')
    assert list(map(str, code._live().types["k"])) == ["unsigned long long", "cudaError_enum"]


@pytest.mark.parametrize("way", ["folder", "given"])
def test_a_users_own_header_wins(tmp_path, way):
    own = "typedef float uint32_t;"
    (tmp_path / "stdint.h").write_text(own)
    source = including("stdint.h") + "__global__ void k(uint32_t) {}"
    program = cudaffi.Program(source, headers={"stdint.h": own} if way == "given" else None)
    code = program.compile(arch=ARCH, options=[f"-I{tmp_path}"] * (way == "folder"))
    assert list(code._live().signatures) == ["_Z1kf"]


@pytest.mark.parametrize(
    "includes", [("", ""), (including("cstdint"), ""), ("", including("cstdint"))]
)
def test_a_users_own_typedefs_and_functions_win(includes):
    before, after = includes
    source = f"""{before}
        typedef unsigned long uint64_t; typedef char int8_t; typedef unsigned uint32_t;
        {after}#include <string.h>
        __device__ int strlen(const char *) {{ return 12345; }}
        extern "C" __global__ void k(uint64_t *out, int8_t *text) {{ *out = strlen(text); }}
    """
    code = compiled(source, "ptx")
    assert list(map(str, code._live().types["k"])) == ["unsigned long *", "char *"]
    assert b"12345" in code.code


def test_a_source_that_counts_on_a_header_being_absent_still_compiles():
    source = "#if __has_include(<stdio.h>)\n__device__ FILE *log;\n#endif\n__global__ void k() {}"
    assert compiled(source).kernels == ("k",)


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("uint32_t a = INFINITY", "uint32_t needs #include <stdint.h>."),
        ("*x = M_PI * FLT_MAX", "FLT_MAX needs #include <float.h>. M_PI needs #include <math.h>."),
        ("*x = INT_MAX", "INT_MAX needs #include <limits.h>."),
        ("*x = std::sqrt(*x)", "std::sqrt needs #include <cmath>."),
        ("*x = std::is_same_v<int, int>", "std::is_same_v needs #include <type_traits>."),
        ("*x = uint(*x)", "uint needs #include <stdlib.h>."),
        ("*x = std::max(*x, 0.0f)", "min and max without std::"),
        ("*x = CUDART_PI_F", "CUDART_PI_F needs #include <math_constants.h>."),
        ("cuComplex z", "cuComplex needs #include <cuComplex.h>."),
        ('*x = strlen("")', "strlen needs #include <string.h>."),
    ],
)
def test_a_standard_name_without_its_header_says_what_to_include(statement, message):
    assert message in cure(f"__global__ void k(float *x) {{ {statement}; }}")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("__global__ void k(uint8_t *x) { *x = 1; }", "uint8_t needs #include <stdint.h>."),
        ("__global__ void k(half *x) {}", "half needs #include <cuda_fp16.h>."),
        (including("iostream"), 'compiler="nvcc"'),
        ("int main() { return 0; }", 'compiler="nvcc"'),
        ("float half_of(float x) { return x / 2; }", "marked __device__"),
        ("__global__\N{NO-BREAK SPACE}void k() {}", "no-break spaces"),
        (including("tuple"), "<cuda/std/tuple>"),
        (including("thrust/device_vector.h"), 'compiler="nvcc"'),
        (including("mine.cuh"), "-I/path/to/include"),
    ],
)
def test_what_nvrtc_cannot_compile_has_its_cure(source, message):
    assert message in cure(source)


def test_an_integer_exponent_compiles_or_has_its_cure(toolkit):
    source = "__global__ void k(float *x, int n) { *x = pow(*x, n); }"
    if toolkit <= 12010:
        assert "powf(x, 2)" in cure(source)
    assert compiled(source if toolkit >= 12090 else source.replace("pow", "powf")).kernels == ("k",)


def test_a_missing_header_of_nvidias_gives_the_pip_command(toolkit, monkeypatch):
    monkeypatch.setattr(Toolkit, "folders", lambda _: ())
    major, minor = toolkit // 1000, toolkit % 1000 // 10
    suffix = "" if major >= 13 else f"-cu{major}"
    for header, wanted in {
        "cub/block/block_scan.cuh": f"nvidia-cuda-cccl{suffix}=={major}.*",
        "type_traits": f"nvidia-cuda-cccl{suffix}=={major}.*",
        "crt/mma.h": f"nvidia-cuda-{'nvcc' if suffix else 'crt'}{suffix}=={major}.{minor}.*",
        "cuda_fp16.h": f"nvidia-cuda-runtime{suffix}=={major}.{minor}.*",
        "curand_kernel.h": f"cudaffi[curand-cu{major}]",
        "cublas_v2.h": f"cudaffi[cublas-cu{major}]",
        "cufftXt.h": f"cudaffi[cufft-cu{major}]",
        "nvml.h": f"nvidia-nvml-dev{suffix}=={major}.{minor}.*",
    }.items():
        assert f'pip install "{wanted}"' in cure(including(header))
    assert "pip install nvidia-cutlass" in cure(including("cute/tensor.hpp"))


@pytest.mark.parametrize("version", ["12.9", "13.0"])
def test_each_header_that_we_bind_comes_with_a_wheel_or_an_extra_that_exists(version):
    root = Path(__file__).parents[2]
    known = set(tomllib.loads((root / "headers/sources.toml").read_text("utf-8"))[version])
    project = tomllib.loads((root / "pyproject.toml").read_text("utf-8"))["project"]
    known |= {f"cudaffi[{extra}]" for extra in project["optional-dependencies"]}
    compiler = Toolkit("", *map(int, version.split(".")))
    for header in (each for name in LIBRARIES for each in catalog(name).library["headers"]):
        assert re.search(r'"([^="]+)', wheels.command_for(header, compiler))[1] in known, header


@pytest.mark.slow
@pytest.mark.parametrize("header", ["cub/cub.cuh", "cub/device/device_reduce.cuh"])
def test_cubs_device_wide_headers_compile_or_have_their_cure(toolkit, header):
    try:
        assert compiled(including(header) + "__global__ void k() {}", options=["-w"]).kernels
    except cudaffi.CompileError as error:
        expected = "cannot compile CUB" if toolkit < 12000 else "device-wide algorithms are host"
        assert expected in str(error)  # noqa: PT017


def test_only_cutlass_gets_default_device_and_other_code_is_told_the_option(tmp_path):
    (tmp_path / "cutlass").mkdir()
    for name in ("cutlass/twice.h", "twice.h"):
        (tmp_path / name).write_text("inline int twice(int x) { return 2 * x; }")
    kernel, options = "__global__ void k(int *x) { *x = twice(*x); }", [f"-I{tmp_path}"]
    assert compiled(including("cutlass/twice.h") + kernel, options=options).kernels == ("k",)
    with pytest.raises(cudaffi.CompileError, match=re.escape('options=["-default-device"]')):
        compiled(including("twice.h") + kernel, options=options)


def test_a_cutlass_that_clashes_with_a_newer_cccl_has_its_cure(tmp_path, toolkit):
    if toolkit < 13000:
        pytest.skip("the CCCL of CUDA 11 and 12 does not clash")
    for header, parameter in ("cuda/sizes.h", "class T"), ("cute/tuple.hpp", "class... T"):
        (tmp_path / header).parent.mkdir()
        (tmp_path / header).write_text(f"template <{parameter}> struct tuple_size;\n")
    source = including("cuda/sizes.h") + including("cute/tuple.hpp")
    with pytest.raises(cudaffi.CompileError, match=re.escape('"nvidia-cuda-cccl==13.1.*"')):
        compiled(source, options=[f"-I{tmp_path}"])


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
def test_wgmma_names_its_architecture(arch):
    program = cudaffi.Program('__global__ void k() { asm volatile("wgmma.fence.sync.aligned;"); }')
    with pytest.raises(cudaffi.CompileError, match='needs arch="sm_90a"'):
        program.compile(arch=arch)


def test_an_architecture_that_nvrtc_lacks_names_the_cuda_that_has_it(toolkit):
    cures = {"sm_199": "does not know sm_199.*newer CUDA"}
    cures |= {"sm_35": r"CUDA 12 dropped sm_35.*cudaffi\[cu11\]"} if toolkit >= 12000 else {}
    cures |= {"sm_70": r"CUDA 13 dropped sm_70.*cudaffi\[cu12\]"} if toolkit >= 13000 else {}
    for arch, message in cures.items():
        with pytest.raises(cudaffi.CompileError, match=message):
            cudaffi.Program("__global__ void k() {}").compile(arch=arch)


@pytest.mark.parametrize(
    "compiler",
    [
        "nvrtc",
        pytest.param(
            "nvcc",
            marks=[
                pytest.mark.slow,
                pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc"),
            ],
        ),
    ],
)
def test_a_header_in_the_current_folder_comes_after_those_that_were_named(
    tmp_path, monkeypatch, compiler
):
    monkeypatch.chdir(tmp_path)
    Path("named").mkdir()
    Path("n.h").write_text("#define N 77700", encoding="utf-8-sig")
    Path("only_here.h").write_text("#define M 0")
    Path("named/n.h").write_text("#define N 77701")
    Path("k.cu").write_text('#include "n.h"\n__device__ int n = N;')
    ending = '\n#include "only_here.h"\n__device__ int n = N + M;'

    def number(source, options=("-Inamed",), **headers):
        program = cudaffi.Program(
            source, headers={f"{name}.h": text for name, text in headers.items()}
        )
        code = program.compile("ptx", arch=ARCH, options=options, compiler=compiler).code
        return int(re.search(rb" n = 7770(\d)", code)[1])

    assert number('#include "n.h"' + ending) == 1
    assert number('#define NAME "n.h"\n#include NAME' + ending) == 1
    assert number('#include "given.h"' + ending, given='#include "n.h"') == 1
    assert number('#include "n.h"' + ending, n="#define N 77702") == 2
    assert number(tmp_path / "k.cu", n="#define N 77702") == 2
    assert number(tmp_path / "k.cu") == number('#include "n.h"' + ending, options=()) == 0
    Path("only_here.h").write_text("#define M 4")
    assert number('#include "n.h"' + ending) == 5
    with pytest.raises(cudaffi.CompileError, match=r"\ngiven.h\(2\): error"):
        number('#include "given.h"', given='#include "n.h"\n__device__ int x = absent;')


def lay_out(root, *paths, release=None):
    """Makes empty files and folders. With `release`, the first is a toolkit's include folder."""
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).mkdir(exist_ok=True) if path.endswith("/") else (root / path).touch()
    if release:
        (root / paths[0] / "cuda_runtime_api.h").write_text(f"#define CUDART_VERSION  {release}\n")


def found(root, compiler, major):
    folders = Toolkit(str(root / compiler), major, 1).folders()
    return [folder.relative_to(root).as_posix() for folder in folders]


@pytest.mark.usefixtures("alone")
@pytest.mark.parametrize(
    ("headers", "compiler"),
    [
        ("cuda/targets/x86_64-linux/include/", "cuda/targets/x86_64-linux/lib/libnvrtc.so.12"),
        ("old conda/include/", "old conda/lib/libnvrtc.so.12"),
        ("usr/include/", "usr/lib/x86_64-linux-gnu/libnvrtc.so.12"),
    ],
    ids=["toolkit or conda", "old conda", "Debian"],
)
def test_headers_are_found_beside_the_compiler(tmp_path, monkeypatch, headers, compiler):
    monkeypatch.setattr(sys, "path", [])
    lay_out(tmp_path, headers, compiler, release=12010)
    assert found(tmp_path, compiler, 12) == [headers.rstrip("/")]
    assert found(tmp_path, compiler, 13) == []


@pytest.mark.usefixtures("alone")
def test_an_nvcc_behind_a_wrapper_script_prefers_its_toolkits_headers_to_a_wheels(
    tmp_path, monkeypatch
):
    lay_out(tmp_path, "local/bin/nvcc", "site/nvidia/cu13/include/")
    lay_out(tmp_path, "home/include/", release=13010)
    monkeypatch.setattr(sys, "path", [str(tmp_path / "site")])
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "home"))
    assert found(tmp_path, "local/bin/nvcc", 13) == ["home/include", "site/nvidia/cu13/include"]


@pytest.mark.usefixtures("alone")
def test_headers_that_pytorchs_wheels_lack_come_from_any_toolkit_of_that_major(
    tmp_path, monkeypatch
):
    compiler = "torch/nvidia/cuda_nvrtc/lib/libnvrtc.so.12"
    wheels = [f"torch/nvidia/{name}/include/" for name in ("cuda_runtime", "curand", "cu13")]
    lay_out(tmp_path, compiler, *wheels)
    lay_out(tmp_path, "mine/nvidia/cuda_cccl/include/", "mine/nvidia_cuda_cccl_cu12-1.dist-info/")
    lay_out(tmp_path, "mine/nvidia/cuda_nvcc/include/", "mine/nvidia_cuda_nvcc_cu11-1.dist-info/")
    lay_out(tmp_path, "mine/nvidia/cublas/include/", "mine/nvidia_cublas_cu12-1.dist-info/")
    lay_out(tmp_path, "mine/nvidia/nccl/include/", "mine/nvidia_nccl_cu13-1.dist-info/")
    lay_out(tmp_path, "conda/include/", "conda/include/cccl/", release=13000)
    lay_out(tmp_path, "home/include/", release=12040)
    monkeypatch.setattr(sys, "path", [str(tmp_path / "mine"), str(tmp_path / "torch")])
    monkeypatch.setenv("CONDA_PREFIX", str(tmp_path / "conda"))
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "home"))
    assert found(tmp_path, compiler, 12) == [
        "torch/nvidia/cuda_runtime/include",
        "torch/nvidia/curand/include",
        "mine/nvidia/cuda_cccl/include",
        "mine/nvidia/cublas/include",
        "home/include",
    ]
    assert found(tmp_path, "torch/nvidia/cu13/lib/libnvrtc.so.13", 13) == [
        "torch/nvidia/cu13/include",
        "mine/nvidia/nccl/include",
        "conda/include",
        "conda/include/cccl",
    ]


@pytest.mark.slow
def test_the_c_librarys_headers_beside_debians_do_no_harm(monkeypatch):
    own = with_nvrtc.Nvrtc().toolkit.folders()
    monkeypatch.setattr(Toolkit, "folders", lambda _: (Path("/usr/include"), *own))
    assert compiled(including(*STANDARD, "cooperative_groups.h") + USES).log == ""


REDUCE = """// A comment.
#include <cub/block/block_reduce.cuh>
#define THREADS %d
extern "C" __global__ void total(float *x) {
    typedef cub::BlockReduce<float, THREADS> Reduce;
    __shared__ Reduce::TempStorage storage;
    *x = Reduce(storage).Sum(x[threadIdx.x]);
}
"""


@pytest.mark.slow
def test_cub_compiles_from_cuda_12_on(toolkit):
    if toolkit < 12000:
        assert "NVRTC 11 cannot compile CUB" in cure(REDUCE % 64)
    else:
        assert compiled(REDUCE % 64).kernels == ("total",)


@pytest.fixture
def precompiling(toolkit, monkeypatch):
    """What each of NVRTC's runs does about precompiled headers."""
    if toolkit < 12080:
        pytest.skip("precompiled headers came with CUDA 12.8")
    runs, real = [], with_nvrtc._run

    def run(job, probe):
        program = real(job, probe)
        assert cudaffi.nvrtc.nvrtcGetProgramLog(program) == ""
        runs.append("".join(re.findall(r"--(create|use)-pch", " ".join(job.options))))
        return program

    monkeypatch.setattr(with_nvrtc, "_run", run)
    monkeypatch.setattr(precompiled, "_last_was_used", True)
    return runs


def test_a_precompiled_header_is_used_again_but_never_a_stale_one(tmp_path, precompiling):
    (tmp_path / "cutlass").mkdir()
    source = including("cutlass/n.h") + "#define M %d\n__global__ void k(int *p) { *p = N + M; }"
    for in_header, in_source in itertools.product((11000, 33000), (111, 222, 333)):
        (tmp_path / "cutlass" / "n.h").write_text(f"#define N {in_header}\n")
        code = compiled(source % in_source, "ptx", options=[f"-I{tmp_path}"])
        assert b"%d" % (in_header + in_source) in code.code
    assert precompiling == ["", "create", "use"] * 2
    with pytest.raises(cudaffi.CompileError, match=r"program.cu\(3\): error.*\n.*oops"):
        compiled(source.replace("N + M", "oops") % 1, "ptx", options=[f"-I{tmp_path}"])


def test_headers_are_not_precompiled_where_that_does_not_pay(tmp_path, precompiling):
    (tmp_path / "cub").mkdir()
    (tmp_path / "cub" / "n.h").touch()
    compiled(including("stdint.h") + "// unprecompiled")
    for tile in (1, 2, 3):
        compiled(including("cub/n.h"), options=[f"-I{tmp_path}"], defines={"TILE": tile})
    assert precompiling == ["", "create", "", ""]


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("/* a\nb */\n#include <a> /* c\nd */\n#define X\nint x;\n#include <b>", 4),
        ("#if A\n#include <a>\n#endif\n#if B\n#include <b>\nint x;\n#endif", 3),
        ("#define A \\\n int x;\n#include <a>", 3),
        ("#line 7\n#include <a>", 0),
    ],
)
def test_only_the_leading_includes_are_precompiled(text, count):
    assert precompiled._leading_lines(text.split("\n")) == count
