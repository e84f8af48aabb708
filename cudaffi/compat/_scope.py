"""One library's names, as cuda.bindings has them, over the native binding's loaded file."""

from __future__ import annotations

from .._dispatch.lock import lock
from .._engine.backend import Handle
from .._engine.scope import Scope, default_scope
from .._engine.structs import StructCodec
from . import _codecs, _handles
from ._function import Function
from ._structs import CompatStructCodec, make_compat_struct

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .._engine.codecs import Codec

_defaults: dict[str, CompatScope] = {}


def compat_scope(library: str) -> CompatScope:
    with lock:
        if library not in _defaults:
            _defaults[library] = CompatScope(default_scope(library))
        return _defaults[library]


class CompatScope(Scope):
    def __init__(self, native: Scope) -> None:
        super().__init__(native.loader)
        self.native = native

    def codec(self, name: str) -> Codec:
        if name not in self._codecs:
            self._codecs.setdefault(name, self._build_codec(name))
        return self._codecs[name]

    def driver(self) -> Scope:
        return self if self.catalog.name == "driver" else compat_scope("driver")

    def _build(self, name: str) -> Any:
        entry = self.catalog[name]
        match entry["kind"]:
            case "function":
                return Function(self, name).public
            case "struct":
                return make_compat_struct(self, name, entry)
            case "alias":
                return self[entry["type"]]
            case "integer" | "callback":
                return _handles.box_class(self.catalog.name, name)
        native = self.native[name]
        if isinstance(native, type) and issubclass(native, Handle):
            return _handles.handle_class(native)
        return int(native) if isinstance(native, Handle) else native

    def _build_codec(self, name: str) -> Codec:
        if name == _codecs.OPTION_VALUE:
            return _codecs.OptionValueCodec()
        if name in self.catalog and self.catalog[name]["kind"] in ("integer", "callback"):
            return _codecs.BoxCodec(self[name])
        native = self.native.codec(name)
        if isinstance(native, StructCodec):
            return CompatStructCodec(self[name])
        return _codecs.lenient(native)
