"""Kernels, and launchers whose geometry is fixed."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from ... import driver as cu
from ..._engine.launcher import BYTES, LauncherBase, Parameter, accelerate
from ...errors import CudaError
from .. import checks, pickles
from ..context import Context
from ..device import Device, context_for
from ..resource import Resource
from ..streams.queue import StreamLike
from . import launch
from .image import Image
from .launch import Dimensions, Geometry


class _Function(NamedTuple):
    """A kernel in one context. `parameters` is None where nothing is known about them."""

    handle: cu.CUfunction
    parameters: tuple[Parameter, ...] | None
    module: Resource[cu.CUmodule]


class _Launchable(LauncherBase):
    __slots__ = ("__weakref__", "_accelerated", "_functions", "_image", "_name")

    def __init__(self, image: Image, name: str, functions: dict[Context, _Function]) -> None:
        self._image = image
        self._name = name
        self._functions = functions
        self._accelerated: set[Context] = set()

    def _run(
        self, arguments: tuple[Any, ...], geometry: Geometry, fixed: dict[str, Any] | None
    ) -> None:
        queue = launch.choose_queue(geometry.stream, arguments)
        context = queue.context
        with context.current():
            function = self._function(context)
            launch.run(self._name, function.handle, function.parameters, arguments, geometry, queue)
            queue.uses(function.module)
        if context not in self._accelerated and function.parameters is not None:
            self._accelerated.add(context)
            accelerate(
                self,
                int(context.handle),
                context.ordinal,
                int(function.handle),
                function.parameters,
                fixed,
            )

    def _function(self, context: Context) -> _Function:
        if context not in self._functions:
            with context.current():
                self._functions[context] = _load(self._image, self._name, context)
        return self._functions[context]


class Kernel(_Launchable):
    """Call it to launch it: `kernel(*arguments, grid=, block=, shared=0, stream=None, ...)`.

    The arguments are checked against the kernel's own parameters. The launch goes to the device of
    the stream, or else of the first array, or else to the current one, and returns at once.
    `cluster=` gives blocks per cluster, and `cooperative=True` allows grid-wide synchronisation.
    """

    __slots__ = ("_stored_code",)

    @checks.made_by("ObjectCode.kernel", Image)
    def __init__(self, image: Image, name: str, stored_code: object) -> None:
        super().__init__(image, name, {})
        self._stored_code = stored_code

    if TYPE_CHECKING:

        def __call__(
            self,
            *arguments: Any,
            grid: Dimensions,
            block: Dimensions,
            shared: int = 0,
            stream: StreamLike = None,
            cluster: Dimensions | None = None,
            cooperative: bool = False,
        ) -> None: ...

    def _launch(self, *arguments: Any, **geometry: Any) -> None:
        self._run(arguments, launch.geometry(self._name, **geometry), None)

    def configure(
        self,
        *,
        grid: Dimensions,
        block: Dimensions,
        shared: int = 0,
        stream: StreamLike = None,
        cluster: Dimensions | None = None,
        cooperative: bool = False,
    ) -> Launcher:
        """A launcher that is called with the kernel's arguments alone."""
        geometry = launch.geometry(
            self._name,
            grid=grid,
            block=block,
            shared=shared,
            stream=stream,
            cluster=cluster,
            cooperative=cooperative,
        )
        return Launcher(self, geometry)

    @property
    def name(self) -> str:
        return self._name

    @property
    def handle(self) -> cu.CUfunction:
        """Its function on the current device, for the bindings."""
        return self._on(None)[1]

    def attribute(
        self, name: str | cu.CUfunction_attribute, *, device: Device | None = None
    ) -> int:
        """A `CU_FUNC_ATTRIBUTE_*`, given as that or by a name such as "num_regs"."""
        context, function = self._on(device)
        with context.current():
            return cu.cuFuncGetAttribute(
                checks.member(cu.CUfunction_attribute, "CU_FUNC_ATTRIBUTE_", name), function
            )

    def set_attribute(
        self, name: str | cu.CUfunction_attribute, value: int, *, device: Device | None = None
    ) -> None:
        context, function = self._on(device)
        with context.current():
            cu.cuFuncSetAttribute(
                function, checks.member(cu.CUfunction_attribute, "CU_FUNC_ATTRIBUTE_", name), value
            )

    def occupancy(self, block: Dimensions, *, shared: int = 0, device: Device | None = None) -> int:
        """How many such blocks one SM runs at a time."""
        x, y, z = launch.dimensions("block", block)
        shared = launch.shared_size(shared)
        context, function = self._on(device)
        with context.current():
            return cu.cuOccupancyMaxActiveBlocksPerMultiprocessor(function, x * y * z, shared)

    def best_block_size(self, *, shared: int = 0, device: Device | None = None) -> int:
        """The number of threads in a block that keeps the most threads running."""
        shared = launch.shared_size(shared)
        context, function = self._on(device)
        with context.current():
            return cu.cuOccupancyMaxPotentialBlockSize(function, None, shared, 0)[1]

    def __reduce__(self) -> tuple[Any, ...]:
        return pickles.reduce("kernel", self._stored_code, self._name)

    def __repr__(self) -> str:
        return f"<Kernel {self._name}>"

    def _on(self, device: Device | None) -> tuple[Context, cu.CUfunction]:
        context = context_for(device)
        return context, self._function(context).handle


class Launcher(_Launchable):
    """A kernel with its grid, block and stream. `Kernel.configure` makes one."""

    __slots__ = ("_geometry",)

    def __init__(self, kernel: Kernel, geometry: Geometry) -> None:
        super().__init__(kernel._image, kernel._name, kernel._functions)
        self._geometry = geometry

    def _launch(self, *arguments: Any, **geometry: Any) -> None:
        if geometry:
            raise TypeError(
                f"{self._name} is configured, so it takes no {', '.join(geometry)}; configure "
                "the kernel again"
            )
        # The C launcher declines a plan with a keyword that it does not know, such as `cluster`.
        fixed = {name: value for name, value in self._geometry._asdict().items() if value}
        self._run(arguments, self._geometry, fixed)

    def __repr__(self) -> str:
        return f"<Launcher {self._name}, grid={self._geometry.grid}, block={self._geometry.block}>"


def _load(image: Image, name: str, context: Context) -> _Function:
    module, symbol = image.module(context), image.names.get(name, name)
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
    return _Function(handle, _parameter_sizes(handle) if parameters is None else parameters, module)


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
