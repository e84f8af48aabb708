"""The stored forms of the objects. Pickles name `restore`, so it stays here for good."""

from __future__ import annotations

from collections.abc import Callable
from pickle import UnpicklingError
from typing import Any
from weakref import WeakValueDictionary

from .. import driver as cu
from .buffer import Buffer, allocate
from .context import Context, context_of
from .device import Device
from .event import Event
from .memory import Allocation
from .object_code import ObjectCode
from .ordering import wait_for_uses
from .resource import Resource

FORMAT = 1

# The driver refuses to open an IPC handle in the process that made it.
_exported: WeakValueDictionary[bytes, Any] = WeakValueDictionary()


def restore(format_number: int, kind: str, *stored: Any) -> Any:
    if format_number != FORMAT or kind not in _RESTORERS:
        raise UnpicklingError(
            f"this {kind} was stored in format {format_number}; upgrade cudaffi to read it"
        )
    return _RESTORERS[kind](*stored)


def reduce(kind: str, *stored: Any) -> tuple[Any, ...]:
    return restore, (FORMAT, kind, *stored)


def reduce_device(ordinal: int) -> tuple[Any, ...]:
    return reduce("device", Device(ordinal).uuid.bytes)


def reduce_buffer(allocation: Allocation, address: int, nbytes: int) -> tuple[Any, ...]:
    context, handle = allocation.context, b""
    if nbytes:
        with context.current():
            # The other process knows nothing of our streams.
            wait_for_uses(context, allocation.marks)
            handle = bytes(cu.cuIpcGetMemHandle(allocation.handle))
        _exported[handle] = allocation
    return reduce(
        "buffer",
        Device(context.ordinal).uuid.bytes,
        handle,
        address - int(allocation.handle),
        nbytes,
    )


def reduce_event(event: Resource[cu.CUevent]) -> tuple[Any, ...]:
    with event.context.current():
        handle = bytes(cu.cuIpcGetEventHandle(event.handle))
    _exported[handle] = event
    return reduce("event", Device(event.context.ordinal).uuid.bytes, handle)


def _device(uuid: bytes) -> Device:
    """Processes may number their GPUs differently."""
    for device in map(Device, range(Device.count())):
        if device.uuid.bytes == uuid:
            return device
    raise UnpicklingError(
        "this came from a GPU that this process does not see; check CUDA_VISIBLE_DEVICES"
    )


def _context(uuid: bytes) -> Context:
    return context_of(_device(uuid).ordinal)


def _buffer(uuid: bytes, handle: bytes, offset: int, nbytes: int) -> Buffer:
    context = _context(uuid)
    if not nbytes:
        return allocate(context, 0, "device")
    allocation = _exported.get(handle)
    if allocation is None:
        with context.current():
            pointer = cu.cuIpcOpenMemHandle(
                cu.CUipcMemHandle(handle), cu.CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS
            )
        allocation = Allocation(context, pointer, _close_mapping, origin="another process's")
    return Buffer(allocation, int(allocation.handle) + offset, nbytes)


def _close_mapping(pointer: cu.CUdeviceptr) -> None:
    cu.cuCtxSynchronize()
    cu.cuIpcCloseMemHandle(pointer)


def _event(uuid: bytes, handle: bytes) -> Event:
    context, resource = _context(uuid), _exported.get(handle)
    if resource is not None:
        return Event(resource, timing=False, shareable=True)
    with context.current():
        opened = cu.cuIpcOpenEventHandle(cu.CUipcEventHandle(handle))
    return Event(Resource(context, opened, cu.cuEventDestroy), timing=False, shareable=False)


_RESTORERS: dict[str, Callable[..., Any]] = {
    "device": _device,
    "buffer": _buffer,
    "event": _event,
    "object code": ObjectCode._from_parts,
    "kernel": ObjectCode.kernel,
}
