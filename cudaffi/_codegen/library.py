"""All that the generator knows about one library, from its snapshots and its rules."""

from __future__ import annotations

import filecmp
import marshal
from collections.abc import Collection, Mapping
from pathlib import Path

from .._system import targets
from . import snapshot
from .constants import constant_entries, type_entries
from .cython_layer import CythonLayer
from .ffi_modules import ModuleSource
from .layout import assumed_long, for_system
from .model import GeneratorError, Header
from .plans import misspelt_arrays
from .records import struct_entries
from .routes import Router
from .rules import Rules
from .schema import Catalog, Entry, Interface
from .settings import misspellings
from .vocabulary import Vocabulary

# Every supported Python reads this format, so one wheel serves them all.
_MARSHAL_VERSION = 4


def library_names(headers: Path) -> list[str]:
    return sorted(file.stem for file in headers.glob("rules/*.toml"))


class Library:
    """A pointer without a rule is an error, and so is a rule without a use, unless `spare_rules`.

    `unreviewed` versions come from a user, and what no rule covers in them is only `skipped`.
    """

    def __init__(
        self,
        name: str,
        rules: Rules,
        headers: dict[int, Header],
        unreviewed: Collection[int] = (),
        spare_rules: bool = False,
    ) -> None:
        strict = not unreviewed
        self.name = name
        self.rules = rules
        self.headers = headers
        self.vocabulary = Vocabulary(rules, headers)
        router = Router(self.vocabulary, unreviewed)
        self.functions = router.entries()
        self.skipped = router.skipped
        self.left_out = router.left_out
        types = type_entries(self.vocabulary) | struct_entries(self.vocabulary, strict)
        self.entries: dict[str, Entry] = (
            constant_entries(self.vocabulary, types) | types | self.functions
        )
        unused = () if spare_rules else rules.unused()
        problems = [*self.skipped.values(), *(f"unused rule {rule}" for rule in unused)]
        if not spare_rules:
            problems += misspellings(rules, {*self.entries, *self.vocabulary.expressions.names()})
            routes = (route for entry in self.functions.values() for route in entry["routes"])
            problems += misspelt_arrays([plan for _, plan in routes])
        if strict and problems:
            raise GeneratorError(
                "\n  ".join([f"rules/{name}.toml needs work:", *dict.fromkeys(problems)])
            )
        self._cython = CythonLayer(name, rules, headers) if rules["cython"] else None
        self.modules: dict[str, ModuleSource] = {}
        # Snapshots that share a module name it after the first, which must be one that was built.
        order = sorted(headers, key=lambda version: version in unreviewed)
        self.module_names = {version: self._add_module(version) for version in order}

    @classmethod
    def read(
        cls,
        name: str,
        folder: Path,
        added: Mapping[int, str] | None = None,
        spare_rules: bool = False,
        target: targets.Target | None = None,
    ) -> Library:
        """`added` gives the files of a user's snapshots, for versions that `folder` lacks."""
        added, target = added or {}, target or targets.of_this_python()
        rules = Rules.read(folder / "rules" / f"{name}.toml")
        alignments = rules["library"].get(target.system, {}).get("alignments", {})
        files = snapshot.find_snapshots(folder, name) | {v: Path(f) for v, f in added.items()}
        headers: dict[int, Header] = {}
        for version, file in sorted(files.items()):
            earlier = (v for v in headers if not {v, version} & added.keys())
            twin = next((v for v in earlier if filecmp.cmp(files[v], file, False)), None)
            headers[version] = (
                for_system(snapshot.read(file), target.long_bytes, alignments)
                if twin is None
                else headers[twin]
            )
        return cls(name, rules, headers, added.keys(), spare_rules)

    def catalog(self, sources: int = 0) -> bytes:
        """The bytes of the catalog's file. `sources` identifies the files that it is made from."""
        parts: list[bytes] = []
        distance = 0

        def place(part: object) -> int:
            nonlocal distance
            parts.append(_dump(part))
            distance += len(parts[-1])
            return distance

        tables: dict[int, dict[str, int]] = {}
        for name, entry in self.entries.items():
            tables.setdefault(len(name), {})[name] = place(entry)
        catalog = Catalog(
            library=self.rules["library"],
            advice=self.rules["advice"],
            attributes={
                self.vocabulary.canonical[enum]: {
                    self.entries[member]["value"]: ctype
                    for member, ctype in table.items()
                    if member in self.entries
                }
                for enum, table in self.rules["attributes"].items()
                if enum in self.vocabulary.canonical
            },
            elements={
                self.entries[member]["value"]: name
                for member, name in self.rules["elements"].items()
                if member in self.entries
            },
            modules={v: (name, self.modules[name].stamp) for v, name in self.module_names.items()},
            interfaces={version: place(self._interface(version)) for version in self.headers},
            cython=(place(layer.capsules()), place(layer.functions()))
            if (layer := self._cython)
            else (),
            tables={length: place(table) for length, table in tables.items()},
            skipped=self.skipped,
            left_out=self.left_out,
            sources=sources,
            long_bytes=assumed_long(self.headers[max(self.headers)]),
        )
        return b"".join([_dump(catalog), *reversed(parts)])

    def _interface(self, version: int) -> Interface:
        header = self.headers[version]
        wrappers = self.modules[self.module_names[version]].wrappers
        return Interface(wrappers=wrappers, symbols=header.symbols, per_thread=header.per_thread)

    def _add_module(self, version: int) -> str:
        signatures = {
            plan["signature"]
            for entry in self.functions.values()
            for versions, plan in entry["routes"]
            if version in versions
        }
        has_wrappers = not self.rules["library"].get("lib_through_libffi")
        header, cython = self.headers[version], self._cython
        forwarders = cython.c_source() if cython and cython.header is header else ""
        module = ModuleSource(header, signatures, has_wrappers, forwarders)
        twins = (name for name, other in self.modules.items() if other.stamp == module.stamp)
        name = next(twins, f"{self.name}_{version}")
        self.modules.setdefault(name, module)
        return name


def _dump(value: object) -> bytes:
    return marshal.dumps(value, _MARSHAL_VERSION)  # type: ignore[arg-type]
