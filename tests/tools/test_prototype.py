import inspect
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from support import process
from support.system import LIBRARY_FOLDER, file_name

import cudaffi
from cudaffi import cublas
from cudaffi import driver as cu

TYPES = """
    typedef enum { TOY_STATUS_SUCCESS = 0, TOY_STATUS_INVALID_VALUE = 7 } toyStatus_t;
    typedef enum { TOY_PLAIN, TOY_TWICE = 1 << 1 } toyMode_t;
    typedef struct toyContext *toyHandle_t;
    typedef struct { int count; float total; } toySummary_t;
    typedef struct { int x, y; } toyPair_t;
"""
DECLARATIONS = f"""
    #include <cuda_runtime.h>
    #define TOY_VERSION (3 * 100)  // größer
    #define TOYAPI
    {TYPES}
    /* Pasted as it stands in a header,
       with its decorations. */
    #define toyCreate toyCreate_v2
    TOYAPI toyStatus_t CUBLASWINAPI toyCreate_v2(toyHandle_t* handle);
    extern "C" toyStatus_t toySetStream(toyHandle_t handle, cudaStream_t stream __dv(0));
    toyStatus_t toyGetStream(toyHandle_t, cudaStream_t *);
    toyStatus_t toyScale(int n, const float *alpha, float x[], toyMode_t mode);
    toyStatus_t toySum(int n, const float *x, toySummary_t *summary);
    size_t toyAddress(const double *x);
    size_t toyLength(const char *text);
    size_t toyWord(const void *alpha);
    toyPair_t toySwap(toyPair_t pair);
    toyStatus_t toyAbsent(void);
"""
SOURCE = f"""
    #include <string.h>
    {TYPES}
    static void *kept;
    int toyCreate_v2(void **handle) {{ *handle = (void *)0x1234; return 0; }}
    int toySetStream(void *handle, void *stream) {{ kept = stream; return handle ? 0 : 7; }}
    int toyGetStream(void *handle, void **stream) {{ *stream = kept; return 0; }}
    int toyScale(int n, const float *alpha, float *x, int mode) {{
        for (int i = 0; i < n; i++) x[i] *= *alpha * (mode ? 2 : 1);
        return 0;
    }}
    int toySum(int n, const float *x, toySummary_t *summary) {{
        for (summary->count = 0; summary->count < n;) summary->total += x[summary->count++];
        return 0;
    }}
    size_t toyAddress(const double *x) {{ return (size_t)x; }}
    size_t toyLength(const char *text) {{ return strlen(text); }}
    toyPair_t toySwap(toyPair_t pair) {{ return (toyPair_t){{pair.y, pair.x}}; }}
    size_t toyWord(const void *alpha) {{ return alpha ? *(const unsigned *)alpha : 7; }}
    int toyForward(int status) {{ return status; }}
"""
OUTPUTS = {"toyCreate": "handle", "toyGetStream": ["arg1"]}


@pytest.fixture(scope="module")
def path(c_library):
    return c_library(file_name("toy", 13), SOURCE)


@pytest.fixture(scope="module")
def toy(path):
    return cudaffi.prototype(DECLARATIONS, path, outputs=OUTPUTS)


def test_handles_are_typed_and_cudas_handles_are_those_of_the_bindings(toy):
    handle = toy.toyCreate()
    assert repr(handle) == "toyHandle_t(0x1234)"
    toy.toySetStream(handle, stream=cu.CUstream(5))
    stream = toy.toyGetStream(handle)
    assert (type(stream), stream) == (cu.CUstream, 5)
    toy.toySetStream(handle, SimpleNamespace(__cuda_stream__=lambda: (0, 6)))
    assert toy.toyGetStream(handle) == 6
    with pytest.raises(TypeError, match="argument 'stream' must be a CUstream, not CUevent"):
        toy.toySetStream(handle, cu.CUevent(5))


def test_a_status_is_checked(toy, path):
    with pytest.raises(cudaffi.CudaError, match="failed with TOY_STATUS_INVALID_VALUE") as caught:
        toy.toySetStream(None, None)
    error = caught.value
    assert (error.library, error.function) == ("toy", "toySetStream")
    assert error.code is toy.TOY_STATUS_INVALID_VALUE
    assert toy.lib.toySetStream(toy.ffi.NULL, 0) == 7
    with pytest.raises(cudaffi.CudaError, match="cudaErrorMemoryAllocation"):
        cudaffi.prototype("cudaError_t toyForward(int);", path).toyForward(2)
    assert cudaffi.prototype("int toyForward(int);", path).toyForward(2) == 2


def test_arrays_scalars_structs_and_text_are_converted(toy):
    x = np.ones((2, 3), np.float32, order="F")
    for alpha in (2.0, np.float32(2), np.float32([2])):
        toy.toyScale(x.size, alpha, x, toy.TOY_PLAIN)
    summary = toy.toySummary_t()
    toy.toySum(x.size, x, summary)
    assert (summary.count, summary.total) == (6, 48)
    assert toy.toySwap((1, 2)) == toy.toyPair_t(x=2, y=1)
    assert (toy.toyLength("größer"), toy.TOY_VERSION, toy.toyMode_t(2)) == (8, 300, toy.TOY_TWICE)
    assert str(inspect.signature(toy.toyScale)) == "(n, alpha, x, mode)"
    assert toy.info.mode == "abi"
    with pytest.raises(AttributeError, match="the declarations for toy have no 'toyOther'"):
        toy.toyOther()


@pytest.mark.parametrize("fields", ["float x, y;", "double x, y;", "int x; double y, z[3];"])
def test_a_struct_of_floats_travels_by_value(c_library, fields):
    declared = f"typedef struct {{ {fields} }} s; s toyScaled(s value, float factor)"
    path = c_library("libtoy.so", declared + "{ value.x *= factor; value.y *= -2; return value; }")
    toy = cudaffi.prototype(f"{declared};", path)
    for _ in range(2):
        result = toy.toyScaled(toy.s(3, 0.25), 4.0)
        assert (result.x, result.y) == (12, -0.5)


def test_a_pointer_takes_an_address(toy):
    values = (1 << 20, cu.CUdeviceptr(64), None)
    assert [toy.toyAddress(value) for value in values] == [1 << 20, 64, 0]


def test_a_pointer_to_const_void_takes_a_scalar_that_has_a_type(toy):
    values = (np.float32(1), np.int32(0), np.uint32(5), None)
    assert [toy.toyWord(value) for value in values] == [0x3F800000, 0, 5, 7]
    for value in (0, 1, False):
        with pytest.raises(TypeError, match=r"an int here is an address.*numpy.float32\(.\)"):
            toy.toyWord(value)
    with pytest.raises(TypeError, match=r"'alpha' is 0.5, whose C type is not known"):
        toy.toyWord(0.5)


def test_a_pointer_to_a_complex_number_takes_one(path):
    declared = "typedef struct { float x, y; } cuComplex; size_t toyWord(const cuComplex *z);"
    word = cudaffi.prototype(declared, path).toyWord
    assert [word(z) for z in (1 + 2j, 1.0, np.complex64(1))] == [0x3F800000] * 3
    with pytest.raises(TypeError, match="must be an array of complex64, not of float64"):
        word(np.ones(2))


def test_a_pointer_to_a_struct_refuses_what_has_another_size(toy, path):
    wide = cudaffi.prototype("typedef struct { int a[3]; } wide; int f(wide *);", path).wide
    toy.toySum(0, None, np.zeros(1, "i4, f4"))
    for wrong in (np.zeros(4, "f4"), wide()):
        with pytest.raises(TypeError, match="'summary' must point to toySummary_t, not to"):
            toy.toySum(0, None, wrong)


def test_a_const_handle_takes_the_plain_one(path):
    toy = cudaffi.prototype(
        """
        typedef struct toyVector* toyVector_t;
        typedef struct toyVector const* toyConstVector_t;
        size_t toyAddress(toyConstVector_t vector);
        int toyForward(toyVector_t vector);
        """,
        path,
    )
    assert [toy.toyAddress(toy.toyVector_t(5)) for _ in range(2)] == [5, 5]
    with pytest.raises(TypeError, match="must be a toyVector_t, not toyConstVector_t"):
        toy.toyForward(toy.toyConstVector_t(5))


@pytest.mark.parametrize(
    "types",
    [
        "",
        """typedef enum { CUBLAS_STATUS_SUCCESS, CUBLAS_STATUS_NOT_INITIALIZED } cublasStatus_t;
        typedef struct cublasContext *cublasHandle_t;""",
    ],
    ids=["undeclared", "declared"],
)
def test_the_types_of_our_other_bindings_are_the_same_types(path, types):
    declared = "cublasStatus_t toyForward(int); size_t toyAddress(cublasHandle_t);"
    toy = cudaffi.prototype(types + declared, path)
    assert toy.toyAddress(cublas.cublasHandle_t(5)) == 5
    with pytest.raises(cudaffi.CudaError) as caught:
        toy.toyForward(7)
    assert caught.value.code is cublas.CUBLAS_STATUS_INVALID_VALUE
    if types:
        assert toy.CUBLAS_STATUS_NOT_INITIALIZED is cublas.CUBLAS_STATUS_NOT_INITIALIZED


def test_a_namesake_of_another_kind_stays_its_own_type(path):
    toy = cudaffi.prototype("typedef int cublasStatus_t; cublasStatus_t toyForward(int);", path)
    assert toy.toyForward(7) == 7


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"x": np.ones(4)}, TypeError, "'x' must be an array of float32, not of float64"),
        ({"x": np.ones(8, np.float32)[::2]}, ValueError, "'x' must be a writable, contiguous"),
        ({"x": b"read-only"}, ValueError, "'x' must be a writable"),
        ({"x": 1.0}, TypeError, "'x' must be an address or a buffer"),
        ({"alpha": np.float64(1)}, TypeError, "'alpha' must be an array of float32"),
        ({"alpha": 0}, TypeError, "'alpha' is 0, but an int here is an address.* such as 0.0,"),
        ({"alpha": 1e300}, OverflowError, "'alpha' is too large"),
        ({"n": 1 << 31}, OverflowError, "'n' must be from"),
        ({"mode": cu.CUDA_SUCCESS}, TypeError, "'mode' must be a toyMode_t"),
        ({"extra": 1}, TypeError, "unexpected keyword argument 'extra'"),
    ],
)
def test_wrong_arguments_are_refused(toy, change, error, message):
    with pytest.raises(error, match=rf"^toyScale\(\).*{message}"):
        toy.toyScale(**{"n": 0, "alpha": 1.0, "x": None, "mode": 0} | change)


def test_a_missing_symbol_fails_only_its_own_call(toy):
    assert (toy.available("toyAbsent"), toy.info.missing) == (False, ("toyAbsent",))
    with pytest.raises(cudaffi.SymbolUnavailableError, match="does not export toyAbsent"):
        toy.toyAbsent()


def test_declarations_can_be_corrected_and_tried_again(path):
    for ctype, expected in (("int", -1), ("unsigned", 2**32 - 1)):
        declared = f"typedef struct {{ {ctype} x, y; }} pair; pair toySwap(pair);"
        binding = cudaffi.prototype(declared, path)
        pair = binding.pair()
        pair.buffer[:4] = b"\xff" * 4
        assert binding.toySwap(pair).y == expected


def test_text_from_windows_or_a_web_page_gives_the_same_binding(toy, path):
    text = "\ufeff" + DECLARATIONS.replace("\n", "\r\n").replace("  ", "\xa0 ")
    saved = cudaffi.prototype(text, path, outputs=OUTPUTS)
    assert (dir(saved), saved.toyCreate(), saved.TOY_VERSION) == (dir(toy), 0x1234, 300)


@pytest.mark.parametrize("library", ["toy", file_name("toy", 13)])
def test_a_library_is_found_in_nvidias_wheels_and_needs_no_compiler(path, tmp_path, library):
    folder = tmp_path / "nvidia" / "cu13" / LIBRARY_FOLDER
    folder.mkdir(parents=True)
    shutil.copy(path, folder)
    code = f"""
        import sys, cudaffi
        sys.path.append({str(tmp_path)!r})
        toy = cudaffi.prototype("int toyForward(int);", {library!r})
        print(toy.toyForward(3), toy.info.path)
    """
    assert process.output(code, PATH="", CC="absent") == f"3 {folder / path.name}"


def test_a_missing_library_lists_the_places_searched():
    with pytest.raises(
        cudaffi.LibraryNotFoundError, match="No absent library was found. Looked in"
    ):
        cudaffi.prototype("int f(void);", "absent").f()


@pytest.mark.parametrize(
    ("declarations", "outputs", "message"),
    [
        ("", {}, "declares no function"),
        ("toy.h", {}, r"a str is C text; for a header, pass Path\('toy.h'\)"),
        ("\ntoyStatus_t f(int);", {}, r"line 2: the type `toyStatus_t` .*`toyStatus_t f\(int\);`"),
        ("int g(void);\nint f(int a,\n const toy_t *b);", {}, "line 3: the type `toy_t` is not"),
        ("int f(int a,\n toy_t);", {}, "line 2: the type `toy_t` is not"),
        ("int f(toy_t);", {}, "line 1: the type `toy_t` is not"),
        ("struct s {\n int a[2 * 3];\n half b; };", {}, "line 3: the type `half` is not"),
        ("\n\nint TOYAPI f(int);", {}, "line 3: the type `TOYAPI` is not"),
        ("int f(int);\nint g(int)\nint h(int);", {}, "line [23]: this is not C"),
        ("int f(int);\n\nint g(int)", {}, "line 3: this is not C"),
        ("enum e {\n A = B };", {}, "line 2: `B` is not an integer constant"),
        ("struct s {\n int bits : 3; };", {}, "line 2: CFFI cannot lay out the field `bits`"),
        ("int f(int, ...);", {}, "line 1: variadic functions are not supported"),
        ("#if A\nint f(int);\n#endif", {}, "line 1: there is no preprocessor"),
        ("int f(long double x);", {}, "`long double` is not declared or not supported"),
        ("int f(int a, int a);", {}, "`a` is declared twice"),
        ("int lambda(int);", {}, "lambda cannot be the name"),
        ("union c { float x; int y; }; int f(union c);", {}, "by value only if"),
        ("int f(int *a);", {"g": "a"}, "`outputs` names g, which they do not declare"),
        ("int f(int a);", {"f": "a"}, "`a`, which is not a pointer of f"),
        ("int f(void *a);", {"f": "a"}, "`a` of f points to no value"),
        ("CUresult f(void); cudaError_t g(void);", {}, "several statuses"),
    ],
)
def test_unusable_declarations_are_refused_with_the_reason(declarations, outputs, message):
    with pytest.raises(ValueError, match=message):
        cudaffi.prototype(declarations, "toy", outputs=outputs)


@pytest.mark.gpu
def test_cublas_shares_our_streams_and_arrays():
    blas = cudaffi.prototype(
        """
        typedef enum { CUBLAS_STATUS_SUCCESS = 0, CUBLAS_STATUS_INVALID_VALUE = 7 } cublasStatus_t;
        typedef struct cublasContext *cublasHandle_t;
        cublasStatus_t cublasCreate_v2(cublasHandle_t *handle);
        cublasStatus_t cublasDestroy_v2(cublasHandle_t handle);
        cublasStatus_t cublasSetStream_v2(cublasHandle_t handle, cudaStream_t streamId);
        cublasStatus_t cublasGetStream_v2(cublasHandle_t handle, cudaStream_t *streamId);
        cublasStatus_t cublasSetPointerMode_v2(cublasHandle_t handle, int mode);
        cublasStatus_t cublasSaxpy_v2(cublasHandle_t handle, int n, const float *alpha,
                                      const float *x, int incx, float *y, int incy);
        """,
        "cublas",
        outputs={"cublasCreate_v2": "handle", "cublasGetStream_v2": "streamId"},
    )
    if not blas.available("cublasCreate_v2"):
        pytest.skip("needs cuBLAS")
    device = cudaffi.Device(0)
    device.make_current()
    stream, handle = device.create_stream(nonblocking=True), blas.cublasCreate_v2()
    blas.cublasSetStream_v2(handle, stream)
    assert blas.cublasGetStream_v2(handle) == stream.handle

    host = np.arange(1000, dtype=np.float32)
    x, y = (device.to_device(host, stream=stream) for _ in range(2))
    blas.cublasSaxpy_v2(handle, host.size, 2.0, x, 1, y, 1)
    assert np.array_equal(y.to_host(stream=stream), 3 * host)

    with pytest.raises(TypeError, match="'y' must be an array of float32, not of float64"):
        blas.cublasSaxpy_v2(handle, host.size, 2.0, x, 1, device.zeros(host.size), 1)
    with pytest.raises(cudaffi.CudaError, match="CUBLAS_STATUS_INVALID_VALUE"):
        blas.cublasSetPointerMode_v2(handle, 99)
    blas.cublasDestroy_v2(handle)
