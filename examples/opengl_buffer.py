"""A kernel writes the vertices of a circle into an OpenGL buffer, with no copy through the host.

It needs no window: EGL gives OpenGL a context on the GPU itself. With GLFW, Qt or moderngl, skip
`open_context`, and register the buffer's name (its number) in the same way.
"""

import ctypes
from ctypes import byref, c_int, c_ssize_t, c_uint, c_void_p

import numpy as np

import cudaffi
from cudaffi import driver as cu

SOURCE = """
extern "C" __global__ void circle(float *xy, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) sincospif(2.0f * i / n, &xy[2 * i + 1], &xy[2 * i]);
}
"""
VERTICES = 1000
EGL_PLATFORM_DEVICE, EGL_CUDA_DEVICE, EGL_OPENGL_API = 0x313F, 0x323A, 0x30A2
GL_DYNAMIC_DRAW = 0x88E8

egl = ctypes.CDLL("libEGL.so.1")
egl.eglGetProcAddress.restype = c_void_p


def call(name: str, *arguments: object, returns: type | None = c_uint) -> object:
    """Call a function of EGL or OpenGL."""
    return ctypes.CFUNCTYPE(returns)(egl.eglGetProcAddress(name.encode()))(*arguments)


def open_context(ordinal: int) -> c_void_p:
    """Make an OpenGL context current on that CUDA device, and give its display."""
    devices, count, found = (c_void_p * 32)(), c_int(), c_ssize_t()
    call("eglQueryDevicesEXT", len(devices), devices, byref(count))
    for device in map(c_void_p, devices[: count.value]):
        is_cuda = call("eglQueryDeviceAttribEXT", device, EGL_CUDA_DEVICE, byref(found))
        if is_cuda and found.value == ordinal:
            display = c_void_p(
                call(
                    "eglGetPlatformDisplayEXT", EGL_PLATFORM_DEVICE, device, None, returns=c_void_p
                )
            )
            call("eglInitialize", display, None, None)
            call("eglBindAPI", EGL_OPENGL_API)
            context = c_void_p(
                call("eglCreateContext", display, None, None, None, returns=c_void_p)
            )
            if context and call("eglMakeCurrent", display, None, None, context):
                return display
    raise SystemExit(f"EGL cannot open CUDA device {ordinal}; is NVIDIA's EGL driver installed?")


def main() -> None:
    device = cudaffi.Device(0)
    circle = cudaffi.Program(SOURCE).compile().kernel("circle")
    vertices = np.zeros((VERTICES, 2), np.float32)

    open_context(device.ordinal)
    name, size = c_uint(), c_ssize_t(vertices.nbytes)
    call("glCreateBuffers", 1, byref(name))
    call("glNamedBufferData", name, size, None, GL_DYNAMIC_DRAW)

    # Register once. Then, for each frame: map, launch, unmap, draw.
    device.make_current()
    resource = cu.cuGraphicsGLRegisterBuffer(
        name.value, cu.CU_GRAPHICS_REGISTER_FLAGS_WRITE_DISCARD
    )
    with device.create_stream() as stream:
        cu.cuGraphicsMapResources([resource], stream)
        pointer, _ = cu.cuGraphicsResourceGetMappedPointer(resource)
        circle(pointer, VERTICES, grid=-(-VERTICES // 256), block=256, stream=stream)
        cu.cuGraphicsUnmapResources([resource], stream)  # OpenGL now waits for the kernel.
        call("glGetNamedBufferSubData", name, c_ssize_t(0), size, c_void_p(vertices.ctypes.data))
    cu.cuGraphicsUnregisterResource(resource)

    angles = np.linspace(0, 2 * np.pi, VERTICES, endpoint=False)
    np.testing.assert_allclose(vertices, np.c_[np.cos(angles), np.sin(angles)], atol=1e-6)
    print(f"The OpenGL buffer holds a circle of {VERTICES} vertices.")


if __name__ == "__main__":
    main()
