"""A prototype's calls. They are the bindings' own, but know less about their pointers."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from .._engine import roles
from .._engine.calls.handle_state import Kept
from .._engine.calls.ordered import LEGACY, OrderedCall
from .._engine.hooks import lending
from .._engine.roles.device import Device, is_on_gpu
from .._engine.values import convert, memory
from .._engine.values.extents import Extent
from .._engine.values.structs import Struct
from .conventions import UNKNOWN_STREAM, Use
from .reach import Access, Reach, make_reach, reached

if TYPE_CHECKING:
    from .._codegen.schema import Plan, Slot
    from .._engine.calls.handle_state import Key
    from .._engine.roles.base import Frame, Parameter
    from .._engine.roles.device import Touched
    from .._engine.scope import Scope

# No system maps the first page, so a smaller int was meant as a number.
_LOWEST_ADDRESS = 4096
# The key that stands for any array which a handle reaches, but which was not set in it.
_REACHED = (None,)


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

    def _ordering_for_c(self) -> None:
        return None

    def _loan(self, frame: Frame, stream: int, first: Any) -> Any:
        others = () if self._use.streams else self._other_streams(frame)
        if stream and all(other == stream for other in others):
            return super()._loan(frame, stream, first)
        return lending.WaitingLoan(self.name, first)

    def _other_streams(self, frame: Frame) -> Iterator[int]:
        for keeper in self._keepers:
            for reach, _ in self._reached(frame, keeper):
                yield from reach.streams.copy()

    def _reached(self, frame: Frame, keeper: Parameter) -> Iterator[tuple[Reach, Access]]:
        return reached(self.state, frame.words[keeper.position], self._access(keeper))

    def _note(self, frame: Frame, to_keep: list[tuple[Parameter, Kept]]) -> None:
        super()._note(frame, to_keep)
        use = self._use
        if not (use.keeper and (handle := self.by_name[use.keeper].as_key(frame))):
            return
        reach = make_reach(self.state, handle)
        for parameter, _ in frame.arrays if use.adds else ():
            reach.add(self._hold(frame, parameter))
        for name in use.streams if use.gives_other_streams else ():
            is_list = isinstance(self.by_name[name], AnyPointer)
            reach.streams.add(0 if is_list else self.by_name[name].as_key(frame) or LEGACY)
        selected = [self.by_name[name].as_key(frame) for name in use.selectors]
        for name, access in use.sources:
            source = self.by_name[name].as_key(frame)
            key = (source, access) if use.adds else (self.name, name, *selected)
            reach.set_source(key, make_reach(self.state, source), Access(*access))

    def _kept_arrays(self, frame: Frame) -> list[tuple[Parameter, Key, Kept]]:
        return [
            (keeper, *item)
            for keeper in self._keepers
            if not self._leaves_alone(frame, keeper)
            for item in (*self._own_arrays(frame, keeper), *self._reached_arrays(frame, keeper))
        ]

    def _leaves_alone(self, frame: Frame, keeper: Parameter) -> bool:
        """Whether a call needs no order with a handle's arrays.

        That holds for one that gives a handle one array of many and waits for the whole device.
        Without this, each gate that is added to a circuit would order all the earlier ones.
        """
        use = self._use
        if keeper.name != use.keeper:
            return keeper.name == use.forgets
        is_ordered = not all(lending.is_unordered(array) for _, array in frame.arrays)
        return bool(use.adds or use.selectors) and use.stream == UNKNOWN_STREAM and is_ordered

    def _own_arrays(self, frame: Frame, keeper: Parameter) -> list[tuple[Key, Kept]]:
        """Those that were set in a handle, but for the ones that this call replaces."""
        handle, replaced = frame.words[keeper.position], self._replaced(frame, keeper)
        return [
            item for item in self.state.arrays(handle).items() if (handle, item[0]) not in replaced
        ]

    def _reached_arrays(self, frame: Frame, keeper: Parameter) -> Iterator[tuple[Key, Kept]]:
        """Copies of the entries, whose `is_output` says whether this call may write them."""
        if keeper.name == self._use.keeper and keeper.name in self._use.readers:
            return  # The call only describes this handle.
        for reach, access in self._reached(frame, keeper):
            is_source = reach.handle != frame.words[keeper.position]
            arrays = reach.added | (self.state.arrays(reach.handle) if is_source else {})
            for kept in arrays.values():
                entry = copy.copy(kept)
                entry.is_output = access.writes(kept)
                yield _REACHED, entry

    def _access(self, keeper: Parameter) -> Access:
        return Access(not keeper.is_written, keeper.name in self._use.readers)

    def _writes_kept(self, keeper: Parameter, key: Key, kept: Kept) -> bool:
        return kept.is_output if key is _REACHED else self._access(keeper).writes(kept)

    def _check_together(self, frame: Frame, kept: list[Touched]) -> None:
        """The bindings' checks need the arrays' lengths, which no declaration gives."""
        for each in kept:
            if each.is_output and each.extent.is_readonly:
                raise ValueError(
                    f"{self.name}() argument {each} may be written, but is read-only; pass a copy, "
                    "or cudaffi.unchecked(...) if the library only reads it"
                )
