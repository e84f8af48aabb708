"""What a kernel takes by value, although it stands for memory: a texture or a tensor map."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

from ..memory.allocation import Allocation
from ..ordering.history import END_OF_MEMORY
from ..resource import H, Owner
from ..shared import MemoryFields

if TYPE_CHECKING:
    from ..device import Device


class Descriptor(MemoryFields, Owner[H]):
    """The base of textures and tensor maps. A launch passes `_content` by value.

    The launch orders and keeps the allocation as it does an array's. If `_package` is set, it
    orders and keeps that package's `_storage` instead.
    """

    __slots__ = ("__weakref__",)
    _cxx_type: ClassVar[str]

    def _describe(self, allocation: Allocation, content: bytes, is_readonly: bool) -> None:
        self._resource, self._context, self._content = allocation, allocation.context, content
        self._history, self._start, self._end = allocation.history, 0, END_OF_MEMORY
        self._is_readonly, self._is_unordered = is_readonly, False
        self._package = self._storage = self._watched = None
        self._texels = 0

    @property
    def device(self) -> Device:
        """The device whose kernels can take this object."""
        return self._live().context.device

    def close(self) -> None:
        """Drop this reference. The memory is freed once no graph or queued work needs it."""
        self._context = self._storage = self._watched = None
        super().close()

    if TYPE_CHECKING:

        def _live(self) -> Allocation: ...  # type: ignore[override]
