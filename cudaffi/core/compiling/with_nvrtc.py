"""Compiling with NVRTC."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NoReturn

from ... import nvrtc
from ..._system.toolkits import paths_for_nvrtc
from ...errors import CompileError
from . import advice, defines, flags, logs, precompiled, standard, text, toolkit
from .includes import Included
from .job import Job, Output
from .probes import Probe

_LAUNCHES = re.compile(
    r"device-side kernel launch|separate compilation mode"
    r"|extern function '(?:__cudaCDP|cudaGetParameterBuffer|cudaLaunchDevice)"
)
_UNMARKED_FUNCTION = re.compile(
    r"[/\\](?:cuda\.h|(?:cute|cutlass)[/\\][\w/\\]+\.h(?:pp)?)\(\d+\): error: "
    r"A function without execution space"
)
# Device code wants cuda.h for types such as CUtensorMap, but it declares the host's functions too.
# CUTLASS leaves some functions unmarked that device code calls.
_DEFAULT_DEVICE, _ITS_LONG_FORM = "-default-device", "--device-as-default-execution-space"
_OWN_TYPEDEF = re.compile(r'invalid redeclaration of type name "(u?int(?:8|64|ptr|max)_t)"')
# nvcc declares the device runtime's functions unasked, and so did NVRTC 11.
_RUNTIME_NAME = re.compile(r'identifier "(cuda[A-Z]\w+)" is undefined')
_DEVICE_RUNTIME = "cuda_device_runtime_api.h"
_PRECOMPILING = re.compile(r"precompiled|PCH|\.pch")
# No such folder exists.
_NOWHERE = "/<memory>/"
# NVRTC makes no code for an inline function that nothing calls.
_WITHOUT_KERNELS = """#undef __global__
#define __global__ __device__ __inline__
#define __grid_constant__
#define __launch_bounds__(...)
#define __cluster_dims__(...)
#define __maxnreg__(...)
"""
_WITH_KERNELS = "\n\n#undef __global__\n#define __global__ __location__(global)\n"


class Nvrtc:
    def __init__(self) -> None:
        self.toolkit = toolkit.of_library("nvrtc")
        self._version = self.toolkit.major, self.toolkit.minor
        self._folders = (standard.FOLDER, standard.PUBLIC_FOLDER, *self.toolkit.folders())
        # The options that the source has turned out to need.
        self._remedies: tuple[str, ...] = ()

    def identity(self) -> object:
        return "nvrtc"

    def included(self, job: Job) -> Included:
        return Included(job.sources(), job.options, self._folders)

    def compile(self, job: Job, probe: Probe) -> Output:
        with self._compiled(job, probe) as program:
            asked = (*job.names, *probe.expressions)
            lowered = {name: nvrtc.nvrtcGetLoweredName(program, name) for name in asked}
            assembly = b"" if job.target == "ltoir" else nvrtc.nvrtcGetPTX(program)
            read = nvrtc.nvrtcGetLTOIR if job.target == "ltoir" else nvrtc.nvrtcGetCUBIN
            code = assembly if job.target == "ptx" else read(program)
            log = _in_users_terms(nvrtc.nvrtcGetProgramLog(program))
            return Output(code, assembly, lowered, log)

    def lower(self, job: Job, probe: Probe) -> dict[str, str]:
        front_end_only = ("-fdevice-syntax-only",) * (self._version >= (12, 8))
        quick = job._replace(target="ptx", names=(), options=(*job.options, *front_end_only))
        with self._compiled(quick, probe, may_precompile=False) as program:
            return {name: nvrtc.nvrtcGetLoweredName(program, name) for name in probe.expressions}

    def describe(self, job: Job, kernels: str) -> bytes:
        if kernels:
            job = job._replace(source=f"{_WITHOUT_KERNELS}{job.source}{_WITH_KERNELS}{kernels}")
        with self._compiled(job, Probe(()), may_precompile=False) as program:
            return nvrtc.nvrtcGetPTX(program)

    @contextmanager
    def _compiled(
        self, job: Job, probe: Probe, may_precompile: bool = True
    ) -> Iterator[nvrtc.nvrtcProgram]:
        included = self.included(job)
        is_set = {_DEFAULT_DEVICE, _ITS_LONG_FORM} & {*job.options, *self._remedies}
        if "cuda.h" in included.names and not is_set:
            self._remedies += (_DEFAULT_DEVICE,)
        misread = included.misread_by_nvrtc()
        job = job._replace(
            headers={name: text.read(name, path) for name, path in misread.items()} | job.headers,
            options=(*job.options, *(f"-I{path.parent}" for path in misread.values())),
        )
        if included.is_shadowed:
            job = _outside_current_folder(job, self._folders)
        try:
            program = self._with_remedies(job, probe, included if may_precompile else None)
        except CompileError as error:
            if probe.expressions:
                raise
            program = self._bare(job, included) or self._explain(error, job)
        try:
            yield program
        finally:
            nvrtc.nvrtcDestroyProgram(program)

    def _with_remedies(
        self, job: Job, probe: Probe, included: Included | None
    ) -> nvrtc.nvrtcProgram:
        while True:
            full = job._replace(options=self._options(job))
            try:
                if included is None:
                    return _run(full, probe)
                with precompiled.applied(full, included) as quicker:
                    return _run(quicker, probe)
            except CompileError as error:
                remedies = _remedies(error.log, self._folders)
                if found := [each for each in remedies if each not in full.options]:
                    self._remedies += tuple(found)
                elif included and _PRECOMPILING.search(error.log):
                    included = None
                else:
                    raise

    def _options(self, job: Job) -> tuple[str, ...]:
        # NVRTC 11's own default is C++03.
        needs_dialect = self._version < (12, 0) and not flags.values(job.options, flags.DIALECT)
        return (
            *["-std=c++17"] * needs_dialect,
            # What comes from NVRTC's own cache has no log.
            *["-no-cache"] * (self._version >= (12, 9)),
            *job.options,
            *self._remedies,
            *(f"-I{folder}" for folder in self._folders),
        )

    def _bare(self, job: Job, included: Included) -> nvrtc.nvrtcProgram | None:
        """Retries without our options and standard headers, which a source may not want.

        Else None.
        """
        texts = (job.source, *job.headers.values(), *included.texts)
        looks_for_headers = any("__has_include" in each for each in texts)
        if self._version < (12, 0) or looks_for_headers or "cuda.h" in included.names:
            options = (*job.options, *(f"-I{folder}" for folder in self._folders[1:]))
            with suppress(CompileError):
                return _run(job._replace(options=options), Probe(()))
        return None

    def _explain(self, error: CompileError, job: Job) -> NoReturn:
        whole, error.log = error.log.strip(), _in_users_terms(error.log)
        cure = advice.for_nvrtc(error.log, job, self.toolkit)
        error.args = (str(error).replace(whole, f"{error.log.strip()}\n{cure or ''}".strip(), 1),)
        raise error


def _outside_current_folder(job: Job, installed: Iterable[Path]) -> Job:
    """The job with its texts in a made-up folder, so that NVRTC searches the current one last.

    NVRTC takes a text whose name has no folder to lie in the current one, and looks there first. A
    header keeps its old name only to include itself under the new one.
    """
    moved = [name for name in job.headers if not os.path.dirname(name)]
    headers = {_NOWHERE * (name in moved) + name: each for name, each in job.headers.items()}
    return job._replace(
        name=job.name if os.path.dirname(job.name) else _NOWHERE + job.name,
        headers=headers | {name: f'#include "{_NOWHERE}{name}"\n' for name in moved},
        options=(*job.options, *(f"-I{folder}" for folder in (*installed, os.getcwd()))),
    )


def _in_users_terms(log: str) -> str:
    return logs.without_our_own(log.replace(_NOWHERE, ""))


def _remedies(log: str, folders: Iterable[Path]) -> Iterator[str]:
    if missing := _RUNTIME_NAME.search(log):
        headers = filter(Path.is_file, (folder / _DEVICE_RUNTIME for folder in folders))
        if any(missing[1].encode() in header.read_bytes() for header in headers):
            yield f"--pre-include={_DEVICE_RUNTIME}"
    if _LAUNCHES.search(log):
        yield "-rdc=true"
    if _UNMARKED_FUNCTION.search(log):
        yield _DEFAULT_DEVICE
    yield from (f"-D__CUDAFFI_OTHER_{name}" for name in sorted(set(_OWN_TYPEDEF.findall(log))))


def _run(job: Job, probe: Probe) -> nvrtc.nvrtcProgram:
    headers, options = job.headers, job.options
    if job.defines:
        headers = {**headers, defines.HEADER: defines.header(job.defines)}
        options = (f"--pre-include={defines.HEADER}", *defines.options(job.defines), *options)
    options = (
        f"-arch={'sm' if job.target == 'cubin' else 'compute'}_{job.architecture}",
        *(("-dlto", "-rdc=true") if job.target == "ltoir" else ()),
        *options,
    )
    file, spelt = paths_for_nvrtc(job.name, options)
    program = nvrtc.nvrtcCreateProgram(
        job.source + probe.text, file, headers.values(), headers.keys()
    )
    try:
        for name in (*job.names, *probe.expressions):
            nvrtc.nvrtcAddNameExpression(program, name)
        nvrtc.nvrtcCompileProgram(program, spelt)
    except BaseException:
        nvrtc.nvrtcDestroyProgram(program)
        raise
    return program
