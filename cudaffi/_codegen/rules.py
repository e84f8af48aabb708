"""A library's rules file, and which of its rules were used."""

from __future__ import annotations

import re
import tomllib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from .model import GeneratorError
from .schema import Slot

_RULE = re.compile(
    r"(?P<role>\w+)(?P<optional>\?)?(?:\[(?P<length>.+)\])?(?: as (?P<type>\w+))?"
    r"(?: (?P<failure>(?:also-)?on-failure)| (?P<argument>.+))?"
)
_LOOKED_UP = (
    "functions declarations single_outputs structs returns logs cleanups lifetimes bridges "
    "keep_gil device_bytes"
).split()
_WITH_MEMBERS = ("functions", "structs", "device_bytes")
_READ_WHOLE = (
    "library integer_handles picklable text_fields shared substitutes attributes advice"
).split()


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
    return slot


class Rules:
    def __init__(self, tables: dict[str, Any]) -> None:
        if unknown := tables.keys() - {*_LOOKED_UP, *_READ_WHOLE}:
            raise GeneratorError(f"unknown tables in the rules: {sorted(unknown)}")
        self._tables = tables
        self._used: set[tuple[str, ...]] = set()

    @classmethod
    def read(cls, path: Path) -> Rules:
        return cls(tomllib.loads(path.read_text(encoding="utf-8-sig")))

    def __getitem__(self, table: str) -> Any:
        return self._tables.get(table, {})

    def find(self, table: str, names: Iterable[str]) -> str | None:
        """The first of `names` that a table or list mentions."""
        name = next((name for name in names if name in self[table]), None)
        if name is not None:
            self._used.add((table, name))
        return name

    def get(self, table: str, names: Iterable[str]) -> str | None:
        name = self.find(table, names)
        return None if name is None else str(self[table][name])

    def member(self, table: str, names: Iterable[str], member: str) -> str | None:
        """The rule for a function's parameter or a struct's field."""
        name = self.find(table, names)
        if name is None or member not in self[table][name]:
            return None
        self._used.add((table, name, member))
        return str(self[table][name][member])

    def unused(self) -> Iterator[str]:
        for table in _LOOKED_UP:
            for name in self[table]:
                members = self[table][name] if table in _WITH_MEMBERS else ()
                for key in [(table, name), *((table, name, member) for member in members)]:
                    if key not in self._used:
                        yield ".".join(key)
