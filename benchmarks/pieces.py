"""What the objects ask of the driver and of other packages around a launch, in nanoseconds."""

from typing import Any

from calls import REPEATS
from sampling import Results, Statement, time_statements
from workbench import Workbench

import cudaffi
from cudaffi import driver as cu

OF_THE_DRIVER = {
    "the current context": "cu.cuCtxGetCurrent()",
    "whether a stream is capturing": "cu.cuStreamIsCapturing(stream)",
    "an event behind the work": "cu.cuEventRecord(event, stream)",
}
OF_PYTORCH = {
    "PyTorch's current stream": "torch._C._cuda_getCurrentRawStream(0)",
    "a tensor's dtype": "tensor.dtype",
    "a tensor's lazy negation": "tensor.is_neg()",
    "a tensor's address": "tensor.data_ptr()",
    "a storage's address": "storage.data_ptr()",
    "telling autograd of a write": "torch._C._increment_version([tensor])",
    "the handle of PyTorch's stream": "side.__cuda_stream__()",
}
OF_CUPY = {
    "CuPy's current stream": "cupy.cuda.get_current_stream(0).ptr",
    "the handle of CuPy's stream": "cupy_side.__cuda_stream__()",
}
OF_CUBLAS = {
    "a cuBLAS handle's stream": "cublas.cublasGetStream(handle)",
    "a cuBLAS handle's pointer mode": "cublas.cublasGetPointerMode(handle)",
}


def measure(bench: Workbench, rounds: int) -> Results:
    """Each is timed from Python, which adds a little to what it costs the engine."""
    stream, event = bench.device.create_stream(), bench.device.create_event(timing=False)
    names: dict[str, Any] = {"cu": cu, "stream": stream.handle, "event": event.handle}
    pieces = dict(OF_THE_DRIVER)
    if cu.available("cuStreamGetId"):
        pieces["the identity of another package's stream"] = "cu.cuStreamGetId(stream)"
    if torch := bench.torch:
        names |= {"torch": torch, "tensor": torch.ones(1).cuda(), "side": torch.cuda.Stream()}
        names["storage"] = names["tensor"].untyped_storage()
        pieces |= OF_PYTORCH
    if cupy := bench.cupy:
        names |= {"cupy": cupy, "cupy_side": cupy.cuda.Stream()}
        pieces |= OF_CUPY
    if cudaffi.cublas.available("cublasCreate"):
        names |= {"cublas": cudaffi.cublas, "handle": cudaffi.cublas.cublasCreate()}
        pieces |= OF_CUBLAS

    statements = {title: Statement(text, names) for title, text in pieces.items()}
    figures = time_statements(statements, REPEATS, rounds, bench.synchronize)
    if "handle" in names:
        cudaffi.cublas.cublasDestroy(names["handle"])
    return {title: {"takes": figure} for title, figure in figures.items()}
