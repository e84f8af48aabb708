"""Copies of ordinary NumPy memory, in GB/s. Each is timed until the data has arrived."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sampling import Results, interleave, summarise
from workbench import Workbench

from cudaffi import driver as cu

SIZES = {
    "4 kB": 4 << 10,
    "64 kB": 64 << 10,
    "512 kB": 512 << 10,
    "1 MiB": 1 << 20,
    "4 MiB": 4 << 20,
    "16 MiB": 16 << 20,
    "32 MiB": 32 << 20,
    "256 MiB": 256 << 20,
    "1 GiB": 1 << 30,
}


def measure(bench: Workbench, rounds: int) -> Results:
    results: Results = {}
    for label, size in SIZES.items():
        repeats = max(1, (2 << 20) // max(size, 32 << 10))
        # A large copy takes long, and varies little.
        fewer = 4 if size > 256 << 20 else 2 if size > 32 << 20 else 1
        for case, contenders in _cases(bench, size).items():
            runs = {name: _repeated(copy, repeats) for name, copy in contenders.items()}
            samples = interleave(runs, max(rounds // fewer, 3), bench.synchronize)
            results[f"{label} {case}"] = {
                name: summarise([repeats * size / seconds / 1e9 for seconds in taken])
                for name, taken in samples.items()
            }
    return results


def _repeated(copy: Callable[[], object], repeats: int) -> Callable[[], object]:
    def run() -> object:
        for _ in range(repeats):
            result = copy()
        cu.cuCtxSynchronize()
        return result

    return run


def _cases(bench: Workbench, size: int) -> dict[str, dict[str, Callable[[], Any]]]:
    host, device = np.ones(size, np.uint8), bench.device
    array = device.to_device(host)
    buffer = device.allocate(size)
    pointer = buffer.handle

    def download_new() -> Any:
        cu.cuMemcpyDtoH(out := np.empty_like(host), pointer, size)
        return out, buffer  # Which also keeps the buffer alive.

    cases: dict[str, dict[str, Callable[[], Any]]] = {
        "up": {
            "cudaffi": lambda: array.copy_from(host),
            "the driver": lambda: cu.cuMemcpyHtoD(pointer, host, size),
        },
        "down": {
            "cudaffi": lambda: array.to_host(out=host),
            "the driver": lambda: cu.cuMemcpyDtoH(host, pointer, size),
        },
        "up, new array": {"cudaffi": lambda: device.to_device(host)},
        "down, new array": {"cudaffi": array.to_host, "the driver": download_new},
    }
    pinned = device.pinned(size, np.uint8)
    cases["up"]["pinned"] = lambda: cu.cuMemcpyHtoD(pointer, pinned, size)
    cases["down"]["pinned"] = lambda: cu.cuMemcpyDtoH(pinned, pointer, size)

    def add(name: str, *copies: Callable[[], Any]) -> None:
        for contenders, copy in zip(cases.values(), copies, strict=True):
            contenders[name] = copy

    if baseline := bench.copies.get("baseline"):
        older = baseline.Device(0)
        old = older.to_device(host)
        add(
            "baseline",
            lambda: old.copy_from(host),
            lambda: old.to_host(out=host),
            lambda: older.to_device(host),
            old.to_host,
        )
    if cupy := bench.cupy:
        theirs = cupy.asarray(host)
        add(
            "CuPy",
            lambda: theirs.set(host),
            lambda: theirs.get(out=host),
            lambda: cupy.asarray(host),
            theirs.get,
        )
    if torch := bench.torch:
        source = torch.from_numpy(host)
        tensor = source.cuda()
        up, down = lambda: tensor.copy_(source), lambda: source.copy_(tensor)
        add("PyTorch", up, down, source.cuda, tensor.cpu)
    return cases
