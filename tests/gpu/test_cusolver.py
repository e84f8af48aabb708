"""cuSOLVER against SciPy. Every array is just as long as its call needs, and has guards."""

import inspect
from functools import partial

import numpy as np
import pytest
from support.guarded import TYPES, Guarded

import cudaffi
from cudaffi import cublas
from cudaffi import cusolver as solver

linalg = pytest.importorskip("scipy.linalg")
pytestmark = [pytest.mark.gpu, pytest.mark.cudaffi("cusolver")]
LOWER, N, VECTORS = (
    cublas.CUBLAS_FILL_MODE_LOWER,
    cublas.CUBLAS_OP_N,
    solver.CUSOLVER_EIG_MODE_VECTOR,
)
LETTERS = {"float32": "S", "float64": "D", "complex64": "C", "complex128": "Z"}
ALIASES = {"devIpiv": "ipiv", "TAU": "tau"}
INFOS = ("info", "devInfo", "d_info")
# Each workspace's parameter, and that of its size.
WORKSPACES = {
    "Workspace": "Lwork",
    "Work": "Lwork",
    "work": "lwork",
    "dWorkspace": "lwork_bytes",
    "bufferOnDevice": "workspaceInBytesOnDevice",
    "bufferOnHost": "workspaceInBytesOnHost",
}
ROWS, COLUMNS, GAP = 70, 45, 3


class Matrix:
    """Its columns lie `ld` apart, and its array ends with its last element."""

    def __init__(self, guarded, data):
        self.shape, self.ld = data.shape, len(data) + GAP
        self.array = guarded.put(np.pad(data, ((0, GAP), (0, 0))).T.ravel()[:-GAP])

    def get(self):
        return np.pad(self.array.to_host(), (0, GAP)).reshape(-1, self.ld).T[:-GAP]


class Solver(Guarded):
    """Calls a function of one precision, or its X form, with the keywords that it has."""

    def __init__(self, dtype, is_generic, way):
        super().__init__(dtype)
        self.is_generic, self.way = is_generic, way
        self.index = "i8" if is_generic else "i4"
        self.handle, self.params = solver.cusolverDnCreate(), solver.cusolverDnCreateParams()
        self.set_stream = partial(solver.cusolverDnSetStream, self.handle)
        self.set_stream(self.stream)

    def matrix(self, data):
        return Matrix(self, data)

    def blank(self, rows, columns):
        return Matrix(self, np.zeros((rows, columns), self.dtype))

    def definite(self, n):
        a = self.random(n, n)
        return (a @ a.conj().T / n + np.eye(n)).astype(self.dtype)

    def function(self, name):
        """Of "real/complex", the one that fits. A name may bring its own prefix."""
        names = name.split("/")
        own = LETTERS[self.dtype.name] + names[-(self.dtype.kind == "c")]
        if name[0].isupper():
            own = name
        elif self.is_generic and hasattr(solver, f"cusolverDnX{names[0]}"):
            own = f"X{names[0]}"
        if not solver.available(f"cusolverDn{own}"):
            pytest.skip(f"needs a cuSOLVER with {own}")
        return getattr(solver, f"cusolverDn{own}")

    def __call__(self, name, can_be_captured=False, batch=1, **given):
        function, values = self.function(name), self._values(given)
        own = self._arguments(function, values)
        arrays = [value for value in own.values() if isinstance(value, cudaffi.DeviceArray)]
        is_captured = self.way == "captured" and can_be_captured
        info = self.empty(batch, "i4") if self.way == "given" or is_captured else None
        values |= dict.fromkeys(INFOS, info) | self._workspaces(function, values)
        call = partial(function, **self._arguments(function, values))
        result = self.run(call, arrays, self.set_stream, is_captured)
        assert info is None or not info.to_host().any()
        return result

    def _values(self, given):
        values = {"handle": self.handle, "params": self.params, "computeType": self.type}
        for name, value in given.items():
            if isinstance(value, Matrix):
                values[f"ld{name.lower()}"], value = value.ld, value.array
            if isinstance(value, cudaffi.DeviceArray):
                values[f"dataType{name[0].upper()}{name[1:]}"] = TYPES.get(value.dtype.name)
            values[name] = value
        return values

    def _arguments(self, function, values):
        names = {name: ALIASES.get(name, name) for name in inspect.signature(function).parameters}
        return {name: values[key] for name, key in names.items() if key in values}

    def _workspaces(self, function, values):
        names = [name for name in inspect.signature(function).parameters if name in WORKSPACES]
        if self.way != "given" or not names:
            return dict.fromkeys(WORKSPACES) | dict.fromkeys(WORKSPACES.values(), 0)
        query = getattr(solver, f"{function.__name__}_bufferSize")
        sizes = query(**self._arguments(query, values | dict.fromkeys(WORKSPACES)))
        chosen = {}
        for name, size in zip(names, np.atleast_1d(sizes).tolist(), strict=True):
            dtype = self.dtype if name in ("Workspace", "Work", "work") else "u1"
            make = np.empty if name == "bufferOnHost" else self.empty
            chosen |= {name: make(size, dtype), WORKSPACES[name]: size}
        return chosen


def solver_fixture(*forms):
    @pytest.fixture(params=[(dtype, form) for dtype in LETTERS for form in forms], ids=str)
    def fixture(request, way):
        dtype, form = request.param
        made = Solver(dtype, form == "X", way)
        yield made
        made.check_guards()
        solver.cusolverDnDestroyParams(made.params)
        solver.cusolverDnDestroy(made.handle)

    return fixture


@pytest.fixture(params=["supplied", "given", "captured"])
def way(request):
    return request.param


s, typed, generic = solver_fixture("typed", "X"), solver_fixture("typed"), solver_fixture("X")


def test_cholesky(s):
    a, b = s.definite(ROWS), s.random(ROWS, 3)
    factor, x = s.matrix(a), s.matrix(b)
    s("potrf", True, uplo=LOWER, n=ROWS, A=factor)
    s.compare(np.tril(factor.get()), linalg.cholesky(a, lower=True))
    s("potrs", True, uplo=LOWER, n=ROWS, nrhs=3, A=factor, B=x)
    s.compare(x.get(), linalg.solve(a, b))
    s("potri", uplo=LOWER, n=ROWS, A=factor)
    s.compare(np.tril(factor.get()), np.tril(linalg.inv(a)))


def test_lu(s):
    a, b = s.definite(ROWS)[::-1], s.random(ROWS, 3)
    factors, x, pivots = s.matrix(a), s.matrix(b), s.empty(ROWS, s.index)
    s("getrf", m=ROWS, n=ROWS, A=factors, ipiv=pivots)
    s.compare(linalg.lu_solve((factors.get(), pivots.to_host() - 1), b), linalg.solve(a, b))
    s("getrs", True, trans=N, n=ROWS, nrhs=3, A=factors, ipiv=pivots, B=x)
    s.compare(x.get(), linalg.solve(a, b))


@pytest.mark.parametrize("shape", [(ROWS, COLUMNS), (COLUMNS, ROWS)])
def test_lu_of_a_rectangle(s, shape):
    a = s.random(*shape)
    factors, pivots = s.matrix(a), s.empty(COLUMNS, s.index)
    s("getrf", m=shape[0], n=shape[1], A=factors, ipiv=pivots)
    for row, pivot in enumerate(pivots.to_host() - 1):
        a[[row, pivot]] = a[[pivot, row]]
    lower = (np.tril(factors.get(), -1) + np.eye(*shape))[:, :COLUMNS]
    s.compare(lower @ np.triu(factors.get())[:COLUMNS], a)


def test_qr(s):
    a, b = s.random(ROWS, COLUMNS), s.random(ROWS, 3)
    factors, c, tau = s.matrix(a), s.matrix(b), s.empty(COLUMNS)
    s("geqrf", m=ROWS, n=COLUMNS, A=factors, tau=tau)
    r = np.triu(factors.get())[:COLUMNS]
    s.compare(abs(r), abs(linalg.qr(a, mode="economic")[1]))
    adjoint = cublas.CUBLAS_OP_C if s.dtype.kind == "c" else cublas.CUBLAS_OP_T
    left = cublas.CUBLAS_SIDE_LEFT
    s("ormqr/unmqr", side=left, trans=adjoint, m=ROWS, n=3, k=COLUMNS, A=factors, tau=tau, C=c)
    s.compare(linalg.solve_triangular(r, c.get()[:COLUMNS]), linalg.lstsq(a, b)[0])
    s("orgqr/ungqr", m=ROWS, n=COLUMNS, k=COLUMNS, A=factors, tau=tau)
    s.compare(factors.get() @ r, a)


@pytest.mark.parametrize(("job", "width"), [("A", ROWS), ("S", COLUMNS)])
def test_singular_values(s, job, width):
    a, values = s.random(ROWS, COLUMNS), s.empty(COLUMNS, s.real)
    u, vt, rest = s.blank(ROWS, width), s.blank(COLUMNS, COLUMNS), s.empty(COLUMNS - 1, s.real)
    jobs = {"jobu": ord(job), "jobvt": ord(job)}
    s("gesvd", **jobs, m=ROWS, n=COLUMNS, A=s.matrix(a), S=values, U=u, VT=vt, rwork=rest)
    s.compare(values.to_host(), linalg.svdvals(a))
    s.compare(u.get()[:, :COLUMNS] * values.to_host() @ vt.get(), a)


@pytest.mark.parametrize("econ", [0, 1])
def test_singular_values_by_jacobi_or_the_polar_form(s, econ):
    a, values = s.random(ROWS, COLUMNS), s.empty(COLUMNS, s.real)
    u, v = s.blank(ROWS, COLUMNS if econ else ROWS), s.blank(COLUMNS, COLUMNS)
    given = {"jobz": VECTORS, "econ": econ, "m": ROWS, "n": COLUMNS, "S": values, "U": u, "V": v}
    if s.is_generic:
        s("Xgesvdp", A=s.matrix(a), **given)
    else:
        s(
            "gesvdj",
            A=s.matrix(a),
            params=(settings := solver.cusolverDnCreateGesvdjInfo()),
            **given,
        )
        solver.cusolverDnDestroyGesvdjInfo(settings)
    s.compare(u.get()[:, :COLUMNS] * values.to_host() @ v.get().conj().T, a)


def test_randomised_singular_values(generic):
    s, rank = generic, 4
    a, values = s.random(ROWS, rank) @ s.random(rank, COLUMNS), s.empty(rank, s.real)
    u, v = s.blank(ROWS, rank), s.blank(COLUMNS, rank)
    sizes = {
        "m": ROWS,
        "n": COLUMNS,
        "k": rank,
        "p": 8,
        "niters": 2,
        "ldUrand": u.ld,
        "ldVrand": v.ld,
    }
    s(
        "Xgesvdr",
        jobu=ord("S"),
        jobv=ord("S"),
        A=s.matrix(a),
        Srand=values,
        Urand=u,
        Vrand=v,
        **sizes,
    )
    # The randomised method loses a digit more than the direct ones.
    s.compare(u.get() * values.to_host() @ v.get().conj().T, a, roundings=10_000)


def test_symmetric_eigenvalues(s):
    a = s.definite(ROWS)
    vectors, values = s.matrix(a), s.empty(ROWS, s.real)
    s("syevd/heevd", jobz=VECTORS, uplo=LOWER, n=ROWS, A=vectors, W=values)
    s.compare(values.to_host(), linalg.eigvalsh(a))
    s.compare(a @ vectors.get(), vectors.get() * values.to_host())


def test_some_symmetric_eigenvalues(typed):
    s = typed
    a, values = s.definite(ROWS), s.empty(ROWS, s.real)
    wanted = {"range": solver.CUSOLVER_EIG_RANGE_I, "vl": 0.0, "vu": 0.0, "il": 2, "iu": 5}
    assert (
        s("syevdx/heevdx", jobz=VECTORS, uplo=LOWER, n=ROWS, A=s.matrix(a), W=values, **wanted) == 4
    )
    s.compare(values.to_host()[:4], linalg.eigvalsh(a)[1:5])


def test_generalised_eigenvalues(typed):
    s = typed
    a, b, values = s.definite(ROWS), s.definite(ROWS), s.empty(ROWS, s.real)
    matrices = {"A": s.matrix(a), "B": s.matrix(b)}
    s("sygvd/hegvd", itype=1, jobz=VECTORS, uplo=LOWER, n=ROWS, W=values, **matrices)
    s.compare(values.to_host(), linalg.eigvalsh(a, b))


def test_a_batch_of_eigenvalues(typed):
    s, n, count = typed, 12, 5
    batch, values = [s.definite(n) for _ in range(count)], s.empty(n * count, s.real)
    given = {"jobz": VECTORS, "uplo": LOWER, "n": n, "batchSize": count, "W": values}
    given["params"] = settings = solver.cusolverDnCreateSyevjInfo()
    s("syevjBatched/heevjBatched", batch=count, A=s.matrix(np.hstack(batch)), **given)
    s.compare(values.to_host().reshape(count, n), np.linalg.eigvalsh(batch))
    solver.cusolverDnDestroySyevjInfo(settings)


def test_reductions_to_three_and_two_diagonals(typed):
    s = typed
    a, d, e = s.definite(ROWS), s.empty(ROWS, s.real), s.empty(ROWS - 1, s.real)
    s("sytrd/hetrd", uplo=LOWER, n=ROWS, A=s.matrix(a), d=d, e=e, tau=s.empty(ROWS - 1))
    s.compare(linalg.eigvalsh_tridiagonal(d.to_host(), e.to_host()), linalg.eigvalsh(a))
    a, d, e = s.random(ROWS, COLUMNS), s.empty(COLUMNS, s.real), s.empty(COLUMNS, s.real)
    taus = {"TAUQ": s.empty(COLUMNS), "TAUP": s.empty(COLUMNS)}
    s("gebrd", m=ROWS, n=COLUMNS, A=s.matrix(a), D=d, E=e, **taus)
    s.compare(
        linalg.svdvals(np.diag(d.to_host()) + np.diag(e.to_host()[:-1], 1)), linalg.svdvals(a)
    )


@pytest.mark.parametrize("way", ["supplied"])
def test_a_triangles_inverse_whose_workspace_old_libraries_understate(generic):
    a = np.tril(generic.definite(300))
    inverse = generic.matrix(a)
    generic("Xtrtri", uplo=LOWER, diag=cublas.CUBLAS_DIAG_NON_UNIT, n=300, A=inverse)
    generic.compare(np.tril(inverse.get()), linalg.inv(a))


def test_least_squares_by_refinement(typed):
    s = typed
    a, b, x = s.random(ROWS, COLUMNS), s.random(ROWS, 1), s.blank(COLUMNS, 1)
    name = f"{LETTERS[s.dtype.name] * 2}gels"
    s(name, m=ROWS, n=COLUMNS, nrhs=1, dA=s.matrix(a), dB=s.matrix(b), dX=x)
    s.compare(x.get(), linalg.lstsq(a, b)[0])


@pytest.mark.parametrize("way", ["supplied"])
def test_a_failed_factorisation_raises(s):
    with pytest.raises(cudaffi.CudaError, match="info 3: the matrix is not positive definite"):
        s("potrf", uplo=LOWER, n=4, A=s.matrix(np.diag([1, 1, -1, 1]).astype(s.dtype)))
    with pytest.raises(cudaffi.CudaError, match="info 2: the matrix is singular"):
        s("getrf", m=2, n=2, A=s.matrix(np.ones((2, 2), s.dtype)), ipiv=s.empty(2, s.index))


def test_tensors_on_a_side_stream():
    torch = pytest.importorskip("torch")
    handle = solver.cusolverDnCreate()
    with torch.cuda.stream(side := torch.cuda.Stream()):
        solver.cusolverDnSetStream(handle, side)
        for value in range(1, 5):
            torch.cuda._sleep(10_000_000)
            a = torch.eye(8, device="cuda") * value**2
            solver.cusolverDnSpotrf(handle, LOWER, 8, a.T, 8, None, 0, None)
            assert a.diagonal().tolist() == pytest.approx([value] * 8)
    solver.cusolverDnDestroy(handle)
