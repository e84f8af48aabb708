"""Linking, by nvJitLink or else by the driver, with the device runtime where code needs it."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, TypeVar

from ... import driver as cu
from ... import nvjitlink
from ...errors import CompileError, CudaError, LibraryNotFoundError
from ..context import Context, context_of, current_ordinal
from ..device import Device
from ..kernels.image import Image, Parts
from ..kernels.traits import merged as merged_traits
from . import architecture, cache, ptx, ptx_traits, toolkit
from .toolkit import Toolkit

T = TypeVar("T")
# The kind of some code, and that code.
Input = tuple[str, bytes]

# CUDA 12 knows no higher number, and after an LTO link its nvJitLink 12.9 crashes on one.
_NEWEST_ARCH_OF_CUDA_12 = 121
_DEVICE_RUNTIME = re.compile(rb"__cudaCDP|cudaLaunchDevice")
_RELOCATABLE_ELF = b"\x01\x00"
_DRIVER_KINDS = {"fatbin": "FATBINARY"}


class SelfLinking(Image):
    """Relocatable code that launches kernels. It can be linked with more, or loaded as it is."""

    def _loadable(self, context: Context) -> tuple[bytes, str]:
        number = architecture.choose(Device(context.ordinal).arch, ())
        return link([self], "cubin", number, ())[:2]


def image_of(code: bytes, kind: str, *known: Any) -> Image:
    return (SelfLinking if lacks_device_runtime(code, kind) else Image)(code, kind, *known)


def lacks_device_runtime(code: bytes, kind: str) -> bool:
    is_unlinked = kind == "ptx" or (kind == "cubin" and code[16:18] == _RELOCATABLE_ELF)
    return is_unlinked and _DEVICE_RUNTIME.search(code) is not None


def link(images: Sequence[Image], target: str, number: str, options: tuple[str, ...]) -> Parts:
    images = [image.member_for(number) for image in images]
    kinds = {image.kind for image in images}
    if target == "ptx" and kinds != {"ltoir"}:
        raise ValueError("only LTO-IR can be linked to PTX")
    try:
        linker = toolkit.of_library("nvjitlink")
    except LibraryNotFoundError as missing:
        if options or "ltoir" in kinds:
            raise
        return _link_in_driver(images, number, missing)
    if linker.major == 12 and int(number.rstrip("af")) > _NEWEST_ARCH_OF_CUDA_12:
        raise ValueError(
            f"sm_{number} is newer than the nvJitLink of CUDA 12.{linker.minor} at "
            f"{linker.path}; install a newer toolkit, as the extra cu13 does"
        )
    options = (f"-arch=sm_{number}", *["-lto"] * ("ltoir" in kinds), *options)
    inputs = [(hashlib.sha256(image.code).digest(), image.parts()[1:]) for image in images]
    build = partial(_link_in_nvjitlink, linker, images, target, options)
    return cache.fetch(linker, (inputs, target, options), build)


def _link_in_nvjitlink(
    linker: Toolkit, images: Sequence[Image], target: str, options: tuple[str, ...]
) -> Parts:
    inputs = [(image.kind, image.code) for image in images]
    assembly, log = b"", ""
    if all(kind == "ltoir" for kind, _ in inputs):
        # LTO-IR does not show the kernels' parameters, but the PTX that it links to does.
        assembly, log = _run_nvjitlink(inputs, (*options, "-ptx"), "ptx")
    if target == "ptx":
        return _result(images, assembly, target, assembly, log)
    if any(lacks_device_runtime(code, kind) for kind, code in [*inputs, ("ptx", assembly)]):
        code, log = _run_nvjitlink([*inputs, _device_runtime(linker)], options, target)
        return _result(images, code, target, assembly, log)
    try:
        code, log = _run_nvjitlink(inputs, options, target)
    except CompileError as error:
        # Compressed code does not show what it needs.
        if not _DEVICE_RUNTIME.search(error.log.encode(errors="replace")):
            raise
        code, log = _run_nvjitlink([*inputs, _device_runtime(linker)], options, target)
    return _result(images, code, target, assembly, log)


def _run_nvjitlink(inputs: list[Input], options: tuple[str, ...], target: str) -> tuple[bytes, str]:
    handle = nvjitlink.nvJitLinkCreate(options)
    try:
        for position, (kind, code) in enumerate(inputs, 1):
            known = nvjitlink.nvJitLinkInputType[f"NVJITLINK_INPUT_{kind.upper()}"]
            nvjitlink.nvJitLinkAddData(handle, known, code, _size(code, kind), f"object {position}")
        nvjitlink.nvJitLinkComplete(handle)
        read = (
            nvjitlink.nvJitLinkGetLinkedPtx
            if target == "ptx"
            else nvjitlink.nvJitLinkGetLinkedCubin
        )
        log = nvjitlink.nvJitLinkGetErrorLog(handle) + nvjitlink.nvJitLinkGetInfoLog(handle)
        return read(handle), log
    finally:
        nvjitlink.nvJitLinkDestroy(handle)


def _link_in_driver(images: Sequence[Image], number: str, missing: LibraryNotFoundError) -> Parts:
    try:
        own = architecture.choose(None, ())
    except (LibraryNotFoundError, CudaError):
        raise missing from None
    if number != own:
        raise missing
    inputs = [(image.kind, image.code) for image in images]
    if any(lacks_device_runtime(code, kind) for kind, code in inputs):
        inputs.append(_device_runtime(toolkit.of_library("nvrtc")))
    with context_of(current_ordinal()).current():
        state = cu.cuLinkCreate([], [])
        try:
            for position, (kind, code) in enumerate(inputs, 1):
                known = cu.CUjitInputType[f"CU_JIT_INPUT_{_DRIVER_KINDS.get(kind, kind.upper())}"]
                cu.cuLinkAddData(
                    state, known, code, _size(code, kind), f"object {position}", [], []
                )
            return _result(images, cu.cuLinkComplete(state), "cubin", b"", "")
        finally:
            cu.cuLinkDestroy(state)


def _device_runtime(linker: Toolkit) -> Input:
    path = linker.device_runtime()
    if path is None:
        raise LibraryNotFoundError(
            f"A kernel that launches kernels needs libcudadevrt.a of CUDA {linker.major}. It is "
            "in every toolkit, which CUDA_HOME can name, and from CUDA 12.9 on in the wheels of "
            "the extras cu12 and cu13.",
            library="cudadevrt",
            searched=tuple(str(folder.parent) for folder in linker.folders()),
        )
    return "library", path.read_bytes()


def _result(images: Sequence[Image], code: bytes, kind: str, assembly: bytes, log: str) -> Parts:
    signatures = None
    variables = _merged(image.variables for image in images)
    if assembly:
        signatures, variables = ptx.signatures(assembly), ptx.variables(assembly)
    elif all(image.signatures is not None for image in images):
        signatures = _merged(image.signatures or {} for image in images)
    names = _merged(image.names for image in images)
    spellings = _merged(image.spellings for image in images)
    logs = "".join(image.log for image in images) + log
    traits = merged_traits([*(image.traits for image in images), ptx_traits.traits(assembly)])
    layouts = _merged(image.layouts for image in images)
    known = names, signatures, spellings, variables, logs, traits, layouts
    return code, kind, *known


def _merged(tables: Iterable[dict[str, T]]) -> dict[str, T]:
    return {key: value for table in tables for key, value in table.items()}


def _size(code: bytes, kind: str) -> int:
    """The size that a linker is told, which for PTX includes the terminating NUL."""
    return len(code) + (kind == "ptx")
