"""A callback and its user's data as two fields of a struct.

CUDA copies such a struct into graphs, their clones and their executables, and never says when the
last copy goes. So each distinct pair lives as long as the process.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from . import callbacks, convert
from .codecs import kept_at
from .fields import PointerField

if TYPE_CHECKING:
    from .codecs import Owner

_lasting_tokens: dict[tuple[int, ...], int] = {}


class CallbackField(PointerField):
    def get(self, base: int, owner: Owner) -> Any:
        return self.pair(base, owner)[0]

    def set(self, base: int, value: Any, owner: Owner) -> None:
        if not callable(value):
            value = convert.integer(value or 0, 0, convert.MAX_ADDRESS, "a callable or an address")
        self.set_pair(base, value, self.pair(base, owner)[1], owner)

    def pair(self, base: int, owner: Owner) -> tuple[Any, Any]:
        function, token = self.pointer(base), self._data_field().pointer(base)
        entry = callbacks.registered(token)
        if entry and function == self._trampoline:
            return entry[:2]
        return function or None, token or kept_at(owner, base + self._data_field().offset)

    def set_pair(self, base: int, function: Any, data: Any, owner: Owner) -> None:
        if callable(function):
            # A bound method is a new object each time that it is looked up.
            key = (
                id(getattr(function, "__self__", None)),
                id(getattr(function, "__func__", function)),
                id(data),
            )
            if key not in _lasting_tokens:
                _lasting_tokens[key] = callbacks.register(function, data)
            address, token, kept = self._trampoline, _lasting_tokens[key], None
        elif function:
            address, (token, _, kept) = function, convert.host_memory(data, writable=False)
        else:
            address, token, kept = 0, 0, data
        self.point(base, address, None, owner)
        self._data_field().point(base, token, kept, owner)

    @property
    def _trampoline(self) -> int:
        return callbacks.trampoline(self.cls._scope, self.slot["callback"])

    def _data_field(self) -> PointerField:
        field = self.cls._fields[self.slot["argument"]]
        assert isinstance(field, PointerField)
        return field


class UserDataField(PointerField):
    def get(self, base: int, owner: Owner) -> Any:
        return self._callback().pair(base, owner)[1]

    def set(self, base: int, value: Any, owner: Owner) -> None:
        self._callback().set_pair(base, self._callback().pair(base, owner)[0], value, owner)

    def _callback(self) -> CallbackField:
        return next(
            field for field in self.cls._fields.values() if isinstance(field, CallbackField)
        )
