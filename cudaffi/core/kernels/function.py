"""A kernel as it is loaded in one context."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

from ... import driver as cu
from ..._engine.values.kernel_values import BYTES, Parameter
from ...errors import CudaError
from .. import checks
from ..context import Context
from ..shared import DEBUGGED, DYNAMIC_SHARED, FunctionFields
from . import debugging
from .arguments import Signature
from .geometry import DEPENDENT_NODES_SINCE
from .image import Image, Module
from .traits import bits_of


class Function(FunctionFields):
    def __init__(
        self, handle: cu.CUfunction, name: str, describe: Callable[[], Signature], module: Module
    ) -> None:
        self.handle, self.word, self.name = handle, int(handle), name
        self.module, self.context, self.variables = module, module.context, module.variables
        self.slots, self._describe = None, describe
        self.needs_shared = self.is_debugged = False
        self.max_threads = cu.cuFuncGetAttribute(cu.CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, handle)
        self.max_shared = cu.cuFuncGetAttribute(
            cu.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, handle
        )
        self.max_cooperating = cu.cuDeviceGetAttribute(
            cu.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, module.context.ordinal
        )
        self.has_dependent_nodes = checks.has_cuda(DEPENDENT_NODES_SINCE)
        # Memory for the arguments. A launch in Python takes one, and puts it back for the next.
        self.frames: list[tuple[Any, Any]] = []

    @cached_property
    def signature(self) -> Signature:
        """The parameters, read at the first launch. Threads share one, as it caches its checks."""
        first: Signature = vars(self).setdefault("signature", self._describe())
        self.slots = first.slots
        return first


def load(image: Image, name: str, context: Context) -> Function:
    module, symbol = image.module(context), image.symbol(name)
    try:
        handle = cu.cuModuleGetFunction(module.handle, symbol)
    except CudaError as error:
        if error.code != cu.CUDA_ERROR_NOT_FOUND:
            raise
        raise ValueError(
            f'there is no kernel {name!r} in this code; a C++ kernel needs extern "C"'
        ) from error
    # Above 48 kB of shared memory a kernel has to opt in, and doing so always costs nothing.
    largest = cu.cuDeviceGetAttribute(
        cu.CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, context.ordinal
    )
    static = cu.cuFuncGetAttribute(cu.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, handle)
    if largest > static:
        cu.cuFuncSetAttribute(
            handle, cu.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, largest - static
        )
    parameters = (image.signatures or {}).get(symbol)
    if parameters is None:
        parameters = _parameter_sizes(handle)
    traits = image.traits.get(symbol, ())
    function = Function(
        handle, name, lambda: Signature(name, parameters, image.types.get(symbol), traits), module
    )
    function.needs_shared = bool(bits_of(traits) & DYNAMIC_SHARED)
    function.is_debugged = bool(bits_of(traits) & DEBUGGED) or debugging.is_on_everywhere()
    return function


def _parameter_sizes(function: cu.CUfunction) -> tuple[Parameter, ...] | None:
    if not cu.available("cuFuncGetParamInfo"):
        return None
    parameters: list[Parameter] = []
    while True:
        try:
            parameters.append((BYTES, cu.cuFuncGetParamInfo(function, len(parameters))[1]))
        except CudaError as error:
            if error.code != cu.CUDA_ERROR_INVALID_VALUE:
                raise
            return tuple(parameters)
