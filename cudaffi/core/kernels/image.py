"""Compiled code, and its modules."""

from __future__ import annotations

import threading
from functools import partial

from ... import driver as cu
from ..._engine.kernel_values import Parameter
from ..context import Context
from ..memory.cache import allocating
from ..resource import Resource

# For each kernel its parameters, or None where they could not be read.
Signatures = dict[str, tuple[Parameter, ...] | None]


class Image:
    """The code, and the module that it is in each context. Kernels share it with their object."""

    def __init__(
        self, code: bytes, kind: str, names: dict[str, str], signatures: Signatures | None
    ) -> None:
        self.code = code
        self.kind = kind
        self.names = names
        self.signatures = signatures
        self._modules: dict[Context, Resource[cu.CUmodule]] = {}
        self._lock = threading.RLock()

    def module(self, context: Context) -> Resource[cu.CUmodule]:
        if self.kind == "ltoir":
            raise ValueError("LTO-IR cannot be loaded; link it first, with cudaffi.Linker")
        with self._lock, context.current():
            if context not in self._modules:
                # With options, even none, a failure carries the JIT's log.
                load = partial(cu.cuModuleLoadDataEx, self.code, [], [])
                module = allocating(context, len(self.code), load)
                self._modules[context] = Resource(context, module, cu.cuModuleUnload, stalls=True)
            return self._modules[context]
