"""Compiling with NVRTC."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ... import nvrtc
from ...errors import CompileError
from . import flags
from .job import Job, Output
from .probes import Probe


class Nvrtc:
    def __init__(self) -> None:
        version = nvrtc.info.version
        assert version is not None
        self._version = version.major, version.minor

    def compile(self, job: Job, probe: Probe) -> Output:
        with self._compiled(job, probe) as program:
            asked = (*job.names, *probe.expressions)
            lowered = {name: nvrtc.nvrtcGetLoweredName(program, name) for name in asked}
            assembly = b"" if job.target == "ltoir" else nvrtc.nvrtcGetPTX(program)
            read = nvrtc.nvrtcGetLTOIR if job.target == "ltoir" else nvrtc.nvrtcGetCUBIN
            code = assembly if job.target == "ptx" else read(program)
            return Output(code, assembly, lowered, nvrtc.nvrtcGetProgramLog(program))

    def lower(self, job: Job, probe: Probe) -> dict[str, str]:
        front_end_only = ("-fdevice-syntax-only",) * (self._version >= (12, 9))
        quick = job._replace(target="ptx", names=(), options=(*job.options, *front_end_only))
        with self._compiled(quick, probe) as program:
            return {name: nvrtc.nvrtcGetLoweredName(program, name) for name in probe.expressions}

    @contextmanager
    def _compiled(self, job: Job, probe: Probe) -> Iterator[nvrtc.nvrtcProgram]:
        program = self._in_default_dialect(job, probe)
        try:
            yield program
        finally:
            nvrtc.nvrtcDestroyProgram(program)

    def _in_default_dialect(self, job: Job, probe: Probe) -> nvrtc.nvrtcProgram:
        """C++17 on every version. NVRTC 11's own is C++03, and code that needs that gets it."""
        if self._version >= (12, 0) or flags.values(job.options, flags.DIALECT):
            return _run(job, probe)
        try:
            return _run(job, probe, "-std=c++17")
        except CompileError:
            if not probe.expressions:
                with suppress(CompileError):
                    return _run(job, probe)
            raise


def _run(job: Job, probe: Probe, *extra: str) -> nvrtc.nvrtcProgram:
    options = (
        f"-arch={'sm' if job.target == 'cubin' else 'compute'}_{job.architecture}",
        *(("-dlto", "-rdc=true") if job.target == "ltoir" else ()),
        *extra,
        *job.options,
    )
    program = nvrtc.nvrtcCreateProgram(
        job.source + probe.text, job.name, job.headers.values(), job.headers.keys()
    )
    try:
        for name in (*job.names, *probe.expressions):
            nvrtc.nvrtcAddNameExpression(program, name)
        nvrtc.nvrtcCompileProgram(program, options)
    except BaseException:
        nvrtc.nvrtcDestroyProgram(program)
        raise
    return program
