"""Where among a PTX routine's parameters the value of a register may come from.

The order of instructions is ignored, so a register has every value that any of them gives it.
Values are followed through copies, sums, calls and up to `_MOST_POINTERS` pointers. Any other value
may come from anywhere. So may one with over `_MOST_BASES` sources, and all values of a routine that
has not settled after `_MOST_PASSES`.
"""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from typing import NamedTuple

from ..kernels.traits import ANYWHERE, Place, Step

_MOST_POINTERS, _MOST_PASSES, _MOST_BASES = 3, 32, 2048
# Outside a routine's own memory, only this many stored values are remembered.
_MOST_STORED = 64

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
_RESULT = b"func_retval0"


class _Instruction(NamedTuple):
    """For a load or a store, `registers` are the values, and `operands` a base and an offset.

    For a call, `registers` are the callee and its result, and `operands` the arguments.
    """

    name: bytes
    registers: list[bytes]
    operands: list[bytes]


class Module(NamedTuple):
    """What a routine may use beside its parameters.

    `variables` counts each one as a parameter with a negative index, which no launch fills.
    `flow_of` gives a callee's flow, or None if that is not known.
    """

    variables: Mapping[bytes, int]
    flow_of: Callable[[bytes], Flow | None]


class Flow:
    """The values of one kernel's or function's registers.

    Given its `module`, it also follows values through memory and callees' results. It then misses
    a source that is stored through an unknown address, by a callee that is not known, or after
    `_MOST_STORED` others.
    """

    def __init__(self, routine: bytes, body: bytes, module: Module | None) -> None:
        self._module = module
        self._parameter = re.compile(re.escape(routine) + rb"_param_(\d{1,4})")
        self._calls: dict[bytes, list[list[bytes]]] = defaultdict(list)
        self._registers: dict[bytes, _Values] = {}
        self._memory: dict[_Base, dict[Step, _Values]] = {}
        self._stored: set[tuple[Place, Step, _Base]] = set()
        instructions = list(self._read(body))
        for _ in range(_MOST_PASSES):
            self._has_changed = False
            for instruction in instructions:
                self._run(*instruction)
            if not self._has_changed:
                return
        self._registers, self._memory = {}, {}

    def places(self, register: bytes, path: Place = ()) -> set[Place]:
        """The places of a register's value, or of what `path` leads to from that address."""
        return _places(self._follow(self._values(register), path))

    def passed(self, callee: bytes, place: Place) -> set[Place]:
        """This routine's places that its calls pass on to a place of the callee."""
        given = (self._given(arguments, place) for arguments in self._calls[callee])
        return {each for values in given for each in _places(values)} or {ANYWHERE}

    def _read(self, body: bytes) -> Iterator[_Instruction]:
        """The instructions on 64 bits. The results of all others count as mere numbers."""
        calls = 0
        for name, suffix, text in _INSTRUCTION.findall(_NO_INSTRUCTION.sub(b" ", body)):
            if name == b"call":
                if call := _CALL.match(text):
                    arguments = [_argument(calls, each) for each in _WORD.findall(call[2])]
                    self._calls[call[1]].append(arguments)
                    yield _Instruction(name, [call[1], _argument(calls, _RESULT)], arguments)
                calls += 1
                continue
            first, *rest = [_WORD.findall(each) for each in _OPERAND.findall(text)] or [[]]
            is_wide = suffix.endswith(b"64") or b".wide" in suffix
            if name == b"st" and is_wide and first and rest:
                if b".param" in suffix and first[0] != _RESULT:
                    first[0] = _argument(calls, first[0])
                yield _Instruction(name, rest[0], _address(first))
            elif name != b"st" and not text.startswith(b"["):
                self._registers |= {result: self._registers.get(result, {}) for result in first}
                if name == b"ld" and is_wide and rest and rest[0]:
                    if b".param" in suffix and rest[0][0] == b"retval0":
                        rest[0][0] = _argument(calls - 1, _RESULT)
                    yield _Instruction(name, first, _address(rest[0]))
                elif name != b"ld" and is_wide and all(len(each) == 1 for each in (first, *rest)):
                    yield _Instruction(name, first, [each for (each,) in rest])
                else:
                    for result in first:
                        self._join(self._registers[result], _ANY_NUMBER)

    def _run(self, name: bytes, registers: list[bytes], operands: list[bytes]) -> None:
        values = [self._values(each) for each in operands]
        if name == b"call":
            if self._module and (callee := self._module.flow_of(registers[0])):
                self._repeat_stores(callee, registers[1], operands)
        elif name in (b"ld", b"st"):
            for lane, register in enumerate(registers):
                addresses = _sum(_sum(*values), {None: (8 * lane, 0)})
                if name == b"ld":
                    self._join(self._registers[register], self._load(addresses))
                else:
                    self._store(addresses, self._values(register))
        else:
            self._join(self._registers[registers[0]], _computed(name, values))

    def _repeat_stores(self, callee: Flow, result: bytes, arguments: list[bytes]) -> None:
        """Stores what a callee leaves in its result, behind its arguments and in variables."""

        def own(base: _Base, step: Step) -> _Values:
            if isinstance(base, tuple):
                return _sum(self._given(arguments, base), {None: step})
            return {result: step} if base == _RESULT else _ANY_NUMBER if base else {None: step}

        for base, cells in callee._memory.items():
            if base == _RESULT or isinstance(base, tuple):
                for step, values in cells.items():
                    stored = (value for each in values.items() for value in own(*each).items())
                    self._store(own(base, step), _joined(stored))

    def _given(self, arguments: list[bytes], place: Place) -> _Values:
        """What a callee that has these arguments finds at one of its places."""
        if (index := place[0][0]) < 0:
            return self._follow({place[:1]: (0, 0)}, place[1:])
        start = self._values(arguments[index]) if index < len(arguments) else _ANY_NUMBER
        return self._follow(start, place[1:])

    def _values(self, word: bytes) -> _Values:
        if _INTEGER.fullmatch(word):
            return {None: (int(word), 0)}
        if (values := self._registers.get(word)) is not None:
            return values
        if parameter := self._parameter.fullmatch(word):
            return {((int(parameter[1]), 0),): (0, 0)}
        if self._module and word in self._module.variables:
            return {((self._module.variables[word], 0),): (0, 0)}
        is_memory = word.startswith(b"#") or (self._module and not word.startswith(b"%"))
        return {word: (0, 0)} if is_memory else _ANY_NUMBER

    def _follow(self, values: _Values, path: Place) -> _Values:
        for step in path:
            values = self._load(_sum(values, {None: step}))
        return values

    def _load(self, addresses: _Values) -> _Values:
        found: list[tuple[_Base, Step]] = []
        for base, (offset, stride) in addresses.items():
            cells = [
                stored
                for (start, step), stored in self._memory.get(base, {}).items()
                if not _reduced(start - offset, step, stride)[0]
            ]
            if isinstance(base, tuple) and len(base) < 2 + _MOST_POINTERS:
                cells.append({(*base, (offset, stride)): (0, 0)})
            elif not (cells and isinstance(base, bytes)):
                cells.append(_ANY_NUMBER)
            found += (value for stored in cells for value in stored.items())
        return _joined(found)

    def _store(self, addresses: _Values, values: _Values) -> None:
        for base, step in addresses.items():
            stored = self._remembered(base, step, values) if isinstance(base, tuple) else values
            if base and stored:
                self._join(self._memory.setdefault(base, {}).setdefault(step, {}), stored)

    def _remembered(self, base: Place, step: Step, values: _Values) -> _Values:
        """Those of the values that count as stored outside the routine's own memory."""
        # An index has no known bounds, so a store of numbers would seem to hit the handles nearby.
        sources = (each for each in values if each or not step[1])
        room = _MOST_STORED - len(self._stored)
        self._stored.update((base, step, each) for each in islice(sources, room))
        return {each: values[each] for each in values if (base, step, each) in self._stored}

    def _join(self, known: _Values, more: _Values) -> None:
        more = more if len(known) < _MOST_BASES else _ANY_NUMBER
        if (values := _joined([*known.items(), *more.items()])) != known:
            known |= values
            self._has_changed = True


def _places(values: _Values) -> set[Place]:
    return {
        base if isinstance(base, tuple) and len(base) > 1 and step == (0, 0) else ANYWHERE
        for base, step in values.items()
        if base or step[1]  # A constant, such as a handle that starts as 0, has no source.
    } or {ANYWHERE}


def _argument(call: int, name: bytes) -> bytes:
    """A name of its own for a call's argument or result, since each call has a `param0`."""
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
