"""The rules that a rules file would give, from the declarations and the named outputs."""

from __future__ import annotations

from .._codegen.layout import PRIMITIVES
from .._codegen.model import (
    Array,
    CType,
    Enum,
    GeneratorError,
    Header,
    Named,
    Pointer,
    Signature,
)
from .._codegen.vocabulary import Vocabulary, is_char, is_const
from .cuda_types import shared_types


def status_rule(header: Header, vocabulary: Vocabulary) -> dict[str, str]:
    """A result is a status if it is an enum whose zero is named for success, like NVIDIA's."""
    statuses = set()
    for signature in header.functions.values():
        name = vocabulary.name_of(header, signature.result) or ""
        result = header.resolve(signature.result)
        members = dict(result.members) if isinstance(result, Enum) else _cuda_members(name)
        if any("success" in member.lower() and not value for member, value in members.items()):
            statuses.add(name)
    if len(statuses) > 1:
        raise GeneratorError(
            f"they return several statuses ({', '.join(sorted(statuses))}); "
            "make one prototype for each"
        )
    return {"status": statuses.pop()} if statuses else {}


def _cuda_members(name: str) -> dict[str, int]:
    members = shared_types()[name].definition.get("members", {}) if name in shared_types() else {}
    return {member: value for member, (value, _) in members.items()}


def pointer_rules(
    header: Header, vocabulary: Vocabulary, function: str, outputs: set[str]
) -> dict[str, str]:
    """A pointer that is not an output is plain memory: what it points to is never guessed."""
    signature = header.functions[function]
    rules = {}
    for position, member in enumerate(signature.parameters):
        name, ctype = member.name or f"arg{position}", header.resolve(member.type)
        if vocabulary.name_of(header, member.type) or not isinstance(ctype, Pointer):
            continue
        if name in outputs:
            if (
                is_const(ctype.target)
                or not isinstance(member.type, Pointer)
                or not _has_size(header, ctype.target)
            ):
                raise GeneratorError(
                    f"the output `{name}` of {function} points to no value that it can set"
                )
            rules[name] = "out"
        elif is_const(ctype.target) and is_char(ctype.target):
            rules[name] = "text?"
        else:
            rules[name] = "read" if is_const(ctype.target) else "write"
    if wrong := outputs - rules.keys():
        raise GeneratorError(
            f"`outputs` names `{min(wrong)}`, which is not a pointer of {function}"
        )
    return rules


def _has_size(header: Header, ctype: CType) -> bool:
    target = header.resolve(ctype)
    return (
        target.name in PRIMITIVES
        if isinstance(target, Named)
        else not isinstance(target, Signature | Array)
    )
