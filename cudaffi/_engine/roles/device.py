"""A library's pointer to device memory, which by a setting may point to the host instead."""

from __future__ import annotations

from itertools import pairwise

from ..backend import Handle
from ..calls import formulas
from ..values import convert, memory
from ..values.elements import Element, element, is_number, names_by_number
from ..values.extents import Extent, has_strides, leading_dimension
from .base import POINTERS, Parameter

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .base import Frame

_DLPACK_GPUS = (2, 13)
_NUMBER_ALIGNMENT = 16
_IF_MEANT = "or cudaffi.strided(...) if the call describes its strides"


class Touched:
    """The `length` elements of `size` bytes that a call touches of a GPU array.

    If a handle keeps the array, then in later calls `parameter` is that handle, and `place` has
    the handle's value and the array's key.
    """

    place: tuple[int, object] | None = None

    def __init__(
        self, parameter: Any, frame: Frame, extent: Extent, length: int, size: int
    ) -> None:
        self.parameter, self.extent, self.length, self.size = parameter, extent, length, size
        self.address: int = parameter.address_in(frame)
        self.is_output: bool = parameter.writes(frame) or "leads_to_outputs" in parameter.slot
        # What the user gave it as, and to which function.
        self.name, self.function = parameter.name, parameter.call.name

    @property
    def start(self) -> int:
        return self.address - getattr(self.length, "behind", 0) * self.size

    @property
    def end(self) -> int:
        return self.address + self.length * self.size

    def replace(self, **changes: Any) -> Touched:
        other = object.__new__(Touched)
        vars(other).update(vars(self), **changes)
        return other

    def __str__(self) -> str:
        origin = f" (its {self.name} from {self.function})" if self.place else ""
        return f"'{self.parameter.name}'{origin}"


class Device(Parameter):
    """A device pointer. A GPU array waits in the frame's `arrays` until the stream is known."""

    is_input = True
    phase = POINTERS

    def configure(self) -> None:
        catalog = self.call.scope.catalog
        self._addresses = self.call.scope.driver().codec("CUdeviceptr")
        self._is_scalar = self.slot["role"] == "scalar"
        self._length = self.length or ("1" if self._is_scalar else "0")
        # A type is looked up by its number. A pointer's own type is the only one in its table.
        names = {0: self.slot.get("element", "")}
        if "element_by" in self.slot:
            names = {**names_by_number(catalog), formulas.ADDRESSES: "address"}
        self._elements = {number: element(name) for number, name in names.items()}

    def accept(self, frame: Frame, value: Any) -> None:
        is_address = value is None or type(value) is int
        if isinstance(value, Handle) or (is_address and not self._is_scalar):
            frame.words[self.position] = self._addresses.to_c(value)
        else:
            frame.values[self.name] = value

    def prepare(self, frame: Frame) -> None:
        if self.name in frame.values:
            self._take(frame, frame.values[self.name])
        # The rules' expressions see the argument as an address.
        frame.values[self.name] = frame.words[self.position]

    def _take(self, frame: Frame, value: Any) -> None:
        if is_on_gpu(value):
            self._require_place(frame, is_on_host=False)
            frame.arrays.append((self, value))
        elif memory.uses_of(value) & memory.BUFFER:
            self._require_place(frame, is_on_host=True)
            self._take_host_array(frame, value)
        elif self._is_scalar and is_number(value):
            self._require_place(frame, is_on_host=True)
            self._take_number(frame, value)
        elif self._is_scalar:
            raise convert.wrong_type("a number, an array or a CUdeviceptr", value)
        else:
            frame.words[self.position] = bare_address(value)

    def place(self, frame: Frame, address: int) -> None:
        frame.words[self.position] = address

    def address_in(self, frame: Frame) -> int:
        address: int = frame.words[self.position]
        return address

    def writes(self, frame: Frame) -> bool:
        only_read = self.slot.get("only_read")
        return self.is_written and not (only_read and self.call.evaluate(only_read, frame))

    def check(self, frame: Frame, extent: Extent) -> Touched:
        """Checks a GPU array, once all of the call's arrays have their addresses."""
        if extent.is_readonly and self.writes(frame):
            raise ValueError("is read-only, but the library may write to it; pass a copy")
        require_dense(extent)
        touched = Touched(self, frame, extent, *self._measure(frame, extent))
        self._check_order(frame, touched)
        self._check_axes(frame, touched)
        wanted = self.slot.get("alignment")
        alignment = (wanted and self.call.evaluate(wanted, frame)) or touched.size
        if touched.address % alignment:
            raise ValueError(
                f"is at {touched.address:#x}, which is not aligned to {alignment} bytes; pass a "
                "copy, or a slice that starts at such a multiple"
            )
        self.check_refusals(frame)
        return touched

    def _check_order(self, frame: Frame, touched: Touched) -> None:
        """Refuses an array whose axes are not in the order in which the call reads its memory."""
        extent, wanted = touched.extent, self.slot.get("order")
        if extent.order and wanted == "C":
            raise ValueError(
                "is not in C order, as after a transpose, but the library reads only its memory; "
                f"pass a copy, {_IF_MEANT}"
            )
        axes = extent.order or [axis for axis, length in enumerate(extent.shape) if length > 1]
        if len(axes) < 2:
            return
        if wanted == "column" and axes[-1] == max(axes):
            raise ValueError(
                'has its rows together, but the library reads columns; make it with order="F", or '
                "pass its transpose if you mean that"
            )
        slow, quick = (extent.shape[axis] for axis in axes[-2:])
        is_matrix = slow * quick * touched.size == extent.nbytes
        if is_matrix and slow == leading_dimension(touched.length) != quick:
            raise ValueError(
                f"has shape {extent.shape} in {'Fortran' if extent.order else 'C'} order, so its "
                f"leading dimension is {quick}, but the call says {slow}; make it with "
                f'order="{"C" if extent.order else "F"}", or pass cudaffi.strided(...) if you '
                "mean only its memory"
            )
        is_turned = extent.order and extent.is_transposed
        if is_turned and self.call.evaluate(self.slot.get("transposed", "0"), frame):
            raise ValueError(
                "is a transposed view, which the call would transpose back; for the view itself, "
                "pass the operation N, and for its transpose pass its .T, which is the same memory"
            )

    def _check_axes(self, frame: Frame, touched: Touched) -> None:
        strides = sorted({1, *self.call.evaluate(self.slot.get("strides", "()"), frame)} - {0})
        if len(strides) > 1 and not has_strides(touched.extent, strides, touched.size):
            lengths = [outer // inner for inner, outer in pairwise(strides)][::-1]
            raise ValueError(
                f"has shape {touched.extent.shape}, but the call reads it as "
                f"(..., {', '.join(map(str, lengths))}); give the plan the array's lengths in the "
                "same order, or pass reshape(-1) if you mean only its memory"
            )

    def _measure(self, frame: Frame, extent: Extent) -> tuple[int, int]:
        """Checks an array's dtype and length. Returns the needed elements' count and size."""
        if not (wanted := self._element(frame)):
            return 0, 1
        wanted.check(extent.dtype)
        needed = self.call.evaluate(self._length, frame)
        unit = "bytes" if wanted.name == "bytes" else "elements"
        if extent.behind < (behind := getattr(needed, "behind", 0)) * wanted.size:
            raise ValueError(
                f"has {extent.behind // wanted.size} {unit} before its first, but a negative "
                f"stride makes the call need {behind}; pass cudaffi.strided(...) of a reversed view"
            )
        if extent.nbytes < needed * wanted.size:
            raise ValueError(
                f"holds {extent.nbytes // wanted.size} {unit}, but the call needs {needed}"
            )
        return needed, wanted.size

    def for_c(self) -> dict[str, Any] | None:
        """The fields of a `DevicePointer` in engine.h, or None if a rule is too hard for C."""
        slot, known = self.slot, self._elements
        texts = {
            "length": self._length,
            "element": slot.get("element_by", "0"),
            "on_host": slot.get("on_host", "0"),
            "alignment": slot.get("alignment", "0"),
            "transposed": slot.get("transposed", "0"),
            "only_read": slot.get("only_read", "0"),
            "overlap": slot.get("overlap", "0"),
            "refusal": formulas.any_refusal([self]),
        }
        trees = {name: formulas.translate(text, self.call) for name, text in texts.items()}
        trees["leading"] = formulas.translate(self._length, self.call, formulas.leading_dimension)
        places = range(formulas.STRIDES if "strides" in slot else 0)
        strides = tuple(formulas.translate(f"{slot['strides']}[{i}]", self.call) for i in places)
        numbers = range(formulas.ADDRESSES, max(known) + 1)
        rest = {
            "elements": tuple(known[n].native if n in known else None for n in numbers),
            "address": self._addresses.native,
            "takes_number": self._is_scalar,
            "needs_c_order": slot.get("order") == "C",
            "needs_column_order": slot.get("order") == "column",
            "needs_one_order": slot.get("order") == "one",
            "leads_to_outputs": "leads_to_outputs" in slot,
            "is_supplied": "supplied" in slot,
            "reuse": None,
            "supply": None,
            "strides": strides,
        }
        return trees | rest if all(trees.values()) and all(strides) else None

    def _element(self, frame: Frame) -> Element | None:
        """The elements' type, or None if arrays have no such type, so that nothing is checked."""
        return self._elements.get(self.call.evaluate(self.slot.get("element_by", "0"), frame))

    def _require_place(self, frame: Frame, is_on_host: bool) -> None:
        condition = self.slot.get("on_host", "0")
        if is_on_host == bool(self.call.evaluate(condition, frame)):
            return
        problem = "is on the host, but must be a GPU array"
        if not is_on_host:
            problem = "is a GPU array, but must be on the host"
        if not condition.isdecimal():
            problem += f", as {self.call.scope.catalog.library['placed_by']} says"
        raise TypeError(problem)

    def _take_host_array(self, frame: Frame, value: Any) -> None:
        # An array in Fortran's order has the same memory as its transpose.
        is_transposed = getattr(getattr(value, "flags", None), "f_contiguous", False)
        address, size, frame.kept[self.name] = convert.host_memory(
            value.T if is_transposed else value, self.slot["writable"]
        )
        self._measure(frame, Extent(getattr(value, "dtype", None), size or 0))
        frame.words[self.position] = address

    def _take_number(self, frame: Frame, value: Any) -> None:
        wanted = self._element(frame)
        if wanted is None:
            raise TypeError("must be an array, since the type that the call names is not known")
        content = wanted.pack(value)
        self._measure(frame, Extent(None, len(content)))
        block = memory.Memory(len(content), _NUMBER_ALIGNMENT)
        memory.write(block._address, content)
        self.point_to(frame, block)


def require_dense(extent: Extent) -> None:
    if not extent.is_dense:
        raise ValueError(
            f"is not contiguous, as after a slice or a broadcast; pass a copy, {_IF_MEANT}"
        )


def is_on_gpu(value: Any) -> bool:
    kind = type(value)
    if kind in (int, float, complex):
        return False
    if convert.is_our_memory(value) or hasattr(kind, "_wraps_an_argument"):
        return True
    try:
        if hasattr(kind, "__dlpack_device__"):
            return value.__dlpack_device__()[0] in _DLPACK_GPUS
        return hasattr(value, "__cuda_array_interface__")
    except Exception as error:
        raise convert.raised("an array", "asking for its device", error) from error


def bare_address(value: Any) -> int:
    # NumPy's scalars may speak DLPack too.
    if hasattr(type(value), "__dlpack_device__") and not memory.uses_of(value) & memory.SIZED:
        what = convert.with_article(type(value).__name__)
        raise TypeError(f"is {what} on the host, and not a NumPy array")
    expected = "a GPU array, an address or None"
    return 0 if value is None else convert.integer(value, 0, convert.MAX_ADDRESS, expected)
