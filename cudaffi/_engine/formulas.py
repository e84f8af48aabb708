"""A rule's expression as a tree that the C engine computes, where it is one of integers."""

from __future__ import annotations

# What `ast` gives, without the time that it takes to import.
import _ast

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .call import Call

    # The operation, its number or function, and its operands.
    Formula = tuple[int, Any, tuple[Any, ...]]

# These match Arithmetic in engine.h.
NUMBER, SIGNED, UNSIGNED, CALL, IF, ADD, SUBTRACT, MULTIPLY, DIVIDE, LESS, EQUAL = range(11)
_BINARY = {_ast.Add: ADD, _ast.Sub: SUBTRACT, _ast.Mult: MULTIPLY, _ast.FloorDiv: DIVIDE}
_MAX_OPERANDS = 2


class _TooHardError(Exception):
    """It needs Python, as a list does."""


def translate(expression: str, call: Call) -> Formula | None:
    tree: Any = compile(expression, call.name, "eval", _ast.PyCF_ONLY_AST)
    try:
        return _translate(tree.body, call)
    except _TooHardError:
        return None


def number(value: int) -> Formula:
    return NUMBER, value, ()


def _apply(operation: int, *operands: Formula) -> Formula:
    return operation, None, operands


def _translate(node: Any, call: Call) -> Formula:
    def each(*nodes: Any) -> list[Formula]:
        return [_translate(operand, call) for operand in nodes]

    match node:
        case _ast.Constant(value=int(value)):
            return number(value)
        case _ast.Name():
            return _name(node.id, call)
        case _ast.UnaryOp(op=_ast.USub()):
            return _apply(SUBTRACT, number(0), *each(node.operand))
        case _ast.BinOp() if type(node.op) in _BINARY:
            return _apply(_BINARY[type(node.op)], *each(node.left, node.right))
        case _ast.IfExp():
            return _apply(IF, *each(node.test, node.body, node.orelse))
        case _ast.Compare(ops=[comparison]):
            return _compare(type(comparison), *each(node.left, *node.comparators))
        case _ast.BoolOp():
            *earlier, result = each(*node.values)
            for test in reversed(earlier):
                choices = (result, number(0)) if type(node.op) is _ast.And else (test, result)
                result = _apply(IF, test, *choices)
            return result
        case _ast.Call(func=_ast.Name(id="noted"), args=[_ast.Constant(value=fact), handle]):
            return CALL, call.facts(str(fact)).get, (*each(handle), number(0))
        case _ast.Call(func=_ast.Name(id=name), keywords=[]):
            return _call(name, each(*node.args), call)
    raise _TooHardError


def _name(name: str, call: Call) -> Formula:
    parameter = call.by_name.get(name)
    if parameter is None and "value" in (entry := call.scope.catalog[name]):
        return number(entry["value"])
    if parameter and parameter.slot["role"] in ("value", "count"):
        ctype = getattr(parameter.codec, "ctype", "")
        if "int" in ctype:
            return UNSIGNED if ctype.startswith("u") else SIGNED, parameter.position, ()
    raise _TooHardError


def _compare(comparison: type, left: Formula, right: Formula) -> Formula:
    if comparison in (_ast.Gt, _ast.LtE):
        left, right = right, left
    result = _apply(EQUAL if comparison in (_ast.Eq, _ast.NotEq) else LESS, left, right)
    if comparison in (_ast.NotEq, _ast.GtE, _ast.LtE):
        return _apply(EQUAL, result, number(0))
    if comparison in (_ast.Eq, _ast.Lt, _ast.Gt):
        return result
    raise _TooHardError


def _call(name: str, operands: list[Formula], call: Call) -> Formula:
    if name == "abs":
        name, operands = "max", [*operands, _apply(SUBTRACT, number(0), *operands)]
    if name in ("max", "min") and len(operands) == 2:
        low, high = operands
        return _apply(IF, _apply(LESS, low, high), *((high, low) if name == "max" else operands))
    if name in call.scope.catalog and len(operands) <= _MAX_OPERANDS:
        return CALL, call.scope[name], tuple(operands)
    raise _TooHardError
