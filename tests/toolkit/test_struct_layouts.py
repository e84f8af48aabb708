"""The layouts of kernels' structs, as the compiler reports them, and what matches them."""

import ctypes
import os
import pickle
import random
import re

import ml_dtypes
import numpy as np
import pytest

import cudaffi
from cudaffi.core.compiling import dwarf, hollow, with_nvrtc
from cudaffi.core.kernels import layouts, matching, records

pytestmark = [pytest.mark.toolkit, pytest.mark.usefixtures("toolkit")]
ARCH = "sm_80"
EVERYTHING = """
struct Base { short s; };
enum class Colour : unsigned char { red };
template <class T> class Pair { T first, second; };
namespace sim {
struct alignas(32) All : Base {
    double mass; float2 v; float m[2][3]; union { int a; float b; }; unsigned low : 3, high : 5;
    const All *next; const float *x; Colour colour; Pair<char> pair;
#ifdef __CUDACC_DEBUG__
    int only_for_debugging;
#endif
};
}
struct Incomplete;
extern "C" __global__ void k(const sim::All *unused, Incomplete *, Base base, int) {}
"""
MEMBERS = [
    ("", 0, "Base", None),
    ("mass", 8, "double", None),
    ("v", 16, "float2", None),
    ("m", 24, "float[2][3]", None),
    ("", 48, "union", None),
    ("low", 52, "unsigned int", (0, 3)),
    ("high", 52, "unsigned int", (3, 5)),
    ("next", 56, "const All *", None),
    ("x", 64, "const float *", None),
    ("colour", 72, "Colour", None),
    ("pair", 73, "Pair<char>", None),
]
STRUCTS = {
    "Body": "int id; double mass;",
    "Tail": "double mass; int id;",
    "Moving": "float mass; float2 v;",
    "Point": "float x, y, z;",
    "Complex": "private: float re, im;",
    "Tile": "Point corners[100];",
    "Weights": "__half scale; __nv_bfloat16 bias;",
    "Either": "int kind; union { int whole; float real; };",
    "Span": "float *data; unsigned long long size;",
    "Padded": "int id; float pad0; char name[8];",
    "Flags": "unsigned a : 1, b : 7;",
    "Numbered": "float f1, f2;",
}


def aligned(*fields):
    return np.dtype(list(fields), align=True)


def structure(*fields, **settings):
    return type("Given", (ctypes.Structure,), {**settings, "_fields_": fields})()


def struct_of(code, kernel="k", position=0):
    image = code._live()
    return layouts.subject_of(image.types[image.symbol(kernel)][position])


def members(struct):
    return [
        (
            name,
            offset,
            "union" if getattr(own, "is_union", 0) else str(own).replace("sim::", ""),
            bits,
        )
        for name, offset, own, bits in struct.members
    ]


@pytest.fixture
def passes(monkeypatch):
    """The options of each of NVRTC's runs."""
    monkeypatch.setenv("CUDAFFI_CACHE_MB", "0")
    runs, real = [], with_nvrtc._run
    monkeypatch.setattr(
        with_nvrtc, "_run", lambda job, probe: runs.append(job.options) or real(job, probe)
    )
    return runs


@pytest.fixture(scope="module")
def wanted(toolkit):
    source = "#include <cuda_fp16.h>\n#include <cuda_bf16.h>\n" + "".join(
        f'struct {name} {{ {body} }}; extern "C" __global__ void k{name}({name} *) {{}}\n'
        for name, body in STRUCTS.items()
    )
    code = cudaffi.Program(source).compile(arch=ARCH)
    return {name: struct_of(code, f"k{name}") for name in STRUCTS}


@pytest.mark.parametrize("options", [[], ["-lineinfo", "-w"], ["-rdc=true"]], ids=str)
def test_members_have_their_names_offsets_and_types(passes, options):
    code = cudaffi.Program(EVERYTHING).compile(arch=ARCH, options=options)
    struct = struct_of(code)
    assert (str(struct), struct.size, struct.alignment) == ("const sim::All", 96, 32)
    assert members(struct) == MEMBERS
    assert members(struct.members[-1].type) == [
        ("first", 0, "char", None),
        ("second", 1, "char", None),
    ]
    assert not isinstance(struct_of(code, position=1), layouts.Struct)
    assert members(struct_of(code, position=2)) == [("s", 0, "short", None)]
    assert (len(passes), b"cudaffi" in code.code, "-G" in passes[0]) == (2, False, False)


def test_a_debug_build_has_its_own_layout():
    code = cudaffi.Program(EVERYTHING).compile(arch=ARCH, options=["-G"])
    assert struct_of(code).members[-1].name == "only_for_debugging"


@pytest.mark.parametrize("target", ["cubin", "ptx", "ltoir"])
def test_layouts_survive_the_cache_linking_and_pickles(toolkit, monkeypatch, target):
    if target == "ltoir" and toolkit < 12000:
        pytest.skip("CUDA 11 has no LTO-IR")
    options = ["-rdc=true"]
    for _ in range(2):
        code = cudaffi.Program(EVERYTHING).compile(target, arch=ARCH, options=options)
        linked = cudaffi.Linker(code).link(arch=ARCH) if toolkit >= 12000 else code
        assert members(struct_of(pickle.loads(pickle.dumps(linked)))) == MEMBERS
        monkeypatch.setattr(with_nvrtc, "_run", None)


def test_a_kernel_without_structs_takes_one_pass(passes):
    source = """#include <cuda_fp16.h>
        struct Inner { int a; }; enum Mode { fast };
        extern "C" __global__ void k(float4 *x, __half h, dim3 size, Mode) { x->x = Inner().a; }
    """
    cudaffi.Program(source).compile(arch=ARCH)
    assert len(passes) == 1


def test_the_layout_of_a_private_struct_comes_from_the_whole_source():
    source = """
        class Outer { struct Hidden { char c; int n; }; public: typedef Hidden Shown; };
        __global__ void k(Outer::Shown *p) { p->n = 1; }
    """
    code = cudaffi.Program(source).compile(arch=ARCH)
    assert members(struct_of(code)) == [("c", 0, "char", None), ("n", 4, "int", None)]


def test_a_body_is_compiled_once_if_a_struct_without_a_name_is_taken_by_value(monkeypatch):
    monkeypatch.setenv("CUDAFFI_CACHE_MB", "0")
    sources, real = [], with_nvrtc._run
    monkeypatch.setattr(
        with_nvrtc, "_run", lambda job, probe: sources.append(job.source) or real(job, probe)
    )
    source = f"""template <int...> struct Gemm {{ struct Params {{ char c; int *n; }}; }};
        typedef Gemm<{", ".join(map(str, range(1000, 1500)))}>::Params Params;
        __global__ void k(Params p) {{ *p.n = 1; }}"""
    code = cudaffi.Program(source).compile(arch=ARCH)
    assert members(struct_of(code)) == [("c", 0, "char", None), ("n", 8, "int *", None)]
    assert sum("*p.n = 1" in each for each in sources) == 1


def test_a_kernel_in_the_namespace_of_cutlass_has_its_layouts():
    source = "struct S { char c; int n; }; namespace cutlass { __global__ void k(S) {} }"
    code = cudaffi.Program(source).compile(arch=ARCH)
    assert members(struct_of(code)) == [("c", 0, "char", None), ("n", 4, "int", None)]


def test_the_pass_for_layouts_has_no_kernels_bodies_but_their_directives():
    source = """__global__ void declared();
        #define MAKE(k) __global__ void k() { if (1) { gone(); } }
        __global__ void __launch_bounds__(S{}.n) k() { gone("}", '}');
        #pragma pack(1)
        }
        __device__ void f() { kept(); }"""
    assert (
        hollow.text_of(source).split()
        == (
            "__global__ void declared(); #define MAKE(k) __global__ void k() {} __global__ void "
            "__launch_bounds__(S{}.n) k() { #pragma pack(1) } __device__ void f() { kept(); }"
        ).split()
    )


@pytest.mark.parametrize(
    ("name", "dtype", "problem"),
    [
        ("Body", aligned(("id", "i4"), ("mass", "f8")), None),
        ("Body", aligned(("key", "i4"), ("spare", "f4"), ("weight", "f8")), None),
        ("Body", "u1", None),
        ("Body", "V16", None),
        ("Body", "V12", "the size is 16 bytes, not 12"),
        ("Body", [("id", "i4"), ("mass", "f8")], "the size is 16 bytes, not 12"),
        ("Body", "i8,f8", "`id` is int32 at byte 0, not int64"),
        ("Body", aligned(("id", "u4"), ("mass", "f8")), "`id` is int32 at byte 0, not uint32"),
        ("Body", aligned(("id", "i4"), ("mass", ">f8")), "not big-endian float64"),
        ("Body", {"names": ["id"], "formats": ["i4"], "itemsize": 16}, "byte 8, not padding"),
        ("Tail", "f8,i4", "the size is 16 bytes, not 12"),
        ("Moving", aligned(("mass", "f4"), ("v", "f4", 2)), "the size is 16 bytes, not 12"),
        ("Moving", [("mass", "f4"), ("v", "f4", 2), ("", "f4")], "`v` is at byte 8, not 4"),
        ("Moving", aligned(("mass", "f4"), ("", "V4"), ("v", "c8")), None),
        ("Point", "f4", None),
        ("Point", [("xyz", "f4", 3)], None),
        ("Point", "f8", "`x` is float32 at byte 0, not float64"),
        ("Point", [("z", "f4"), ("y", "f4"), ("x", "f4")], "`z` is at byte 8, not 0"),
        ("Complex", "c8", None),
        ("Complex", "c16", "is float32 at byte 0, not float64"),
        ("Tile", [("x", "f4"), ("y", "f4"), ("z", "f4")], None),
        ("Tile", [("corners", [("y", "f4"), ("x", "f4"), ("z", "f4")], 100)], "`corners.y` is at"),
        ("Tile", [("most", "f4", 299), ("last", "i4")], r"`corners\[99\].z` is float32"),
        ("Weights", [("scale", "f2"), ("bias", ml_dtypes.bfloat16)], None),
        ("Weights", "u2,u2", None),
        ("Weights", "f2", "`bias` is bfloat16 at byte 2, not float16"),
        ("Either", "i4,f4", None),
        ("Either", "i4,i4", None),
        ("Either", "i4,f2,f2", "`whole` is int32 at byte 4"),
        ("Span", "u8", None),
        ("Span", "f8,u8", "`data` is a pointer"),
        ("Padded", {"names": ["id", "name"], "formats": ["i4", "S8"], "offsets": [0, 8]}, None),
        ("Flags", "u4", None),
        ("Flags", "f4", "`a` is a bit field"),
        ("Numbered", "f4,f4", None),
    ],
    ids=str,
)
def test_an_arrays_dtype_is_checked_against_the_structs_layout(wanted, name, dtype, problem):
    found = matching.difference(wanted[name], records.of_dtype(np.dtype(dtype)), is_array=True)
    assert found is None if problem is None else re.search(problem, found)


def test_ctypes_values_are_checked_against_the_structs_layout(wanted):
    def problem(name, value):
        return matching.difference(wanted[name], records.of_value(value), is_array=False)

    body = ("id", ctypes.c_int), ("mass", ctypes.c_double)
    assert problem("Body", structure(*body)) is None
    assert (
        problem("Body", structure(*body, _pack_=4, _layout_="ms")) == "the size is 16 bytes, not 12"
    )
    assert problem("Tail", structure(*body)) == "`id` is at byte 8, not 0"
    pointer = ("data", ctypes.POINTER(ctypes.c_float))
    assert problem("Span", structure(pointer, ("size", ctypes.c_size_t))) is None
    assert problem("Flags", structure(("a", ctypes.c_uint, 1), ("b", ctypes.c_uint, 7))) is None
    assert problem("Point", (ctypes.c_float * 3)()) is None
    assert "not int32" in problem("Point", (ctypes.c_int * 3)())


def described(source):
    return cudaffi.Program(source).compile("ptx", arch=ARCH, options=["-G"]).code


def test_damaged_debugging_information_gives_usable_types_or_none():
    lines = described(EVERYTHING.replace("int) {}", "int) { *(int *)unused->x = base.s; }")).split(
        b"\n"
    )
    first = next(index for index, line in enumerate(lines) if b".debug_abbrev" in line)
    outcomes = set()
    for seed in range(300 * int(os.environ.get("CUDAFFI_FUZZ", "1"))):
        generator, mutant = random.Random(seed), list(lines)
        for _ in range(generator.choice((1, 1, 2, 8))):
            at, number = (
                generator.randrange(first, len(lines)),
                generator.randrange(generator.choice((40, 300, 1200))),
            )
            changed = re.sub(rb" \d+", b" %d" % number, lines[at])
            mutant[at] = generator.choice((changed, changed, changed, b"", generator.choice(lines)))
        told = dwarf.parameters(b"\n".join(mutant), ["k"]).get("k", ())
        outcomes.add(len(told))
        for each in (layouts.subject_of(layouts.restore(stored)) for stored in told):
            problem = matching.difference(each, records.of_dtype(np.dtype("f4")), is_array=True)
            assert problem is None or "byte" in problem
    assert {0, 4} <= outcomes


@pytest.mark.parametrize(
    ("step", "count"), [("a", dwarf.DEEPEST), ("a, b", 16)], ids=["deep", "wide"]
)
def test_a_struct_beyond_the_limits_is_reported(step, count):
    nested = "".join(f"struct S{n + 1} {{ S{n} {step}; }};" for n in range(count))
    kernel = f"__global__ void k(S{count} **p, S{count} *q) {{ *p = q + 1; }}"
    with pytest.warns(cudaffi.CompileWarning, match="the types of k, so only"):
        cudaffi.Program(f"struct S0 {{ char c; }}; {nested} {kernel}").compile(arch=ARCH)
