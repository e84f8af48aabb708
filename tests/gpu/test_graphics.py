"""Data goes from a kernel to OpenGL and through an EGL stream, with no window."""

import ctypes.util
import runpy
from ctypes import byref, c_int, c_ssize_t, c_uint, c_void_p
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import cudaffi
from cudaffi import driver as cu
from cudaffi import runtime as rt
from cudaffi.compat import driver as compat_cu
from cudaffi.compat import runtime as compat_rt

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not ctypes.util.find_library("EGL"), reason="needs libEGL"),
]
EXAMPLE = Path(__file__).parents[2] / "examples" / "opengl_buffer.py"
SOURCE = """
extern "C" __global__ void count(unsigned *out, unsigned start) {
    out[blockIdx.x * blockDim.x + threadIdx.x] = start + blockIdx.x * blockDim.x + threadIdx.x;
}
extern "C" __global__ void paint(cudaSurfaceObject_t surface, unsigned start) {
    unsigned x = threadIdx.x, y = blockIdx.x;
    surf2Dwrite(start + y * blockDim.x + x, surface, 4 * x, y);
}
"""
HEIGHT, WIDTH = 48, 64
GL_TEXTURE_2D, GL_RGBA8, GL_RGBA, GL_UNSIGNED_BYTE = 0x0DE1, 0x8058, 0x1908, 0x1401
EGL_NONE, EGL_STREAM_FIFO_LENGTH, EGL_SUPPORT_REUSE = 0x3038, 0x31FC, 0x3335
SURFACE_LOAD_STORE = 4


class Style:
    """One way to call the driver or the runtime, by the name without `cu` or `cuda`."""

    def __init__(self, module, prefix):
        self.module, self.prefix, self.is_compat = module, prefix, "compat" in module.__name__

    def __getattr__(self, name):
        function = getattr(self.module, self.prefix + name)

        def checked(*arguments):
            status, *outputs = function(*arguments)
            assert not status, status.name
            return outputs[0] if len(outputs) == 1 else outputs

        return checked if self.is_compat else function

    def switch(self, verb, resource):
        arguments = (1, resource, 0) if self.is_compat else ([resource], None)
        getattr(self, f"Graphics{verb}Resources")(*arguments)


@pytest.fixture(
    params=[(cu, "cu"), (rt, "cuda"), (compat_cu, "cu"), (compat_rt, "cuda")],
    ids=lambda param: param[0].__name__,
)
def style(request):
    return Style(*request.param)


@pytest.fixture(scope="module")
def gl(context):
    example = runpy.run_path(str(EXAMPLE))
    display = example["open_context"](0)
    code = cudaffi.Program(SOURCE).compile()
    yield SimpleNamespace(call=example["call"], display=display, kernel=code.kernel)
    example["call"]("eglMakeCurrent", display, None, None, None)


def counting(start):
    return np.arange(start, start + HEIGHT * WIDTH, dtype=np.uint32).reshape(HEIGHT, WIDTH)


def test_the_contexts_device(gl, style):
    if style.is_compat:
        count, devices = style.GLGetDevices(4, 1)
        assert (count, int(devices[0]), len(devices)) == (1, 0, 4)
    else:
        assert style.GLGetDevices(1) == [0]


def test_a_buffer(gl, style):
    name, seen = c_uint(), counting(0)
    gl.call("glCreateBuffers", 1, byref(name))
    gl.call("glNamedBufferData", name, c_ssize_t(seen.nbytes), None, 0x88E8)
    resource = style.GraphicsGLRegisterBuffer(name.value, 0)
    for start in (7, 70_000):
        style.switch("Map", resource)
        pointer, size = style.GraphicsResourceGetMappedPointer(resource)
        gl.kernel("count")(cu.CUdeviceptr(int(pointer)), start, grid=HEIGHT, block=WIDTH)
        style.switch("Unmap", resource)
        target = c_void_p(seen.ctypes.data)
        gl.call("glGetNamedBufferSubData", name, c_ssize_t(0), c_ssize_t(size), target)
        np.testing.assert_array_equal(seen, counting(start))
    style.GraphicsUnregisterResource(resource)


def test_a_texture(gl, style):
    name, seen = c_uint(), counting(0)
    gl.call("glCreateTextures", GL_TEXTURE_2D, 1, byref(name))
    gl.call("glTextureStorage2D", name, 1, GL_RGBA8, WIDTH, HEIGHT)
    resource = style.GraphicsGLRegisterImage(name.value, GL_TEXTURE_2D, SURFACE_LOAD_STORE)
    for start in (7, 0x80402010):
        style.switch("Map", resource)
        description = cu.CUDA_RESOURCE_DESC(resType=cu.CU_RESOURCE_TYPE_ARRAY)
        description.res.array.hArray = style.GraphicsSubResourceGetMappedArray(resource, 0, 0)
        surface = cu.cuSurfObjectCreate(description)
        gl.kernel("paint")(surface, start, grid=HEIGHT, block=WIDTH)
        style.switch("Unmap", resource)
        target = c_void_p(seen.ctypes.data)
        gl.call("glGetTextureImage", name, 0, GL_RGBA, GL_UNSIGNED_BYTE, seen.nbytes, target)
        cu.cuSurfObjectDestroy(surface)
        np.testing.assert_array_equal(seen, counting(start))
    style.GraphicsUnregisterResource(resource)


def test_an_unknown_buffer_is_an_error(gl):
    with pytest.raises(cudaffi.CudaError, match="cuGraphicsGLRegisterBuffer failed"):
        cu.cuGraphicsGLRegisterBuffer(123_456, 0)


@pytest.mark.parametrize("module", [cu, compat_cu], ids=lambda module: module.__name__)
def test_a_frame_goes_through_an_egl_stream_and_back(gl, module):
    style = Style(module, "cu")
    # A stream that reuses frames would keep the last one.
    options = (c_int * 5)(EGL_STREAM_FIFO_LENGTH, 2, EGL_SUPPORT_REUSE, 0, EGL_NONE)
    stream = gl.call("eglCreateStreamKHR", gl.display, options, returns=c_void_p)
    consumer = style.EGLStreamConsumerConnect(stream)
    producer = style.EGLStreamProducerConnect(stream, WIDTH, HEIGHT)
    pixels, seen = cu.cuMemAlloc(4 * WIDTH * HEIGHT), counting(0)
    gl.kernel("count")(pixels, 5, grid=HEIGHT, block=WIDTH)
    sent = module.CUeglFrame(
        width=WIDTH,
        height=HEIGHT,
        depth=1,
        pitch=4 * WIDTH,
        planeCount=1,
        numChannels=4,
        frameType=cu.CU_EGL_FRAME_TYPE_PITCH,
        eglColorFormat=cu.CU_EGL_COLOR_FORMAT_ARGB,
        cuFormat=cu.CU_AD_FORMAT_UNSIGNED_INT8,
    )
    sent.frame.pPitch = [int(pixels), 0, 0]
    style.EGLStreamProducerPresentFrame(producer, sent, None)
    if style.is_compat:
        resource = module.CUgraphicsResource()
        style.EGLStreamConsumerAcquireFrame(consumer, resource, None, 1_000_000)
    else:
        resource = style.EGLStreamConsumerAcquireFrame(consumer, None, 1_000_000)
    frame = style.GraphicsResourceGetMappedEglFrame(resource, 0, 0)
    assert (frame.width, frame.height, frame.pitch) == (WIDTH, HEIGHT, 4 * WIDTH)
    cu.cuMemcpyDtoH(seen, frame.frame.pPitch[0], seen.nbytes)
    np.testing.assert_array_equal(seen, counting(5))

    style.EGLStreamConsumerReleaseFrame(consumer, resource, None)
    if style.is_compat:
        returned = module.CUeglFrame()
        style.EGLStreamProducerReturnFrame(producer, returned, None)
    else:
        returned = style.EGLStreamProducerReturnFrame(producer, None)
    assert returned.frame.pPitch[0] == pixels
    style.EGLStreamProducerDisconnect(producer)
    style.EGLStreamConsumerDisconnect(consumer)
    gl.call("eglDestroyStreamKHR", gl.display, c_void_p(stream))
    cu.cuMemFree(pixels)
