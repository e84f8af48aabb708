"""`cudaffi check`: which CUDA Python files need, and whether `cudaffi run` can run them."""

from __future__ import annotations

import argparse
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..._dispatch import numbering
from ..._dispatch.catalog import catalog
from ..command import FINDINGS, FINE, UsageError, add_command, count, known_version, print_report
from .needs import Need, guarantee, needs
from .obstacles import Survey
from .project import Project
from .reader import CAUGHT, Module, Use

_VERDICTS = {
    "yes": "`cudaffi run` can run it unchanged, with or without cuda-bindings.",
    "with-cuda-bindings": "`cudaffi run` can run it unchanged if cuda-bindings 13 is installed.",
    "no": "`cudaffi run` cannot run it unchanged.",
}


class _Occurrence(NamedTuple):
    file: str
    line: int
    column: int
    need: Need


def add_parser(commands: Any) -> None:
    summary = "find the oldest CUDA that Python code needs, and whether `cudaffi run` can run it"
    parser = add_command(commands, "check", run, summary, "src --cuda 12.2")
    parser.add_argument(
        "paths", metavar="PATH", nargs="+", help="a Python file, a notebook, or a folder of them"
    )
    parser.add_argument(
        "--cuda",
        metavar="VERSION",
        type=known_version,
        help="report each use that this version lacks",
    )
    parser.add_argument(
        "--run",
        dest="must_run",
        action="store_true",
        help="exit with 1 if `cudaffi run` cannot run the code",
    )


def run(options: argparse.Namespace) -> int:
    for path in options.paths:
        if not os.path.exists(path):
            raise UsageError(f"{path} does not exist")
    project = Project(options.paths)
    if not (project.modules or project.cython or project.unreadable):
        raise UsageError(f"there are no Python files in {', '.join(options.paths)}")
    uses = [use for file, module in project.modules.items() for use in _uses(project, file, module)]
    by_library: dict[str, int] = {}
    for use in uses:
        by_library[use.need.library] = max(use.need.since, by_library.get(use.need.library, 0))
    # Any release of an independent library may be had for any CUDA.
    uses = [use for use in uses if not catalog(use.need.library).is_independent]
    first, target = catalog("driver").versions[0], options.cuda
    oldest = max((use.need.since for use in uses), default=first if by_library else None)
    decisive = [use for use in uses if use.need.since == oldest != first]
    lacking = [
        use for use in uses if target and not use.need.since <= target <= (use.need.until or target)
    ]
    survey = Survey(project)
    report = {
        "files": len(project.modules),
        "needs": oldest and numbering.text(oldest),
        "needs_by_library": {
            name: catalog(name).number(v) for name, v in sorted(by_library.items())
        },
        "because": [project.placed(_record(use)) for use in decisive],
        "cuda": target and numbering.text(target),
        "findings": [project.placed(_record(use, target)) for use in lacking],
        "unreadable": [project.placed(failure._asdict()) for failure in project.unreadable],
        "runs_unchanged": survey.verdict,
        "obstacles": [project.placed(obstacle._asdict()) for obstacle in survey.obstacles],
    }
    print_report(options, report, _lines(report))
    is_blocked = options.must_run and survey.verdict == "no"
    return FINDINGS if lacking or project.unreadable or is_blocked else FINE


def _uses(project: Project, file: str, module: Module) -> list[_Occurrence]:
    found = [
        _Occurrence(file, use.line, use.column, need)
        for use in module.uses
        for chain in project.origins(module, use.chain)
        for need in needs(chain, use.arguments)
        if not _is_guarded(project, module, use, need)
    ]
    # `Enum.MEMBER` is two uses in one place, and the later version says it all.
    found.sort(key=lambda use: (use.line, use.column, use.need.since))
    return list({(use.line, use.column): use for use in found}.values())


def _is_guarded(project: Project, module: Module, use: Use, need: Need) -> bool:
    """A library that has one name also has those that came no later and went no sooner."""
    shown = (guarantee(chain) for guard in use.guards for chain in project.origins(module, guard))
    return CAUGHT in use.guards or any(
        had.library == need.library
        and had.since >= need.since
        and (need.until is None or (had.until is not None and had.until <= need.until))
        for had in shown
        if had
    )


def _record(use: _Occurrence, target: int | None = None) -> dict[str, Any]:
    need = use.need
    since, until = numbering.text(need.since), need.until and numbering.text(need.until)
    is_gone = target is not None and target >= need.since
    verdict = f"was removed after CUDA {until}" if is_gone else f"needs CUDA {since}"
    return {
        "file": use.file,
        "line": use.line,
        "column": use.column,
        "library": need.library,
        "name": need.name,
        "since": since,
        "until": until,
        "message": f"{need.name} {verdict}",
    }


def _line(record: dict[str, Any]) -> str:
    cell = f"cell {record['cell']}:" if "cell" in record else ""
    return f"{record['file']}:{cell}{record['line']}:{record['column']}: {record['message']}"


def _lines(report: dict[str, Any]) -> Iterator[str]:
    for failure in report["unreadable"]:
        yield _line(failure | {"message": f"not checked: {failure['message']}"})
    yield from map(_line, report["findings"] if report["cuda"] else report["because"])
    yield from map(_line, report["obstacles"])
    yield from _summary(report)
    if verdict := report["runs_unchanged"]:
        yield _VERDICTS[verdict]


def _summary(report: dict[str, Any]) -> Iterator[str]:
    checked = f"Checked {count(report['files'], 'file')}"
    if report["needs"] is None:
        yield f"{checked}, and found no unguarded use of CUDA."
        return
    parts = ", ".join(f"{name} {version}" for name, version in report["needs_by_library"].items())
    yield f"{checked}. The oldest CUDA that serves is {report['needs']} ({parts})."
    if report["cuda"]:
        yield f"{count(len(report['findings']), 'use')} cannot run on CUDA {report['cuda']}."
