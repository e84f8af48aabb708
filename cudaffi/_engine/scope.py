"""Everything that belongs to one binding, built on first access."""

from __future__ import annotations

from .._dispatch.loader import default_loader
from .._dispatch.lock import lock
from ..errors import LibraryNotFoundError
from . import late
from .calls.call import Call
from .calls.function import Function, find_plan
from .values.codecs import EnumCodec, HandleCodec, built_in
from .values.structs import StructCodec, make_struct_class

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType
    from typing import Any

    from .._codegen.schema import Entry, Layout, Plan
    from .._dispatch.loader import Loader
    from .values.codecs import Codec

_defaults: dict[str, Scope] = {}


def default_scope(library: str) -> Scope:
    with lock:
        if library not in _defaults:
            _defaults[library] = Scope(default_loader(library))
        return _defaults[library]


class Scope:
    def __init__(self, loader: Loader) -> None:
        self.loader = loader
        self.catalog = loader.catalog
        too_small = self.catalog.library.get("too_small")
        self.too_small = self.catalog[too_small]["value"] if too_small else None
        self._names: dict[str, Any] = {}
        self._codecs: dict[str, Codec] = {}
        self._expressions: dict[str, tuple[CodeType, dict[str, Any]]] = {}

    def __getitem__(self, name: str) -> Any:
        if name not in self._names:
            with lock:
                if name not in self._names:
                    self._names[name] = self._build(name)
        return self._names[name]

    def compile(self, expression: str) -> tuple[CodeType, dict[str, Any]]:
        """A rule's expression, and those of the binding's names that it uses."""
        if expression not in self._expressions:
            code = compile(expression, "<rule>", "eval")
            names = {name: self[name] for name in code.co_names if name in self.catalog}
            self._expressions[expression] = code, names
        return self._expressions[expression]

    def codec(self, name: str) -> Codec:
        if name not in self._codecs:
            self._codecs.setdefault(name, built_in(name) or self._build_codec(name))
        return self._codecs[name]

    def call_class(self, plan: Plan) -> type[Call]:
        return late.ordered.OrderedCall if "is_ordered" in plan else Call

    def driver(self) -> Scope:
        return self if self.catalog.name == "driver" else default_scope("driver")

    def layout_of(self, name: str, entry: Entry) -> tuple[Layout, Any, bool]:
        """A struct's layout, the CFFI object that has it, and whether it may have grown since."""
        loaded = self.loader.load()
        for versions, layout in entry["layouts"]:
            if loaded.snapshot_of(name) in versions:
                return layout, loaded.module.ffi, loaded.is_newer_than_snapshots
        raise loaded.unavailable(name, entry["since"], entry["layouts"][-1][0][-1])

    def available(self, name: str) -> bool:
        try:
            loaded = self.loader.load()
        except LibraryNotFoundError:
            return False
        if name not in self.catalog:
            return False
        entry = self.catalog[name]
        if entry["kind"] == "function":
            return find_plan(entry, loaded) is not None
        if entry["kind"] == "struct":
            return any(loaded.snapshot in versions for versions, _ in entry["layouts"])
        return entry["since"] <= loaded.snapshot and (
            entry["kind"] != "alias" or self.available(entry["type"])
        )

    def _build(self, name: str) -> Any:
        entry = self.catalog[name]
        if entry["kind"] == "function":
            return Function(self, name, entry).public
        if entry["kind"] == "struct":
            return make_struct_class(self, name, entry)
        if entry["kind"] == "alias":
            return self[entry["type"]]
        return late.shared_names.shared(self.catalog.name, name)

    def _build_codec(self, name: str) -> Codec:
        owner, entry = self.catalog, self.catalog[name]
        while entry["kind"] in ("alias", "shared"):
            owner = owner.sibling(entry.get("library", owner.name))
            entry = owner[entry["type"]]
        if entry["kind"] == "struct":
            return StructCodec(self[name])
        return (
            EnumCodec(self[name], entry["signed"])
            if entry["kind"] == "enum"
            else HandleCodec(self[name])
        )


def restore_struct(library: str, name: str, content: bytes) -> Any:
    struct = default_scope(library)[name]()
    struct.buffer[:] = content
    return struct
