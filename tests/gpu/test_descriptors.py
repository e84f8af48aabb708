"""Textures and tensor maps: what kernels read through them, and what the driver accepts."""

import random

import numpy as np
import pytest
from support.kernels import STEPS, TEXTURE_STEPS

import cudaffi
from cudaffi import driver as cu

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("ignore", "error::cudaffi.UsageWarning")]
tensor_maps = pytest.mark.cudaffi("driver", ">=12.0")
SOURCE = r"""
template <class T>
__global__ void sample(cudaTextureObject_t t, int axes, const float *at, T *out) {
    int i = blockIdx.x;
    const float *p = at + i * axes;
    out[i] = axes == 1 ? tex1D<T>(t, p[0]) : axes == 2 ? tex2D<T>(t, p[1], p[0])
                                                        : tex3D<T>(t, p[2], p[1], p[0]);
}
extern "C" __global__ void paint(cudaSurfaceObject_t s) {
    surf2Dwrite(10.0f * blockIdx.y + blockIdx.x, s, 4 * blockIdx.x, blockIdx.y);
}
extern "C" __global__ void late(cudaTextureObject_t t, float *out) {
    for (int i = 0; i < 30; i++) __nanosleep(1000000);
    *out += tex1D<float>(t, 0.5f);
}
"""
TILE = r"""
struct alignas(128) CUtensorMap { char opaque[128]; };
extern "C" __global__ void load(const __grid_constant__ CUtensorMap map, int x, int y, short *out) {
    __shared__ alignas(1024) short tile[8 * 64];
    __shared__ unsigned long long arrival;
    unsigned b = __cvta_generic_to_shared(&arrival), to = __cvta_generic_to_shared(tile);
    for (int i = 0; i < 10; i++) __nanosleep(1000000);
    asm volatile("mbarrier.init.shared.b64 [%0], 1; fence.proxy.async;"
        "mbarrier.arrive.expect_tx.shared.b64 _, [%0], 1024;"
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
        " [%1], [%2, {%3, %4}], [%0];"
        "{ .reg .pred p; W: mbarrier.try_wait.parity.shared.b64 p, [%0], 0; @!p bra W; }"
        :: "r"(b), "r"(to), "l"(&map), "r"(x), "r"(y) : "memory");
    for (int i = 0; i < 8 * 64; i++) out[i] = tile[i];
}
"""
TYPES = {"f4": "float", "u1": "uchar", "i2": "short", "i4": "int"}


@pytest.fixture(scope="module")
def dev():
    return cudaffi.Device(0)


@pytest.fixture(scope="module")
def code():
    names = [f"sample<{name}{channels}>" for name in TYPES.values() for channels in (1, 2, 4)]
    return cudaffi.Program(SOURCE).compile(names=names)


@pytest.fixture
def sample(dev, code):
    def sample(texture, places, dtype="f4", channels=1):
        places = np.array(places, "f4", order="C").reshape(len(places), -1)
        out = dev.empty((len(places), channels), dtype)
        kernel = code.kernel(f"sample<{TYPES[dtype]}{channels}>")
        kernel(texture, places.shape[1], dev.to_device(places), out, grid=len(places), block=1)
        return out.to_host()

    return sample


@pytest.mark.parametrize("lengths", [(37,), (5, 37), (3, 5, 7)], ids=str)
@pytest.mark.parametrize("channels", [1, 2, 4])
@pytest.mark.parametrize("dtype", [*TYPES, "f2"])
def test_every_texel_of_any_shape_and_pitch(dev, sample, lengths, channels, dtype):
    wide = np.random.default_rng(0).integers(0, 100, (*lengths, 5)).astype(dtype)
    # Two axes of which the last has one element could be a 1D or a 2D texture.
    key = np.s_[..., 0] if (len(lengths), channels) == (1, 1) else np.s_[..., :channels]
    host, places = wide[key], np.argwhere(np.ones(lengths)) + 0.5
    for source in (host, dev.to_device(wide)[key]):
        texture = cudaffi.Texture(source, filter="nearest", channels=channels)
        found = sample(texture, places, dtype.replace("f2", "f4"), channels)
        np.testing.assert_array_equal(found.reshape(host.shape), host)
        np.testing.assert_array_equal(texture.to_host(), host)


@pytest.mark.parametrize(
    ("address", "mode"),
    [("clamp", "edge"), ("border", "constant"), ("wrap", "wrap"), ("mirror", "symmetric")],
)
def test_address_modes_axis_by_axis(sample, address, mode):
    host = np.arange(1, 65, dtype="f4").reshape(8, 8)
    expected = np.pad(np.pad(host, ((3, 3), (0, 0)), mode), ((0, 0), (3, 3)), "edge")
    texture = cudaffi.Texture(host, filter="nearest", address=(address, "clamp"), normalized=True)
    found = sample(texture, (np.argwhere(np.ones((14, 14))) - 2.5) / 8)
    np.testing.assert_array_equal(found.reshape(14, 14), expected)


def test_filtering_and_small_integers_as_fractions(sample):
    assert sample(cudaffi.Texture(np.array([0, 8], "f4")), [0.75, 1]).tolist() == [[2], [4]]
    found = sample(cudaffi.Texture(np.array([0, 255], "u1"), filter="linear"), [0.5, 1, 1.5])
    np.testing.assert_allclose(found.ravel(), [0, 0.5, 1], atol=1e-4)


def test_a_narrow_image_says_that_its_last_axis_is_x(sample):
    host = np.arange(20, dtype="f4").reshape(5, 4)
    assert sample(cudaffi.Texture(host, channels=1), [(3.5, 2.5)]).item() == 14
    assert sample(cudaffi.Texture(host[:, :1, None]), [(3.5, 0.5)]).item() == 12


def test_a_surface_is_written_and_then_sampled(code, sample):
    texture = cudaffi.Texture(np.zeros((3, 7), "f4"), writable=True)
    code.kernel("paint")(texture.surface, grid=(7, 3), block=1)
    assert sample(texture, [(2.5, 6.5)]).item() == 26
    np.testing.assert_array_equal(texture.to_host(), np.add.outer([0, 10, 20], np.arange(7)))


@pytest.mark.parametrize("options", [[], ["-G"]])
@pytest.mark.parametrize("name", STEPS)
def test_a_kernel_with_a_texture_and_a_surface_takes_each_only_in_its_place(dev, name, options):
    code = cudaffi.Program(TEXTURE_STEPS).compile(options=options)
    a, b = (cudaffi.Texture(np.arange(4, dtype="f4"), writable=True) for _ in range(2))
    shift = code.kernel(name).configure(grid=4, block=1)
    for _ in range(3):
        shift(*STEPS[name](a, b.surface))
        for wrong in (a, b), (a.surface, b), (a.surface, b.surface):
            with pytest.raises(TypeError, match="but the kernel uses it only as"):
                shift(*STEPS[name](*wrong))
        assert b.to_host().tolist() == [0.5, 1.5, 2.5, 3]


@pytest.mark.parametrize("package", ["torch", "cupy"])
def test_new_content_from_another_packages_side_stream(sample, package):
    module, texture = pytest.importorskip(package), cudaffi.Texture(np.zeros((64, 64), "f4"))
    is_torch = package == "torch"
    side = module.cuda.stream(module.cuda.Stream()) if is_torch else module.cuda.Stream(True)
    for value in (1, 2, 3):
        with side:
            big = module.ones((4096, 4096), dtype=module.float32)
            big = big.cuda() if is_torch else big
            texture.copy_from(((big @ big) * value / 4096)[:64, 1:129:2])
        assert sample(texture, [(9.5, 9.5)]).item() == value


def test_a_texture_that_is_dropped_at_once_or_captured_stays(dev, code):
    late, out, stream = code.kernel("late"), dev.zeros(1, "f4"), dev.create_stream(nonblocking=True)
    graph = cudaffi.Graph(dev)
    with graph.capture() as captured:
        texture = cudaffi.Texture(dev.to_device([1000], "f4"), stream=captured)
        late(texture, out, threads=1, stream=captured)
    del texture
    for value in (1, 10, 100):
        late(cudaffi.Texture(np.full(1, value, "f4")), out, threads=1, stream=stream)
    graph.launch(stream=stream)
    assert out.item() == 1111


@tensor_maps
@pytest.mark.parametrize("swizzle", [0, 128])
@pytest.mark.parametrize("package", ["cudaffi", "torch", "cupy"])
def test_a_tile_of_a_temporary_view(dev, arch, package, swizzle):
    if arch < 90:
        pytest.skip("needs compute capability 9.0")
    module, load = pytest.importorskip(package), cudaffi.Program(TILE).compile().kernel("load")
    upload = {
        "cudaffi": dev.to_device,
        "torch": lambda host: module.from_numpy(host).cuda(),
        "cupy": lambda host: module.asarray(host),
    }[package]
    out, stream = dev.empty((8, 8, 8), "i2"), dev.create_stream(nonblocking=True)
    for turn in range(3):
        host = np.arange(turn, turn + 20 * 128, dtype="i2").reshape(20, 128)
        tiles = cudaffi.TensorMap(upload(host)[1:, 8:108], (8, 64), swizzle=swizzle)
        load(tiles, 48, 14, out, threads=1, stream=stream)
        del tiles
        upload(-host)
        expected = np.pad(host[15:, 56:108], ((0, 3), (0, 12))).reshape(8, 8, 8)
        rows, pieces = np.indices((8, 8))
        np.testing.assert_array_equal(
            out.to_host(), expected[rows, pieces ^ rows if swizzle else pieces]
        )


@tensor_maps
def test_we_refuse_in_words_just_what_the_driver_refuses(dev):
    choose, buffer, refused = random.Random(0).choice, dev.allocate(256 << 20), 0
    for _ in range(3000):
        dtype, axes = np.dtype(choose(["u1", "f2", "f4", "f8"])), choose([1, 2, 2, 3, 5, 6])
        shape = [choose([2, 3, 8]) for _ in range(axes - 1)] + [choose([16, 32, 32, 48, 5])]
        strides = np.empty(shape, dtype).strides
        box = [choose([1, 2, 4, 8, 8, 256, 257, 0][: choose([4, 4, 8])]) for _ in range(axes - 1)]
        box.append(choose([2, 4, 16, 16, 32, 64, 128, 256, 272]))
        offset, swizzle = choose([0, 0, 0, 16, 128, 8]), choose([0, 0, 32, 64, 128])
        array = cudaffi.DeviceArray(buffer, shape, dtype, offset=offset)
        kind = {1: 0, 2: 6, 4: 7, 8: 8}[dtype.itemsize]
        layout = shape[::-1], strides[-2::-1], box[::-1], [1] * axes
        options = 0, [0, 32, 64, 128].index(swizzle), 2, 0
        try:
            expected = bytes(cu.cuTensorMapEncodeTiled(kind, axes, array.handle, *layout, *options))
        except cudaffi.CudaError:
            refused += 1
            with pytest.raises(ValueError, match=r"\d"):
                cudaffi.TensorMap(array, box, swizzle=swizzle)
        else:
            assert bytes(cudaffi.TensorMap(array, box, swizzle=swizzle).handle) == expected
    assert 300 < refused < 2700
