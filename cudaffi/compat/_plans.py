"""A native plan, restated in cuda.bindings' convention.

That convention is C's, less its output pointers. So restating mostly undoes a rule: what the
native bindings count, size or allocate by themselves becomes a parameter again.
"""

from __future__ import annotations

from ._codecs import OPTION_VALUE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .._codegen.schema import Entry, Plan, Slot
    from .._dispatch.catalog import Catalog

_RETURNED = {"out", "padded", "borrowed", "get", "sized_get"}
# These remain only where the caller neither passes nor gets the parameter.
_UNSEEN = {"sizeof", "size", "str"}
# Lists that CUDA fills, but that the caller allocates.
_CALLER_ALLOCATED = {"location_out"}


def restate_function(catalog: Catalog, name: str) -> Entry:
    entry = catalog[name]
    routes = entry["routes"] + _routes_of_successor(catalog, name, entry)
    # One symbol can have several plans. The newest goes first, and gives the signature.
    revisions = [route for route in routes if route[1]["symbol"] == routes[0][1]["symbol"]]
    newest = max(revisions, key=lambda route: ("bridge" not in route[1], route[0][-1]))
    routes.sort(key=lambda route: route is not newest)
    # An older revision's report of where it failed has no place in the newest one's result.
    reported = {slot["name"] for slot in routes[0][1]["parameters"]}
    entry["routes"] = [(versions, _restate(catalog, plan, reported)) for versions, plan in routes]
    model = entry["routes"][0][1]
    entry["inputs"] = [slot["name"] for slot in inputs_of(model)]
    entry["outputs"] = [slot["name"] for slot in _outputs_of(catalog, model)]
    return entry


def inputs_of(plan: Plan) -> list[Slot]:
    return [slot for slot in plan["parameters"] if slot["role"] not in _RETURNED | _UNSEEN]


def is_zero_by_default(slot: Slot) -> bool:
    """The size of a size-then-fill pair, which the first of the two calls leaves out."""
    return slot["role"] == "inout" and slot.get("argument") == "0"


def restate_type(slot: Slot) -> Slot:
    """Typedefs have classes of their own, and a `void *` is never a CUdeviceptr."""
    if slot["role"] == "callback":
        return {**slot, "role": "value", "type": slot.get("declared", "address")}
    if slot["role"] == "value" and slot.get("declared") == "address":
        return {**slot, "role": "read", "type": "address"}
    if "type" in slot and "declared" in slot:
        return {**slot, "type": slot["declared"]}
    return slot.copy()


def _routes_of_successor(
    catalog: Catalog, name: str, entry: Entry
) -> list[tuple[tuple[int, ...], Plan]]:
    """The runtime dropped its `_vN` symbols at 13.0, where their plain names took over."""
    plain, _, revision = name.rpartition("_v")
    if not (revision.isdecimal() and plain in catalog):
        return []
    successor = catalog[plain]
    if successor["prototype"].partition("(")[2] != entry["prototype"].partition("(")[2]:
        return []
    last = max(versions[-1] for versions, _ in entry["routes"])
    return [
        (later, plan)
        for versions, plan in successor["routes"]
        if "bridge" not in plan and (later := tuple(v for v in versions if v > last))
    ]


def _outputs_of(catalog: Catalog, plan: Plan) -> list[Slot]:
    def is_returned(slot: Slot) -> bool:
        if slot["role"] == "inout":
            return "length" not in slot and not is_struct(catalog, slot)
        return slot["role"] in _RETURNED

    result = [plan["result"]] if plan["result"]["role"] == "value" else []
    return result + [slot for slot in plan["parameters"] if is_returned(slot)]


def _restate(catalog: Catalog, native: Plan, reported: set[str]) -> Plan:
    plan = native.copy()
    plan.pop("log", None)
    plan.pop("cleanup", None)
    if plan["result"]["role"] != "value":
        plan["result"] = {"name": "result", "role": "check"}
    slots = {slot["name"]: slot for slot in native["parameters"]}
    unreported = [
        s for s in slots.values() if s.get("on_failure") == "only" and s["name"] not in reported
    ]
    hidden = {name for slot in unreported for name in (slot["name"], slot.get("length"))}
    restate = _restate_for_connection if _takes_a_connection(slots) else _restate_slot
    plan["parameters"] = [
        slot if name in hidden else restate(slot, slots) for name, slot in slots.items()
    ]
    for slot in plan["parameters"]:
        if slot["name"] not in hidden:
            slot.pop("on_failure", None)
        if slot["role"] in ("in", "inout") and "length" not in slot and is_struct(catalog, slot):
            slot["optional"] = True
    return plan


def _restate_slot(native: Slot, slots: dict[str, Slot]) -> Slot:
    slot = restate_type(native)
    match slot["role"]:
        case "count":
            slot["role"] = "value"
        case "size":
            slot["role"] = "inout" if slot.get("indirect") else "value"
        case "length":
            slot["role"] = "out"
        case "userdata":
            slot["role"] = "read"
        case "write":
            slot["role"] = "overwrite"
        case "kernel_params":
            slot["role"] = "typed_params"
        case "slots":
            return {**slot, "role": "in", "type": OPTION_VALUE, "optional": True}
        case "str" | "bytes" | "ptx":
            size = slots.get(slot["length"])
            is_known = slot["length"].isdecimal() or (size and not size.get("indirect"))
            slot["role"] = "padded" if is_known else "result_buffer"
        case "out" if slot["name"] in _CALLER_ALLOCATED:
            slot["role"] = "inout"
        case "borrowed" if "type" not in slot:
            return {"name": slot["name"], "role": "out", "type": "address"}
        case "sizeof" if _caller_gives(slot, slots):
            value = slots[slot["argument"]]
            if "length" in value:
                return {**slot, "role": "in", "length": value["length"]}
            slot["role"] = "value"
        case "get" if any(
            s["role"] == "sizeof" and _caller_gives(s, slots) for s in slots.values()
        ):
            slot["role"] = "sized_get"
    return slot


def _takes_a_connection(slots: dict[str, Slot]) -> bool:
    return "conn" in slots and slots["conn"]["role"] == "in"


def _restate_for_connection(native: Slot, slots: dict[str, Slot]) -> Slot:
    """The functions of an EGL stream take every pointer as C does, their outputs too."""
    slot = _restate_slot(native, slots)
    if slot["name"] == "eglframe":
        return {**slot, "role": "inout"} if slot["role"] == "out" else slot
    if slot["role"] == "out":
        return {**slot, "role": "cell", "argument": "filled"}
    return {**slot, "role": "cell"} if slot["role"] == "in" else slot


def _caller_gives(size: Slot, slots: dict[str, Slot]) -> bool:
    """One size behind a pointer is CUDA's to change, and stays hidden."""
    return not size.get("indirect") or "length" in slots[size["argument"]]


def is_struct(catalog: Catalog, slot: Slot) -> bool:
    return slot["type"] in catalog and catalog[slot["type"]]["kind"] == "struct"
