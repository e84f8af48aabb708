"""A callback parameter, and the user's data that goes with it."""

from __future__ import annotations

from ...errors import CudaError
from ..values import callbacks, convert, memory
from .base import INPUTS, POINTERS, Parameter

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .base import Frame

# Callbacks that are kept for good, since a library never says when it is done with them.
_forever: list[object] = []


class UserData(Parameter):
    is_input = True
    phase = INPUTS

    def accept(self, frame: Frame, value: Any) -> None:
        frame.values[self.name] = value

    def prepare(self, frame: Frame) -> None:
        callback = next(p for p in self.call.parameters if isinstance(p, Callback))
        if frame.words[callback.position]:
            # The callback is a C function, so its data is a pointer.
            frame.words[self.position], _, frame.kept[self.name] = convert.host_memory(
                frame.values[self.name], writable=False
            )


class Callback(Parameter):
    is_input = True
    # The callback is prepared last, so that nothing is registered for a call that is refused.
    phase = POINTERS

    def configure(self) -> None:
        self.lifetime, _, self.stream = self.slot["argument"].partition(" ")

    def accept(self, frame: Frame, value: Any) -> None:
        frame.values[self.name] = value if callable(value) else None
        if not callable(value) and not (value is None and self.optional):
            lowest = 0 if self.optional else 1
            frame.words[self.position] = convert.integer(
                value, lowest, convert.MAX_ADDRESS, "a callable or an address"
            )

    def prepare(self, frame: Frame) -> None:
        function, scope = frame.values[self.name], self.call.scope
        if function is None:
            return
        if self.lifetime in ("call", "forever"):
            pointer = frame.kept[self.name] = callbacks.c_function(
                scope, self.slot["callback"], function
            )
            frame.words[self.position] = memory.address_of(pointer)
            if self.lifetime == "forever":
                _forever.append(pointer)
            return
        data = next(p for p in self.call.parameters if isinstance(p, UserData))
        graph = self._capturing_graph(frame)
        once = self.lifetime != "held" and not graph
        token = callbacks.register(
            function, frame.values[data.name], once, queued=once and bool(self.stream)
        )
        frame.words[self.position] = callbacks.trampoline(scope, self.slot["callback"])
        frame.words[data.position] = token
        frame.kept[self.name] = callbacks.Claim(token) if self.lifetime == "held" else token
        if graph:
            callbacks.tie_to_graph(callbacks.Claim(token), scope.driver(), graph)

    def finish(self, frame: Frame, succeeded: bool) -> None:
        token = frame.kept.get(self.name)
        if isinstance(token, int) and not succeeded:
            callbacks.forget(token)

    def _capturing_graph(self, frame: Frame) -> Any:
        if not self.stream:
            return None
        scope = self.call.scope
        try:
            status, _, graph, *_ = scope[scope.catalog.library["capture_info"]](
                frame.values[self.stream]
            )
        except CudaError:
            return None  # The call itself will fail for the same reason, under its own name.
        return graph if status else None
