"""`cudaffi snapshot`: teach cudaffi a CUDA version that it does not ship."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .._codegen.model import GeneratorError
from .._dispatch import folders, numbering, user_snapshots
from .._dispatch.artifacts import HEADERS, Artifacts
from .._dispatch.catalog import LIBRARIES, Catalog
from .._system.processes import READS_HEADERS
from .command import FINDINGS, FINE, UsageError, add_command, count, print_report


def add_parser(commands: Any) -> None:
    summary = "read the headers of a CUDA that cudaffi does not ship, and use them from now on"
    parser = add_command(commands, "snapshot", run, summary, "/usr/local/cuda/include")
    parser.add_argument(
        "includes",
        metavar="INCLUDE_DIR",
        nargs="+",
        type=Path,
        help="the toolkit's folder with cuda.h, and any others that hold its headers",
    )


def run(options: argparse.Namespace) -> int:
    if not READS_HEADERS:
        raise UsageError(
            "snapshots are taken on Linux or in WSL; copy the `snapshots` folder from there into "
            f"{folders.data_root()}"
        )
    includes = _include_folders(options.includes)
    _progress("reading cuda.h")
    driver, version = _read_driver(includes)
    libraries = {}
    for position, library in enumerate(LIBRARIES, 1):
        _progress(f"[{position}/{len(LIBRARIES)}] {library}")
        if Path(HEADERS, numbering.text(version), f"{library}.h").exists():
            libraries[library] = _outcome("shipped", "cudaffi ships this version already")
            continue
        try:
            text = driver if library == "driver" else _take(library, includes)
            libraries[library] = (
                _install(library, version, text)
                if text
                else _outcome("absent", "its header is not among these")
            )
        except (GeneratorError, OSError) as error:
            libraries[library] = _outcome("failed", str(error))
    report = {"cuda": numbering.text(version), "libraries": libraries}
    print_report(options, report, _lines(report))
    return FINDINGS if any(done["status"] == "failed" for done in libraries.values()) else FINE


def _include_folders(given: list[Path]) -> list[Path]:
    for folder in given:
        if not os.path.isdir(folder):
            raise UsageError(f"{folder} is not a folder")
    if not any(os.path.isfile(folder / "cuda.h") for folder in given):
        raise UsageError(
            f"there is no cuda.h in {', '.join(map(str, given))}; name a toolkit's include folder"
        )
    absolute = [Path(os.path.abspath(folder)) for folder in given]
    # A toolkit keeps nvvm.h apart from its other headers.
    beside = [folder.parent / "nvvm" / "include" for folder in absolute]
    return [*absolute, *filter(os.path.isdir, beside)]


def _take(library: str, includes: list[Path]) -> str | None:
    from .._codegen.refresh import take_snapshot  # Late: the other commands need no C parser.

    return take_snapshot(Path(HEADERS), library, includes)


def _read_driver(includes: list[Path]) -> tuple[str, int]:
    """The driver's snapshot, and the version that it gives the whole toolkit."""
    from .._codegen import snapshot

    try:
        text = _take("driver", includes) or ""
        stated = snapshot.parse(text, "cuda.h").constants.get("CUDA_VERSION")
    except (GeneratorError, OSError) as error:
        raise UsageError(f"cuda.h cannot be used: {error}") from None
    if stated is None or not 1000 <= stated.value < 100_000:
        raise UsageError("cuda.h cannot be used: it defines no CUDA_VERSION such as 13050")
    return text, stated.value // 10 * 10


def _install(library: str, version: int, text: str) -> dict[str, Any]:
    """Keep the snapshot only if the dispatcher can use it. Trying it also fills the cache."""
    file = Path(user_snapshots.make_folder(version), f"{library}.h")
    previous = file.read_bytes() if file.exists() else None
    folders.write_atomically(str(file), text.encode())
    try:
        artifacts = Artifacts(library)
        if version not in artifacts.added:
            raise GeneratorError(artifacts.ignored[-1])
        known = Catalog(library, artifacts)
        _refuse_fragment(known, version)
        artifacts.abi_module(known.modules[version][0])
    except BaseException:
        if previous is None:
            file.unlink()
        else:
            folders.write_atomically(str(file), previous)
        raise
    declared = _declared(known, version)
    added = [name for name in known.names() if name in declared and known[name]["since"] == version]
    lib_only = {name: reason for name, reason in known.skipped.items() if name in declared}
    return _outcome("saved", f"{count(len(added), 'new function')}, saved as {file}") | {
        "file": str(file),
        "new_functions": added,
        "lib_only": lib_only,
    }


def _declared(known: Catalog, version: int) -> set[str]:
    interface = known.interface(version)
    names = (*interface["wrappers"], *interface["symbols"])
    return {name for name in names if not name.startswith("_")}


def _refuse_fragment(known: Catalog, version: int) -> None:
    """A header that is cut short, or is another project's, would hide most of the library."""
    others = (other for other in known.versions if other != version)
    nearest = min(others, key=lambda other: abs(other - version), default=version)
    expected = _declared(known, nearest)
    if 2 * len(expected & _declared(known, version)) < len(expected):
        raise GeneratorError(f"the header lacks most functions of the {known.title}")


def _outcome(status: str, message: str) -> dict[str, Any]:
    return {"status": status, "message": message}


def _progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def _lines(report: dict[str, Any]) -> Iterator[str]:
    yield f"CUDA {report['cuda']}"
    for library, done in report["libraries"].items():
        yield f"{library:<10} {'failed: ' if done['status'] == 'failed' else ''}{done['message']}"
        for reason in done.get("lib_only", {}).values():
            yield f"{'':<10} only through lib: {reason}"
