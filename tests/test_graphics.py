"""What test_every_function.py does not cover of OpenGL, EGL and VDPAU."""

import ctypes
import struct

import pytest

import cudaffi
from cudaffi._dispatch.catalog import catalog
from cudaffi.compat._scope import CompatScope

PREFIXES = {"driver": "cu", "runtime": "cuda"}


@pytest.fixture(params=PREFIXES)
def library(request):
    return request.param


@pytest.fixture
def fake(standin, library):
    return standin(library)


def symbol(library, name):
    return catalog(library)[PREFIXES[library] + name]["routes"][0][1]["symbol"]


def native(fake, name):
    return getattr(fake.load(), PREFIXES[fake.library] + name)


def compat(fake, name):
    return CompatScope(fake.load()._scope)[PREFIXES[fake.library] + name]


def test_every_version_has_opengl_egl_and_vdpau(library):
    known = catalog(library)
    for name in "GraphicsGLRegisterImage", "EGLStreamProducerPresentFrame", "VDPAUGetDevice":
        routes = known[PREFIXES[library] + name]["routes"]
        assert sorted(v for versions, _ in routes for v in versions) == known.versions


def test_the_devices_of_a_context_are_cut_to_their_count(fake, library):
    pokes = {0: struct.pack("I", 2), 1: struct.pack("2i", 1, 0)}
    fake.script(symbol(library, "GLGetDevices"), poke=pokes)
    assert native(fake, "GLGetDevices")(1) == [1, 0]
    assert compat(fake, "GLGetDevices")(4, 1) == (0, 2, [1, 0, 0, 0])


def test_vdpau_gets_the_address_of_its_function(fake, library):
    function = ctypes.CFUNCTYPE(ctypes.c_int)(lambda: 0)
    address = ctypes.cast(function, ctypes.c_void_p).value
    box = CompatScope(fake.load()._scope)["VdpGetProcAddress"]
    for style, given in (native, address), (compat, address), (compat, box(_ptr=address)):
        fake.script(symbol(library, "VDPAUGetDevice"))
        style(fake, "VDPAUGetDevice")(9, given)
        assert (fake.word(1), fake.word(2)) == (9, address)


def test_compat_takes_an_egl_streams_pointers_as_handles_views_or_addresses(fake, library):
    from cudaffi.compat import driver

    acquire, cell = compat(fake, "EGLStreamConsumerAcquireFrame"), ctypes.c_uint64()
    connection, own = driver.CUeglStreamConnection(3), driver.CUgraphicsResource()
    view = driver.CUgraphicsResource(_ptr=ctypes.addressof(cell))
    for number, (given, shown) in enumerate([(own, own), (view, view), (view.getPtr(), view)], 5):
        name = symbol(library, "EGLStreamConsumerAcquireFrame")
        fake.script(name, peek={0: 8}, poke={1: struct.pack("Q", number)})
        assert acquire(connection, given, None, 0) == (0,)
        assert (fake.pointee(0), int(shown), fake.word(2)) == (struct.pack("Q", 3), number, 0)
    with pytest.raises(TypeError, match="'pCudaResource' must be a handle of compat, for CUDA to"):
        acquire(connection, cudaffi.driver.CUgraphicsResource(), None, 0)


def test_a_timeout_on_a_frame_is_not_taken_for_a_lost_context(fake, library):
    fake.script(symbol(library, "EGLStreamProducerReturnFrame"), status=702)
    with pytest.raises(cudaffi.CudaError, match="no frame for this call yet"):
        native(fake, "EGLStreamProducerReturnFrame")(1, None)
