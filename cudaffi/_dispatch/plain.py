"""A binding's `lib`: the snapshot's own C through plain CFFI, with statuses unchecked."""

from __future__ import annotations

from types import MethodType

from .._system.c import backend
from . import by_value
from .loaded import Loaded

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class PlainLibrary:
    def __init__(self, loaded: Loaded) -> None:
        self._loaded = loaded
        self._interface = loaded.catalog.interface(loaded.snapshot)
        self._exported = loaded.exported_names()
        self._ffi = ffi = loaded.module.ffi
        compiled = loaded.module.compiled
        self._lib = (
            ffi.dlopen(ffi.cast("void *", loaded.file.handle)) if compiled is None else compiled
        )

    def __dir__(self) -> list[str]:
        constants = [name for name in dir(self._lib) if not name.lower().startswith("cudaffi_")]
        return sorted({*constants, *self._exported, *self._interface["symbols"]})

    def __getattr__(self, name: str) -> Any:
        symbol = self._interface["symbols"].get(name, name)
        value = (
            self._function(name, symbol) if symbol in self._exported else getattr(self._lib, name)
        )
        setattr(self, name, value)
        return value

    def _function(self, name: str, symbol: str) -> Any:
        loaded = self._loaded
        address = loaded.file.address(self._exported[symbol])
        if not address:
            raise loaded.unavailable(
                name, loaded.catalog[name]["since"] if name in loaded.catalog else loaded.snapshot
            )
        wrapper = self._interface["wrappers"][symbol]
        if not wrapper.isidentifier():
            ctype = self._ffi.typeof(wrapper)
        elif loaded.module.compiled is not None:
            return MethodType(getattr(self._lib, wrapper), address)
        else:
            ctype = self._ffi.typeof(getattr(self._lib, symbol))
        if any(argument.kind == "struct" for argument in ctype.args):
            return self._taking_structs(ctype, address)
        return self._ffi.cast(ctype, address)

    def _taking_structs(self, ctype: Any, address: int) -> Any:
        ffi = self._ffi
        twins = [by_value.twin(t) if t.kind == "struct" else t for t in ctype.args]
        function = ffi.cast(backend.new_function_type(tuple(twins), ctype.result, False), address)

        def call(*arguments: Any) -> Any:
            if len(arguments) != len(twins):
                raise TypeError(
                    f"{ctype.cname} expects {len(twins)} arguments, got {len(arguments)}"
                )
            copies = {
                index: ffi.new(backend.new_pointer_type(t), arguments[index])
                for index, t in enumerate(ctype.args)
                if t.kind == "struct"
            }
            return function(
                *(
                    by_value.view(twins[i], copies[i]) if i in copies else a
                    for i, a in enumerate(arguments)
                )
            )

        return call
