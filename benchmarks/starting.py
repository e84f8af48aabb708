"""What `cudaffi run` adds to the start of a script and of a child. It also runs by itself."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from sampling import Results, interleave, summarise

import cudaffi

ROUNDS = 41
STARTUP = Path(cudaffi.__file__).parent / "compat" / "_startup"


def measure() -> Results:
    # The installed command if there is one, since its own imports count too.
    script = shutil.which("cudaffi", path=Path(sys.executable).parent)
    command = [script] if script else [sys.executable, "-P", "-m", "cudaffi"]
    plain = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    path = os.pathsep.join(filter(None, [str(STARTUP), plain.get("PYTHONPATH")]))
    with tempfile.NamedTemporaryFile(suffix=".py") as empty:

        def start(words: list[str], environment: dict[str, str]) -> None:
            subprocess.run([*words, empty.name], env=environment, check=True)

        contenders = {
            "python": lambda: start([sys.executable], plain),
            "cudaffi run": lambda: start([*command, "run"], plain),
            "its Python child": lambda: start([sys.executable], plain | {"PYTHONPATH": path}),
        }
        samples = interleave(contenders, ROUNDS, lambda: None)
    return {
        "milliseconds": {n: summarise([1e3 * s for s in taken]) for n, taken in samples.items()}
    }


if __name__ == "__main__":
    for name, (median, spread) in measure()["milliseconds"].items():
        print(f"{name}: {median:.1f} ± {spread:.1f} ms")
