"""A library file, matched with its snapshot."""

from __future__ import annotations

import os
import sys

from ..errors import SymbolUnavailableError
from . import numbering
from .modules import SnapshotModule

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .._codegen.schema import Plan
    from .catalog import Catalog
    from .dl import SharedObject
    from .settings import Settings


class Loaded:
    """`version` is what the library acts as, and `true_version` what it is."""

    def __init__(
        self,
        catalog: Catalog,
        settings: Settings,
        file: SharedObject,
        source: str,
        version: int | None,
    ) -> None:
        self.catalog = catalog
        self.file = file
        self.source = source
        self.process = os.getpid()
        self.true_version = self.version = version
        limit = settings.cuda()
        if version and limit and catalog.library.get("backward_compatible"):
            self.version = min(version, limit)
        self.snapshot = catalog.snapshot_for(self.version)
        self.is_newer_than_snapshots = (self.version or 0) > catalog.versions[-1]
        self.per_thread_stream = settings.per_thread_stream()
        self.module = SnapshotModule(catalog, self.snapshot, settings.mode())

    def address(self, plan: Plan) -> int:
        """Zero if the library lacks the plan's symbol."""
        symbol = plan["symbol"]
        return self.file.address(
            plan.get("per_thread", symbol) if self.per_thread_stream else symbol
        )

    def exported_names(self) -> dict[str, str]:
        """For each function that the snapshot declares, the symbol to look for."""
        interface = self.catalog.interface(self.snapshot)
        twins = interface["per_thread"] if self.per_thread_stream else {}
        return {symbol: twins.get(symbol, symbol) for symbol in interface["wrappers"]}

    def describe(self) -> str:
        text = f"{self.catalog.title} at {self.file.path}"
        if self.version is None or self.true_version is None:
            return text
        text += f" is for CUDA {numbering.text(self.true_version)}"
        if self.version != self.true_version:
            text += f", acting as {numbering.text(self.version)}"
        return text

    def unavailable(
        self, symbol: str, since: int, until: int | None = None, what: str = ""
    ) -> SymbolUnavailableError:
        """The error for a name that only snapshots `since` to `until` have."""
        what, first = what or symbol, numbering.text(since)
        if until is not None and self.snapshot > until:
            problem = (
                f"{what} was removed after CUDA {numbering.text(until)}, and the {self.describe()}."
            )
            cure = "Use what replaces it"
        elif self.version is not None and self.version < since:
            problem, cure = (
                f"{what} needs CUDA {first}, but the {self.describe()}.",
                self.upgrade_advice(since),
            )
        elif symbol in self.catalog.library.get("optional_symbols", ()):
            problem = f"{what} exists only on some platforms, and not here: the {self.describe()}."
            cure = "Do without it"
        else:
            problem = f"{what} came with CUDA {first}, but is not exported: the {self.describe()}."
            cure = "Use a newer library, or run without any profiler or shim that replaces it"
        # A finaliser at exit cannot import the class of the versions.
        public = (lambda _: None) if sys.is_finalizing() else numbering.public
        return SymbolUnavailableError(
            f"{problem} {cure}, or ask cudaffi.{self.catalog.name}.available() first.",
            symbol=symbol,
            since=public(since),
            found=None if self.version is None else public(self.version),
        )

    def upgrade_advice(self, needed: int) -> str:
        if self.true_version is not None and self.true_version >= needed:
            return "Raise or unset CUDAFFI_CUDA (or cuda=)"
        what = (
            "an NVIDIA driver"
            if self.catalog.library["part_of"] == "driver"
            else self.catalog.title
        )
        return f"Install {what} for CUDA {numbering.text(needed)} or later"
