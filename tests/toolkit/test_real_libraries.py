"""cuBLAS and its kin from their pinned wheels, as far as they work without a GPU."""

import tomllib
from pathlib import Path

import numpy as np
import pytest
from packaging.version import Version

import cudaffi
from cudaffi import cublas, curand, cusparse, runtime
from cudaffi import cublaslt as lt
from cudaffi._dispatch import numbering
from cudaffi._dispatch.catalog import LIBRARIES, catalog

pytestmark = pytest.mark.toolkit
PINS = tomllib.loads((Path(__file__).parents[2] / "headers" / "sources.toml").read_text())


@pytest.fixture(autouse=True)
def minor(toolkit, has_large_wheels):
    if not has_large_wheels:
        pytest.skip("needs large wheels; run `nox -s libraries`")
    return numbering.text(toolkit)


@pytest.mark.parametrize("name", [n for n in LIBRARIES if "releases" in catalog(n).library])
def test_a_library_reports_its_own_version_and_cudas(name, minor, mode):
    known, info = catalog(name), getattr(cudaffi, name).info
    [wheel] = known.library["wheels"]
    [pinned] = (pin for project, (pin, _) in PINS[minor].items() if wheel in project)
    assert info.library_version.release == Version(pinned).release[:3]
    assert info.version == (None if known.is_independent else Version(minor))
    assert (info.mode, info.missing, info.newer_than_snapshots) == (mode, (), False)


def test_a_host_generator_fills_numpys_arrays():
    generator, numbers = curand.curandCreateGeneratorHost(100), np.zeros((2, 10_000))
    for row in numbers:
        curand.curandGenerateNormalDouble(generator, row, row.size, 3.0, 0.5)
    np.testing.assert_allclose([numbers.mean(1), numbers.std(1)], [[3, 3], [0.5, 0.5]], atol=0.02)
    with pytest.raises(TypeError, match="must be an array of float32, not of float64"):
        curand.curandGenerateUniform(generator, numbers, 10)
    with pytest.raises(cudaffi.CudaError, match="CURAND_STATUS_LENGTH_NOT_MULTIPLE"):
        curand.curandGenerateNormalDouble(generator, numbers, 3, 0.0, 1.0)
    curand.curandDestroyGenerator(generator)


def test_curands_direction_vectors_start_with_falling_powers_of_two():
    vectors = curand.curandGetDirectionVectors32(curand.CURAND_DIRECTION_VECTORS_32_JOEKUO6)
    assert np.frombuffer(vectors, "u4")[:3].tolist() == [1 << 31, 1 << 30, 1 << 29]


@pytest.mark.parametrize(
    ("kind", "arguments"),
    [
        ("MatrixLayout", (runtime.CUDA_R_32F, 2, 3, 2)),
        ("MatmulDesc", (cublas.CUBLAS_COMPUTE_32F, runtime.CUDA_R_32F)),
        ("MatrixTransformDesc", (runtime.CUDA_R_32F,)),
        ("MatmulPreference", ()),
        ("EmulationDesc", ()),
    ],
)
def test_cublaslt_agrees_with_the_size_of_every_attribute(kind, arguments):
    """A round trip proves the size, since cuBLASLt refuses a value of any other."""
    if not lt.available(f"cublasLt{kind}Create"):
        pytest.skip("needs a newer cuBLASLt")
    create, get, put, destroy = (
        getattr(lt, f"cublasLt{kind}{verb}")
        for verb in ("Create", "GetAttribute", "SetAttribute", "Destroy")
    )
    enum = getattr(lt, f"cublasLt{kind}Attribute{'s' * (kind != 'MatrixLayout')}_t")
    descriptor = create(*arguments)
    for attribute in (each for each in enum if hasattr(lt.lib, each.name)):
        value = get(descriptor, attribute)
        put(descriptor, attribute, value)
        assert get(descriptor, attribute) == value, attribute
    destroy(descriptor)


def test_cusparses_descriptors_are_made_and_read_back():
    """The plain descriptor serves where the header of CUDA 12 has its `const` twin."""
    index, single = cusparse.CUSPARSE_INDEX_64I, runtime.CUDA_R_32F
    arguments = 4, 4, 3, 0x100, 0x200, 0x300, index, index, cusparse.CUSPARSE_INDEX_BASE_ONE, single
    matrix = cusparse.cusparseCreateCsr(*arguments)
    assert cusparse.cusparseCsrGet(matrix) == arguments
    assert cusparse.cusparseSpMatGetSize(matrix) == (4, 4, 3)
    cusparse.cusparseSpMatSetValues(matrix, 0x400)
    assert cusparse.cusparseSpMatGetValues(matrix) == 0x400
    for attribute in (
        a for a in cusparse.cusparseSpMatAttribute_t if hasattr(cusparse.lib, a.name)
    ):
        cusparse.cusparseSpMatSetAttribute(matrix, attribute, 1)
        assert cusparse.cusparseSpMatGetAttribute(matrix, attribute) == 1
    with pytest.raises(cudaffi.CudaError, match="CUSPARSE_STATUS_INVALID_VALUE .3.: invalid value"):
        cusparse.cusparseCooSetPointers(matrix, 0x100, 0x200, 0x300)
    cusparse.cusparseDestroySpMat(matrix)
