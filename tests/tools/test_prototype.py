import inspect
import os
import shutil
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from support import process
from support.system import LIBRARY_FOLDER, file_name

import cudaffi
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
    int toyForward(int status) {{ return status; }}
"""
OUTPUTS = {"toyCreate": "handle", "toyGetStream": ["arg1"]}


@pytest.fixture(scope="module")
def path(c_library):
    return c_library(file_name("toy", 13), SOURCE)


@pytest.fixture(scope="module")
def toy(path):
    return cudaffi.prototype(DECLARATIONS, path, outputs=OUTPUTS)


def device_array(address, typestr="<f8", shape=(4,), strides=None, read_only=False):
    interface = {
        "data": (address, read_only),
        "typestr": typestr,
        "shape": shape,
        "strides": strides,
    }
    return SimpleNamespace(__cuda_array_interface__=interface)


def test_handles_are_typed_and_cudas_are_ours(toy):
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


def test_arrays_scalars_structs_and_text(toy):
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


def test_a_pointer_takes_device_memory(toy):
    column_major = device_array(64, shape=(2, 3), strides=(8, 16))
    values = (64, cu.CUdeviceptr(64), device_array(64), column_major, None)
    assert [toy.toyAddress(value) for value in values] == [64, 64, 64, 64, 0]


def test_the_stream_that_a_device_array_names_is_waited_for(path, fake):
    code = f"""
        import cudaffi
        from support.standin import StandIn

        class Array:
            __cuda_array_interface__ = dict(data=(64, False), typestr="<f8", shape=(4,), stream=5)

        driver = StandIn("driver", {str(fake.path)!r})
        driver.script("cuStreamSynchronize")
        toy = cudaffi.prototype("size_t toyAddress(const double *x);", {str(path)!r})
        print(toy.toyAddress(Array()), driver.trace[-1], driver.word(0))
    """
    search_path = os.pathsep.join(sys.path)
    output = process.output(code, CUDAFFI_DRIVER_PATH=fake.path, PYTHONPATH=search_path)
    assert output == "64 cuStreamSynchronize 5"


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"x": np.ones(4)}, TypeError, "'x' must point to float, not to float64"),
        ({"x": device_array(8, "<i4")}, TypeError, "'x' must point to float, not to int32"),
        ({"x": np.ones(8, np.float32)[::2]}, ValueError, "'x' must be a writable, contiguous"),
        ({"x": device_array(8, "<f4", strides=(8,))}, ValueError, "'x' must be contiguous"),
        ({"x": device_array(8, "<f4", read_only=True)}, ValueError, "'x' must be writable"),
        ({"x": b"read-only"}, ValueError, "'x' must be a writable"),
        ({"x": 1.0}, TypeError, "'x' must be an address or a buffer"),
        ({"alpha": np.float64(1)}, TypeError, "'alpha' must point to const float"),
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


def test_text_from_windows_and_from_a_web_page(toy, path):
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


def test_a_library_that_is_not_found():
    with pytest.raises(
        cudaffi.LibraryNotFoundError, match="No absent library was found. Looked in"
    ):
        cudaffi.prototype("int f(void);", "absent").f()


@pytest.mark.parametrize(
    ("declarations", "outputs", "message"),
    [
        ("", {}, "declares no function"),
        ("\ntoyStatus_t f(int);", {}, r"line 2.*`toyStatus_t f\(int\);`. Is every type declared"),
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
def test_declarations_that_cannot_be_used(declarations, outputs, message):
    with pytest.raises(ValueError, match=message):
        cudaffi.prototype(declarations, "toy", outputs=outputs)


@pytest.mark.gpu
def test_cublas_shares_our_streams_and_arrays():
    cublas = cudaffi.prototype(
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
    if not cublas.available("cublasCreate_v2"):
        pytest.skip("needs cuBLAS")
    device = cudaffi.Device(0)
    device.make_current()
    stream, handle = device.create_stream(nonblocking=True), cublas.cublasCreate_v2()
    cublas.cublasSetStream_v2(handle, stream)
    assert cublas.cublasGetStream_v2(handle) == stream.handle

    host = np.arange(1000, dtype=np.float32)
    x, y = (device.to_device(host, stream=stream) for _ in range(2))
    cublas.cublasSaxpy_v2(handle, host.size, 2.0, x, 1, y, 1)
    assert np.array_equal(y.to_host(stream=stream), 3 * host)

    with pytest.raises(TypeError, match="'y' must point to float, not to float64"):
        cublas.cublasSaxpy_v2(handle, host.size, 2.0, x, 1, device.zeros(host.size), 1)
    with pytest.raises(cudaffi.CudaError, match="CUBLAS_STATUS_INVALID_VALUE"):
        cublas.cublasSetPointerMode_v2(handle, 99)
    cublas.cublasDestroy_v2(handle)
