"""A parameter whose C++ type is known, and what that lets it convert and refuse."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..._engine.values import convert
from ..._engine.values.elements import name_of
from ..._engine.values.kernel_values import (
    INTEGER,
    REAL,
    Parameter,
    argument_bytes,
    is_plain_value,
)
from ..shared import (
    EITHER_SIGN,
    READ,
    SIGNED,
    STORES_TILES,
    TRUTH,
    UNCHECKED,
    UNSIGNED,
    VOLATILE,
    WRITE,
)
from . import matching, records, texels, values
from .array_types import WholeArray, readable
from .cxx_type import CxxType, Fundamental, Numbers, Pointer, Reference
from .layouts import Enum, Struct, subject_of
from .slots import ArrayFacts, Slot, described
from .traits import Traits, bits_of

_SIGNS = {"signed": SIGNED, "unsigned": UNSIGNED, "bool": TRUTH}
_IF_MEANT = "or pass cudaffi.unchecked(...) if you mean it"


class TypedSlot(Slot):
    def __init__(self, parameter: Parameter, cxx_type: CxxType) -> None:
        super().__init__(parameter)
        self.is_typed, self._type = True, cxx_type
        # The dtypes of the records that were accepted by value.
        self._records: set[np.dtype[Any]] = set()
        # The type of an array's elements, if it takes an array.
        self._target: CxxType | None = None
        self._is_dim3 = getattr(cxx_type, "name", "") == "dim3"
        self._numbers = numbers = cxx_type.numbers
        if numbers and numbers.itemsize * numbers.length != self.size:
            self._numbers = None  # A user's own type of the same name.
        if isinstance(cxx_type, Pointer | Reference):
            self.kind, self.is_pointer, self.parameter = INTEGER, True, (INTEGER, self.size)
            self._aim_at(subject_of(cxx_type))
        elif isinstance(cxx_type, Fundamental) and self._numbers:
            self.kind = REAL if cxx_type.category == "float" else INTEGER
            self.sign = _SIGNS.get(cxx_type.category, EITHER_SIGN)
        self._settle()

    def _aim_at(self, target: CxxType) -> None:
        self._target, self.is_written, self.alignment = target, not target.const, target.alignment
        self.mode = (WRITE if self.is_written else READ) | VOLATILE * target.volatile
        self.address_modes = bytes([self.mode]) + self.address_modes[1:]
        if isinstance(target, Fundamental) and target.numbers:
            self.dtype = np.dtype(target.numbers.dtype)

    def learn(self, traits: Traits) -> None:
        self.traits, bits = traits, bits_of(traits)
        self.refused_texels = texels.refused_by(bits, getattr(self._type, "name", ""))
        self.stores_tiles = bool(bits & STORES_TILES)

    def is_value(self, value: Any) -> bool:
        is_for_numbers = self._numbers is not None and isinstance(value, tuple | list | complex)
        return is_for_numbers or is_plain_value(value)

    def pack(self, value: Any, waivers: int) -> bytes:
        is_plain_value(value)  # Asking also notes the value's class for the C engine.
        alike = (np.float32, np.float64) if self.kind == REAL else np.integer
        if self.number_types and not self.is_pointer and isinstance(value, alike):
            self.number_types.add(type(value))
        if self.kind == INTEGER and not self.is_pointer and values.is_whole(value):
            return self._pack_whole(value, waivers)
        if converter := self._converter(value):
            return self._convert(converter, value)
        try:
            if not is_plain_value(value):
                raise TypeError
            parameter = (INTEGER, self.size) if self.is_pointer else self.parameter
            content = argument_bytes(parameter, value)
        except TypeError:
            raise self.refuse_host_object(value) from None
        is_sized = not isinstance(value, int | None) and type(value) is not float
        if is_sized:
            self.known.setdefault(type(value), False)
        if not waivers & UNCHECKED:
            if isinstance(value, np.void):
                self._judge_record(value)
                self.known[type(value)] = self._records
            elif is_sized and self.known[type(value)] is not None:
                self._judge_bytes(value)
                self.known[type(value)] = None
            self._judge_address(int.from_bytes(content[:8], "little"))
        return content

    def judge_array(self, address: int, facts: ArrayFacts, waivers: int) -> None:
        dtype, _, is_readonly = facts
        if waivers & UNCHECKED:
            return
        if dtype not in self.known:
            self._judge_dtype(dtype)
            self.known[dtype] = None
        super().judge_array(address, facts, waivers)
        if self.is_written and is_readonly:
            what = "the pointer" if self.is_pointer else "its elements"
            cure = f"declare {what} const, or pass a copy"
            raise ValueError(self._mistake("is a read-only array", cure))
        self._judge_address(address)

    def takes(self) -> str:
        return f"`{readable(self._type)}`"

    def refuse_host_object(self, value: Any) -> TypeError:
        if self.is_pointer and hasattr(value, "__len__"):
            return super().refuse_host_object(value)
        return TypeError(
            f"is {described(value)}, but the kernel takes {self.takes()}; {self._cure()}"
        )

    def _pack_whole(self, value: Any, waivers: int) -> bytes:
        bits = 8 * self.size
        number = convert.integer(int(values.unboxed(value)), -(1 << bits - 1), (1 << bits) - 1)
        highest = {SIGNED: (1 << bits - 1) - 1, TRUTH: 1}.get(self.sign, number)
        is_too_low = number < 0 and self.sign in (UNSIGNED, TRUTH)
        if (is_too_low or number > highest) and not waivers & UNCHECKED:
            problem = f"is {number}, which is {'negative' if is_too_low else f'above {highest}'}"
            raise OverflowError(self._mistake(problem, "change the parameter's type"))
        dtype = values.dtype_of(value)
        if dtype is not None and self._numbers and dtype.name == self._numbers.dtype:
            self.known[type(value)] = None
        elif isinstance(value, np.bool_):
            self.known[np.bool_] = lambda truth: int(truth).to_bytes(self.size, "little")
        return number.to_bytes(self.size, "little", signed=number < 0)

    def _convert(self, converter: values.Converter, value: Any) -> bytes:
        try:
            content = converter(value)
        except OverflowError:
            raise OverflowError(
                f"is {value!r}, which is too large for {self.takes()}; give the parameter a wider "
                "type"
            ) from None
        except values.PACKING_ERRORS as error:
            raise ValueError(f"does not fit {self.takes()} ({error}); {self._cure()}") from None
        self.known[type(value)] = converter
        return content

    def _converter(self, value: Any) -> values.Converter | None:
        if self._numbers is None or self.kind == INTEGER:
            return None
        dtype = values.dtype_of(value)
        is_exact = dtype is not None and dtype.name == self._numbers.dtype
        # Bytes of the right size for a class may be meant as bytes, as uint16 for bfloat16.
        may_be_bytes = is_exact or not (self.kind == REAL or isinstance(value, float | complex))
        if dtype is not None and dtype.itemsize == self.size and may_be_bytes:
            return None
        return values.converter_for(self._numbers, self._is_dim3, value)

    def _judge_bytes(self, value: Any) -> None:
        dtype, wanted = values.dtype_of(value), self._numbers
        if dtype is None or not (wanted or self.is_pointer):
            self._judge_layout(value)
        elif not ((dtype.kind in "iu") if wanted is None else _holds(dtype.name, wanted)):
            raise TypeError(self._mistake(f"is {convert.with_article(dtype.name)}", self._cure()))

    def _judge_record(self, record: np.void) -> None:
        if record.dtype not in self._records:
            self._judge_layout(record)
            self._records.add(record.dtype)

    def _judge_layout(self, value: Any) -> None:
        wanted = records.of_numbers(self._numbers) if self._numbers else self._type
        given = records.of_value(value) if matching.size_of(wanted) else None
        if given and (problem := matching.difference(wanted, given, is_array=False)):
            raise TypeError(self._mistake(f"is {described(value)}", self._cure(), problem))

    def _judge_elements(self, target: CxxType, dtype: Any) -> None:
        wanted = records.of_numbers(target.numbers) if target.numbers else target
        if problem := matching.difference(wanted, records.of_dtype(dtype), is_array=True):
            what = f"is an array of {name_of(dtype)}"
            cure = "give it a dtype of the same layout"
            if isinstance(wanted, WholeArray):
                cure = "pass a list of arrays"
            if isinstance(wanted, Struct):
                cure += f" ({matching.outline(wanted)})"
            raise TypeError(self._mistake(what, cure, problem))

    def _judge_address(self, address: int) -> None:
        if excess := address % self.alignment:
            problem = f"starts {excess} bytes past a multiple of {self.alignment}"
            raise ValueError(
                self._mistake(problem, "start the slice at an aligned element, or pass a copy")
            )

    def _judge_dtype(self, dtype: Any) -> None:
        if (target := self._target) is None:
            raise TypeError(self._mistake("is an array", self._cure()))
        names = _names_in(dtype)
        wanted = Numbers("uint64", 8) if isinstance(target, Pointer) else target.numbers
        is_records = getattr(dtype, "names", None) is not None
        has_layout = (
            wanted.length > 1 and is_records
            if wanted
            else isinstance(target, Struct | Enum | WholeArray)
        )
        if has_layout and dtype is not None:
            self._judge_elements(target, dtype)
        if wanted is None or has_layout or getattr(target, "category", "") == "char":
            return
        alike = {"int64"} if isinstance(target, Pointer) else set()
        if wanted == Numbers("uint8", 1):  # Mere bytes.
            alike = {name for name in names if name in ("bool", "int8") or "float8" in name}
        if not all(name in alike or _holds(name, wanted) for name in names):
            problem = f"is an array of {name_of(dtype)}"
            raise TypeError(self._mistake(problem, f"make it an array of {wanted.dtype}"))

    def _cure(self) -> str:
        if self.is_pointer:
            return "pass a GPU array, an address or None"
        if self.kind == INTEGER and self._numbers is None:  # An enum.
            return "pass an integer"
        # A mangled name has no typedefs, so a texture's parameter shows as this integer.
        if str(self._type) in ("unsigned long long", *texels.HANDLES):
            return "pass an integer or a Texture"
        if self._numbers and (described := values.describe(self._numbers, self._is_dim3)):
            return f"pass {described}"
        if self._numbers and self._numbers.length == 1:
            return f"pass an ml_dtypes.{self._numbers.dtype}"
        cure = f"its {self.size} bytes as a NumPy record or a ctypes value of the same layout"
        if isinstance(self._type, Struct):
            return f"pass a dict of its members, or {cure} ({matching.outline(self._type)})"
        return f"pass {cure}"

    def _mistake(self, problem: str, cure: str, difference: str = "") -> str:
        takes = f"{self.takes()}, where {difference}" if difference else self.takes()
        return f"{problem}, but the kernel takes {takes}; {cure}, {_IF_MEANT}"


def _names_in(dtype: Any) -> set[str]:
    """The names of the number types within a dtype. Mere bytes have none."""
    if not isinstance(dtype, np.dtype):
        return set() if dtype is None else {name_of(dtype)}
    if dtype.fields:
        return {name for field, *_ in dtype.fields.values() for name in _names_in(field.base)}
    return set() if dtype.type is np.void else {dtype.name}


def _holds(name: str, wanted: Numbers) -> bool:
    """Whether the named dtype can serve. A complex number and two floats stand for each other."""
    parts = {"complex64": "float32", "complex128": "float64"}
    is_pair = wanted.length % 2 == 0 and parts.get(name) == wanted.dtype
    return name == wanted.dtype or is_pair or parts.get(wanted.dtype) == name
