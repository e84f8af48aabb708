"""`Kernel.as_torch_op` under each of PyTorch's tracers."""

import io

import pytest
from support import process

import cudaffi

torch = pytest.importorskip("torch")
pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("ignore")]
SOURCE = """
#include <cudaffi/array.cuh>
template <class T> __global__ void scale(cudaffi::array<const T, 1> x, T by, T *y, long long n) {
    long long i = blockIdx.x * (long long)blockDim.x + threadIdx.x;
    if (i < n) y[i] = x[i] * by;
}
__global__ void clear(float **all) { *all[threadIdx.x] = 0; }
struct Pair { float *x; };
__global__ void pair(Pair) {}
"""


@pytest.fixture(scope="module")
def op():
    return cudaffi.Program(SOURCE).kernel("scale").as_torch_op()


@pytest.fixture
def triple(op):
    class Triple(torch.nn.Module):
        def forward(self, x):
            y = x.new_empty(x.shape)
            op(x, 3, y, x.numel(), threads=x.numel())
            return y + 1

    torch.compiler.reset()
    return Triple()


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
def test_it_passes_opcheck(op, dtype):
    x = torch.arange(20, device="cuda").to(getattr(torch, dtype))[::2]
    torch.library.opcheck(op.overload, (x, 2, x.new_zeros(10), 10), {"threads": [10]})


@pytest.mark.parametrize("settings", [{}, {"dynamic": True}, {"mode": "reduce-overhead"}])
def test_it_compiles_into_one_graph(triple, settings):
    compiled = torch.compile(triple, fullgraph=True, **settings)
    for length in (5, 5, 5, 5, 700, 9):
        x = torch.randn(length, device="cuda")
        torch.testing.assert_close(compiled(x), 3 * x + 1)


def test_a_direct_launch_breaks_the_graph_and_is_right():
    scale = cudaffi.Program(SOURCE).kernel("scale")

    @torch.compile(backend="aot_eager")
    def triple(x):
        y = torch.empty_like(x)
        scale(x + 1, 3, y, x.numel(), threads=x.numel())
        return y - 3

    for dtype in 2 * [torch.float32, torch.int32]:
        x = torch.arange(700, device="cuda", dtype=dtype)
        assert torch.equal(triple(x), 3 * x)


def test_an_exported_program_has_it(triple):
    shapes, stored = ({0: torch.export.Dim("n", max=1 << 20)},), io.BytesIO()
    sample = torch.randn(5, device="cuda")
    torch.export.save(torch.export.export(triple, (sample,), dynamic_shapes=shapes), stored)
    stored.seek(0)
    x = torch.randn(700, device="cuda")
    torch.testing.assert_close(torch.export.load(stored).module()(x), 3 * x + 1)


def test_an_exported_program_with_parameters_runs_without_autograd(triple):
    class Tripled(torch.autograd.Function):
        forward = staticmethod(lambda _, x: triple(x))
        backward = staticmethod(lambda _, dy: 3 * dy)

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.full((5,), 2.0, device="cuda"))

        def forward(self, x):
            return Tripled.apply(x * self.weight)

    x = torch.ones(5, device="cuda")
    exported = torch.export.export(Model(), (x,)).module()
    with pytest.raises(ValueError, match="reads a tensor that requires grad"):
        exported(x)
    with torch.no_grad():
        assert exported(x).tolist() == [7] * 5


def test_its_name_is_the_same_in_another_process_and_differs_for_other_code(op):
    program = f"""import cudaffi
for source in {SOURCE!r}, {SOURCE.replace("* by", "+ by")!r}:
    print(cudaffi.Program(source).kernel("scale").as_torch_op().overload)"""
    same, other = process.run("-c", program).stdout.split()
    assert other != same == str(op.overload)


def test_a_list_is_taken_and_a_struct_is_refused():
    program, tensors = cudaffi.Program(SOURCE), [torch.ones(1, device="cuda") for _ in range(3)]
    program.kernel("clear").as_torch_op()(tensors, threads=3)
    assert [each.item() for each in tensors] == [0] * 3
    with pytest.raises(TypeError, match="`Pair`, which no operator can take"):
        program.kernel("pair").as_torch_op()


def test_a_gradient_is_not_lost_in_silence(triple):
    x = torch.ones(5, device="cuda", requires_grad=True)
    with pytest.raises(ValueError, match="requires grad, but has no gradient"):
        triple(x)
    with torch.no_grad():
        assert triple(x).tolist() == [4] * 5


@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_function_gives_it_a_gradient(op, is_compiled):
    def tripled(x):
        y = x.new_empty(x.shape)
        op(x, 3, y, x.numel(), threads=x.numel())
        return y

    class Triple(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return tripled(x)

        @staticmethod
        def backward(ctx, dy):
            return tripled(dy)

    def loss(x):
        return Triple.apply(x).sum()

    x = torch.ones(5, device="cuda", requires_grad=True)
    (torch.compile(loss, fullgraph=True) if is_compiled else loss)(x).backward()
    assert x.grad.tolist() == [3] * 5


def test_two_compiles_of_code_with_a_variable_are_two_operators():
    source = "__constant__ float w; __global__ void get(float *x) { *x = w; }"
    for value in (1, 2):
        code, x = cudaffi.Program(source).compile(), torch.zeros(1, device="cuda")
        code.variable("w")[...] = value
        code.kernel("get").as_torch_op()(x, threads=1)
        assert x.item() == value
