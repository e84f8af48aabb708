"""For any function: valid arguments, what must arrive in C, and what must come back."""

import ctypes
import random
import re
import struct

import numpy as np
import pytest

import cudaffi
from cudaffi._dispatch.catalog import LIBRARIES, catalog
from cudaffi._engine.calls.handle_state import state_of

from .standin import DEFAULT_COUNT

# For a test that takes seconds on each library. The README's command runs only the driver's.
SLOW_BUT_DRIVER = [pytest.param(n, marks=[pytest.mark.slow] * (n != "driver")) for n in LIBRARIES]
FORMATS = {
    "int8_t": "b", "uint8_t": "B", "int16_t": "h", "uint16_t": "H", "int32_t": "i", "uint32_t": "I",
    "int64_t": "q", "uint64_t": "Q", "address": "Q", "float": "f", "double": "d", "bool": "?",
    "flag": "I",
}  # fmt: skip
TEXT = "gérbe"
C_TEXT = ctypes.create_string_buffer(TEXT.encode())


def plans(library, version, bridged=False):
    """Each function's name and plan in a snapshot: those with a bridge, or those without."""
    known = catalog(library)
    for name in known.names():
        routes = known[name].get("routes", ())
        plan = next((plan for versions, plan in routes if version in versions), None)
        if plan and ("bridge" in plan) == bridged:
            yield name, plan


def covering_versions(library):
    """A few snapshots that between them have every plan that is ever a function's first choice."""
    known = catalog(library)
    if not known.library["version"]:
        return known.versions[-1:]
    chosen, seen = [], set()
    for version in [known.versions[-1], *known.versions]:
        declared = known.interface(version)["wrappers"]
        found = {
            (name, repr(plan["parameters"]))
            for name, plan in plans(library, version)
            if plan["symbol"] in declared
        }
        if found - seen:
            chosen.append(version)
            seen |= found
    return chosen


def comparable(value):
    if isinstance(value, list | tuple):
        return [comparable(item) for item in value]
    return type(value).__name__, bytes(value) if hasattr(value, "buffer") else value


class Case:
    def __init__(self, binding, library, name, plan):
        self.binding, self.catalog, self.name, self.plan = binding, catalog(library), name, plan
        self.random = random.Random(name)
        self.slots = {slot["name"]: slot for slot in plan["parameters"]}
        self.arguments, self.results = {}, []
        # By position: the bytes of the argument, and those that it points to before and after.
        self.values, self.pointees, self.followed, self.pokes = {}, {}, {}, {}
        self.alive = []
        lengths = " ".join(slot.get("length", "") for slot in plan["parameters"])
        self.lengths = set(re.findall(r"\w+", lengths))
        self.status = self.result()
        for position, slot in enumerate(plan["parameters"]):
            getattr(self, f"role_{slot['role']}")(position, slot)

    def script(self, standin):
        # Most cases share one handle value, so forget what earlier calls recorded about it.
        for facts in state_of(str(standin.path)).facts.values():
            facts.clear()
        standin.script(
            self.plan["symbol"],
            status=self.status,
            peek={i: len(content) for i, content in self.pointees.items()}
            | {i: 8 * len(f) for i, f in self.followed.items()},
            follow={i: len(items[0]) for i, items in self.followed.items()},
            poke=self.pokes,
        )

    def expected(self):
        result = self.results[0] if len(self.results) == 1 else self.results or None
        return self.values, self.pointees, self.followed, comparable(result)

    def observed(self, standin, result):
        return (
            {i: standin.value(i)[: len(content)] for i, content in self.values.items()},
            {i: standin.pointee(i) for i in self.pointees},
            {i: standin.followed(i) for i in self.followed},
            comparable(result),
        )

    def sample(self, name):
        """A value of a type, and its bytes."""
        if name == "text":
            return TEXT, struct.pack("Q", ctypes.addressof(C_TEXT))
        if name in ("float", "double", "bool", "flag"):
            value = self.random.randrange(-99, 99) / 4 if name in ("float", "double") else True
            return value, struct.pack(FORMATS[name], value)
        if name in FORMATS:
            content = self.random.randbytes(struct.calcsize(FORMATS[name]))
            return struct.unpack(FORMATS[name], content)[0], content
        cls = getattr(self.binding, name)
        if hasattr(cls, "__members__"):
            member = self.random.choice(list(cls))
            return member, struct.pack("I", member & 0xFFFFFFFF)
        if hasattr(cls, "__index__"):
            number = self.random.randrange(1, 1 << 64)
            return cls(number), struct.pack("Q", number)
        value = cls()
        value.buffer[:] = self.random.randbytes(len(value.buffer))
        return value, bytes(value)

    def samples(self, slot):
        length = slot["length"]
        if "noted" in length:
            count = 1
        elif "(" in length and "max" not in length:
            count = DEFAULT_COUNT
        else:
            sizes = {
                n: self.size(s)
                for n, s in self.slots.items()
                if s["role"] == "size" and not s.get("indirect")
            }
            count = eval(length, dict.fromkeys(self.lengths - {"max"}, DEFAULT_COUNT) | sizes)
        values, contents = zip(*(self.sample(slot["type"]) for _ in range(count)), strict=True)
        return list(values), b"".join(contents)

    def size(self, slot):
        names = {
            name: getattr(self.binding, name) for name in re.findall(r"NVML_\w+", slot["argument"])
        }
        return DEFAULT_COUNT if "(" in slot["argument"] else eval(slot["argument"], names)

    def attribute(self, selector):
        """The first attribute whose value is a scalar, and that value's type."""
        table = self.catalog.attributes[self.slots[selector]["type"]]
        return next(
            ((number, name) for number, name in table.items() if name in FORMATS),
            next(iter(table.items())),
        )

    def sizes_by(self, name):
        """Whether this parameter is the length of another, which is not a bare address."""
        return any(s.get("length") == name and s["role"] != "device" for s in self.slots.values())

    def selects(self, slot):
        return next(
            (
                s["role"]
                for s in self.slots.values()
                if s.get("argument") == slot["name"] and s["role"] in ("get", "set", "slots")
            ),
            None,
        )

    def give(self, slot, value):
        if slot.get("on_failure") != "only":
            self.results.append(value)

    def result(self):
        slot = self.plan["result"]
        if slot["role"] in ("check", "void"):
            return 0
        if slot["role"] in ("ready", "count"):
            self.results.append(True if slot["role"] == "ready" else 77)
            return 0 if slot["role"] == "ready" else 77
        value, content = self.sample(slot["type"])
        if len(content) > 8:
            value.buffer[8:] = bytes(len(content) - 8)
        self.results.append(value)
        return int.from_bytes(content[:8], "little", signed=True)

    def role_value(self, position, slot):
        value, content = self.sample(slot["type"])
        if slot["name"] in self.lengths and type(value) is int:
            value, content = DEFAULT_COUNT, DEFAULT_COUNT.to_bytes(len(content), "little")
        elif self.selects(slot):
            value = self.attribute(slot["name"])[0]
            content = struct.pack("I", value)
        self.arguments[slot["name"]], self.values[position] = value, content

    def role_text(self, position, slot):
        self.arguments[slot["name"]], self.pointees[position] = TEXT, C_TEXT.raw

    def role_read(self, position, slot):
        array = np.frombuffer(self.random.randbytes(64), np.uint8).copy()
        self.arguments[slot["name"]], self.values[position] = (
            array,
            struct.pack("Q", array.ctypes.data),
        )

    role_write = role_read

    def role_device(self, position, slot):
        # The address must be real: the stand-in writes through any pointer to an integer.
        self.alive.append(ctypes.create_string_buffer(64))
        address = ctypes.addressof(self.alive[-1])
        is_bare = slot["role"] == "device" and position % 2
        self.arguments[slot["name"]] = address if is_bare else cudaffi.driver.CUdeviceptr(address)
        self.values[position] = struct.pack("Q", address)

    def role_scalar(self, position, slot):
        """A scalar is passed on the host, since the stand-in reports the host pointer mode."""
        if "element" not in slot:
            return self.role_device(position, slot)
        number = self.sample("float")[0] + (0.5j if "complex" in slot["element"] else 0)
        self.arguments[slot["name"]] = number
        self.pointees[position] = np.array(number, slot["element"]).tobytes()
        return None

    def role_image(self, position, slot):
        self.arguments[slot["name"]], self.pointees[position] = (
            memoryview(b"code;more")[:5],
            b"code;\0",
        )

    def role_kernel_params(self, position, slot):
        values = (np.float64(1.5), ctypes.c_int64(-2), self.binding.CUdeviceptr(7))
        self.arguments[slot["name"]] = values
        self.followed[position] = [struct.pack("d", 1.5), struct.pack("q", -2), struct.pack("Q", 7)]

    def role_in(self, position, slot):
        if self.selects(slot) == "slots":
            value, content = [0] * DEFAULT_COUNT, bytes(4 * DEFAULT_COUNT)
        elif self.selects(slot):
            value = [self.attribute(slot["name"])[0]] * DEFAULT_COUNT
            content = struct.pack(f"{DEFAULT_COUNT}I", *value)
        else:
            value, content = self.samples(slot) if "length" in slot else self.sample(slot["type"])
        self.arguments[slot["name"]] = value
        if slot["type"] == "text":
            self.followed[position] = [C_TEXT.raw] * len(value)
        else:
            self.pointees[position] = content

    def role_inout(self, position, slot):
        self.role_in(position, slot)
        if slot["name"] in self.lengths:
            self.arguments[slot["name"]], self.pointees[position] = (
                DEFAULT_COUNT,
                struct.pack("I", DEFAULT_COUNT),
            )
            self.give(slot, DEFAULT_COUNT)
        elif "length" not in slot and not hasattr(self.arguments[slot["name"]], "buffer"):
            self.role_out(position, slot)

    def role_out(self, position, slot):
        value, self.pokes[position] = (
            self.samples(slot) if "length" in slot else self.sample(slot["type"])
        )
        self.give(slot, value)

    def role_str(self, position, slot):
        self.pokes[position] = b"ok\0"
        self.give(slot, "ok")

    def role_ptx(self, position, slot):
        self.pokes[position] = b"ok\0"
        self.give(slot, b"ok")

    def role_bytes(self, position, slot):
        self.pokes[position] = b"a\0b".ljust(
            int(slot["length"]) if slot["length"].isdecimal() else 0, b"\0"
        )
        self.give(slot, self.pokes[position])

    def role_struct(self, position, slot):
        value, self.pokes[position] = self.sample(slot["type"])
        self.give(slot, value)

    def role_borrowed(self, position, slot):
        value, content = self.samples(slot) if "type" in slot else (b"a\0b", b"a\0b")
        if "type" not in slot and slot["length"][0].isdecimal():
            value = content = self.random.randbytes(eval(slot["length"]))
        self.alive.append(ctypes.create_string_buffer(content))
        self.pokes[position] = struct.pack("Q", ctypes.addressof(self.alive[-1]))
        self.give(slot, value)

    def role_count(self, position, slot):
        has_log = any(
            s["role"] == "slots" and s["length"] == slot["name"] and "ibrary" not in s["name"]
            for s in self.slots.values()
        )
        added = 2 if has_log and self.plan.get("lifetime", ("",))[0] != "use" else 0
        self.values[position] = struct.pack(FORMATS[slot["type"]], DEFAULT_COUNT + added)

    def role_size(self, position, slot):
        if not slot.get("indirect"):
            self.values[position] = struct.pack(FORMATS[slot["type"]], self.size(slot))

    def role_length(self, position, slot):
        pass

    role_sizeof = role_length

    def role_get(self, position, slot):
        name = self.attribute(slot["argument"])[1]
        value, content = self.sample(name)
        if "length" in slot:
            self.give(slot, [type(value)()] * DEFAULT_COUNT)
        else:
            self.pokes[position] = content
            self.give(slot, value)

    def role_set(self, position, slot):
        self.arguments[slot["name"]], self.pointees[position] = self.sample(
            self.attribute(slot["argument"])[1]
        )

    def role_slots(self, position, slot):
        self.arguments[slot["name"]], self.pointees[position] = (
            [5, 6, 7],
            struct.pack("3Q", 5, 6, 7),
        )

    def role_callback(self, position, slot):
        self.arguments[slot["name"]], self.values[position] = 0xC0DE, struct.pack("Q", 0xC0DE)

    def role_userdata(self, position, slot):
        self.arguments[slot["name"]], self.values[position] = 0xDA7A, struct.pack("Q", 0xDA7A)
