"""Kernels and variables know their C++ types, with real compilers and no driver."""

import pickle

import pytest
from support import kernels
from support.system import IS_WINDOWS

import cudaffi
from cudaffi.core.compiling import with_nvrtc

pytestmark = [pytest.mark.toolkit, pytest.mark.usefixtures("toolkit")]
ARCH = "sm_80"
ORDINARY = r"""
#include <cuda_fp16.h>
#define EXPORT extern "C" __global__
struct Pair { int a; double b; };
namespace sim {
    __constant__ float weights[4][3];
    namespace { __device__ short hidden; }
    extern "C" __global__ void inner(short *out) { *out = hidden++; }
}
__device__ int count, *ends[2] = {0, &count};
__managed__ Pair pairs[2];
__device__ float square(float x) { return x * x; }
extern "C" __global__ void __launch_bounds__(128)
square(const float *__restrict__ x, float4 v, volatile int *const *p, float (*rows)[3], __half h) {}
#if 0
extern "C" __global__ void gone(int) {}
__device__ int gone_too;
#endif
// extern "C" __global__ void commented(int) {
extern "C" { __global__ void in_block(unsigned, size_t, bool, char, Pair, void (*)(int)) {} }
EXPORT void exported() {}
__global__ void twice(int *) {}
__global__ void twice(float *, float *) {}
template <class T> struct Wider { typedef double type; };
template <class T> __global__ void widen(typename Wider<T>::type *) {}
template <class T, int N, class... A> __global__ void many(T (*)[N], const A *...) {}
template __global__ void many<char, 2, int, Pair>(char (*)[2], const int *, const Pair *);
"""
SIZE_T = "unsigned long long" if IS_WINDOWS else "unsigned long"
KERNELS = {
    "inner": ["short *"],
    "square": ["const float *", "float4", "volatile int *const *", "float (*)[3]", "__half"],
    "in_block": ["unsigned int", SIZE_T, "bool", "char", "Pair", "void (*)(int)"],
    "exported": [],
    "twice(int *)": ["int *"],
    "twice(float *, float *)": ["float *", "float *"],
    "widen<float>": ["double *"],
    "many<char, 2, int, Pair>": ["char (*)[2]", "const int *", "const Pair *"],
}
VARIABLES = {
    "sim::weights": "float[4][3]",
    "sim::hidden": "short",
    "count": "int",
    "ends": "int *[2]",
    "pairs": "Pair[2]",
}
BY_MACROS = """
#define ADD(T) __device__ T sum_##T[2]; extern "C" __global__ void add_##T(const T *x, T by) {}
ADD(float)
namespace deep { namespace down { ADD(int) } }
"""


@pytest.fixture
def passes(monkeypatch):
    """Counts NVRTC's runs."""
    monkeypatch.setenv("CUDAFFI_CACHE_MB", "0")
    calls, real = [], with_nvrtc._run
    monkeypatch.setattr(with_nvrtc, "_run", lambda *given: calls.append(1) or real(*given))
    return calls


def types(code):
    image = code._live()
    return {
        label: list(map(str, image.types[symbol])) if symbol in image.types else None
        for symbol, label in image.labels(image.signatures).items()
    }


def variables(code):
    image = code._live()
    return {label: str(image.type_of(s)) for s, label in image.labels(image.variables).items()}


def test_ordinary_source_tells_its_types_in_one_pass_and_its_structs_in_another(passes):
    code = cudaffi.Program(ORDINARY).compile("ptx", arch=ARCH, names=["widen<float>"])
    assert (types(code), variables(code), len(passes)) == (KERNELS, VARIABLES, 2)
    assert b"cudaffi" not in code.code


def test_types_survive_the_cache_and_pickling():
    for _ in range(2):
        code = cudaffi.Program(ORDINARY).compile(arch=ARCH, names=["widen<float>"])
        code = pickle.loads(pickle.dumps(code))
        assert (types(code), variables(code)) == (KERNELS, VARIABLES)


def test_what_macros_make_takes_a_second_pass(passes):
    code = cudaffi.Program(BY_MACROS).compile(arch=ARCH)
    assert types(code) == {
        "add_float": ["const float *", "float"],
        "add_int": ["const int *", "int"],
    }
    assert variables(code) == {"sum_float": "float[2]", "deep::down::sum_int": "int[2]"}
    assert len(passes) == 2


def test_kernels_in_headers_take_one_pass(tmp_path, passes):
    (tmp_path / "a.h").write_text('extern "C" __global__ void a(long) {}')
    (tmp_path / "k.cu").write_text('#include "a.h"\n#include "b.h"')
    given = {"b.h": 'extern "C" __global__ void b(double) {}'}
    code = cudaffi.Program(tmp_path / "k.cu", headers=given).compile(arch=ARCH)
    assert (types(code), len(passes)) == ({"a": ["long"], "b": ["double"]}, 1)


@pytest.mark.parametrize("target", ["cubin", "ptx", "ltoir"])
def test_types_survive_linking(toolkit, target):
    if toolkit < 12000:
        pytest.skip("CUDA 11 has no nvJitLink")
    units = [
        cudaffi.Program(source).compile(target, arch=ARCH, options=["-rdc=true"])
        for source in (kernels.CALLER, kernels.CALLEE + BY_MACROS)
    ]
    linked = cudaffi.Linker(*units).link(arch=ARCH)
    assert (types(linked)["call"], types(linked)["add_int"]) == (["int *"], ["const int *", "int"])
    assert variables(linked)["sum_float"] == "float[2]"


@pytest.mark.parametrize(
    ("ending", "expected"),
    [
        ("// the last line is continued \\", ["int *"]),
        ("#define T 1\n#define type 2\n#define probe 3", ["int *"]),
        ("#if 0\nnamespace { __device__ int absent; }\n#endif", ["int *"]),
        ("#define template struct", ["int *"]),
    ],
)
def test_asking_for_types_never_changes_what_compiles(ending, expected):
    source = f'extern "C" __global__ void k(int *) {{}}\n{ending}\n'
    assert types(cudaffi.Program(source).compile(arch=ARCH, names=["k"])) == {"k": expected}


def test_code_in_the_oldest_dialect_still_compiles(toolkit):
    source = 'extern "C" __global__ void k(int *nullptr) {}'
    options = ["-std=c++03", "-w"] if toolkit >= 12000 else []
    assert types(cudaffi.Program(source).compile(arch=ARCH, options=options)) == {"k": ["int *"]}


def test_types_that_no_name_leads_to_come_from_debugging_information():
    source = """
        #define OPEN namespace hidden {
        OPEN extern "C" __global__ void k(const volatile float (*x)[2], unsigned char) {} }
        template <bool> struct If { typedef double type; };
        template <int N> __global__ void guarded(typename If<(N > 1)>::type *) {}
        template __global__ void guarded<2>(double *);
    """
    assert types(cudaffi.Program(source).compile(arch=ARCH)) == {
        "k": ["const volatile float (*)[2]", "unsigned char"],
        "guarded<2>": ["double *"],
    }


def test_a_private_constant_does_not_hide_the_types_of_kernels_and_variables():
    private = """
        class Tile { static constexpr int rows = 4; public: static __device__ int get(); };
        __device__ int Tile::get() { return rows; }
    """
    code = cudaffi.Program(private + BY_MACROS).compile(arch=ARCH)
    assert types(code)["add_int"] == ["const int *", "int"]
    assert variables(code)["deep::down::sum_int"] == "int[2]"


def test_a_template_librarys_constants_cost_no_pass_and_are_not_listed(tmp_path, passes):
    (tmp_path / "cute").mkdir()
    (tmp_path / "cute/a.hpp").write_text(
        "#define JOIN(a, b) a##b\nnamespace cute { class A { static constexpr int n = 1; }; }"
    )
    source = '#include <cute/a.hpp>\nextern "C" __global__ void k(float *) {}'
    code = cudaffi.Program(source).compile(arch=ARCH, options=[f"-I{tmp_path}"])
    assert (types(code), variables(code), len(passes)) == ({"k": ["float *"]}, {}, 1)


def test_types_are_never_lost_in_silence(monkeypatch):
    monkeypatch.setattr(with_nvrtc.Nvrtc, "describe", lambda *_: b"")
    source = (
        'struct S { int a; }; extern "C" __global__ void told(int) {} __global__ void lost(S) {}'
    )
    for _ in range(2):
        with pytest.warns(cudaffi.CompileWarning, match="the types of lost, so only"):
            cudaffi.Program(source).compile(arch=ARCH)


def test_errors_speak_of_the_users_lines_alone():
    with pytest.raises(cudaffi.CompileError, match=r'program.cu\(2\): error: .*"x"') as caught:
        cudaffi.Program('extern "C" __global__ void k() {\n x = 1;').compile(arch=ARCH)
    assert "cudaffi" not in caught.value.log


def test_code_from_elsewhere_has_no_types():
    code = cudaffi.Program("__global__ void k(int *) {}").compile("ptx", arch=ARCH)
    assert (types(code), types(cudaffi.ObjectCode(code.code))) == ({"k": ["int *"]}, {"k": None})


def test_cxx_kernels_are_found_by_plain_names_unless_that_is_ambiguous():
    source = """
        namespace a { __global__ void step(int) {} __global__ void only(int) {} }
        namespace b { __global__ void step(int) {} __global__ void twice(char) {} }
        __global__ void twice(int *) {}
        __global__ void twice(float *) {}
        template <class T> __global__ void scale(T) {}
    """
    code = cudaffi.Program(source).compile(arch=ARCH, names=["scale<unsigned>"])
    for name, symbol in {
        "only": "_ZN1a4onlyEi",
        "::b::step": "_ZN1b4stepEi",
        "twice(float*)": "_Z5twicePf",
        "scale": "_Z5scaleIjEvT_",
        "scale<unsigned int>": "_Z5scaleIjEvT_",
        "_Z5twicePi": "_Z5twicePi",
    }.items():
        assert code._live().symbol(name) == symbol
    for name, message in {
        "step": "ambiguous; name one of 'a::step', 'b::step'",
        "twice": r"ambiguous; name one of 'twice\(float \*\)', 'twice\(int \*\)'$",
        "nly": "no kernel 'nly'; the code has a::only, a::step, ",
        "scale<int>": r"names=\['scale<int>'\]",
    }.items():
        with pytest.raises(ValueError, match=message):
            code.kernel(name)


def test_a_kernels_repr_is_its_declaration():
    code = cudaffi.Program("__global__ void scale(const float *x, int n) {}").compile(arch=ARCH)
    assert repr(code.kernel("scale")) == "<Kernel scale(const float *, int)>"
