"""The types of the driver and the runtime that a prototype may use without declaring them."""

from __future__ import annotations

import functools
from typing import NamedTuple

from .._codegen.schema import Entry
from .._dispatch.catalog import catalog
from .._dispatch.history import definition

# The catalogs call these `int`, and do not keep their widths.
_INTEGERS = {"CUdevice": "int", "cuuint32_t": "uint32_t", "cuuint64_t": "uint64_t"}


class SharedType(NamedTuple):
    library: str
    definition: Entry


@functools.cache
def shared_types() -> dict[str, SharedType]:
    """The handles and enums. Structs are left out, because their layouts depend on the version."""
    types = {
        name: SharedType(known.name, definition(known, known[name]))
        for known in (catalog("runtime"), catalog("driver"))
        for name in known.names()
    }
    return {name: t for name, t in types.items() if t.definition["kind"] in ("handle", "enum")}


def stand_ins() -> dict[str, str]:
    """For each known type, the integer type that C passes it as."""
    return _INTEGERS | {name: _integer(t.definition) for name, t in shared_types().items()}


def _integer(entry: Entry) -> str:
    if entry["kind"] == "handle":
        return "uint64_t"
    return "int32_t" if entry["signed"] else "uint32_t"
