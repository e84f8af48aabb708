"""cuFFT against NumPy. Every array is just as long as its plan needs."""

import numpy as np
import pytest

import cudaffi
from cudaffi import cufft as fft
from cudaffi import runtime

pytestmark = [pytest.mark.gpu, pytest.mark.cudaffi("cufft")]
SHAPES = [(12,), (6, 10), (4, 6, 9)]


@pytest.fixture
def dev():
    return cudaffi.Device(0)


def transform(dev, kind, shape, given, expected, *direction):
    number = getattr(fft, f"CUFFT_{kind}")
    plan = getattr(fft, f"cufftPlan{len(shape)}d")(*shape, number, *[1] * (len(shape) == 1))
    execute = getattr(fft, f"cufftExec{kind}")
    for _ in range(2):
        result = dev.zeros(expected.shape, expected.dtype)
        execute(plan, dev.to_device(given), result, *direction)
        np.testing.assert_allclose(result.to_host(), expected, atol=1e4 * np.finfo(given.dtype).eps)
    with pytest.raises(ValueError, match=f"'odata' .* the call needs {expected.size}$"):
        execute(plan, dev.to_device(given), result.reshape(-1)[1:], *direction)
    fft.cufftDestroy(plan)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("real", "whole", "r", "c"), [("f4", "c8", *"RC"), ("f8", "c16", *"DZ")])
def test_real_and_complex_transforms(dev, shape, real, whole, r, c):
    x, y = np.random.default_rng(0).uniform(-1, 1, (2, *shape)).astype(real)
    z, half = (x + 1j * y).astype(whole), np.fft.rfftn(x).astype(whole)
    transform(dev, f"{c}2{c}", shape, z, np.fft.fftn(z).astype(whole), fft.CUFFT_FORWARD)
    transform(dev, f"{c}2{c}", shape, z, np.fft.ifftn(z * z.size).astype(whole), fft.CUFFT_INVERSE)
    transform(dev, f"{r}2{c}", shape, x, half)
    transform(dev, f"{c}2{r}", shape, half, x * x.size)


def test_a_strided_batch_with_a_work_area_of_ours(dev):
    x = np.random.default_rng(0).uniform(-1, 1, (254, 3)).astype("f4")
    plan, result = fft.cufftCreate(), dev.zeros((3, 128), "c8")
    fft.cufftSetAutoAllocation(plan, 0)
    layouts = [254], 3, 1, runtime.CUDA_R_32F, [128], 1, 128, runtime.CUDA_C_32F
    [size] = fft.cufftXtMakePlanMany(plan, 1, [254], *layouts, 3, runtime.CUDA_C_32F)
    fft.cufftSetWorkArea(plan, dev.empty(max(size, 1), "u1"))
    fft.cufftSetStream(plan, dev.create_stream(nonblocking=True))
    for _ in range(2):
        fft.cufftXtExec(plan, dev.to_device(x), result, fft.CUFFT_FORWARD)
        np.testing.assert_allclose(result.to_host(), np.fft.rfft(x.T), atol=1e-3)
    fft.cufftDestroy(plan)


def test_a_real_transform_in_place_has_padded_rows(dev):
    x = np.random.default_rng(0).uniform(-1, 1, (4, 6)).astype("f4")
    plan = fft.cufftPlan2d(4, 6, fft.CUFFT_R2C)
    for _ in range(2):
        real = dev.to_device(np.pad(x, ((0, 0), (0, 2))))
        fft.cufftExecR2C(plan, real, spectrum := real.view("c8"))
        np.testing.assert_allclose(spectrum.to_host(), np.fft.rfft2(x), atol=1e-4)
    with pytest.raises(ValueError, match="'idata' holds 24 elements, but the call needs 30"):
        fft.cufftExecR2C(plan, real.reshape(-1)[:24], spectrum)
    fft.cufftDestroy(plan)


def test_a_work_area_must_have_the_size_that_the_plan_asks_for(dev):
    plan = fft.cufftCreate()
    fft.cufftSetAutoAllocation(plan, 0)
    [size] = fft.cufftMakePlan1d(plan, 100_003, fft.CUFFT_C2C, 1)
    with pytest.raises(ValueError, match=f"'workArea' holds 256 bytes, but the call needs {size}$"):
        fft.cufftSetWorkArea(plan, dev.empty(256, "u1"))
    fft.cufftDestroy(plan)


def test_a_graph_outlives_the_plan_that_it_captured(dev):
    values = np.random.default_rng(0).uniform(-1, 1, 100_003).astype("c8")
    x, y, graph = dev.to_device(values), dev.zeros(values.size, "c8"), cudaffi.Graph(dev)
    plan = fft.cufftPlan1d(values.size, fft.CUFFT_C2C, 1)
    with graph.capture() as stream:
        fft.cufftSetStream(plan, stream)
        fft.cufftExecC2C(plan, x, y, fft.CUFFT_FORWARD)
    fft.cufftDestroy(plan)
    dev.synchronize()
    graph.launch()
    np.testing.assert_allclose(y.to_host(), np.fft.fft(values), atol=0.05)
    np.testing.assert_array_equal(x.to_host(), values)
    graph.close()
    dev.synchronize()


@pytest.mark.parametrize("names_the_stream", [False, True])
def test_tensors_on_a_side_stream(names_the_stream):
    torch = pytest.importorskip("torch")
    plan = fft.cufftPlan1d(64, fft.CUFFT_R2C, 1)
    with torch.cuda.stream(side := torch.cuda.Stream()):
        fft.cufftSetStream(plan, side if names_the_stream else None)
        for value in range(1, 5):
            torch.cuda._sleep(10_000_000)
            x = torch.full((64,), float(value), device="cuda")
            fft.cufftExecR2C(plan, x, result := torch.zeros(33, dtype=torch.cfloat, device="cuda"))
            assert result[0] == 64 * value
    fft.cufftDestroy(plan)


def test_a_plan_whose_lengths_are_swapped_is_refused(dev):
    x = np.random.default_rng(0).uniform(-1, 1, (4, 8)).astype("c8")
    right, swapped = (fft.cufftPlan2d(*shape, fft.CUFFT_C2C) for shape in ((4, 8), (8, 4)))
    given, result = dev.to_device(x), dev.zeros(x.shape, "c8")
    for _ in range(3):
        fft.cufftExecC2C(right, given, result, fft.CUFFT_FORWARD)
        with pytest.raises(ValueError, match=r"shape \(4, 8\), but the call reads it as"):
            fft.cufftExecC2C(swapped, given, result, fft.CUFFT_FORWARD)
        np.testing.assert_allclose(result.to_host(), np.fft.fft2(x), atol=1e-4)
    fft.cufftDestroy(right)
    fft.cufftDestroy(swapped)
