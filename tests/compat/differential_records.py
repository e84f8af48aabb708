"""Calls `nvml` or `cufile` of cuda.bindings and of compat alike, and prints where they differ.

It is a program of its own for the reason that differential.py gives.
"""

import ctypes
import importlib
import inspect
import json
import random
import re
import sys

import numpy as np
from compat.differential import import_rewired_peer
from support.standin import DEFAULT_COUNT, StandIn

from cudaffi._dispatch.catalog import catalog
from cudaffi.compat._records import RecordModule
from cudaffi.compat._records.classes import copy_fields, record_class
from cudaffi.compat._records.fields import Buffer, List, Text
from cudaffi.compat._records.functions import Form

BUFFER = ctypes.create_string_buffer(b"text", 1 << 16)
FAILURES = {"nvml": 3, "cufile": 5022}


def letters(name):
    return name.replace("_", "").lower()


def is_record(value):
    return hasattr(value, "from_data")


def fields_of(cls):
    descriptors = (n for n, d in vars(cls).items() if inspect.isgetsetdescriptor(d))
    return [name for name in descriptors if name != "ptr" and not name.startswith("_")]


def same_dtype(theirs, ours):
    if theirs.names is None or ours.names is None:
        is_same_element = theirs.base is not theirs and same_dtype(theirs.base, ours.base)
        return theirs.shape == ours.shape and (is_same_element or theirs == ours)
    return (theirs.names, theirs.itemsize) == (ours.names, ours.itemsize) and all(
        theirs.fields[n][1] == ours.fields[n][1]
        and (n == "ul_val" or same_dtype(theirs[n], ours[n]))
        for n in theirs.names
    )


def assert_alike(theirs, ours, path="result"):
    """`ul_val` is left out: the dtype in cuda.bindings has half of that `unsigned long`."""
    complaint = f"{path} differs, as {type(theirs).__name__} and {type(ours).__name__}"
    if is_record(theirs):
        name = type(theirs).__name__
        assert is_record(ours), complaint
        assert name.startswith("_py_anon") or name == type(ours).__name__, complaint
        if hasattr(theirs, "__len__"):
            assert len(theirs) == len(ours), complaint
        for field in fields_of(type(theirs)):
            assert_alike(getattr(theirs, field), getattr(ours, field), f"{path}.{field}")
    elif isinstance(theirs, tuple | list):
        assert len(theirs) == len(ours), complaint
        for position, pair in enumerate(zip(theirs, ours, strict=True)):
            assert_alike(*pair, f"{path}[{position}]")
    elif isinstance(theirs, np.ndarray):
        assert isinstance(ours, type(theirs)), complaint
        assert theirs.shape == ours.shape, complaint
        assert not theirs.size or same_dtype(theirs.dtype, ours.dtype), complaint
        for name in theirs.dtype.names or ():
            if name != "ul_val":
                assert_alike(theirs[name], ours[name], f"{path}.{name}")
        assert theirs.dtype.names or theirs.tobytes() == ours.tobytes(), complaint
    elif type(theirs).__name__ in ("array", "_memoryviewslice"):
        assert (list(theirs), theirs.itemsize) == (list(ours), ours.itemsize), complaint
    else:
        assert (type(theirs), theirs) == (type(ours), ours), f"{path}: {theirs!r}, {ours!r}"


def sample(cls, count, seed):
    """Structs of random bytes, except where a count, text or a pointer has to make sense."""
    content = bytes(random.Random(seed).choices(range(1, 64), k=count * cls._dtype.itemsize))
    data = np.zeros(count, cls._dtype)
    copy_fields(data, np.frombuffer(content, cls._dtype))  # Padding stays zero.
    tame(cls, data)
    return data


def tame(cls, data):
    for name, field in cls._fields.items():
        if isinstance(field, Buffer | Text):
            data[name] = ctypes.addressof(BUFFER)
        elif field.inner and data[name].dtype.names:
            tame(field.inner, data[name])
        elif data[name].dtype == np.int8 and data.dtype[name].shape:
            data[name][..., -1] = 0
    for field in cls._fields.values():
        for count in filter(None, (field.count, field.filled)):
            data[count] = DEFAULT_COUNT
    for name, value in cls._layout["initial"].items():
        data[name] = value


def clear_lists(theirs, ours):
    """The stand-in does not fill a list behind a pointer, and cuda.bindings does not zero it."""
    for name, field in getattr(ours, "_fields", {}).items():
        if isinstance(field, List) and len(items := getattr(theirs, name)):
            memory = getattr(items, "_data", items)
            ctypes.memset(memory.ctypes.data, 0, memory.nbytes)


class World:
    def __init__(self, library, path):
        self.library, self.known = library, catalog(library)
        self.symbols = self.known.interface(13050)["symbols"]
        self.peer = import_rewired_peer(library, path, self.symbols)
        self.ours = importlib.import_module(f"cudaffi.compat.{library}")
        rules = importlib.import_module(f"cudaffi.compat._records.{library}").RULES
        self.module, self.fake = RecordModule(rules), StandIn(library, path)
        self.module.scope.loader.load()
        self.c_names = {
            letters(name.removeprefix(rules.prefix)): self.symbols.get(name, name)
            for name in self.known.names()
            if self.known[name]["kind"] == "function"
        }
        self.compared, self.differences = [], {}

    def attempt(self, label, compare, *arguments):
        self.compared.append(label)
        try:
            compare(*arguments)
        except Exception as error:
            self.differences[label] = f"{type(error).__name__}: {error}"

    def compare_all(self):
        for name, value in vars(self.peer).items():
            if name.startswith("_") or name == "pyCUresult":
                continue
            if inspect.isroutine(value) and letters(name) in self.c_names:
                self.attempt(name, self.compare_function, name)
            elif is_record(value):
                self.attempt(name, self.compare_class, name)
                for field in fields_of(value):
                    self.attempt(f"{name}.{field}", self.compare_field, name, field)
            elif hasattr(value, "__members__"):
                for member in value.__members__:
                    self.attempt(f"{name}.{member}", self.compare_member, name, member)
            else:
                self.attempt(name, self.compare_other, name, value)

    def compare_other(self, name, theirs):
        ours = getattr(self.ours, name)
        if isinstance(theirs, np.dtype):
            assert same_dtype(theirs, ours), f"{theirs} and {ours}"
        elif isinstance(theirs, type):
            lineages = ([c.__name__ for c in cls.__mro__] for cls in (theirs, ours))
            assert set(next(lineages)) <= set(next(lineages))
        elif callable(theirs):
            for status in (0, 7, FAILURES[self.library]) if name.startswith("check") else ():
                assert self.outcome(theirs, status) == self.outcome(ours, status)
        else:
            assert theirs == ours

    def compare_member(self, name, member):
        theirs, ours = (getattr(m, name).__members__[member] for m in (self.peer, self.ours))
        assert str(theirs) == str(ours), f"{theirs} and {ours}"
        assert ours.__doc__

    def pair(self, name, count=1):
        """The same structs in each module, and the memory of each."""
        ours = getattr(self.ours, name)
        data = [sample(ours, count, name) for _ in range(2)]
        theirs = getattr(self.peer, name).from_buffer(data[0].view(np.uint8))
        return (theirs, ours.from_buffer(data[1].view(np.uint8))), data

    def compare_class(self, name):
        is_array = hasattr(getattr(self.peer, name), "__len__")
        assert hasattr(getattr(self.ours, name), "__len__") == is_array
        records, data = self.pair(name, 3 if is_array else 1)
        assert_alike(*records)
        if is_array:
            for key in (-1, slice(1, 3), data[0].dtype.names[0]):
                assert_alike(records[0][key], records[1][key])
        facts = []
        for record, memory in zip(records, data, strict=True):
            cls, address = type(record), memory.ctypes.data
            copy, view = cls.from_ptr(address), cls.from_ptr(address, owner=memory)
            facts.append(
                [
                    [record.ptr == address, copy.ptr == address, int(view) == address],
                    [copy == view, copy == cls(), repr(record).split()[0].rpartition(".")[2]],
                    list(inspect.signature(cls.from_ptr).parameters),
                ]
            )
        assert facts[0] == facts[1], facts

    def compare_field(self, name, field):
        """What is read from one struct is assigned to a zeroed one."""
        sources, data = self.pair(name)
        assert_alike(*(getattr(source, field) for source in sources), field)
        written = []
        for source, memory in zip(sources, data, strict=True):
            blank = np.zeros(memory.nbytes, np.uint8)
            target = type(source).from_buffer(blank)
            try:
                setattr(target, field, getattr(source, field))
            except AttributeError:
                assert source is sources[0]
                return  # The field is read-only in cuda.bindings.
            written.append((target, blank))
        assert_alike(*(getattr(target, field) for target, _ in written), f"assigned {field}")
        if not isinstance(vars(type(sources[1]))[field], Buffer | Text):
            assert written[0][1].tobytes() == written[1][1].tobytes(), "the bytes differ"

    def outcome(self, function, *arguments):
        try:
            function(*arguments)
        except Exception as error:
            text = str(error) if self.library == "nvml" else str(error).partition(":")[0]
            return type(error).__name__, getattr(error, "status", None), text
        return None

    def compare_function(self, name):
        functions = [getattr(module, name) for module in (self.peer, self.ours)]
        signatures = [str(inspect.signature(function)) for function in functions]
        assert re.sub(r": '?\w+'?| -> .*", "", signatures[0]) == signatures[1], signatures
        case = Case(self, name)
        results, observed, failures = [], [], []
        for module, function in zip((self.peer, self.ours), functions, strict=True):
            arguments = case.arguments(module)
            case.script(status=0)
            BUFFER.raw = b"text".ljust(len(BUFFER), b"\0")
            results.append([function(*arguments), *filter(is_record, arguments)])
            assert name == "error_string" or self.fake.trace[-1] == case.symbol, self.fake.trace
            observed.append(case.observe())
            if case.plan["result"]["role"] == "check":
                case.script(status=FAILURES[self.library])
                failures.append(self.outcome(function, *case.arguments(module)))
        # In a struct that it makes, cuda.bindings leaves what it does not set uninitialised.
        passed = {key: observed[0][key] for key in observed[1] if observed[1][key] is not None}
        assert passed == {key: observed[1][key] for key in passed}, f"passed {observed}"[:300]
        clear_lists(*(result[0] for result in results))
        assert_alike(*results)
        assert failures[:1] == failures[1:], failures
        assert None not in failures


class Case:
    """The arguments of one function, and what the stand-in is to read and write."""

    def __init__(self, world, name):
        self.world, self.symbol = world, world.c_names[letters(name)]
        routes = world.known[self.symbol]["routes"]
        self.plan = next(plan for versions, plan in routes if 13050 in versions)
        self.slots = self.plan["parameters"]
        declaration = getattr(world.peer, name).__doc__.partition("(")[2].partition(")")[0]
        self.declared = [
            p.split("=")[0].strip().rpartition(" ")
            for p in re.sub(r"\[.*?]|\*", "", declaration).split(",")
        ]
        self.keywords = [letters(keyword) for _, _, keyword in self.declared if keyword]
        struct = Form.parse(world.module.rules.forms.get(self.symbol, "")).struct
        self.classes = {
            position: record_class(world.module, struct or slot["type"], 13050)
            for position, slot in enumerate(self.slots)
            if world.module.is_struct(slot)
        }

    def arguments(self, module):
        by_name = {letters(slot["name"]): i for i, slot in enumerate(self.slots)}
        return [
            self.argument(module, number, ctype, keyword, by_name.get(letters(keyword)))
            for number, (ctype, _, keyword) in enumerate(self.declared, DEFAULT_COUNT)
            if keyword
        ]

    def argument(self, module, number, ctype, keyword, position):
        slot = {} if position is None else self.slots[position]
        if keyword == "values":
            return [5, (6, 7), 8]
        if ctype in ("str", "bytes") or keyword == "nonce":
            return {"str": "x" * 63, "bytes": b"y" * 40}.get(ctype, b"z" * 32)
        if keyword == "type" and position is None:
            return 1
        if keyword.endswith(("set_size", "buffer_size")):
            return DEFAULT_COUNT
        if ctype == "intptr_t" and slot.get("role", "value") != "value":
            return ctypes.addressof(BUFFER)
        if slot.get("role") == "text":
            return "text"
        if position in self.classes and not ctype.endswith("int"):
            name = self.classes[position].__name__
        elif ctype[:1].isupper():
            name = ctype
        else:
            return bool(number) if ctype in ("bool", "bint") else number
        ours = getattr(self.world.ours, name)
        data = sample(ours, DEFAULT_COUNT if "length" in slot or not slot else 1, name)
        return getattr(module, name).from_buffer(data.view(np.uint8))

    def script(self, status):
        peek, poke = {}, {}
        for position, slot in enumerate(self.slots):
            role, count = slot["role"], DEFAULT_COUNT if "length" in slot else 1
            if position in self.classes:
                cls, is_list = self.classes[position], "length" in slot and role != "struct"
                peek[position] = min(cls._dtype.itemsize, 1 << 16) * (role != "out" or not is_list)
                content = sample(cls, count if is_list else 1, position).tobytes()
                pointers = [n for n, f in cls._fields.items() if isinstance(f, Buffer | Text)]
                end = cls._dtype.fields[pointers[0]][1] if pointers and not is_list else 1 << 16
                poke[position] = content[:end] if role != "in" else b""
                if role == "struct":
                    poke[position + 1] = len(content).to_bytes(4, "little")
            elif role == "text":
                peek[position] = 5
            elif role == "str":
                poke[position] = b"ab\0"
            elif role == "out":
                size = self.world.module.scope.codec(slot["type"]).size
                items = range(position + 1, position + 1 + count) if size > 1 else [1]
                poke[position] = b"".join(item.to_bytes(size, "little") for item in items)
                if slot.get("length") == "size // 4":
                    poke[position] = bytes(range(64))
        status = 7 if self.plan["result"]["role"] == "count" else status
        if self.symbol == "nvmlErrorString":
            self.world.fake.script("")
        else:
            self.world.fake.script(self.symbol, status, peek=peek, poke=poke)

    def observe(self):
        """What the last call got, by parameter or by field. None is for what need not agree."""
        fake, seen = self.world.fake, {}
        for position, slot in enumerate(self.slots):
            role, is_given = slot["role"], letters(slot["name"]) in self.keywords
            if position in self.classes and (content := fake.pointee(position)):
                cls = self.classes[position]
                if len(content) < cls._dtype.itemsize:
                    content = content.ljust(cls._dtype.itemsize, b"\0")
                data = np.frombuffer(content, cls._dtype)
                for name in cls._fields:
                    value = data[name].tobytes()
                    is_pointer = isinstance(cls._fields[name], Buffer)
                    is_set = (any(value) or (is_given and role == "in")) and not is_pointer
                    seen[f"{slot['name']}.{name}"] = value.hex()[:80] if is_set else None
            elif role == "text":
                is_address = fake.word(position) == ctypes.addressof(BUFFER)
                seen[slot["name"]] = fake.pointee(position).hex(), is_address
            elif role in ("value", "count", "read", "write") or (
                is_given and position not in self.classes
            ):
                is_cell = role == "in" and "length" not in slot
                seen[slot["name"]] = None if is_cell else fake.word(position)
        return seen


if __name__ == "__main__":
    world = World(*sys.argv[1:])
    world.compare_all()
    print(json.dumps({"compared": world.compared, "differences": world.differences}))
