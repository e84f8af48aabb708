"""Wrong calls: each starts from a case's valid arguments and makes one invalid."""

import ctypes
import functools
import itertools
import struct

import numpy as np

from cudaffi import driver
from cudaffi._engine.values.convert import MAX_ITEMS

from .cases import FORMATS
from .standin import DEFAULT_COUNT

REFUSALS = (TypeError, ValueError, OverflowError)


def outcome_of(function, /, *arguments, **keywords):
    """What a call returns, or else what it raises."""
    try:
        return function(*arguments, **keywords)
    except Exception as error:
        return error.with_traceback(None)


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
        """An address that is never followed is a mere integer."""
        return self.of_type("uint64_t" if slot["type"] == "address" else slot["type"])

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

    def role_device(self, slot):
        short = [np.zeros(0)] * ("element" in slot)
        return ["1", 1.0, [1], driver.CUarray(1), *short, *self.outside(0, (1 << 64) - 1)]

    def role_scalar(self, slot):
        wrong = [None, "1", [1], driver.CUarray(1), 10**400]
        wrong += [np.zeros(0), np.zeros(1, "U1")] * ("element" in slot)
        return wrong + [1j] * slot.get("element", "").startswith("float")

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
        """Wrong addresses: the case's callback is a C function, so its data is a pointer."""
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
