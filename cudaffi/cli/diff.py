"""`cudaffi diff`: what changed between two CUDA versions."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .._dispatch import numbering
from .._dispatch.artifacts import HEADERS
from .._dispatch.catalog import LIBRARIES, catalog
from .command import FINDINGS, FINE, add_command, count, known_version, print_report


def add_parser(commands: Any) -> None:
    summary = "list the functions, structs and values that differ between two CUDA versions"
    parser = add_command(commands, "diff", run, summary, "12.9 13.0 --library driver")
    parser.add_argument("old", metavar="OLD", type=known_version, help="a version, such as 12.9")
    parser.add_argument("new", metavar="NEW", type=known_version, help="another version")
    parser.add_argument(
        "--library",
        action="append",
        choices=LIBRARIES,
        metavar="L",
        help=f"compare only this one of {', '.join(LIBRARIES)}; may be repeated",
    )


def run(options: argparse.Namespace) -> int:
    versions = options.old, options.new
    changes, not_compared, releases = [], {}, {}
    for library in dict.fromkeys(options.library or LIBRARIES):
        lacking = [version for version in versions if version not in catalog(library).versions]
        if lacking:
            not_compared[library] = f"there is no snapshot for CUDA {numbering.text(lacking[0])}"
        else:
            changes += _compare(library, *versions)
            own = catalog(library).library.get("releases", {})
            if all(minor in own for minor in map(numbering.text, versions)):
                releases[library] = [own[numbering.text(version)] for version in versions]
    report = {
        "old": numbering.text(options.old),
        "new": numbering.text(options.new),
        "changes": changes,
        "not_compared": not_compared,
        "library_versions": releases,
    }
    print_report(options, report, _lines(report))
    return FINDINGS if changes else FINE


def _compare(library: str, old: int, new: int) -> list[dict[str, Any]]:
    # Late, so that the other commands do not wait for the C parser.
    from .._codegen import snapshot
    from .._codegen.compare import compare
    from .._codegen.rules import Rules

    files = snapshot.find_snapshots(Path(HEADERS), library) | catalog(library).artifacts.added
    rules = Rules.read(Path(HEADERS, "rules", f"{library}.toml"))
    changes = compare(rules, snapshot.read(Path(files[old])), snapshot.read(Path(files[new])))
    return [{"library": library, **change._asdict()} for change in changes]


def _lines(report: dict[str, Any]) -> Iterator[str]:
    for library, (old, new) in report["library_versions"].items():
        yield f"{library}: its own version goes from {old} to {new}"
    for change in report["changes"]:
        sides = " -> ".join(side for side in (change["old"], change["new"]) if side)
        yield f"{change['library']}: {change['kind']} {change['change']}: {change['name']}: {sides}"
    for library, reason in report["not_compared"].items():
        yield f"{library}: not compared, because {reason}"
    yield f"{count(len(report['changes']), 'change')} from CUDA {report['old']} to {report['new']}."
