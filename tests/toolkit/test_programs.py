"""Programs, the linker and the cache, with real compilers and no driver."""

import os
import pickle
import subprocess
import sys
import time
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import kernels
from support.system import IS_WINDOWS, open_to_everyone

import cudaffi
from cudaffi._engine.values.kernel_values import BYTES, INTEGER, REAL
from cudaffi.core.compiling import cache as code_cache
from cudaffi.core.compiling import ptx, typed, with_nvrtc
from cudaffi.core.compiling.job import Job
from cudaffi.core.compiling.toolkit import Toolkit

pytestmark = [pytest.mark.toolkit, pytest.mark.usefixtures("toolkit")]
ARCH = "sm_80"
VALUE = '#include "value.h"\nextern "C" __global__ void k(int *out) { *out = VALUE; }'


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDAFFI_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache" / "code"


@pytest.fixture
def compilations(monkeypatch):
    """Counts the real compilations."""
    calls, real = [], typed.build
    monkeypatch.setattr(typed, "build", lambda *given: calls.append(1) or real(*given))
    return calls


def parameters(code, name):
    return code._live().signatures[code._live().names.get(name, name)]


def needs_nvjitlink(toolkit):
    if toolkit < 12000:
        pytest.skip("CUDA 11 has no nvJitLink")


def test_the_default_target_is_a_cubin_that_knows_its_parameters():
    source = """
        #include <cuda_fp16.h>
        struct Pair { int a; double b; };
        template <class T> __global__ void scale(T a, T *x, bool b, Pair p, __half h, short s) {}
    """
    code = cudaffi.Program(source).compile(
        arch=ARCH, names=["scale<float>"], options=["-std=c++17"]
    )
    assert (code.kind, code.code[:4]) == ("cubin", b"\x7fELF")
    assert parameters(code, "scale<float>") == (
        (REAL, 4),
        (INTEGER, 8),
        (INTEGER, 1),
        (BYTES, 16),
        (BYTES, 2),
        (INTEGER, 2),
    )
    with pytest.raises(ValueError, match=r"no kernel 'scal'; the code has scale<float>\..*names="):
        code.kernel("scal")


def test_the_newest_architecture_shows_its_parameters_too():
    newest = f"sm_{max(cudaffi.nvrtc.nvrtcGetSupportedArchs())}"
    code = cudaffi.Program(kernels.SAXPY).compile(arch=newest)
    assert parameters(code, "saxpy") == ((REAL, 4), (INTEGER, 8), (INTEGER, 8), (INTEGER, 4))


@pytest.mark.parametrize("target", ["cubin", "ptx", "ltoir"])
def test_code_survives_pickling_and_a_file(toolkit, tmp_path, target):
    if target == "ltoir" and toolkit < 12000:
        with pytest.raises(cudaffi.SymbolUnavailableError, match="nvrtcGetLTOIR"):
            cudaffi.Program(kernels.SAXPY).compile(target, arch=ARCH)
        return
    code = cudaffi.Program(kernels.SAXPY).compile(target, arch=ARCH)
    assert pickle.loads(pickle.dumps(code))._parts() == code._parts()
    assert pickle.loads(pickle.dumps(code.kernel("saxpy"))).name == "saxpy"
    (tmp_path / "code").write_bytes(code.code)
    assert cudaffi.ObjectCode(tmp_path / "code").kind == target


def test_a_stored_pickle_of_format_1_opens():
    stored = b"ccudaffi.core.pickles\nrestore\n"
    stored += b"(I1\nVobject code\nC\x04\x7fELFVcubin\n}(Vk\n(I1\nI4\nt\x85dtR."
    assert pickle.loads(stored)._parts()[:4] == (b"\x7fELF", "cubin", {}, {"k": ((REAL, 4),)})
    with pytest.raises(pickle.UnpicklingError, match="upgrade cudaffi"):
        pickle.loads(stored.replace(b"(I1\nVobj", b"(I9\nVobj"))


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "latin-1"])
def test_a_file_compiles_in_any_encoding_and_with_any_line_ending(tmp_path, newline, encoding):
    folder = tmp_path / "my kérnels"
    folder.mkdir()
    (folder / "k.cu").write_text(f"// größe\n{VALUE}", encoding=encoding, newline=newline)
    header = "// größe\n#define VALUE 12345\n"
    (folder / "value.h").write_text(header, encoding=encoding, newline=newline)
    assert b"12345" in cudaffi.Program(folder / "k.cu").compile("ptx", arch=ARCH).code


def test_wrong_programs_are_explained():
    program = cudaffi.Program(kernels.SAXPY)
    for call, error, message in [
        (lambda: cudaffi.Program("saxpy.cu"), ValueError, "pathlib.Path"),
        (lambda: cudaffi.Program(kernels.SAXPY.encode("utf-16")), ValueError, "UTF-8"),
        (lambda: cudaffi.Program(Path("absent.cu")), FileNotFoundError, "absent.cu"),
        (
            lambda: cudaffi.Program("x = ;").compile(arch=ARCH),
            cudaffi.CompileError,
            r"program.cu\(1\)",
        ),
        (lambda: program.compile("sass", arch=ARCH), ValueError, "target must be one of"),
        (lambda: program.compile(arch="sm_1"), ValueError, "arch must name"),
        (lambda: program.compile(arch=ARCH, options=["-arch=sm_90"]), ValueError, "as arch="),
        (lambda: cudaffi.ObjectCode(b"junk"), ValueError, "not a cubin"),
        (lambda: cudaffi.Linker(program), TypeError, "ObjectCode"),
    ]:
        with pytest.raises(error, match=message):
            call()


@pytest.mark.parametrize("target", ["cubin", "ptx", "ltoir"])
def test_units_link_without_a_driver(toolkit, target):
    needs_nvjitlink(toolkit)
    units = [
        cudaffi.Program(source).compile(
            target, arch=ARCH, options=["-rdc=true"] * (target != "ltoir")
        )
        for source in (kernels.CALLER, kernels.CALLEE)
    ]
    linked = cudaffi.Linker(*units).link(arch=ARCH)
    assert (linked.kind, parameters(linked, "call")) == ("cubin", ((INTEGER, 8),))
    with pytest.raises(cudaffi.CompileError, match=kernels.missing_callee(toolkit)):
        cudaffi.Linker(units[0]).link(arch=ARCH)


def test_ptx_is_a_source_too(toolkit):
    needs_nvjitlink(toolkit)
    text = cudaffi.Program(kernels.SAXPY).compile("ptx", arch=ARCH).code.decode()
    code = cudaffi.Program("\ufeff" + text.replace("\n", "\r\n")).compile(arch=ARCH)
    assert (code.kind, parameters(code, "saxpy")[0]) == ("cubin", (REAL, 4))


def test_an_architecture_newer_than_the_linker_is_an_error_after_an_lto_link_too(toolkit):
    needs_nvjitlink(toolkit)
    unit = cudaffi.Program('extern "C" __global__ void first() {}').compile("ltoir", arch=ARCH)
    linker = cudaffi.Linker(unit)
    linker.link(arch=ARCH)
    ptx = cudaffi.Program(kernels.SAXPY).compile("ptx", arch=ARCH).code
    for build in (linker.link, cudaffi.Program(ptx).compile):
        with pytest.raises(ValueError if toolkit < 13000 else cudaffi.CompileError, match="_199"):
            build(arch="sm_199")


def test_the_cache_is_keyed_by_source_headers_and_options(tmp_path, compilations):
    (tmp_path / "value.h").write_text('#include "deeper/number.h"')
    (tmp_path / "deeper").mkdir()

    def compiled(number, source=VALUE, *options):
        (tmp_path / "deeper" / "number.h").write_text(f"#define VALUE {number}")
        code = (
            cudaffi.Program(source)
            .compile("ptx", arch=ARCH, options=[f"--include-path={tmp_path}", *options])
            .code
        )
        return str(number).encode() in code, len(compilations)

    assert [compiled(11111), compiled(11111), compiled(22222), compiled(11111)] == [
        (True, n) for n in (1, 1, 2, 2)
    ]
    assert [compiled(11111, VALUE + " "), compiled(11111, VALUE, "-DX")] == [(True, 3), (True, 4)]
    by_macro = VALUE.replace('#include "value.h"', '#define NAME "value.h"\n#include NAME')
    assert [compiled(33333, by_macro), compiled(44444, by_macro)] == [(True, 5), (True, 6)]


def test_a_header_saved_during_a_compile_does_not_spoil_the_cache(tmp_path, monkeypatch):
    header, real = tmp_path / "value.h", typed.build

    def compiled():
        header.write_text("#define VALUE 11111")
        return cudaffi.Program(VALUE).compile("ptx", arch=ARCH, options=[f"-I{tmp_path}"]).code

    def save_and_compile(*given):
        header.write_text("#define VALUE 22222")
        return real(*given)

    with monkeypatch.context() as patch:
        patch.setattr(typed, "build", save_and_compile)
        assert b"22222" in compiled()
    assert b"11111" in compiled()


@pytest.mark.parametrize(
    "damage",
    ["corrupt", "empty", "writable by others", "folder writable by others"],
)
def test_a_damaged_or_unsafe_entry_is_not_loaded(cache, compilations, damage):
    good = cudaffi.Program(kernels.SAXPY).compile(arch=ARCH).code
    (entry,) = cache.iterdir()
    assert IS_WINDOWS or not (entry.stat().st_mode | cache.stat().st_mode) & 0o077
    {
        "corrupt": lambda: entry.write_bytes(entry.read_bytes()[:-9] + b"corrupted"),
        "empty": lambda: entry.write_bytes(b""),
        "writable by others": lambda: open_to_everyone(entry),
        "folder writable by others": lambda: open_to_everyone(cache),
    }[damage]()
    assert cudaffi.Program(kernels.SAXPY).compile(arch=ARCH).code == good
    assert len(compilations) == 2


def test_the_cache_is_bounded_and_can_be_off(cache, monkeypatch, compilations):
    def compile_large(number):
        cudaffi.Program(f"__device__ int table[100000] = {{{number}, 1}};").compile(arch=ARCH)

    monkeypatch.setenv("CUDAFFI_CACHE_MB", "1")
    for number in (1, 2, 1, 3, 1):
        compile_large(number)
        time.sleep(0.02)  # The file system's clock is coarse.
    assert len(compilations) == 3
    assert 0 < sum(entry.stat().st_size for entry in cache.iterdir()) <= 1 << 20
    monkeypatch.setenv("CUDAFFI_CACHE_MB", "0")
    compile_large(1)
    assert len(compilations) == 4
    monkeypatch.setenv("CUDAFFI_CACHE_MB", "lots")
    with pytest.raises(cudaffi.ConfigurationError, match="CUDAFFI_CACHE_MB='lots'"):
        compile_large(1)


def test_an_entry_too_large_for_the_cache_leaves_the_others(monkeypatch, compilations):
    monkeypatch.setenv("CUDAFFI_CACHE_MB", "1")
    for source in (kernels.SAXPY, "__device__ int table[300000] = {1, 1};", kernels.SAXPY):
        cudaffi.Program(source).compile(arch=ARCH)
    assert len(compilations) == 2


def test_storing_an_entry_seldom_scans_the_cache(cache, monkeypatch):
    scans, real = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: scans.append(path) or real(path))
    monkeypatch.setenv("CUDAFFI_CACHE_MB", "4")
    compiler, stores = Toolkit(__file__, 13, 0), 2048
    for number in range(stores):
        code_cache.fetch(compiler, number, lambda: b"small")
    assert len(scans) <= 10
    assert 896 <= len(os.listdir(cache)) <= 1024
    assert code_cache.fetch(compiler, stores - 1, lambda: b"built again") == b"small"


@pytest.mark.parametrize(
    "text",
    [
        "// you must #include the header",
        "/*\n#include NAME\n*/",
        "// a continued comment \\\n#include NAME",
        '__device__ char help[] = "#include NAME";',
        '__device__ char help[] = R"x(\n#include NAME\n)x";',
        "#if 0\n#error please #include it first\n#endif",
    ],
)
def test_what_only_looks_like_an_include_leaves_the_cache_on(compilations, text):
    for _ in range(2):
        cudaffi.Program(f"{text}\n{kernels.SAXPY}").compile(arch=ARCH)
    assert len(compilations) == 1


def test_a_macro_that_only_names_nvidias_headers_leaves_the_cache_on(compilations):
    source = "#define STD(name) <cuda/std/name>\n#include STD(cstdint)\n"
    for _ in range(2):
        cudaffi.Program(source + kernels.SAXPY).compile(arch=ARCH)
    assert len(compilations) == 1


@pytest.mark.parametrize("way", ["source", "defines", "options"])
def test_a_macro_that_names_the_users_header_gives_no_stale_code(tmp_path, way):
    (tmp_path / "own").mkdir()
    own = "<own/value.h>"
    source = f"#define NAME {own}\n" * (way == "source")
    source += "#ifndef NAME\n#define NAME <cuda/std/cstdint>\n#endif\n"
    program = cudaffi.Program(source + VALUE.replace('"value.h"', "NAME"))
    options = [f"-I{tmp_path}", *[f"-DNAME={own}"] * (way == "options")]
    defines = {"NAME": own} if way == "defines" else None
    for number in (b"11111", b"22222"):
        (tmp_path / "own" / "value.h").write_bytes(b"#define VALUE " + number)
        assert number in program.compile("ptx", arch=ARCH, options=options, defines=defines).code


def test_naming_the_toolkits_own_folders_does_not_make_them_be_read():
    nvrtc = with_nvrtc.Nvrtc()
    options = [f"-I{folder}/." for folder in nvrtc.toolkit.folders()]
    included = nvrtc.included(Job("#include <cuda/atomic>", "k.cu", {}, "", "", options, {}, ()))
    assert included.texts == []
    assert any(Path(path).match("cuda/atomic") for path, _ in included.fingerprint())


def test_a_missing_home_only_loses_the_cache(monkeypatch):
    for variable, value in {
        "CUDAFFI_CACHE_DIR": "",
        "XDG_CACHE_HOME": "",
        "HOME": os.devnull,
    }.items():
        monkeypatch.setenv(variable, value)
    assert cudaffi.Program(kernels.SAXPY).compile(arch=ARCH).kind == "cubin"


def test_processes_share_the_cache_and_one_killed_while_writing_does_no_harm(cache, compilations):
    compile_it = f"import cudaffi; cudaffi.Program({kernels.SAXPY!r}).compile(arch={ARCH!r})"
    die = "import os; os.replace = lambda *_: os.kill(os.getpid(), 9); "
    assert subprocess.run(
        [sys.executable, "-P", "-c", die + compile_it], check=False
    ).returncode == (9 if IS_WINDOWS else -9)
    workers = [subprocess.Popen([sys.executable, "-P", "-c", compile_it]) for _ in range(3)]
    assert [worker.wait() for worker in workers] == [0] * 3
    assert cudaffi.Program(kernels.SAXPY).compile(arch=ARCH).kernel("saxpy")
    assert compilations == []


WORDS = [
    b".entry ",
    b".param ",
    b".u64 ",
    b".f32 ",
    b".b8 ",
    b".align 8 ",
    b"k",
    b"(",
    b")",
    b"[",
    b"]",
    b"9",
    b",",
    b"/*",
    b"*/",
    b"//",
    b'"',
    b"\n",
    b"{",
    b"\xff",
]


@settings(derandomize=True, max_examples=500, deadline=None, database=None)
@given(st.lists(st.sampled_from(WORDS), max_size=40).map(b"".join))
def test_any_text_is_read_as_ptx_without_an_error(text):
    for listed in ptx.signatures(b".entry k(" + text).values():
        assert listed is None or all(
            kind in (INTEGER, REAL, BYTES) and size >= 0 for kind, size in listed
        )


def test_comments_in_ptx_declare_nothing():
    text = b'// .entry a(.param .u32 p)\n.file 1 "/* .entry b()"\n'
    text += b".entry c(/* , */ .param .u64 .ptr .align 1 p) {} .entry d {}"
    assert ptx.signatures(text) == {"c": ((INTEGER, 8),), "d": ()}


@pytest.mark.parametrize(
    ("source", "settings"),
    [
        (VALUE, {"name": "inner/k.cu"}),
        (VALUE.replace('"value.h"', '/* why */ "inner/value.h"'), {}),
        (VALUE.replace('include "value.h"', '/**/ include "inner/value.h"'), {}),
        (VALUE.replace("value.h", "inner/windows.h"), {}),
        (f'__device__ char a[] = "/*", b = \'"\';\n{VALUE} // */', {"name": "inner/k.cu"}),
        (f"__device__ int a = 1'000; /* ' */ \n{VALUE} // */", {"name": "inner/k.cu"}),
        (VALUE.replace("value.h", "inner//value.h"), {}),
    ],
    ids=[
        "beside the name",
        "comment after",
        "comment before",
        "continued line",
        "no comment in a string",
        "digit separator",
        "two slashes",
    ],
)
def test_no_way_to_include_a_header_gives_stale_code(tmp_path, monkeypatch, source, settings):
    monkeypatch.chdir(tmp_path)
    Path("inner").mkdir()
    Path("inner/windows.h").write_bytes(b'#include \\\r\n"value.h"\r\n')
    for number in (b"11111", b"22222"):
        Path("inner/value.h").write_bytes(b"#define VALUE " + number)
        assert number in cudaffi.Program(source, **settings).compile("ptx", arch=ARCH).code


@pytest.mark.parametrize("way", ["given header", "padded option"])
def test_other_folders_that_the_compiler_searches_are_watched(tmp_path, way):
    given = {f"{tmp_path}/given.h": '#include "value.h"'}
    program, options = (
        (cudaffi.Program(VALUE.replace("value.h", *given), headers=given), [])
        if way == "given header"
        else (cudaffi.Program(VALUE), [f" -I{tmp_path} "])
    )
    for number in (b"11111", b"22222"):
        (tmp_path / "value.h").write_bytes(b"#define VALUE " + number)
        assert number in program.compile("ptx", arch=ARCH, options=options).code


def test_a_namesake_in_the_working_folder_does_not_replace_a_header(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("inner").mkdir()
    Path("inner/k.cu").write_text(VALUE)
    Path("inner/value.h").write_text("#define VALUE 11111")
    Path("value.h").write_text("#define VALUE 22222", encoding="utf-8-sig")
    assert b"11111" in cudaffi.Program(Path("inner/k.cu")).compile("ptx", arch=ARCH).code


def test_upgraded_toolkit_headers_give_new_code(tmp_path, monkeypatch):
    monkeypatch.setattr(Toolkit, "folders", lambda _: (tmp_path,))
    for number in (11111, 22222):
        (tmp_path / "value.h").write_text('#include "detail.h"')
        os.utime(tmp_path / "value.h", (number, number))
        (tmp_path / "detail.h").write_text(f"#define VALUE {number}")
        assert b"%d" % number in cudaffi.Program(VALUE).compile("ptx", arch=ARCH).code


def test_wrong_arguments_are_named():
    for call, message in [
        (lambda: cudaffi.Program("", name=1), "name must be a str"),
        (lambda: cudaffi.Program("", headers=["a.h"]), "headers must be a Mapping"),
        (lambda: cudaffi.Program("", headers={Path("a.h"): ""}), "header's name must be a str"),
        (lambda: cudaffi.Program("").compile(arch=ARCH, options=None), "options must be a list"),
    ]:
        with pytest.raises(TypeError, match=message):
            call()


def test_an_include_folder_may_have_accents(tmp_path):
    (tmp_path / "José").mkdir()
    (tmp_path / "José" / "value.h").write_text("#define VALUE 12345")
    options = [f"-I{tmp_path / 'José'}"]
    assert b"12345" in cudaffi.Program(VALUE).compile("ptx", arch=ARCH, options=options).code
