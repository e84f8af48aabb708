"""Which CUDA versions a use needs, in code written for cudaffi or for cuda.bindings."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from ..._dispatch.catalog import LIBRARIES, catalog
from ..._dispatch.history import definition, lifetime
from .names import ASSIGNED, CALL, PROBE, Chain, without_assignments

if TYPE_CHECKING:
    from ..._codegen.schema import Entry


class Need(NamedTuple):
    library: str
    name: str
    since: int
    until: int | None = None


class _Module(NamedTuple):
    """`is_native` tells cudaffi's own calling convention from that of cuda.bindings."""

    library: str
    is_native: bool


_PEERS = (("cuda", "bindings"), ("cuda", "bindings", "_v2"), ("cudaffi", "compat"))
_MODULES: dict[Chain, _Module] = {
    **{("cudaffi", name): _Module(name, True) for name in LIBRARIES},
    **{("cudaffi", "load", CALL + name): _Module(name, True) for name in LIBRARIES},
    **{(*peer, name): _Module(name, False) for peer in _PEERS for name in LIBRARIES},
    # cuda-python's modules before 12.6.
    ("cuda", "cuda"): _Module("driver", False),
    ("cuda", "cudart"): _Module("runtime", False),
    ("cuda", "nvrtc"): _Module("nvrtc", False),
}


def needs(chain: Chain, arguments: tuple[int | str, ...]) -> Iterator[Need]:
    """What the last step of a chain needs. Each earlier step is a use of its own."""
    module, steps = _split(chain)
    if module is None or chain[-1] == ASSIGNED:
        return
    match steps:
        case [name] | ["lib", name]:
            if entry := _entry(module, name):
                yield _need(module, name, entry)
                if module.is_native and len(steps) == 1:
                    yield from _argument_needs(module.library, name, entry, arguments)
        case [name, part] | [name, "(", part]:
            entry = _entry(module, name)
            if entry and (since := _part_since(module, entry, part)):
                label = part if part in catalog(module.library) else f"{name}.{part}"
                yield Need(module.library, label, _dated(module.library, since))


def guarantee(chain: Chain) -> Need | None:
    """What a condition shows the machine to have."""
    module, steps = _split(chain)
    if module is None:
        return None
    match steps:
        case ["available", call] if call.startswith(CALL):
            name = call.removeprefix(CALL)
        # cudaffi has every name on every machine, so there `hasattr` shows nothing.
        case [*_, probe] if probe.startswith(PROBE) and chain[0] != "cudaffi":
            probed = (*chain[:-1], probe.removeprefix(PROBE))
            return next(needs(probed, ()), None)
        case _:
            return None
    entry = _entry(module, name)
    return _need(module, name, entry) if entry else None


def _split(chain: Chain) -> tuple[_Module | None, list[str]]:
    steps = without_assignments(chain)
    for length in (4, 3, 2):
        if steps[:length] in _MODULES:
            return _MODULES[steps[:length]], list(steps[length:])
    return None, []


def _c_name(module: _Module, name: str) -> str:
    if module.is_native or name in catalog(module.library):
        return name
    return _c_names(module.library).get(_letters(name), name)


@functools.cache
def _entry(module: _Module, name: str) -> Entry | None:
    try:
        return catalog(module.library)[_c_name(module, name)]
    except KeyError:
        return None


@functools.cache
def _c_names(library: str) -> dict[str, str]:
    """cuda.bindings calls nvJitLinkAddData `add_data`, and nvJitLinkInputType `InputType`."""
    prefix = re.compile(rf"^({library}|cuda|cu)_?|_t$", re.IGNORECASE)
    known = catalog(library)
    # Of the names that differ only in style, the oldest comes last and wins.
    names = sorted(known.names(), key=lambda name: -known[name]["since"])
    return {_letters(prefix.sub("", name)): name for name in names if prefix.match(name)}


def _letters(name: str) -> str:
    return name.replace("_", "").lower()


def _need(module: _Module, name: str, entry: Entry) -> Need:
    since, until = lifetime(catalog(module.library), entry)
    return Need(module.library, _c_name(module, name), _dated(module.library, since), until)


def _dated(library: str, since: int) -> int:
    known = catalog(library)
    is_undated = since == known.versions[0] and known.library.get("predates_snapshots")
    return catalog("driver").versions[0] if is_undated else since


def _part_since(module: _Module, entry: Entry, part: str) -> int | None:
    """The first version of a struct's field or an enum's member, if that is later than its own."""
    entry, first = definition(catalog(module.library), entry), entry["since"]
    parts = entry.get("fields") or {
        name: since for name, (_, since) in entry.get("members", {}).items()
    }
    since = parts.get(part)
    if since is None and not module.is_native and entry["kind"] == "enum":
        since = min((v for name, v in parts.items() if name.endswith(f"_{part}")), default=None)
    return since if since and since > first else None


def _argument_needs(
    library: str, name: str, entry: Entry, arguments: tuple[int | str, ...]
) -> Iterator[Need]:
    """A newer field that is set, or a value that the bridge to an older revision cannot pass."""
    for key in arguments:
        if entry["kind"] != "function":
            if isinstance(key, str) and (since := _part_since(_Module(library, True), entry, key)):
                yield Need(library, f"{name}.{key}", since)
            continue
        parameter = key if isinstance(key, str) else "".join(entry["inputs"][key : key + 1])
        since = min(
            versions[0]
            for versions, plan in entry["routes"]
            if plan.get("bridge") != "by_name"
            or any(slot["name"] == parameter for slot in plan["parameters"])
        )
        if parameter in entry["inputs"] and since > entry["since"]:
            yield Need(library, f"{name} with a value for '{parameter}'", since)
