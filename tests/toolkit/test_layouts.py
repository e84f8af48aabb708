"""Each snapshot against NVIDIA's original header, as a C compiler sees that."""

import subprocess
from pathlib import Path

import pytest
from support.standin import header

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
    if toolkit not in catalog(request.param).versions:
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
    lines = [f"#include <{name}>" for name in ("stdio.h", "stddef.h", "stdint.h")]
    lines += [
        SYSTEM_DECLARATIONS,
        *(f"#include <{n}>" for n in catalog(library).library["headers"]),
    ]
    lines.append('#define SHOW(x) printf("%d %llu\\n", (x) < 0, (unsigned long long)(x));')
    lines += ["int main(void) {", *(f"SHOW({expression})" for expression, _ in facts), "}"]
    (tmp_path / "facts.c").write_text("\n".join(lines))
    subprocess.run(
        ["cc", "-w", "-I.", *(f"-I{folder}" for folder in includes), "facts.c", "-o", "facts"],
        cwd=tmp_path,
        check=True,
    )
    printed = subprocess.run(
        [tmp_path / "facts"], capture_output=True, text=True, check=True
    ).stdout
    values = [
        int(value) - (int(negative) << 64)
        for negative, value in map(str.split, printed.splitlines())
    ]
    assert facts
    assert [
        (fact, value) for fact, value in zip(facts, values, strict=True) if fact[1] != value
    ] == []


def test_the_snapshot_is_what_the_real_header_gives(library, toolkit, includes):
    committed = Path(HEADERS, numbering.text(toolkit), f"{library}.h")
    assert refresh.take_snapshot(Path(HEADERS), library, includes) == committed.read_text()
    assert snapshot.write(header(library, toolkit)) == committed.read_text()
