"""A prototype's calls. They are the bindings' own, but know less about their pointers."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from .._engine import roles
from .._engine.calls.ordered import OrderedCall
from .._engine.hooks import lending
from .._engine.roles.device import Device, is_on_gpu
from .._engine.values import convert, memory
from .._engine.values.extents import Extent
from .._engine.values.structs import Struct
from .conventions import UNKNOWN_STREAM, Use
from .reach import Access, reach_of, reached_arrays

if TYPE_CHECKING:
    from .._codegen.schema import Plan, Slot
    from .._engine.calls.handle_state import Kept, Key
    from .._engine.roles.base import Frame, Parameter
    from .._engine.roles.device import Touched
    from .._engine.scope import Scope

# No system maps the first page, so a smaller int was meant as a number.
_LOWEST_ADDRESS = 4096
# The key of an array that a handle only reaches is this, and then whether the call may write it.
_REACHED = object()


class AnyPointer(Device):
    """A pointer to the device or to the host, since its declaration does not say which."""

    def configure(self) -> None:
        super().configure()
        sized = self.call.scope.catalog.library["pointees"].get(self.call.plan["symbol"], {})
        # What it points to and the size of that, if it is a struct or an enum.
        self._pointee: tuple[str, int] | None = sized.get(self.name)
        element = self.slot["element"]
        self._is_real = not self.is_written and element.startswith(("float", "complex"))
        self._is_untyped = not self.is_written and element == "bytes" and not self._pointee

    def accept(self, frame: Frame, value: Any) -> None:
        if is_on_gpu(value):
            super().accept(frame, value)
        elif type(value) in (float, complex) and self._is_real:
            self._take_number(frame, value)
        else:
            self._refuse_untyped_number(value)
            if isinstance(value, np.generic) and not self.is_written:
                value = np.array([value])
            self._take_host_memory(frame, value)

    def as_key(self, frame: Frame) -> Any:
        """A `void *` handle, or else the handle that a `Create` has stored behind this pointer."""
        if self.slot["element"] == "bytes":
            return super().as_key(frame)
        if frame.kept.get(self.name) is None:
            return 0  # A bare address may be on the device.
        return int.from_bytes(memory.read(self.address_in(frame), self._elements[0].size), "little")

    def _refuse_untyped_number(self, value: Any) -> None:
        is_small = type(value) in (int, bool) and 0 <= value < _LOWEST_ADDRESS
        if is_small and (self._is_real or self._is_untyped):
            number = f"{value:.1f}" if self._is_real else f"numpy.float32({value:d})"
            raise TypeError(
                f"is {value}, but an int here is an address; pass a number such as {number}, or "
                "None for a null pointer"
            )
        if type(value) in (float, complex) and self._is_untyped:
            example = "numpy.float32" if type(value) is float else "numpy.complex64"
            raise TypeError(
                f"is {value}, whose C type is not known; pass a NumPy scalar of the type that the "
                f"library expects, such as {example}({value})"
            )

    def _take_host_memory(self, frame: Frame, value: Any) -> None:
        if isinstance(value, np.ndarray):
            self._take_host_array(frame, value)
            return
        if isinstance(value, Struct):
            self._check_size(len(value.buffer), convert.with_article(type(value).__name__))
        address, _, frame.kept[self.name] = convert.host_memory(value, self.is_written)
        frame.words[self.position] = address

    def _measure(self, frame: Frame, extent: Extent) -> tuple[int, int]:
        if self._pointee and extent.dtype is not None:
            self._check_size(extent.dtype.itemsize, str(extent.dtype))
        return super()._measure(frame, extent)

    def _check_size(self, size: int, what: str) -> None:
        element = self._elements[0]
        name, wanted = self._pointee or (element.name, element.size)
        if wanted > 1 and size != wanted:
            raise TypeError(f"must point to {name}, not to {what}")


def use_of(scope: Scope, plan: Plan) -> Use:
    return Use(*scope.catalog.library["uses"][plan["symbol"]])


class PrototypeCall(OrderedCall):
    def __init__(self, scope: Scope, name: str, plan: Plan) -> None:
        super().__init__(scope, name, plan)
        self._use = use_of(scope, plan)

    @staticmethod
    def class_for(slot: Slot) -> type[Parameter]:
        return AnyPointer if slot["role"] == "device" else roles.class_for(slot)

    @property
    def is_plain(self) -> bool:
        """Never, since ABI mode's quick path would not notice the arrays that a handle keeps."""
        return False

    def _loan(self, stream: int, first: Any) -> Any:
        return super()._loan(stream, first) if stream else lending.WaitingLoan(self.name, first)

    def _note(self, frame: Frame, to_keep: list[tuple[Parameter, Kept]]) -> None:
        super()._note(frame, to_keep)
        use = self._use
        if not (use.keeper and (keeper := self.by_name[use.keeper].as_key(frame))):
            return
        reach = reach_of(self.state, keeper)
        if use.adds:
            reach.added += [self._hold(frame, parameter) for parameter, _ in frame.arrays]
        for name, access in use.sources:
            if source := self.by_name[name].as_key(frame):
                reach.add_source(source, reach_of(self.state, source), Access(*access))

    def _kept_arrays(self, frame: Frame) -> list[tuple[Parameter, Key, Kept]]:
        """A call does not use the arrays that it replaces, or whose handle it destroys."""
        own = [
            (keeper, key, entry)
            for keeper, key, entry in super()._kept_arrays(frame)
            if keeper.name != self.plan.get("forgets")
            and (frame.words[keeper.position], key) not in self._replaced(frame, keeper)
        ]
        return own + [
            (keeper, (_REACHED, is_written), entry)
            for keeper in self._keepers
            if keeper.name not in (self.plan.get("forgets"), self._edited)
            for entry, is_written in reached_arrays(
                self.state, frame.words[keeper.position], self._access(keeper)
            )
        ]

    @property
    def _edited(self) -> str | None:
        """The handle that a call without a stream sets, and whose reach it does not use.

        Otherwise each gate that is added to a circuit would order all the earlier ones.
        """
        return self._use.keeper if self._use.stream == UNKNOWN_STREAM else None

    def _access(self, keeper: Parameter) -> Access:
        return Access(not keeper.is_written, keeper.name in self._use.readers)

    def _writes_kept(self, keeper: Parameter, key: Key, kept: Kept) -> bool:
        return bool(key[1]) if key[0] is _REACHED else self._access(keeper).writes(kept)

    def _check_together(self, frame: Frame, kept: list[Touched]) -> None:
        """The bindings' checks need the arrays' lengths, which no declaration gives."""
        for each in kept:
            if each.is_output and each.extent.is_readonly:
                raise ValueError(
                    f"{self.name}() argument {each} may be written, but is read-only; pass a copy, "
                    "or cudaffi.unchecked(...) if the library only reads it"
                )
