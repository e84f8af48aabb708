"""`cudaffi snapshot`, and the dispatcher's use of what it saves."""

import gzip
import json
import shutil
from pathlib import Path

import pytest
from support import process

from cudaffi._codegen.cparse import MAX_BYTES
from cudaffi._codegen.library import Library
from cudaffi._codegen.wheels import include_folders
from cudaffi._dispatch import numbering
from cudaffi._dispatch.artifacts import HEADERS
from cudaffi._dispatch.catalog import LIBRARIES, catalog

pytestmark = [pytest.mark.slow, pytest.mark.linux]

NEWEST = catalog("driver").versions[-1]
NEXT = numbering.text(NEWEST + 10)
NOVELTIES = """
    /* Größer als je zuvor. */
    typedef struct { int level; char tag[12]; float *weights; } CUnovelty;
    CUresult cuNovelSet(CUstream stream, int level);
    CUresult cuNovelGet(int *level);
    CUresult cuDeviceGetCount_v2(int *count, int *others);
    #define cuDeviceGetCount cuDeviceGetCount_v2
"""
NEXT_DRIVER = f"""
    static int kept;
    int cuDriverGetVersion(int *version) {{ *version = {NEWEST + 10}; return 0; }}
    int cuNovelSet(void *stream, int level) {{ kept = level; return level < 0; }}
    int cuNovelGet(int *level) {{ *level = kept; return 0; }}
    int cuDeviceGetCount(int *count) {{ *count = 1; return 0; }}
"""


def snapshot(*folders, **environment):
    return process.run("-m", "cudaffi", "snapshot", *folders, check=False, **environment)


def write_next_header(folder, newline="\n", encoding="utf-8"):
    """Writes the next toolkit's cuda.h from the newest snapshot, which is itself a header."""
    text = Path(HEADERS, numbering.text(NEWEST), "driver.h").read_text()
    text = text.replace(f"CUDA_VERSION ({NEWEST})", f"CUDA_VERSION {NEWEST + 10}") + NOVELTIES
    folder.mkdir(exist_ok=True)
    (folder / "cuda.h").write_text(text, encoding, newline=newline)
    return folder


@pytest.fixture(scope="module")
def taught(trimmed_package, c_library, tmp_path_factory):
    """A machine with the next driver, after `cudaffi snapshot` on its header."""
    machine = trimmed_package(numbering.text(NEWEST))
    machine["CUDAFFI_DRIVER_PATH"] = c_library("libcuda.so.1", NEXT_DRIVER)
    return machine, snapshot(write_next_header(tmp_path_factory.mktemp("include")), **machine)


@pytest.fixture
def own_copy(taught, tmp_path):
    """The same machine with a data folder that the test may damage, and the snapshot in it."""
    machine, _ = taught
    data = shutil.copytree(machine["CUDAFFI_DATA_DIR"], tmp_path / "data")
    return machine | {"CUDAFFI_DATA_DIR": data}, data / "snapshots" / NEXT / "driver.h"


def test_snapshot_shows_progress_and_lists_what_only_lib_offers(taught):
    _, done = taught
    assert done.returncode == 0
    assert f"[8/{len(LIBRARIES)}] cufile" in done.stderr
    lines = [" ".join(line.split()) for line in done.stdout.splitlines()]
    assert lines[0] == f"CUDA {NEXT}"
    assert lines[1].startswith("driver 1 new function, saved as ")
    assert lines[2:5] == [
        "only through lib: cuNovelGet: no rule covers `int *level`",
        "only through lib: cuDeviceGetCount_v2: no rule covers `others`",
        "runtime its header is not among these",
    ]


def test_the_dispatcher_uses_the_snapshot(taught):
    machine, _ = taught
    code = """
        import pytest
        from cudaffi import CudaError, driver as cu
        cu.cuNovelSet(None, level=7)
        pytest.raises(CudaError, cu.cuNovelSet, None, -1)
        cu.cuNovelSet(None, 8)
        level = cu.ffi.new("int *")
        print(cu.info.snapshot, cu.info.mode, cu.info.newer_than_snapshots)
        print(cu.lib.cuNovelGet(level), level[0], len(bytes(cu.CUnovelty())), cu.cuDeviceGetCount())
        print(pytest.raises(AttributeError, getattr, cu, "cuNovelGet").value)
    """
    assert process.output(code, **machine).splitlines() == [
        f"{NEXT} abi False",
        "0 8 24 1",
        "cuNovelGet: no rule covers `int *level`, so only plain CFFI offers it: call "
        "lib.cuNovelGet",
    ]


def test_a_snapshot_that_a_release_stored_still_serves(own_copy, c_library):
    machine, file = own_copy
    stored = Path(__file__).parents[1] / "data" / "snapshots-format-1" / "driver.h.gz"
    file.write_bytes(gzip.decompress(stored.read_bytes()))
    file.parent.rename(file.parent.with_name("13.9"))
    driver = c_library("libcuda.so.1", NEXT_DRIVER.replace(str(NEWEST + 10), "13090"))
    code = """
        from cudaffi import driver as cu
        cu.cuNovelSet(None, level=7)
        print(cu.info.snapshot, len(bytes(cu.CUnovelty())), cu.cuDeviceGetCount())
    """
    assert process.output(code, **machine | {"CUDAFFI_DRIVER_PATH": driver}) == "13.9 24 1"


def test_the_other_commands_know_the_new_version(taught):
    machine, _ = taught
    arguments = ("-m", "cudaffi", "diff", numbering.text(NEWEST), NEXT, "--library", "driver")
    assert "function added: cuNovelSet" in process.run(*arguments, check=False, **machine).stdout


def test_a_header_as_windows_saves_it_gives_the_same_snapshot(own_copy, tmp_path):
    machine, file = own_copy
    expected = file.read_bytes()
    file.unlink()
    snapshot(write_next_header(tmp_path / "mes en-têtes", "\r\n", "utf-8-sig"), **machine)
    assert file.read_bytes() == expected


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda file: file.chmod(0o666), "other users can change"),
        (lambda file: file.parent.parent.chmod(0o777), "other users can change"),
        (
            lambda file: file.write_text(file.read_text().replace("format 1", "format 2")),
            "a newer cudaffi",
        ),
        (lambda file: file.write_text(file.read_text()[:5000]), "not C that can be parsed"),
        (lambda file: file.write_bytes(b"\xff"), "cannot be read"),
    ],
    ids=["shared file", "shared folder", "newer format", "cut short", "binary"],
)
def test_a_bad_snapshot_is_ignored_and_doctor_says_why(own_copy, damage, reason):
    machine, file = own_copy
    damage(file)
    done = process.run("-m", "cudaffi", "doctor", "--json", check=False, **machine)
    report = json.loads(done.stdout)
    assert report["libraries"]["driver"]["snapshot"] == numbering.text(NEWEST)
    (problem,) = (p for p in report["problems"] if p["id"] == "snapshot-ignored")
    assert reason in problem["message"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda text: text.replace("_NO_DEVICE = 100,", "_NO_DEVICE = 99,"),
            "moved from 100 to 99",
        ),
        (lambda text: text[: text.index("CUresult cuInit(")], "lacks most functions"),
    ],
    ids=["renumbered", "cut short"],
)
def test_a_bad_header_leaves_the_earlier_snapshot(own_copy, tmp_path, change, message):
    machine, file = own_copy
    before, header = file.read_bytes(), write_next_header(tmp_path / "include") / "cuda.h"
    header.write_text(change(header.read_text()))
    done = snapshot(header.parent, **machine)
    assert done.returncode == 1
    assert message in done.stdout
    assert file.read_bytes() == before


def test_a_symbol_whose_signature_changed_is_left_to_lib(tmp_path):
    text = Path(HEADERS, "13.5", "nvvm.h").read_text()
    (tmp_path / "nvvm.h").write_text(text.replace("nvvmVersion(", "nvvmVersion(int extra, "))
    library = Library.read("nvvm", Path(HEADERS), {99000: str(tmp_path / "nvvm.h")})
    assert library.skipped == {"nvvmVersion": "nvvmVersion: its signature has changed"}
    ((versions, _),) = library.functions["nvvmVersion"]["routes"]
    assert list(versions) == catalog("nvvm").versions


def test_a_data_folder_that_others_can_change_is_refused(cli, tmp_path, monkeypatch):
    (tmp_path / "cuda.h").write_text(f"#define CUDA_VERSION {NEWEST + 10}\n")
    tmp_path.chmod(0o777)
    monkeypatch.setenv("CUDAFFI_DATA_DIR", str(tmp_path))
    status, _, err = cli("snapshot", tmp_path)
    assert status == 2
    assert "a folder that only you can change" in err


def test_a_version_that_is_shipped_is_left_alone(cli, tmp_path):
    (tmp_path / "cuda.h").write_text("#define CUDA_VERSION 12090\n")
    outcome = cli("snapshot", tmp_path, "--json")
    assert outcome.status == 0
    assert {done["status"] for done in outcome.json["libraries"].values()} == {"shipped"}


BOMB = "#define A0 x x\n" + "".join(f"#define A{n + 1} A{n} A{n}\n" for n in range(14))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "there is no cuda.h in"),
        (b"", "it defines no CUDA_VERSION"),
        (bytes(range(256)), "cuda.h cannot be used"),
        (b'#include "absent.h"', "absent.h"),
        (b'#include "cuda.h"', "nested"),
        (b"struct s { int bits : 3; };", "cuda.h:1: CFFI cannot lay out the field `bits`"),
        (b" " * (MAX_BYTES + 1), "larger than the limit of 8 MiB"),
        (BOMB.replace("x", "x" * 400).encode() + b"A14", "expand to more than the limit of 8 MiB"),
    ],
    ids=["none", "empty", "binary", "incomplete", "circular", "bitfield", "large", "exploding"],
)
def test_what_is_not_a_toolkit_gets_one_clear_error(cli, tmp_path, content, message):
    if content is not None:
        (tmp_path / "cuda.h").write_bytes(content)
    status, out, err = cli("snapshot", tmp_path)
    assert (status, out) == (2, "")
    assert message in err.splitlines()[-1]
    assert err.splitlines()[-1].startswith("cudaffi: ")


LAYOUTS = """
    import json
    from cudaffi._dispatch.catalog import catalog
    from cudaffi._dispatch.history import definition
    from cudaffi._dispatch.modules import SnapshotModule

    layouts = {{}}
    for library in {libraries}:
        known = catalog(library)
        ffi = SnapshotModule(known, known.snapshot_for({version}), "abi").ffi
        for name in ffi.list_types()[0]:
            is_defined = definition(known, known[name])["kind"] == "struct"
            if is_defined and (ctype := ffi.typeof(name)).kind in ("struct", "union"):
                fields = [(n, f.offset, ffi.sizeof(f.type)) for n, f in ctype.fields]
                layouts[library + "." + name] = ffi.sizeof(ctype), fields
    print(json.dumps(layouts))
"""


@pytest.mark.toolkit
def test_a_removed_version_comes_back_from_nvidias_headers(
    toolkit, has_large_wheels, trimmed_package
):
    if toolkit != NEWEST:
        pytest.skip("needs the newest toolkit")
    import nvidia

    includes = [f for root in nvidia.__path__ for f in include_folders(Path(root).parent)]
    minor = numbering.text(toolkit)
    machine = trimmed_package(numbering.text(catalog("driver").versions[-2]))
    assert snapshot(*includes, **machine).returncode == 0
    libraries = [n for n in LIBRARIES if has_large_wheels or "extra" not in catalog(n).library]
    for library in libraries:
        saved = machine["CUDAFFI_DATA_DIR"] / "snapshots" / minor / f"{library}.h"
        assert saved.read_text() == Path(HEADERS, minor, f"{library}.h").read_text()
    code = LAYOUTS.format(version=toolkit, libraries=libraries)
    restored = json.loads(process.output(code, **machine))
    assert restored["cufile.CUfileStatsLevel1_t"][0] == 624
    assert restored == json.loads(process.output(code))
