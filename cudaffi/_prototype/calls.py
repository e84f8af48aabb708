"""A prototype's calls. They are the bindings' own, but know less about their pointers."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from .._engine import roles
from .._engine.calls.ordered import LEGACY, OrderedCall
from .._engine.hooks import lending
from .._engine.roles.device import Device, is_on_gpu
from .._engine.values import convert, memory
from .._engine.values.extents import Extent
from .._engine.values.structs import Struct

if TYPE_CHECKING:
    from .._codegen.schema import Slot
    from .._engine.calls.handle_state import Kept, Key
    from .._engine.roles.base import Frame, Parameter
    from .._engine.roles.device import Touched

# No system maps the first page, so a smaller int was meant as a number.
_LOWEST_ADDRESS = 4096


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


class PrototypeCall(OrderedCall):
    @staticmethod
    def class_for(slot: Slot) -> type[Parameter]:
        return AnyPointer if slot["role"] == "device" else roles.class_for(slot)

    @property
    def is_plain(self) -> bool:
        """Never, since ABI mode's quick path would not notice the arrays that a handle keeps."""
        return False

    def _run(self, frame: Frame) -> tuple[Any, int]:
        kept = self._kept_arrays(frame)
        if (frame.arrays or kept) and not self.evaluate(self._stream, frame):
            self._wait_for(frame, kept)
        return super()._run(frame)

    def _kept_arrays(self, frame: Frame) -> list[tuple[Parameter, Key, Kept]]:
        """A call does not use the arrays that it replaces, or whose handle it destroys."""
        return [
            (keeper, key, entry)
            for keeper, key, entry in super()._kept_arrays(frame)
            if keeper.name != self.plan.get("forgets")
            and (frame.words[keeper.position], key) not in self._replaced(frame, keeper)
        ]

    def _writes_kept(self, keeper: Parameter, key: Key, kept: Kept) -> bool:
        """Whether the call may write a kept array. Only `const` in both calls rules that out.

        Either alone proves nothing: cuDSS takes even a solution's array as `const void *`, and in C
        a `const` handle does not protect what it points to.
        """
        readers = self.scope.catalog.library["readers"][self.plan["symbol"]]
        return keeper.is_written and (kept.is_output or keeper.name not in readers)

    def _check_together(self, frame: Frame, kept: list[Touched]) -> None:
        """The bindings' checks need the arrays' lengths, which no declaration gives."""
        for each in kept:
            if each.is_output and each.extent.is_readonly:
                raise ValueError(
                    f"{self.name}() argument {each} may be written, but is read-only; pass a copy, "
                    "or cudaffi.unchecked(...) if the library only reads it"
                )

    def _wait_for(self, frame: Frame, kept: list[tuple[Parameter, Key, Kept]]) -> None:
        """The host waits for the arrays' earlier work, since the library may use any stream.

        The call itself then counts as work on the legacy stream, where most libraries put it.
        """
        first = frame.arrays[0][1] if frame.arrays else kept[0][2].thing
        with lending.Loan(self.name, LEGACY, first) as loan:
            for parameter, array in frame.arrays:
                self._about(parameter, loan.lend, array, parameter.is_written)
            for keeper, key, entry in kept:
                loan.lend(entry.thing, self._writes_kept(keeper, key, entry))
            loan.begin()
            loan.wait()
