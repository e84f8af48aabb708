"""The ways to learn a loaded library's CUDA version. Its rules list which apply, in order."""

from __future__ import annotations

import os

from .._system import system
from .._system.c import ffi
from . import numbering

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .catalog import Catalog


def read_version(
    catalog: Catalog, file: system.SharedObject, version_of: Callable[[str], int | None]
) -> int | None:
    for way in catalog.library["version"]:
        version = version_of(way["same_as"]) if "same_as" in way else _try(way, catalog, file)
        if version:
            return version
    return None


def read_release(catalog: Catalog, file: system.SharedObject) -> tuple[int, ...] | None:
    """The library's own number, where that is not CUDA's."""
    for way in catalog.library["version"]:
        if "properties" in way:
            answers = [_call(file, way["properties"], 1, part) for part in range(3)]
            if all(answers):
                return tuple(answer[0] for answer in answers if answer)
        elif "coded" in way and (code := _call(file, way["coded"], 1)):
            return code[0] // 10000, code[0] // 100 % 100, code[0] % 100
        elif "numbering" in catalog.library and "call" in way:
            answer = _call(file, way["call"], 1)
            return (numbering.major(answer[0]), numbering.minor(answer[0])) if answer else None
    return None


def _try(way: dict[str, Any], catalog: Catalog, file: system.SharedObject) -> int | None:
    if "call" in way:
        answer = _call(file, way["call"], 1)
        return _from_own_numbering(catalog, answer[0], extrapolate=True) if answer else None
    if "call_pair" in way:
        answer = _call(file, way["call_pair"], 2)
        return answer[0] * 1000 + answer[1] * 10 if answer else None
    if "name_contains" in way:
        name = os.path.basename(os.path.realpath(file.path))
        return int(way["means"]) if way["name_contains"] in name else None
    if "symbol" in way:
        names = {
            v: way["symbol"].format(major=numbering.major(v), minor=numbering.minor(v))
            for v in catalog.versions
        }
        return max(
            (version for version, symbol in names.items() if file.address(symbol)), default=None
        )
    if len(numbers := file.file_version()) > 1:
        return _from_own_numbering(catalog, numbers[way["file_version"]], extrapolate=False)
    return None


def _call(file: system.SharedObject, symbol: str, outputs: int, *inputs: int) -> list[int] | None:
    """The integers that a version function gives. A stub library gives none."""
    address = file.address(symbol)
    if not address:
        return None
    answers = [ffi.new("int *") for _ in range(outputs)]
    parameters = ",".join(["int"] * len(inputs) + ["int *"] * outputs)
    status = ffi.cast(f"int(*)({parameters})", address)(*inputs, *answers)
    return None if status else [answer[0] for answer in answers]


def _from_own_numbering(catalog: Catalog, number: int, extrapolate: bool) -> int | None:
    table = {int(own): int(cuda) for own, cuda in catalog.library.get("numbering", {}).items()}
    if not table:
        return number
    if number // 10 > max(table) // 10:
        # All that is known is that it is newer than the table.
        return table[max(table)] + 10 if extrapolate else None
    return table[max((own for own in table if own <= number), default=min(table))]
