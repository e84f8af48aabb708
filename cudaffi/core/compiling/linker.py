"""Linking of separately compiled device code."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from typing import Literal, TypeVar

from ... import driver as cu
from ... import nvjitlink
from ...errors import CudaError, LibraryNotFoundError
from .. import checks
from ..context import context_of, current_ordinal
from . import architecture, cache, ptx
from .object_code import ObjectCode

T = TypeVar("T")

# CUDA 12 knows no higher number, and after an LTO link its nvJitLink 12.9 crashes on one.
_NEWEST_ARCH_OF_CUDA_12 = 121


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
        kinds = {image.kind for image in self._images}
        if target == "ptx" and kinds != {"ltoir"}:
            raise ValueError("only LTO-IR can be linked to PTX")
        try:
            linker = nvjitlink.info
        except LibraryNotFoundError as missing:
            if options or "ltoir" in kinds:
                raise
            return self._link_in_driver(number, missing)
        is_cuda_12 = linker.version is not None and linker.version.major == 12
        if is_cuda_12 and int(number.rstrip("af")) > _NEWEST_ARCH_OF_CUDA_12:
            raise ValueError(
                f"sm_{number} is newer than the nvJitLink of CUDA {linker.version} at "
                f"{linker.path}; install a newer toolkit, as the extra cu13 does"
            )
        options = (f"-arch=sm_{number}", *["-lto"] * ("ltoir" in kinds), *options)
        inputs = [
            (hashlib.sha256(image.code).digest(), image.parts()[1:]) for image in self._images
        ]
        return cache.fetch(linker, (inputs, target, options), lambda: self._link(target, options))

    def _link(self, target: str, options: tuple[str, ...]) -> ObjectCode:
        # LTO-IR does not show the kernels' parameters, but the PTX that it links to does.
        all_lto = all(image.kind == "ltoir" for image in self._images)
        assembly = self._run_nvjitlink((*options, "-ptx"), "ptx") if all_lto else b""
        code = assembly if target == "ptx" else self._run_nvjitlink(options, "cubin")
        return self._result(code, target, assembly)

    def _run_nvjitlink(self, options: tuple[str, ...], target: str) -> bytes:
        handle = nvjitlink.nvJitLinkCreate(options)
        try:
            for position, image in enumerate(self._images, 1):
                kind = nvjitlink.nvJitLinkInputType[f"NVJITLINK_INPUT_{image.kind.upper()}"]
                nvjitlink.nvJitLinkAddData(
                    handle, kind, image.code, _size(image.code, image.kind), f"object {position}"
                )
            nvjitlink.nvJitLinkComplete(handle)
            read = (
                nvjitlink.nvJitLinkGetLinkedPtx
                if target == "ptx"
                else nvjitlink.nvJitLinkGetLinkedCubin
            )
            return read(handle)
        finally:
            nvjitlink.nvJitLinkDestroy(handle)

    def _link_in_driver(self, number: str, missing: LibraryNotFoundError) -> ObjectCode:
        try:
            own = architecture.choose(None, ())
        except (LibraryNotFoundError, CudaError):
            raise missing from None
        if number != own:
            raise missing
        kinds = {
            "cubin": cu.CU_JIT_INPUT_CUBIN,
            "ptx": cu.CU_JIT_INPUT_PTX,
            "fatbin": cu.CU_JIT_INPUT_FATBINARY,
        }
        with context_of(current_ordinal()).current():
            state = cu.cuLinkCreate([], [])
            try:
                for position, image in enumerate(self._images, 1):
                    cu.cuLinkAddData(
                        state,
                        kinds[image.kind],
                        image.code,
                        _size(image.code, image.kind),
                        f"object {position}",
                        [],
                        [],
                    )
                return self._result(cu.cuLinkComplete(state), "cubin")
            finally:
                cu.cuLinkDestroy(state)

    def _result(self, code: bytes, kind: str, assembly: bytes = b"") -> ObjectCode:
        images = self._images
        signatures = None
        variables = _merged(image.variables for image in images)
        if assembly:
            signatures, variables = ptx.signatures(assembly), ptx.variables(assembly)
        elif all(image.signatures is not None for image in images):
            signatures = _merged(image.signatures or {} for image in images)
        names = _merged(image.names for image in images)
        spellings = _merged(image.spellings for image in images)
        log = "".join(image.log for image in images)
        return ObjectCode._from_parts(code, kind, names, signatures, spellings, variables, log)


def _merged(tables: Iterable[dict[str, T]]) -> dict[str, T]:
    return {key: value for table in tables for key, value in table.items()}


def _size(code: bytes, kind: str) -> int:
    """PTX is counted with the NUL behind it."""
    return len(code) + (kind == "ptx")
