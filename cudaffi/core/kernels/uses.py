"""The memory that a launch's arguments lead to, told to whoever orders it and keeps it alive."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ..arrays.array import DeviceArray
from ..arrays.descriptor import Descriptor
from ..arrays.foreign import Foreign
from ..context import Context
from ..memory.allocation import Allocation, Memory
from ..ordering.history import Range

if TYPE_CHECKING:
    from numpy.typing import NDArray


class Uses:
    """Collects the memory that arguments use. Each error completes "argument 2 ..."."""

    __slots__ = ("context", "path")

    def __init__(self, context: Context) -> None:
        self.context = context
        # The position of the argument at hand, and then the members and items within it.
        self.path: list[int | str] = [0]

    def use(self, memory: Memory | Descriptor[Any], mode: int) -> None:
        raise NotImplementedError

    def use_range(self, used: Range) -> None:
        raise NotImplementedError

    def take(self, array: Foreign, mode: int) -> int:
        """Uses another package's array and returns its address. Its facts are known afterwards."""
        raise NotImplementedError

    def watch(self) -> tuple[int, int]:
        """The address where a checked array reports a fault, and its number. At 0 it asserts."""
        return 0, 0

    def upload(self, content: bytes, mode: int) -> DeviceArray:
        self.use(copy := upload(self.context, np.frombuffer(content, np.uint8)), mode)
        return copy

    def place(self, kernel: str) -> str:
        """Names the current argument, as in "argument 2 of step, at `bodies[3].mass`,"."""
        position, *inner = self.path
        steps = "".join(f".{each}" if isinstance(each, str) else f"[{each}]" for each in inner)
        within = f", at `{steps.removeprefix('.')}`," if inner else ""
        return f"argument {int(position) + 1} of {kernel}{within}"


def upload(context: Context, array: NDArray[Any]) -> DeviceArray:
    """A copy on the device. It is set-up, so it waits for no other work and is not captured."""
    return context.device.to_device(array, stream=context.helper_stream("set-up"))


def check_usable(value: Memory | Descriptor[Any], context: Context, what: str = "launch") -> None:
    allocation: Allocation | None = value._resource
    if allocation is None:
        raise ValueError(f"is a closed {type(value).__name__}")
    if allocation.origin.kind == "device" and allocation.context is not context:
        if not allocation.origin.reaches_peers:
            # The fault would ruin the context.
            raise ValueError(
                f"is {allocation.origin.name} memory of device {allocation.context.ordinal}, "
                f"which kernels on device {context.ordinal} cannot use; copy it there"
            )
        check_device(allocation.context.ordinal, context, what)


def check_device(ordinal: int, context: Context, what: str = "launch") -> None:
    if ordinal not in context.peers:
        raise ValueError(
            f"is on device {ordinal}, but the {what} is on device {context.ordinal}; copy "
            "it there, or call Device.enable_access"
        )
