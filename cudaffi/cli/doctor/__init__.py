"""`cudaffi doctor`: what this machine has, what is wrong with it, and the cures."""

from __future__ import annotations

import argparse
import os
import platform
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ... import __version__
from ..._engine.backend import HAS_C_ENGINE
from ..._system import system
from ..._system.c import backend
from ..._system.toolkits import driver_facts
from ..command import FINDINGS, FINE, add_command, count, print_report
from .probe import Facts, examine
from .problems import notes, problems

_TIMEOUT = 120.0  # Without persistence mode, a driver takes seconds to start each GPU.
_VARIABLES = ("CUDA_HOME", "CUDA_PATH", "CUDA_VISIBLE_DEVICES", "CONDA_PREFIX")
_STATES = {"absent": "not found", "other system": f"does not exist on {system.NAME}"}
_MISSING_SHOWN = 8
_INDENT = " " * 11


def add_parser(commands: Any) -> None:
    summary = "show the CUDA libraries and GPUs of this machine, and each problem with its cure"
    add_command(commands, "doctor", run, summary, "> report.txt")


def run(options: argparse.Namespace) -> int:
    libraries, gpus = examine(_TIMEOUT)
    report = {
        "system": _system(),
        "environment": {
            name: value
            for name, value in sorted(os.environ.items())
            if name in (*_VARIABLES, *system.LOADER_VARIABLES) or name.startswith("CUDAFFI_")
        },
        "libraries": libraries,
        "gpus": gpus.get("devices", []),
        "notes": [finding._asdict() for finding in notes(libraries)],
        "problems": [finding._asdict() for finding in problems(libraries, gpus)],
    }
    print_report(options, report, _lines(report))
    return FINDINGS if report["problems"] else FINE


def _system() -> dict[str, str]:
    engine = "C engine" if HAS_C_ENGINE else "no C engine"
    facts = {
        "cudaffi": (
            f"{__version__} ({engine}, cffi {backend.__version__}), {Path(__file__).parents[2]}"
        ),
        "python": f"{platform.python_version()}, {sys.executable}",
        "platform": platform.platform(),
    }
    return facts | driver_facts()


def _lines(report: dict[str, Any]) -> Iterator[str]:
    yield from (_row(name, value) for name, value in report["system"].items())
    yield from (_row("variable", f"{n}={value}") for n, value in report["environment"].items())
    yield ""
    for name, facts in report["libraries"].items():
        yield _row(name, "\n".join(_library_lines(facts)))
    yield ""
    for index, gpu in enumerate(report["gpus"]):
        memory = f"{gpu['memory'] / 2**30:.1f} GiB"
        yield _row(f"gpu {index}", f"{gpu['name']}, {gpu['architecture']}, {memory}")
    if not report["gpus"]:
        yield _row("gpu", "none is usable")
    for kind in ("note", "problem"):
        for finding in report[f"{kind}s"]:
            yield from ("", _row(kind, finding["message"]), _row("  cure", finding["cure"]))
    yield f"\n{count(len(report['problems']), 'problem')} found."


def _row(label: str, text: str) -> str:
    return label + textwrap.indent(text, _INDENT)[len(label) :]


def _library_lines(facts: Facts) -> Iterator[str]:
    if "failure" in facts:
        yield _STATES.get(facts["failure"], "not loaded; see the problems")
        return
    version = f"CUDA {facts['version']}" if facts["version"] else "version unknown"
    if facts["library_version"] not in (None, facts["version"]):
        version = f"version {facts['library_version']}" + f" for {version}" * bool(facts["version"])
    if facts["acts_as"] != facts["version"]:
        version += f" acting as {facts['acts_as']}"
    origin = f" ({facts['user_snapshot']})" if facts["user_snapshot"] else ""
    yield f"{version}, snapshot {facts['snapshot']}{origin}, {facts['mode']} mode"
    link = f" -> {facts['real_path']}" if facts["real_path"] != facts["path"] else ""
    yield f"{facts['path']}{link} ({facts['found_by']})"
    if missing := facts["missing"]:
        more = " and more (see --json)" if len(missing) > _MISSING_SHOWN else ""
        yield f"lacks {count(len(missing), 'symbol')}: {', '.join(missing[:_MISSING_SHOWN])}{more}"
    for other in facts["passed_over"]:
        version = f"CUDA {other['version']}, " if other["version"] else ""
        yield f"passed over {other['path']} ({version}{other['found_by']})"
