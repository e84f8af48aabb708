"""Calls cuda.bindings and compat alike against a recording stand-in, and prints where they differ.

It is a program of its own because it rewires cuda.bindings, whose runtime is linked statically and
would never load a stand-in. The Python layer of that package reaches C through a table of capsules
in its public Cython layer; pointing those at the stand-in leaves all its conversions as they are.
"""

import contextlib
import ctypes
import importlib
import inspect
import json
import random
import re
import struct
import sys

from compat.likeness import alike, content, is_struct
from support.cases import C_TEXT, FORMATS
from support.standin import DEFAULT_COUNT, StandIn

from cudaffi._engine.calls.function import find_plan
from cudaffi._engine.values.enums import print_names
from cudaffi.compat import _install
from cudaffi.compat._plans import inputs_of, restate_function
from cudaffi.compat._scope import compat_scope

# One for every call, so that both sides pass the same address.
BUFFER = bytearray(256)
BUFFER_FOR_VIEWS = ctypes.create_string_buffer(1 << 16)
RESERVED = re.compile(r"(?i)_*(reserved|pad|unused|internal_padding|oversize)")
SAMPLE_ADDRESS = 0xADD0
TYPED_BY_ATTRIBUTE = "get", "sized_get", "set"


def import_rewired_peer(library, path, symbols):
    set_pointer = ctypes.pythonapi.PyCapsule_SetPointer
    set_pointer.argtypes = ctypes.py_object, ctypes.c_void_p
    shared = ctypes.CDLL(path)
    for name, capsule in importlib.import_module(f"cuda.bindings.cy{library}").__pyx_capi__.items():
        if function := getattr(shared, symbols.get(name, name), None):
            set_pointer(capsule, ctypes.cast(function, ctypes.c_void_p))
    return importlib.import_module(f"cuda.bindings.{library}")


class Samples:
    """The same values for either module, each built from that module's own classes."""

    def __init__(self, world, module, seed):
        self.world, self.module, self.random = world, module, random.Random(seed)

    def make(self, name):
        """A value of a type, and its bytes."""
        if name == "text":
            return C_TEXT.value, struct.pack("Q", ctypes.addressof(C_TEXT))
        if name in ("float", "double", "bool", "flag"):
            value = self.random.randrange(99) / 4 if name in ("float", "double") else True
            return value, struct.pack(FORMATS[name], value)
        if name in FORMATS or name == "option_value":
            form = FORMATS.get(name, "I")
            value = self.random.randrange(1 << 8 * struct.calcsize(form) - 1)
            return value, struct.pack(FORMATS.get(name, "Q"), value)
        ours = getattr(self.world.ours, name)
        cls = getattr(self.module, name, None) or getattr(self.world.driver_of(self.module), name)
        if hasattr(cls, "__members__"):
            theirs = getattr(self.world.peer, name).__members__
            member = cls.__members__[
                self.random.choice(sorted(n for n in theirs if theirs[n] == ours[n]))
            ]
            return member, struct.pack("I", member & 0xFFFFFFFF)
        size = self.world.ours.sizeof(ours)
        if hasattr(cls, "__int__"):
            number = self.random.randrange(1, 1 << 8 * size - 1)
            return cls(number), number.to_bytes(size, "little")
        try:
            value = cls()
        except TypeError:
            value = self.world.fresh(self.module, name, ())
        ctypes.memmove(value.getPtr(), self.random.randbytes(size), size)
        return value, content(value, size)

    def many(self, name, count):
        values, contents = zip(*(self.make(name) for _ in range(count)), strict=True)
        return list(values), b"".join(contents)


class Case:
    """Arguments for one side of one call, and what the stand-in is to read and write, by name."""

    def __init__(self, world, module, name, plan, attribute):
        self.world, self.module, self.attribute = world, module, attribute
        self.samples = Samples(world, module, name)
        self.slots = {slot["name"]: slot for slot in plan["parameters"]}
        parameters = inspect.signature(getattr(world.peer, name)).parameters
        names = [slot["name"] for slot in inputs_of(plan)]
        self.theirs = dict(zip(names, parameters.values(), strict=True))
        # Where cuda.bindings takes one item for an array, so do we, and the count is 1.
        self.lone = {
            n
            for n, p in self.theirs.items()
            if "length" in self.slots[n]
            and self.slots[n]["role"] in ("in", "inout")
            and "list" not in str(p.annotation)
        }
        self.items = 1 if self.lone else DEFAULT_COUNT
        self.lengths = set(
            re.findall(r"\w+", " ".join(s.get("length", "") for s in self.slots.values()))
        )
        self.callback = None
        self.arguments, self.values, self.peeks, self.follows, self.pokes = [], {}, {}, {}, {}
        for slot in self.slots.values():
            getattr(self, f"role_{slot['role']}")(slot["name"], slot)

    def run(self, function, plan, status, by_keyword):
        """The result, and what arrived in C."""
        fake, at = self.world.fake, {slot["name"]: i for i, slot in enumerate(plan["parameters"])}

        def placed(table):
            return {at[name]: value for name, value in table.items() if name in at}

        fake.script(
            plan["symbol"],
            status,
            peek=placed(self.peeks),
            follow=placed(self.follows),
            poke=placed(self.pokes),
        )
        keywords = {p.name: v for p, v in zip(self.theirs.values(), self.arguments, strict=True)}
        result = function(**keywords) if by_keyword else function(*self.arguments)
        assert plan["symbol"] in fake.trace
        arrived = {n: fake.value(at[n])[:size] for n, size in self.values.items() if n in at}
        for name in self.peeks.keys() & at.keys():
            arrived[name] = (fake.followed if name in self.follows else fake.pointee)(at[name])
        if (
            self.module is self.world.peer
            and self.callback
            and arrived[self.callback[0]] != self.callback[1]
        ):
            # cuda.bindings wraps the caller's callback in a C function of its own.
            arrived |= {
                self.callback[0]: self.callback[1],
                "userData": struct.pack("Q", SAMPLE_ADDRESS),
            }
        return result, arrived

    def type_of(self, name):
        """A parameter's type, by the alias that the header uses, which cuda.bindings demands."""
        hint = re.findall(r"\w+", str(getattr(self.theirs.get(name), "annotation", "")))
        return next((n for n in hint if n in self.world.catalog), self.slots[name]["type"])

    def count(self, slot):
        is_call = "(" in slot["length"]
        return (
            self.items if is_call else eval(slot["length"], dict.fromkeys(self.lengths, self.items))
        )

    def selected_type(self, slot):
        return self.world.catalog.attributes[self.slots[slot["argument"]]["type"]][self.attribute]

    def is_selector(self, name):
        return self.attribute is not None and any(
            s.get("argument") == name and s["role"] in TYPED_BY_ATTRIBUTE
            for s in self.slots.values()
        )

    def selector(self, name):
        return getattr(self.module, self.type_of(name))(self.attribute)

    def role_value(self, name, slot):
        value, data = self.samples.make(self.type_of(name))
        if name in self.lengths or ("argument" in slot and "callback" not in slot):
            value = self.items if name in self.lengths else 4 * self.items
        self.arguments.append(self.selector(name) if self.is_selector(name) else value)
        self.values[name] = len(data)
        if "callback" in slot:
            self.callback = name, data

    def role_text(self, name, _slot):
        self.arguments.append(C_TEXT.value)
        self.peeks[name] = len(C_TEXT)

    role_image = role_text

    def role_read(self, name, slot):
        self.arguments.append(
            BUFFER if slot["role"] != "read" or "length" in slot else SAMPLE_ADDRESS
        )
        self.values[name] = 8

    role_overwrite = role_result_buffer = role_read

    def role_typed_params(self, name, _slot):
        values = 1.5, -2, 3, self.module.CUdeviceptr(7)
        self.arguments.append((values, (ctypes.c_double, ctypes.c_int64, ctypes.c_void_p, None)))
        self.peeks[name], self.follows[name] = 8 * len(values), 8

    def role_in(self, name, slot):
        if "length" not in slot:
            value, data = self.samples.make(self.type_of(name))
        elif self.is_selector(name) or ("argument" in slot and slot["type"] != "option_value"):
            item = self.selector(name) if self.is_selector(name) else 4 * self.items
            value, data = [item] * self.items, self.samples.many(slot["type"], self.items)[1]
        else:
            value, data = self.samples.many(self.type_of(name), self.count(slot))
        if any(
            s.get("argument") == name and s.get("type") == "option_value"
            for s in self.slots.values()
        ):
            value = [type(value[0])(1 if name == "libraryOptions" else 0)] * self.items
        if slot["type"] == "text":
            self.follows[name] = len(C_TEXT)
        value = value[0] if name in self.lone else value
        self.arguments.append(self.items if name in self.lengths else value)
        self.peeks[name] = len(data)

    def role_cell(self, name, slot):
        self.role_in(name, slot)
        if slot.get("argument") == "filled":
            self.role_out(name, slot)

    def role_inout(self, name, slot):
        self.role_in(name, slot)
        if name not in self.lengths:
            self.role_out(name, slot)

    def role_out(self, name, slot):
        if name not in self.lengths:
            self.pokes[name] = self.samples.many(
                slot["type"], self.count(slot) if "length" in slot else 1
            )[1]

    def role_padded(self, name, _slot):
        self.pokes[name] = b"a\0"

    def role_borrowed(self, name, slot):
        data = self.samples.many(slot["type"], self.items)[1]
        self.world.alive.append(ctypes.create_string_buffer(data))
        self.pokes[name] = struct.pack("Q", ctypes.addressof(self.world.alive[-1]))

    def role_sizeof(self, name, slot):
        pass

    def role_get(self, name, slot):
        kind = self.selected_type(slot)
        if "length" not in slot:
            special = {"path": b"a/b\0", "devices": struct.pack("3i", 1, 0, -2)}
            self.pokes[name] = special.get(kind) or self.samples.make(kind)[1]

    role_sized_get = role_get

    def role_set(self, name, slot):
        kind = self.selected_type(slot)
        if kind == "path":
            return self.role_text(name, slot)
        value, data = self.samples.make(kind)
        if is_struct(value) and name == "handle":
            self.world.alive.append(value)
            value = value.getPtr()
        elif kind == "uint64_t" and self.slots[slot["argument"]]["type"] != "CUpointer_attribute":
            value = self.world.driver_of(self.module).cuuint64_t(value)
        self.arguments.append(value)
        self.peeks[name] = len(data)
        return None


class World:
    def __init__(self, library, path, version):
        self.scope, self.version, self.alive = compat_scope(library), version, []
        self.catalog, self.fake = self.scope.catalog, StandIn(library, path)
        self.symbols = self.catalog.interface(self.catalog.snapshot_for(version))["symbols"]
        self.peer = import_rewired_peer(library, path, self.symbols)
        self.ours = importlib.import_module(f"cudaffi.compat.{library}")
        self.differences, self.compared = {}, []

    def driver_of(self, module):
        return importlib.import_module(f"{module.__name__.rpartition('.')[0]}.driver")

    def shared(self, kind):
        return [n for n in dir(self.peer) if n in self.catalog and self.catalog[n]["kind"] == kind]

    def attempt(self, name, compare, *arguments):
        try:
            compare(*arguments)
        except Exception as error:
            self.differences[name] = f"{type(error).__name__}: {error}"[:300]
        self.compared.append(name)

    def compare_functions(self):
        for name in self.shared("function"):
            entry = restate_function(self.catalog, name)
            symbol = self.symbols.get(name, name)
            theirs = next(
                p for v, p in entry["routes"] if self.version in v and p["symbol"] == symbol
            )
            ours = find_plan(entry, self.scope.loader.load())
            for label, attribute in self.attributes(theirs).items():
                self.attempt(name + label, self.compare_calls, name, theirs, ours, attribute)

    def attributes(self, plan):
        slots = {slot["name"]: slot for slot in plan["parameters"]}
        typed = [slot for slot in slots.values() if slot["role"] in TYPED_BY_ATTRIBUTE]
        if not typed:
            return {"": None}
        enum = slots[typed[0]["argument"]]["type"]
        members = [m for m in getattr(self.peer, enum) if m in self.catalog.attributes[enum]]
        return {f" {member.name}": int(member) for member in members}

    def compare_calls(self, name, their_plan, our_plan, attribute):
        # Our first call binds the function, and the later ones may take the C engine.
        can_fail = their_plan["result"]["role"] == "check"
        status = (
            0 if can_fail else ctypes.addressof(C_TEXT) * (their_plan["result"]["type"] == "text")
        )
        for code, by_keyword in [
            (status, False),
            (status, False),
            (status, True),
            (status or can_fail, False),
        ]:
            sides = []
            for module, plan in (self.peer, their_plan), (self.ours, our_plan):
                case = Case(self, module, name, their_plan, attribute)
                result, arrived = case.run(getattr(module, name), plan, code, by_keyword)
                changed = [
                    a
                    for n, a in zip(case.theirs, case.arguments, strict=True)
                    if is_struct(a)
                    or (isinstance(a, list) and is_struct(a[0]))
                    or case.slots[n]["role"] == "cell"
                ]
                sides.append((result, changed, arrived))
            theirs, ours = sides
            assert alike(theirs[0], ours[0]), f"{theirs[0]} and {ours[0]}"
            assert alike(theirs[1], ours[1]), "the structs that were passed differ afterwards"
            # A later revision of the function may have other parameters.
            expected = {
                n: v for n, v in theirs[2].items() if n in ours[2] or their_plan == our_plan
            }
            assert ours[2] == expected, f"{expected} and {ours[2]}"

    def compare_structs(self):
        for name in self.shared("struct") + self.shared("alias"):
            ours = getattr(self.ours, name)
            if hasattr(ours, "_entry"):
                self.attempt(f"dir({name})", self.compare_names, name)
                self.attempt(name, self.compare_blank, name)
                if ours._name == name:
                    self.compare_fields(name, ())

    def fresh(self, module, name, path):
        """A struct over memory of our own, as cuda.bindings builds its inner ones."""
        self.alive.append(ctypes.create_string_buffer(self.ours.sizeof(getattr(self.ours, name))))
        value = getattr(module, name)(ctypes.addressof(self.alive[-1]))
        self.alive.append(value)
        for field in path:
            value = getattr(value, field)
        return value

    def compare_names(self, name):
        """Compares `dir` of the unused class, and then of an instance from each constructor."""
        classes = [getattr(module, name) for module in (self.peer, self.ours)]
        known = {*classes[1]._entry["fields"], "no_such_field"}
        pairs = [classes, [self.fresh(module, name, ()) for module in (self.peer, self.ours)]]
        address = ctypes.addressof(BUFFER_FOR_VIEWS)
        for arguments, keywords in [((), {}), ((0,), {}), ((), {"_ptr": address})]:
            ours = classes[1](*arguments, **keywords)
            with contextlib.suppress(TypeError):  # cuda.bindings has some only as members.
                pairs.append([classes[0](*arguments, **keywords), ours])
                assert {value.getPtr() == address for value in pairs[-1]} == {bool(keywords)}
        for theirs, ours in pairs:
            listed = [{n for n in dir(value) if n[0] != "_"} for value in (theirs, ours)]
            # cuda.bindings leaves out what NVIDIA reserves, even the bytes of an IPC handle.
            hidden = {n for n in known - listed[0] if RESERVED.match(n)}
            hidden |= {"set_dsts_srcs"} - listed[0]  # Only the driver's struct has it there.
            assert listed[0] == listed[1] - hidden, f"{listed[0] ^ (listed[1] - hidden)}"
            for field in known - hidden:
                assert hasattr(ours, field) == (field in listed[0]), field

    def compare_blank(self, name):
        ours = getattr(self.ours, name)
        try:
            theirs = getattr(self.peer, name)()
        except TypeError:
            return  # cuda.bindings has this struct only as a member of another.
        assert alike(theirs, ours())
        assert self.peer.sizeof(type(theirs)) == self.ours.sizeof(ours)

    def compare_fields(self, name, path):
        theirs, ours = self.fresh(self.peer, name, path), self.fresh(self.ours, name, path)
        for field in dir(type(theirs)):
            label = ".".join((name, *path, field))
            if field.startswith("__") or callable(getattr(type(theirs), field)):
                continue
            self.attempt(label, self.compare_field, name, path, field)
            if field in ours._fields and "." in ours._fields[field].slot.get("type", ""):
                self.compare_fields(name, (*path, field))

    def compare_field(self, name, path, field):
        theirs, ours = self.fresh(self.peer, name, path), self.fresh(self.ours, name, path)
        descriptor = ours._fields[field]
        role, kind = descriptor.slot["role"], descriptor.slot.get("type")
        # cuda.bindings cannot read a zero where the enum has no such member.
        is_enum = role == "value" and hasattr(descriptor.codec, "members")
        blank = None if is_enum else getattr(theirs, field)
        assert is_enum or alike(blank, getattr(ours, field)), f"starts as {type(blank).__name__}"
        if type(blank).__name__.startswith("anon_"):
            return
        for module, target in (self.peer, theirs), (self.ours, ours):
            samples = Samples(self, module, field)
            if role in ("bytes", "str"):
                value = (bytes(range(1, 128)) * 9)[: descriptor.length - (role == "str")].ljust(
                    descriptor.length, b"\0"
                )
            elif isinstance(blank, list):
                value = samples.many(kind, descriptor.length or 2)[0]
            elif role == "value":
                value = samples.make(type(blank).__name__ if is_struct(blank) else kind)[0]
            else:
                value = SAMPLE_ADDRESS
            try:
                setattr(target, field, value)
            except AttributeError:
                assert module is self.peer
                return  # The field is read-only in cuda.bindings.
        read = getattr(theirs, field)
        assert alike(read, getattr(ours, field)), f"reads as {read!r} and {getattr(ours, field)!r}"
        if role == "in":
            # Each has its own copy of the list. All else, the count included, must agree.
            for target in theirs, ours:
                ctypes.memset(target.getPtr() + descriptor.offset, 0, 8 * (read != SAMPLE_ADDRESS))
        size = self.ours.sizeof(type(ours))
        assert content(theirs, size) == content(ours, size), "the bytes differ"


if __name__ == "__main__":
    world = World(sys.argv[1], sys.argv[2], int(sys.argv[3]))
    # Compat is to behave as under `cudaffi run`, though the real cuda.bindings is imported.
    _install._FINDER.is_in_use = True
    print_names()
    world.compare_functions()
    world.compare_structs()
    print(json.dumps({"compared": world.compared, "differences": world.differences}))
