"""Arrays as the arguments of cuBLAS and its kin: their checks, their order and their lives.

Calls are repeated, since only a function's later ones can run in C.
"""

import shutil
import weakref
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import ml_dtypes  # noqa: F401  (it teaches NumPy the names of the small floats)
import numpy as np
import pytest
from support import standin as standins
from support.cases import Case, plans
from support.leaks import FEWER, drift, enters_python
from support.packages import ExportingInteger
from support.simulator import aligned

import cudaffi
from cudaffi import driver as cu
from cudaffi._dispatch.catalog import LIBRARIES, catalog
from cudaffi._engine.calls.handle_state import state_of
from cudaffi._engine.values.extents import spread
from cudaffi.core.shared import EAGER_EVENTS

THRICE = range(3)
HANDLE = 0x1000
WITH_ARRAYS = [name for name in LIBRARIES if "releases" in catalog(name).library]


@pytest.fixture(scope="session")
def working_cublas(simulator, tmp_path_factory):
    working = [Path(__file__).with_name("library.c"), simulator.path]
    return standins.build(tmp_path_factory.mktemp("blas"), "cublas", 13050, working=working)


@pytest.fixture
def blas(working_cublas, sim):
    working_cublas.script("")
    binding = working_cublas.load()
    yield binding
    binding.cublasDestroy(HANDLE)


@pytest.fixture
def copy(blas):
    return lambda x, y: blas.cublasScopy(HANDLE, 1, x, 1, y, 1)


def floats_of(package):
    array = package.empty()
    array.dtype, array.shape, array.strides = np.dtype(np.float32), (16,), (4,)
    return array


def gemm(blas, a, b, c, alpha=1.0, op=0, m=2, n=3, k=4, lda=2):
    blas.cublasSgemm(HANDLE, op, 0, m, n, k, alpha, a, lda, b, k, 0, c, m)


class Sweep(Case):
    """A case with small, unequal numbers, and arrays just as long as the rules want."""

    def sample(self, name):
        if name in ("cudaDataType", "cudaDataType_t"):
            return cudaffi.runtime.CUDA_R_64F, (1).to_bytes(4, "little")
        value, content = super().sample(name)
        if type(value) is int or hasattr(value, "_value"):
            small = self.random.randrange(1, 6)
            return type(value)(small), small.to_bytes(len(content), "little")
        return value, content

    def role_value(self, position, slot):
        if not self.sizes_by(slot["name"]):
            self.lengths.discard(slot["name"])
        super().role_value(position, slot)
        if slot["name"] == "stream":
            self.arguments["stream"] = None
        elif slot["name"] == "workspaceInBytesOnHost":
            self.arguments[slot["name"]] = standins.DEFAULT_COUNT
        elif slot["name"].startswith("stride"):
            self.arguments[slot["name"]] += 30  # The results of a batch must not overlap.
        elif slot["name"] in ("matA", "matB", "matC", "vecX", "vecY"):
            self.arguments[slot["name"]] = 10 + position  # Nor may a result be its own operand.

    def evaluate(self, text):
        functions = {
            name: getattr(self.binding, name) for name in dir(self.binding) if name in text
        }
        functions |= {"noted": lambda *_: 0, "asked": lambda _: standins.DEFAULT_COUNT}
        return eval(text, functions | self.arguments | {"spread": spread})

    def arrays(self):
        """The position, name, dtype and length of each device array with a known type."""
        names = self.catalog.elements or catalog("runtime").elements
        for position, slot in enumerate(self.plan["parameters"]):
            is_passed = slot["role"] == "device" and "keeper" not in slot
            if is_passed and not self.evaluate(slot.get("on_host", "0")):
                name = slot.get("element") or names.get(self.evaluate(slot["element_by"]))
                dtype = {"bytes": "u1", "address": "u8"}.get(name, name)
                if dtype:
                    yield position, slot["name"], dtype, self.evaluate(slot.get("length", "0"))


@pytest.mark.parametrize("library", WITH_ARRAYS)
def test_every_function_takes_arrays_of_its_lengths_and_none_shorter(library, standin, dev, mode):
    fake, version = standin(library), catalog(library).versions[-1]
    binding, swept, in_python = fake.load(), set(), set()
    for name, plan in plans(library, version):
        if "stream" not in plan or plan["symbol"] in swept:
            continue
        case, function = Sweep(binding, library, name, plan), getattr(binding, name)
        wanted = list(case.arrays())
        arrays = {key: aligned(dev, max(length, 1), dtype) for _, key, dtype, length in wanted}
        arguments = list((case.arguments | arrays).values())
        for _ in range(2 if mode == "api" else 1):
            case.script(fake)
            function(*arguments)
            assert [fake.word(i) for i, *_ in wanted] == [a._address for a in arrays.values()], name
        # Only Python changes what is known of a handle, or passes a size in and out.
        is_quick = mode == "api" and wanted and "notes" not in plan and not case.results[1:]
        if is_quick and enters_python(partial(function, *arguments)):
            in_python.add(name)
        for _, key, _, length in wanted:
            if length > 0:
                with pytest.raises(
                    ValueError, match=f"'{key}' holds {length - 1} .* needs {length}$"
                ):
                    function(*(case.arguments | arrays | {key: arrays[key][:-1]}).values())
        swept.add(plan["symbol"])
    assert swept
    # Grouped calls run in Python, since the number of their matrices is the sum of a list. So does
    # a conversion, which ends the use of a kept workspace.
    in_python.discard("cusparseDenseToSparse_convert")
    assert {name for name in in_python if "Grouped" not in name} == set()


@pytest.mark.parametrize("library", ["cusparse", "cusolver"])
def test_every_workspace_is_supplied_after_a_query_with_the_calls_arguments(library, standin, dev):
    fake, swept = standin(library), 0
    binding, state = fake.load(), state_of(str(fake.path))
    every = dict(plans(library, catalog(library).versions[-1]))
    for name, plan in every.items():
        if "query" not in plan or (query := plan["query"]["symbol"]) == name:
            continue
        case, slots = Sweep(binding, library, name, plan), plan["parameters"]
        spaces = {i: s for i, s in enumerate(slots) if s.get("purpose") == "workspace"}
        call = partial(
            getattr(binding, name), **case.arguments | {s["name"]: None for s in spaces.values()}
        )
        case.script(fake)
        call()
        assert all(fake.word(position) for position in spaces), name
        names = [slot["name"] for slot in slots]
        for size in (slot["sized_by"] for slot in spaces.values() if "sized_by" in slot):
            assert fake.word(names.index(size)) >= standins.DEFAULT_COUNT, name
        passed = {
            slot["name"]: fake.word(i) for i, slot in enumerate(slots) if slot["role"] == "value"
        }
        fake.script(query)
        call()
        asking = every[query]
        for position, slot in enumerate(asking["parameters"]):
            if slot["role"] == "value" and slot["name"] in passed:
                assert fake.word(position) == passed[slot["name"]], name
        for handle in list(state.kept):
            state.take(handle)
        swept += 1
    assert swept > 50


def test_a_matrix_is_measured_by_its_dimensions_operation_and_leading_dimension(blas, dev):
    b, c = dev.empty((3, 4), "f4"), dev.empty((3, 2), "f4")
    for options, needed in (({}, 8), ({"lda": 5}, 17), ({"op": 1, "lda": 5}, 9), ({"k": 0}, 0)):
        for _ in THRICE:
            gemm(blas, dev.empty(needed, "f4"), b, c, **options)
            if needed:
                with pytest.raises(ValueError, match=f"'A' holds .* but the call needs {needed}$"):
                    gemm(blas, dev.empty(needed - 1, "f4"), b, c, **options)


@pytest.mark.parametrize("change", [{"op": 1}, {"m": 3}, {"k": 3}, {"lda": 3}])
def test_a_length_is_computed_again_when_any_of_its_numbers_changes(blas, dev, change):
    a, (b, c) = dev.empty(4, "f4"), dev.empty((2, 64), "f4")
    fitting = {"m": 4, "k": 1, "lda": 4} if "op" in change else {"m": 2, "k": 2, "lda": 2}
    for _ in THRICE:
        for _ in THRICE:
            gemm(blas, a, b, c, **fitting)
        for _ in THRICE:
            with pytest.raises(ValueError, match="'A' holds 4 elements, but the call needs"):
                gemm(blas, a, b, c, **fitting | change)


def test_a_length_that_overflows_c_is_refused(blas, dev):
    x = dev.empty(4, "f4")
    for _ in THRICE:
        blas.cublasScopy_64(HANDLE, 1, x, 1, x, 1)
        for _ in THRICE:
            with pytest.raises(ValueError, match=f"needs {(1 << 64) + 1}$"):
                blas.cublasScopy_64(HANDLE, (1 << 32) + 1, x, 1 << 32, x, 0)


def test_wrong_arrays_are_refused(working_cublas, blas, dev, torch):
    good, closed = dev.empty((4, 4), "f4"), dev.empty(16, "f4")
    closed.close()
    frozen = np.zeros(16, "f4")
    frozen.flags.writeable = False
    interface = frozen.__array_interface__ | {"data": (good._address, True)}
    readonly = type("Theirs", (), {"__cuda_array_interface__": interface})()
    elsewhere = cudaffi.Device(1).empty(16, "f4")
    dev.make_current()
    for wrong, kind, message in (
        (dev.empty(16, "f8"), TypeError, "must be an array of float32, not of float64"),
        (torch.empty(), TypeError, "must be an array of float32, not of uint8"),
        (np.zeros(16, "f4"), TypeError, "is on the host, but must be a GPU array$"),
        (good[:, :3], ValueError, "is not contiguous"),
        (closed, ValueError, "is a closed DeviceArray"),
        (readonly, ValueError, "is read-only"),
        (elsewhere, ValueError, "is on device 1, but the call is on device 0"),
    ):
        for _ in THRICE:
            gemm(blas, good, good, dev.empty(6, "f4"))
            working_cublas.script("")
            with pytest.raises(kind, match=rf"cublasSgemm\(\) argument 'C' {message}"):
                gemm(blas, good, good, wrong)
            assert working_cublas.trace == []


def test_transposes_buffers_and_unchecked_views_are_taken(working_cublas, blas, dev, mode):
    a, buffer, c = dev.empty((4, 4), "f4"), dev.allocate(64), dev.empty(6, "f4")
    for given, address in (
        (a.T, a._address),
        (buffer, buffer._address),
        (cudaffi.unchecked(a[1:, 1:]), a._address + 20),
    ):
        for _ in THRICE:
            working_cublas.script("cublasSgemm_v2")
            gemm(blas, given, a, c)
            assert working_cublas.word(7) == address
    arguments = HANDLE, 0, 0, 2, 2, 2, np.float32(1), a.T, 2, buffer, 2, 0, c, 2
    blas.cublasSgemm(*arguments)
    assert enters_python(partial(blas.cublasSgemm, *arguments)) == (mode == "abi")


def test_numpys_integer_is_an_address_though_it_has_dlpack(working_cublas, blas):
    working_cublas.script("cublasSgemm_v2")
    gemm(blas, ExportingInteger(0x5000), None, None)
    assert working_cublas.word(7) == 0x5000


def test_scalars_agree_with_the_pointer_mode(working_cublas, blas, dev):
    x, alpha, answer = dev.empty(4, "f4"), dev.empty(1, "f4"), np.zeros(1, "f4")
    for _ in THRICE:
        blas.cublasSetPointerMode(HANDLE, blas.CUBLAS_POINTER_MODE_HOST)
        for number in (2, 2.0, np.float64(2), np.full(1, 2, "f4")):
            working_cublas.script("cublasSscal_v2", peek={2: 4})
            blas.cublasSscal(HANDLE, 4, number, x, 1)
            assert working_cublas.pointee(2) == np.float32(2).tobytes()
        working_cublas.script("cublasSnrm2_v2", poke={4: np.float32(5).tobytes()})
        blas.cublasSnrm2(HANDLE, 4, x, 1, answer)
        assert answer[0] == 5
        with pytest.raises(TypeError, match="'alpha' is a GPU array, but .* pointer mode says"):
            blas.cublasSscal(HANDLE, 4, alpha, x, 1)
        blas.cublasSetPointerMode(HANDLE, blas.CUBLAS_POINTER_MODE_DEVICE)
        blas.cublasSscal(HANDLE, 4, alpha, x, 1)
        with pytest.raises(TypeError, match="'alpha' is on the host, but .* pointer mode says"):
            blas.cublasSscal(HANDLE, 4, 2.0, x, 1)
        with pytest.raises(TypeError, match="'result' is on the host"):
            blas.cublasSnrm2(HANDLE, 4, x, 1, answer)


@pytest.mark.parametrize(
    ("data", "compute", "scale"),
    [("16F", "16F", "f2"), ("16F", "32F", "f4"), ("64F", "64F", "f8"), ("32I", "32I", "i4")],
)
def test_a_scalar_has_the_type_that_the_call_computes_in(
    working_cublas, blas, data, compute, scale
):
    kind = getattr(cudaffi.runtime, f"CUDA_R_{data}")
    how = getattr(blas, f"CUBLAS_COMPUTE_{compute}")
    for _ in THRICE:
        working_cublas.script("cublasGemmEx", peek={6: np.dtype(scale).itemsize})
        blas.cublasGemmEx(HANDLE, 0, 0, 1, 1, 1, 3, 8, kind, 1, 8, kind, 1, 0, 8, kind, 1, how, -1)
        assert working_cublas.pointee(6) == np.array(3, scale).tobytes()


@pytest.mark.usefixtures("racing")
class TestOrder:
    def test_our_arrays_are_ordered_on_the_handles_stream(self, blas, copy, dev, their_stream):
        for stream in (dev.create_stream(nonblocking=True), their_stream(), None):
            blas.cublasSetStream(HANDLE, stream)
            for _ in THRICE:
                x, y = dev.zeros(4, "f4"), dev.zeros(4, "f4")
                copy(x, y)
                del x
                dev.zeros(4, "f4")  # This array may reuse the memory of x.
                y.to_host()

    def test_only_another_packages_stream_costs_an_event(self, sim, blas, copy, dev, their_stream):
        x = dev.empty(4, "f4")
        for stream, events in ((dev.create_stream(), 0), (their_stream(), 1)):
            blas.cublasSetStream(HANDLE, stream)
            for _ in range(EAGER_EVENTS):
                copy(x, None)
            for _ in THRICE:
                sim.take_trace()
                copy(x, None)
                assert sim.take_trace().count("cuEventRecord") == events
            sim.settle()

    def test_a_read_is_refused_once_our_stream_captures_unless_it_was_waited_for(
        self, blas, copy, dev
    ):
        x, stream = dev.empty(4, "f4"), dev.create_stream(nonblocking=True)
        blas.cublasSetStream(HANDLE, stream)
        for is_waited_for in (False, True) * 2:
            copy(None, x)
            if is_waited_for:
                stream.synchronize()
            cu.cuStreamBeginCapture(stream, cu.CU_STREAM_CAPTURE_MODE_RELAXED)
            with nullcontext() if is_waited_for else pytest.raises(ValueError, match="synchronize"):
                x.to_host()
            cu.cuGraphDestroy(cu.cuStreamEndCapture(stream))

    def test_memory_outlasts_a_call_on_a_stream_that_is_then_dropped(self, blas, copy, dev):
        for _ in THRICE:
            x = dev.empty(4, "f4")
            with dev.create_stream(nonblocking=True) as stream:
                blas.cublasSetStream(HANDLE, stream)
            copy(x, None)
            blas.cublasSetStream(HANDLE, None)
            del x
            dev.zeros(4, "f4").to_host()

    def test_a_named_stream_waits_for_the_producer_and_keeps_the_array(
        self, sim, blas, copy, dev, package, their_stream
    ):
        blas.cublasSetStream(HANDLE, their_stream())
        package.use(their_stream())
        for _ in THRICE:
            array = floats_of(package)
            copy(array, None)
            alive, array = weakref.ref(array.data.mem), None
            assert alive() is not None
        sim.settle()
        assert alive() is None

    def test_a_call_on_the_default_stream_is_ordered_both_ways_with_a_packages(
        self, copy, package, their_stream, mode, blas
    ):
        package.use(their_stream())
        for _ in THRICE:
            array = floats_of(package)
            is_slow = enters_python(partial(blas.cublasScopy, HANDLE, 1, array, 1, None, 1))
            array.touch()
        assert is_slow == (mode == "abi")

    def test_a_handle_keeps_and_orders_its_workspace(self, sim, blas, copy, dev):
        blas.cublasSetStream(HANDLE, dev.create_stream(nonblocking=True))
        for _ in THRICE:
            with dev.zeros(64, "u1") as workspace:
                blas.cublasSetWorkspace(HANDLE, workspace, 64)
            copy(None, None)
            dev.zeros(64, "u1")
        before = sim.settle()
        copy(None, None)
        blas.cublasDestroy(HANDLE)
        assert sim.settle() <= before - 2  # The workspace and the stream.

    def test_a_workspace_that_a_prototype_set_before_the_binding_loaded_is_ordered(
        self, working_cublas, dev, tmp_path
    ):
        path = shutil.copy(working_cublas.path, tmp_path)
        declared = "int cublasSetWorkspace_v2(cublasHandle_t handle, void *workspace, size_t size);"
        workspace, other = dev.zeros(64, "u1"), dev.create_stream(nonblocking=True)
        cudaffi.prototype(declared, path).cublasSetWorkspace_v2(HANDLE, workspace, 64)
        blas = cudaffi.load("cublas", path=path)
        for _ in THRICE:
            workspace.fill(1, stream=other)
            blas.cublasScopy(HANDLE, 1, None, 1, None, 1)
        blas.cublasDestroy(HANDLE)

    def test_a_handle_keeps_a_stream_that_is_closed(self, sim, blas, copy, dev):
        x = dev.empty(4, "f4")
        with dev.create_stream() as stream:
            blas.cublasSetStream(HANDLE, stream)
        sim.settle()
        for _ in THRICE:
            copy(x, x)
        before = sim.settle()
        blas.cublasSetStream(HANDLE, None)
        assert sim.settle() < before

    def test_a_result_on_the_host_is_refused_in_a_capture(self, blas, copy, dev):
        x, norm = dev.empty(4, "f4"), np.zeros(1, "f4")
        for _ in THRICE:
            blas.cublasSnrm2(HANDLE, 4, x, 1, norm)
        with cudaffi.Graph(dev) as graph:
            with graph.capture() as stream:
                blas.cublasSetStream(HANDLE, stream)
                for _ in THRICE:
                    blas.cublasSscal(HANDLE, 4, norm, x, 1)  # A host input is allowed.
                    with pytest.raises(ValueError, match="'result' is on the host, so the call"):
                        blas.cublasSnrm2(HANDLE, 4, x, 1, norm)
                    copy(x, x)
            graph.launch()

    def test_a_graph_keeps_what_a_call_captured(self, sim, blas, copy, dev):
        graph = cudaffi.Graph(dev)
        with graph.capture() as stream:
            blas.cublasSetStream(HANDLE, stream)
            for _ in THRICE:
                copy(dev.empty(4, "f4"), None)
        sim.settle()
        graph.launch()
        kept = sim.settle()
        graph.close()
        assert sim.settle() <= kept - 3

    def test_a_call_on_a_stream_outside_the_capture_is_refused(self, copy, dev):
        x = dev.empty(4, "f4")
        copy(x, x)
        with cudaffi.Graph(dev) as graph, graph.capture():
            x.fill(0)
            with pytest.raises(ValueError, match="cublasScopy goes to a stream outside the graph"):
                copy(x, x)

    def test_a_call_waits_for_writes_and_a_write_for_the_calls_reads(self, sim, blas, copy, dev):
        own, other = (dev.create_stream(nonblocking=True) for _ in range(2))
        x, y = dev.empty(4, "f4"), dev.empty(4, "f4")
        blas.cublasSetStream(HANDLE, own)
        for _ in THRICE:
            x.fill(1, stream=other)
            copy(x, y)
            x.copy(stream=other)
            assert not sim.is_ordered(own, other)
            y.copy(stream=other)
            assert sim.is_ordered(own, other)


def test_a_failure_names_the_function_and_the_status(working_cublas, blas, dev):
    x = dev.empty(16, "f4")
    for _ in THRICE:
        working_cublas.script("cublasSgemm_v2", status=7)
        with pytest.raises(
            cudaffi.CudaError, match="cublasSgemm failed with CUBLAS_STATUS_INVALID_V"
        ):
            gemm(blas, x, x, dev.empty(6, "f4"))


def test_a_plan_of_cufft_knows_its_lengths_until_it_is_destroyed(standin, dev):
    fft = standin("cufft").load()
    real, spectrum = dev.empty((4, 6), "f4"), dev.empty((4, 4), "c8")
    plan = fft.cufftPlan2d(4, 6, fft.CUFFT_R2C)
    for _ in THRICE:
        fft.cufftExecR2C(plan, real, spectrum)
        fft.cufftXtExec(plan, real, spectrum, fft.CUFFT_FORWARD)
        with pytest.raises(ValueError, match="'odata' holds 12 elements, but the call needs 16"):
            fft.cufftExecR2C(plan, real, spectrum[1:])
        with pytest.raises(
            TypeError, match="'input' must be an array of float32, not of complex64"
        ):
            fft.cufftXtExec(plan, spectrum, spectrum, fft.CUFFT_FORWARD)
    fft.cufftDestroy(plan)
    fft.cufftExecR2C(plan, real, spectrum[1:])
    plan = fft.cufftPlanMany(2, [2, 3], [2, 5], 2, 30, [2, 3], 1, 6, fft.CUFFT_C2C, 2)
    with pytest.raises(ValueError, match="'idata' holds 16 elements, but the call needs 45"):
        fft.cufftExecC2C(plan, spectrum, spectrum, fft.CUFFT_FORWARD)
    fft.cufftDestroy(plan)


def test_a_descriptor_of_cublaslt_keeps_the_array_of_an_attribute(sim, standin, dev):
    fake = standin("cublaslt")
    lt, bias = fake.load(), dev.empty(4, "f4")
    fake.script("cublasLtMatmulDescSetAttribute", peek={2: 8})
    lt.cublasLtMatmulDescSetAttribute(HANDLE, lt.CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias)
    assert fake.pointee(2) == bias._address.to_bytes(8, "little")
    before = sim.settle()
    del bias
    assert sim.settle() == before
    lt.cublasLtMatmulDescDestroy(HANDLE)
    assert sim.settle() == before - 1


def test_calls_leak_nothing(sim, blas, dev, torch):
    x, theirs, answer = dev.empty(16, "f4"), floats_of(torch), np.zeros(1, "f4")
    y = dev.empty(4, "f4")
    blas.cublasSetWorkspace(HANDLE, dev.empty(16, "u1"), 16)

    for call in (
        partial(blas.cublasSgemm, HANDLE, 0, 0, 2, 2, 2, np.float32(2), x, 2, theirs, 2, 0, y, 2),
        partial(blas.cublasCscal, HANDLE, 1, 2j, x.view("c8"), 1),
        partial(blas.cublasSnrm2, HANDLE, 4, x, 1, answer),
    ):
        assert drift(call, FEWER, tidy=sim.take_trace) == {}
