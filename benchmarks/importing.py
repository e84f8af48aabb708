"""From before the import to after the first call, each time in a new process."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

from sampling import Results, summarise

ROUNDS = 15
IMPORTS = {"cudaffi": "cudaffi", "cudaffi ABI": "cudaffi", "cuda.bindings": "cuda.bindings"}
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


def measure(stand_in: Path | None) -> Results:
    has_peer = importlib.util.find_spec("cuda") is not None
    samples: dict[str, list[list[float]]] = {
        name: [] for name in IMPORTS if has_peer or name != "cuda.bindings"
    }
    for _ in range(ROUNDS + 1):
        for name, taken in samples.items():
            program = PROGRAM.format(driver=str(stand_in or "libcuda.so.1"), package=IMPORTS[name])
            environment = os.environ | {
                "CUDAFFI_MODE": "abi" if "ABI" in name else "auto",
                "PYTHONDONTWRITEBYTECODE": "",
            }
            taken.append(
                list(
                    map(
                        float,
                        subprocess.check_output(
                            [sys.executable, "-P", "-c", program], env=environment
                        ).split(),
                    )
                )
            )
    # The first round compiles the bytecode.
    return {
        case: {
            name: summarise([sample[index] for sample in taken[1:]])
            for name, taken in samples.items()
        }
        for index, case in enumerate(("milliseconds", "added memory, MB"))
    }
