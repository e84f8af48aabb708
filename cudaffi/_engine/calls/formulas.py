"""A rule's expression as a tree that the C engine computes, where it is one of integers."""

from __future__ import annotations

# What `ast` gives, without the time that it takes to import.
import _ast

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from ..roles.base import Parameter
    from ..values.structs import Struct
    from .call import Call

    # The operation, its number, its operands, and for a question whom it asks.
    Formula = tuple[Any, ...]
    # Gives the formula of a field that is named by its path.
    Fields = Callable[[list[str]], Formula]

# SIGNED and UNSIGNED are the word at the position that their number gives. REPEATED is only a root:
# it is its first operand, which reads only the words that are its other operands.
NUMBER, SIGNED, UNSIGNED, REPEATED = range(4)
# IF_LESS and IF_EQUAL compare two operands, to choose between two more.
IF_LESS, IF_EQUAL, ADD, SUBTRACT, MULTIPLY, DIVIDE, SPREAD = range(4, 11)
# FIELD reads an unsigned integer in a struct. Its number is the offset, and its operands are the
# struct's address and the integer's size.
FIELD = 11
# These operations ask the notes or the library. Their number is the place of the answer.
NOTED, CALL, ASKED = range(12, 15)
MAX_ANSWERS = 64
# How many numbers a rule's `with strides` gives.
STRIDES = 3
# The number of a type that no library has: that of an array of addresses.
ADDRESSES = -2
_MAX_OPERANDS = 2
_BINARY = {_ast.Add: ADD, _ast.Sub: SUBTRACT, _ast.Mult: MULTIPLY, _ast.FloorDiv: DIVIDE}
_ZERO, _ONE = (NUMBER, 0, ()), (NUMBER, 1, ())
# C is unsure of a division by zero, so a call that gets this far runs in Python.
_UNSURE = DIVIDE, 0, (_ZERO, _ZERO)


class _TooHardError(Exception):
    """The expression needs Python, as one with a list does."""


def translate(
    expression: str, call: Call, part: Callable[[Formula], Formula] = lambda whole: whole
) -> dict[str, Any] | None:
    try:
        formula = part(_value(_parse(expression), call))
    except _TooHardError:
        return None
    nodes = _nodes(formula)
    if len(nodes) > 1 and not any(node[0] >= NOTED for node in nodes):
        words = {node for node in nodes if node[0] in (SIGNED, UNSIGNED)}
        formula = _apply(REPEATED, formula, *words)
    return _for_c(*formula)


def extents_of(call: Call, position: int, cls: type[Struct], base: int = 0) -> list[dict[str, Any]]:
    """The offset of each pointer in a struct's `[extents]`, and the bytes that it must have.

    The struct lies `base` bytes into the one that is given for the parameter at `position`.
    """

    def find(path: list[str]) -> tuple[int, Any]:
        field = cls._fields[path[0]]
        offset = base + field.offset
        for name in path[1:]:
            field = field.codec.cls._fields[name]  # type: ignore[attr-defined]
            offset += field.offset
        return offset, field

    def read(path: list[str]) -> Formula:
        if path[0] not in cls._fields:  # Only Python can ask the library.
            return _UNSURE
        offset, field = find(path)
        return FIELD, offset, ((UNSIGNED, position, ()), (NUMBER, field.codec.native["size"], ()))

    extents = []
    for path, needs in cls._layout.get("extents", {}).items():
        offset, field = find(path.split("."))
        if needs:
            length = _value(_parse(needs), call, read)
            extents.append({"offset": offset, "length": _for_c(*length)})
        else:
            extents += extents_of(call, position, field.codec.cls, offset)
    return extents


def leading_dimension(length: Formula, stride: Formula = _ZERO) -> Formula:
    """The formula of `leading_dimension` in extents.py, from that of a length."""
    operation, _, operands, *_ = length
    if operation == SPREAD:
        return leading_dimension(operands[0], operands[2])
    if operation in (IF_LESS, IF_EQUAL):
        yes, no = (leading_dimension(each, stride) for each in operands[2:])
        return yes if yes == no else _apply(operation, *operands[:2], yes, no)
    return _ZERO if length == _ONE else stride


def any_refusal(parameters: list[Parameter]) -> str:
    """The expression that is true if the rules refuse one of these arguments."""
    conditions = (when for each in parameters for when, _ in each.slot.get("refusals", ()))
    return " + ".join(f"(1 if ({when}) else 0)" for when in conditions) or "0"


def _parse(expression: str) -> Any:
    tree: Any = compile(expression, "<rule>", "eval", _ast.PyCF_ONLY_AST)
    return tree.body


def _for_c(
    operation: int, number: int, operands: tuple[Formula, ...], source: object = None
) -> dict[str, Any]:
    parts = tuple(_for_c(*operand) for operand in operands)
    return {"operation": operation, "number": number, "operands": parts, "source": source}


def _nodes(formula: Formula) -> list[Formula]:
    return [formula, *(node for operand in formula[2] for node in _nodes(operand))]


def _apply(operation: int, *operands: Formula) -> Formula:
    return operation, 0, operands


def _value(node: Any, call: Call, fields: Fields | None = None) -> Formula:
    def each(*nodes: Any) -> list[Formula]:
        return [_value(operand, call, fields) for operand in nodes]

    match node:
        case _ast.Constant(value=int(value)):
            return NUMBER, value, ()
        case _ast.Name() | _ast.Attribute() if fields:
            return fields(_path(node))
        case _ast.Call(func=_ast.Name(id="int"), args=[handle]) if fields:
            return _value(handle, call, fields)
        case _ast.Name():
            return _name(node.id, call)
        case _ast.UnaryOp(op=_ast.USub()):
            return _apply(SUBTRACT, _ZERO, *each(node.operand))
        case _ast.BinOp() if type(node.op) in _BINARY:
            return _apply(_BINARY[type(node.op)], *each(node.left, node.right))
        case _ast.IfExp():
            yes, no = each(node.body, node.orelse)
            return _choose(node.test, yes, no, call, fields)
        case _ast.Subscript(value=_ast.Tuple(elts=items), slice=_ast.Constant(value=int(index))):
            return _value(items[index], call, fields)
        case _ast.Compare():
            return _choose(node, _ONE, _ZERO, call, fields)
        case _ast.BoolOp():
            result = _value(node.values[-1], call, fields)
            for test in reversed(node.values[:-1]):
                yes, no = (result, _ZERO) if type(node.op) is _ast.And else (*each(test), result)
                result = _choose(test, yes, no, call, fields)
            return result
        case _ast.Call(func=_ast.Name(id="noted"), args=[_ast.Constant(value=fact), handle]):
            return _question(NOTED, call.state.facts[str(fact)], each(handle), call)
        case _ast.Call(func=_ast.Name(id="repeats")):
            return _UNSURE
        case _ast.Call(func=_ast.Name(id=name), keywords=[]):
            return _call(name, each(*node.args), call)
    raise _TooHardError


def _path(node: Any) -> list[str]:
    """The names in `a.b.c`. One that starts with anything else gets an empty name there."""
    if isinstance(node, _ast.Attribute):
        return [*_path(node.value), node.attr]
    return [node.id if isinstance(node, _ast.Name) else ""]


def _choose(test: Any, yes: Formula, no: Formula, call: Call, fields: Fields | None) -> Formula:
    """`yes if test else no`, in which each comparison leads straight to what follows from it."""
    match test:
        case _ast.BoolOp() if (no if type(test.op) is _ast.And else yes)[2]:
            # Each part would get a copy of that branch, and nested tests would multiply those.
            return _apply(IF_EQUAL, _choose(test, _ONE, _ZERO, call, fields), _ZERO, no, yes)
        case _ast.BoolOp(op=_ast.And()):
            for part in reversed(test.values):
                yes = _choose(part, yes, no, call, fields)
            return yes
        case _ast.BoolOp():
            for part in reversed(test.values):
                no = _choose(part, yes, no, call, fields)
            return no
        case _ast.Compare(ops=[comparison], comparators=[other]):
            left, right = _value(test.left, call, fields), _value(other, call, fields)
            return _compare(type(comparison), left, right, yes, no)
        case _ast.Compare():
            raise _TooHardError
    return _apply(IF_EQUAL, _value(test, call, fields), _ZERO, no, yes)


def _compare(comparison: type, left: Formula, right: Formula, yes: Formula, no: Formula) -> Formula:
    if comparison in (_ast.Gt, _ast.LtE):
        left, right = right, left
    if comparison in (_ast.NotEq, _ast.GtE, _ast.LtE):
        yes, no = no, yes
    elif comparison not in (_ast.Eq, _ast.Lt, _ast.Gt):
        raise _TooHardError
    return _apply(
        IF_EQUAL if comparison in (_ast.Eq, _ast.NotEq) else IF_LESS, left, right, yes, no
    )


def _name(name: str, call: Call) -> Formula:
    if name == "ADDRESSES":
        return NUMBER, ADDRESSES, ()
    parameter = call.by_name.get(name)
    if parameter and parameter.slot["role"] == "device":
        return UNSIGNED, parameter.position, ()
    if parameter is None and "value" in (entry := call.scope.catalog[name]):
        return NUMBER, entry["value"], ()
    if parameter and parameter.slot["role"] in ("value", "count"):
        ctype = getattr(parameter.codec, "ctype", "")
        if "int" in ctype:
            return UNSIGNED if ctype.startswith("u") else SIGNED, parameter.position, ()
    raise _TooHardError


def _call(name: str, operands: list[Formula], call: Call) -> Formula:
    if name == "spread":
        return _apply(SPREAD, *operands)
    if name == "asked":
        return _question(ASKED, None, operands, call)
    if name == "abs":
        name, operands = "max", [*operands, _apply(SUBTRACT, _ZERO, *operands)]
    if name in ("max", "min") and len(operands) == 2:
        return _apply(IF_LESS, *operands, *(reversed(operands) if name == "max" else operands))
    if name in call.scope.catalog and len(operands) <= _MAX_OPERANDS:
        return _question(CALL, call.scope[name], operands, call)
    raise _TooHardError


def _question(operation: int, source: object, operands: list[Formula], call: Call) -> Formula:
    """A question's formula. All of a call's formulas share one place for each answer."""
    question = id(source), operands
    if question not in call.questions:
        call.questions.append(question)
    if (place := call.questions.index(question)) >= MAX_ANSWERS:
        raise _TooHardError
    return operation, place, tuple(operands), source
