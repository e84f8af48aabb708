"""Compiled device code."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ... import driver as cu
from .. import checks, pickles
from ..arrays.array import DeviceArray
from ..device import Device, context_for
from ..kernels.image import Image, Parts
from ..kernels.kernel import Kernel
from ..kernels.source import Compiled
from . import dtypes, instances, linking, ptx, ptx_traits, variables

if TYPE_CHECKING:
    from .host_functions import HostCode

_MAGIC = {
    b"\x7fELF": "cubin",
    b"\x50\xed\x55\xba": "fatbin",
    b"\xed\x43\x4e\x7f": "ltoir",
    b"BC\xc0\xde": "ltoir",
}


class ObjectCode:
    """Compiled code: a cubin, fatbin, PTX, LTO-IR or what `save` wrote, from bytes or a file.

    The code is loaded into a device when one of its kernels is first launched there. It pickles.
    """

    _stands_for_its_handle = True
    # This is set only for code that nvcc has compiled in this process.
    _host_code: Callable[[], HostCode] | None = None
    # True after giving out a host function, False after a kernel or a variable, and else None.
    _serves_the_host: bool | None = None

    def __init__(self, code: bytes | os.PathLike[str]) -> None:
        if not isinstance(code, bytes | bytearray | memoryview | os.PathLike):
            raise TypeError(
                f"code must be bytes or a pathlib.Path, not {type(code).__name__}; Program takes "
                "source text"
            )
        content = Path(code).read_bytes() if isinstance(code, os.PathLike) else bytes(code)
        if content.startswith(b"PK"):
            from . import saved  # Imported late: few programs need it.

            self._image: Image | None = _image(*saved.loads(content))
            return
        kind = _MAGIC.get(content[:4])
        if kind is None:
            kind, content = "ptx", content.removeprefix(b"\xef\xbb\xbf").rstrip(b"\0")
            if not ptx.is_ptx(content):
                raise ValueError("the code is not a cubin, fatbin, PTX, LTO-IR or saved code")
        known: tuple[Any, ...] = (None,)
        if kind == "ptx":
            signatures, variables = ptx.signatures(content), ptx.variables(content)
            known = signatures, {}, variables, "", ptx_traits.traits(content)
        self._image = _image(content, kind, {}, *known)

    @classmethod
    def _from_parts(cls, *parts: Any) -> Self:
        self = cls.__new__(cls)
        self._image = _image(*parts)
        return self

    @property
    def code(self) -> bytes:
        """The bytes of the code, as a compiler or linker gave them."""
        return self._live().code

    @property
    def kind(self) -> str:
        """The kind of code: "cubin", "fatbin", "ptx", "ltoir", or "bundle" for several GPUs."""
        return self._live().kind

    @property
    def log(self) -> str:
        """What the compiler and the linker said, also if the code came from the cache."""
        return self._live().log

    @property
    def kernels(self) -> tuple[str, ...]:
        """The kernels' names, as `kernel` takes them.

        For a binary that was compiled elsewhere, the code is loaded and the driver is asked.
        """
        image = self._live()
        if image.signatures is not None:
            return tuple(sorted(image.labels(image.signatures).values()))
        context = context_for(None)
        module = image.module(context).handle
        with context.current():
            return tuple(sorted(map(cu.cuFuncGetName, cu.cuModuleEnumerateFunctions(module))))

    @property
    def handle(self) -> cu.CUmodule:
        """The code's `CUmodule` on the current device, for the bindings."""
        return self._live().module(context_for(None)).handle

    def kernel(self, name: str) -> Kernel:
        """A kernel by its name, or by an expression that was compiled in `names=`.

        If the name is a template's, each launch takes the instance for the dtypes of its arrays.
        """
        return self._kernel(checks.instance("name", name, str))

    def function(self, name: str) -> Callable[..., Any]:
        """A host function of a source that was compiled with `compiler="nvcc"`.

        Its arguments are checked and ordered as a kernel's. Leave out a `cudaStream_t`, and pass
        `stream=` instead. A failing `cudaError_t` or a C++ exception raises.
        """
        image = self._serving(is_host=True)
        if self._host_code is None:
            raise ValueError(
                'host functions need code straight from Program.compile(compiler="nvcc"), for one '
                "architecture; they are not saved, pickled or linked"
            )
        return self._host_code().function(checks.instance("name", name, str), image)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the code and its types to a file, which `ObjectCode` loads without a compiler."""
        from . import saved

        Path(path).write_bytes(saved.dumps(self._live()))

    def dtype(self, name: str) -> np.dtype[Any]:
        """The NumPy dtype of a struct that a kernel of this code takes, or a variable holds."""
        return dtypes.of_struct_named(self._live(), checks.instance("name", name, str))

    def variable(self, name: str, *, device: Device | None = None) -> DeviceArray:
        """A `__device__`, `__constant__` or `__managed__` variable, as an array of its own type.

        Each device has its own copy; the default is that of the current one.
        """
        return variables.array_of(
            self._serving(is_host=False), checks.instance("name", name, str), device
        )

    def disassemble(self, name: str | None = None, *, arch: str | None = None) -> str:
        """The machine code, as text, of a kernel and the functions it calls, or of all kernels.

        It needs NVIDIA's nvdisasm, and quotes the source of code that was compiled with -lineinfo.
        PTX and LTO-IR are first made into a cubin for `arch`, by default the current device's.
        """
        # Imported late, or it would slow down everyone's first compile.
        from .disassembly import disassemble

        name = None if name is None else checks.instance("name", name, str)
        return disassemble(self._live(), name, arch)

    def close(self) -> None:
        """Drop this reference. The code is unloaded once no kernel, graph or work needs it."""
        self._image = None

    def __enter__(self) -> Self:
        self._live()
        return self

    def __exit__(self, *_error: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return pickles.reduce("object code", *self._parts())

    def __repr__(self) -> str:
        return f"<ObjectCode {f'{self.kind}, {len(self.code)} bytes' if self._image else 'closed'}>"

    def _kernel(self, name: str, given: tuple[str, ...] = ()) -> Kernel:
        image = self._serving(is_host=False)
        source = instances.of_template(image, name, self._compiled) or self._compiled(name)
        return Kernel(source.specialised(given) if given else source)

    def _serving(self, is_host: bool) -> Image:
        """The image, for host functions or else for kernels and variables.

        The host functions' library has its own copy of the variables, so using both is refused if
        any variable can be set.
        """
        image = self._live()
        if self._serves_the_host is (not is_host) and (names := variables.settable(image)):
            raise ValueError(
                f"the host functions have their own copy of `{names[0]}`, apart from this code's "
                "kernels and variables; reach it through host functions alone, or declare it const"
            )
        if self._host_code is not None:
            self._serves_the_host = is_host
        return image

    def _compiled(self, name: str) -> Compiled:
        return Compiled(self._live(), name, ObjectCode._from_parts(*self._parts()))

    def _parts(self) -> Parts:
        return self._live().parts()

    def _live(self) -> Image:
        if self._image is None:
            raise ValueError("this ObjectCode is closed")
        return self._image


def _image(code: bytes, kind: str, *known: Any) -> Image:
    if kind != "bundle":
        return linking.image_of(code, kind, *known)
    from .bundle import Bundle

    return Bundle(code, kind, *known)
