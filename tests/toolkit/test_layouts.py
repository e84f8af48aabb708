"""Each snapshot against NVIDIA's original header, as a C compiler sees that."""

import ctypes
import re
from pathlib import Path

import pytest
from support.compiler import compile_library
from support.standin import header
from support.system import IS_WINDOWS

import cudaffi
from cudaffi._codegen import refresh, snapshot, wheels
from cudaffi._codegen.includes import GRAPHICS_HEADERS, SYSTEM_DECLARATIONS
from cudaffi._codegen.model import Enum, Named, Record
from cudaffi._dispatch import numbering
from cudaffi._dispatch.artifacts import HEADERS
from cudaffi._dispatch.catalog import LIBRARIES, catalog
from cudaffi._dispatch.modules import SnapshotModule

pytestmark = pytest.mark.toolkit


@pytest.fixture(scope="module")
def includes(toolkit):
    nvidia = next(
        folder for folder in Path(cudaffi.nvrtc.info.path).parents if folder.name == "nvidia"
    )
    return wheels.include_folders(nvidia.parent)


@pytest.fixture(params=LIBRARIES)
def library(request, toolkit, has_large_wheels):
    if "extra" in catalog(request.param).library and not has_large_wheels:
        pytest.skip("needs large wheels; run `nox -s libraries`")
    if (
        toolkit not in catalog(request.param).versions
        or not catalog(request.param).library["sonames"]
    ):
        pytest.skip("this minor has no wheel of the library")
    return request.param


def field_facts(ffi, c_type, ctype, prefix="", base=0):
    """C expressions for the offset and size of every field, with CFFI's values."""
    for name, field in ctype.fields:
        path = prefix + name
        yield f"offsetof({c_type}, {path})", base + field.offset
        yield f"sizeof((({c_type} *)0)->{path})", ffi.sizeof(field.type)
        inner = field.type
        if inner.kind == "array":
            inner, path = inner.item, f"{path}[0]"
            yield f"sizeof((({c_type} *)0)->{path})", ffi.sizeof(inner)
        if inner.kind in ("struct", "union"):
            yield from field_facts(ffi, c_type, inner, f"{path}.", base + field.offset)


def our_facts(library, version, mode):
    known, declared = catalog(library), header(library, version)
    module = SnapshotModule(known, version, mode)
    ffi = module.ffi
    assert module.mode == mode
    for name, ctype in declared.types.items():
        if isinstance(ctype, Enum):
            yield f"sizeof({name})", ffi.sizeof(name)
            yield from ((member, ffi.integer_const(member)) for member, _ in ctype.members)
        elif isinstance(declared.resolve(Named(name)), Record):
            entry = known[name.split()[-1]]
            layouts = (
                known[entry["type"]]["layouts"] if entry["kind"] == "alias" else entry["layouts"]
            )
            yield f"sizeof({name})", ffi.sizeof(name)
            # ABI mode cannot tell CFFI an alignment, so structs are allocated by the catalog's.
            yield (
                f"_Alignof({name})",
                next(layout["alignment"] for versions, layout in layouts if version in versions),
            )
            if mode == "api":
                yield f"_Alignof({name})", ffi.alignof(name)
            yield from field_facts(ffi, name, ffi.typeof(name))
    yield from ((name, ffi.integer_const(name)) for name in declared.constants)


def test_layouts_and_values_equal_the_compilers(library, toolkit, includes, mode, tmp_path):
    facts = list(our_facts(library, toolkit, mode))
    for name in GRAPHICS_HEADERS:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    headers = catalog(library).library["headers"]
    if absent := [n for n in headers if not any((folder / n).exists() for folder in includes)]:
        assert IS_WINDOWS, "only there does CUDA lack EGL and VDPAU"
        headers = [name for name in headers if name not in absent]
        facts = [
            fact for fact in facts if not re.search("egl|vdp|^max_planes$", fact[0], re.IGNORECASE)
        ]
    lines = [f"#include <{name}>" for name in ("stdio.h", "stddef.h", "stdint.h")]
    lines += [
        "#define FILE cudaffi_file",
        SYSTEM_DECLARATIONS,
        *(f"#include <{n}>" for n in headers),
    ]
    lines += [
        "#define BOTH(x) {(x) < 0, (unsigned long long)(x)},",
        "const unsigned long long facts[][2] = {",
        *(f"BOTH({expression})" for expression, _ in facts),
        "};",
    ]
    (tmp_path / "facts.c").write_text("\n".join(lines))
    folders = (word for folder in (tmp_path, *includes) for word in ("-I", folder))
    compiled = compile_library(tmp_path / "facts.so", [tmp_path / "facts.c"], *folders)
    table = (ctypes.c_uint64 * 2 * len(facts)).in_dll(ctypes.CDLL(str(compiled)), "facts")
    values = [value - (is_negative << 64) for is_negative, value in table]
    assert facts
    assert [
        (fact, value) for fact, value in zip(facts, values, strict=True) if fact[1] != value
    ] == []


@pytest.mark.linux
def test_the_snapshot_is_what_the_real_header_gives(library, toolkit, includes):
    committed = Path(HEADERS, numbering.text(toolkit), f"{library}.h")
    assert refresh.take_snapshot(Path(HEADERS), library, includes) == committed.read_text()
    assert snapshot.write(header(library, toolkit)) == committed.read_text()
