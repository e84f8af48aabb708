"""Programs: source code, compiled at run time."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Literal

from ... import nvrtc
from .. import checks
from . import architecture, cache, includes, ptx, text, typed
from .job import Job
from .linker import Linker
from .object_code import ObjectCode
from .text import Source
from .with_nvrtc import Nvrtc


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
        self._source = text.read("source", source)
        file = os.path.abspath(source) if isinstance(source, os.PathLike) else None
        self._name = checks.instance("name", name or file or "program.cu", str)
        self._folders = [Path(file).parent] if file else []
        self._headers = {
            checks.instance("a header's name", key, str): text.read("a header", header)
            for key, header in checks.instance("headers", headers or {}, Mapping).items()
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
        options += tuple(f"-I{folder}" for folder in (*self._folders, *toolkit))
        sources = [(self._name, self._source), *self._headers.items()]
        read_includes = partial(includes.Included, sources, options, toolkit)
        included = read_includes()
        marked = included.with_byte_order_mark()
        headers = {name: text.read(name, path) for name, path in marked.items()} | self._headers
        options += tuple(f"-I{path.parent}" for path in marked.values())
        files = included.fingerprint()
        job = Job(self._source, self._name, headers, target, number, options, {}, names)
        texts = [self._source, *headers.values(), *included.texts]
        return cache.fetch(
            nvrtc.info,
            None if files is None else (tuple(job), files),
            build=lambda: self._compile(job, texts),
            key_still_holds=lambda: read_includes().fingerprint() == files,
        )

    def _compile(self, job: Job, texts: list[str]) -> ObjectCode:
        return ObjectCode._from_parts(*typed.build(Nvrtc(), job, texts).parts())
