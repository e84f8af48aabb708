"""What `importlib.metadata` says about cuda-bindings while compat stands in for it."""

from __future__ import annotations

import os
import re
import sys
from importlib.metadata import Distribution, DistributionFinder, MetadataPathFinder
from pathlib import Path

from ._install import VERSION

_NAMES = ("cuda-bindings", "cuda-python")


class _StandIn(Distribution):
    """Only the version is ours. Files are those of the installed package, if there is one."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._real = _installed(name)

    def read_text(self, filename: str) -> str | None:
        if filename == "METADATA":
            return f"Metadata-Version: 2.1\nName: {self._name}\nVersion: {VERSION}\n"
        return self._real.read_text(filename) if self._real else None

    def locate_file(self, path: str | os.PathLike[str]) -> Path:
        return Path(str(self._real.locate_file(path)) if self._real else path)


def distributions(context: DistributionFinder.Context) -> list[Distribution]:
    name = re.sub(r"[-_.]+", "-", context.name or "").lower()
    return [_StandIn(name)] if name in _NAMES and context.path == sys.path else []


def installed_version() -> str | None:
    real = _installed(_NAMES[0])
    return real.version if real else None


def _installed(name: str) -> Distribution | None:
    found = MetadataPathFinder.find_distributions(DistributionFinder.Context(name=name))
    return next(iter(found), None)
