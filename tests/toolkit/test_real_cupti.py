"""CUPTI from its pinned wheel, as far as it works without a GPU."""

import ctypes
import re
from pathlib import Path

import pytest
from support.compiler import compile_library

import cudaffi
from cudaffi._codegen import wheels
from cudaffi.core.timing import recording, records

pytestmark = pytest.mark.toolkit

PROGRAM = """
#include <stddef.h>
#include <cupti_activity.h>
#define TRANSFER .bytes = 2, .start = 3, .end = 4, .deviceId = 5, .streamId = 6
const CUpti_Activity%(Kernel)s kernel = {
    .registersPerThread = 1, .start = 2, .end = 3, .deviceId = 4, .streamId = 5, .gridX = 6,
    .gridY = 7, .gridZ = 8, .blockX = 9, .blockY = 10, .blockZ = 11, .staticSharedMemory = 12,
    .dynamicSharedMemory = 13, .name = (const char *)14};
const CUpti_Activity%(Memcpy)s copy = {.copyKind = 1, TRANSFER};
const CUpti_Activity%(MemcpyPtoP)s peer_copy = {.copyKind = 1, TRANSFER};
const CUpti_Activity%(Memset)s fill = {.value = 1, TRANSFER};
const int numbers[] = {
    CUPTI_ACTIVITY_KIND_MEMCPY, CUPTI_ACTIVITY_KIND_MEMSET, CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL,
    CUPTI_ACTIVITY_KIND_MEMCPY2, CUPTI_ACTIVITY_FLAG_FLUSH_FORCED, CUPTI_ACTIVITY_MEMCPY_KIND_PTOP,
    CUPTI_API_EXIT, offsetof(CUpti_CallbackData, callbackSite)};
"""


@pytest.fixture(autouse=True)
def pinned(toolkit, has_large_wheels):
    if not has_large_wheels:
        pytest.skip("needs large wheels; run `nox -s libraries`")


def test_cupti_is_found_and_has_all_that_we_bind():
    assert "nvidia" in Path(cudaffi.cupti.info.path).parts
    assert cudaffi.cupti.info.missing == ()


def test_the_records_are_read_as_the_header_lays_out_their_newest_revisions(tmp_path):
    nvidia = next(each for each in Path(cudaffi.cupti.info.path).parents if each.name == "nvidia")
    folders = wheels.include_folders(nvidia.parent)
    [header] = (file for folder in folders for file in folder.glob("cupti_activity.h"))
    pattern = r"\} CUpti_Activity(Kernel|Memcpy|MemcpyPtoP|Memset)(\d+);"
    revisions = sorted(re.findall(pattern, header.read_text("latin-1")), key=lambda r: int(r[1]))
    (tmp_path / "records.c").write_text(PROGRAM % {name: name + n for name, n in revisions})
    options = (word for folder in folders for word in ("-I", folder))
    built = compile_library(tmp_path / "records.so", [tmp_path / "records.c"], *options)
    library = ctypes.CDLL(str(built))

    def fields(layout, name):
        return list(layout.unpack((ctypes.c_char * layout.size).in_dll(library, name).raw))

    assert fields(records.KERNEL_RECORD, "kernel") == list(range(1, 15))
    for name in ("copy", "peer_copy", "fill"):
        assert fields(records.TRANSFER_RECORD, name) == list(range(1, 7)), name
    ours = [*records.KINDS, recording._FLUSH_FORCED, max(records._DIRECTIONS), 1, 0]
    assert list((ctypes.c_int * 8).in_dll(library, "numbers")) == ours
