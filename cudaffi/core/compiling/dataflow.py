"""Where among a PTX routine's parameters the value of a register may come from.

The order of instructions is ignored, so a register has every value that any of them gives it.
Values are followed through copies, sums, calls' arguments and up to `_MOST_POINTERS` pointers. Any
other value may come from anywhere. So may one with over `_MOST_BASES` sources, and all values of a
routine that has not settled after `_MOST_PASSES`.
"""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from ..kernels.traits import ANYWHERE, Place, Step

_MOST_POINTERS, _MOST_PASSES, _MOST_BASES = 3, 32, 2048

_INSTRUCTION = re.compile(rb"(?<![\w.:$%])([a-z]++)([\w.:]*+)\s++([^;]*+)")
# Directives, labels and guards, whose words would pass for an instruction's name.
_NO_INSTRUCTION = re.compile(
    rb"(?<![\w.:$%])(?:\.loc\b[^\n]*+|\.[a-z][^;\n]*+|[\w$%]++:(?!:)|@!?[\w$%]++)"
)
_OPERAND = re.compile(rb"\{[^{}]*+\}|\[[^\[\]]*+\]|[\w$%.-]++")
_WORD = re.compile(rb"[\w$%.-]++")
_INTEGER = re.compile(rb"-?(?:0|[1-9]\d{0,18})")
_CALL = re.compile(rb"(?:\([^()]*+\)\s*+,\s*+)?([\w$]++)\s*+,\s*+\(([^()]*+)\)")

# A value is a step from a base. The base is None for a mere number, a place for what is found
# there, or the name of memory that the routine itself fills, such as its stack.
_Base = Place | bytes | None
_Values = dict[_Base, Step]
_ANY_NUMBER: _Values = {None: (0, 1)}
# The module's variables count as one more parameter, which no launch fills.
_VARIABLES: Step = (-1, 0)


class _Instruction(NamedTuple):
    """For a load or a store, `registers` are the values, and `operands` a base and an offset."""

    name: bytes
    registers: list[bytes]
    operands: list[bytes]


class Flow:
    """The values of one kernel's or function's registers.

    Given the names of the module's `variables`, it also follows values through the stack. It then
    misses a source that is stored by a callee, or through an unknown address.
    """

    def __init__(self, routine: bytes, body: bytes, variables: Collection[bytes] | None) -> None:
        self._variables = variables
        self._parameter = re.compile(re.escape(routine) + rb"_param_(\d{1,4})")
        self._calls: dict[bytes, list[list[bytes]]] = defaultdict(list)
        self._registers: dict[bytes, _Values] = {}
        self._memory: dict[bytes, dict[Step, _Values]] = defaultdict(dict)
        instructions = list(self._read(body))
        for _ in range(_MOST_PASSES):
            self._has_changed = False
            for instruction in instructions:
                self._run(*instruction)
            if not self._has_changed:
                return
        self._registers, self._memory = {}, defaultdict(dict)

    def places(self, register: bytes, path: Place = ()) -> set[Place]:
        """The places of a register's value, or of what `path` leads to from that address."""
        values = self._values(register)
        for step in path:
            values = self._load(_sum(values, {None: step}))
        return {
            base if isinstance(base, tuple) and len(base) > 1 and step == (0, 0) else ANYWHERE
            for base, step in values.items()
            if base or step[1]  # A constant, such as a handle that starts as 0, has no source.
        } or {ANYWHERE}

    def passed(self, callee: bytes, place: Place) -> set[Place]:
        """This routine's places that its calls pass on to a place of the callee."""
        if place[0] == _VARIABLES:
            return {place}
        index, found = place[0][0], set()
        for arguments in self._calls[callee]:
            found |= self.places(arguments[index] if index < len(arguments) else b"", place[1:])
        return found or {ANYWHERE}

    def _read(self, body: bytes) -> Iterator[_Instruction]:
        """The instructions on 64 bits. The results of all others count as mere numbers."""
        calls = 0
        for name, suffix, text in _INSTRUCTION.findall(_NO_INSTRUCTION.sub(b" ", body)):
            if name == b"call":
                if call := _CALL.match(text):
                    listed = _WORD.findall(call[2])
                    self._calls[call[1]].append([_argument(calls, each) for each in listed])
                calls += 1
                continue
            first, *rest = [_WORD.findall(each) for each in _OPERAND.findall(text)] or [[]]
            is_wide = suffix.endswith(b"64") or b".wide" in suffix
            if name == b"st" and is_wide and first and rest:
                if b".param" in suffix:
                    first[0] = _argument(calls, first[0])
                yield _Instruction(name, rest[0], _address(first))
            elif name != b"st" and not text.startswith(b"["):
                self._registers |= {result: self._registers.get(result, {}) for result in first}
                if name == b"ld" and is_wide and rest and rest[0]:
                    yield _Instruction(name, first, _address(rest[0]))
                elif name != b"ld" and is_wide and all(len(each) == 1 for each in (first, *rest)):
                    yield _Instruction(name, first, [each for (each,) in rest])
                else:
                    for result in first:
                        self._join(self._registers[result], _ANY_NUMBER)

    def _run(self, name: bytes, registers: list[bytes], operands: list[bytes]) -> None:
        values = [self._values(each) for each in operands]
        if name not in (b"ld", b"st"):
            self._join(self._registers[registers[0]], _computed(name, values))
            return
        for lane, register in enumerate(registers):
            addresses = _sum(_sum(*values), {None: (8 * lane, 0)})
            if name == b"ld":
                self._join(self._registers[register], self._load(addresses))
                continue
            for base, step in addresses.items():
                if isinstance(base, bytes):
                    self._join(self._memory[base].setdefault(step, {}), self._values(register))

    def _values(self, word: bytes) -> _Values:
        if _INTEGER.fullmatch(word):
            return {None: (int(word), 0)}
        if (values := self._registers.get(word)) is not None:
            return values
        if parameter := self._parameter.fullmatch(word):
            return {((int(parameter[1]), 0),): (0, 0)}
        if not word.startswith(b"#") and (self._variables is None or word.startswith(b"%")):
            return _ANY_NUMBER
        return {(_VARIABLES,) if word in (self._variables or ()) else word: (0, 0)}

    def _load(self, addresses: _Values) -> _Values:
        found: list[tuple[_Base, Step]] = []
        for base, (offset, stride) in addresses.items():
            if isinstance(base, bytes):
                cells = [
                    stored
                    for (start, step), stored in self._memory[base].items()
                    if not _reduced(start - offset, step, stride)[0]
                ]
                found += (value for stored in cells or [_ANY_NUMBER] for value in stored.items())
            elif base and len(base) < 2 + _MOST_POINTERS:
                found.append(((*base, (offset, stride)), (0, 0)))
            else:
                found += _ANY_NUMBER.items()
        return _joined(found)

    def _join(self, known: _Values, more: _Values) -> None:
        more = more if len(known) < _MOST_BASES else _ANY_NUMBER
        if (values := _joined([*known.items(), *more.items()])) != known:
            known |= values
            self._has_changed = True


def _argument(call: int, name: bytes) -> bytes:
    """A name of its own for a call's argument, since each call has a `param0`."""
    return b"#%d%s" % (call, name)


def _address(words: list[bytes]) -> list[bytes]:
    return [*words, b"0"][:2]


def _computed(name: bytes, operands: list[_Values]) -> _Values:
    match name, operands:
        case ((b"mov" | b"cvta"), [source]):
            return source
        case b"selp", [first, second, _]:
            return _joined([*first.items(), *second.items()])
        case b"add", [first, second]:
            return _sum(first, second)
        case b"mul", [_, {None: (factor, 0)}]:
            return {None: (0, abs(factor))}
        case b"shl", [_, {None: (bits, 0)}]:
            return {None: (0, 1 << bits % 64)}
        case b"mad", [_, {None: (factor, 0)}, start]:
            return _sum({None: (0, abs(factor))}, start)
    return _ANY_NUMBER


def _sum(first: _Values, second: _Values) -> _Values:
    return _joined(
        (None, (0, 1)) if one and other else (one or other, _reduced(a + b, stride, step))
        for one, (a, stride) in first.items()
        for other, (b, step) in second.items()
    )


def _joined(values: Iterable[tuple[_Base, Step]]) -> _Values:
    """One step for each base, whose stride is short enough to reach all of that base's offsets."""
    found: _Values = {}
    for base, (offset, stride) in values:
        start, step = found.get(base, (offset, stride))
        found[base] = _reduced(offset, stride, step, offset - start)
    return found


def _reduced(offset: int, *strides: int) -> Step:
    stride = math.gcd(*strides)
    return offset % stride if stride else offset, stride
