"""ABI mode's quick path: straight-line Python for a function whose parameters are all simple.

Like the C engine, it takes only arguments that it is sure about, and leaves the rest to `Call`.
"""

from __future__ import annotations

from .._dispatch.dl import ffi
from . import convert, memory
from .backend import foreign_types
from .codecs import EnumCodec, HandleCodec, IntegerCodec
from .structs import StructCodec

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .call import Call
    from .roles.base import Parameter


def inline_body(call: Call, names: list[str], namespace: dict[str, Any]) -> list[str]:
    """Lines that return the result or fall through. What they refer to is put into `namespace`."""
    writer = _Writer(call, names)
    if not call.is_plain or not all(writer.add(parameter) for parameter in call.parameters):
        return []
    function = ffi.cast(f"int(*)({', '.join(writer.types) or 'void'})", call.address)
    namespace.update(
        writer.constants, _function=function, _fail=call.fail, _new=ffi.new, _type=type, _int=int
    )
    arguments = "".join(f"{name}, " for name in names)
    # CFFI checks the ranges of integers, and raises before it calls.
    return [
        f"if {' and '.join(writer.guards) or 'True'}:",
        "    try:",
        *(f"        {line}" for line in writer.setup),
        f"        _status = _function({', '.join(writer.words)})",
        "    except (OverflowError, TypeError, ValueError, BufferError, KeyError):",
        "        pass",
        "    else:",
        "        if not _status:",
        f"            return {', '.join(writer.results) or ('True' if call.not_ready else 'None')}",
        f"        return False if _status == {call.not_ready} else _fail(_status, ({arguments}))",
    ]


class _Writer:
    """Collects, for each parameter, the condition under which it is taken, and its C value."""

    def __init__(self, call: Call, names: list[str]) -> None:
        self._call = call
        self._names = dict(zip(call.inputs, names, strict=True))
        self.constants: dict[str, Any] = {}
        self.guards: list[str] = []
        self.setup: list[str] = []
        self.words: list[str] = []
        self.types: list[str] = []
        self.results: list[str] = []

    def add(self, parameter: Parameter) -> bool:
        role, codec = parameter.slot["role"], getattr(parameter, "codec", None)
        if role in ("read", "write"):
            return self._memory(parameter)
        if parameter.length:
            return False
        if role == "kernel_params":
            self.setup.append(
                "_address, _kept = "
                f"{self._constant(convert.kernel_params)}({self._names[parameter]})"
            )
            return self._pass("_address", "uint64_t")
        if role == "get":
            return self._attribute(parameter)
        if role == "in" and isinstance(codec, StructCodec):
            self.guards.append(f"_type({self._names[parameter]}) is {self._constant(codec.cls)}")
            return self._pass(f"{self._names[parameter]}._address", "uint64_t")
        if role == "value" and isinstance(codec, IntegerCodec | HandleCodec):
            return self._scalar(self._names[parameter], codec)
        if role == "out" and codec and codec.native:
            return self._output(
                parameter,
                self._constant(codec.pointer),
                "" if type(codec) is IntegerCodec else self._constant(_reader(codec)),
            )
        return False

    def _scalar(self, name: str, codec: IntegerCodec | HandleCodec) -> bool:
        if isinstance(codec, HandleCodec):
            own = f"_type({name}) is {self._constant(codec.cls)}"
            self.guards.append(f"({own} or {name} is None or _type({name}) is _int)")
            return self._pass(f"{name}._value if {own} else {name} or 0", codec.ctype)
        other = (
            f"_type({name}) is {self._constant(codec.cls)}"
            if isinstance(codec, EnumCodec)
            else f"isinstance({name}, _int)"
        )
        self.guards.append(f"(_type({name}) is _int or {other})")
        return self._pass(name, codec.ctype)

    def _memory(self, parameter: Parameter) -> bool:
        length = self._call.by_name.get(parameter.length or "")
        if parameter.length and length not in self._names:
            return False
        needed = self._names[length] if length else 0
        local = f"_{parameter.position}"
        self.setup.append(
            f"{local} = {self._constant(_pointer)}({self._names[parameter]}, {needed}, "
            f"{parameter.slot['role'] == 'write'})"
        )
        return self._pass(local, "void *")

    def _attribute(self, parameter: Any) -> bool:
        if parameter.selector not in self._names or parameter.selector.length:
            return False
        # With room for two, in case the library writes a wider type than its manual says.
        table = {
            number: (ffi.typeof(f"{codec.ctype}[2]"), _reader(codec))
            for number, codec in parameter.scalar_codecs().items()
        }
        self.setup.append(
            f"_pointer, _read = {self._constant(table)}[{self._names[parameter.selector]}]"
        )
        return self._output(parameter, "_pointer", "_read")

    def _output(self, parameter: Parameter, pointer: str, reader: str) -> bool:
        local = f"_{parameter.position}"
        self.setup.append(f"{local} = _new({pointer})")
        self.results.append(f"{reader}({local}[0])")
        return self._pass(local, "void *")

    def _pass(self, word: str, ctype: str) -> bool:
        self.words.append(word)
        self.types.append(ctype)
        return True

    def _constant(self, value: object) -> str:
        name = f"_constant_{len(self.constants)}"
        self.constants[name] = value
        return name


def _reader(codec: Any) -> Any:
    return codec.cls if isinstance(codec, HandleCodec) else codec.from_c


def _pointer(value: Any, needed: int, writable: bool) -> Any:
    """An error only sends the call on to `Call`, which words it."""
    if value is None or (type(value) is int and 0 <= value <= convert.MAX_ADDRESS):
        return ffi.cast("void *", value or 0)
    if foreign_types.get(type(value), 0) & memory.BUFFER:
        buffer = ffi.from_buffer(value, require_writable=writable)
        if len(buffer) >= needed:
            return buffer
    raise TypeError
