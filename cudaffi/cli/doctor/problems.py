"""From the facts about a machine to what is wrong with it, and the cures."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from packaging.version import Version

from ..._dispatch.catalog import catalog
from .probe import Facts


class Finding(NamedTuple):
    id: str
    message: str
    cure: str


def problems(libraries: dict[str, Facts], gpus: Facts) -> list[Finding]:
    loaded = _loaded(libraries)
    found = [
        *_failures(libraries),
        *(_start_failure(gpus) if "driver" in loaded else ()),
        *_version_conflicts(loaded),
        *_fallbacks(loaded),
        *(
            Finding(
                "snapshot-ignored", f"{reason}.", "Delete it, and run `cudaffi snapshot` again."
            )
            for name in libraries
            for reason in catalog(name).artifacts.ignored
        ),
    ]
    return list(dict.fromkeys(found))  # A wrong setting stops every library in the same way.


def notes(libraries: dict[str, Facts]) -> list[Finding]:
    """What limits some programs, on a machine that is in order."""
    loaded, found = _loaded(libraries), []
    absent = [
        name
        for name, facts in libraries.items()
        if facts.get("failure") == "absent" and catalog(name).library["part_of"] == "toolkit"
    ]
    if absent:
        message = f"Not installed, and needed only by programs that use them: {', '.join(absent)}."
        found.append(
            Finding("not-installed", message, libraries[absent[0]]["message"].splitlines()[-1])
        )
    driver, nvrtc = _version(loaded, "driver"), _version(loaded, "nvrtc")
    if driver and nvrtc and driver.major == nvrtc.major and nvrtc > driver:
        message = f"The driver, for CUDA {driver}, cannot load the PTX of NVRTC {nvrtc}."
        found.append(Finding("ptx-too-new", message, "Compile to a cubin (-arch=sm_XX)."))
    if newer := [name for name, facts in loaded.items() if facts["newer_than_snapshots"]]:
        message = (
            f"Newer than this cudaffi, so their new functions are not offered: {', '.join(newer)}."
        )
        cure = "Upgrade cudaffi, or run `cudaffi snapshot` on the toolkit's include folder."
        found.append(Finding("newer-than-snapshots", message, cure))
    return found


def _loaded(libraries: dict[str, Facts]) -> dict[str, Facts]:
    return {name: facts for name, facts in libraries.items() if "failure" not in facts}


def _version(loaded: dict[str, Facts], name: str) -> Version | None:
    text = loaded.get(name, {}).get("version")
    return Version(text) if text else None


def _failures(libraries: dict[str, Facts]) -> Iterator[Finding]:
    for name, facts in libraries.items():
        failure, message = facts.get("failure"), facts.get("message", "")
        if failure == "crash":
            cure = f"Install it again, or set CUDAFFI_{name.upper()}_PATH to a sound copy."
            yield Finding("crash", f"Loading the {catalog(name).title} library {message}.", cure)
        elif failure == "absent" and name == "driver":
            yield _from_error("no-driver", message)
        elif failure in ("unusable", "setting"):
            yield _from_error(f"bad-{'library' if failure == 'unusable' else failure}", message)


def _from_error(identifier: str, message: str) -> Finding:
    """Our errors end with their cure: the last line of several, or else the last sentence."""
    if "\n" in message:
        problem, _, cure = message.rpartition("\n")
        return Finding(identifier, problem, cure)
    problem, _, cure = message.rpartition(". ")
    return Finding(identifier, f"{problem}.", cure)


def _start_failure(gpus: Facts) -> Iterator[Finding]:
    general = "See whether nvidia-smi works. If not, reboot or install NVIDIA's driver again."
    if gpus.get("failure") == "crash":
        yield Finding("crash", f"Starting the driver {gpus['message']}.", general)
    elif "failure" in gpus:
        # A CudaError's last line names the library, which the report does anyway.
        problem, *advice = gpus["message"].splitlines()
        kind = catalog("driver").advice.get(gpus["failure"], "start_failed")
        yield Finding(kind.replace("_", "-"), problem, " ".join(advice[:-1]) or general)


def _version_conflicts(loaded: dict[str, Facts]) -> Iterator[Finding]:
    driver = _version(loaded, "driver")
    too_new, extras = {}, set()
    for name in loaded:
        known, version = catalog(name), _version(loaded, name)
        if known.library["part_of"] != "toolkit":
            continue
        is_own = "releases" in known.library
        major = loaded[name]["cuda_major"] if version or is_own else None
        if driver and major and major > driver.major:
            too_new[f"{known.title} {'for CUDA ' * is_own}{version or major}"] = major
            extras.add(f'"{known.extra(driver.major)}"')
        peer = known.library.get("no_older_than", "")
        if version and (floor := _version(loaded, peer)) and version < floor:
            yield Finding(
                f"{name}-too-old",
                f"{known.title} {version} is older than {catalog(peer).title} {floor}, and cannot "
                "read its output.",
                f"Install {known.title} {floor} or later, or set CUDAFFI_{name.upper()}_PATH "
                "to it.",
            )
    if driver and too_new:
        yield Finding(
            "toolkit-too-new",
            f"The driver is for CUDA {driver}, which is too old for {', '.join(too_new)}.",
            f"Install a driver for CUDA {max(too_new.values())}, or the CUDA {driver.major} "
            f"toolkit through the extra {' and '.join(sorted(extras))} of cudaffi.",
        )


def _fallbacks(loaded: dict[str, Facts]) -> Iterator[Finding]:
    by_reason = defaultdict(list)
    for name, facts in loaded.items():
        # A user's snapshot is never compiled.
        if facts["fallback"] and not facts["user_snapshot"]:
            by_reason[facts["fallback"]].append(name)
    for reason, names in by_reason.items():
        yield Finding(
            "abi-fallback",
            f"Calls to {', '.join(names)} take the slower ABI mode: the compiled module {reason}.",
            "Install cudaffi again where there is a C compiler, with CUDAFFI_BUILD unset. If ABI "
            "mode is what you want, set CUDAFFI_MODE=abi.",
        )
