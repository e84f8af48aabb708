"""Asking the compiler for the layouts of the structs that kernels take.

The compiler writes layouts only into debugging information, so they take a pass of their own. The
pass has a small kernel for each struct, in place of the source's own. A struct that has no name to
ask by, such as a private one, is read from its kernel without the body. The whole source may take
minutes, and is compiled only for what that does not show, or for a kernel whose types are unknown.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping

from ..._engine.values.kernel_values import BYTES
from ...errors import CompileError
from ..kernels.cxx_type import CxxType, Named
from ..kernels.image import Image
from ..kernels.layouts import (
    Enum,
    Layouts,
    Stored,
    Struct,
    element_of,
    innermost,
    restore,
    subject_of,
)
from . import dwarf, hollow, probes
from .job import Compiler, Job

# A launch takes a `TensorMap` for this struct, whose bytes mean nothing to users.
_OPAQUE = "CUtensorMap_st"
# How a lambda, a function's own class and a name that was cut short are shown.
_UNSPEAKABLE = re.compile(r"\{|\)::|\.\.\.")
_DEBUGGING = ("-G", "--device-debug")
# These contradict the options of this pass, or repeat one, which NVRTC 11 refuses.
_AGAINST_DEBUGGING = (
    "-lineinfo",
    "--generate-line-info",
    "-dopt=",
    "--dopt=",
    "-Ofc=",
    "--Ofast-compile=",
    "-dlto",
    "-w",
    "--disable-warnings",
)
# The compiler describes a struct only if some code depends on its size. It may be incomplete.
_PRELUDE = f"""
#line 1 "{probes.FILE}"
template <class __cudaffi_T> __device__ char (*__cudaffi_use(
    __cudaffi_T *__cudaffi_p, char (*)[sizeof(__cudaffi_T)]))[alignof(__cudaffi_T)] {{
    __cudaffi_T *volatile __cudaffi_next = __cudaffi_p + 1;
    return 0;
}}
__device__ inline char (*__cudaffi_use(void *, ...))[1] {{ return 0; }}
"""
_KERNEL = """extern "C" __global__ void {symbol}(
    ::{name} *__cudaffi_p, decltype(__cudaffi_use((::{name} *)0, 0))) {{
    __cudaffi_use(__cudaffi_p, 0);
}}
"""


def layouts(
    compiler: Compiler, job: Job, image: Image, kernels: Collection[str]
) -> tuple[Layouts, list[str]]:
    """The layouts that kernels and variables need, and the kernels whose layouts stay unknown."""
    untyped = [symbol for symbol in kernels if symbol not in image.types]
    asked = {symbol: tuple(_structs_of(image, symbol)) for symbol in {*kernels} - {*untyped}}
    wanted = {symbol: names for symbol, names in asked.items() if any(names)}
    held = {symbol: struct_in(image.type_of(symbol)) for symbol in image.variables}
    if not (wanted or untyped or any(held.values())):
        return {}, []
    names = {name for each in wanted.values() for name in each}
    named = by_name(compiler, job, {*names, *held.values()})
    found: Layouts = {
        symbol: tuple(named.get(name) for name in names)
        for symbol, names in wanted.items()
        if all(name in named for name in names if name)
    }
    shallow = {symbol for symbol, stored in found.items() if any(map(points_to_unknown, stored))}
    # A template's instance does not exist without the bodies.
    if unnamed := wanted.keys() - found.keys() - {*image.names.values()}:
        found |= {
            symbol: stored
            for symbol, stored in _of_kernels(compiler, hollow.job_of(job), image, unnamed).items()
            if not any(_lacks_layout(subject_of(restore(each))) for each in stored)
        }
    rest = ({*untyped, *wanted} - found.keys()) | shallow
    told = _of_kernels(compiler, job, image, rest) if rest else {}
    for symbol, stored in told.items():
        found[symbol] = tuple(map(_aligned_as, stored, found.get(symbol, stored)))
    found |= {symbol: (named[name],) for symbol, name in held.items() if name in named}
    return found, sorted(rest - told.keys())


def _of_kernels(
    compiler: Compiler, job: Job, image: Image, kernels: set[str]
) -> dict[str, tuple[Stored, ...]]:
    try:
        whole = dwarf.parameters(compiler.describe(_for_debugging(job), ""), kernels)
    except CompileError:
        return {}
    sizes: Mapping[str, Collection[object] | None] = image.signatures or {}
    return {each: told for each, told in whole.items() if len(told) == len(sizes[each] or ())}


def _structs_of(image: Image, symbol: str) -> Iterator[str]:
    """For each parameter the name of its struct, or ""."""
    parameters = (image.signatures or {})[symbol] or ()
    for (kind, _), declared in zip(parameters, image.types[symbol], strict=True):
        is_enum = innermost(declared) is declared and kind != BYTES
        yield "" if is_enum else struct_in(declared)


def struct_in(declared: CxxType | None) -> str:
    inner = declared and innermost(declared)
    is_struct = isinstance(inner, Named) and inner.numbers is None and inner.name != _OPAQUE
    return inner.name if isinstance(inner, Named) and is_struct else ""


def points_to_unknown(stored: Stored | None) -> bool:
    """Whether a member takes arrays of a struct that only the kernel's own body shows."""
    own = stored and restore(stored)
    return isinstance(own, Struct) and _lacks_layout(own)


def _lacks_layout(declared: CxxType) -> bool:
    own, inner = element_of(declared), innermost(declared)
    if isinstance(own, Struct):
        return any(_lacks_layout(member.type) for member in own.members)
    return not isinstance(inner, Struct | Enum) and bool(struct_in(inner))


def _aligned_as(told: Stored, asked: Stored | None) -> Stored:
    """`told` with the alignment from `asked`, since only the pass that asks by name learns it."""
    if asked is None or asked[0] not in ("struct", "union"):
        return told
    if told[0] in ("const", "volatile", "pointer", "reference", "array"):
        return told[0], _aligned_as(told[1], asked), *told[2:]
    return (*told[:3], asked[3], told[4]) if told[2:3] == asked[2:3] else told


def _for_debugging(job: Job) -> Job:
    """The job with -G but without its macro, since a debug build's structs may differ."""
    options = [each for each in job.options if not each.strip().startswith(_AGAINST_DEBUGGING)]
    if not any(each.strip() in _DEBUGGING for each in options):
        options += ["-G", "-U__CUDACC_DEBUG__"]
    return job._replace(target="ptx", options=(*options, "-w"))


def by_name(compiler: Compiler, job: Job, wanted: set[str]) -> dict[str, Stored]:
    names = sorted(name for name in wanted if name and not _UNSPEAKABLE.search(name))
    if not names:
        return {}
    symbols = {f"__cudaffi_layout_{number}": name for number, name in enumerate(names)}
    kernels = "".join(_KERNEL.format(symbol=each, name=name) for each, name in symbols.items())
    try:
        assembly = compiler.describe(hollow.job_of(_for_debugging(job)), _PRELUDE + kernels)
    except CompileError:
        return {}
    found = {}
    for symbol, ((_, struct), (_, (_, _, alignment))) in dwarf.parameters(
        assembly, symbols
    ).items():
        is_struct = struct[0] in ("struct", "union")
        found[symbols[symbol]] = (*struct[:3], alignment, struct[4]) if is_struct else struct
    return found
