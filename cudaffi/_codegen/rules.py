"""A library's rules file, and which of its rules were used."""

from __future__ import annotations

import functools
import re
import tomllib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Final

from .model import GeneratorError
from .schema import Slot

_RULE = re.compile(
    r"(?P<role>\w+)(?P<optional>\?)?(?:\[(?P<length>.+)\])?(?: as (?P<type>\w+))?"
    r"(?: (?P<failure>(?:also-)?on-failure)| (?P<argument>.+))?"
)
_CLAUSES = re.compile(
    r"(?: of (?P<element_by>.+?))?(?: aligned to (?P<alignment>.+?))?"
    r"(?: in (?P<order>C|column|one) order)?(?: with strides (?P<strides>.+?))?"
    r"(?: transposed if (?P<transposed>.+?))?"
    r"(?: only read if (?P<only_read>.+?))?"
    r"(?: sized by (?P<sized_by>\w+))?(?: supplied with (?P<supplied>.+?))?"
    r"(?: (?P<verb>kept by|reused from) (?P<handle>\w+)"
    r"(?: under (?P<kept_as>\w+))?(?: for(?P<variants>(?: \w+)+?))?)?"
    r"(?: on host if (?P<on_host>.+))?"
)
_LOOKED_UP = (
    "functions declarations single_outputs structs returns logs cleanups lifetimes bridges "
    "keep_gil device_bytes formulas streams notes forgets overlaps refusals queries failures "
    "queues_work only_in_lib void_pointers batches extents kept only_reads"
).split()
_WITH_MEMBERS = (
    "functions structs device_bytes notes overlaps refusals void_pointers batches kept".split()
)
_READ_WHOLE = (
    "library integer_handles picklable text_fields shared substitutes attributes advice elements "
    "cython"
).split()
ARRAY_ROLES = ("device", "scalar")
# These are device pointers for which None lets the engine supply the memory.
_SUPPLIED_ROLES = ("workspace", "info")
EXPRESSION_CLAUSES: Final = (
    "element_by",
    "alignment",
    "strides",
    "transposed",
    "only_read",
    "supplied",
    "on_host",
)


def without_revision(name: str) -> str:
    return re.sub(r"_[vV]\d+$", "", name)


def parse_rule(text: str) -> Slot:
    match = _RULE.fullmatch(text)
    if match is None:
        raise GeneratorError(f"the rule {text!r} is malformed; see docs/rules.md")
    slot = Slot(role=match["role"])
    if match["optional"]:
        slot["optional"] = True
    if match["failure"]:
        slot["on_failure"] = "only" if match["failure"] == "on-failure" else "also"
    for key in ("length", "type", "argument"):
        if match[key]:
            slot[key] = match[key]
    if slot["role"] in _SUPPLIED_ROLES:
        if "length" not in slot:
            raise GeneratorError(f"the rule {text!r} needs a length; see docs/rules.md")
        slot["purpose"], slot["supplied"], slot["role"] = slot["role"], slot["length"], "device"
    is_kept = slot.get("argument", "").startswith("kept by ")
    if is_kept or (slot["role"] in ARRAY_ROLES and "argument" in slot):
        _add_clauses(slot, text)
    elif slot["role"] == "set" and " kept by " in slot.get("argument", ""):
        slot["argument"], _, slot["keeper"] = slot["argument"].partition(" kept by ")
    elif slot["role"] == "out" and slot.get("argument") == "lasting":
        slot["lasting"], slot["on_failure"] = bool(slot.pop("argument")), "also"
    return slot


def _add_clauses(slot: Slot, text: str) -> None:
    clauses = _CLAUSES.fullmatch(f" {slot.pop('argument')}")
    if clauses is None:
        raise GeneratorError(f"the rule {text!r} is malformed; see docs/rules.md")
    for clause in (*EXPRESSION_CLAUSES, "order", "sized_by", "kept_as"):
        if clauses[clause]:
            slot[clause] = clauses[clause]
    if clauses["verb"]:
        handles = clauses["handle"] + (clauses["variants"] or "")
        slot["keeper" if clauses["verb"] == "kept by" else "reused_from"] = handles
    is_for_workspaces = clauses["sized_by"] or clauses["supplied"] or "reused_from" in slot
    if is_for_workspaces and slot.get("purpose") != "workspace":
        raise GeneratorError(f"the rule {text!r} has a clause that only a workspace takes")


def _patterns(keys: Iterable[str]) -> list[tuple[str, re.Pattern[str]]]:
    """The keys that stand between slashes."""
    try:
        return [(key, re.compile(key[1:-1])) for key in keys if key[:1] == key[-1:] == "/"]
    except re.error as error:
        raise GeneratorError(f"the pattern /{error.pattern!s}/ is malformed: {error}") from None


class Rules:
    def __init__(self, tables: dict[str, Any]) -> None:
        if unknown := tables.keys() - {*_LOOKED_UP, *_READ_WHOLE}:
            raise GeneratorError(f"unknown tables in the rules: {sorted(unknown)}")
        self._tables = tables
        self._used: set[tuple[str, ...]] = set()
        self._keys = functools.cache(self._matching_keys)

    @classmethod
    def read(cls, path: Path) -> Rules:
        return cls(tomllib.loads(path.read_text(encoding="utf-8-sig")))

    def __getitem__(self, table: str) -> Any:
        return self._tables.get(table, {})

    def find(self, table: str, names: Iterable[str]) -> str | None:
        """The first of `names` that a table or list mentions, or else the first pattern for one."""
        key = next(iter(self._keys(table, *names)), None)
        if key is not None:
            self._used.add((table, key))
        return key

    def get(self, table: str, names: Iterable[str]) -> str | None:
        name = self.find(table, names)
        return None if name is None else str(self[table][name])

    def filled_in(self, table: str, name: str) -> str | None:
        """A rule in which `\\1` and so on stand for the groups of its pattern."""
        if (key := self.find(table, [name])) is None:
            return None
        match = re.fullmatch(key[1:-1], name)
        return match.expand(self[table][key]) if match else str(self[table][key])

    def member(self, table: str, names: Iterable[str], member: str) -> str | None:
        """The rule for a function's parameter or a struct's field."""
        return next(map(str, self.members(table, names, member)), None)

    def members(self, table: str, names: Iterable[str], member: str) -> Iterator[Any]:
        """All such rules, best first."""
        self.find(table, names)
        for key in self._keys(table, *names):
            rules = self[table][key]
            matching = (name for name, pattern in _patterns(rules) if pattern.fullmatch(member))
            if (name := member if member in rules else next(matching, None)) is not None:
                self._used |= {(table, key), (table, key, name)}
                yield rules[name]

    def _matching_keys(self, table: str, *names: str) -> list[str]:
        exact = [name for name in names if name in self[table]][:1]
        patterns = _patterns(self[table])
        return exact + [key for key, pattern in patterns if any(map(pattern.fullmatch, names))]

    def unused(self) -> Iterator[str]:
        for table in _LOOKED_UP:
            for name in self[table]:
                members = self[table][name] if table in _WITH_MEMBERS else ()
                for key in [(table, name), *((table, name, member) for member in members)]:
                    if key not in self._used:
                        yield ".".join(key)
