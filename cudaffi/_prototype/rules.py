"""The rules that a rules file would give, from the declarations and the named outputs."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import Any, NamedTuple

from .._codegen.cprint import declare
from .._codegen.layout import PRIMITIVES, fixed_name, measure
from .._codegen.model import (
    Array,
    CType,
    Enum,
    GeneratorError,
    Header,
    Member,
    Named,
    Pointer,
    Record,
    Signature,
)
from .._codegen.vocabulary import Vocabulary, is_char, is_const
from .bound_types import BoundType
from .conventions import Conventions, Use

_ELEMENTS = {
    "float": "float32",
    "double": "float64",
    "cuComplex": "complex64",
    "cuFloatComplex": "complex64",
    "cuDoubleComplex": "complex128",
}


class Statuses(NamedTuple):
    """A binding checks one type of status. `others` has the functions that return another."""

    rules: dict[str, str]
    checked: set[str]
    others: dict[str, str]


def find_statuses(header: Header, vocabulary: Vocabulary, bound: dict[str, BoundType]) -> Statuses:
    """A result is a status if it is an enum whose zero is named for success, like NVIDIA's."""
    returned = {}
    for function, signature in header.functions.items():
        name = vocabulary.name_of(header, signature.result) or ""
        result = header.resolve(signature.result)
        members = dict(result.members) if isinstance(result, Enum) else {}
        members |= bound[name].members() if name in bound else {}
        if any("success" in member.lower() and not value for member, value in members.items()):
            returned[function] = name
    if not returned:
        return Statuses({}, set(), {})
    ((status, _),) = Counter(returned.values()).most_common(1)
    others = {
        function: f"there are several statuses, and its {name} is not {status}; paste it into a "
        "prototype of its own"
        for function, name in returned.items()
        if name != status
    }
    rules = {"status": status}
    for function, signature in header.functions.items():
        takes = [vocabulary.name_of(header, member.type) for member in signature.parameters]
        if takes == [status] and signature.result == Pointer(Named("char", const=True)):
            rules["describe"] = function
    return Statuses(rules, returned.keys() - others.keys(), others)


class FunctionRules:
    """A pointer that is not an output is plain memory: what it points to is never guessed."""

    def __init__(self, header: Header, vocabulary: Vocabulary, conventions: Conventions) -> None:
        self._header, self._vocabulary, self._conventions = header, vocabulary, conventions
        self.tables: dict[str, dict[str, Any]] = defaultdict(dict)
        # By function and parameter, the name and size of a struct or enum that it points to.
        self.pointees: dict[str, dict[str, tuple[str, int]]] = {}
        self.uses: dict[str, tuple[Any, ...]] = {}
        for function in header.functions:
            self._add(function, conventions.outputs[function], conventions.use(function))
        # Rules call a symbol such as `__nvJitLinkCreate_12_0` by the name that stands for it.
        for table in self.tables.values():
            table |= {name: table[s] for name, s in header.symbols.items() if s in table}

    def _add(self, function: str, outputs: set[str], use: Use) -> None:
        header, tables = self._header, self.tables
        parameters = header.functions[function].parameters
        # No rule can say that arrays pile up, so `PrototypeCall` keeps those.
        keeper = None if use.adds else use.keeper
        rules = tables["functions"][function] = {
            member.name: rule
            for member in parameters
            if (rule := self._pointer_rule(function, member, member.name in outputs, keeper))
        }
        if wrong := outputs - rules.keys():
            raise GeneratorError(
                f"`outputs` names `{min(wrong)}`, which is not a pointer of {function}"
            )
        tables["device_bytes"][function] = {
            m.name: "0" for m in parameters if "CUdeviceptr" in header.typedef_chain(m.type)
        }
        tables["streams"][function], self.uses[function] = use.stream, tuple(use)
        # Up to here, only a `CUdeviceptr` that is kept has the rule `value`.
        if use.queues_work or any(rule.startswith(("device", "value")) for rule in rules.values()):
            tables["queues_work"][function] = True
        if use.forgets:
            tables["forgets"][function] = use.forgets
        if use.sets_stream:
            tables["notes"][function] = {use.keeper: {"stream": f"{use.streams[0]} or 1"}}
        if use.sets_stream or use.gives_other_streams or use.forgets:
            for stream in self._conventions.stream_parameters(function):
                rules[stream] = f"value{self._kept_by(function, stream, keeper)}"

    def _kept_by(self, function: str, parameter: str, keeper: str | None) -> str:
        return (
            f" kept by {keeper} {self._conventions.kept_as(function, parameter)}" if keeper else ""
        )

    def _pointer_rule(
        self, function: str, member: Member, is_output: bool, keeper: str | None
    ) -> str | None:
        header, pointer = self._header, self._header.resolve(member.type)
        if keeper and "CUdeviceptr" in header.typedef_chain(member.type):
            return f"value{self._kept_by(function, member.name, keeper)}"
        if self._vocabulary.name_of(header, member.type) or not isinstance(pointer, Pointer):
            return None
        target = pointer.target
        if is_output:
            if is_const(target) or not self._is_one(target):
                raise GeneratorError(
                    f"the output `{member.name}` of {function} points to no value that it can set"
                )
            return "out"
        if is_const(target) and is_char(target):
            return "text?"
        if isinstance(header.resolve(target), Signature):
            return "read"
        element = self._element(function, member.name, target)
        return f"device as {element}{self._kept_by(function, member.name, keeper)}"

    def _element(self, function: str, parameter: str, target: CType) -> str:
        header, resolved = self._header, self._header.resolve(target)
        if isinstance(resolved, Pointer):
            return "address"
        last = resolved.name if isinstance(resolved, Named) else ""
        for name in (*header.typedef_chain(target), last):
            if name in _ELEMENTS:
                return _ELEMENTS[name]
        if isinstance(resolved, Record | Enum | Array) and (size := measure(header, target)[0]):
            self.pointees.setdefault(function, {})[parameter] = declare(target), size
        # C uses pointers to bytes for any memory.
        is_wider = last in PRIMITIVES and measure(header, target)[0] > 1
        return str(fixed_name(header, last)).removesuffix("_t") if is_wider else "bytes"

    def _is_one(self, ctype: CType) -> bool:
        target = self._header.resolve(ctype)
        if isinstance(target, Named):
            return target.name in PRIMITIVES
        return not isinstance(target, Signature | Array)
