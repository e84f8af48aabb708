"""An image is rotated through a texture, which does the filtering and minds the edges."""

import numpy as np

import cudaffi

SOURCE = """
extern "C" __global__ void rotate(
    cudaTextureObject_t image, float4 *out, int width, int height, float cosine, float sine
) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= width || y >= height) return;
    // A pixel's centre is at its index plus a half.
    float u = x + 0.5f - width / 2.0f, v = y + 0.5f - height / 2.0f;
    out[y * width + x] = tex2D<float4>(
        image, u * cosine - v * sine + width / 2.0f, u * sine + v * cosine + height / 2.0f);
}
"""
HEIGHT, WIDTH, ANGLE = 201, 333, 0.4


def rotate_on_the_gpu(image: np.ndarray) -> np.ndarray:
    rotate = cudaffi.Program(SOURCE).compile().kernel("rotate")
    texture = cudaffi.Texture(image, filter="linear", address="border")
    out = cudaffi.Device(0).empty(image.shape, np.float32)
    rotate(texture, out, WIDTH, HEIGHT, np.cos(ANGLE), np.sin(ANGLE), threads=(WIDTH, HEIGHT))
    return out.to_host()


def rotate_with_numpy(image: np.ndarray) -> np.ndarray:
    middle_y, middle_x = (HEIGHT - 1) / 2, (WIDTH - 1) / 2
    v, u = np.meshgrid(np.arange(HEIGHT) - middle_y, np.arange(WIDTH) - middle_x, indexing="ij")
    x = u * np.cos(ANGLE) - v * np.sin(ANGLE) + middle_x
    y = u * np.sin(ANGLE) + v * np.cos(ANGLE) + middle_y
    framed, out = np.pad(image, ((1, 1), (1, 1), (0, 0))), np.zeros(image.shape)
    for row in (np.floor(y), np.floor(y) + 1):
        for column in (np.floor(x), np.floor(x) + 1):
            weight = (1 - np.abs(y - row)) * (1 - np.abs(x - column))
            place = row.clip(-1, HEIGHT).astype(int) + 1, column.clip(-1, WIDTH).astype(int) + 1
            out += weight[..., None] * framed[place]
    return out


def main() -> None:
    image = np.random.default_rng(0).random((HEIGHT, WIDTH, 4), np.float32)
    # The hardware's weights have 8 bits.
    np.testing.assert_allclose(rotate_on_the_gpu(image), rotate_with_numpy(image), atol=2 / 256)
    print("The rotated image matches NumPy's.")


if __name__ == "__main__":
    main()
