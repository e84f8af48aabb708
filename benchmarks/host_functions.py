"""From a host launcher's source to its first result, in seconds, each in a new process."""

import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile

from sampling import Results, summarise

KERNEL = "__global__ void add_one(float *x) { x[threadIdx.x] += 1; }\n"
# Each is the package that it needs, its host code, and what makes the function `run`.
CONTENDERS = {
    "cudaffi": (
        "cudaffi",
        "void run(float *x) { add_one<<<1, 32>>>(x); }",
        'run = cudaffi.Program(source).compile(compiler="nvcc").function("run")',
    ),
    "tvm-ffi": (
        "tvm_ffi.cpp",
        "void run(tvm::ffi::TensorView x) { add_one<<<1, 32>>>((float *)x.data_ptr()); }",
        'run = tvm_ffi.cpp.load_inline("m", cuda_sources=source, functions=["run"]).run',
    ),
    "PyTorch": (
        "torch.utils.cpp_extension",
        "void run(torch::Tensor x) { add_one<<<1, 32>>>(x.data_ptr<float>()); }",
        'run = torch.utils.cpp_extension.load_inline("m", "void run(torch::Tensor);", source, '
        'functions=["run"]).run',
    ),
}
PROGRAM = """
import time, torch, {module}
x, source = torch.zeros(32, device="cuda"), {source!r}
start = time.perf_counter()
{making}
run(x)
assert x.sum() == 32
print(time.perf_counter() - start)
"""
CACHES = ("CUDAFFI_CACHE_DIR", "TVM_FFI_CACHE_DIR", "TORCH_EXTENSIONS_DIR")
ROUNDS = 3


def measure() -> Results:
    figures = {}
    if shutil.which("nvcc") and importlib.util.find_spec("torch"):
        for name, (module, host_code, making) in CONTENDERS.items():
            if importlib.util.find_spec(module.partition(".")[0]):
                program = PROGRAM.format(module=module, source=KERNEL + host_code, making=making)
                figures[name] = summarise([_seconds(program) for _ in range(ROUNDS)])
    return {"a plain launcher": figures}


def _seconds(program: str) -> float:
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | dict.fromkeys(CACHES, cache)
        output = subprocess.check_output([sys.executable, "-P", "-c", program], env=environment)
    return float(output.split()[-1])
