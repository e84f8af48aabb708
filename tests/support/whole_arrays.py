"""Kernels on whole arrays, and a property that holds them against NumPy on any driver."""

import numpy as np
from hypothesis import strategies as st

# Each kernel is written for one thread.
OURS = """
#include <cudaffi/array.cuh>
template <class A, class B> __device__ void walk(A from, B to) {
    for (int i = 0; i < to.shape(0); i++)
        for (int j = 0; j < to.shape(1); j++)
            for (int k = 0; k < to.shape(2); k++) to(i, j, k) = from(i, j, k) + 1;
}
template <class T, class I = long long>
__global__ void add_one(cudaffi::array<const T, 3, I> from, cudaffi::array<T, 3, I> to) {
    walk(from, to);
}

struct Pair { char tag; cudaffi::array<const short, 3, int> from; cudaffi::array<short, 3> to; };
__global__ void in_struct(Pair pair) { walk(pair.from, pair.to); }
__global__ void in_table(const cudaffi::array<short, 3> *both) { walk(both[0], both[1]); }
"""
STANDARD = """
#include <cuda/std/mdspan>
#include <cuda/std/span>
namespace cs = cuda::std;
constexpr size_t ANY = cs::dynamic_extent;
template <class A, class B> __device__ void walk2(A from, B to) {
    for (int i = 0; i < int(to.extent(0)); i++)
        for (int j = 0; j < int(to.extent(1)); j++) to(i, j) = from(i, j) + 1;
}
template <class L, class I, size_t M, size_t N>
__global__ void spans(cs::mdspan<const float, cs::extents<I, M, N>, L> from,
                      cs::mdspan<float, cs::dextents<size_t, 2>> to) { walk2(from, to); }
struct Spans {
    cs::mdspan<const float, cs::dextents<short, 2>, cs::layout_stride> from;
    cs::mdspan<float, cs::extents<size_t, ANY, 3>, cs::layout_left> to;
    cs::span<float> row;
};
__global__ void spans_in_struct(Spans s) { walk2(s.from, s.to); s.row[s.row.size() - 1] = 7; }
__global__ void rows(cs::span<const float> from, cs::span<float, 3> to) {
    for (size_t i = 0; i < 3; i++) to[i] = from[from.size() - 1 - i];
}
"""


def any_view(data, shape, steps=(1, 1, 2, -1, -2)):
    """The shape of an array, and a function that gives a view of it with the shape asked for."""
    axes = data.draw(st.permutations(range(len(shape))))
    chosen = [(shape[axis], data.draw(st.sampled_from(steps))) for axis in axes]
    whole = [2 + length * abs(step) for length, step in chosen]
    back = [axes.index(axis) for axis in range(len(shape))]

    def view(array):
        array = array[tuple(slice(1, 1 + length * abs(step)) for length, step in chosen)]
        array = array[tuple(slice(None, None, step) for _, step in chosen)]
        return array.permute(*back) if hasattr(array, "permute") else array.transpose(*back)

    return whole, view


def check_add_one(data, launch, to_gpu, to_host, dtype="i2", **choices):
    shape = data.draw(st.tuples(*[st.integers(0, 4)] * 3))
    (from_shape, from_view), (to_shape, to_view) = (any_view(data, shape, **choices) for _ in "ab")
    source = np.arange(np.prod(from_shape)).astype(dtype).reshape(from_shape)
    expected = np.zeros(to_shape, dtype)
    on_gpu, target = to_gpu(source), to_gpu(expected)
    launch(from_view(on_gpu), to_view(target))
    to_view(expected)[...] = from_view(source) + 1
    assert np.array_equal(to_host(target), expected)
