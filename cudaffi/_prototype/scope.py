"""The names of a prototype. Its enums and handles are its own, unless cudaffi binds them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from .._binding import Binding
from .._engine.calls.call import Call
from .._engine.calls.function import Function
from .._engine.scope import Scope
from .._engine.shared_names import shared
from .._engine.values import memory
from .._engine.values.enums import make_enum_class
from .._engine.values.handles import make_handle_class
from ..errors import LibraryNotFoundError, SymbolUnavailableError
from .calls import PrototypeCall, use_of

if TYPE_CHECKING:
    from .._codegen.schema import Plan


class PrototypeScope(Scope):
    def call_class(self, plan: Plan) -> type[Call]:
        return PrototypeCall if "is_ordered" in plan or use_of(self, plan).keeper else Call

    def available(self, name: str) -> bool:
        if name not in self.catalog.library["variables"]:
            return super().available(name)
        try:
            self.variable(name)
        except (LibraryNotFoundError, SymbolUnavailableError):
            return False
        return True

    def variable(self, name: str) -> Any:
        """The value of a `const` variable. A struct is a new copy each time."""
        ctype, content = self.catalog.library["variables"][name]
        codec = self.codec(ctype)
        if content is None:
            loaded = self.loader.load()
            if not (address := loaded.file.address(name)):
                raise loaded.unavailable(name, loaded.snapshot)
            content = memory.read(address, codec.size)
        block = codec.allocate(1)
        memory.write(block._address, content)
        return codec.load(block._address, block)

    def _build(self, name: str) -> Any:
        entry = self.catalog[name]
        match entry["kind"]:
            case "function":
                function = Function(self, name, entry).public
                # The rest of the usual text is about CUDA's versions.
                function.__doc__ = function.__doc__.partition("\nSince")[0]
                return function
            case "struct" | "alias":
                return super()._build(name)
            case "enum":
                return make_enum_class(self.catalog.name, name, entry["members"])
            case "handle":
                plain = tuple(self[twin] for twin in entry["substitutes"])
                return make_handle_class(self.catalog.name, name, plain)
            case "constant":
                kind = self[entry["type"]] if "type" in entry else int
                return entry["value"] if kind is Callable else kind(entry["value"])
            case "shared":
                return shared(entry["library"], entry["type"])
        return Callable if entry["kind"] == "callback" else int


class Prototype(Binding):
    """The `Binding` that `prototype` gives."""

    _scope: PrototypeScope

    @property
    def left_out(self) -> Mapping[str, str]:
        """Why each of the header's names that the binding lacks was left out."""
        return MappingProxyType(self._scope.catalog.skipped)

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and name in self._scope.catalog.library["variables"]:
            return self._scope.variable(name)
        return super().__getattr__(name)

    def __dir__(self) -> list[str]:
        names = [*super().__dir__(), "left_out", *self._scope.catalog.library["variables"]]
        return [name for name in names if not name.startswith("_")]
