"""Linking of separately compiled device code."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal

from .. import checks
from . import architecture, linking, logs
from .object_code import ObjectCode


class Linker:
    """Links cubins, PTX, fatbins and LTO-IR. Compile C++ for it with "-rdc=true" or as "ltoir"."""

    def __init__(self, *objects: ObjectCode) -> None:
        if not objects or not all(isinstance(item, ObjectCode) for item in objects):
            raise TypeError("Linker takes one or more ObjectCode, such as Program.compile gives")
        self._images = [item._live() for item in objects]

    def link(
        self,
        target: Literal["cubin", "ptx"] = "cubin",
        *,
        arch: str | None = None,
        options: Iterable[str] = (),
    ) -> ObjectCode:
        """Link for `arch`, by default the current device's. Only LTO-IR links to "ptx".

        `options` go to nvJitLink as they are. Without that library, as in CUDA 11.8, the driver
        links cubins and PTX for the current device.
        """
        checks.one_of("target", target, ("cubin", "ptx"))
        options = checks.texts("options", options)
        number = architecture.choose(arch, options)
        code = ObjectCode._from_parts(*linking.link(self._images, target, number, options))
        # The objects' own warnings were given when they were compiled.
        logs.warn(code.log.removeprefix("".join(image.log for image in self._images)))
        return code
