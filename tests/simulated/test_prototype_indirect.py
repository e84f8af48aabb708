"""A prototype's calls on streams and arrays that they do not name.

The simulated driver fails a test in which two uses of memory race.
"""

from functools import partial

import numpy as np
import pytest
from support.compiler import compile_library
from support.packages import is_raised_by, read_only
from support.system import file_name

import cudaffi

pytestmark = pytest.mark.usefixtures("racing")

THRICE = range(3)
# As in cuDSS and cuStateVec, a handle has a stream, but work may go to others.
WORKERS = """
    typedef struct toyContext *toyHandle_t;
    typedef struct toyWorker *toyWorker_t;
    cudaError_t toySetStream(toyHandle_t handle, cudaStream_t stream);
    cudaError_t toySetMgStreams(toyHandle_t handle, const cudaStream_t *streams, int count);
    cudaError_t toyWrite(toyHandle_t handle, float *y);
    cudaError_t toyWriteAt(toyHandle_t handle, CUdeviceptr y);
    cudaError_t toyWriteOnAll(toyHandle_t handle, float *y, cudaStream_t streams[]);
    cudaError_t toyDestroy(toyHandle_t handle);
    cudaError_t toyWorkerCreate(toyHandle_t handle, toyWorker_t *worker, cudaStream_t stream);
    cudaError_t toySetWorkerStream(toyHandle_t handle, toyWorker_t worker, cudaStream_t stream);
    cudaError_t toyWorkerWrite(toyHandle_t handle, toyWorker_t worker, float *y);
    cudaError_t toyWorkerDestroy(toyWorker_t worker);
    cudaError_t toySetCopyStream(toyHandle_t handle, cudaStream_t stream);
    cudaError_t toyCopy(toyHandle_t handle, float *y);
    typedef struct toyPlan *toyPlan_t;
    cudaError_t toyPlanCreate(toyWorker_t worker, toyPlan_t *plan);
    cudaError_t toyPlanWrite(toyHandle_t handle, toyPlan_t plan, float *y);
    cudaError_t toyPlanDestroy(toyPlan_t plan);
"""
# As in cuSOLVERMp, the library's handle is made with its stream, and can be asked for it.
BORN_WITH_A_STREAM = """
    typedef struct toyContext *toyHandle_t;
    cudaError_t toyCreate(toyHandle_t *handle, cudaStream_t stream);
    cudaError_t toyCreateMg(toyHandle_t *handle, const cudaStream_t *streams);
    cudaError_t toyCopy(toyHandle_t handle, float *y);
    cudaError_t toyGetStream(toyHandle_t handle, cudaStream_t *stream);
    cudaError_t toyWrite(toyHandle_t handle, float *y);
    cudaError_t toyDestroy(toyHandle_t handle);
"""
# As in cuTensorNet, gates are added to a state, from which an accessor is made.
CIRCUITS = """
    typedef void *toyHandle_t;
    typedef void *toyState_t;
    typedef void *toyAccessor_t;
    cudaError_t toyCreateState(toyState_t *state);
    cudaError_t toyDestroyState(toyState_t state);
    cudaError_t toyStateApply(const toyHandle_t handle, toyState_t state, void *gate);
    cudaError_t toyStateAppend(const toyHandle_t handle, toyState_t state, const void *gate);
    cudaError_t toyStateUpdate(const toyHandle_t handle, toyState_t state, int id, void *gate);
    cudaError_t toyStateAttach(toyState_t state, void *gate);
    cudaError_t toyStateCompute(const toyHandle_t handle, toyState_t state, cudaStream_t stream);
    cudaError_t toyCreateAccessor(const toyHandle_t handle, toyState_t state, toyAccessor_t *made);
    cudaError_t toyCreateReader(const toyState_t state, toyAccessor_t *made);
    cudaError_t toyAccessorSetSource(toyAccessor_t accessor, const toyAccessor_t source);
    cudaError_t toyAccessorCompute(const toyAccessor_t accessor, cudaStream_t stream);
    cudaError_t toyDestroyAccessor(toyAccessor_t accessor);
    cudaError_t toyStateAttachAt(toyState_t state, CUdeviceptr gate);
    cudaError_t toyStateUpdateConst(const toyHandle_t h, toyState_t state, int id, const void *g);
    cudaError_t toyInitSolver(toyState_t state, int mode, const float *x);
    cudaError_t toyUpdateWith(const toyHandle_t handle, toyState_t state, const float *x);
    cudaError_t toyPreprocess(toyHandle_t handle, toyState_t state);
    cudaError_t toyBind(toyHandle_t handle, toyState_t state);
    cudaError_t toyUpdateFactors(const toyHandle_t handle, toyAccessor_t accessor);
    cudaError_t toyApplyPlan(const toyHandle_t handle, toyAccessor_t accessor);
    cudaError_t toyPreprocessOn(toyHandle_t handle, float *y, cudaStream_t stream);
    cudaError_t toyApplyNow(toyHandle_t handle, toyState_t state, float *y);
    cudaError_t toyApplyOn(const toyHandle_t handle, toyState_t state, float *y, CUstream stream);
"""
SOURCE = """
    int touch_on_stream(const void *address, int is_written, void *stream);
    static void *current, *workers;
    int toyCreate(void **made, void *stream) { return current = stream, *made = &current, 0; }
    int toySetStream(void *handle, void *stream) { return current = stream, 0; }
    int toyGetStream(void *handle, void **stream) { return *stream = current, 0; }
    int toySetMgStreams(void *handle, void **streams) { return current = *streams, 0; }
    int toyWrite(void *handle, void *y) { return touch_on_stream(y, 1, current); }
    int toyWriteAt(void *handle, void *y) { return toyWrite(handle, y); }
    int toyWriteOnAll(void *handle, void *y, void **on) { return touch_on_stream(y, 1, *on); }
    int toyDestroy(void *handle) { return current = 0, 0; }
    int toyWorkerCreate(void *handle, void **made, void *stream) {
        return workers = stream, *made = &workers, 0;
    }
    int toySetWorkerStream(void *handle, void **worker, void *on) { return *worker = on, 0; }
    int toyWorkerWrite(void *handle, void **on, void *y) { return touch_on_stream(y, 1, *on); }
    int toyWorkerDestroy(void *worker) { return 0; }
    int toySetCopyStream(void *handle, void *stream) { return workers = stream, 0; }
    int toyCopy(void *handle, void *y) { return touch_on_stream(y, 1, workers); }
    int toyCreateMg(void **made, void **streams) { return workers = *streams, *made = &current, 0; }
    static void *plan;
    int toyPlanCreate(void **worker, void **made) { return plan = *worker, *made = &plan, 0; }
    int toyPlanWrite(void *handle, void **on, void *y) { return touch_on_stream(y, 1, *on); }
    int toyPlanDestroy(void *given) { return 0; }

    typedef struct State { void *gates[8]; int count; } State;
    static State state;
    static State *accessors[2];
    static int made_accessors;
    int toyCreateState(State **made) { return state.count = 0, *made = &state, 0; }
    int toyDestroyState(State *s) { return 0; }
    int toyStateApply(void *handle, State *s, void *gate) { return s->gates[s->count++] = gate, 0; }
    int toyStateAppend(void *handle, State *s, void *gate) { return toyStateApply(0, s, gate); }
    int toyStateUpdate(void *handle, State *s, int id, void *gate) {
        return s->gates[id] = gate, s->count = id + 1, 0;
    }
    int toyStateAttach(State *s, void *gate) { return toyStateUpdate(0, s, 0, gate); }
    int toyStateCompute(void *handle, State *s, void *stream) {
        int status = 0;
        for (int i = 0; i < s->count; i++) status |= touch_on_stream(s->gates[i], 0, stream);
        return status;
    }
    int toyCreateReader(State *s, State ***made) {
        return *made = &accessors[made_accessors++ % 2], **made = s, 0;
    }
    int toyCreateAccessor(void *handle, State *s, State ***to) { return toyCreateReader(s, to); }
    int toyAccessorSetSource(State **given, State **source) { return *given = *source, 0; }
    int toyAccessorCompute(State **given, void *on) { return toyStateCompute(0, *given, on); }
    int toyDestroyAccessor(void *given) { return 0; }
    int toyStateAttachAt(State *s, void *gate) { return toyStateAttach(s, gate); }
    int toyStateUpdateConst(void *h, State *s, int id, void *g) {
        return toyStateUpdate(h, s, id, g);
    }
    int toyInitSolver(State *s, int mode, void *x) { return toyStateCompute(0, s, 0); }
    int toyUpdateWith(void *handle, State *s, void *x) { return toyStateCompute(0, s, 0); }
    int toyPreprocess(void *handle, State *s) { return toyStateCompute(0, s, 0); }
    int toyBind(void *handle, State *s) { return toyStateCompute(0, s, 0); }
    int toyUpdateFactors(void *handle, State **given) { return toyStateCompute(0, *given, 0); }
    int toyApplyPlan(void *handle, State **given) { return toyStateCompute(0, *given, 0); }
    int toyPreprocessOn(void *handle, void *y, void *on) { return touch_on_stream(y, 1, on); }
    int toyApplyNow(void *handle, State *s, void *y) { return touch_on_stream(y, 1, 0); }
    int toyApplyOn(void *handle, State *s, void *y, void *on) { return touch_on_stream(y, 1, on); }
"""
HANDLE = 0x1000


@pytest.fixture(scope="session")
def path(simulator, tmp_path_factory):
    source = tmp_path_factory.mktemp("indirect") / "toy.c"
    source.write_text(SOURCE)
    return compile_library(source.with_name(file_name("indirect", 13)), [source, simulator.path])


@pytest.fixture
def toy(path, sim):
    outputs = {"toyWorkerCreate": "worker", "toyPlanCreate": "plan"}
    binding = cudaffi.prototype(WORKERS, path, outputs=outputs)
    yield binding
    binding.toyDestroy(HANDLE)


@pytest.fixture
def circuit(path, sim):
    outputs = {"toyCreateState": "state", "toyCreateAccessor": "made", "toyCreateReader": "made"}
    binding = cudaffi.prototype(CIRCUITS, path, outputs=outputs)
    state = binding.toyCreateState()
    yield binding, state
    binding.toyDestroyState(state)


def write_between_others(dev, write):
    """Has `write` write an array that another stream writes before and reads after."""
    other, y = dev.create_stream(nonblocking=True), dev.zeros(4, "f4")
    for _ in THRICE:
        y.fill(1, stream=other)
        write(y)
        y.to_host(stream=other)


def read_between_writes(sim, dev, arrays, read):
    """Has `read` read arrays that another stream writes before and after, with no host's wait."""
    other, stream = (dev.create_stream(nonblocking=True) for _ in range(2))
    waits = sim.own_waits
    for _ in THRICE:
        for array in arrays:
            array.fill(1, stream=other)
        read(stream)
    assert sim.own_waits == waits


class TestStreams:
    @pytest.mark.parametrize("name", ["toyWrite", "toyWriteAt"])
    def test_a_stream_of_the_librarys_own_is_waited_for(self, toy, dev, their_stream, name):
        toy.lib.toySetStream(toy.ffi.NULL, their_stream())
        write_between_others(dev, partial(getattr(toy, name), HANDLE))

    def test_another_packages_work_follows_a_stream_of_the_librarys_own(
        self, toy, package, their_stream
    ):
        toy.lib.toySetStream(toy.ffi.NULL, their_stream())
        package.use(their_stream())
        array = package.empty()
        for _ in THRICE:
            array.touch()
            toy.toyWrite(HANDLE, cudaffi.unchecked(array))
            array.touch()

    def test_a_handle_that_was_given_several_streams_has_no_known_one(self, toy, dev, their_stream):
        toy.toySetStream(HANDLE, dev.create_stream(nonblocking=True))
        toy.toySetMgStreams(HANDLE, np.uintp([their_stream()]), 1)
        write_between_others(dev, partial(toy.toyWrite, HANDLE))

    @pytest.mark.parametrize("step", [1, -1])
    def test_a_handle_keeps_a_second_stream_and_is_waited_for(self, sim, toy, dev, step):
        before = sim.settle()
        for setter in [toy.toySetStream, toy.toySetCopyStream][::step]:
            setter(HANDLE, dev.create_stream(nonblocking=True))
        assert sim.settle() == before + 2
        write_between_others(dev, partial(toy.toyCopy, HANDLE))

    def test_a_handle_has_the_streams_of_its_source(self, toy, dev):
        toy.toySetStream(HANDLE, dev.create_stream(nonblocking=True))
        worker = toy.toyWorkerCreate(HANDLE, dev.create_stream(nonblocking=True))
        plan = toy.toyPlanCreate(worker)
        write_between_others(dev, partial(toy.toyPlanWrite, HANDLE, plan))
        toy.toyPlanDestroy(plan)
        toy.toyWorkerDestroy(worker)

    def test_a_descriptor_on_its_handles_stream_is_captured_and_another_refused(self, toy, dev):
        y, graph = dev.zeros(4, "f4"), cudaffi.Graph(dev)
        with graph.capture() as stream:
            toy.toySetStream(HANDLE, stream)
            worker = toy.toyWorkerCreate(HANDLE, stream)
            toy.toyWorkerWrite(HANDLE, worker, y)
            toy.toySetWorkerStream(HANDLE, worker, dev.create_stream())
            with pytest.raises(ValueError, match="toyWorkerWrite.*stream is not known"):
                toy.toyWorkerWrite(HANDLE, worker, y)
        write_between_others(dev, lambda _: graph.launch())
        toy.toyWorkerDestroy(worker)

    def test_a_call_with_a_list_of_streams_has_no_known_one(self, toy, dev, their_stream):
        toy.toySetStream(HANDLE, dev.create_stream(nonblocking=True))
        streams = np.uintp([their_stream()])
        write_between_others(dev, lambda y: toy.toyWriteOnAll(HANDLE, y, streams))

    @pytest.mark.parametrize("way", ["Create", "Create in an array", "Set"])
    def test_a_descriptors_own_stream_is_waited_for(self, path, toy, dev, way):
        toy.toySetStream(HANDLE, dev.create_stream(nonblocking=True))
        stream = dev.create_stream(nonblocking=True)
        if way == "Create":
            worker = toy.toyWorkerCreate(HANDLE, stream)
        elif way == "Set":
            toy.lib.toyWorkerCreate(toy.ffi.NULL, made := toy.ffi.new("toyWorker_t *"), 0)
            worker = int(toy.ffi.cast("uintptr_t", made[0]))
            toy.toySetWorkerStream(HANDLE, worker, stream)
        else:
            plain, made = cudaffi.prototype(WORKERS, path), np.zeros(1, np.uintp)
            plain.toyWorkerCreate(HANDLE, made, stream)
            worker = int(made[0])
        write_between_others(dev, partial(toy.toyWorkerWrite, HANDLE, worker))
        toy.toyWorkerDestroy(worker)

    def test_a_descriptor_keeps_its_stream(self, sim, toy, dev):
        before = sim.settle()
        worker = toy.toyWorkerCreate(HANDLE, dev.create_stream())
        assert sim.settle() == before + 1
        toy.toyWorkerDestroy(worker)
        assert sim.settle() == before

    def test_a_handle_that_tells_the_stream_it_was_made_with_does_not_wait(self, sim, path, dev):
        outputs = {"toyCreate": "handle", "toyGetStream": "stream"}
        toy = cudaffi.prototype(BORN_WITH_A_STREAM, path, outputs=outputs)
        before = sim.settle()
        handle = toy.toyCreate(dev.create_stream(nonblocking=True))
        assert sim.settle() == before + 1
        y, waits = dev.zeros(4, "f4"), sim.own_waits
        toy.toyWrite(handle, y)
        assert sim.own_waits == waits
        y.to_host()
        toy.toyDestroy(handle)

    def test_a_handle_that_tells_one_of_its_streams_is_waited_for(self, path, dev, their_stream):
        outputs = {"toyCreateMg": "handle", "toyGetStream": "stream"}
        toy = cudaffi.prototype(BORN_WITH_A_STREAM, path, outputs=outputs)
        handle = toy.toyCreateMg(np.uintp([their_stream()]))
        write_between_others(dev, partial(toy.toyCopy, handle))
        toy.toyDestroy(handle)

    @pytest.mark.parametrize("name", ["toyWrite", "toyWriteAt"])
    def test_an_unordered_array_waives_the_waits(self, sim, toy, dev, name):
        y, unrelated = dev.zeros(4, "f4"), dev.zeros(4, "f4")
        unrelated.fill(1, stream=dev.create_stream(nonblocking=True))
        waits = sim.own_waits
        getattr(toy, name)(HANDLE, cudaffi.unordered(y))
        assert sim.own_waits == waits


class TestArrays:
    @pytest.mark.parametrize("verb", ["Apply", "Append"])
    def test_each_added_array_is_ordered_and_kept(self, sim, circuit, dev, verb):
        (toy, state), before = circuit, sim.settle()
        gates = [dev.zeros(4, "f4") for _ in THRICE]
        for index in THRICE:
            getattr(toy, f"toyState{verb}")(HANDLE, state, gates[index])
        read_between_writes(sim, dev, gates, partial(toy.toyStateCompute, HANDLE, state))
        gates.clear()
        assert sim.settle() == before + 3
        toy.toyDestroyState(state)
        assert sim.settle() == before

    @pytest.mark.parametrize("verb", ["Update", "Attach", "AttachAt"])
    def test_an_array_that_replaces_another_is_ordered_and_kept(self, sim, circuit, dev, verb):
        (toy, state), before = circuit, sim.settle()
        arguments = (HANDLE, state, 0) if verb == "Update" else (state,)
        give = partial(getattr(toy, f"toyState{verb}"), *arguments)
        for _ in THRICE:
            give(gate := dev.zeros(4, "f4"))
            read_between_writes(sim, dev, [gate], partial(toy.toyStateCompute, HANDLE, state))
        del gate
        assert sim.settle() == before + 1

    def test_a_function_that_computes_keeps_nothing(self, sim, path, circuit, dev):
        (toy, state), before = circuit, sim.settle()
        without_streams = "\n".join(line for line in CIRCUITS.splitlines() if "stream" not in line)
        cudaffi.prototype(without_streams, path).toyStateApply(HANDLE, state, dev.zeros(4, "f4"))
        toy.toyPreprocessOn(HANDLE, dev.zeros(4, "f4"), None)
        toy.toyApplyNow(HANDLE, state, dev.zeros(4, "f4"))
        toy.toyApplyOn(HANDLE, state, dev.zeros(4, "f4"), None)
        assert sim.settle() == before

    @pytest.mark.parametrize("verb", ["Apply", "Update"])
    def test_a_handle_orders_the_arrays_of_one_that_it_was_made_from(self, sim, circuit, dev, verb):
        toy, state = circuit
        accessor, gate = toy.toyCreateAccessor(HANDLE, state), dev.zeros(4, "f4")
        getattr(toy, f"toyState{verb}")(HANDLE, state, *[0] * (verb == "Update"), gate)
        read_between_writes(sim, dev, [gate], partial(toy.toyAccessorCompute, accessor))
        toy.toyDestroyAccessor(accessor)

    def test_handles_are_followed_through_setters_and_round_a_cycle(self, sim, circuit, dev):
        toy, state = circuit
        toy.toyStateApply(HANDLE, state, gate := dev.zeros(4, "f4"))
        inner, outer = toy.toyCreateAccessor(HANDLE, state), toy.toyCreateAccessor(HANDLE, 0)
        toy.toyAccessorSetSource(outer, inner)
        toy.toyAccessorSetSource(inner, outer)
        read_between_writes(sim, dev, [gate], partial(toy.toyAccessorCompute, outer))
        for accessor in (inner, outer):
            toy.toyDestroyAccessor(accessor)

    def test_a_graph_orders_the_arrays_of_a_handles_source(self, sim, circuit, dev):
        (toy, state), graph = circuit, cudaffi.Graph(dev)
        toy.toyStateApply(HANDLE, state, gate := dev.zeros(4, "f4"))
        accessor = toy.toyCreateAccessor(HANDLE, state)
        with graph.capture() as stream:
            toy.toyAccessorCompute(accessor, stream)
        read_between_writes(sim, dev, [gate], lambda stream: graph.launch(stream=stream))
        toy.toyDestroyAccessor(accessor)

    @pytest.mark.parametrize("pointer", ["const", "plain"])
    @pytest.mark.parametrize("source", ["const", "plain"])
    def test_a_sources_array_is_written_unless_both_calls_say_const(
        self, circuit, torch, pointer, source
    ):
        toy, state = circuit
        add = toy.toyStateAppend if pointer == "const" else toy.toyStateApply
        add(HANDLE, state, gate := torch.empty())
        create = toy.toyCreateReader if source == "const" else partial(toy.toyCreateAccessor, 0)
        accessor = create(state)
        is_written = is_raised_by(gate, partial(toy.toyAccessorCompute, accessor, None))
        assert is_written == ("plain" in (pointer, source))
        toy.toyDestroyAccessor(accessor)

    def test_a_read_only_array_is_refused_in_a_source_that_may_be_written(self, circuit, dev):
        toy, state = circuit
        toy.toyStateAppend(HANDLE, state, read_only(dev.zeros(4, "f4")))
        accessor = toy.toyCreateAccessor(HANDLE, state)
        with pytest.raises(ValueError, match=r"'accessor' \(its gate from toyStateAppend\) may be"):
            toy.toyAccessorCompute(accessor, None)
        toy.toyDestroyAccessor(accessor)

    def test_a_new_handle_of_a_destroyed_sources_value_is_no_source(self, circuit, torch):
        toy, state = circuit
        accessor = toy.toyCreateAccessor(HANDLE, state)
        toy.toyDestroyState(state)
        assert toy.toyCreateState() == state
        toy.toyStateApply(HANDLE, state, gate := torch.empty())
        assert not is_raised_by(gate, partial(toy.toyAccessorCompute, accessor, None))
        toy.toyDestroyAccessor(accessor)

    @pytest.mark.parametrize("name", ["Preprocess", "Bind", "UpdateFactors", "ApplyPlan"])
    def test_a_function_that_is_named_as_a_setter_may_compute(self, circuit, dev, name):
        toy, state = circuit
        toy.toyStateAttach(state, gate := dev.zeros(4, "f4"))
        accessor, other = toy.toyCreateAccessor(HANDLE, state), dev.create_stream(nonblocking=True)
        for _ in THRICE:
            gate.fill(1, stream=other)
            getattr(toy, f"toy{name}")(
                HANDLE, state if name in ("Preprocess", "Bind") else accessor
            )
        toy.toyDestroyAccessor(accessor)

    def test_an_unordered_argument_does_not_waive_the_kept_arrays(self, circuit, dev):
        (toy, state), other = circuit, dev.create_stream(nonblocking=True)
        toy.toyStateAttach(state, gate := dev.zeros(4, "f4"))
        x = cudaffi.unordered(dev.zeros(4, "f4"))
        for _ in THRICE:
            gate.fill(1, stream=other)
            toy.toyInitSolver(state, 0, x)

    def test_a_setter_without_selectors_may_write_the_other_arrays(self, circuit, dev, torch):
        toy, state = circuit
        toy.toyStateAttach(state, gate := torch.empty())
        assert is_raised_by(gate, partial(toy.toyUpdateWith, HANDLE, state, dev.zeros(4, "f4")))

    def test_updating_one_array_does_not_write_the_others(self, circuit, torch):
        toy, state = circuit
        toy.toyStateUpdateConst(HANDLE, state, 0, first := torch.empty())
        assert not is_raised_by(
            first, lambda: toy.toyStateUpdateConst(HANDLE, state, 1, torch.empty())
        )

    def test_a_setter_replaces_the_source_that_it_set(self, circuit, torch):
        toy, state = circuit
        toy.toyStateApply(HANDLE, state, gate := torch.empty())
        inner, outer = toy.toyCreateAccessor(HANDLE, state), toy.toyCreateAccessor(HANDLE, 0)
        compute = partial(toy.toyAccessorCompute, outer, None)
        toy.toyAccessorSetSource(outer, inner)
        assert is_raised_by(gate, compute)
        toy.toyAccessorSetSource(outer, outer)
        assert not is_raised_by(gate, compute)
        for accessor in (inner, outer):
            toy.toyDestroyAccessor(accessor)
