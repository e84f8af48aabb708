"""cuRAND's generators on the device against those on the host."""

import numpy as np
import pytest

import cudaffi
from cudaffi import curand

pytestmark = [pytest.mark.gpu, pytest.mark.cudaffi("curand")]
COUNT = 1000


@pytest.fixture
def generators():
    made = []

    def generators(kind=curand.CURAND_RNG_PSEUDO_PHILOX4_32_10):
        made.extend([curand.curandCreateGeneratorHost(kind), curand.curandCreateGenerator(kind)])
        return made[-2:]

    yield generators
    for generator in made:
        curand.curandDestroyGenerator(generator)


@pytest.mark.parametrize(
    ("kind", "name", "dtype", "parameters"),
    [
        ("PSEUDO_XORWOW", "", "u4", ()),
        ("QUASI_SOBOL64", "LongLong", "u8", ()),
        ("PSEUDO_MRG32K3A", "Uniform", "f4", ()),
        ("PSEUDO_PHILOX4_32_10", "UniformDouble", "f8", ()),
        ("PSEUDO_XORWOW", "Normal", "f4", (3.0, 0.5)),
        ("PSEUDO_XORWOW", "NormalDouble", "f8", (3.0, 0.5)),
        ("PSEUDO_XORWOW", "LogNormal", "f4", (0.0, 0.5)),
        ("PSEUDO_XORWOW", "LogNormalDouble", "f8", (0.0, 0.5)),
        ("PSEUDO_XORWOW", "Poisson", "u4", (4.0,)),
    ],
)
def test_the_device_gives_the_hosts_numbers(generators, kind, name, dtype, parameters):
    dev, generate = cudaffi.Device(0), getattr(curand, f"curandGenerate{name}")
    on_host, on_device = generators(getattr(curand, f"CURAND_RNG_{kind}"))
    curand.curandSetStream(on_device, dev.create_stream(nonblocking=True))
    for _ in range(2):
        generate(on_host, expected := np.zeros(COUNT, dtype), COUNT, *parameters)
        generate(on_device, found := dev.zeros(COUNT, dtype), COUNT, *parameters)
        assert len(set(expected)) > 5
        np.testing.assert_allclose(found.to_host(), expected, rtol=1e-4 * (dtype[0] == "f"))


@pytest.mark.parametrize("names_the_stream", [False, True])
def test_tensors_on_a_side_stream(generators, names_the_stream):
    torch = pytest.importorskip("torch")
    on_host, on_device = generators()
    with torch.cuda.stream(side := torch.cuda.Stream()):
        curand.curandSetStream(on_device, side if names_the_stream else None)
        for _ in range(4):
            torch.cuda._sleep(10_000_000)
            curand.curandGenerateUniform(on_device, found := torch.zeros(64, device="cuda"), 64)
            curand.curandGenerateUniform(on_host, expected := np.zeros(64, "f4"), 64)
            np.testing.assert_allclose(found.cpu(), expected, rtol=1e-6)
