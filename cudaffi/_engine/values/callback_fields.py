"""A callback and its user's data as two fields of a struct.

The struct's bytes may be copied anywhere, so a pair lives as long as the process, until a call
gives it to a graph's node. From then on it lives as long as that graph, or the struct.
"""

from __future__ import annotations

import itertools
from contextlib import suppress
from weakref import WeakValueDictionary

from ...errors import CudaError
from . import callbacks, convert, memory
from .codecs import kept_at
from .fields import PointerField

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ..scope import Scope
    from .codecs import Owner

_claims: WeakValueDictionary[tuple[int, ...], callbacks.Claim] = WeakValueDictionary()
# The claims that are kept for good, each with the id of the struct that it was made for, or None
# once it has been set again.
_lasting: dict[callbacks.Claim, int | None] = {}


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
        kept: Any
        if callable(function):
            # A bound method is a new object each time that it is looked up.
            key = (
                id(getattr(function, "__self__", None)),
                id(getattr(function, "__func__", function)),
                id(data),
            )
            if (claim := _claims.get(key)) is None:
                claim = _claims[key] = callbacks.Claim(callbacks.register(function, data))
                _lasting[claim] = id(owner)
            elif claim in _lasting:
                _lasting[claim] = None
            if data is not None and self._lacks_data(base, owner, function):
                # Setting the fields one by one first made a pair without data, which can now go.
                passing = kept_at(owner, base + self._data_field().offset)
                if _lasting.get(passing) == id(owner):
                    del _lasting[passing]
            address, token, kept = self._trampoline, claim.token, claim
        elif function:
            address, (token, _, kept) = function, convert.host_memory(data, writable=False)
        else:
            address, token, kept = 0, 0, data
        self.point(base, address, None, owner)
        self._data_field().point(base, token, kept, owner)

    def _lacks_data(self, base: int, owner: Owner, function: Any) -> bool:
        present, data = self.pair(base, owner)
        return present is function and data is None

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


def claim_in(parameters: Any) -> callbacks.Claim | None:
    """The claim of a callback in a node's parameters: a trampoline followed by its token."""
    words = memoryview(memory.read(parameters._address, parameters._size)).cast("Q")
    for function, token in itertools.pairwise(words):
        if token in callbacks.claims and callbacks.is_trampoline(function):
            return callbacks.claims.get(token)
    return None


def claim_of_node(driver: Scope, node: Any) -> callbacks.Claim | None:
    with suppress(CudaError):  # The call itself will fail, or it is another kind of node.
        if driver["cuGraphNodeGetType"](node) == driver["CU_GRAPH_NODE_TYPE_HOST"]:
            return claim_in(driver["cuGraphHostNodeGetParams"](node))
    return None


def give_to_graph(claim: callbacks.Claim, driver: Scope, graph: Any) -> None:
    try:
        callbacks.tie_to_graph(claim, driver, graph)
    except CudaError:
        _lasting[claim] = None  # A child graph takes no user objects.
    else:
        _lasting.pop(claim, None)


def give_to_node(claim: callbacks.Claim, earlier: callbacks.Claim | None) -> None:
    """Ties a claim to the node's earlier callback, since a node does not tell its graph."""
    if earlier is None:
        _lasting[claim] = None
    elif earlier is not claim:
        earlier.successors.add(claim)
        _lasting.pop(claim, None)
