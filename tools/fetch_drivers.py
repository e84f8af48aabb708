"""Unpacks real NVIDIA driver libraries into a folder, for tests. They load without a GPU.

Nothing is installed. conda-forge's need micromamba, mamba or conda, and Debian's need apt.
"""

from __future__ import annotations

import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path


def from_conda(release: str, scratch: Path) -> bool:
    conda = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
    if conda:
        options = [
            "--quiet",
            "--yes",
            "--no-deps",
            "--override-channels",
            "--channel",
            "conda-forge",
        ]
        run(
            conda, "create", *options, "--prefix", scratch / "prefix", f"cuda-compat-impl={release}"
        )
    return conda is not None


def from_debian(suite: str, package: str, scratch: Path) -> bool:
    mirror = debian_mirror()
    if mirror:
        (scratch / "lists" / "partial").mkdir(parents=True)
        keyring = "/usr/share/keyrings/debian-archive-keyring.gpg"
        (scratch / "sources.list").write_text(
            f"deb [arch=amd64 signed-by={keyring}] {mirror} {suite} non-free\n"
        )
        private = {
            "Etc::SourceList": "sources.list",
            "Etc::SourceParts": "lists/partial",
            "State::Lists": "lists",
            "Cache": ".",
        }
        options = [
            "-qq",
            "-oAPT::Sandbox::User=root",
            *(f"-oDir::{key}={scratch / path}" for key, path in private.items()),
        ]
        run("apt-get", *options, "update")
        run("apt-get", *options, "download", package, cwd=scratch)
        run("dpkg-deb", "--extract", next(scratch.glob("*.deb")), scratch / "prefix")
    return mirror is not None


def debian_mirror() -> str | None:
    """The mirror that this machine already uses."""
    sources = "\n".join(
        file.read_text()
        for file in Path("/etc/apt").glob("**/*")
        if file.suffix in (".list", ".sources")
    )
    match = re.search(r"(?m)^[^#\n]*?(\w+://\S+/debian)/?(\s|$)", sources)
    return match[1] if match else None


def run(*command: str | Path, cwd: Path | None = None) -> None:
    subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.DEVNULL)


DRIVERS: dict[str, Callable[[Path], bool]] = {
    "11.4": partial(from_debian, "bookworm", "libnvidia-tesla-470-cuda1"),
    "12.0": partial(from_debian, "bookworm", "libnvidia-tesla-cuda1=525.*"),
    "12.4": partial(from_debian, "trixie", "libcuda1"),
    "12.9": partial(from_conda, "575.57.08"),
    "13.2": partial(from_conda, "595.45.04"),
}


def main(folder: Path) -> None:
    for version, fetch in DRIVERS.items():
        target = folder / version / "libcuda.so.1"
        if target.exists():
            continue
        with tempfile.TemporaryDirectory() as scratch:
            if not fetch(Path(scratch)):
                print(f"The {version} driver is left out: this machine lacks its package manager.")
                continue
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(
                next(Path(scratch, "prefix").rglob("libcuda.so.*.*")), target.with_suffix(".part")
            )
            target.with_suffix(".part").rename(target)
        print(f"Unpacked the {version} driver.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
