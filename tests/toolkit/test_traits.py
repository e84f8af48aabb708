"""What is read from PTX about a kernel's textures, surfaces, tensor maps and shared memory."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import kernels

import cudaffi
from cudaffi.core.compiling import ptx_traits
from cudaffi.core.kernels.traits import ANYWHERE, bits_of, of_parameter, of_part
from cudaffi.core.shared import (
    DYNAMIC_SHARED,
    FLOAT_TEXELS,
    INTEGER_TEXELS,
    OTHER_SHAPE,
    STORES_TILES,
    SURFACE_1D,
    TEXTURE_1D,
)

pytestmark = [pytest.mark.toolkit, pytest.mark.usefixtures("toolkit")]
SAMPLED = FLOAT_TEXELS | TEXTURE_1D
STORE = b"cp.reduce.async.bulk.tensor.1d.global.shared::cta.add.bulk_group [%a, {0}], [s];"
WRITE = b"sust.b.1d.b32.trap [%a, {0}], {0};"


def at(index, offset=0, *behind):
    return (index, 0), (offset, 0), *behind


def traits_of(source, **options):
    found = cudaffi.Program(source).compile(**{"arch": "sm_80", **options})._live().traits
    return {name: set(each) for name, each in found.items()}


SHARED_WORDS = [
    b".func ",
    b".entry k()",
    b"(",
    b")",
    b"{",
    b"}",
    b";",
    b" s ",
    b" f ",
    b"/*",
    b"\xff",
]


@settings(derandomize=True, max_examples=500, deadline=None, database=None)
@given(st.lists(st.sampled_from(SHARED_WORDS), max_size=40).map(b"".join))
def test_only_a_kernel_that_names_the_shared_array_needs_dynamic_shared_memory(text):
    found = ptx_traits.traits(b".extern .shared .b8 s[];" + text)
    assert list(found) in ([], ["k"] * (b" s " in text))


PIECES = [
    *b"ld.param.u64 st.param.b64 st.local.v2.u64 mov.b64 add.s64 mad.lo.s64 selp.b64 call".split(),
    *b"shl.b64 %a %b k_param_0 f_param_0 param0 f s -8 8 0x8 [ ] + { } ( ) , ; @%p \xff".split(),
    *b"retval0 func_retval0 st.u64".split(),
    WRITE,
    STORE,
    b"call (retval0), f, (param0);",
    b"call f, (param0);",
]
TEXT = st.lists(st.sampled_from(PIECES), max_size=30).map(b" ".join)


@settings(derandomize=True, max_examples=1000, deadline=None, database=None)
@given(TEXT, TEXT)
def test_no_text_hides_the_use_in_a_function_that_a_kernel_calls(callee, caller):
    code = b".func f() { %s; %s } .entry k() { %s; call f, (param0); }" % (callee, WRITE, caller)
    assert any(bits == SURFACE_1D for bits, _ in ptx_traits.traits(code)["k"])


REGISTERS = st.sampled_from([b"%a", b"%b", b"%c"])
OPERANDS = REGISTERS | st.sampled_from([b"k_param_0", b"k_param_1"])
OPERATIONS = st.sampled_from([b"mov", b"add", b"ld", b"selp", b"not"])


@pytest.mark.parametrize(("use", "bit"), [(STORE, STORES_TILES), (WRITE, SURFACE_1D)])
@settings(derandomize=True, max_examples=1000, deadline=None, database=None)
@given(st.lists(st.tuples(OPERATIONS, REGISTERS, OPERANDS, st.sampled_from([0, 8, 24]))))
def test_no_member_that_reaches_a_use_is_missed(use, bit, instructions):
    """The instructions are run twice, as a loop would run them."""
    forms = {
        b"add": b"add.s64 %(to)s, %(from)s, %(offset)d;",
        b"ld": b"ld.u64 %(to)s, [%(from)s+%(offset)d];",
        b"selp": b"selp.b64 %(to)s, %%c, %(from)s, %%p;",
        b"mov": b"again: @!%%p mov.b64 %(to)s, %(from)s;",
        b"not": b"not.b64 %(to)s, %(from)s;",
    }
    body = b"\n".join(
        forms[name] % {b"to": to, b"from": operand, b"offset": offset}
        for name, to, operand, offset in instructions
    )
    traits = ptx_traits.traits(b".entry k() {%s\n%s}" % (body, use))["k"]
    values = {b"k_param_0": ("address", 0, 0), b"k_param_1": ("address", 1, 0)}
    for name, to, operand, offset in 2 * instructions:
        kind, index, start = values[to] = values.get(operand, ("other", 0, 0))
        if name == b"not" or (name in (b"add", b"ld") and kind != "address"):
            values[to] = "other", 0, 0
        elif name in (b"add", b"ld"):
            values[to] = "address" if name == b"add" else "value", index, start + offset
    kind, index, offset = values.get(b"%a", ("other", 0, 0))
    assert traits
    if kind == ("address" if use == STORE else "value"):
        assert bits_of(of_part(of_parameter(traits, index, 1 << 20), offset, 8)) == bit


@pytest.mark.parametrize(
    "body",
    [
        b"ld.param.u64 %a, [k_param_1];",
        b"mov.b64 %b, k_param_1; st.u64 [stack], %b; ld.u64 %a, [stack];",
    ],
    ids=["behind a pointer", "through memory"],
)
def test_a_map_that_is_not_surely_one_parameter_may_be_any(body):
    assert ptx_traits.traits(b".entry k() { %s\n%s}" % (body, STORE)) == {
        "k": ((STORES_TILES, ANYWHERE),)
    }


def test_a_map_is_followed_to_its_member_through_a_call():
    code = b""".func f(.param .b64 f_param_0) { ld.param.u64 %%a, [f_param_0]; %s }
    .entry k() {
        mov.b64 %%a, k_param_1; cvta.param.u64 %%b, %%a; add.s64 %%c, %%b, 128;
        { .param .b64 param0; st.param.b64 [param0+0], %%c; call.uni f, (param0); }
    }"""
    assert ptx_traits.traits(code % STORE) == {"k": ((STORES_TILES, at(1, 128)),)}


def test_a_routine_that_settles_too_slowly_may_use_any_parameter():
    copies = [b"mov.b64 %%r%d, %%r%d;" % (n, n + 1) for n in range(100)]
    code = b".entry k() { ld.param.u64 %%r100, [k_param_0]; %s mov.b64 %%a, %%r0; %s }"
    for order, place in (copies[::-1], at(0)), (copies, ANYWHERE):
        assert ptx_traits.traits(code % (b"".join(order), WRITE)) == {"k": ((SURFACE_1D, place),)}


def test_a_stored_handle_is_followed_after_63_other_values():
    others = b"".join(b"st.u64 [%%b+%d], 0;" % (8 * n) for n in range(1, 64))
    code = b""".entry k() {
        ld.param.u64 %%b, [k_param_0]; ld.param.u64 %%c, [k_param_1]; %s
        st.u64 [%%b], %%c; ld.u64 %%a, [%%b]; %s
    }"""
    assert (SURFACE_1D, at(1)) in ptx_traits.traits(code % (others, WRITE))["k"]


@pytest.mark.parametrize(("depth", "place"), [(8, at(0)), (9, ANYWHERE)])
def test_a_returned_handle_is_followed_through_eight_nested_calls(depth, place):
    def routine(name, level, ending):
        call = b"st.param.b64 [param0], %%b; call (retval0), f%d, (param0);" % level
        result = call + b"ld.param.b64 %a, [retval0];" if level < depth else b"mov.b64 %a, %b;"
        return b"%s() { ld.param.u64 %%b, [%s_param_0]; %s %s }" % (name, name, result, ending)

    returning = b"st.param.b64 [func_retval0], %a;"
    callees = b"".join(b".func " + routine(b"f%d" % n, n + 1, returning) for n in range(depth))
    code = callees + b".entry " + routine(b"k", 0, WRITE)
    assert ptx_traits.traits(code) == {"k": ((SURFACE_1D, place),)}


def test_what_a_kernel_does_is_read_from_the_compilers_ptx():
    source = """
    extern __shared__ float s[];
    __device__ __noinline__ float helper(cudaTextureObject_t t) { return s[1] + tex1D<int>(t, 0); }
    extern "C" {
    __global__ void neither(float *x) { *x = 1; }
    __global__ void floats(cudaTextureObject_t t, float *x) { *x = tex2DLod<float>(t, 0, 0, 1); }
    __global__ void calls(cudaTextureObject_t t, float *x) { *x = helper(t); }
    __global__ void gathers(cudaTextureObject_t t, float4 *x) { *x = tex2Dgather<float4>(t, 0, 0); }
    __global__ void volume(cudaTextureObject_t t, float *x) { *x = tex3D<float>(t, 0, 0, 0); }
    __global__ void writes(cudaSurfaceObject_t s) { surf2Dwrite(1.0f, s, 0, 0); }
    __global__ void reads(cudaSurfaceObject_t s, int *x) { *x = surf3Dread<int>(s, 0, 0, 0); }
    __global__ void linear(cudaTextureObject_t t, int *x) { *x = tex1Dfetch<int>(t, 0); }
    __global__ void cube(cudaTextureObject_t t, float *x) { *x = texCubemap<float>(t, 0, 0, 1); }
    __global__ void layer(cudaSurfaceObject_t s) { surf2DLayeredwrite(1.0f, s, 0, 0, 1); }
    __global__ void both(cudaTextureObject_t t, cudaSurfaceObject_t s) {
        surf1Dwrite(tex1D<float>(t, 0), s, 0);
    }
    __global__ void either(cudaSurfaceObject_t s, cudaSurfaceObject_t t, int i) {
        surf1Dwrite(1.0f, i ? s : t, 0);
    }
    }"""
    assert traits_of(source) == {
        "floats": {(FLOAT_TEXELS | TEXTURE_1D << 1, at(0))},
        "calls": {(DYNAMIC_SHARED, ANYWHERE), (INTEGER_TEXELS | TEXTURE_1D, at(0))},
        "gathers": {(FLOAT_TEXELS | TEXTURE_1D << 1, at(0))},
        "volume": {(FLOAT_TEXELS | TEXTURE_1D << 2, at(0))},
        "writes": {(SURFACE_1D << 1, at(0))},
        "reads": {(SURFACE_1D << 2, at(0))},
        "linear": {(INTEGER_TEXELS | OTHER_SHAPE, at(0))},
        "cube": {(FLOAT_TEXELS | OTHER_SHAPE, at(0))},
        "layer": {(OTHER_SHAPE, at(0))},
        "both": {(SAMPLED, at(0)), (SURFACE_1D, at(1))},
        "either": {(SURFACE_1D, at(0)), (SURFACE_1D, at(1))},
    }


@pytest.mark.filterwarnings("ignore:.*Stack size")
@pytest.mark.parametrize("options", [[], ["-G"]])
def test_a_handle_is_followed_through_members_calls_and_tables(options):
    source = """
    struct P { cudaTextureObject_t t; float x; cudaSurfaceObject_t s; };
    __constant__ cudaTextureObject_t fixed;
    __device__ __noinline__ void step(cudaTextureObject_t t, cudaSurfaceObject_t s) {
        surf1Dwrite(tex1D<float>(t, 1), s, 0);
        __syncthreads();
    }
    __device__ __noinline__ void by_value(int, P p) { step(p.t, p.s); }
    __device__ __noinline__ void by_reference(const P &p) { step(p.t, p.s); }
    __device__ __noinline__ void from_fixed(cudaSurfaceObject_t s) { step(fixed, s); }
    __device__ __noinline__ void recurse(const P *p, int n) {
        if (n) { recurse(p + 1, n - 1); step(p->t, p->s); }
    }
    extern "C" {
    __global__ void swapped(cudaSurfaceObject_t s, cudaTextureObject_t t) { step(t, s); }
    __global__ void maybe(cudaSurfaceObject_t s, cudaTextureObject_t t, int i) {
        step(i ? t : 0, s);
    }
    __global__ void value(P p) { by_value(threadIdx.x, p); }
    __global__ void reference(P p) { by_reference(p); }
    __global__ void table(const P *p) { by_reference(p[blockIdx.x]); }
    __global__ void loop(const P *p, int n) {
        #pragma unroll 1
        for (const P *end = p + n; p != end; ++p) step(p->t, p->s);
    }
    __global__ void stack(cudaTextureObject_t a, cudaTextureObject_t b, cudaSurfaceObject_t s) {
        cudaTextureObject_t both[] = {a, b};
        step(both[blockIdx.x], s);
    }
    __global__ void constant(cudaSurfaceObject_t s) { from_fixed(s); }
    __global__ void recursive(const P *p, int n) { recurse(p, n); }
    }"""
    found = traits_of(source, options=options)
    assert found["swapped"] == found["maybe"] == {(SAMPLED, at(1)), (SURFACE_1D, at(0))}
    assert found["value"] == found["reference"] == {(SAMPLED, at(0)), (SURFACE_1D, at(0, 16))}
    items = {(SAMPLED, at(0, 0, (0, 24))), (SURFACE_1D, at(0, 0, (16, 24)))}
    assert found["table"] == items
    assert (
        items
        <= found["loop"]
        <= items | {(SAMPLED, at(0, 0, (0, 0))), (SURFACE_1D, at(0, 0, (16, 0)))}
    )
    assert found["stack"] == {(SAMPLED, at(0)), (SAMPLED, at(1)), (SURFACE_1D, at(2))}
    assert bits_of(of_parameter(found["constant"], 0, 8)) == SURFACE_1D
    assert {bits for bits, _ in found["recursive"]} == {SAMPLED, SURFACE_1D}


@pytest.mark.parametrize("options", [[], ["-G"]])
def test_a_handle_is_followed_through_what_a_function_returns_or_stores(options):
    source = """
    using T = cudaTextureObject_t; using S = cudaSurfaceObject_t;
    struct Base { T t; __device__ __noinline__ Base(T t) : t(t) {} };
    struct Image : Base {
        S s;
        __device__ __noinline__ Image(T t, S s) : Base(t), s(s) {}
        __device__ __noinline__ S out() const { return s; }
    };
    __device__ __noinline__ void swap(T &a, T &b) { T c = a; a = b; b = c; }
    __device__ void step(T t, S s) { surf1Dwrite(tex1D<float>(t, 1), s, 0); }
    extern "C" {
    __global__ void built(T t, S s) { Image image(t, s); step(image.t, image.out()); }
    __global__ void swapped(T a, T b, S s) { swap(a, b); step(a, s); }
    __global__ void only_stores(T t, S s, Image *images, float *out) {
        images[blockIdx.x].s = s;
        *out = tex1D<float>(t, 1) + tex1D<float>(images->t, 1);
    }
    }"""
    assert traits_of(source, options=options) == {
        "built": {(SAMPLED, at(0)), (SURFACE_1D, at(1))},
        "swapped": {(SAMPLED, at(0)), (SAMPLED, at(1)), (SURFACE_1D, at(2))},
        "only_stores": {(SAMPLED, at(0)), (SAMPLED, at(2, 0, (0, 0)))},
    }


def test_a_function_of_other_code_may_store_through_a_tensor_map():
    found = traits_of(kernels.CALLER, arch="compute_80", options=["-rdc=true"])
    assert found == {"call": {(STORES_TILES, ANYWHERE)}}
