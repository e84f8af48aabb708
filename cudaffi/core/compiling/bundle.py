"""Code for several architectures, of which each device takes what fits it.

Its bytes are an archive, with members such as "sm_90.cubin" and "sm_90.ptx".
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import TypeVar

from ..context import Context
from ..kernels import traits
from ..kernels.image import Image, Parts
from . import architecture, archive, linking

T = TypeVar("T")
MEMBER = re.compile(r"sm_(\d+)([af]?)\.(cubin|ptx)")


class Bundle(Image):
    def member_for(self, number: str) -> Image:
        members, wanted = archive.unpack(self.code), int(number.rstrip("af"))
        fitting = [name for name in members if _runs_on(name, wanted)]
        if not fitting:
            built = ", ".join(dict.fromkeys(name.partition(".")[0] for name in members))
            raise ValueError(
                f"this code is for {built}, and none of that runs on sm_{wanted}; add that to "
                "arch= and compile it again"
            )
        best = max(fitting, key=_merit)
        _, _, *known = self.parts()
        member = linking.image_of(members[best], best.partition(".")[2], *known)
        member.sources = self.sources
        return member

    def _loadable(self, context: Context) -> tuple[bytes, str]:
        return self.member_for(architecture.choose(context.device.arch, ()))._loadable(context)


def builds_for(numbers: Iterable[str]) -> list[tuple[str, str]]:
    """The architecture and target of each build. PTX, for newer GPUs, needs a plain number."""
    unique = list(dict.fromkeys(numbers))
    return [(n, "cubin") for n in unique] + [(n, "ptx") for n in unique if n.isdecimal()]


def join(built: Mapping[tuple[str, str], Image]) -> Parts:
    code = archive.pack(
        {f"sm_{number}.{kind}": each.code for (number, kind), each in built.items()}
    )
    images = built.values()
    is_listed = all(image.signatures is not None for image in images)
    return (
        code,
        "bundle",
        _agreed(image.names for image in images),
        _agreed(image.signatures or {} for image in images) if is_listed else None,
        _agreed(image.spellings for image in images),
        _agreed(image.variables for image in images),
        "".join(dict.fromkeys(image.log for (_, kind), image in built.items() if kind == "cubin")),
        traits.merged(image.traits for image in images),
        _agreed(image.layouts for image in images),
    )


def _agreed(tables: Iterable[dict[str, T]]) -> dict[str, T]:
    """Merges tables that must agree, since a launch checks its arguments once for all GPUs."""
    merged: dict[str, T] = {}
    for table in tables:
        for symbol, facts in table.items():
            if merged.setdefault(symbol, facts) != facts:
                raise ValueError(
                    f"the types of {symbol} differ between the architectures; keep __CUDA_ARCH__ "
                    "out of them, or compile for one architecture at a time"
                )
    return merged


def _runs_on(name: str, device: int) -> bool:
    number, suffix, kind = _parsed(name)
    if suffix == "a":
        return number == device
    return number <= device and (kind == "ptx" or number // 10 == device // 10)


def _merit(name: str) -> tuple[bool, int, bool, str]:
    number, suffix, kind = _parsed(name)
    return kind == "cubin", number, suffix == "a", suffix


def _parsed(name: str) -> tuple[int, str, str]:
    if (found := MEMBER.fullmatch(name)) is None:
        raise archive.damaged(f"it has a member {name!r}")
    return int(found[1]), found[2], found[3]
