"""Arrays that are lent to one of NVIDIA's libraries, for a call that queues work on a stream.

native/lending.c is its quick path. An error completes "argument 'x' ...".
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, MutableMapping
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import numpy as np

from .. import driver as cu
from .._engine.values.extents import Extent
from .._engine.values.memory import is_dense
from . import primitives
from .arrays import foreign
from .arrays.base import Array
from .context import Context, context_of, current_ordinal
from .kernels.arguments import first_device
from .kernels.uses import check_device, check_usable, upload
from .memory.allocation import Memory
from .memory.buffer import Buffer
from .memory.transfer import use_if_pinned
from .ordering import Work, autograd, captures
from .ordering.history import History, bounds
from .resource import Resource
from .shared import LEGACY, PER_THREAD, READ, RUNNING, STRIDED, UNCHECKED, UNORDERED, WRITE, tables
from .wrappers import unwrap, wrap

# An address, and what is checked of the array there, unless it is `unchecked`.
Described = tuple[int, Extent | None]
# An address, the size of the elements there, and the count and the stride in elements of each axis.
Elements = tuple[int, int, tuple[tuple[int, int], ...]]
# NumPy's search for a shared element gives up after this many candidates.
_MAX_CANDIDATES = 100_000


class CapturedHandle:
    """Stands for a library's handle in the graphs whose nodes use the handle's memory."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._ending: Resource[Any] | None = None

    def end_with(self, destroy: Callable[[], object], kept: object) -> None:
        """`destroy` is due once the last of those graphs has gone. `kept` lives until it runs."""
        if self._ending is not None:
            raise ValueError("was already destroyed")
        context = self._context
        self._ending = Resource(context, (destroy, kept), context.due_destroys.append, stalls=True)
        context.destroy_due_handles()


class Loan(Work):
    """The operation of one library call, on the library's stream, which is never 0."""

    __slots__ = ("_detour",)

    def __init__(self, function: str, stream: int, first: Any) -> None:
        context, current = _context_for(stream, first), primitives.current_context()
        # The stream of a context that the user made cannot take our events, so the work is ordered
        # on the legacy stream, which the call is then joined with.
        is_elsewhere = current and current not in tables.contexts
        is_detour = is_elsewhere and primitives.state_of(stream) == RUNNING
        self._detour = (current, stream) if is_detour else None
        super().__init__(context, LEGACY if is_detour else stream, function)

    def lend(self, argument: Any, is_written: bool) -> Described:
        value, waivers = unwrap(argument)
        mode = (WRITE if is_written else READ) | waivers & UNORDERED
        if isinstance(value, Memory):
            check_usable(value, self.context, "call")
            self.use(value, mode)
            return value._address, _extent(value, waivers)
        array = _recognise(value)
        check_device(array.ordinal, self.context, "call")
        return array.address_for(self, mode), _extent(array, waivers)

    def order(self, memory: Memory, is_written: bool) -> None:
        """Orders memory for a call of the driver or the runtime, which takes any device's."""
        self.use(memory, WRITE if is_written else READ)

    def order_host(self, buffer: Any, address: int, nbytes: int, is_written: bool) -> None:
        use_if_pinned(self, buffer, address, nbytes, WRITE if is_written else READ)

    def workspace(self, nbytes: int) -> Buffer:
        """Scratch memory from the cache, to which it goes back like any array's memory."""
        return self.context.device.empty(nbytes, np.uint8, stream=self.stream).buffer

    def table(self, addresses: list[int]) -> Array:
        return upload(self.context, np.array(addresses, np.uint64))

    def zeros(self, count: int, dtype: str) -> Array:
        return self.context.device.zeros(count, dtype, stream=self.stream)

    def keep_handle(self, captured: MutableMapping[int, CapturedHandle], handle: int) -> None:
        """Has a capturing graph keep the library's handle. `captured` holds its values weakly."""
        if self.capture is not None:
            self.keep(captured.setdefault(handle, CapturedHandle(self.context)))

    @contextmanager
    def running(self) -> Iterator[None]:
        """Wraps the library's call, and orders it with the work before and after."""
        own = self.context.word, self.begin()
        if self._detour is None:
            yield
            return
        primitives.order(*own, *self._detour)
        with primitives.Current(self._detour[0]):
            yield
        primitives.order(*self._detour, *own)


class WaitingLoan(Loan):
    """The operation of a call that may work on any stream, so the host waits before and after it.

    It is noted as work on the legacy stream.
    """

    __slots__ = ("_is_ordered",)

    def __init__(self, function: str, first: Any) -> None:
        super().__init__(function, LEGACY, first)
        self._is_ordered = False
        with self.context.current():
            if captures.of_this_thread(self.context):
                raise ValueError(
                    f"{function}() cannot be captured into a graph, since its stream is not known; "
                    "give its handles the capturing stream alone, or call it before the capture"
                )

    def lend(self, argument: Any, is_written: bool) -> Described:
        self._is_ordered |= not is_unordered(argument)
        return super().lend(argument, is_written)

    def order(self, memory: Memory, is_written: bool) -> None:
        self._is_ordered |= not is_unordered(memory)
        super().order(memory, is_written)

    @contextmanager
    def running(self) -> Iterator[None]:
        with super().running():
            self._wait_for_all_streams()
            yield
            self._wait_for_all_streams()

    def _wait_for_all_streams(self) -> None:
        if self._is_ordered:
            self.context.synchronize()
            if self._detour:
                cu.cuCtxSynchronize()


def describe(argument: Any) -> Described:
    """An array's address and extent, for a call that only stores the address in a handle.

    The later calls that use the handle order the array.
    """
    value, waivers = unwrap(argument)
    if isinstance(value, Memory):
        return value._for_bindings(None, is_ordered=True), _extent(value, waivers)
    array = _recognise(value)
    if not (address := array.address()):
        with Work(context_of(array.ordinal), None) as work:
            address = array.address_for(work, READ)
    return address, _extent(array, waivers)


def hold(argument: Any) -> Any:
    """What stands for an array in later calls, even if the array is closed before them."""
    value, waivers = unwrap(argument)
    if isinstance(value, Memory):
        nbytes = value._end - value._start
        return Buffer(value._live(), value._start, nbytes, is_unordered(argument))
    # A tensor can be given other memory later, but an alias of it keeps what the handle was told.
    alias = value.detach() if hasattr(value, "untyped_storage") else value
    return wrap(alias, waivers) if waivers & UNORDERED else alias


def is_unordered(argument: Any) -> bool:
    value, waivers = unwrap(argument)
    return bool(waivers & UNORDERED) or (isinstance(value, Memory) and value._is_unordered)


def watch(argument: Any) -> History | None:
    """For a tensor, what `use_watched` needs, since autograd does not follow a held alias."""
    value = unwrap(argument)[0]
    return autograd.watch(tables.array_types.get(type(value)), value)


def share_memory(first: Elements, second: Elements) -> bool:
    """Whether two arrays share an element. Also True if irregular strides defeat the search."""
    try:
        arrays = _unread(*first), _unread(*second)
        return np.shares_memory(*arrays, _MAX_CANDIDATES)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def _unread(address: int, size: int, axes: tuple[tuple[int, int], ...]) -> Any:
    """A NumPy array at a device's address, of which only the layout may be looked at."""
    interface = {
        "version": 3,
        "data": (address, True),
        "typestr": f"|V{size}",
        "shape": tuple(int(count) for count, _ in axes),
        "strides": tuple(stride * size for _, stride in axes),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def _recognise(value: Any) -> foreign.Foreign:
    if array := foreign.recognise(value):
        return array
    raise TypeError(f"must be a GPU array, not {type(value).__name__}")


def _extent(array: Memory | foreign.Foreign, waivers: int) -> Extent | None:
    if waivers & UNCHECKED:
        return None
    if isinstance(array, foreign.Foreign):
        dtype, is_contiguous, is_readonly = array.facts()
        extent = Extent(dtype, array.nbytes(), is_readonly)
        shape, strides, _ = array.layout()
    elif isinstance(array, Array):
        extent = Extent(array._dtype, array._nbytes, array._is_readonly)
        extent.is_transposed = array._is_transposed
        shape, strides, is_contiguous = array._shape, array._strides, array._is_contiguous
    else:
        return Extent(None, array._nbytes, array._is_readonly)
    is_strided = waivers & STRIDED
    extent.shape = () if is_strided else shape
    if is_contiguous or not extent.nbytes:
        return extent
    itemsize = extent.nbytes // math.prod(shape)
    if is_strided:
        start, extent.nbytes = bounds(0, shape, strides, itemsize)
        extent.behind = -start
        return extent
    axes = [axis for axis, length in enumerate(shape) if length > 1]
    order = sorted(axes, key=lambda axis: -strides[axis])
    extent.order = () if order == axes else tuple(order)
    extent.is_dense = is_dense(shape, strides, itemsize)
    return extent


def _context_for(stream: int, first: Any) -> Context:
    """The current device's context, unless the array and the stream are both of another device."""
    context = context_of(current_ordinal())
    if stream > PER_THREAD and (ordinal := first_device((first,))) not in (None, context.ordinal):
        other = context_of(ordinal or 0)
        if cu.cuStreamGetCtx(stream) == other.handle:
            return other
    return context
