"""ABI mode's quick path: straight-line Python for a function that has only scalar parameters.

Like the C engine, it takes only arguments that it is sure about, and leaves the rest to `Call`.
"""

from __future__ import annotations

from .._dispatch.dl import ffi
from .codecs import EnumCodec, HandleCodec, IntegerCodec

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .call import Call


def inline_body(call: Call, names: list[str], namespace: dict[str, Any]) -> list[str]:
    """Lines that return the result or fall through. What they refer to is put into `namespace`."""
    if not call.is_plain or not all(map(_is_scalar, call.parameters)):
        return []
    guards, setup, words, results, types = ["True"], [], [], [], []
    for parameter in call.parameters:
        codec, tag = parameter.codec, f"_{parameter.position}"
        namespace[f"{tag}_class"] = getattr(codec, "cls", int)
        if parameter.is_input:
            name = names[call.inputs.index(parameter)]
            guard, word = _input(codec, name, f"{tag}_class")
            guards.append(guard)
            words.append(word)
            types.append(codec.ctype)
        else:
            namespace[f"{tag}_type"], namespace[f"{tag}_read"] = (
                codec.pointer,
                getattr(codec, "cls", None) if isinstance(codec, HandleCodec) else codec.from_c,
            )
            setup.append(f"{tag} = _new({tag}_type)")
            words.append(tag)
            results.append(f"{tag}[0]" if type(codec) is IntegerCodec else f"{tag}_read({tag}[0])")
            types.append(f"{codec.ctype} *")
    function = ffi.cast(f"int(*)({', '.join(types) or 'void'})", call.address)
    namespace.update(_function=function, _new=ffi.new, _fail=call.fail, _type=type, _int=int)
    return [
        f"if {' and '.join(guards)}:",
        *(f"    {line}" for line in setup),
        "    try:",
        f"        _status = _function({', '.join(words)})",
        "    except OverflowError:",
        "        pass",
        "    else:",
        "        if not _status:",
        f"            return {', '.join(results) or ('True' if call.not_ready else 'None')}",
        f"        return False if _status == {call.not_ready} else _fail(_status, "
        f"({''.join(f'{n}, ' for n in names)}))",
    ]


def _is_scalar(parameter: Any) -> bool:
    role = parameter.slot["role"]
    if role not in ("value", "out") or parameter.length or not parameter.codec.native:
        return False
    return role == "out" or isinstance(parameter.codec, IntegerCodec | HandleCodec)


def _input(codec: Any, name: str, cls: str) -> tuple[str, str]:
    """The condition under which an argument is taken, and its word. CFFI checks the range."""
    if isinstance(codec, HandleCodec):
        guard = f"(_type({name}) is {cls} or {name} is None or _type({name}) is _int)"
        return guard, f"{name}._value if _type({name}) is {cls} else {name} or 0"
    if isinstance(codec, EnumCodec):
        return f"(_type({name}) is {cls} or _type({name}) is _int)", name
    return f"(_type({name}) is _int or isinstance({name}, _int))", name
