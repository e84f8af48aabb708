"""GPU arrays as the arguments of a prototype: their checks, their order and their lives."""

import weakref
from functools import partial

import numpy as np
import pytest
from support.compiler import compile_library
from support.packages import is_raised_by, read_only
from support.system import file_name

import cudaffi

THRICE = range(3)
DECLARATIONS = """
    typedef struct toyContext *toyHandle_t;
    typedef struct toyVector *toyVector_t;
    typedef struct toyVector const *toyConstVector_t;
    cudaError_t toyCopyOn(const float *x, float *y, cudaStream_t stream);
    cudaError_t toyCopyAt(CUdeviceptr x, CUdeviceptr y, CUstream stream);
    cudaError_t toySetStream(toyHandle_t handle, cudaStream_t stream);
    cudaError_t toyCopy(toyHandle_t handle, const float *x, float *y);
    cudaError_t toyDestroy(toyHandle_t handle);
    cudaError_t toyCreateVector(toyVector_t *vector, void *values);
    cudaError_t toyVectorSetValues(toyVector_t vector, void *values);
    cudaError_t toyDestroyVector(toyConstVector_t vector);
    cudaError_t toyScale(toyHandle_t handle, toyVector_t vector);
    cudaError_t toyReadSomewhere(const float *x);
    size_t toyAddress(const float *x, cudaStream_t stream);
"""
SETTERS = """
    typedef enum { TOY_BIAS, TOY_SCALE } toyPart_t;
    cudaError_t toySetPart(toyVector_t vector, toyPart_t part, void *data, size_t sz);
    cudaError_t toySetLayer(toyVector_t vector, int layer, void *data, int n);
    cudaError_t toySetSlot(toyVector_t vector, size_t index, void *data, CUdeviceptr at);
    cudaError_t toySetNamed(toyVector_t vector, const char *name, void *data, int64_t numItems);
"""
# As in cuDSS, the only sign of an output is a handle without `const`.
SOLVER = """
    cudaError_t toyCreateDense(toyVector_t *vector, const void *values);
    cudaError_t toySolve(toyHandle_t handle, toyVector_t x, const toyVector_t b);
    cudaError_t toySetDense(toyVector_t vector, const void *scale);
    cudaError_t toySolveAll(toyHandle_t handle, const toyVector_t x, toyConstVector_t b);
"""
# As in cuTensorNet, the library's handle has no stream, and comes before the one that is set.
NETWORKS = """
    typedef %s toyNetwork_t;
    typedef void *toyHandle_t;
    cudaError_t toyCreateNetwork(toyNetwork_t *network);
    cudaError_t toyDestroyNetwork(toyNetwork_t network);
    cudaError_t toySetOutput(%s toyHandle_t handle, toyNetwork_t network, void *output);
    cudaError_t toyContract(toyHandle_t handle, toyNetwork_t network, cudaStream_t stream);
    cudaError_t toyDestroy(toyHandle_t handle);
"""
GETTER = "cudaError_t toyGetStream(toyHandle_t handle, cudaStream_t *stream);"
SOURCE = """
    int touch_on_stream(const void *address, int is_written, void *stream);
    static void *current, *vector;
    int toyCopyOn(void *x, void *y, void *stream) {
        return touch_on_stream(x, 0, stream) || touch_on_stream(y, 1, stream);
    }
    int toyCopyAt(void *x, void *y, void *stream) { return toyCopyOn(x, y, stream); }
    int toySetStream(void *handle, void *stream) { return current = stream, 0; }
    int toyGetStream(void *handle, void **stream) { return *stream = current, 0; }
    int toyCopy(void *handle, void *x, void *y) { return toyCopyOn(x, y, current); }
    int toyDestroy(void *handle) { return current = 0, 0; }
    int toyCreateVector(void **made, void *values) { return vector = values, *made = &vector, 0; }
    int toyVectorSetValues(void **given, void *values) { return *given = values, 0; }
    int toyDestroyVector(void *given) { return 0; }
    int toyScale(void *handle, void **given) { return touch_on_stream(*given, 1, current); }
    int toyReadSomewhere(void *x) { return touch_on_stream(x, 0, current); }
    int toyCreateDense(void **made, void *values) { return *made = values, 0; }
    int toySolve(void *handle, void *x, void *b) { return toyCopyOn(b, x, current); }
    int toySolveAll(void *handle, void **x, void *b) { return toyCopyOn(b, *x, current); }
    static void *outputs[2];
    static int networks;
    int toyCreateNetwork(void **made) { return *made = &outputs[networks++ % 2], 0; }
    int toyDestroyNetwork(void *given) { return 0; }
    int toySetOutput(void *handle, void **given, void *output) { return *given = output, 0; }
    int toyContract(void *handle, void **given, void *stream) {
        return touch_on_stream(*given, 1, stream);
    }
    int toySetDense(void) { return 0; }
    int toySetPart(void) { return 0; }
    int toySetLayer(void) { return 0; }
    int toySetSlot(void) { return 0; }
    int toySetNamed(void) { return 0; }
    void *toyAddress(void *x) { return x; }
"""
HANDLE = 0x1000


@pytest.fixture(scope="session")
def path(simulator, tmp_path_factory):
    source = tmp_path_factory.mktemp("toy") / "toy.c"
    source.write_text(SOURCE)
    return compile_library(source.with_name(file_name("toy", 13)), [source, simulator.path])


@pytest.fixture
def toy(path, sim):
    binding = cudaffi.prototype(DECLARATIONS, path, outputs={"toyCreateVector": "vector"})
    yield binding
    binding.toyDestroy(HANDLE)


@pytest.fixture
def solver(path, toy):
    outputs = dict.fromkeys(["toyCreateVector", "toyCreateDense"], "vector")
    binding, vectors = cudaffi.prototype(DECLARATIONS + SOLVER, path, outputs=outputs), []

    def describe(array, create=binding.toyCreateDense):
        vectors.append(create(array))
        return vectors[-1]

    yield binding, describe
    for vector in vectors:
        binding.toyDestroyVector(vector)


def floats_of(package):
    array = package.empty()
    array.dtype, array.shape, array.strides = np.dtype(np.float32), (16,), (4,)
    return array


def test_gpu_arrays_are_checked_as_in_the_bindings(toy, dev):
    x = dev.empty((4, 4), "f4")
    for right in (x, x.T, cudaffi.strided(x[:, ::2]), cudaffi.unchecked(x.view("i4"))):
        assert toy.toyAddress(right, None) == x._address
    with pytest.raises(TypeError, match="'y' must be an array of float32, not of int32"):
        toy.toyCopyOn(x, dev.empty(4, "i4"), None)
    with pytest.raises(ValueError, match="'x' is not contiguous"):
        toy.toyCopyOn(x[:, ::2], None, None)
    x.close()
    for call in (lambda: toy.toyCopyOn(x, None, None), lambda: toy.toyReadSomewhere(x)):
        with pytest.raises(ValueError, match="argument 'x' .*closed"):
            call()


@pytest.mark.usefixtures("racing")
class TestOrder:
    """The simulated driver fails a test in which two uses of memory race."""

    @pytest.mark.parametrize("way", ["parameter", "CUdeviceptr", "handle"])
    def test_a_call_with_a_stream_is_ordered_and_does_not_wait(
        self, sim, toy, dev, their_stream, way
    ):
        for stream in (dev.create_stream(nonblocking=True), their_stream(), None):
            toy.toySetStream(HANDLE, stream)
            for _ in THRICE:
                other = dev.create_stream(nonblocking=True)
                x, y = (dev.zeros(4, "f4", stream=other) for _ in range(2))
                waits = sim.own_waits
                if way == "handle":
                    toy.toyCopy(HANDLE, x, y)
                else:
                    (toy.toyCopyOn if way == "parameter" else toy.toyCopyAt)(x, y, stream)
                assert sim.own_waits == waits
                x.fill(1, stream=other)
                y.to_host(stream=other)

    def test_a_handle_is_asked_for_its_stream_if_it_can_be(self, sim, path, toy, dev, their_stream):
        asking = cudaffi.prototype(DECLARATIONS + GETTER, path, outputs={"toyGetStream": "stream"})
        for _ in THRICE:
            asking.lib.toySetStream(asking.ffi.cast("void *", HANDLE), their_stream())
            x, y = dev.zeros(4, "f4"), dev.zeros(4, "f4")
            waits = sim.own_waits
            asking.toyCopy(HANDLE, x, y)
            assert sim.own_waits == waits
            y.to_host()

    def test_a_getter_that_returns_more_than_the_stream_is_not_asked(self, path, toy, dev):
        declared = DECLARATIONS + GETTER.replace("cudaError_t", "int")
        noting = cudaffi.prototype(declared, path, outputs={"toyGetStream": "stream"})
        noting.toySetStream(HANDLE, dev.create_stream(nonblocking=True))
        noting.toyCopy(HANDLE, None, y := dev.zeros(4, "f4"))
        y.to_host()

    def test_another_packages_array_is_ordered_and_kept(self, sim, toy, package, their_stream):
        stream = their_stream()
        package.use(their_stream())
        for _ in THRICE:
            array = floats_of(package)
            array.touch()
            toy.toyCopyOn(None, array, stream)
            array.touch()
            alive, array = weakref.ref(array.data.mem), None
            assert alive() is not None
        sim.settle()
        assert alive() is None

    @pytest.mark.parametrize("has_handle", [False, True])
    def test_a_call_whose_stream_is_not_known_waits_for_its_arrays(
        self, sim, toy, dev, their_stream, has_handle
    ):
        toy.lib.toySetStream(toy.ffi.NULL, their_stream())
        arrays = []
        for _ in THRICE:
            arrays.append(x := dev.zeros(4, "f4", stream=dev.create_stream(nonblocking=True)))
            toy.toyCopy(HANDLE, x, None) if has_handle else toy.toyReadSomewhere(x)
        dev.synchronize()

    def test_later_work_follows_a_call_on_the_default_stream(self, toy, dev):
        for _ in THRICE:
            other = dev.create_stream(nonblocking=True)
            y = dev.zeros(4, "f4", stream=other)
            toy.toyCopy(HANDLE, None, y)
            y.to_host(stream=other)

    def test_a_descriptors_array_is_ordered_by_the_calls_that_take_it(self, sim, toy, dev):
        other, stream = (dev.create_stream(nonblocking=True) for _ in range(2))
        toy.toySetStream(HANDLE, stream)
        vector = toy.toyCreateVector(x := dev.zeros(4, "f4"))
        for _ in THRICE:
            x.fill(1, stream=other)
            waits = sim.own_waits
            toy.toyScale(HANDLE, vector)
            assert sim.own_waits == waits
            x.to_host(stream=other)
        toy.toyDestroyVector(vector)

    def test_a_descriptor_that_is_made_in_the_callers_memory_keeps_its_array(
        self, sim, path, toy, dev
    ):
        plain, made = cudaffi.prototype(DECLARATIONS + SOLVER, path), np.zeros(1, np.uintp)
        plain.toySetStream(HANDLE, dev.create_stream(nonblocking=True))
        before, arrays, vectors = sim.settle(), [], []
        for _ in range(2):
            arrays.append(dev.zeros(4, "f4"))
            plain.toyCreateDense(made, arrays[-1])
            vectors.append(int(made[0]))
        for _ in THRICE:
            plain.toySolve(HANDLE, *vectors)
            arrays[0].to_host()
        arrays.clear()
        assert sim.settle() == before + 2
        for vector in vectors:
            plain.toyDestroyVector(vector)
        assert sim.settle() == before

    @pytest.mark.parametrize("const", ["the pointer", "the handle"])
    def test_a_descriptors_array_is_written_although_one_const_says_otherwise(
        self, solver, dev, const
    ):
        toy, describe = solver
        other, stream = (dev.create_stream(nonblocking=True) for _ in range(2))
        toy.toySetStream(HANDLE, stream)
        x, b = dev.zeros(4, "f4"), dev.zeros(4, "f4")
        solve, create = toy.toySolve, toy.toyCreateDense
        if const == "the handle":
            solve, create = toy.toySolveAll, toy.toyCreateVector
        vectors = describe(x, create), describe(b)
        for _ in THRICE:
            b.fill(1, stream=other)
            solve(HANDLE, *vectors)
            x.to_host(stream=other)

    def test_a_graph_writes_an_array_that_was_given_as_const(self, solver, dev):
        toy, describe = solver
        x, graph, other = (
            dev.zeros(4, "f4"),
            cudaffi.Graph(dev),
            dev.create_stream(nonblocking=True),
        )
        vectors = describe(x), describe(dev.zeros(4, "f4"))
        with graph.capture() as stream:
            toy.toySetStream(HANDLE, stream)
            toy.toySolve(HANDLE, *vectors)
        for _ in THRICE:
            graph.launch(stream=dev.create_stream(nonblocking=True))
            x.to_host(stream=other)

    def test_a_descriptors_array_is_ordered_with_its_packages_current_stream(
        self, solver, dev, package, their_stream
    ):
        toy, describe = solver
        package.use(their_stream())
        toy.toySetStream(HANDLE, dev.create_stream(nonblocking=True))
        x = floats_of(package)
        vectors = describe(x), describe(dev.zeros(4, "f4"))
        for _ in THRICE:
            x.touch()
            toy.toySolve(HANDLE, *vectors)
            x.touch()

    @pytest.mark.parametrize("const", ["const", ""])
    @pytest.mark.parametrize("network", ["void *", "struct toyNetwork *"])
    def test_two_descriptors_of_one_handle_each_keep_their_array(
        self, sim, path, dev, network, const
    ):
        declared = NETWORKS % (network, const)
        toy = cudaffi.prototype(declared, path, outputs={"toyCreateNetwork": "network"})
        stream, before = dev.create_stream(nonblocking=True), sim.settle()
        outputs = {toy.toyCreateNetwork(): dev.zeros(4, "f4") for _ in range(2)}
        for each in outputs:
            toy.toySetOutput(HANDLE, each, outputs[each])
        for each in [*outputs] * 3:
            toy.toyContract(HANDLE, each, stream)
            outputs[each].to_host()
        while outputs:
            toy.toyDestroyNetwork(outputs.popitem()[0])
        # Without the `const`, either handle may be the one that is set.
        assert sim.settle() == before + 2 * (not const)
        toy.toyDestroy(HANDLE)
        assert sim.settle() == before


@pytest.mark.parametrize("has_stream", [True, False])
def test_autograd_learns_only_of_a_descriptor_that_may_be_written(solver, dev, torch, has_stream):
    toy, describe = solver
    if has_stream:
        toy.toySetStream(HANDLE, dev.create_stream())
    x, b = torch.empty(), torch.empty()
    solve = partial(toy.toySolve, HANDLE, describe(x), describe(b))
    assert is_raised_by(x, solve)
    assert not is_raised_by(b, solve)


def test_destroying_a_descriptor_writes_nothing(path, dev, torch):
    declared = NETWORKS % ("void *", "const")
    toy = cudaffi.prototype(declared, path, outputs={"toyCreateNetwork": "network"})
    toy.toySetOutput(HANDLE, network := toy.toyCreateNetwork(), output := torch.empty())
    assert not is_raised_by(output, partial(toy.toyDestroyNetwork, network))


def test_a_resized_tensor_can_be_set_again(toy, torch):
    vector = toy.toyCreateVector(tensor := torch.empty())
    tensor.move()
    with pytest.raises(ValueError, match="resized; set it again"):
        toy.toyScale(HANDLE, vector)
    toy.toyVectorSetValues(vector, tensor)
    assert is_raised_by(tensor, partial(toy.toyScale, HANDLE, vector))
    toy.toyDestroyVector(vector)


def test_a_read_only_array_is_refused_in_a_descriptor_that_may_be_written(solver, dev):
    toy, describe = solver
    x, b, c = (dev.zeros(4, "f4") for _ in range(3))
    frozen = describe(read_only(b))
    toy.toySetDense(frozen, read_only(c))
    toy.toySolve(HANDLE, describe(x), frozen)
    with pytest.raises(ValueError, match=r"'x' \(its values from toyCreateDense\) .* read-only"):
        toy.toySolve(HANDLE, frozen, describe(x))
    toy.toySolve(HANDLE, describe(cudaffi.unchecked(read_only(c))), frozen)


def test_a_descriptor_keeps_its_array_until_it_is_replaced_or_destroyed(sim, toy, dev):
    before = sim.settle()
    vector = toy.toyCreateVector(dev.zeros(4, "f4"))
    assert sim.settle() == before + 1
    host = np.zeros(4)
    toy.toyVectorSetValues(vector, host)
    alive, host = weakref.ref(host), None
    assert (sim.settle(), alive() is not None) == (before, True)
    toy.toyDestroyVector(vector)
    assert alive() is None


@pytest.mark.usefixtures("racing")
@pytest.mark.parametrize("handle", ["void *", "int "])
def test_a_handle_need_not_point_to_a_struct(sim, path, toy, dev, handle):
    declared = DECLARATIONS.replace("struct toyContext *", handle)
    plain = cudaffi.prototype(declared, path)
    plain.toySetStream(HANDLE, dev.create_stream(nonblocking=True))
    y, waits = dev.zeros(4, "f4"), sim.own_waits
    plain.toyCopy(HANDLE, None, y)
    assert sim.own_waits == waits
    y.to_host()


def test_a_handle_that_no_function_destroys_keeps_its_array_too(sim, path, dev):
    declared = DECLARATIONS.replace("cudaError_t toyDestroyVector(toyConstVector_t vector);", "")
    toy = cudaffi.prototype(declared, path, outputs={"toyCreateVector": "vector"})
    before = sim.settle()
    for _ in THRICE:
        vector = toy.toyCreateVector(dev.zeros(4, "f4"))
        assert sim.settle() == before + 1
    toy.toyVectorSetValues(vector, None)
    assert sim.settle() == before


def test_a_setter_replaces_only_its_own_array_for_the_same_selector(sim, path, dev):
    toy = cudaffi.prototype(DECLARATIONS + SETTERS, path, outputs={"toyCreateVector": "vector"})
    before = sim.settle()
    vector = toy.toyCreateVector(dev.zeros(4, "f4"))
    for length in range(1, 4):
        for setter in (toy.toySetPart, toy.toySetLayer, toy.toySetSlot, toy.toySetNamed):
            for selector in "ab" if setter is toy.toySetNamed else (0, 1):
                setter(vector, selector, dev.zeros(length, "f4"), length)
        assert sim.settle() == before + 9
    toy.toyDestroyVector(vector)
    assert sim.settle() == before


def test_a_call_with_a_stream_is_captured_and_one_without_is_refused(sim, toy, dev):
    before = sim.settle()
    x, graph = dev.zeros(4, "f4"), cudaffi.Graph(dev)
    with graph.capture() as stream:
        toy.toyCopyOn(None, x, stream)
        with pytest.raises(ValueError, match="toyReadSomewhere.*captur"):
            toy.toyReadSomewhere(x)
    del x, stream
    graph.launch()
    graph.close()
    assert sim.settle() == before
