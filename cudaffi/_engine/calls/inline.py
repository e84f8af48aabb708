"""ABI mode's quick path: a function's steps as straight-line Python.

Like the C engine, it takes only arguments that it is sure about, and leaves the rest to `Call`.
"""

from __future__ import annotations

from ..._system.c import ffi
from ..backend import Handle, foreign_types
from ..values import convert, memory
from ..values.codecs import FLOAT_MAX, EnumCodec, FloatCodec, HandleCodec, IntegerCodec
from . import steps

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ..values.codecs import Codec
    from .call import Call
    from .steps import Step


def inline_body(call: Call, names: list[str], namespace: dict[str, Any]) -> list[str]:
    """Lines that return the result or fall through. What they refer to is put into `namespace`."""
    writer, planned = _Writer(call, names), steps.steps_of(call)
    if planned is None or not all(map(_can_write, planned)):
        return []
    for step in planned:
        writer.words[step.parameter.position] = _WRITERS[step.operation](writer, step)
    words, types = ([writer.words[i][side] for i in range(len(planned))] for side in (0, 1))
    function = ffi.cast(f"int(*)({', '.join(types) or 'void'})", call.address)
    namespace.update(
        writer.constants, _function=function, _fail=call.fail, _new=ffi.new, _type=type, _int=int
    )
    arguments = "".join(f"{name}, " for name in names)
    # CFFI checks the ranges of integers, and raises before it calls.
    return [
        f"if {' and '.join(writer.guards) or 'True'}:",
        "    try:",
        *(f"        {line}" for line in writer.setup),
        f"        _status = _function({', '.join(words)})",
        "    except (OverflowError, TypeError, ValueError, BufferError, KeyError):",
        "        pass",
        "    else:",
        "        if not _status:",
        f"            return {', '.join(writer.results) or ('True' if call.not_ready else 'None')}",
        f"        return False if _status == {call.not_ready} else _fail(_status, ({arguments}))",
    ]


def _can_write(step: Step) -> bool:
    """Whether a step can be inlined.

    Formulas and streams gain little. A struct by value needs copying, and only `Call` checks a
    struct's lengths against its buffers.
    """
    is_by_value = step.operation == steps.STRUCT and step.parameter.slot["role"] == "value"
    return step.operation in _WRITERS and not (step.formula or step.has_extents or is_by_value)


class _Writer:
    """Writes the quick path. Each step's method adds its guard, and gives its C value and type."""

    def __init__(self, call: Call, names: list[str]) -> None:
        self._names = dict(zip(call.inputs, names, strict=True))
        self.constants: dict[str, Any] = {}
        self.guards: list[str] = []
        self.setup: list[str] = []
        self.words: dict[int, tuple[str, str]] = {}
        self.results: list[str] = []

    def value(self, step: Step) -> tuple[str, str]:
        name, codec = self._names[step.parameter], step.parameter.codec
        if isinstance(codec, HandleCodec):
            own = f"_type({name}) is {self._constant(codec.cls)}"
            self.guards.append(f"({own} or {name} is None or _type({name}) is _int)")
            return f"({name}._value if {own} else {name} or 0)", codec.ctype
        if isinstance(codec, EnumCodec):
            guard = f"(_type({name}) is _int or _type({name}) is {self._constant(codec.cls)})"
        elif isinstance(codec, IntegerCodec):
            guard = f"(_type({name}) is _int or isinstance({name}, _int))"
        elif isinstance(codec, FloatCodec):
            guard = f"_type({name}) is float and -{FLOAT_MAX} < {name} < {FLOAT_MAX}"
        else:
            guard = f"_type({name}) is bool"
        self.guards.append(guard)
        return name, codec.ctype

    def count(self, step: Step) -> tuple[str, str]:
        # The list's own step refuses whatever is not a list.
        counted = self._names[step.source]
        self.guards.append(f"({counted} is None or _type({counted}) in (list, tuple))")
        return self._local(step, f"len({counted} or ())"), step.parameter.codec.ctype

    def text(self, step: Step) -> tuple[str, str]:
        name = self._names[step.parameter]
        return self._unless_none(step, f"{self._constant(_text)}({name})"), "char *"

    def memory(self, step: Step) -> tuple[str, str]:
        name, needed = self._names[step.parameter], self._word(step.related) if step.related else 0
        is_written = step.operation == steps.WRITE
        pointer = f"{self._constant(_pointer)}({name}, {needed}, {is_written})"
        return self._local(step, pointer), "void *"

    def struct(self, step: Step) -> tuple[str, str]:
        name = self._names[step.parameter]
        own = f"_type({name}) is {self._constant(step.detail)}"
        if not step.parameter.optional:
            self.guards.append(own)
            return f"{name}._address", "uint64_t"
        self.guards.append(f"({own} or {name} is None)")
        return f"0 if {name} is None else {name}._address", "uint64_t"

    def items(self, step: Step) -> tuple[str, str]:
        parameter, length = step.parameter, f"{self._word(step.related)} + {step.adjustment}"
        array = self._constant(ffi.typeof(f"{parameter.codec.ctype}[]"))
        arguments = f"{self._names[parameter]}, {length}, {self._constant(parameter)}, {array}"
        return self._unless_none(step, f"{self._constant(_array)}({arguments})"), "void *"

    def kernel_params(self, step: Step) -> tuple[str, str]:
        converter = self._constant(_kernel_params_without_arrays)
        self.setup.append(f"_address, _kept = {converter}({self._names[step.parameter]})")
        return "_address", "uint64_t"

    def ignored(self, step: Step) -> tuple[str, str]:
        return f"_new({self._constant(step.parameter.codec.pointer)})", "void *"

    def size_of(self, step: Step) -> tuple[str, str]:
        sizes = self._constant({number: scalar["size"] for number, scalar in step.detail.items()})
        return f"{sizes}[{self._word(step.related)}]", step.parameter.codec.ctype

    def output(self, step: Step) -> tuple[str, str]:
        codec = step.parameter.codec
        local = self._local(step, f"_new({self._constant(codec.pointer)})")
        reader = "" if type(codec) is IntegerCodec else self._constant(_reader(codec))
        self.results.append(f"{reader}({local}[0])")
        return local, "void *"

    def output_struct(self, step: Step) -> tuple[str, str]:
        self.results.append(local := self._local(step, f"{self._constant(step.detail)}()"))
        return f"{local}._address", "uint64_t"

    def attribute(self, step: Step) -> tuple[str, str]:
        # There is room for two values, in case the library writes a wider type than documented.
        table = {
            number: (ffi.typeof(f"{codec.ctype}[2]"), _reader(codec))
            for number, codec in step.parameter.scalar_codecs().items()
        }
        self.setup.append(f"_pointer, _read = {self._constant(table)}[{self._word(step.related)}]")
        local = self._local(step, "_new(_pointer)")
        self.results.append(f"_read({local}[0])")
        return local, "void *"

    def _word(self, parameter: Any) -> str:
        return self.words[parameter.position][0]

    def _unless_none(self, step: Step, value: str) -> str:
        if step.parameter.optional:
            value = (
                f"{self._constant(ffi.NULL)} if {self._names[step.parameter]} is None else {value}"
            )
        return self._local(step, value)

    def _local(self, step: Step, value: str) -> str:
        self.setup.append(f"_{step.parameter.position} = {value}")
        return f"_{step.parameter.position}"

    def _constant(self, value: object) -> str:
        name = f"_constant_{len(self.constants)}"
        self.constants[name] = value
        return name


_WRITERS = {
    steps.VALUE: _Writer.value,
    steps.COUNT: _Writer.count,
    steps.TEXT: _Writer.text,
    steps.READ: _Writer.memory,
    steps.WRITE: _Writer.memory,
    steps.STRUCT: _Writer.struct,
    steps.LIST: _Writer.items,
    steps.KERNEL_PARAMS: _Writer.kernel_params,
    steps.IGNORED: _Writer.ignored,
    steps.SIZE_OF: _Writer.size_of,
    steps.OUT: _Writer.output,
    steps.OUT_STRUCT: _Writer.output_struct,
    steps.OUT_ATTRIBUTE: _Writer.attribute,
}


def _reader(codec: Codec) -> Any:
    return codec.cls if isinstance(codec, HandleCodec) else codec.from_c


# An error in these functions only sends the call on to `Call`, which words it.


def _text(value: Any) -> bytes:
    encoded: bytes = value.encode() if type(value) is str else value
    if type(encoded) is not bytes or 0 in encoded:
        raise TypeError
    return encoded


def _array(values: Any, length: int, parameter: Any, ctype: Any) -> Any:
    if type(values) not in (list, tuple) or length > convert.MAX_ITEMS:
        raise TypeError
    words = list(map(parameter.codec.to_c, values))
    if len(words) != length:
        raise ValueError
    return ffi.new(ctype, words or 1) if words or not parameter.optional else ffi.NULL


def _pointer(value: Any, needed: int, writable: bool) -> Any:
    if value is None or (type(value) is int and 0 <= value <= convert.MAX_ADDRESS):
        return ffi.cast("void *", value or 0)
    if foreign_types.get(type(value), 0) & memory.BUFFER:
        buffer = ffi.from_buffer(value, require_writable=writable)
        if len(buffer) >= needed:
            return buffer
    elif isinstance(value, Handle):
        return ffi.cast("void *", value._value)
    raise TypeError


def _kernel_params_without_arrays(value: Any) -> tuple[int, object]:
    return convert.kernel_params(value, _leave_to_call)


def _leave_to_call(_array: object) -> int:
    raise TypeError("only `Call` orders the launch with the other work on an array")
