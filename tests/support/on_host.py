"""Runs a kernel's own source on the host, with the bytes that the simulated driver was given.

The simulator's memory is the host's, so the addresses hold. One thread does all the work.
"""

import ctypes
import subprocess

import pytest

import cudaffi
from cudaffi.core.compiling import standard, toolkit

_PRELUDE = """
#include <cstring>
#include <cstdlib>
#include <tuple>
#define __global__
#define __host__
#define __device__
#define __noinline__
static struct { unsigned x, y, z; } blockIdx{1, 2, 3}, threadIdx{4, 5, 6};
extern "C" void __assertfail(const char *, const char *, unsigned, const char *, size_t)
{
    abort();
}
// The parameters' sizes on the device, which may have more trailing padding than on the host.
int sizes[64], position;
template <class T> T atomicCAS(T *at, T old, T now)
{
    return __sync_val_compare_and_swap(at, old, now);
}
template <class T> T take(const char *&bytes)
{
    alignas(T) char own[sizeof(T)];
    memcpy(own, bytes, sizeof(T));
    bytes += sizes[position++];
    return *(T *)own;
}
template <class... P> void call(void (*kernel)(P...), const char *bytes)
{
    position = 0;
    std::apply(kernel, std::tuple<P...>{take<P>(bytes)...});
}
"""


def nvrtc_or_skip():
    try:
        return toolkit.of_library("nvrtc")
    except cudaffi.LibraryNotFoundError:
        pytest.skip("needs NVRTC")


class OnHost:
    """Kernels built for the host. `run` launches one, and runs its host build on the arguments."""

    def __init__(self, sim, folder, source, names, *flags):
        self.sim, self.program, self.names = sim, cudaffi.Program(source), list(names)
        calls = (
            f'extern "C" void run{i}(const char *bytes) {{ call({name}, bytes); }}'
            for i, name in enumerate(names)
        )
        # NVIDIA's headers come first, since they look at the macros that the prelude defines.
        theirs = [line for line in source.splitlines() if "<cuda/" in line]
        (folder / "host.cpp").write_text("\n".join([*theirs, _PRELUDE, source, *calls]))
        folders = [f"-I{each}" for each in (standard.PUBLIC_FOLDER, *nvrtc_or_skip().folders())]
        command = ["g++", "-std=c++17", "-w", "-shared", "-fPIC", *folders, *flags, "host.cpp"]
        subprocess.run([*command, "-o", "host.so"], cwd=folder, check=True)
        self._library = ctypes.CDLL(str(folder / "host.so"))
        self._sizes = {}

    def run(self, name, kernel, *arguments, **options):
        self.expect(name)
        launches = self.sim.launches
        kernel(*arguments, threads=1, **options)
        assert self.sim.launches == launches + 1
        cudaffi.Device(0).synchronize()
        self.function(name)(self.sim.read(ctypes.c_char * 4096, "arguments"))

    def function(self, name):
        return self._library[f"run{self.names.index(name)}"]

    def expect(self, name, **settings):
        if name not in self._sizes:
            code = self.program.compile(names=self.names, **settings)
            self._sizes |= {n: [p.size for p in code.kernel(n).parameters] for n in self.names}
        sizes = self._sizes[name]
        self.sim.expect_parameters(sizes)
        (ctypes.c_int * 64).in_dll(self._library, "sizes")[: len(sizes)] = sizes
