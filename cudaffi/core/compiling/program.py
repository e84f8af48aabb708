"""Programs: source code, compiled at run time."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Literal

from ... import nvrtc
from .. import checks
from . import architecture, cache, includes, ptx
from .linker import Linker
from .object_code import ObjectCode

Source = str | bytes | os.PathLike[str]


class Program:
    """CUDA C++ or PTX. A `str` or `bytes` is the source itself, and a `pathlib.Path` names a file.

    `headers` gives the sources of headers by the names under which they are included.
    """

    def __init__(
        self,
        source: Source,
        *,
        name: str | None = None,
        headers: Mapping[str, Source] | None = None,
    ) -> None:
        self._source = _read("source", source)
        file = os.path.abspath(source) if isinstance(source, os.PathLike) else None
        self._name = checks.instance("name", name or file or "program.cu", str)
        self._folders = [Path(file).parent] if file else []
        self._headers = {
            checks.instance("a header's name", key, str): _read("a header", text)
            for key, text in checks.instance("headers", headers or {}, Mapping).items()
        }
        if (
            not file
            and self._source.endswith((".cu", ".ptx"))
            and "\n" not in self._source
            and ";" not in self._source
        ):
            raise ValueError(
                f"a str is the source itself; for a file, pass pathlib.Path({source!r})"
            )

    def compile(
        self,
        target: Literal["cubin", "ptx", "ltoir"] = "cubin",
        *,
        arch: str | None = None,
        options: Iterable[str] = (),
        names: Iterable[str] = (),
    ) -> ObjectCode:
        """Compile for `arch`, by default the current device's. The result is cached on disk.

        `options` go to the compiler as they are. `names` lists the kernels that are not
        `extern "C"`, such as "scale<float>", by which `ObjectCode.kernel` then finds them.
        """
        checks.one_of("target", target, ("cubin", "ptx", "ltoir"))
        options, names = checks.texts("options", options), checks.texts("names", names)
        code = self._source.encode(errors="surrogateescape")
        if ptx.is_ptx(code):
            if target == "ltoir" or names:
                raise ValueError("PTX has no LTO-IR and no name expressions")
            return (
                ObjectCode(code)
                if target == "ptx"
                else Linker(ObjectCode(code)).link(arch=arch, options=options)
            )
        number = architecture.choose(arch, options)
        supported = nvrtc.nvrtcGetSupportedArchs()
        if arch is None and int(number) not in supported and int(number) > min(supported):
            # The GPU is newer than NVRTC, so the driver has to finish the job.
            number = str(max(known for known in supported if known < int(number)))
            target = "ptx" if target == "cubin" else target
        toolkit = includes.toolkit_folders(nvrtc.info.path)
        options = (
            f"-arch={'sm' if target == 'cubin' else 'compute'}_{number}",
            *(("-dlto", "-rdc=true") if target == "ltoir" else ()),
            *options,
            *(f"-I{folder}" for folder in (*self._folders, *toolkit)),
        )
        sources = [(self._name, self._source), *self._headers.items()]
        read_includes = partial(includes.Included, sources, options, toolkit)
        included = read_includes()
        marked = included.with_byte_order_mark()
        headers = {name: _read(name, path) for name, path in marked.items()} | self._headers
        options += tuple(f"-I{path.parent}" for path in marked.values())
        files = included.fingerprint()
        key = (
            None
            if files is None
            else (self._source, self._name, headers, files, target, options, names)
        )
        return cache.fetch(
            nvrtc.info,
            key,
            build=lambda: self._compile(target, headers, options, names),
            key_still_holds=lambda: read_includes().fingerprint() == files,
        )

    def _compile(
        self, target: str, headers: dict[str, str], options: tuple[str, ...], names: tuple[str, ...]
    ) -> ObjectCode:
        program = nvrtc.nvrtcCreateProgram(
            self._source, self._name, headers.values(), headers.keys()
        )
        try:
            for name in names:
                nvrtc.nvrtcAddNameExpression(program, name)
            nvrtc.nvrtcCompileProgram(program, options)
            lowered = {name: nvrtc.nvrtcGetLoweredName(program, name) for name in names}
            # The PTX tells floats from integers among the parameters, which a cubin does not.
            assembly = b"" if target == "ltoir" else nvrtc.nvrtcGetPTX(program)
            read = nvrtc.nvrtcGetLTOIR if target == "ltoir" else nvrtc.nvrtcGetCUBIN
            code = assembly if target == "ptx" else read(program)
        finally:
            nvrtc.nvrtcDestroyProgram(program)
        if not code:
            raise ValueError(
                f"with these options the compiler gives no {target}; choose the kind of output "
                "with target="
            )
        return ObjectCode._from_parts(
            code, target, lowered, ptx.signatures(assembly) if assembly else None
        )


def _read(what: str, source: Source) -> str:
    if isinstance(source, os.PathLike):
        source = Path(source).read_bytes()
    if isinstance(source, bytes):
        source = source.decode(errors="surrogateescape")
    if not isinstance(source, str):
        raise TypeError(f"{what} must be str, bytes or a pathlib.Path, not {type(source).__name__}")
    if "\0" in source.rstrip("\0"):
        raise ValueError(
            f"{what} is not UTF-8 text; save it as UTF-8, or give compiled code to ObjectCode"
        )
    return source.removeprefix("\ufeff").rstrip("\0").replace("\r\n", "\n").replace("\r", "\n")
