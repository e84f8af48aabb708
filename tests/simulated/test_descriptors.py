"""Textures and tensor maps."""

import ctypes
import gc
import pickle
import weakref
from contextlib import nullcontext
from functools import partial

import numpy as np
import pytest
from support.kernels import STEPS, TEXTURE_STEPS, TILE_COPIES
from support.leaks import enters_python
from support.on_host import nvrtc_or_skip
from support.packages import is_raised_by

import cudaffi
from cudaffi import TensorMap, Texture
from cudaffi import driver as cu


def last(sim, kind, name):
    struct = kind()
    struct.buffer[:] = sim.read(ctypes.c_char * len(struct.buffer), name).raw
    return struct


@pytest.mark.parametrize(
    ("shape", "options", "expected"),
    [
        ((5,), {}, (5, 0, 0, 1)),
        ((5, 2), {"channels": 2}, (5, 0, 0, 2)),
        ((5, 3), {}, (3, 5, 0, 1)),
        ((5, 4), {"channels": 1}, (4, 5, 0, 1)),
        ((5, 6, 1), {}, (6, 5, 0, 1)),
        ((5, 6, 4), {}, (6, 5, 0, 4)),
        ((5, 6, 3), {"channels": 1}, (3, 6, 5, 1)),
        ((5, 6, 7, 2), {}, (7, 6, 5, 2)),
    ],
)
def test_a_texture_has_the_axes_and_content_of_its_array(sim, dev, shape, options, expected):
    host = np.arange(np.prod(shape), dtype="f4").reshape(shape)
    texture = Texture(host, **options)
    made = last(sim, cu.CUDA_ARRAY3D_DESCRIPTOR, "last_array")
    assert (made.Width, made.Height, made.Depth, made.NumChannels) == expected
    assert np.array_equal(texture.to_host(), host)
    texture.copy_from(np.asfortranarray(host + 1))
    assert np.array_equal(texture.to_host(), host + 1)
    texture.copy_from(dev.to_device(host)[::-1])
    assert np.array_equal(texture.copy().to_host(), host[::-1])


def test_sampling_follows_the_arrays_order_of_axes(sim):
    Texture(np.zeros((5, 6), "u1"), filter="nearest", address=("wrap", "border"), normalized=True)
    sampling = last(sim, cu.CUDA_TEXTURE_DESC, "last_sampling")
    assert list(sampling.addressMode)[:2] == [
        cu.CU_TR_ADDRESS_MODE_BORDER,
        cu.CU_TR_ADDRESS_MODE_WRAP,
    ]
    assert sampling.flags == cu.CU_TRSF_READ_AS_INTEGER | cu.CU_TRSF_NORMALIZED_COORDINATES


@pytest.mark.parametrize(
    ("shape", "dtype", "options", "message"),
    [
        ((5, 6), "f8", {}, "not float64"),
        ((5, 6, 3), "u1", {}, "looks like 3; add a fourth"),
        ((5, 6), "f4", {"channels": 4}, "does not hold 4 channels"),
        ((5, 6), "f4", {"channels": 3}, "must be 1, 2 or 4"),
        ((5, 0), "f4", {}, "none of them empty"),
        ((5, 5, 5, 5), "f4", {}, "one to three axes"),
        ((5, 2), "f4", {}, "may be x or channels; pass channels=1 .* or channels=2"),
        ((5, 4), "f4", {}, "may be x or channels; pass channels=1 .* or channels=4"),
        ((5, 1), "f4", {"channels": 1}, "may be x or one channel"),
        ((3, 5, 7), "u1", {}, 'needs filter=; with "nearest".*from 0 to 1'),
        ((5,), "i2", {}, "needs filter=.*from -1 to 1"),
        ((5,), "u4", {"filter": "linear"}, "cannot be filtered"),
        ((5,), "i4", {}, 'cannot be filtered; pass filter="nearest"'),
        ((5,), "f4", {"filter": "cubic"}, "filter must be one of"),
        ((5,), "f4", {"address": "wrap"}, "needs normalized=True"),
        ((5,), "f4", {"address": ["clamp"] * 2}, "has 2 modes"),
        ((5000, 5), "f4", {}, "axis 0 has 5000 elements.*at most 4096"),
    ],
)
def test_an_impossible_texture_is_refused_with_the_reason(shape, dtype, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Texture(np.zeros(shape, dtype), **options)


def test_a_misused_or_closed_texture_is_refused(kernel_of):
    texture = Texture(np.zeros(5, "f4"))
    with pytest.raises(ValueError, match="writable=True"):
        texture.surface  # noqa: B018
    with pytest.raises(ValueError, match=r"source is \(6,\) float32"):
        texture.copy_from(np.zeros(6, "f4"))
    with pytest.raises(TypeError, match=r"argument 1 of k is a Texture.*cudaTextureObject_t"):
        kernel_of("u32")(texture, threads=1)
    kernel = kernel_of("u64")
    kernel(texture, threads=1)
    texture.close()
    with pytest.raises(ValueError, match="is a closed Texture"):
        kernel(texture, threads=1)


def test_whichever_step_fails_no_texture_is_left(sim):
    failures = 0
    for step in range(1, 25):
        sim.fail_in = step
        try:
            Texture(np.zeros((5, 6), "f4"), writable=True)
        except cudaffi.OutOfMemoryError:
            failures += 1
    assert 3 < failures < 24


@pytest.mark.usefixtures("racing")
@pytest.mark.parametrize("what", ["texture", "surface", "tensor map"])
def test_textures_and_tensor_maps_are_ordered_and_may_be_dropped_at_once(
    sim, dev, kernel_of, torch, their_stream, what
):
    kernel = kernel_of(128 if what == "tensor map" else "u64")
    stream, captured = dev.create_stream(nonblocking=True), their_stream()

    def make():
        if what == "tensor map":
            return TensorMap(dev.zeros((4, 16), "u1"), (4, 16))
        texture = Texture(dev.zeros((4, 16), "u1"), filter="nearest", writable=True)
        return texture.surface if what == "surface" else texture

    for _ in range(3):
        kernel(make(), threads=1, stream=stream)
        dev.zeros((4, 16), "u1")
    kept, dropped = make(), make()
    with torch.graph(captured) as outcome:
        kernel(kept, threads=1, stream=captured)
        del kept, dropped
        gc.collect()
        dev.memory_info()
    dev.synchronize()
    cu.cuGraphLaunch(outcome[0], captured)
    cu.cuGraphExecDestroy(outcome[0])
    assert sim.take_faults() == []


def test_a_tensor_map_gives_the_driver_its_axes_innermost_first(sim, dev, kernel_of):
    array, kernel = dev.empty((3, 40, 64), "f4")[:, ::2, 4:], kernel_of(128)
    tensor_map = TensorMap(array, [1, np.int64(8), 32], swizzle=128)
    options = [cu.CU_TENSOR_MAP_DATA_TYPE_FLOAT32, cu.CU_TENSOR_MAP_SWIZZLE_128B]
    for _ in range(2):
        kernel(tensor_map, threads=1)
        words = sim.read(ctypes.c_uint64 * 12, "arguments")
        assert words[:] == [array._address, *options, 60, 0, 32, 20, 512, 8, 3, 10240, 1]
        words[0] = 0


@pytest.mark.usefixtures("racing")
def test_a_tensor_map_keeps_another_packages_array_and_follows_its_stream(
    sim, kernel_of, package, their_stream
):
    kernel, side = kernel_of(128), their_stream()
    for _ in range(3):
        with package.stream(side):
            tensor = package.empty()
            tensor_map = TensorMap(tensor, 16)
            tensor.touch()
            alive, address, tensor = weakref.ref(tensor.data.mem), tensor.data.ptr, None
            kernel(tensor_map, threads=1)
            assert sim.launch_stream == side
            assert alive() is not None
            cu.cuMemsetD8Async(address, 0, 1, side)


def test_a_tensor_map_counts_as_written_by_code_from_elsewhere(kernel_of, torch):
    kernel, tensor = kernel_of(128), torch.empty()
    for tensor_map in [TensorMap(tensor, 16), TensorMap(cudaffi.asarray(tensor), 16)] * 3:
        assert is_raised_by(tensor, partial(kernel, tensor_map, threads=1))


@pytest.mark.toolkit
@pytest.mark.parametrize("how", ["launched", "captured", "added"])
@pytest.mark.parametrize(
    ("name", "written"),
    [
        ("loads", [False, False]),
        ("copies", [False, True]),
        ("copies_back", [True, False]),
        ("chooses", [True, True]),
        ("calls", [False, True]),
        ("points", [True, True]),
        ("pair", [False, True]),
    ],
)
def test_autograd_sees_the_tensor_maps_that_a_kernel_may_store_through(
    sim, dev, torch, mode, name, written, how
):
    if nvrtc_or_skip().major < 12:
        pytest.skip("CUDA 11 has no tensor maps")
    code = pickle.loads(pickle.dumps(cudaffi.Program(TILE_COPIES).compile(arch="compute_90")))
    kernel, graph = code.kernel(name).configure(threads=1), cudaffi.Graph(dev)
    tensors = torch.empty(), torch.empty()
    maps = [TensorMap(tensor, 16) for tensor in tensors]
    arguments = [dict(zip(("from", "to"), maps, strict=True))] if name == "pair" else maps
    sim.expect_parameters([each.size for each in code.kernel(name).parameters])
    if how == "added":
        graph.add(kernel, *arguments)
    elif how == "captured":
        with graph.capture():
            kernel(*arguments)
    run = partial(kernel, *arguments) if how == "launched" else graph.launch
    for tensor, is_written in [*zip(tensors, written, strict=True)] * 3:
        assert is_raised_by(tensor, run) == is_written
        tensor.compute()
        with pytest.raises(ValueError, match="requires grad") if is_written else nullcontext():
            run()
        tensor.requires_grad, tensor.is_leaf = False, True
    assert mode != "api" or not enters_python(run)


@pytest.mark.parametrize("how", ["launched", "captured", "added"])
def test_a_result_that_would_lack_the_gradient_of_a_loaded_tensor_is_refused(sim, dev, torch, how):
    if nvrtc_or_skip().major < 12:
        pytest.skip("CUDA 11 has no tensor maps")
    copies = cudaffi.Program(TILE_COPIES).compile(arch="compute_90").kernel("copies")
    kernel, graph = copies.configure(threads=1), cudaffi.Graph(dev)
    source, result = torch.empty(), torch.empty()
    result.floats = True
    maps = [TensorMap(tensor, 16) for tensor in (source, result)]
    sim.expect_parameters([each.size for each in copies.parameters])
    if how == "added":
        graph.add(kernel, *maps)
    elif how == "captured":
        with graph.capture():
            kernel(*maps)
    run = partial(kernel, *maps) if how == "launched" else graph.launch
    for _ in range(3):
        source.requires_grad = False
        run()
        source.requires_grad = True
        with pytest.raises(ValueError, match="reads a tensor that requires grad"):
            run()


def test_a_tensor_map_of_a_resized_tensor_is_refused(dev, kernel_of, torch):
    kernel, tensor, graph = kernel_of(128), torch.empty(), cudaffi.Graph(dev)
    tensor_map = TensorMap(tensor, 16)
    with graph.capture():
        kernel(tensor_map, threads=1)
    uses = [lambda: kernel(tensor_map, threads=1), graph.launch] * 3
    for use in uses:
        use()
    tensor.move()
    for use in uses:
        with pytest.raises(ValueError, match="old memory of a tensor that was resized"):
            use()


@pytest.mark.parametrize(
    ("view", "box", "swizzle", "message"),
    [
        (lambda a: a[:, 1:], (8, 8), 0, "starts 4 bytes past a multiple of 16"),
        (lambda a: a.T, (8, 8), 0, "axis 1, the last, has a stride of 1280 bytes"),
        (lambda a: a[::-1], (8, 8), 0, "axis 0 has a stride of -1280 bytes"),
        (lambda a: a.reshape(-1, 10), (8, 8), 0, "axis 0 has a stride of 40 bytes.*of 4 elements"),
        (lambda a: a[:0], (8, 8), 0, "axis 0 has 0 elements"),
        (lambda a: a[0, 0], (), 0, "1 to 5 axes"),
        (lambda a: a.view("c16"), (8, 8), 0, "complex128 has 16"),
        (lambda a: a, (8,), 0, "the box has 1 axes, but the array has 2"),
        (lambda a: a, (257, 8), 0, "axis 0 of the box has 257 elements"),
        (lambda a: a, (8, 6), 0, "axis 1 of the box, the last, has 6 elements or 24 bytes"),
        (lambda a: a, (8, 64), 128, "swizzle=128 allows 32 elements"),
        (lambda a: a, (8, 8), 16, "swizzle must be 0, 32, 64 or 128"),
        (lambda a: a, (256, 256), 0, "has 262144 bytes"),
        (lambda a: a, (8.0, 8), 0, "box must be an integer"),
        (lambda a: a.to_host(), (8, 8), 0, "not an array on a GPU"),
    ],
)
def test_an_invalid_tensor_map_is_refused_with_the_axis_and_the_number(
    dev, view, box, swizzle, message
):
    with pytest.raises((TypeError, ValueError), match=message):
        TensorMap(view(dev.empty((8, 320), "f4")), box, swizzle=swizzle)


@pytest.mark.parametrize(("fetched", "right"), [("f32", "linear"), ("u32", "nearest")])
def test_a_texture_must_give_what_the_kernel_fetches(sim, dev, fetched, right):
    body = f"tex.2d.v4.{fetched}.f32 {{%r0, %r1, %r2, %r3}}, [%rd1, {{%f1, %f2}}];"
    code = f".version 8.0\n.entry k(.param .u64 t) {{ {body} }}"
    kernel, before = cudaffi.ObjectCode(code.encode()).kernel("k"), sim.launches
    textures = {
        each: Texture(np.zeros((8, 8), "u1"), filter=each) for each in ("linear", "nearest")
    }
    good, (wrong,) = textures.pop(right), textures.values()
    for _ in range(3):
        kernel(good, threads=1), kernel(cudaffi.unchecked(wrong), threads=1)
        with pytest.raises(TypeError, match="argument 1 of k is a Texture that gives .* only"):
            kernel(wrong, threads=1)
    assert sim.launches - before == 6


@pytest.mark.parametrize("axes", [1, 2, 3])
@pytest.mark.parametrize("kind", ["texture", "surface"])
def test_a_texture_or_surface_must_have_the_kind_and_axes_that_the_kernel_uses(
    sim, dev, kind, axes
):
    body = f"tex.{axes}d.v4.f32.f32" if kind == "texture" else f"sust.b.{axes}d.b32.trap"
    code = f".version 8.0\n.entry k(.param .u64 t) {{ {body} [%rd1]; }}"
    kernel, before, given = cudaffi.ObjectCode(code.encode()).kernel("k"), sim.launches, {}
    for count in (1, 2, 3):
        texture = Texture(np.zeros((8,) * count, "f4"), writable=True)
        given |= {f"{count}D texture": texture, f"{count}D surface": texture.surface}
    good = given.pop(f"{axes}D {kind}")
    for name, wrong in given.items():
        kernel(good, threads=1), kernel(cudaffi.unchecked(wrong), threads=1)
        with pytest.raises(
            TypeError, match=f"1 of k is a {name}, but .* only as a {axes}D {kind};"
        ):
            kernel(wrong, threads=1)
    assert sim.launches - before == 10


def test_each_parameter_takes_only_the_kind_that_it_is_used_as(sim, dev):
    code = """.version 8.0
    .entry k(.param .u64 k_param_0, .param .u64 k_param_1, .param .u64 k_param_2) {
        ld.param.u64 %rd1, [k_param_0];
        ld.param.u64 %rd2, [k_param_1];
        tex.2d.v4.f32.f32 {%f0, %f1, %f2, %f3}, [%rd1, {%f4, %f5}];
        sust.b.2d.b32.trap [%rd2, {%r1, %r2}], {%r3};
    }"""
    kernel, before = cudaffi.ObjectCode(code.encode()).kernel("k"), sim.launches
    a, b = (Texture(np.zeros((8, 8), "f4"), writable=True) for _ in range(2))
    unused = Texture(np.zeros(8, "i4"), filter="nearest")
    for _ in range(3):
        kernel(a, b.surface, unused, threads=1)
        with pytest.raises(TypeError, match="2 of k is a 2D texture, but .* only as a 2D surface;"):
            kernel(a, b, unused, threads=1)
        with pytest.raises(TypeError, match="1 of k is a 2D surface, but .* only as a 2D texture;"):
            kernel(a.surface, b.surface, unused, threads=1)
    assert sim.launches - before == 3


@pytest.mark.toolkit
@pytest.mark.parametrize("options", [[], ["-G"]])
@pytest.mark.parametrize("name", STEPS)
def test_each_member_item_and_argument_of_a_call_takes_only_its_kind(sim, dev, name, options):
    nvrtc_or_skip()
    kernel = cudaffi.Program(TEXTURE_STEPS).compile(options=options).kernel(name)
    line, image = (Texture(np.zeros(shape, "f4"), writable=True) for shape in (8, (8, 8)))
    integers, before = Texture(np.zeros(8, "i4"), filter="nearest"), sim.launches
    for _ in range(3):
        kernel(*STEPS[name](line, line.surface), threads=1)
        for wrong in line.surface, image, integers:
            with pytest.raises(TypeError, match=f"of {name}.* is a .*, but the kernel .* only"):
                kernel(*STEPS[name](wrong, line.surface), threads=1)
        for wrong in line, image.surface:
            with pytest.raises(TypeError, match="but the kernel uses it only as a 1D surface;"):
                kernel(*STEPS[name](line, wrong), threads=1)
    assert sim.launches - before == 3


@pytest.mark.toolkit
def test_members_and_items_are_judged_one_by_one_and_unused_ones_not_at_all(sim, dev):
    nvrtc_or_skip()
    source = """struct Scene { cudaTextureObject_t both[2], unused; cudaSurfaceObject_t spare; };
    struct Layer { float *out; cudaTextureObject_t t; };
    __global__ void k(Scene s, const Layer *table, float *out) {
        *out = tex1D<float>(s.both[0], 0) + tex2D<float>(s.both[1], 0, 0)
            + tex2D<float>(table[0].t, 0, 0) + tex1D<float>(table[1].t, 0);
    }"""
    k, before = cudaffi.Program(source).compile().kernel("k").configure(threads=1), sim.launches
    a, b, c = (Texture(np.zeros((8,) * axes, "f4"), writable=True) for axes in (1, 2, 3))
    for _ in range(3):
        k(([a, b], c, c.surface), [(None, b), (None, a)], None)
        for scene, table, message in (
            (([b, b], c, 0), [b, a], r"both\[0\].* only as a 1D texture;"),
            (([a, a], c, 0), [b, a], r"both\[1\].* only as a 2D texture;"),
            (([a, b], c, 0), [a, b], r"\[0\].* only as a 2D texture;"),
        ):
            with pytest.raises(TypeError, match=message):
                k(scene, [(None, each) for each in table], None)
    assert sim.launches - before == 3


@pytest.mark.toolkit
def test_a_template_or_a_typedef_of_the_other_kind_does_not_refuse_a_right_launch(sim, dev):
    nvrtc_or_skip()
    source = """template <class T> struct Two { T h[2]; };
    struct Alike { cudaTextureObject_t from, to; };
    __global__ void k(Two<cudaTextureObject_t> t, Two<cudaSurfaceObject_t> s, Alike a, int i) {
        surf1Dwrite(tex1D<float>(t.h[i], 0), s.h[i], 0);
    }
    __global__ void alike(Alike a) { surf1Dwrite(tex1D<float>(a.from, 0), a.to, 0); }"""
    code, before = cudaffi.Program(source).compile(), sim.launches
    line = Texture(np.zeros(8, "f4"), writable=True)
    code.kernel("k")(([line] * 2,), ([line.surface] * 2,), (0, 0), 0, threads=1)
    code.kernel("alike")((line, line.surface), threads=1)
    assert sim.launches - before == 2


@pytest.mark.parametrize("fetch", ["1d.v4.f32.s32", "a2d.v4.f32.f32", "cube.v4.f32.f32"])
def test_no_texture_is_layered_a_cubemap_or_on_linear_memory(sim, dev, fetch):
    code = f".version 8.0\n.entry k(.param .u64 t) {{ tex.{fetch} [%rd1]; }}"
    kernel, before = cudaffi.ObjectCode(code.encode()).kernel("k"), sim.launches
    for axes in (1, 2, 3):
        texture = Texture(np.zeros((8,) * axes, "f4"))
        kernel(cudaffi.unchecked(texture), threads=1)
        with pytest.raises(TypeError, match="only as a layered, .* in place of tex1Dfetch"):
            kernel(texture, threads=1)
    assert sim.launches - before == 3
