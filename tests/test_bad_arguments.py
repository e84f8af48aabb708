"""Every parameter of every function is given what it must refuse, in each engine.

A case starts from valid arguments and spoils one. The random choices are seeded by the function.
"""

import ctypes
import functools
import itertools
import struct

import numpy as np
import pytest
from support.cases import FORMATS, Case, covering_versions, plans
from support.standin import DEFAULT_COUNT

from cudaffi import driver
from cudaffi._dispatch.catalog import LIBRARIES, catalog
from cudaffi._engine.backend import HAS_C_ENGINE
from cudaffi._engine.convert import MAX_ITEMS, MAX_ITERATOR_ITEMS
from cudaffi.compat._scope import CompatScope

REFUSALS = (TypeError, ValueError, OverflowError)


def explode(*_):
    raise RuntimeError("exploded")


def exploding(*methods):
    return type("Exploding", (), dict.fromkeys(methods, explode))()


BAD_INDEX = exploding("__index__", "__float__")
NOT_ANYTHING = [
    object(),
    {1: 2},
    BAD_INDEX,
    type("NoInteger", (), {"__index__": lambda _: "1"})(),
    exploding("getPtr", "__int__"),
    exploding("__fspath__"),
    exploding("__iter__"),
    exploding("__getattr__"),
    exploding("__cuda_stream__"),
]


class Spoiler:
    """Gives wrong values for a case's parameters."""

    def __init__(self, case):
        self.case, self.random = case, case.random

    def values(self, slot):
        is_list = "length" in slot and slot["role"] in ("in", "inout")
        yield from NOT_ANYTHING
        yield from (self.list if is_list else getattr(self, f"role_{slot['role']}"))(slot)

    def of_type(self, name):
        if name == "text":
            return self.texts()
        if name == "address":
            return self.addresses()
        if name in ("float", "double"):
            return [None, "1", 1j, 10**400, *[-1e39] * (name == "float")]
        if name in ("bool", "flag"):
            return [None, "1", 1.0, *self.outside(0, 1)]
        if name in FORMATS:
            bits = 8 * struct.calcsize(FORMATS[name])
            low = 0 if name.startswith("u") else -(1 << bits - 1)
            return [None, *self.not_integers(), *self.outside(low, low + (1 << bits) - 1)]
        cls = getattr(self.case.binding, name)
        if hasattr(cls, "__members__"):
            other = foreign_member(cls.__base__)
            return [None, other, *self.not_integers(), *self.outside(-(1 << 31), (1 << 32) - 1)]
        if hasattr(cls, "__index__"):
            return [foreign_handle(cls), *self.not_integers(), *self.outside(0, (1 << 64) - 1)]
        return [1, "1", bytes(cls()), [], (0,) * 1000]

    def not_integers(self):
        return ["1", b"1", 1.0, np.float32(1), [1], np.ones(2, int)]

    def outside(self, low, high):
        far = self.random.getrandbits(self.random.randrange(1, 300))
        numbers = [low - 1, high + 1, low - 1 - far, high + 1 + far, 1 << 20000]
        return numbers + [np.int64(n) for n in numbers[:2] if abs(n) < 1 << 63]

    def texts(self):
        text = "x" * self.random.randrange(9) + "\0" + "é" * self.random.randrange(9)
        return [1, 1.0, ["x"], text, text.encode(), "\ud800"]

    def addresses(self):
        strided = np.zeros(128, np.uint8)[::2]
        return [1.0, [1], np.int64(1), strided, released(), *self.outside(0, (1 << 64) - 1)[:5]]

    def list(self, slot):
        good = self.case.arguments[slot["name"]]
        yield from (1, "123", b"123", itertools.repeat(good[0]), range(MAX_ITEMS + 1))
        yield range(1 << 70)
        if not slot.get("optional"):
            yield None
        for item in [BAD_INDEX, *self.of_type(slot["type"])]:
            position = self.random.randrange(len(good))
            yield [*good[:position], item, *good[position + 1 :]]

    def role_value(self, slot):
        return self.of_type(slot["type"])

    def role_in(self, slot):
        return [v for v in self.of_type(slot["type"]) if v is not None or not slot.get("optional")]

    role_inout = role_in

    def role_text(self, slot):
        return self.texts() + [None] * (not slot.get("optional"))

    def role_read(self, slot):
        yield from ("text", *self.addresses())
        if "length" in slot:
            size = self.random.randrange(DEFAULT_COUNT)
            yield from (bytearray(size), np.zeros(size, np.uint8), (ctypes.c_char * size)())

    def role_write(self, slot):
        yield from self.role_read(slot)
        yield from (bytes(64), np.frombuffer(bytes(64)), memoryview(bytearray(64)).toreadonly())

    def role_image(self, slot):
        return [None, "\ud800", *self.addresses(), *[b"", "x"] * ("length" in slot)]

    def role_kernel_params(self, slot):
        items = [1, 1.0, None, "1", np.zeros(2), *NOT_ANYTHING]
        return ["1", 1.0, -1, 1 << 64, *((np.int32(1), item) for item in items)]

    def role_set(self, slot):
        name = self.case.attribute(slot["argument"])[1]
        return self.of_type(name)

    def role_slots(self, slot):
        return [1, "123", [5, 6], [5, BAD_INDEX, 7], [5, 6, 1 << 64], itertools.repeat(5)]

    def role_callback(self, slot):
        return ["f", 1.0, -1, 1 << 64, *[None, 0] * (not slot.get("optional"))]

    def role_userdata(self, slot):
        """The case's callback is a C function, so its data is a pointer."""
        return self.addresses()


@functools.cache
def foreign_member(base):
    return base("Other", {"ONE": 1}).ONE


def foreign_handle(cls):
    return (driver.CUlinkState if cls is driver.CUarray else driver.CUarray)(1)


def released():
    view = memoryview(bytearray(64))
    view.release()
    return view


def spoiled_calls(case, keywords):
    """Wrong calls, each with the parameters of which its error must name one."""
    good, spoiler = list(case.arguments.values()), Spoiler(case)
    for position, name in enumerate(case.arguments):
        slot = case.slots[name]
        for value in spoiler.values(slot):
            yield [*good[:position], value, *good[position + 1 :]], {}, [f"'{keywords[position]}'"]
        if "length" in slot and slot["role"] in ("in", "inout"):
            tied = [n for n in case.arguments if case.slots[n].get("length") == slot["length"]]
            if len(tied) > 1 or slot["length"] in case.arguments:
                yield [*good[:position], good[position][1:], *good[position + 1 :]], {}, tied
        if name in case.lengths and slot.get("type") in FORMATS and case.sizes_by(name):
            huge = (1 << 8 * struct.calcsize(FORMATS[slot["type"]]) - 1) - 1
            yield [*good[:position], huge, *good[position + 1 :]], {}, [name]
    yield [*good, 0], {}, ["positional argument"]
    yield good, {"bogus": 0}, ["bogus"]
    if good:
        yield good[:-1], {}, keywords[-1:]
        yield good, {keywords[0]: good[0]}, keywords[:1]


def refusals(fake, binding, name, plan):
    """What each wrong call raised, and what was amiss with that."""
    case, function = Case(binding, fake.library, name, plan), getattr(binding, name)
    case.script(fake)
    function(*case.arguments.values())  # Only later calls can take an engine's quick path.
    fake.script("")
    seen, faults = [], []
    for arguments, keywords, names in spoiled_calls(case, catalog(fake.library)[name]["inputs"]):
        try:
            outcome = function(*arguments, **keywords)
        except Exception as error:
            outcome = error.with_traceback(None)
        text, called = str(outcome), fake.trace
        seen.append((type(outcome), text))
        is_named = text.startswith(f"{name}()") and any(n in text for n in names)
        if type(outcome) not in REFUSALS or not is_named or called:
            faults.append(f"{name}, {names}, call {len(seen)}: {outcome!r}, called {called}")
            fake.script("")
    return seen, faults


@pytest.fixture(scope="module")
def modes(mode):
    if HAS_C_ENGINE and mode == "abi":
        pytest.skip("the run in API mode tests both engines")
    return ("abi", "api") if HAS_C_ENGINE else ("abi",)


@pytest.mark.parametrize("library", LIBRARIES)
def test_wrong_arguments_are_refused_by_name_before_the_call(standin, modes, library):
    done, faults = set(), []
    for version in covering_versions(library):
        fake = standin(library, version)
        bindings = [fake.load(mode=mode) for mode in modes]
        assert tuple(binding.info.mode for binding in bindings) == modes
        for name, plan in plans(library, version):
            key = name, repr(plan["parameters"])
            if key in done or not bindings[0].available(name):
                continue
            done.add(key)
            outcomes = [refusals(fake, binding, name, plan) for binding in bindings]
            faults += [fault for _, found in outcomes for fault in found]
            assert outcomes[0][0] == outcomes[-1][0], name
    assert not faults[:20]
    known = catalog(library)
    assert {name for name, _ in done} == {n for n in known.names() if "routes" in known[n]}


def test_iterators_are_read_up_to_their_limit_and_no_further(fake):
    cu, endless = fake.load(), itertools.count(1)
    with pytest.raises(ValueError, match=f"'dependencies' .* limit is {MAX_ITERATOR_ITEMS} for"):
        cu.cuGraphAddEmptyNode(1, endless)
    assert next(endless) == MAX_ITERATOR_ITEMS + 2
    fake.script("cuGraphAddEmptyNode")
    cu.cuGraphAddEmptyNode(1, itertools.repeat(1, MAX_ITERATOR_ITEMS))
    assert fake.word(3) == MAX_ITERATOR_ITEMS
    with pytest.raises(ValueError, match="attrs has too many items"):
        cu.CUlaunchConfig().attrs = itertools.repeat(cu.CUlaunchAttribute())


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("cuDeviceGetName", (MAX_ITEMS + 1, 0)),
        ("cuDeviceGetPCIBusId", (2**31 - 1, 0)),
        ("cuGraphGetNodes", (1, 1 << 60)),
        ("cuMemRangeGetAttribute", (1 << 60, 1, 1, 1)),
    ],
)
def test_compat_refuses_outputs_past_the_limit(fake, name, arguments):
    function = CompatScope(fake.load()._scope)[name]
    for _ in range(2):
        with pytest.raises(ValueError, match=f"{name}.* the limit is {MAX_ITEMS}"):
            function(*arguments)
    assert not [symbol for symbol in fake.trace if symbol.startswith(name)]


@pytest.mark.parametrize("value", [BAD_INDEX, exploding("__int__")])
def test_compat_names_an_argument_whose_own_code_fails(fake, value):
    function = CompatScope(fake.load()._scope)["cuMemAlloc"]
    for _ in range(2):
        with pytest.raises(TypeError, match=r"cuMemAlloc\(\) argument 'bytesize' .*exploded"):
            function(value)
    assert "cuMemAlloc_v2" not in fake.trace
