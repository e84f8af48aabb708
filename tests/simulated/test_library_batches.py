"""Lists of arrays for a library's arrays of addresses. Calls are repeated, for the quick path."""

import ctypes
import weakref

import pytest
from support import standin as standins

import cudaffi
from cudaffi import runtime

HANDLE, N = 0x1000, 0
# This product touches only the last matrix of A and of C, on the handle's stream.
WORKING = """
int touch_on_stream(const void *address, int is_written, void *stream);
static void *current;
void *seen[8];
int cublasSetStream_v2(void *handle, void *stream) { return current = stream, 0; }
int cublasGetStream_v2(void *handle, void **stream) { return *stream = current, 0; }
int cublasSgemmBatched(void *handle, int ta, int tb, int m, int n, int k, void *alpha, void **a,
                       int lda, void **b, int ldb, void *beta, void **c, int ldc, int count)
{
    for (int i = 0; i < count && i < 8; i++)
        seen[i] = c[i];
    return touch_on_stream(a[count - 1], 0, current) || touch_on_stream(c[count - 1], 1, current);
}
"""


@pytest.fixture(scope="module")
def fake(simulator, tmp_path_factory):
    (source := (folder := tmp_path_factory.mktemp("cublas")) / "working.c").write_text(WORKING)
    return standins.build(folder, "cublas", 13050, working=[source, simulator.path])


@pytest.fixture
def blas(fake, sim):
    fake.script("")
    yield (binding := fake.load())
    binding.cublasSetStream(HANDLE, None)
    binding.cublasDestroy(HANDLE)


@pytest.fixture
def lists(dev):
    return [[dev.zeros(size, "f4") for _ in range(3)] for size in (6, 12, 8)]


def multiply(blas, a, b, c, count=3):
    blas.cublasSgemmBatched(HANDLE, N, N, 2, 4, 3, 1, a, 2, b, 3, 0, c, 2, count)


def test_a_call_gets_the_addresses_of_listed_arrays_and_is_ordered_with_them(
    fake, dev, blas, lists, racing
):
    stream, other = (dev.create_stream(nonblocking=True) for _ in range(2))
    blas.cublasSetStream(HANDLE, stream)
    for _ in range(3):
        lists[0][-1].fill(1, stream=other)
        multiply(blas, *lists)
        lists[2][-1].to_host(stream=other)
    seen = (ctypes.c_void_p * 3).in_dll(ctypes.CDLL(str(fake.path)), "seen")
    assert list(seen) == [each._address for each in lists[2]]


def test_a_graph_keeps_the_listed_arrays(dev, blas, lists, racing):
    graph, kept = cudaffi.Graph(dev), weakref.ref(lists[0][-1]._resource)
    with graph.capture() as stream:
        blas.cublasSetStream(HANDLE, stream)
        multiply(blas, *lists)
    lists.clear()
    dev.trim()
    graph.launch()
    assert kept() is not None


@pytest.mark.parametrize(
    ("spoil", "error", "message"),
    [
        (lambda a, b, c: a.pop(), ValueError, "'Aarray' holds 2 elements, but the call needs 3"),
        (lambda a, b, c: b.insert(1, b.pop()[1:]), ValueError, r"'Barray\[1\]' holds 11 .* 12"),
        (lambda a, b, c: c.append(c.pop().view("i4")), TypeError, r"'Carray\[2\]' .* of float32"),
        (lambda a, b, c: c.insert(0, c[2]), ValueError, r"'Carray\[\d\]' is written and overlaps"),
        (lambda a, b, c: a.insert(0, c[1]), ValueError, r"'Carray\[1\]' .* overlaps 'Aarray\[0\]'"),
        (lambda a, b, c: a.insert(0, 4096), TypeError, "'Aarray' has int at 0"),
    ],
)
def test_a_wrong_item_is_named(blas, lists, spoil, error, message):
    wrong = [list(each) for each in lists]
    spoil(*wrong)
    for _ in range(3):
        with pytest.raises(error, match=message):
            multiply(blas, *wrong)
        multiply(blas, lists[0], lists[1][:1] * 3, lists[2])


def test_an_inverse_may_replace_its_own_matrix_but_no_other(dev, blas):
    matrices, info = [dev.zeros(4, "f4") for _ in range(2)], dev.zeros(2, "i4")
    blas.cublasSmatinvBatched(HANDLE, 2, matrices, 2, matrices, 2, info, 2)
    with pytest.raises(ValueError, match="overlaps"):
        blas.cublasSmatinvBatched(HANDLE, 2, matrices, 2, matrices[::-1], 2, info, 2)


def test_each_item_of_a_grouped_batch_has_the_size_of_its_group(dev, blas):
    def call(*sizes):
        a, b, c = ([dev.zeros(size, "f2") for size in sizes] for _ in range(3))
        plain, side, half = [N, N], [2, 3], runtime.CUDA_R_16F
        scale = dev.pinned(2, "f4")
        arrays = a, half, side, b, half, side, scale, c, half, side
        shapes = plain, plain, side, side, side
        blas.cublasGemmGroupedBatchedEx(HANDLE, *shapes, scale, *arrays, [2, 1], 68)

    call(4, 4, 9)
    with pytest.raises(ValueError, match=r"'Aarray\[2\]' holds 4 elements, but the call needs 9"):
        call(4, 9, 4)
