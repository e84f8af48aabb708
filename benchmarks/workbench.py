"""What the cases' statements refer to, for each contender that is installed."""

import ctypes
import importlib
import importlib.metadata
import os
import platform
from pathlib import Path
from typing import Any

import copies
import numpy as np

import cudaffi

ARGUMENT_COUNTS = (0, 4, 16, 256)
BLOB = np.zeros(1, [("bytes", "u1", 2048)])


def _kernel(count: int) -> str:
    groups = (f"float a{i}, float *x{i}, float *y{i}, int n{i}" for i in range(count // 4))
    return f'extern "C" __global__ void k{count}({", ".join(groups)}) {{}}\n'


SOURCE = "".join(map(_kernel, ARGUMENT_COUNTS))
SOURCE += 'struct Blob { char bytes[2048]; }; extern "C" __global__ void kblob(Blob blob) {}'
SOURCE += """
struct alignas(128) Map { char bytes[128]; };
extern "C" __global__ void kmap(const __grid_constant__ Map map) {}
extern "C" __global__ void ktexture(cudaTextureObject_t texture) {}
"""
KERNELS = [*(f"k{count}" for count in ARGUMENT_COUNTS), "kblob"]


def _optional(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        return None


def _arguments(scale: Any, pointer: Any, length: Any, blob: Any) -> dict[str, Any]:
    by_count = {
        f"a{count}": (scale, pointer, pointer, length) * (count // 4) for count in ARGUMENT_COUNTS
    }
    return {
        **by_count,
        "ablob": (blob,),
        "scale": scale,
        "array": pointer,
        "length": length,
        "blob": blob,
    }


class Workbench:
    """All contenders share one context, stream, event, allocation and cubin, as far as they can."""

    def __init__(
        self, loops: ctypes.CDLL, with_gpu: bool, baseline: Path | None, with_its_abi: bool
    ) -> None:
        self.loops, self.with_gpu = loops, with_gpu
        self.device = cudaffi.Device(0)
        self.device.make_current()
        self.stream = self.device.create_stream(nonblocking=True)
        self.event = self.device.create_event(timing=False)
        self.array = self.device.empty(256, np.float32)
        self.code = cudaffi.Program(SOURCE).compile(arch=None if with_gpu else "sm_90")
        self.kernels = {name: self.code.kernel(name) for name in KERNELS}
        self.event.record(stream=self.stream)
        loops.prepare(
            *(ctypes.c_void_p(int(each.handle)) for each in (self.stream, self.event, self.array))
        )
        self.torch = _optional("torch") if with_gpu else None
        self.cupy = _optional("cupy") if with_gpu else None
        self.copies = {"cudaffi": cudaffi, "cudaffi ABI": copies.without_a_compiler(cudaffi)}
        if baseline:
            self.copies["baseline"] = copies.baseline(baseline)
        if baseline and with_its_abi:
            self.copies["baseline ABI"] = copies.without_a_compiler(self.copies["baseline"])
        spaces = {
            "cudaffi": self._native(cudaffi.driver),
            "cudaffi ABI": self._native(cudaffi.load("driver", mode="abi")),
            "cudaffi.compat": self._tuple_api(_optional("cudaffi.compat.driver")),
            "cuda.bindings": self._tuple_api(_optional("cuda.bindings.driver")),
            "its _v2": self._v2(_optional("cuda.bindings._v2.driver")),
            "Kernel": self._objects(),
            "configured": self._objects(),
            "cuda.core": self._core(_optional("cuda.core") if with_gpu else None),
            "CuPy": self._cupy(),
            "PyTorch": self._torch(),
        }
        self.namespaces = {
            name: space | {"host": bytearray(8)} for name, space in spaces.items() if space
        }

    def synchronize(self) -> None:
        """Through each copy, so that none leaves its frees to run in another's time."""
        for copy in self.copies.values():
            copy.Device(0).synchronize()

    def describe(self) -> str:
        versions = []
        for project in (
            "cuda-bindings",
            "cuda-core",
            "cupy-cuda13x",
            "cupy-cuda12x",
            "torch",
            "numpy",
        ):
            try:
                versions.append(f"{project} {importlib.metadata.version(project)}")
            except importlib.metadata.PackageNotFoundError:
                pass
        gpu, info = (
            self.device.name if self.with_gpu else "A driver that does nothing",
            cudaffi.driver.info,
        )
        return (
            f"{gpu}, CUDA {info.version}, {len(os.sched_getaffinity(0))} cores, Python "
            f"{platform.python_version()}, cudaffi {cudaffi.__version__} in {info.mode} mode, "
            f"{', '.join(versions)}."
        )

    def _handles(
        self, stream: Any = int, event: Any = int, pointer: Any = int, function: Any = int
    ) -> dict[str, Any]:
        functions = {name: function(int(kernel.handle)) for name, kernel in self.kernels.items()}
        owned = {"stream": stream(int(self.stream.handle)), "event": event(int(self.event.handle))}
        return {**functions, **owned, "pointer": pointer(int(self.array.handle))}

    def _driver_names(self, cu: Any) -> dict[str, Any]:
        names = {
            name: getattr(cu, name)
            for name in dir(cu)
            if name.startswith("cu") and name[2].isupper()
        }
        rows, source = cu.CUDA_MEMCPY2D(), np.zeros(256, np.uint8)
        rows.srcMemoryType = cu.CUmemorytype.CU_MEMORYTYPE_HOST
        rows.dstMemoryType = cu.CUmemorytype.CU_MEMORYTYPE_DEVICE
        rows.srcHost, rows.dstDevice = source, cu.CUdeviceptr(int(self.array.handle))
        rows.srcPitch, rows.dstPitch, rows.WidthInBytes, rows.Height = 64, 32, 32, 4
        return {
            **names,
            "rows": rows,
            "source": source,
            **self._handles(cu.CUstream, cu.CUevent, cu.CUdeviceptr, cu.CUfunction),
            "CUlaunchConfig": cu.CUlaunchConfig,
            "WARP": cu.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_WARP_SIZE,
            "TYPE": cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
            "F32": cu.CUtensorMapDataType.CU_TENSOR_MAP_DATA_TYPE_FLOAT32,
            "modes": (
                cu.CUtensorMapInterleave(0),
                cu.CUtensorMapSwizzle(0),
                cu.CUtensorMapL2promotion(0),
                cu.CUtensorMapFloatOOBfill(0),
            ),
        }

    def _native(self, cu: Any) -> dict[str, Any]:
        shape = {"shape": ((16, 16), (64,), (8, 8), (1, 1))}
        return (
            self._driver_names(cu)
            | _arguments(np.float32(2), self.array.handle, np.int32(1), BLOB[0])
            | shape
        )

    def _typed_arguments(self) -> dict[str, Any]:
        blob = type("Blob", (ctypes.Structure,), {"_fields_": [("bytes", ctypes.c_char * 2048)]})()
        values = _arguments(2.0, int(self.array.handle), 1, blob)
        types = _arguments(ctypes.c_float, ctypes.c_void_p, ctypes.c_int, None)
        return {
            name: (values[name], types[name]) if values[name] else 0
            for name in values
            if isinstance(values[name], tuple)
        }

    def _tuple_api(self, cu: Any) -> dict[str, Any] | None:
        if cu is None:
            return None
        wide, narrow = cu.cuuint64_t, cu.cuuint32_t
        shape = ([wide(16), wide(16)], [wide(64)], [narrow(8), narrow(8)], [narrow(1), narrow(1)])
        return self._driver_names(cu) | self._typed_arguments() | {"shape": shape}

    def _v2(self, cu: Any) -> dict[str, Any] | None:
        if cu is None:
            return None
        arrays = [
            np.array(values, kind)
            for values, kind in [([16, 16], "u8"), ([64], "u8"), ([8, 8], "u4"), ([1, 1], "u4")]
        ]
        extras = {"arrays": arrays, "shape": tuple(array.ctypes.data for array in arrays)}
        return vars(cu) | self._handles() | self._typed_arguments() | extras

    def _objects(self) -> dict[str, Any]:
        # The other array's address was taken, so its uses are joined with the default stream.
        array = self.device.empty(256, np.float32)
        names = {**self.kernels, **_arguments(2.0, array, 1, BLOB[0]), "stream": self.stream}
        names |= {
            f"c{name}": kernel.configure(grid=1, block=1, stream=self.stream)
            for name, kernel in self.kernels.items()
        }
        return names

    def _core(self, core: Any) -> dict[str, Any] | None:
        if core is None:
            return None
        device = core.Device(0)
        device.set_current()
        code, stream = core.ObjectCode.from_cubin(self.code.code), device.create_stream()
        buffer = device.allocate(1024, stream=stream)
        names = {name: code.get_kernel(name) for name in KERNELS} | self._common(
            device, stream, stream.record()
        )
        names |= {
            "launch": core.launch,
            "config": core.LaunchConfig(grid=1, block=1),
            "LaunchConfig": core.LaunchConfig,
        }
        return names | _arguments(np.float32(2), buffer, np.int32(1), None)

    def _cupy(self) -> dict[str, Any] | None:
        if self.cupy is None:
            return None
        cuda = self.cupy.cuda
        names = {name: self.cupy.RawKernel(SOURCE, name) for name in KERNELS}
        stream, event = cuda.Stream(non_blocking=True), cuda.Event(disable_timing=True)
        names |= {"runtime": cuda.runtime, **self._common(cuda.Device(0), stream, event)}
        return names | _arguments(np.float32(2), self.cupy.zeros(256, "f4"), np.int32(1), BLOB)

    def _torch(self) -> dict[str, Any] | None:
        if self.torch is None:
            return None
        cuda = self.torch.cuda
        return {
            "current_device": cuda.current_device,
            **self._common(None, cuda.Stream(), cuda.Event()),
        }

    @staticmethod
    def _common(device: Any, stream: Any, event: Any) -> dict[str, Any]:
        return {"device": device, "stream": stream, "event": event}
