"""`prototype` from a header: what it reads, what it leaves out, and where it looks."""

import os
import shutil
import textwrap
from pathlib import Path

import numpy as np
import pytest
from support import process
from support.compiler import compile_library

import cudaffi
from cudaffi import driver as cu

pytestmark = pytest.mark.linux

TYPES = """
    #include <stdint.h>
    typedef enum { TOY_SUCCESS, TOY_BAD = 3, _TOY_LAST } toyStatus_t;
    typedef struct toyPlan *toyPlan_t;
    typedef struct { int level; char spare[4]; double gain; } toyOptions_t;
    #if UINTPTR_MAX > 0xFFFFFFFF
    typedef int64_t toyIndex_t;
    #else
    typedef int32_t toyIndex_t;
    #endif
"""
HEADER = """
    #pragma once
    #include <stddef.h>
    #include <stdio.h>
    #include <cuda_runtime_api.h>
    #include "toy/types.h"
    #define TOY_API __attribute__((visibility("default")))
    #define TOY_VERSION(major) (major * 100)
    #define TOY_NEWEST TOY_VERSION(3)
    #define TOY_NAME "größer; {"
    #define toyCreate toyCreate_v2
    #ifdef __cplusplus
    extern "C" {
    #endif
    extern const toyPlan_t TOY_DEFAULT_PLAN, TOY_ABSENT_PLAN;
    static const size_t toyLargest = 1ull << 40;
    static const toyOptions_t toyDefaults = {-2, {0}, 0.5};
    TOY_API toyStatus_t toyCreate(toyPlan_t *plan, int __size);
    toyStatus_t toyRun(toyPlan_t plan, cudaStream_t stream, FILE *log);
    const char *toyDescribe(toyStatus_t status);
    ptrdiff_t toySubtract(toyIndex_t a, toyIndex_t b);
    static inline ptrdiff_t toyMinus(toyIndex_t a, toyIndex_t b) { return toySubtract(a, b); }
    double toyGain(toyOptions_t options);
    int toyCount(int *count);

    static inline ptrdiff_t toySwapped(toyIndex_t a, toyIndex_t b) { return toySubtract(b, a); }
    int toyPrint(const char *format, ...);
    int toyRenamed(void) __asm__("toyRenamed64");
    typedef struct { unsigned on : 1; } toyFlags_t;
    int toyFlag(toyFlags_t *flags);
    #pragma pack(push, 1)
    struct toyTight { char a; int b; };
    #pragma pack(pop)
    struct toyLoose { char a; int b; };
    int toyByValue(struct toyTight tight);
    int toyByAddress(struct toyTight *tight);
    cudaError_t toyOtherStatus(void);
    extern int toyCounter;
    #ifdef __cplusplus
    }
    #endif
"""
# This stands in for cuda_runtime_api.h, whose functions must not be taken for the library's.
RUNTIME = """
    typedef struct CUstream_st *cudaStream_t;
    typedef enum cudaError { cudaSuccess } cudaError_t;
    cudaError_t cudaFree(void *), cudaDeviceReset(void), cudaGetLastError(void);
    int cudaLog(const char *, ...);
"""
SOURCE = f"""
    {TYPES}
    void *const TOY_DEFAULT_PLAN = (void *)0x77;
    int toyCreate_v2(long *plan, int size) {{ return *plan = size, 0; }}
    int toyRun(void *plan) {{ return plan ? 0 : 3; }}
    const char *toyDescribe(int status) {{ return "no plan"; }}
    long toySubtract(long a, long b) {{ return a - b; }}
    double toyGain(toyOptions_t options) {{ return options.level * options.gain; }}
    int toyCount(int *count) {{ return *count = 9; }}
"""


def write(path, text, **how):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text), **{"encoding": "utf-8"} | how)
    return path


@pytest.fixture(scope="module")
def library(c_library):
    return c_library("libtoy.so.1", SOURCE)


def install(root, library, **how):
    """Lays the library out as a wheel of CUDA 13 does, with its header beside CUDA's."""
    write(root / "include" / "toy" / "types.h", TYPES, **how)
    write(root / "include" / "cuda_runtime_api.h", RUNTIME, **how)
    (root / "lib").mkdir()
    shutil.copy(library, root / "lib")
    return write(root / "include" / "toy.h", HEADER, **how)


@pytest.fixture(scope="module")
def toy(tmp_path_factory, library):
    header = install(tmp_path_factory.mktemp("toy"), library)
    return cudaffi.prototype(header, "toy", outputs={"toyCount": "count"})


def test_a_headers_functions_are_checked_calls(toy):
    plan = toy.toyCreate(size=5)
    assert repr(plan) == "toyPlan_t(0x5)"
    toy.toyRun(plan, cu.CUstream(0), None)
    with pytest.raises(cudaffi.CudaError, match=r"toyRun failed with TOY_BAD \(3\): no plan"):
        toy.toyRun(None, None, None)
    assert toy.toyMinus(1 << 40, 1) == (1 << 40) - 1
    assert toy.toyCount() == (9, 9)
    assert toy.cudaStream_t is cu.CUstream


def test_macros_and_const_variables_are_attributes(toy):
    assert (toy.TOY_NEWEST, toy.toyLargest) == (300, 1 << 40)
    assert repr(toy.TOY_DEFAULT_PLAN) == "toyPlan_t(0x77)"
    assert [toy.available(f"TOY_{name}_PLAN") for name in ("DEFAULT", "ABSENT")] == [True, False]
    changed = toy.toyDefaults
    changed.level = 6
    assert (toy.toyGain(changed), toy.toyGain(toy.toyDefaults)) == (3, -1)
    assert {"toyDefaults", "left_out"} <= set(dir(toy))


def test_a_binding_says_what_it_left_out_and_why(toy):
    line = textwrap.dedent(HEADER).splitlines().index("int toyPrint(const char *format, ...);") + 1
    expected = {
        "toySwapped": "inline function",
        "toyPrint": f"toy.h:{line}: variadic functions",
        "toyRenamed": "not C that can be parsed",
        "toyFlags_t": "cannot lay out the field `on`",
        "toyFlag": "the type `toyFlags_t`",
        "toyTight": "#pragma pack",
        "toyByValue": "passes `struct toyTight` by value",
        "toyOtherStatus": "its cudaError_t is not toyStatus_t",
        "toyCounter": "variable",
        "TOY_NAME": "no integer",
    }
    assert toy.left_out.keys() == expected.keys()
    for name, reason in expected.items():
        with pytest.raises(AttributeError, match=f"^{name} was left out: .*{reason}"):
            getattr(toy, name)
    assert (len(bytes(toy.toyLoose())), callable(toy.toyByAddress)) == (8, True)


def test_what_cuda_and_the_c_library_declare_is_not_the_librarys(toy):
    assert not {"cudaFree", "fopen", "EOF", "INT32_MAX"} & set(dir(toy))


def test_a_header_as_windows_saves_it_works_in_a_folder_with_accents(toy, library, tmp_path):
    header = install(tmp_path / "my données", library, encoding="utf-8-sig", newline="\r\n")
    saved = cudaffi.prototype(header, "toy")
    assert (dir(saved), saved.left_out, saved.toyMinus(3, 1)) == (dir(toy), toy.left_out, 2)


def test_reading_a_header_does_not_fork_python(library, tmp_path):
    """A fork can deadlock beside other threads, and JAX warns of each."""
    forks = []
    os.register_at_fork(before=lambda: forks.append(None))
    header = install(tmp_path, library)
    write(header, f"{HEADER}\n#define TOY_UNCACHED 1\n")
    assert (cudaffi.prototype(header, "toy").TOY_UNCACHED, forks) == (1, [])


def test_cudas_header_stays_cudas_when_it_is_included_in_quotes(toy, library, tmp_path):
    header = install(tmp_path, library)
    write(header, HEADER.replace("<cuda_runtime_api.h>", '"cuda_runtime_api.h"'))
    assert dir(cudaffi.prototype(header, "toy")) == dir(toy)


@pytest.mark.parametrize("folder", ["nvidia/cu13", "nvidia/libtoy", "toy"])
def test_a_header_is_found_beside_its_library_in_a_wheel(library, tmp_path, monkeypatch, folder):
    install(tmp_path / folder, library)
    (tmp_path / "nvidia_libtoy_cu13-1.0.dist-info").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    code = (
        "import cudaffi, pathlib; print(cudaffi.prototype(pathlib.Path('toy.h'), 'toy').info.path)"
    )
    search_path = os.pathsep.join([str(tmp_path), str(Path(cudaffi.__file__).parents[1])])
    assert process.output(code, PYTHONPATH=search_path) == str(
        tmp_path / folder / "lib/libtoy.so.1"
    )


def test_include_names_more_folders(library, tmp_path):
    write(tmp_path / "elsewhere" / "more.h", "long toySubtract(long, long);")
    header = write(tmp_path / "own" / "toy.h", "#include <more.h>")
    with pytest.raises(ValueError, match=r"cannot use .*toy\.h: .*more\.h"):
        cudaffi.prototype(header, library)
    for include in (tmp_path / "elsewhere", [str(tmp_path / "elsewhere")]):
        assert cudaffi.prototype(header, library, include=include).toySubtract(3, 1) == 2
    with pytest.raises(NotADirectoryError, match="'include' has no folder"):
        cudaffi.prototype(header, library, include=[tmp_path / "absent"])
    with pytest.raises(ValueError, match="`include` is for a header"):
        cudaffi.prototype("int f(void);", library, include=[tmp_path])


def test_an_unusable_header_is_refused_with_the_reason(library, tmp_path, monkeypatch):
    with pytest.raises(FileNotFoundError, match="found no header absent.h. Looked in:\n"):
        cudaffi.prototype(Path("absent.h"), library)
    header = write(tmp_path / "toy.h", "namespace toy { int f(int a = 1); }\nint g(int, ...);")
    with pytest.raises(
        ValueError, match="declares no function that can be called; .*toy.h:1: .*`namespace`"
    ):
        cudaffi.prototype(header, library)
    with pytest.raises(ValueError, match="`outputs` names g, which was left out: .*variadic"):
        cudaffi.prototype(
            write(header, "int f(); int g(int *a, ...);"), library, outputs={"g": "a"}
        )
    monkeypatch.setenv("CC", "absent")
    with pytest.raises(ValueError, match="needs a C preprocessor"):
        cudaffi.prototype(header, library)


def test_a_header_is_parsed_once_and_again_when_anything_that_it_includes_changes(
    library, tmp_path
):
    header = install(tmp_path, library)
    code = f"""
        import pathlib, sys, cudaffi
        from cudaffi._codegen import cparse

        parsed, parsing = [], cparse.Parser.read_one.__code__
        sys.setprofile(lambda frame, *_: parsed.append(frame.f_code is parsing))
        toy = cudaffi.prototype(pathlib.Path({str(header)!r}), "toy")
        sys.setprofile(None)
        print(any(parsed), int(toy.TOY_BAD), len(toy.left_out), toy.toyMinus(3, 1))
    """
    assert [process.output(code) for _ in range(2)] == ["True 3 10 2", "False 3 10 2"]
    write(tmp_path / "include" / "toy" / "types.h", TYPES.replace("= 3", "= 4"))
    assert process.output(code) == "True 4 10 2"


def test_changing_outputs_does_not_reuse_the_cached_binding(library, tmp_path):
    header = install(tmp_path, library)
    assert cudaffi.prototype(header, library).toyCreate(5) == 5
    plans = np.zeros(1, "u8")
    cudaffi.prototype(header, library, outputs={"toyCreate": []}).toyCreate(plans, 6)
    assert plans[0] == 6


def test_a_library_finds_those_that_it_links_to_beside_itself(tmp_path):
    first = write(tmp_path / "first.c", "int inner(void) { return 4; }")
    second = write(tmp_path / "second.c", "int inner(void); int outer(void) { return inner(); }")
    soname = "-Wl,-soname,libtoyinner.so.2"
    inner = compile_library(tmp_path / "lib" / "libtoyinner.so.2", [first], soname)
    outer = compile_library(tmp_path / "lib" / "libtoyouter.so.1", [second, inner])
    toy = cudaffi.prototype("int outer(void);", outer)
    inner.rename(tmp_path / "away")
    with pytest.raises(cudaffi.LibraryNotFoundError, match="libtoyinner.so.2: cannot open"):
        toy.outer()
    (tmp_path / "away").rename(inner)
    assert toy.outer() == 4
