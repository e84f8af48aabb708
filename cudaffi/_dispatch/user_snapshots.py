"""The snapshots that `cudaffi snapshot` keeps in the user's data folder."""

from __future__ import annotations

import os

from .._system import system
from ..errors import ConfigurationError
from . import folders, numbering

_FOLDER = "snapshots"


def find(library: str, shipped: str) -> tuple[dict[int, str], list[str]]:
    """The files for the versions that the folder `shipped` lacks, and why others are refused."""
    root = folders.data_root()
    files: dict[int, str] = {}
    refusals: list[str] = []
    if root is None:
        return files, refusals
    try:
        minors = sorted(os.listdir(os.path.join(root, _FOLDER)))
    except OSError:
        return files, refusals
    for minor in minors:
        version = numbering.parse(minor)
        paths = folders.lineage(root, _FOLDER, minor, f"{library}.h")
        if (
            version is None
            or numbering.text(version) != minor
            or not os.path.isfile(paths[-1])
            or os.path.exists(os.path.join(shipped, minor, f"{library}.h"))
        ):
            continue
        if exposed := [path for path in paths if not folders.is_private(path)]:
            refusals.append(f"{paths[-1]} is not trusted: other users can change {exposed[0]}")
        else:
            files[version] = paths[-1]
    return files, refusals


def make_folder(version: int) -> str:
    root = folders.data_root()
    folder = root and folders.make_private(root, _FOLDER, numbering.text(version))
    if not folder:
        raise ConfigurationError(
            f"Snapshots need a folder that only you can change, and {root or 'your home'} is not "
            f"one. Take others' write permission away ({system.MAKE_PRIVATE}), or set "
            "CUDAFFI_DATA_DIR."
        )
    return folder
