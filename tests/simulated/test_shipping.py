"""Code for several architectures, and the file that `save` writes."""

import ctypes
import io
import json
import os
import pickle
import zipfile
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from support import process
from support.leaks import enters_python
from support.on_host import nvrtc_or_skip

import cudaffi
from cudaffi.core.compiling import archive

SOURCE = """
#include <cudaffi/array.cuh>
struct Body { int id; double mass; };
__constant__ Body sun;
template <class T, int W> __global__ void rms(cudaffi::array<const T, 2> x, T *y) { *y = W; }
extern "C" __global__ void weigh(const Body *bodies, double *out) {
    *out = bodies->mass + sun.mass;
}
"""
NAMES = ["rms<float, 1>", "rms<float, 8>", "rms<double, 8>"]
STORED = Path(__file__).parents[1] / "data" / "saved-code-format-1" / "kernels.cudaffi"


@pytest.fixture
def code():
    return cudaffi.ObjectCode(STORED)


def test_a_file_of_format_1_opens_with_its_kernels_and_types(sim, dev, code):
    assert (code.kind, code.kernels) == ("bundle", (*sorted(NAMES), "weigh"))
    assert code.dtype("Body") == np.dtype([("id", "i4"), ("mass", "f8")], align=True)
    weigh, out, launches = code.kernel("weigh"), dev.zeros(1), sim.launches
    weigh(dev.zeros(1, code.dtype("Body")), out, threads=1)
    with pytest.raises(TypeError, match="`mass` is float64 at byte 8"):
        weigh(dev.zeros(4, "i4"), out, threads=1)
    assert sim.launches == launches + 1


def test_a_file_of_format_1_knows_how_its_kernels_use_textures(sim, dev):
    pairs = cudaffi.ObjectCode(STORED.with_name("steps.cudaffi")).kernel("pairs")
    line, image = (cudaffi.Texture(np.zeros(shape, "f4"), writable=True) for shape in (8, (8, 8)))
    pairs([(line, None, line.surface)], 0, threads=1)
    with pytest.raises(TypeError, match="only as a 1D surface;"):
        pairs([(line, None, image.surface)], 0, threads=1)


def test_loading_needs_no_nvrtc_and_runs_no_pickle(sim):
    program = f"""import cudaffi, pathlib, pickle
pickle.loads = pickle.load = pickle.Unpickler = None
cudaffi.ObjectCode(pathlib.Path({str(STORED)!r})).kernel("weigh")(None, None, threads=1)"""
    assert process.run("-c", program, CUDAFFI_NVRTC_PATH=os.devnull).stderr == ""


def test_saving_keeps_everything_and_gives_the_same_bytes_again(code, tmp_path):
    code.save(path := tmp_path / "my kérnels.cudaffi")
    again = cudaffi.ObjectCode(path)
    again.save(str(tmp_path / "again"))
    assert again._parts() == code._parts() == pickle.loads(pickle.dumps(code))._parts()
    assert (tmp_path / "again").read_bytes() == path.read_bytes()
    assert cudaffi.ObjectCode(code.code).kind == "bundle"


def test_a_damaged_file_is_refused_or_loads_unchanged(code):
    content = STORED.read_bytes()
    cut = [content[:length] for length in range(2, len(content), 97)]
    flipped = [
        content[:at] + bytes([content[at] ^ 0x55]) + content[at + 1 :]
        for at in (*range(2, 80), *range(80, len(content), 13), *range(len(content))[-160:])
    ]
    refused = 0
    for each in cut + flipped:
        try:
            assert cudaffi.ObjectCode(each)._parts() == code._parts()
        except ValueError as error:
            refused += "damaged" in str(error)
    assert refused > len(cut)


def with_manifest(**changes):
    members = archive.unpack(STORED.read_bytes())
    manifest = json.loads(members["cudaffi.json"]) | changes
    return archive.pack(members | {"cudaffi.json": json.dumps(manifest).encode()})


def test_a_newer_format_and_a_foreign_archive_are_refused():
    with pytest.raises(ValueError, match="format 2; upgrade cudaffi"):
        cudaffi.ObjectCode(with_manifest(format=2, names=None))
    with zipfile.ZipFile(other := io.BytesIO(), "w") as written:
        written.writestr("notes.txt", "")
    with pytest.raises(ValueError, match="damaged .*cudaffi.json"):
        cudaffi.ObjectCode(other.getvalue())


def test_a_long_of_another_size_is_refused():
    other = 12 - ctypes.sizeof(ctypes.c_long)
    assert cudaffi.ObjectCode(with_manifest(long_bytes=other)).kernels
    with_long = dict(signatures={"_Z1kPl": [[0, 8]]}, spellings={"_Z1kPl": "_Z1kPl"})
    with pytest.raises(ValueError, match=f"`long`, which had {other} bytes"):
        cudaffi.ObjectCode(with_manifest(long_bytes=other, **with_long))


@pytest.mark.parametrize(
    ("members", "device", "chosen"),
    [
        ("80.cubin 86.cubin 80.ptx 86.ptx", "89", "86.cubin"),
        ("80.cubin 86.cubin 80.ptx 86.ptx", "80", "80.cubin"),
        ("80.cubin 120.cubin 80.ptx 120.ptx", "90", "80.ptx"),
        ("80.cubin 90.cubin 90a.cubin 80.ptx 90.ptx", "90", "90a.cubin"),
        ("80.cubin 90a.cubin 80.ptx", "100", "80.ptx"),
        ("100a.cubin 100f.cubin", "103", "100f.cubin"),
        ("86.cubin 86.ptx 100a.cubin", "80", None),
    ],
)
def test_each_gpu_gets_the_code_that_fits_it_best(members, device, chosen):
    content = archive.pack({f"sm_{name}": name.encode() for name in members.split()})
    image = cudaffi.ObjectCode(content)._image
    if chosen:
        assert image.member_for(device).code == chosen.encode()
    else:
        with pytest.raises(ValueError, match="for sm_86, sm_100a, and none of that runs on sm_80"):
            image.member_for(device)


def test_a_launch_takes_the_instance_for_its_arrays(sim, dev, code, mode):
    rms, single, double = code.kernel("rms"), dev.zeros((1, 1), "f4"), dev.zeros((1, 1))
    stored = pickle.loads(pickle.dumps(rms[np.float32, 8]))
    for kernel, x in ((rms, double), (rms[np.float32, 1], single), (stored, single)):
        assert enters_python(partial(kernel, x, x, threads=1)) == (mode == "abi")
    assert repr(stored).startswith("<Kernel rms<float, 8>(cudaffi::array<const float, 2")
    with pytest.raises(TypeError, match=r"may be rms<float, .> or rms<float, .>; give"):
        rms(single, single, threads=1)
    with pytest.raises(TypeError, match="no instance of rms takes these arrays of int32, int32"):
        rms(single.view("i4"), single.view("i4"), threads=1)
    with pytest.raises(ValueError, match="has no rms<float, 2>; it has"):
        rms[np.float32, 2]


@pytest.mark.toolkit
def test_a_list_of_architectures_gives_a_cubin_and_ptx_for_each(code):
    nvrtc_or_skip()
    program = cudaffi.Program(SOURCE)
    fresh = program.compile(arch=["sm_80", "sm_90", "sm_80"], names=NAMES)
    members = archive.unpack(fresh.code)
    assert [*members] == ["sm_80.cubin", "sm_90.cubin", "sm_80.ptx", "sm_90.ptx"]
    assert members["sm_90.cubin"] == program.compile(names=NAMES).code
    assert fresh.kernel("weigh").parameters == code.kernel("weigh").parameters
    for mistake in ({"arch": []}, {"arch": ["sm_80"], "target": "ptx"}, {"arch": ["90"]}):
        with pytest.raises(ValueError, match="arch"):
            program.compile(**mistake)


@pytest.mark.toolkit
def test_types_that_differ_between_architectures_are_refused():
    nvrtc_or_skip()
    source = "struct S { char bytes[__CUDA_ARCH__]; }; __global__ void k(S *) {}"
    with pytest.raises(ValueError, match="differ between the architectures"):
        cudaffi.Program(source).compile(arch=["sm_80", "sm_90"])


@pytest.mark.toolkit
def test_only_the_parameters_that_differ_choose_an_instance(sim, dev):
    nvrtc_or_skip()
    program = cudaffi.Program("template <class T> __global__ void k(T *x, unsigned char *mask) {}")
    kernel, mask = program.compile(names=["k<__half>", "k<size_t>"]).kernel("k"), dev.zeros(1, "?")
    launches = sim.launches
    for each in (kernel, kernel["size_t"], kernel[np.uint64]):
        each(dev.zeros(1, "u8"), mask, threads=1)
    assert sim.launches == launches + 3
