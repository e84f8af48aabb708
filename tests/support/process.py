"""Runs Python afresh, for whatever depends on the environment or on first use."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

# For a program that imports from `support`.
PATH = os.pathsep.join(filter(None, [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")]))


def run(*arguments, check=True, cwd=None, timeout=300, **environment):
    """Runs Python, without the variables that are None. -P keeps a checkout off the path."""
    merged = {
        name: str(value) for name, value in (os.environ | environment).items() if value is not None
    }
    command = [sys.executable, "-P", *map(str, arguments)]
    done = subprocess.run(
        command, env=merged, cwd=cwd, capture_output=True, text=True, timeout=timeout, check=False
    )
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done


def output(code, **environment):
    return run("-c", textwrap.dedent(code), **environment).stdout.strip()
