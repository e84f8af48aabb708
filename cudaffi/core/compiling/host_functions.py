"""Calling a host function as a kernel is launched: checked, ordered, and on a stream."""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from ..._engine.values.kernel_values import BYTES, INTEGER
from ...errors import CudaError, OutOfMemoryError
from ..kernels import launch, mangled
from ..kernels.arguments import Signature
from ..kernels.cxx_type import CxxType, Named, Pointer, Reference
from ..kernels.image import Image, Provenance
from ..kernels.layouts import Enum, Stored, Struct, innermost, laid_out, restore
from ..kernels.slots import pack_address
from ..ordering import Work
from ..ordering.streams import StreamLike
from ..shared import LEGACY
from . import host_library, structs, typed
from .declarations import Declarations
from .job import Job

if TYPE_CHECKING:
    from .with_nvcc import Nvcc

_STREAM = Pointer(Named("CUstream_st"))
_THREW, _OUT_OF_MEMORY = -1, 2
_MESSAGE_BYTES = 2048

# Gives what a function builds, from the cache on disk if that has it under the key.
Fetch = Callable[[object, Callable[[], Any]], Any]


class HostCode:
    """The host functions of a source. They come from one library, and so share its variables."""

    def __init__(self, compiler: Nvcc, job: Job, texts: list[str], fetch: Fetch) -> None:
        self._compiler, self._job, self._fetch = compiler, job, fetch
        self._declarations, self._text = Declarations(texts), "".join(texts)
        self._entries: dict[str, Any] | None = None
        self._lock = threading.Lock()

    def function(self, name: str, image: Image) -> HostFunction:
        entry = self._entry(name)
        if not entry.call:
            raise TypeError(
                f"{name} cannot be called from Python; its parameters must be plain data, and its "
                "result a number, a cudaError_t or void"
            )
        whole = mangled.parse_type(host_library.ffi().string(entry.signature).decode())
        if not isinstance(whole, mangled.FunctionType):
            raise TypeError(f"the types of {name} are too intricate to read; wrap it in a function")
        result, *declared = whole.parameters
        types = [laid_out(_by_value(name, each), None) for each in declared]
        layouts = self._layouts({structs.struct_in(each) for each in types} - {""}, image)
        types = [laid_out(each, layouts.get(structs.struct_in(each))) for each in types]
        is_debugged = typed.DEBUG_MACRO in self._job.defines
        provenance = Provenance(image.code, {self._job.name: self._text}, {})
        return HostFunction(name, entry, innermost(result), types, is_debugged, provenance)

    def _entry(self, name: str) -> Any:
        plain, bracket, arguments = name.partition("<")
        plain = _among(plain.strip(), list(self._declarations.functions)) or plain
        if self._declarations.functions.get(plain):
            raise TypeError(
                f"{name} is device code; `function` is for the host's, and `kernel` for kernels"
            )
        name, guessed = plain + bracket + arguments, list(self._declarations.plain_functions)
        with self._lock:
            if self._entries is None:
                # Any guessed name leads to the same library, and so to one entry of the cache.
                key = "host", None if name in guessed else name
                build = partial(host_library.build, self._compiler, self._job, guessed, name)
                self._entries = host_library.load(*self._fetch(key, build))
        if name not in self._entries:
            raise ValueError(
                f"this code's host functions are {', '.join(self._entries)}, without {name}; for "
                "an overload, a template's instance or what a macro makes, add a plain function "
                "that calls it"
            )
        return self._entries[name]

    def _layouts(self, names: set[str], image: Image) -> dict[str, CxxType]:
        """The layouts of these structs.

        The compiler is asked only for those that no kernel takes.
        """
        taken = (
            innermost(each) for symbol in image.layouts for each in image.types.get(symbol, ())
        )
        known: dict[str, CxxType] = {s.name: s for s in taken if isinstance(s, Struct | Enum)}
        if missing := names - known.keys() - {"CUstream_st"}:
            stored: dict[str, Stored] = self._fetch(
                ("layouts", sorted(missing)),
                lambda: structs.by_name(self._compiler, self._job, missing),
            )
            if lost := missing - stored.keys():
                raise TypeError(f"the compiler does not tell the layout of {', '.join(lost)}")
            if shallow := [
                name for name, each in stored.items() if structs.points_to_unknown(each)
            ]:
                raise TypeError(
                    f"a member of {shallow[0]} points to a struct whose layout is known only where "
                    "a kernel uses it; pass that array apart, or give the struct to a kernel too"
                )
            known |= {name: restore(each) for name, each in stored.items()}
        return known


class HostFunction:
    """A compiled host function. A call leaves out its `cudaStream_t`, and takes `stream=`."""

    def __init__(
        self,
        name: str,
        entry: Any,
        result: CxxType,
        types: list[CxxType],
        is_debugged: bool,
        provenance: Provenance,
    ) -> None:
        self._name, self._entry, self._is_debugged, self._provenance = (
            name,
            entry,
            is_debugged,
            provenance,
        )
        self._declaration = result.declare(f"{name}({', '.join(map(str, types))})")
        self._result = result.numbers and result.numbers.dtype
        self._stream_at = types.index(_STREAM) if _STREAM in types else None
        if types.count(_STREAM) > 1:
            raise TypeError(f"{name} takes several streams, but a call is ordered on one")
        taken = [(each, entry.sizes[i]) for i, each in enumerate(types) if each != _STREAM]
        parameters = [(INTEGER if isinstance(each, Enum) else BYTES, size) for each, size in taken]
        self._signature = Signature(name, parameters, [each for each, _ in taken], ())

    def __call__(self, *arguments: Any, stream: StreamLike = None) -> Any:
        if self._stream_at is None and stream is not None:
            raise TypeError(f"{self._name} has no cudaStream_t parameter, so it takes no stream=")
        context, ffi = launch.choose_context(stream, arguments), host_library.ffi()
        result, message = ffi.new("char[16]"), ffi.new("char[]", _MESSAGE_BYTES)
        with Work(context, LEGACY if self._stream_at is None else stream, self._name) as work:
            values, watched = launch.pack(self._signature, arguments, work, self._is_debugged)
            work.launch_from(self._provenance)
            handle = work.begin()
            if self._stream_at is not None:
                values.insert(self._stream_at, pack_address(handle))
            content, pointers = launch.frame_for(values)
            content[:] = b"".join(values)
            status = self._entry.call(self._entry, pointers, result, message, _MESSAGE_BYTES)
        if status:
            self._fail(status, ffi.string(message).decode(errors="replace"))
        if watched:
            watched.raise_any_fault()
        return self._result and np.frombuffer(ffi.buffer(result), self._result, 1).item()

    def __repr__(self) -> str:
        return f"<host function {self._declaration}>"

    def _fail(self, status: int, text: str) -> NoReturn:
        if status == _THREW:
            raise RuntimeError(f"{self._name} threw: {text}")
        raise (OutOfMemoryError if status == _OUT_OF_MEMORY else CudaError)(
            f"{self._name} failed with {text} ({status}).",
            library="runtime",
            function=self._name,
            code=status,
            name=text,
            details={},
        )


def _among(name: str, names: list[str]) -> str | None:
    """The full name that `name` means, or None. Namespaces may be left out if unambiguous."""
    found = [each for each in names if f"::{each}".endswith(f"::{name}")]
    return name if name in names else found[0] if len(found) == 1 else None


def _by_value(function: str, declared: CxxType) -> CxxType:
    if not isinstance(declared, Reference):
        return declared
    if not declared.target.const:
        raise TypeError(
            f"{function} takes `{declared}`, and what it wrote there would be lost; return the "
            "value, or make the reference const"
        )
    return replace(declared.target, const=False)
