"""Turns a function's declaration and rules into its call plan."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import chain

from .cprint import declare
from .elements import element_of
from .model import CType, GeneratorError, Header, Member, Named, Pointer, Record, Signature
from .rules import ARRAY_ROLES, EXPRESSION_CLAUSES, parse_rule, without_revision
from .schema import CallbackPlan, Plan, Slot
from .vocabulary import Vocabulary, is_char, is_const, is_void, python_name

_DROPPED = {"count", "size", "length", "sizeof"}
_RETURNED = {"out", "str", "bytes", "ptx", "struct", "borrowed", "get"}
_UNTYPED = {"text", "read", "write", "image", "str", "bytes", "ptx", "kernel_params", "userdata"}
_TYPED_BY_ATTRIBUTE = {"get", "set", "slots"}
_CALLBACK_LIFETIMES = [[word] for word in ("call", "held", "once", "queued", "forever")]
_LIKE_A_COUNT = re.compile(r"(?i)count|^n(um|b|r)|len(gth)?$")


class UncoveredError(GeneratorError):
    """A pointer that neither a convention nor a rule covers."""


def inputs_of(plan: Plan) -> list[Slot]:
    return [p for p in plan["parameters"] if p["role"] not in _DROPPED | _RETURNED]


def outputs_of(plan: Plan, vocabulary: Vocabulary) -> list[Slot]:
    def returned(slot: Slot) -> bool:
        if slot["role"] == "inout":
            return "length" not in slot and vocabulary.kinds.get(slot["type"]) != "struct"
        return slot["role"] in _RETURNED and slot.get("on_failure") != "only"

    result = [plan["result"]] if plan["result"]["role"] not in ("check", "void") else []
    return result + [slot for slot in plan["parameters"] if returned(slot)]


def plan_callback(vocabulary: Vocabulary, header: Header, ctype: CType) -> CallbackPlan:
    pointer = header.resolve(ctype)
    if not (isinstance(pointer, Pointer) and isinstance(pointer.target, Signature)):
        raise GeneratorError(f"{declare(ctype)} is not a callback")
    parameters: list[tuple[str, str]] = []
    for member in pointer.target.parameters:
        target = member.type.target if isinstance(member.type, Pointer) else None
        if target and is_void(target) and ("userdata", "address") not in parameters:
            parameters.append(("userdata", "address"))
        elif target and isinstance(header.resolve(target), Record):
            parameters.append(("in", vocabulary.pointee_name(header, target)))
        else:
            parameters.append(("value", vocabulary.pointee_name(header, member.type)))
    result = pointer.target.result
    name = "void" if is_void(result) else vocabulary.pointee_name(header, result)
    return CallbackPlan(result=name, parameters=parameters)


class Planner:
    """Plans one symbol of one snapshot. `name` is what the rules call it."""

    def __init__(
        self, vocabulary: Vocabulary, header: Header, name: str, signature: Signature
    ) -> None:
        self.vocabulary = vocabulary
        self.rules = vocabulary.rules
        self.header = header
        self.names = (name, without_revision(name.removesuffix("_64")))
        self.signature = signature

    def plan(self, symbol: str) -> Plan:
        types = [self.signature.result, *(member.type for member in self.signature.parameters)]
        plan = Plan(
            symbol=symbol,
            signature=tuple(self.vocabulary.erased(self.header, ctype) for ctype in types),
            parameters=self._parameters(),
            result=self._result(),
        )
        if symbol in self.header.per_thread:
            plan["per_thread"] = self.header.per_thread[symbol]
        if log := self.rules.get("logs", self.names):
            plan["log"] = log
        if cleanup := self.rules.get("cleanups", self.names):
            plan["cleanup"] = cleanup
        if lifetime := self.rules.get("lifetimes", self.names):
            action, parameter = lifetime.split()
            plan["lifetime"] = (action, parameter)
        if self.rules.find("keep_gil", self.names[:1]):
            plan["keep_gil"] = True
        try:
            self._add_stream(plan)
            self._add_notes(plan)
            self._add_kept(plan)
            self._add_refusals(plan)
            self._add_graphs(plan)
            self._add_progress(plan)
            self._check_names(plan)
        except GeneratorError as error:
            raise type(error)(f"{self.names[0]}: {error}") from None
        if {"stream", "notes", "forgets", "kept", "group", "progress"} & plan.keys() or any(
            {"keeper", "lasting", "refusals"} & slot.keys() or "noted(" in slot.get("length", "")
            for slot in plan["parameters"]
        ):
            plan["is_ordered"] = True
        return plan

    def _expand(self, text: str, this: str = "this") -> str:
        """`this` is the parameter that a note or a refusal is about."""
        text = re.sub(r"\bthis\b", this, text)
        names = [python_name(member.name) for member in self.signature.parameters]
        return self.vocabulary.expressions.expand(text, names, self.header)

    def _add_stream(self, plan: Plan) -> None:
        arrays = [slot for slot in plan["parameters"] if slot["role"] in ARRAY_ROLES]
        for slot in arrays:
            if overlap := self.rules.member("overlaps", self.names, slot["name"]):
                slot["overlap"] = overlap
            for key in ("length", "overlap", *EXPRESSION_CLAUSES):
                if key in slot:
                    slot[key] = self._expand(slot[key])
            if slot.get("purpose") == "info":
                slot["means"] = self.rules.get("failures", self.names) or ""
        library = self.rules["library"]
        has_own_arrays = any("keeper" not in slot for slot in arrays)
        if has_own_arrays or self.rules.find("queues_work", self.names):
            stream = self.rules.get("streams", self.names)
            if stream is None:
                raise UncoveredError("no rule gives the stream that uses its arrays")
            plan["stream"] = self._expand(stream)
            self._add_keepers(plan)
        elif takers := [slot for slot in plan["parameters"] if _takes_our_arrays(slot)]:
            self._add_optional_stream(plan, takers)
        if self.names[0] in library.get("group", ()):
            plan["group"] = 1 if self.names[0] == library["group"][0] else -1

    def _add_keepers(self, plan: Plan) -> None:
        types = self.rules["library"].get("keepers", ())
        only_reads = (self.rules.get("only_reads", self.names) or "").split()
        plan["keepers"] = []
        for member, slot in zip(self.signature.parameters, plan["parameters"], strict=True):
            if isinstance(member.type, Named) and member.type.name in types:
                plan["keepers"].append(slot["name"])
                is_read = self.vocabulary.is_const_handle(self.header, member.type)
                slot["writable"] = not (is_read or slot["name"] in only_reads)
                if overlap := self.rules.member("overlaps", self.names, slot["name"]):
                    slot["overlap"] = self._expand(overlap)
        if only_reads:
            plan["only_reads"] = only_reads

    def _add_optional_stream(self, plan: Plan, takers: list[Slot]) -> None:
        """Without a rule the function queues no work, and only gets an array's address."""
        if (stream := self.rules.get("streams", self.names)) is not None:
            plan["stream"] = self._expand(stream)
            for slot in takers:
                is_source = slot["name"] in self.rules["library"].get("sources", ())
                slot["writable"] = slot["role"] != "read" and not is_source

    def _add_notes(self, plan: Plan) -> None:
        notes = [
            (python_name(member.name), fact, self._expand(text, python_name(member.name)))
            for member in self.signature.parameters
            for facts in self.rules.members("notes", self.names, member.name)
            for fact, text in facts.items()
        ]
        if notes:
            plan["notes"] = notes
        if handle := self.rules.get("forgets", self.names):
            plan["forgets"] = handle

    def _add_kept(self, plan: Plan) -> None:
        for handle in (slot["name"] for slot in plan["parameters"]):
            for rules in self.rules.members("kept", self.names, handle):
                for name, text in rules.items():
                    rule = parse_rule(text)
                    if rule.keys() - {"only_read"} != {"role", "length"}:
                        raise GeneratorError(f"the rule {text!r} of [kept] is malformed")
                    rule["length"] = self._expand(rule["length"], handle)
                    if "only_read" in rule:
                        rule["only_read"] = self._expand(rule["only_read"], handle)
                    attribute = self.vocabulary.expressions.constant(name)
                    key = name if attribute is None else attribute
                    plan.setdefault("kept", []).append((handle, key, rule))

    def _add_refusals(self, plan: Plan) -> None:
        for slot in plan["parameters"]:
            for rule in chain(*self.rules.members("refusals", self.names, slot["name"])):
                if not isinstance(rule, dict) or rule.keys() != {"when", "says"}:
                    raise GeneratorError(f"a refusal of `{slot['name']}` needs `when` and `says`")
                when = self._expand(rule["when"], slot["name"])
                slot.setdefault("refusals", []).append((when, rule["says"]))

    def _add_graphs(self, plan: Plan) -> None:
        destroyers = self.rules["library"].get("graphs_need", {})
        handles = [
            python_name(member.name)
            for member in self.signature.parameters
            if isinstance(member.type, Named) and member.type.name in destroyers
        ]
        if handles and "stream" in plan:
            plan["graphs_need"] = handles
        if set(self.names) & set(destroyers.values()):
            if [plan.get("forgets")] != handles:
                raise GeneratorError("it destroys a handle that [forgets] does not name")
            plan["waits_for_graphs"] = True

    def _add_progress(self, plan: Plan) -> None:
        progress = self.rules["library"].get("progress")
        if progress and progress["of"] in [slot["name"] for slot in inputs_of(plan)]:
            plan["progress"] = self._expand(progress["is"])

    def _check_names(self, plan: Plan) -> None:
        """Refuses a misspelt name in a rule, which would otherwise show only in a call."""
        names = {slot["name"] for slot in plan["parameters"]}
        texts = [plan.get("log"), plan.get("cleanup")]
        references = [plan.get("forgets"), plan.get("lifetime", ("", ""))[1]]
        for slot in plan["parameters"]:
            if slot["role"] in ("read", "write", "out") and "length" in slot:
                slot["length"] = self._expand_if_needed(slot["length"])
            texts += [slot.get("length"), slot.get("device_bytes")]
            references += f"{slot.get('keeper', '')} {slot.get('reused_from', '')}".split()
            references.append(slot.get("sized_by"))
            words = slot.get("argument", "").split()
            if slot["role"] == "size":
                texts.append(slot.get("argument"))
            elif slot["role"] == "callback" and words[:1] not in _CALLBACK_LIFETIMES:
                raise GeneratorError(f"`{slot['name']}` needs a lifetime; see docs/rules.md")
            else:
                references += words[slot["role"] == "callback" :]
        for text in filter(None, texts):
            self.vocabulary.expressions.check(text, {*names, "noted"})
        if unknown := set(filter(None, references)) - names:
            raise GeneratorError(f"`{min(unknown)}` in a rule is not a parameter")

    def _expand_if_needed(self, text: str) -> str:
        """Messages quote a length, so one that needs no writing out keeps its spelling."""
        return self._expand(text) if self.rules["formulas"] else text

    def _result(self) -> Slot:
        ctype = self.signature.result
        if is_void(ctype):
            return Slot(name="result", role="void")
        name = self.vocabulary.pointee_name(self.header, ctype)
        library = self.rules["library"]
        status = self.vocabulary.canonical.get(library.get("status", ""))
        default = "check" if name in (status, library.get("status_struct")) else "value"
        rule = self.rules.get("returns", self.names) or default
        return {"name": "result", "type": name, **parse_rule(rule)}

    def _parameters(self) -> list[Slot]:
        rules = {member.name: self._rule(member) for member in self.signature.parameters}
        slots = {name: parse_rule(rule) for name, rule in rules.items() if rule}
        counted = {
            slot.get("length")
            for slot in slots.values()
            if slot["role"] in ("in", "inout", "slots")
        }
        sizing = {slot.get("length") for slot in slots.values() if slot["role"] in _RETURNED}
        for name in rules.keys() - slots.keys():
            if name in sizing - counted:
                raise UncoveredError(f"{self.names[0]}: `{name}` sizes an output and needs a rule")
            slots[name] = Slot(role="count" if name in counted else "value")
        return [self._complete(member, slots[member.name]) for member in self.signature.parameters]

    def _rule(self, member: Member) -> str | None:
        declaration = re.sub(r"\b(struct|enum|union) ", "", declare(member.type, member.name))
        rule = self.rules.member("functions", self.names, member.name)
        rule = rule or self.rules.get("declarations", [declaration])
        if rule or self.vocabulary.name_of(self.header, member.type):
            return rule
        if isinstance(member.type, Pointer) and (rule := self._convention(member.type.target)):
            return rule
        raise UncoveredError(f"{self.names[0]}: no rule covers `{declaration}`")

    def _convention(self, target: CType) -> str | None:
        if not (isinstance(target, Named) and target.const):
            single = not (is_void(target) or is_char(target) or isinstance(target, Signature))
            return "out" if single and self.rules.find("single_outputs", self.names) else None
        if is_char(target):
            return "text"
        if not self.rules["library"].get("const_structs_are_inputs"):
            return None
        counts = any(
            _LIKE_A_COUNT.search(member.name) and not isinstance(member.type, Pointer)
            for member in self.signature.parameters
        )
        return "in" if isinstance(self.header.resolve(target), Record) and not counts else None

    def _complete_item(self, slot: Slot, element: CType) -> Slot:
        slot["writable"] = not is_const(element)
        if "element_by" not in slot:
            slot["element"] = element_of(self.header, element)
        names = ["item", *(python_name(member.name) for member in self.signature.parameters)]
        for key in ("length", *EXPRESSION_CLAUSES):
            if key in slot:
                slot[key] = self.vocabulary.expressions.expand(slot[key], names, self.header)
        return slot

    def _complete(self, member: Member, slot: Slot) -> Slot:
        """Add the name, and the type that the declaration implies."""
        slot["name"], role, ctype = python_name(member.name), slot["role"], member.type
        if role in ARRAY_ROLES:
            target = self._target(ctype)
            slot["writable"] = not is_const(target)
            if isinstance(target, Pointer) and not is_const(target.target):
                slot["leads_to_outputs"] = True
            if item := self.rules.member("batches", self.names, member.name):
                slot["item"] = self._complete_item(parse_rule(item), self._target(target))
            is_untyped = is_void(target) and "element_by" not in slot
            if is_untyped and (by := self.rules.member("void_pointers", self.names, member.name)):
                slot["element_by"] = by
            if "element_by" not in slot:
                slot["element"] = slot.pop("type", "") or element_of(self.header, target)
            return slot
        if role == "callback":
            slot["callback"] = plan_callback(self.vocabulary, self.header, ctype)
        elif role in _DROPPED and isinstance(ctype, Pointer):
            slot["indirect"], ctype = True, ctype.target
        elif role in ("in", "inout", "out", "struct"):
            ctype = self._target(ctype)
        elif role == "borrowed":
            ctype = self._target(self._target(ctype))
            if is_void(ctype) or slot.get("type") == "bytes":
                slot.pop("type", None)
                return slot
        elif role not in {"value", *_DROPPED, *_UNTYPED, *_TYPED_BY_ATTRIBUTE}:
            raise GeneratorError(f"{self.names[0]}: `{role}` is not a role; see docs/rules.md")
        if role not in {"callback", *_UNTYPED, *_TYPED_BY_ATTRIBUTE} and "type" not in slot:
            slot["type"] = self.vocabulary.pointee_name(self.header, ctype)
        if (nbytes := self.rules.member("device_bytes", self.names, member.name)) is not None:
            slot["device_bytes"] = nbytes
        self.vocabulary.note_declared(member.type, slot)
        return slot

    def _target(self, ctype: CType) -> CType:
        if not isinstance(pointer := self.header.resolve(ctype), Pointer):
            raise GeneratorError(f"{self.names[0]}: a rule takes {declare(ctype)} for a pointer")
        return pointer.target


def _takes_our_arrays(slot: Slot) -> bool:
    return "device_bytes" in slot or slot["role"] in ("read", "write", "kernel_params")


def misspelt_arrays(plans: list[Plan]) -> Iterator[str]:
    """The names in [kept] and [only_reads] that no handle keeps an array under."""
    slots = [slot for plan in plans for slot in plan["parameters"]]
    known = {s.get("kept_as", s["name"]) for s in slots if {"keeper", "reused_from"} & s.keys()}
    known.update(handle for plan in plans for handle in plan.get("keepers", ()))
    for plan in plans:
        for name in [*(key for _, key, _ in plan.get("kept", ())), *plan.get("only_reads", ())]:
            if isinstance(name, str) and name not in known:
                yield f"no handle keeps an array under `{name}`"
