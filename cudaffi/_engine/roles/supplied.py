"""Device pointers whose memory we supply where the caller passes None."""

from __future__ import annotations

from .. import late
from ..calls import formulas
from ..calls.handle_state import Kept
from ..hooks import lending
from ..values import memory
from .device import Device

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .base import Frame

_HOST_ALIGNMENT = 64


class Supplied(Device):
    """A device pointer for which None means that we supply the memory."""

    def accept(self, frame: Frame, value: Any) -> None:
        if value is None:
            frame.missing.append(self)
        else:
            super().accept(frame, value)

    def count(self, frame: Frame) -> int:
        return max(int(self.call.evaluate(self.slot["supplied"], frame)), 0)


class Workspace(Supplied):
    def supply(self, frame: Frame, loan: Any) -> Any:
        """Gives a GPU array, or None for a workspace on the host, which is then in place."""
        count, element = self.count(frame), self._element(frame)
        assert element is not None
        if "sized_by" in self.slot:
            self.call.by_name[self.slot["sized_by"]].accept(frame, count)
        # Some functions take a null workspace for a question about its size.
        nbytes = max(count, 1) * element.size
        if "on_host" in self.slot:
            self.point_to(frame, memory.Memory(nbytes, _HOST_ALIGNMENT))
            return None
        if "reused_from" not in self.slot:
            return loan.workspace(nbytes)
        return self._reuse(frame, loan, count * element.size)

    def _reuse(self, frame: Frame, loan: Any, nbytes: int) -> Any:
        handle, key = self.place_in(frame, self.slot["reused_from"])
        kept = self.call.state.arrays(handle).get(key)
        if "query" not in self.call.plan:
            if kept is None:
                raise ValueError(
                    "is None, but it has to hold what an earlier step has left there, and "
                    f"'{self.slot['reused_from'].split()[0]}' keeps no such workspace; make that "
                    "call first, with None or an array"
                )
            return kept.thing
        if kept is None:
            new = loan.workspace(max(nbytes, 1))
            self.call.state.keep(handle, key, kept := Kept(new, lending.describe(new)[0]))
        # A kept workspace that is too small stays, since the library may remember its address.
        fits = lending.describe(kept.thing)[1].nbytes >= nbytes
        return kept.thing if fits else loan.workspace(nbytes)

    def for_c(self) -> dict[str, Any] | None:
        description = super().for_c()
        if description and "reused_from" in self.slot:
            names = self.slot["reused_from"].split()
            description["reuse"] = {
                "kept": self.call.state.kept_for_c(),
                "name": self.slot.get("kept_as", self.name),
                "positions": tuple(self.call.by_name[name].position for name in names),
            }
        elif description and "on_host" not in self.slot:
            description["supply"] = self._supply_for_c()
        return description

    def _supply_for_c(self) -> dict[str, Any] | None:
        """The fields of a `Supply` in engine.h, or None if only Python can size the workspace."""
        count = formulas.translate(self.slot["supplied"], self.call)
        size: Any = self.call.by_name.get(self.slot.get("sized_by", ""))
        if not count or (size and size.slot["role"] != "value"):
            return None
        codec = size.codec if size else self._addresses
        return {"count": count, "sized_by": size.position if size else -1, "size": codec.native}


class Info(Supplied):
    """Numbers in which the queued work reports a failure, as LAPACK's `info` does."""

    def supply(self, frame: Frame, loan: Any) -> Any:
        if loan.capture is not None:
            raise ValueError(
                "is None, so the call would wait for its outcome, which cannot be captured into a "
                "graph; pass a GPU array of int32, and read it after the graph has run"
            )
        # The numbers start as zeros, since a function with nothing to do may not write them.
        frame.kept[self.name] = numbers = loan.zeros(self.count(frame), self.slot["element"])
        return numbers

    def conclude(self, frame: Frame, stream: int) -> None:
        """Waits for the call's work, and raises if it has reported a failure."""
        numbers = frame.kept[self.name].to_host(stream=stream).tolist()
        if any(numbers):
            raise late.failure.reported(self.call, self.slot, numbers)
