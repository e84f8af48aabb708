"""Gives the C engine the plans that it can run."""

from __future__ import annotations

from . import _native
from .raw import thunk_for
from .structs import StructCodec

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .call import Call
    from .codecs import Codec
    from .roles.base import Parameter

    Step = tuple[Any, ...]

# These match Operation in engine.h. A step runs after those with a lower number.
VALUE, COUNT, TEXT, READ, WRITE, OVERWRITE, STRUCT, LIST, KERNEL_PARAMS, TYPED_PARAMS = range(10)
OUT, OUT_STRUCT, OUT_ATTRIBUTE = range(10, 13)
_MEMORY = {"read": READ, "write": WRITE, "overwrite": OVERWRITE}
_MAX_PARAMETERS = 16
_ANY_LENGTH, _NO_ARRAYS = -1, -2


def accelerate(function: Any, call: Call, status: Codec | None = None) -> None:
    """From now on, `function` runs in C if its plan allows.

    Given the codec of the `status`, it returns `(status, outputs...)` and never raises for one.
    """
    steps = [_step(call, parameter, status is None) for parameter in call.parameters]
    complete = [step for step in steps if step is not None]
    if call.is_plain and len(complete) == len(steps) <= _MAX_PARAMETERS:
        _native.install_plan(
            function.__self__,
            thunk_for(call.loaded.module, call.plan["signature"]),
            call.address,
            call.fail,
            call.not_ready,
            call.plan.get("keep_gil", False),
            len(call.inputs),
            tuple(sorted(complete, key=lambda step: min(step[0], OUT))),
            (status.native, (status.from_c(0),)) if status and status.native else None,
        )


def _step(call: Call, parameter: Parameter, takes_objects: bool) -> Step | None:
    role, codec = parameter.slot["role"], getattr(parameter, "codec", None)
    source = call.inputs.index(parameter) if parameter.is_input else 0

    def step(operation: int, detail: Any = None, related: int = -1, adjustment: int = 0) -> Step:
        return (
            operation,
            parameter.position,
            source,
            related,
            adjustment,
            _array_length(call, parameter) if takes_objects else (_NO_ARRAYS, 1),
            parameter.optional,
            detail,
        )

    if parameter.length is not None:
        name, _, less = parameter.length.partition(" - ")
        length = call.by_name.get(name)
        if (
            length is None
            or length.slot["role"] not in ("value", "count")
            or not (less or "0").isdecimal()
        ):
            return None
        if role in _MEMORY and not less:
            return step(_MEMORY[role], related=length.position)
        if role == "in" and codec and codec.native and parameter.slot["type"] != "address":
            return step(LIST, codec.native, length.position, -int(less or 0))
        return None
    if role == "count":
        source = next(i for i, other in enumerate(call.inputs) if other.length == parameter.name)
        return step(COUNT)
    if role == "get":
        return _attribute_step(parameter, step)
    if isinstance(codec, StructCodec):
        # CUDA may leave a count in an in/out struct that the Python engine has to check.
        changes_counts = role == "inout" and any(
            field.counts for field in codec.cls._fields.values()
        )
        return None if changes_counts else step(OUT_STRUCT if role == "out" else STRUCT, codec.cls)
    if role in ("value", "out") and codec and codec.native:
        return step(VALUE if role == "value" else OUT, codec.native)
    if role == "typed_params":
        return step(TYPED_PARAMS, parameter.scalars)  # type: ignore[attr-defined]
    operation = {"text": TEXT, "kernel_params": KERNEL_PARAMS, **_MEMORY}.get(role)
    return None if operation is None else step(operation)


def _array_length(call: Call, parameter: Parameter) -> tuple[int, int]:
    """Which argument counts the units that a `DeviceArray` must have here, and their size."""
    length = parameter.slot.get("device_bytes")
    if not length:
        is_taken = length is not None or parameter.slot["role"] == "value"
        return _ANY_LENGTH if is_taken else _NO_ARRAYS, 1
    unit, _, name = length.rpartition(" * ")
    count = call.by_name.get(name)
    if count in call.inputs and (unit or "1").isdecimal():
        return call.inputs.index(count), int(unit or 1)
    return _NO_ARRAYS, 1


def _attribute_step(parameter: Any, step: Any) -> Step:
    table = {number: codec.native for number, codec in parameter.scalar_codecs().items()}
    return step(OUT_ATTRIBUTE, table, parameter.selector.position)  # type: ignore[no-any-return]
