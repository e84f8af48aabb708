"""Pickles that earlier releases wrote load with all their content."""

import copy
import io
import os
import pickle
from pathlib import Path

import pytest
from support import process
from support.system import IS_WINDOWS

import cudaffi
from cudaffi import driver as cu
from cudaffi._system import holds

DATA = Path(__file__).parent.parent / "data"
# These open only while their sender lives.
NEED_A_SENDER = {"2/pool-buffer", "3/pool-buffer", "3/buffer", "3/event", "3/shared-array"}
# This was written on Linux with a `PosixPath`, which Python cannot make on Windows.
NEED_LINUX = {"2/program-of-a-file"} if IS_WINDOWS else set()
STORED = sorted(
    path
    for path in DATA.glob("pickles-format-*/*.pickle")
    if f"{path.parent.name[-1]}/{path.stem}" not in NEED_A_SENDER | NEED_LINUX
)
FORMATS = pytest.mark.parametrize("number", [1, 2, 3])


def load(name, format_number=1):
    return pickle.loads((DATA / f"pickles-format-{format_number}" / f"{name}.pickle").read_bytes())


@pytest.mark.parametrize("path", STORED, ids=lambda path: f"{path.parent.name[-1]}-{path.stem}")
def test_each_stored_pickle_opens_in_a_fresh_process(path):
    code = f"import pickle, pathlib; pickle.loads(pathlib.Path({str(path)!r}).read_bytes())"
    assert process.run("-c", code).stderr == ""


def test_new_pickles_name_only_public_paths(dev):
    named = set()

    class Spy(pickle.Unpickler):
        def find_class(self, module, name):
            named.add((module, name))
            return super().find_class(module, name)

    # An opened buffer or event cannot be sent on, so those two are made here.
    things = [load(path.stem, 2) for path in STORED if "-2" in path.parent.name]
    things = [each for each in things if not isinstance(each, cudaffi.Buffer | cudaffi.Event)]
    things += [dev.allocate(8), dev.create_event(ipc=True), type(dev.empty(1))]
    Spy(io.BytesIO(pickle.dumps(things))).load()
    assert ("cudaffi", "unpickle") in named
    for module, name in named:
        if module.startswith("cudaffi"):
            assert module in ("cudaffi", "cudaffi.driver", "cudaffi.errors")
            assert module != "cudaffi" or name in cudaffi.__all__


def test_a_later_format_says_to_upgrade():
    with pytest.raises(pickle.UnpicklingError, match="format 99; upgrade cudaffi"):
        cudaffi.unpickle(99, "device")


@pytest.mark.linux
def test_a_pools_buffer_of_format_2_needs_only_its_sender(monkeypatch):
    with pytest.raises(pickle.UnpicklingError, match="must keep the buffer open"):
        load("pool-buffer", 2)
    monkeypatch.setattr("cudaffi._system.handover.fetch", lambda _: os.open(os.devnull, 0))
    load("pool-buffer", 2).copy_to(content := bytearray(3))
    assert content == b"ZZZ"


@pytest.mark.linux
@pytest.mark.parametrize("name", ["buffer", "pool-buffer", "event", "shared-array"])
def test_what_format_3_shares_needs_only_its_sender(name, monkeypatch):
    with pytest.raises(pickle.UnpicklingError, match="is gone: its sender has ended"):
        load(name, 3)
    monkeypatch.setattr(holds, "take", lambda ticket: holds.Hold(ticket.sender))
    monkeypatch.setattr("cudaffi._system.handover.fetch", lambda _: os.open(os.devnull, 0))
    assert load(name, 3).is_done() if name == "event" else load(name, 3).nbytes == 16


def test_an_array_keeps_its_values_dtype_and_order():
    array = load("array", 3)
    assert (array.device, array.dtype, array.strides) == (cudaffi.Device(1), "i2,f4", (6, 12))
    assert array.to_host().tolist() == [[(1, 0.5), (2, 1.5)], [(3, 2.5), (4, 3.5)]]


@pytest.mark.parametrize("number", [2, 3])
def test_parameters_file_programs_library_info_and_wrappers_load(number):
    assert [(p.type, p.size) for p in load("parameters", number)] == [("float *", 8), ("float", 4)]
    if f"{number}/program-of-a-file" not in NEED_LINUX:
        assert load("program-of-a-file", number)._folders == [Path("/kernels")]
    assert str(load("library-info", number).version) == "13.4"
    assert repr(load("unchecked", number)) == "cudaffi.unchecked(-1)"


@FORMATS
@pytest.mark.parametrize("kind", ["cubin", "ptx", "ltoir"])
def test_stored_object_code_keeps_its_kind_and_kernels(kind, number):
    code = load(kind, number)
    assert (code.kind, cudaffi.ObjectCode(code.code).kind) == (kind, kind)
    assert code.kernel("scale<float>").name == "scale<float>"


def test_stored_kernels_know_their_parameters(sim, dev):
    kernel, before = load("kernel"), sim.launches
    for each in (kernel, copy.copy(kernel), pickle.loads(pickle.dumps(kernel))):
        each(dev.empty(1), 2, grid=1, block=1)
        with pytest.raises(TypeError, match="argument 2 of scale<float> is an array"):
            each(None, dev.empty(1), grid=1, block=1)
    assert sim.launches - before == 3
    assert load("bare-kernel").name == "answer"


def test_code_of_format_1_has_no_types():
    assert load("cubin")._live().types == {}


@pytest.mark.parametrize("number", [2, 3])
def test_code_of_formats_2_and_3_keeps_its_types_variables_and_log(sim, dev, number):
    image = load("cubin", number)._live()
    types = {name: list(map(str, image.types[image.symbol(name)])) for name in ("weigh", "scale")}
    assert types == {"weigh": ["const float *", "unsigned int"], "scale": ["float *", "float"]}
    assert [(str(image.type_of(name)), size) for name, size in image.variables.items()] == [
        ("float[4][3]", 48)
    ]
    assert '"idle" was declared but never referenced' in image.log
    before = sim.launches
    load("kernel", number)(dev.empty(1, "f4"), 2, grid=1, block=1)
    assert sim.launches - before == 1


@FORMATS
def test_a_program_keeps_its_source_and_headers(number):
    program = load("program", number)
    assert type(program) is cudaffi.Program
    assert (program._name, program._headers) == ("stored.cu", {"n.h": "#define N 42"})
    assert "__global__ void" in program._source


@pytest.mark.parametrize("number", [1, 2])
def test_buffers_and_events_that_hold_only_a_handle_load(number):
    buffer, content = load("buffer", number), bytearray(16)
    buffer.copy_to(content)
    assert (buffer.device, content) == (cudaffi.Device(1), b"\x5a" * 16)
    assert load("event", number).is_done()


@FORMATS
def test_devices_and_empty_buffers_load(number):
    assert load("device", number) is cudaffi.Device(1)
    assert load("empty-buffer", number).nbytes == 0
    assert load("memory-info", number).total == 1 << 30


@FORMATS
def test_structs_enums_and_errors_load(number):
    assert load("struct", number).bytes == b"0123456789abcdef"
    assert load("enum", number) is cu.CUDA_ERROR_INVALID_VALUE
    failure, compiling, missing = load("errors", number)
    assert (failure.code, compiling.log, missing.symbol) == (100, "a log", "cuInit")


@FORMATS
def test_stored_classes_and_functions_load_as_the_public_ones(number):
    stored = load("public-names", number)
    assert len(stored) >= 27
    assert stored == {name: getattr(cudaffi, name) for name in stored}
