"""cuBLAS and cuBLASLt against NumPy. Every array is just as long as its call needs."""

import numpy as np
import pytest
from support import in_place

import cudaffi
from cudaffi import cublas as blas
from cudaffi import cublaslt as lt
from cudaffi import runtime

pytestmark = [pytest.mark.gpu, pytest.mark.cudaffi("cublas")]
N, T, H = blas.CUBLAS_OP_N, blas.CUBLAS_OP_T, blas.CUBLAS_OP_C
LOWER, NON_UNIT = blas.CUBLAS_FILL_MODE_LOWER, blas.CUBLAS_DIAG_NON_UNIT
LEFT, RIGHT = blas.CUBLAS_SIDE_LEFT, blas.CUBLAS_SIDE_RIGHT
PRECISIONS = {"S": "f4", "D": "f8", "C": "c8", "Z": "c16"}


class Precision:
    """Calls the functions of one precision on NumPy's arrays, whose copies are column-major."""

    def __init__(self, letter, handle):
        self.letter, self.handle, self.dtype = letter, handle, np.dtype(PRECISIONS[letter])
        self.is_complex, self.real = letter in "CZ", np.finfo(self.dtype).dtype
        self.alpha, self.beta = (1.5 - 0.5j, 0.25 + 1j) if self.is_complex else (1.5, 0.25)
        self.dev, self._rng = cudaffi.Device(0), np.random.default_rng(0)

    def random(self, *shape):
        real, imaginary = self._rng.uniform(-1, 1, (2, *shape))
        return (real + 1j * imaginary if self.is_complex else real).astype(self.dtype)

    def hermitian(self, n):
        a = self.random(n, n)
        return a + a.conj().T

    def triangular(self, n):
        return np.tril(self.random(n, n)) + 4 * np.eye(n, dtype=self.dtype)

    def upload(self, array):
        return self.dev.to_device(np.ascontiguousarray(array.T))

    def function(self, name):
        """Of "real/complex", the one that fits. A name may bring its own prefix."""
        name = name.split("/")[-self.is_complex]
        return getattr(blas, f"cublas{name if name[0].isupper() else self.letter + name}")

    def check(self, name, *arguments, gives, part=np.asarray):
        """`gives` is for the last arrays. Of the two calls, the second can run in C."""
        for _ in range(2):
            given = [self.upload(a) if isinstance(a, np.ndarray) else a for a in arguments]
            self.function(name)(self.handle, *given)
            arrays = [a.to_host().T for a in given if isinstance(a, cudaffi.DeviceArray)]
            expected = gives if isinstance(gives, tuple) else (gives,)
            for array, right in zip(arrays[-len(expected) :], expected, strict=True):
                self.compare(part(array), part(right), name)

    def reduce(self, name, *arguments, dtype):
        """The answer on the host, which must equal the one on the device."""
        given = [self.upload(a) if isinstance(a, np.ndarray) else a for a in arguments]
        on_host, on_device = np.zeros(1, dtype), self.dev.zeros(1, dtype)
        for mode, result in enumerate((on_host, on_device)):
            blas.cublasSetPointerMode(self.handle, mode)
            self.function(name)(self.handle, *given, result)
        blas.cublasSetPointerMode(self.handle, blas.CUBLAS_POINTER_MODE_HOST)
        self.compare(on_device.to_host(), on_host, name)
        return on_host[0]

    def compare(self, found, expected, name=""):
        tolerance = 200 * np.finfo(self.dtype).eps
        np.testing.assert_allclose(found, expected, tolerance, tolerance, err_msg=name)

    def addresses(self, array):
        return self.dev.to_device(np.array([int(each.handle) for each in array], np.uint64))


@pytest.fixture(scope="module")
def handle(context):
    cudaffi.driver.cuCtxSetCurrent(context)
    handle = blas.cublasCreate()
    yield handle
    blas.cublasDestroy(handle)


@pytest.fixture(params=PRECISIONS)
def p(request, handle):
    return Precision(request.param, handle)


def banded(matrix, below, above):
    """The matrix cut to a band, and that band as BLAS stores it."""
    cut = np.triu(np.tril(matrix, above), -below)
    stored = np.zeros((below + above + 1, matrix.shape[1]), matrix.dtype)
    for i, j in zip(*np.nonzero(cut), strict=True):
        stored[above + i - j, j] = cut[i, j]
    return cut, stored


def packed(matrix):
    """Its lower triangle, column by column."""
    return matrix.T[np.triu_indices(len(matrix))]


def test_level_1_reductions(p):
    x, y, small = p.random(9), p.random(5), p.letter.lower()
    sizes, mixed = abs(x.real) + abs(x.imag), {"C": "Sc", "Z": "Dz"}.get(p.letter, p.letter)
    assert p.reduce(f"I{small}amax", 9, x, 1, dtype="i4") == sizes.argmax() + 1
    assert p.reduce(f"I{small}amin", 5, x, 2, dtype="i4") == sizes[::2].argmin() + 1
    p.compare(p.reduce(f"{mixed}asum", 9, x, 1, dtype=p.real), sizes.sum())
    p.compare(p.reduce(f"{mixed}nrm2", 9, x, 1, dtype=p.real), np.linalg.norm(x))
    p.compare(p.reduce("dot/dotu", 5, x, 2, y, 1, dtype=p.dtype), x[::2] @ y)
    p.compare(p.reduce("dot/dotc", 5, x, -2, y, 1, dtype=p.dtype), np.vdot(x[::-2], y))


def test_level_1_updates(p):
    x, y = p.random(6), p.random(6)
    p.check("axpy", 6, p.alpha, x, 1, y, 1, gives=p.alpha * x + y)
    p.check("scal", 6, p.alpha, x, 1, gives=p.alpha * x)
    p.check("copy", 3, x[:5], 2, y[:3], 1, gives=x[::2])
    p.check("swap", 6, x, 1, y, 1, gives=(y, x))
    p.check("rot", 6, x, 1, y, 1, 0.6, 0.8, gives=(0.6 * x + 0.8 * y, 0.6 * y - 0.8 * x))


def test_level_1_rotations(p):
    a, b, s = (np.array([value], p.dtype) for value in (3, 4, 0))
    p.function("rotg")(p.handle, a, b, c := np.zeros(1, p.real), s)
    p.compare([a[0], c[0], s[0]], [5, 0.6, 0.8])
    if not p.is_complex:
        d1, d2, x1, rotation = *(np.array([v], p.dtype) for v in (1, 1, 3)), np.zeros(5, p.dtype)
        p.function("rotmg")(p.handle, d1, d2, x1, 4, rotation)
        x, y = (p.upload(np.array([value], p.dtype)) for value in (3, 4))
        p.function("rotm")(p.handle, 1, x, 1, y, 1, rotation)
        p.compare([np.sqrt(d1[0]) * x.item(), y.item()], [5, 0])


def test_level_2_products(p):
    a, x, y, alpha, beta = p.random(4, 6), p.random(6), p.random(4), p.alpha, p.beta
    p.check("gemv", N, 4, 6, alpha, a, 4, x, 1, beta, y, 1, gives=alpha * a @ x + beta * y)
    p.check("gemv", H, 4, 6, alpha, a, 4, y, 1, 0, x, 1, gives=alpha * a.conj().T @ y)
    cut, band = banded(a, 1, 2)
    p.check("gbmv", N, 4, 6, 1, 2, alpha, band, 4, x, 1, 0, y, 1, gives=alpha * cut @ x)
    h, z = p.hermitian(6), p.random(6)
    p.check("symv/hemv", LOWER, 6, alpha, h, 6, x, 1, 0, z, 1, gives=alpha * h @ x)
    p.check("symv", LOWER, 6, 1, h, 6, x, 1, 0, z, 1, gives=(np.tril(h) + np.tril(h, -1).T) @ x)
    p.check("spmv/hpmv", LOWER, 6, alpha, packed(h), x, 1, 0, z, 1, gives=alpha * h @ x)
    band = banded(h, 2, 0)[1]
    p.check("sbmv/hbmv", LOWER, 6, 2, 1, band, 3, x, 1, 0, z, 1, gives=banded(h, 2, 2)[0] @ x)


def test_level_2_triangles(p):
    t, x, form = p.triangular(6), p.random(6), (LOWER, N, NON_UNIT, 6)
    cut, band = banded(t, 2, 0)
    for ending, apply in (("mv", np.matmul), ("sv", np.linalg.solve)):
        p.check(f"tr{ending}", *form, t, 6, x, 1, gives=apply(t, x))
        p.check(f"tp{ending}", *form, packed(t), x, 1, gives=apply(t, x))
        p.check(f"tb{ending}", *form, 2, band, 3, x, 1, gives=apply(cut, x))


def test_level_2_updates(p):
    a, h, x, y, alpha = p.random(4, 6), p.hermitian(6), p.random(6), p.random(6), p.alpha
    p.check("ger/geru", 4, 6, alpha, x[:4], 1, y, 1, a, 4, gives=a + alpha * np.outer(x[:4], y))
    p.check("ger/gerc", 4, 6, 1, x[:4], 1, y, 1, a, 4, gives=a + np.outer(x[:4], y.conj()))
    one, half = h + 2 * np.outer(x, x.conj()), alpha * np.outer(x, y.conj())
    two, plain = h + half + half.conj().T, np.outer(x, y)
    p.check("syr/her", LOWER, 6, 2, x, 1, h, 6, gives=one, part=np.tril)
    p.check("syr", LOWER, 6, 1, x, 1, h, 6, gives=h + np.outer(x, x), part=np.tril)
    p.check("syr2/her2", LOWER, 6, alpha, x, 1, y, 1, h, 6, gives=two, part=np.tril)
    p.check("syr2", LOWER, 6, 1, x, 1, y, 1, h, 6, gives=h + plain + plain.T, part=np.tril)
    p.check("spr/hpr", LOWER, 6, 2, x, 1, packed(h), gives=packed(one))
    p.check("spr2/hpr2", LOWER, 6, alpha, x, 1, y, 1, packed(h), gives=packed(two))


def test_level_3(p):
    a, b, c, alpha, beta = p.random(4, 5), p.random(5, 3), p.random(4, 3), p.alpha, p.beta
    product = alpha * a @ b + beta * c
    p.check("gemm", N, N, 4, 3, 5, alpha, a, 4, b, 5, beta, c, 4, gives=product)
    p.check("gemm/gemm3m", T, T, 4, 3, 5, alpha, a.T, 5, b.T, 3, beta, c, 4, gives=product)
    h, t = p.hermitian(4), p.triangular(3)
    p.check("symm/hemm", LEFT, LOWER, 4, 3, alpha, h, 4, c, 4, 0, c, 4, gives=alpha * h @ c)
    p.check("symm", RIGHT, LOWER, 4, 3, 1, t + t.T, 3, c, 4, 0, c, 4, gives=c @ (t + t.T))
    form = RIGHT, LOWER, N, NON_UNIT, 4, 3, alpha, t, 3, c, 4
    p.check("trmm", *form, c, 4, gives=alpha * c @ t)
    p.check("trsm", *form, gives=alpha * c @ np.linalg.inv(t))
    p.check("geam", N, T, 4, 3, alpha, c, 4, beta, c.T, 3, c, 4, gives=(alpha + beta) * c)
    p.check("dgmm", RIGHT, 4, 3, c, 4, b[0], 1, c, 4, gives=c * b[0])


@pytest.mark.parametrize("is_conjugated", [False, True])
def test_level_3_updates(p, is_conjugated):
    a, b, h = p.random(4, 5), p.random(4, 5), p.hermitian(4)
    kind, other = ("her", lambda m: m.conj().T) if is_conjugated else ("syr", np.transpose)
    for ending, factors, added in (
        ("k", (a, 4), a @ other(a)),
        ("2k", (a, 4, b, 4), a @ other(b) + b @ other(a)),
        ("kx", (a, 4, 2 * a, 4), 2 * a @ other(a)),
    ):
        name = f"syr{ending}/{kind}{ending}"
        p.check(name, LOWER, N, 4, 5, 1, *factors, 2, h, 4, gives=added + 2 * h, part=np.tril)


def test_every_legal_form_in_place(p):
    first, second = p.random(2, in_place.SIZE, in_place.SIZE)
    c, other = (p.upload(each).reshape(-1) for each in (first, second))
    forms = [*in_place.legal_forms(c, other), *in_place.forms_within_one_matrix(c)]
    for name, arguments, expected in forms * 2:
        c.copy_from(first.T.ravel())
        p.function(name)(p.handle, *arguments)
        p.compare(c.to_host().reshape(first.shape).T, expected(first, second), name)


def test_a_product_into_its_own_factor_is_refused(p):
    matrix = p.random(4, 4)
    a, b = p.upload(matrix), p.upload(matrix)
    with pytest.raises(ValueError, match="'C' is written and overlaps 'A'"):
        p.function("gemm")(p.handle, N, N, 4, 4, 4, 1, a, 4, b, 4, 0, a, 4)
    p.compare(a.to_host().T, matrix)


def test_a_graph_outlives_the_handle_that_it_captured():
    dev = cudaffi.Device(0)
    x, total = dev.to_device(np.ones(1 << 20, "f4")), dev.zeros(1, "f4")
    own, graph = blas.cublasCreate(), cudaffi.Graph(dev)
    blas.cublasSetPointerMode(own, blas.CUBLAS_POINTER_MODE_DEVICE)
    blas.cublasSasum(own, x.size, x, 1, total)
    with graph.capture() as stream:
        blas.cublasSetStream(own, stream)
        blas.cublasSasum(own, x.size, x, 1, total)
        blas.cublasDestroy(own)
    dev.synchronize()
    total.fill(0)
    graph.launch()
    assert total.item() == x.size
    graph.close()
    dev.synchronize()


def test_batches(p):
    a, b, c, x = p.random(4, 5, 2), p.random(5, 3, 2), p.random(4, 3, 2), p.random(5, 2)
    products = np.einsum("ikn,kjn->ijn", a, b)
    p.check(
        "gemmStridedBatched", N, N, 4, 3, 5, 1, a, 4, 20, b, 5, 15, 0, c, 4, 12, 2, gives=products
    )
    vectors = np.einsum("ikn,kn->in", a, x)
    p.check("gemvStridedBatched", N, 4, 5, 1, a, 4, 20, x, 1, 5, 0, c[:, 0], 1, 4, 2, gives=vectors)
    arrays = [p.upload(each) for each in (a, b, c)]
    first, second, third = map(p.addresses, arrays)
    p.function("gemmBatched")(p.handle, N, N, 4, 3, 5, 1, first, 4, second, 5, 0, third, 4, 2)
    p.compare(arrays[2].to_host().T, products)


def test_a_batch_is_given_as_lists_also_under_a_capture(p):
    a, b = p.random(4, 5, 2), p.random(5, 3, 2)
    first, second, third = (p.upload(each) for each in (a, b, p.random(4, 3, 2)))
    arguments = N, N, 4, 3, 5, 1, [*first], 4, [*second], 5, 0, [*third], 4, 2
    multiply, graph = p.function("gemmBatched"), cudaffi.Graph(p.dev)
    multiply(p.handle, *arguments)
    p.compare(third.to_host().T, np.einsum("ikn,kjn->ijn", a, b))
    with graph.capture() as stream:
        blas.cublasSetStream(p.handle, stream)
        multiply(p.handle, *arguments)
    blas.cublasSetStream(p.handle, None)
    third.fill(0)
    graph.launch()
    p.compare(third.to_host().T, np.einsum("ikn,kjn->ijn", a, b))


def test_batches_of_linear_systems(p):
    a, b = p.random(3, 3, 2) + 4 * np.eye(3, dtype=p.dtype)[..., None], p.random(3, 1, 2)
    factors, solutions = p.upload(a), p.upload(b)
    pivots, failures = p.dev.empty((2, 3), "i4"), p.dev.empty(2, "i4")
    first, second = p.addresses(factors), p.addresses(solutions)
    p.function("getrfBatched")(p.handle, 3, first, 3, pivots, failures, 2)
    assert p.function("getrsBatched")(p.handle, N, 3, 1, first, 3, pivots, second, 3, 2) == 0
    assert not failures.to_host().any()
    p.compare(np.einsum("ikn,kjn->ijn", a, solutions.to_host().T), b)


@pytest.mark.cudaffi("cublas", symbols=["cublasSgemmGroupedBatched"])
def test_a_grouped_batch(handle):
    p = Precision("S", handle)
    a, b = p.random(2, 2, 3), p.random(2, 2, 3)
    arrays = [p.upload(each) for each in (a, b, a)]
    first, second, third = map(p.addresses, arrays)
    plain, two = [N, N], [2, 2]
    shapes, factors = (plain, plain, two, two, two), ([1, 3], first, two, second, two)
    blas.cublasSgemmGroupedBatched(handle, *shapes, *factors, [0, 0], third, two, [1, 2])
    p.compare(arrays[2].to_host().T, np.einsum("ikn,kjn->ijn", a, b) * [1, 3, 3])


@pytest.mark.parametrize(
    ("given", "result", "compute"),
    [("16F", "16F", "16F"), ("16F", "32F", "32F"), ("8I", "32I", "32I"), ("64F", "64F", "64F")],
)
def test_gemm_ex(handle, given, result, compute):
    dtypes = {"8I": "i1", "32I": "i4", "16F": "f2", "32F": "f4", "64F": "f8"}
    a, b = np.random.default_rng(0).integers(-3, 4, (2, 16, 16)).astype(dtypes[given])
    first, last = (getattr(runtime, f"CUDA_R_{name}") for name in (given, result))
    c, how = np.ones((16, 16), dtypes[result]), getattr(blas, f"CUBLAS_COMPUTE_{compute}")
    arguments = T, N, 16, 16, 16, 1, a, first, 16, b, first, 16, 1, c, last, 16, how, -1
    Precision("D", handle).check("GemmEx", *arguments, gives=a.T.astype(int) @ b.astype(int) + 1)


def test_copies_to_and_from_the_host():
    host, back = np.arange(12, dtype="f8"), np.zeros(4)
    array = cudaffi.Device(0).empty(4, "f8")
    for _ in range(2):
        blas.cublasSetMatrix(2, 2, 8, host[:8], 6, array, 2)
        blas.cublasGetVector(4, 8, array, 1, back, 1)
        assert back.tolist() == [0, 1, 6, 7]


@pytest.fixture
def product(handle):
    """A cuBLASLt handle, a description, and the layouts of 16 x 8, 8 x 4 and 16 x 4 floats."""
    single = runtime.CUDA_R_32F
    light, description = (
        lt.cublasLtCreate(),
        lt.cublasLtMatmulDescCreate(blas.CUBLAS_COMPUTE_32F, single),
    )
    layouts = [
        lt.cublasLtMatrixLayoutCreate(single, m, n, m) for m, n in ((16, 8), (8, 4), (16, 4))
    ]
    yield light, description, *layouts
    for layout in layouts:
        lt.cublasLtMatrixLayoutDestroy(layout)
    lt.cublasLtMatmulDescDestroy(description)
    lt.cublasLtDestroy(light)


def test_a_cublaslt_product_with_an_epilogue(handle, product):
    p, (light, description, first, second, third) = Precision("S", handle), product
    a, b, bias = p.random(16, 8), p.random(8, 4), p.random(16)
    configure = lt.cublasLtMatmulDescSetAttribute
    configure(description, lt.CUBLASLT_MATMUL_DESC_EPILOGUE, lt.CUBLASLT_EPILOGUE_RELU_BIAS)
    configure(description, lt.CUBLASLT_MATMUL_DESC_BIAS_POINTER, p.upload(bias))
    preference = lt.cublasLtMatmulPreferenceCreate()
    found = lt.cublasLtMatmulAlgoGetHeuristic(
        light, description, first, second, third, third, preference, 2
    )
    lt.cublasLtMatmulPreferenceDestroy(preference)
    stream = p.dev.create_stream(nonblocking=True)
    for algorithm in (found[0].algo, None, found[-1].algo):
        d = p.dev.zeros((4, 16), "f4")
        factors = 2, p.upload(a), first, p.upload(b), second, 0
        lt.cublasLtMatmul(
            light, description, *factors, d, third, d, third, algorithm, None, 0, stream
        )
        p.compare(d.to_host().T, np.maximum(2 * a @ b + bias[:, None], 0))
    with pytest.raises(ValueError, match="'D' holds 48 elements, but the call needs 64"):
        lt.cublasLtMatmul(
            light, description, *factors, d, third, d[1:], third, None, None, 0, stream
        )


def test_a_bias_of_another_type_or_length_is_refused(handle, product):
    p, (light, description, first, second, third) = Precision("S", handle), product
    a, b, d = (p.upload(p.random(*shape)) for shape in ((16, 8), (8, 4), (16, 4)))
    arguments = 1, a, first, b, second, 0, d, third, d, third, None, None, 0, None
    configure = lt.cublasLtMatmulDescSetAttribute
    configure(description, lt.CUBLASLT_MATMUL_DESC_EPILOGUE, lt.CUBLASLT_EPILOGUE_BIAS)
    for length, dtype, words in ((16, "f8", "of another dtype"), (15, "f4", "too short")):
        configure(description, lt.CUBLASLT_MATMUL_DESC_BIAS_POINTER, p.dev.zeros(length, dtype))
        with pytest.raises(ValueError, match=words):
            lt.cublasLtMatmul(light, description, *arguments)


def test_a_planar_product_uses_just_the_elements_that_are_asked_for(handle):
    p, light, n = Precision("C", handle), lt.cublasLtCreate(), 16
    description = lt.cublasLtMatmulDescCreate(blas.CUBLAS_COMPUTE_32F, runtime.CUDA_C_32F)
    layout = lt.cublasLtMatrixLayoutCreate(runtime.CUDA_C_16F, n, n, n)
    for name, value in ("PLANE_OFFSET", 2 * n * n), ("BATCH_COUNT", 2):
        attribute = getattr(lt, f"CUBLASLT_MATRIX_LAYOUT_{name}")
        lt.cublasLtMatrixLayoutSetAttribute(layout, attribute, value)
    stride = lt.CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET
    lt.cublasLtMatrixLayoutSetAttribute(layout, stride, 2 * n * n)
    a = p.random(2, n, n)
    planes = p.dev.to_device(np.stack([a.real, a.imag], 1).astype("f2"))
    d = p.dev.zeros(planes.shape, "f2")

    def square(result):
        operands = 1, planes, layout, planes, layout, 0, result, layout, result, layout
        lt.cublasLtMatmul(light, description, *operands, None, None, 0, None)

    for _ in range(2):
        square(d)
        real, imaginary = d.to_host().astype("f4").swapaxes(0, 1)
        np.testing.assert_allclose(real + 1j * imaginary, a @ a, atol=0.02)
    with pytest.raises(ValueError, match=f"the call needs {d.size}$"):
        square(d.reshape(-1)[:-1])
    lt.cublasLtMatrixLayoutDestroy(layout)
    lt.cublasLtMatmulDescDestroy(description)
    lt.cublasLtDestroy(light)


def test_every_attribute_of_an_algorithm_has_its_size(product):
    kinds = blas.CUBLAS_COMPUTE_32F, *[runtime.CUDA_R_32F] * 5
    tiles = set()
    for identifier in lt.cublasLtMatmulAlgoGetIds(product[0], *kinds, 32):
        algorithm, answers = lt.cublasLtMatmulAlgoInit(product[0], *kinds, identifier), {}
        for function, attributes in (
            (lt.cublasLtMatmulAlgoCapGetAttribute, lt.cublasLtMatmulAlgoCapAttributes_t),
            (lt.cublasLtMatmulAlgoConfigGetAttribute, lt.cublasLtMatmulAlgoConfigAttributes_t),
        ):
            declared = [each for each in attributes if hasattr(lt.lib, each.name)]
            answers |= {each.name: function(algorithm, each) for each in declared}
        assert answers["CUBLASLT_ALGO_CONFIG_ID"] == identifier
        tiles.update(answers["CUBLASLT_ALGO_CAP_TILE_IDS"])  # Some algorithms have none.
    assert set() < tiles <= set(lt.cublasLtMatmulTile_t)


@pytest.mark.parametrize("names_the_stream", [False, True])
def test_tensors_on_a_side_stream(handle, product, names_the_stream):
    torch = pytest.importorskip("torch")
    light, description, first, second, third = product
    with torch.cuda.stream(side := torch.cuda.Stream()):
        stream = side if names_the_stream else None
        blas.cublasSetStream(handle, stream)
        for value in range(1, 5):
            torch.cuda._sleep(10_000_000)
            a, b = (torch.full(shape, float(value), device="cuda") for shape in ((8, 16), (4, 8)))
            c, d = torch.zeros((2, 4, 16), device="cuda")
            blas.cublasSgemm(handle, N, N, 16, 4, 8, 1, a.T, 16, b, 8, 0, c, 16)
            lt.cublasLtMatmul(
                light,
                description,
                1,
                a,
                first,
                b,
                second,
                1,
                c,
                third,
                d,
                third,
                None,
                None,
                0,
                stream,
            )
            assert (d == 16 * value**2).all()
    blas.cublasSetStream(handle, None)


def test_a_closed_stream_serves_until_it_is_replaced(handle):
    dev, total = cudaffi.Device(0), np.zeros(1, "f4")
    with dev.create_stream(nonblocking=True) as stream:
        blas.cublasSetStream(handle, stream)
    for count in range(1, 4):
        dev.synchronize()  # It frees what was closed.
        blas.cublasSasum(handle, count, dev.to_device(np.ones(count, "f4")), 1, total)
        assert total == count
    blas.cublasSetStream(handle, None)


def test_a_result_on_the_host_leaves_a_capture_whole(handle):
    dev, total = cudaffi.Device(0), np.zeros(1, "f4")
    x, graph = dev.to_device(np.ones(4, "f4")), cudaffi.Graph(dev)
    blas.cublasSasum(handle, 4, x, 1, total)
    with graph.capture() as stream:
        blas.cublasSetStream(handle, stream)
        for _ in range(3):
            blas.cublasSscal(handle, 4, 2, x, 1)
            with pytest.raises(ValueError, match="cannot be captured"):
                blas.cublasSasum(handle, 4, x, 1, total)
    graph.launch()
    blas.cublasSetStream(handle, None)
    blas.cublasSasum(handle, 4, x, 1, total)
    assert total == 32


def test_cupys_arrays_and_its_handle():
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True):
        a = cupy.asfortranarray(cupy.arange(6, dtype="f8").reshape(2, 3))
        theirs, expected = cupy.cuda.device.get_cublas_handle(), a @ a.T
        for _ in range(3):
            c = cupy.zeros((2, 2))
            blas.cublasDgemm(theirs, N, T, 2, 2, 3, 1, a, 2, a, 2, 0, c, 2)
            assert (c == expected).all()
