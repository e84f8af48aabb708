"""What a release has stored opens, whole."""

import copy
import pickle
from pathlib import Path

import pytest
from support import process

import cudaffi
from cudaffi import driver as cu

DATA = Path(__file__).parent.parent / "data"
STORED = sorted(DATA.glob("pickles-format-*/*.pickle"))


def load(name, format_number=1):
    return pickle.loads((DATA / f"pickles-format-{format_number}" / f"{name}.pickle").read_bytes())


@pytest.mark.parametrize("path", STORED, ids=lambda path: f"{path.parent.name[-1]}-{path.stem}")
def test_each_opens_in_a_process_that_has_imported_nothing(path):
    code = f"import pickle, pathlib; pickle.loads(pathlib.Path({str(path)!r}).read_bytes())"
    assert process.run("-c", code).stderr == ""


@pytest.mark.parametrize("kind", ["cubin", "ptx", "ltoir"])
def test_object_code(kind):
    code = load(kind)
    assert (code.kind, cudaffi.ObjectCode(code.code).kind) == (kind, kind)
    assert code.kernel("scale<float>").name == "scale<float>"


def test_kernels_still_know_their_parameters(sim, dev):
    kernel, before = load("kernel"), sim.launches
    for each in (kernel, copy.copy(kernel), pickle.loads(pickle.dumps(kernel))):
        each(dev.empty(1), 2, grid=1, block=1)
        with pytest.raises(TypeError, match="argument 2 of scale<float> is an array"):
            each(None, dev.empty(1), grid=1, block=1)
    assert sim.launches - before == 3
    assert load("bare-kernel").name == "answer"


def test_code_of_format_1_has_no_types_and_is_stored_as_format_1_again():
    code = load("cubin")
    assert code._live().types == {}
    assert code.__reduce__()[1][0] == 1


def test_code_of_format_2_keeps_its_types_variables_and_log(sim, dev):
    image = load("cubin", 2)._live()
    types = {name: list(map(str, image.types[image.symbol(name)])) for name in ("weigh", "scale")}
    assert types == {"weigh": ["const float *", "unsigned int"], "scale": ["float *", "float"]}
    assert [(str(image.type_of(name)), size) for name, size in image.variables.items()] == [
        ("float[4][3]", 48)
    ]
    assert '"idle" was declared but never referenced' in image.log
    before = sim.launches
    load("kernel", 2)(dev.empty(1, "f4"), 2, grid=1, block=1)
    assert sim.launches - before == 1


def test_a_program_keeps_its_source_and_headers():
    program = load("program")
    assert type(program) is cudaffi.Program
    assert (program._name, program._headers) == ("stored.cu", {"n.h": "#define N 42"})
    assert "void answer" in program._source


def test_devices_buffers_and_events():
    buffer, content = load("buffer"), bytearray(16)
    buffer.copy_to(content)
    assert load("device") is buffer.device is cudaffi.Device(1)
    assert (content, load("empty-buffer").nbytes) == (b"\x5a" * 16, 0)
    assert load("event").is_done()
    assert load("memory-info").total == 1 << 30


def test_structs_enums_and_errors():
    assert load("struct").bytes == b"0123456789abcdef"
    assert load("enum") is cu.CUDA_ERROR_INVALID_VALUE
    failure, compiling, missing = load("errors")
    assert (failure.code, compiling.log, missing.symbol) == (100, "a log", "cuInit")


def test_classes_and_functions():
    stored = load("public-names")
    assert len(stored) == 27
    assert stored == {name: getattr(cudaffi, name) for name in stored}
