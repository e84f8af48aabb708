"""Compiling so that the code knows its types, which ordinarily takes one pass."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from ...errors import CompileError
from ..kernels import mangled
from ..kernels.image import Image
from ..kernels.traits import ANYWHERE, merged
from ..shared import DEBUGGED
from . import hollow, probes, ptx, ptx_traits, structs
from .declarations import Declaration, Declarations
from .job import Compiler, Job, Output
from .probes import Probe

# With this macro, `cudaffi::array` checks its indices.
DEBUG_MACRO = "CUDAFFI_DEBUG"
_NO_PROBE = Probe(())
# Host code that calls CUB or Thrust brings in dozens of kernels that only it launches.
_LIBRARY_KERNEL = re.compile(r"_ZN(?:3cub|6thrust)\d")


def build(compiler: Compiler, job: Job, texts: Iterable[str]) -> Image:
    """Compiles a job and finds its types. `texts` are the source and the user's own headers."""
    declarations = Declarations(texts)
    probe, output = _compile(compiler, job, Probe(declarations.found, job.names))
    if not output.code:
        raise ValueError(
            f"with these options the compiler gives no {job.target}; choose the kind of output "
            "with target="
        )
    names = {name: output.lowered[name] for name in job.names}
    # Only PTX lists the kernels, and tells floats from integers among their parameters.
    assembly = output.assembly or _assembly(compiler, job)
    if not assembly:
        log = output.log + _warning("its kernels and variables")
        return Image(output.code, job.target, names, None, log=log)
    signatures, variables = ptx.signatures(assembly), ptx.variables(assembly)
    symbols = [*signatures, *variables]
    spellings = {symbol: symbol for symbol in signatures if mangled.parse(symbol)}
    spellings |= probe.spellings(output.lowered, symbols)
    missed = dict(_missed(declarations, signatures, variables, spellings))
    spellings |= _asked_again(compiler, job, missed, symbols)
    known = names, signatures, spellings, variables
    image = Image(output.code, job.target, *known)
    kernels = [
        symbol
        for symbol, parameters in signatures.items()
        if parameters and (symbol in names.values() or not _LIBRARY_KERNEL.search(symbol))
    ]
    layouts, lost = structs.layouts(compiler, job, image, kernels)
    lost += [
        symbol
        for symbol in variables
        if symbol not in spellings and (each := _variable(symbol)) and missed.get(each)
    ]
    log = output.log + (_warning(", ".join(image.labels(lost).values())) if lost else "")
    traits = ptx_traits.traits(assembly)
    if DEBUG_MACRO in job.defines:
        traits = merged([traits, dict.fromkeys(signatures, ((DEBUGGED, ANYWHERE),))])
    return Image(output.code, job.target, *known, log, traits, layouts)


def _warning(what: str) -> str:
    return (
        f"cudaffi: warning: the compiler would not tell all the types of {what}, so only their "
        "sizes are checked. Look for a macro or an option that changes the meaning of C++.\n"
    )


def _asked_again(
    compiler: Compiler, job: Job, missed: dict[Declaration, bool], symbols: list[str]
) -> dict[str, str]:
    """The spellings of missed names. One bad name fails a pass, so a retry drops doubtful ones."""
    if not missed:
        return {}
    for source, probe in (
        (hollow.job_of(job), Probe(missed)),
        (job, Probe(filter(missed.get, missed))),
    ):
        if probe.expressions:
            with suppress(CompileError):
                return probe.spellings(compiler.lower(source, probe), symbols)
    return {}


def _compile(compiler: Compiler, job: Job, probe: Probe) -> tuple[Probe, Output]:
    """Compiles with the probe, or again without it if the probe causes any error or warning."""
    if probe.expressions:
        with suppress(CompileError):
            output = compiler.compile(job, probe)
            if probes.FILE not in output.log and "__cudaffi" not in output.log:
                return probe, output
    return _NO_PROBE, compiler.compile(job, _NO_PROBE)


def _assembly(compiler: Compiler, job: Job) -> bytes:
    as_ptx = job._replace(target="ptx", options=("-rdc=true", *job.options))
    try:
        return compiler.compile(as_ptx, _NO_PROBE).assembly
    except CompileError:
        return b""


def _missed(
    declarations: Declarations,
    kernels: Iterable[str],
    variables: Iterable[str],
    spellings: dict[str, str],
) -> Iterator[tuple[Declaration, bool]]:
    """The declarations that the first pass missed, such as those that macros made.

    Their names are known by now, but not a kernel's scope. With each comes whether its scope is
    surely a namespace, since a class's member may be private.
    """
    for symbol in kernels:
        if symbol not in spellings and symbol.isidentifier():
            scopes = (scope for scope in declarations.scopes if "" not in scope)
            yield from ((Declaration(scope, symbol, True), True) for scope in scopes)
    for symbol in variables:
        each = None if symbol in spellings else _variable(symbol)
        if each and declarations.may_declare(each.name):
            yield each, each.scope in declarations.scopes


def _variable(symbol: str) -> Declaration | None:
    known = mangled.parse(symbol)
    *scope, name = parts = (known.name if known else symbol).split("::")
    if not all(map(str.isidentifier, parts)):
        return None
    return Declaration((*scope, *[""] * ("_GLOBAL__N_" in symbol)), name, False)
