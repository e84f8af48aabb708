"""Questions about a name across all CUDA versions. They need no CUDA."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .._codegen.schema import Entry
    from .catalog import Catalog


def definition(catalog: Catalog, entry: Entry) -> Entry:
    """The entry that an alias, or a type of another library, stands for."""
    while entry["kind"] in ("alias", "shared"):
        catalog = catalog.sibling(entry["library"]) if "library" in entry else catalog
        entry = catalog[entry["type"]]
    return entry


def lifetime(catalog: Catalog, entry: Entry) -> tuple[int, int | None]:
    """The first version that has a name, and the last if it was removed."""
    since = entry["since"]
    if entry["kind"] == "alias":
        entry = catalog[entry["type"]]
    spans = [versions for versions, _ in entry.get("routes") or entry.get("layouts") or ()]
    last = max((versions[-1] for versions in spans), default=catalog.versions[-1])
    return since, last if last < catalog.versions[-1] else None


def close_names(name: str, catalogs: Iterable[Catalog]) -> list[str]:
    """What a mistyped name may mean, best first."""
    known = {known.lower(): known for catalog in catalogs for known in catalog.names()}
    return [known[match] for match in difflib.get_close_matches(name.lower(), known, cutoff=0.75)]
