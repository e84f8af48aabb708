"""From before the import to after the first call, each time in a new process."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

from sampling import Results, summarise

ROUNDS = 41
# The driver is loaded beforehand, since that costs every binding the same.
PROGRAM = """
import _ctypes, time
def resident(): return int(open("/proc/self/statm").read().split()[1]) * 4096
_ctypes.dlopen({driver!r})
memory, start = resident(), time.perf_counter()
from {package} import driver
driver.cuDriverGetVersion()
print((time.perf_counter() - start) * 1e3, (resident() - memory) / 1e6)
"""


def measure(stand_in: Path | None, baseline: Path | None) -> Results:
    contenders = {"cudaffi": ("cudaffi", {}), "cudaffi ABI": ("cudaffi", {"CUDAFFI_MODE": "abi"})}
    if baseline:
        search = os.pathsep.join(filter(None, [str(baseline), os.environ.get("PYTHONPATH")]))
        contenders["baseline"] = "cudaffi", {"PYTHONPATH": search}
    if importlib.util.find_spec("cuda"):
        contenders["cuda.bindings"] = "cuda.bindings", {}
    common = os.environ | {"CUDAFFI_MODE": "auto", "PYTHONDONTWRITEBYTECODE": ""}
    samples: dict[str, list[list[float]]] = {name: [] for name in contenders}
    for _ in range(ROUNDS + 1):
        for name, (package, settings) in contenders.items():
            program = PROGRAM.format(driver=str(stand_in or "libcuda.so.1"), package=package)
            command = [sys.executable, "-P", "-c", program]
            printed = subprocess.check_output(command, env=common | settings)
            samples[name].append([float(word) for word in printed.split()])
    # The first round compiles the bytecode.
    return {
        case: {
            name: summarise([sample[index] for sample in taken[1:]])
            for name, taken in samples.items()
        }
        for index, case in enumerate(("milliseconds", "added memory, MB"))
    }
