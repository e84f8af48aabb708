"""A call of a library that queues work on GPU arrays, or that changes what a handle stands for."""

from __future__ import annotations

import math
import time
from _thread import get_ident
from contextlib import ExitStack
from functools import partial

from ..hooks import is_within_slab, lending
from ..roles.base import Frame
from ..values import convert, elements, extents, memory
from . import formulas, together
from .call import Call
from .handle_state import Group, Kept, state_of
from .query import Query, RefusedError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from ..._codegen.schema import Plan, Slot
    from ..roles.base import Parameter
    from ..roles.device import Touched
    from ..scope import Scope
    from ..values.extents import Extent
    from .handle_state import Key

# The handles that stand for a default stream, whatever 0 means to a binding.
LEGACY, PER_THREAD = 1, 2
# Outputs that a library may still write to.
_lasting: list[object] = []
_PROGRESS_POLL_SECONDS = 2e-5
_ARRAY_ROLES = ("device", "scalar")


class OrderedCall(Call):
    def __init__(self, scope: Scope, name: str, plan: Plan) -> None:
        super().__init__(scope, name, plan)
        self.state = state = state_of(self.loaded.file.path)
        self._names = {
            "ADDRESSES": formulas.ADDRESSES,
            "bytes_in": extents.bytes_in,
            "int_at": lambda at: int.from_bytes(memory.read(at, 4), "little", signed=True),
            "is_captured": state.captured.__contains__,
            "is_square_in_columns": extents.is_square_in_columns,
            "is_within_slab": is_within_slab,
            "noted": state.noted,
            "prod": math.prod,
            "repeats": together.repeats,
            "size_of": self._size_of,
            "spread": extents.spread,
            "type_in": self._type_in,
        }
        # A device pointer's refusals are among the checks of its array.
        self._refusing = [
            p for p in self.inputs if "refusals" in p.slot and p.slot["role"] not in _ARRAY_ROLES
        ]
        # The handles whose kept arrays the call uses.
        self._keepers = [self.by_name[name] for name in plan.get("keepers", ())]
        self._only_reads = tuple(plan.get("only_reads", ()))
        self._query = Query(self.loaded, plan["query"]) if "query" in plan else None
        self._keeping = [p for p in self.parameters if "keeper" in p.slot]
        self._late = [p for p in self.outputs if p.slot.get("lasting")]
        in_progress = scope.catalog.library.get("in_progress")
        self._in_progress = scope.catalog[in_progress]["value"] if in_progress else None
        self.orders_arrays = "stream" in plan
        if self.orders_arrays:
            is_per_thread = "per_thread" in plan and self.loaded.per_thread_stream
            self._stream = (
                f"({plan['stream']}) or {PER_THREAD}" if is_per_thread else plan["stream"]
            )
            self.ordering = self._ordering_for_c()

    def _ordering_for_c(self) -> dict[str, Any] | None:
        """What the quick path needs to order the arrays, or None if only Python can."""
        stream = formulas.translate(self._stream, self)
        refusal = formulas.translate(formulas.any_refusal(self._refusing), self)
        keepers = tuple(map(self._keeper_for_c, self._keepers))
        if not (stream and refusal and all(keeper["overlap"] for keeper in keepers)):
            return None
        return {
            "name": self.name,
            "stream": stream,
            "refusal": refusal,
            "graphs_need_handle": "graphs_need" in self.plan,
            "keepers": keepers,
            "only_reads": self._only_reads,
            "query": self._query and self._query.for_c(),
            "kept": self.state.kept_for_c(),
            "groups": self.state.groups,
        }

    def _keeper_for_c(self, keeper: Parameter) -> dict[str, Any]:
        """The fields of a `Keeper` in engine.h."""
        overlap = formulas.translate(keeper.slot.get("overlap", "0"), self)
        return {"position": keeper.position, "is_written": keeper.is_written, "overlap": overlap}

    @property
    def is_plain(self) -> bool:
        changes_state = self._keeping or {"notes", "forgets", "kept", "group"} & set(self.plan)
        # The quick paths leave a call with arrays to Python if they cannot tell its stream, but
        # they would not notice the arrays that a handle keeps.
        has_order = self.ordering is not None or not ("keepers" in self.plan or self._refusing)
        return super().is_plain and has_order and not changes_state

    def fail(self, status: int, arguments: tuple[Any, ...]) -> None:
        """Raises for a quick path's status. After "in progress", it waits and orders again."""
        if status == self._in_progress and not self.outputs:
            self._convert(frame := Frame(len(self.parameters)), arguments)
            status = self._run_on_stream(frame, lambda _: (None, status))[1]
        if status:
            super().fail(status, arguments)

    def _run(self, frame: Frame) -> tuple[Any, int]:
        if not self.orders_arrays:
            self._check_kept(frame)
        if self._query:
            frame.values["asked"] = self._query.for_call(frame.words)
        for parameter in self._refusing:
            self._about(parameter, parameter.check_refusals, frame)
        ending = self.by_name.get(self.plan.get("forgets", ""))
        # This comes before the call, since afterwards another thread may already own a new handle
        # of the same value.
        taken = self.state.take(_number(ending, frame)) if ending and ending.is_input else None
        if "group" in self.plan:
            answer, status = self._run_group(frame)
        elif ending and "waits_for_graphs" in self.plan and self._put_off(frame, ending, taken):
            answer, status = 0, 0
        else:
            try:
                answer, status = self._run_on_stream(frame, super()._run)
            except RefusedError as refusal:
                answer = status = refusal.status
        _lasting.extend(frame.kept[p.name] for p in self._late)
        if status and ending and taken:
            self.state.restore(_number(ending, frame), *taken)
        elif not status:
            to_keep = [(p, self._hold(frame, p)) for p in self._keeping]
            if ending and not taken:
                self.state.take(_number(ending, frame))
            if self._late and (group := self.state.groups.get(get_ident())):
                group.conclusions.append(partial(self._note, frame, to_keep))
            else:
                self._note(frame, to_keep)
        return answer, status

    def _put_off(self, frame: Frame, handle: Parameter, kept: object) -> bool:
        """Leaves a handle's destruction, and what it keeps, to the graphs that have captured it."""
        if (captured := self.state.captured.get(_number(handle, frame))) is None:
            return False
        self._about(handle, captured.end_with, partial(self._raw, frame.words), kept)
        return True

    def _type_in(self, value: object) -> int:
        """The number of a checked array's dtype, or else -1."""
        if not isinstance(value, extents.Placed):
            return -1
        names, name = elements.names_by_number(self.scope.catalog), value.extent.dtype
        return next((n for n in names if names[n] == elements.name_of(name)), -1)

    def _size_of(self, number: int) -> int:
        """The bytes of an element of a type, or 0 if that is not known."""
        name = elements.names_by_number(self.scope.catalog).get(number)
        return elements.element(name).size if name else 0

    def _output(self, parameter: Parameter, frame: Frame) -> Any:
        handle = parameter.collect(frame)
        if parameter in self._late and (group := self.state.groups.get(get_ident())):
            group.conclusions.append(lambda: handle._fill(_number(parameter, frame)))
        return handle

    def _await(self, frame: Frame, outcome: tuple[Any, int], has_arrays: bool) -> tuple[Any, int]:
        """Treats "in progress" as success, but waits if arrays or late outputs need the result."""
        answer, status = outcome
        if status not in (0, self._in_progress):
            return outcome
        if "progress" not in self.plan or not (has_arrays or self._late):
            return answer, 0
        if group := self.state.groups.get(get_ident()):
            group.waits.append(partial(self._wait, frame))
            return answer, 0
        return answer, self._wait(frame) if status or self._late else 0

    def _wait(self, frame: Frame) -> int:
        while (status := int(self.evaluate(self.plan["progress"], frame))) == self._in_progress:
            time.sleep(_PROGRESS_POLL_SECONDS)
        return status

    def _check_kept(self, frame: Frame) -> None:
        """Checks the arrays of a call that only gives their addresses to a handle."""
        kept = [(p, array) for p, array in frame.arrays if "keeper" in p.slot]
        self._check(frame, [(p, self._place(frame, p, lending.describe, a)) for p, a in kept])

    def _hold(self, frame: Frame, parameter: Parameter) -> Kept:
        """What a handle is to keep for a parameter."""
        array = next((array for p, array in frame.arrays if p is parameter), None)
        if array is None:
            value = frame.kept.get(parameter.name)
            # For a Stream its resource is kept, which closing the Stream leaves alive.
            return Kept(getattr(value, "_resource", value))
        held, touched = lending.hold(array), frame.touched.get(parameter)
        is_output = touched.is_output if touched else parameter.writes(frame)
        return Kept(held, lending.describe(held)[0], touched, is_output, lending.watch(array))

    def _note(self, frame: Frame, to_keep: list[tuple[Parameter, Kept]]) -> None:
        for handle, fact, expression in self.plan.get("notes", ()):
            # A handle that the call has made can be read too.
            number = frame.values[handle] = _number(self.by_name[handle], frame)
            value = self.evaluate(expression, frame)
            # A length stays as it is, since it may know its gaps.
            self.state.facts[fact][number] = value if type(value) is extents.Spread else int(value)
        for parameter, entry in to_keep:
            keeper, key = parameter.place_in(frame, parameter.slot["keeper"])
            self.state.keep(keeper, key, entry)
            # A workspace that we have supplied is new, so no other handle has it.
            if entry.touched and "purpose" in parameter.slot and parameter not in frame.missing:
                self.state.note_overwritten(keeper, entry.touched)
        for handle, name, rule in self.plan.get("kept", ()):
            self._revise(frame, _number(self.by_name[handle], frame), (name,), rule)

    def _revise(self, frame: Frame, handle: int, key: Key, rule: Slot) -> None:
        """Notes how much of a kept array the library uses from now on, and whether it writes it."""
        if not (kept := self.state.arrays(handle).get(key)):
            return
        only_read, touched = rule.get("only_read"), kept.touched
        is_output = not self.evaluate(only_read, frame) if only_read else kept.is_output
        if touched:
            # Other rules refuse an array that is too short, so it must not reach its neighbours.
            room = touched.extent.nbytes // touched.size
            length = min(self.evaluate(rule["length"], frame), room)
            if extents.axes_of(length) != extents.axes_of(touched.length):
                touched = touched.replace(length=length)
        if touched is not kept.touched or is_output != kept.is_output:
            self.state.keep(
                handle, key, Kept(kept.thing, kept.address, touched, is_output, kept.watched)
            )

    def _kept_arrays(self, frame: Frame) -> list[tuple[Parameter, Key, Kept]]:
        """Each array that a handle of the call keeps, with that handle and the array's key."""
        return [
            (keeper, *item)
            for keeper in self._keepers
            for item in self.state.arrays(frame.words[keeper.position]).items()
        ]

    def _run_on_stream(
        self, frame: Frame, run: Callable[[Frame], tuple[Any, int]]
    ) -> tuple[Any, int]:
        kept = self._kept_arrays(frame)
        arrays = [array for _, array in frame.arrays] + [entry.thing for *_, entry in kept]
        if not (self.orders_arrays and (arrays or frame.missing)):
            return self._await(frame, run(frame), has_arrays=False)
        stream = int(self.evaluate(self._stream, frame))
        with self._loan(frame, stream, next(iter(arrays), None)) as loan:
            placed = self._lend(frame, loan, frame.arrays)
            placed += self._lend(frame, loan, self._supply(frame, loan, "table"))
            # The library needs the other addresses to tell the size of a workspace.
            placed += self._lend(frame, loan, self._supply(frame, loan, "workspace"))
            self._check(frame, placed)
            for p, buffer in frame.buffers:
                if nbytes := p.evaluate_length(frame):
                    address, is_written = frame.words[p.position], p.slot["role"] == "write"
                    loan.order_host(buffer, address, nbytes, is_written)
            lent = (self._about(each[0], self._lend_kept, frame, loan, *each) for each in kept)
            self._check_together(frame, list(filter(None, lent)))
            if frame.arrays and loan.capture is not None:
                self._capture_host_arrays(frame, loan)
            self._lend(frame, loan, infos := self._supply(frame, loan, "info"))
            for name in self.plan.get("graphs_need", ()):
                loan.keep_handle(self.state.captured, _number(self.by_name[name], frame))
            if group := self.state.groups.get(get_ident()):
                held = [(lending.hold(array), p.writes(frame)) for p, array in frame.arrays]
                held += [(entry.thing, keeper.is_written) for keeper, _, entry in kept]
                group.uses.append((stream or LEGACY, held))
            with loan.running():
                answer, status = self._await(frame, run(frame), has_arrays=True)
        for info, _ in () if status else infos:
            info.conclude(frame, loan.stream)
        return answer, status

    def _loan(self, frame: Frame, stream: int, first: Any) -> Any:
        return lending.Loan(self.name, stream or LEGACY, first)

    def _lend(
        self, frame: Frame, loan: Any, arrays: list[tuple[Any, Any]]
    ) -> list[tuple[Any, Extent | None]]:
        """Orders the arrays, and returns the extents of those given for device pointers."""
        placed = []
        for parameter, array in arrays:
            if parameter.slot["role"] in _ARRAY_ROLES:
                lend = partial(loan.lend, is_written=parameter.writes(frame))
                placed.append((parameter, self._place(frame, parameter, lend, array)))
            else:
                loan.order(array, parameter.is_written)
        return placed

    def _lend_kept(
        self, frame: Frame, loan: Any, keeper: Parameter, key: Key, kept: Kept
    ) -> Touched | None:
        """Orders an array that a handle keeps. If it is checked, gives what this call touches."""
        is_output = self._writes_kept(keeper, key, kept)
        if loan.lend(kept.thing, is_output)[0] != kept.address:
            raise ValueError("keeps the old memory of a tensor that was resized; set it again")
        place = frame.words[keeper.position], key
        if place in self._replaced(frame, keeper):
            return None
        loan.use_watched(kept.watched, is_output)
        touched = kept.touched
        return touched and touched.replace(parameter=keeper, place=place, is_output=is_output)

    def _writes_kept(self, keeper: Parameter, key: Key, kept: Kept) -> bool:
        return kept.is_output and keeper.is_written and key[0] not in self._only_reads

    def _replaced(self, frame: Frame, keeper: Parameter) -> list[tuple[int, Key]]:
        """The places in which the call gives a handle new arrays to keep."""
        given = (p for p in self._keeping if p.slot["keeper"].split()[0] == keeper.name)
        return [p.place_in(frame, p.slot["keeper"]) for p in given]

    def _supply(self, frame: Frame, loan: Any, purpose: str) -> list[tuple[Any, Any]]:
        """Supplies the missing GPU arrays of one purpose, and adds them to the frame too."""
        wanted = (p for p in frame.missing if p.slot["purpose"] == purpose)
        supplied = ((p, self._about(p, p.supply, frame, loan)) for p in wanted)
        arrays = [(parameter, array) for parameter, array in supplied if array is not None]
        frame.arrays += arrays
        return arrays

    def _capture_host_arrays(self, frame: Frame, loan: Any) -> None:
        """Refuses a result on the host in a capture, which the library would spoil by waiting."""
        for p in self.parameters:
            if not ("on_host" in p.slot and p.name in frame.kept and p.writes(frame)):
                continue
            if "purpose" in p.slot:
                loan.keep(frame.kept[p.name])
                continue
            cure = "do it before or after the capture"
            if not p.slot["on_host"].isdecimal():
                setting = self.scope.catalog.library["placed_by"]
                cure = f"set {setting} to the device, and pass a GPU array"
            raise ValueError(
                f"{self.name}() argument '{p.name}' is on the host, so the call cannot be "
                f"captured into a graph; {cure}"
            )

    def _run_group(self, frame: Frame) -> tuple[Any, int]:
        """Opens or closes a group. The call that closes the outermost one queues the work."""
        groups, thread = self.state.groups, get_ident()
        group = groups.pop(thread, None) or Group()
        group.depth += self.plan["group"]
        if group.depth > 0:
            groups[thread] = group
            return super()._run(frame)
        with ExitStack() as loans:
            try:
                for stream, arrays in group.uses:
                    loan = loans.enter_context(lending.Loan(self.name, stream, arrays[0][0]))
                    for array, is_written in arrays:
                        loan.lend(array, is_written)
                    loan.begin()
            finally:
                # Whatever has happened, the library's group must not stay open.
                answer, status = super()._run(frame)
            if status == self._in_progress or (not status and group.conclusions):
                status = next(filter(None, [wait() for wait in group.waits]), 0)
        for conclude in () if status else group.conclusions:
            conclude()
        return answer, status

    def _place(self, frame: Frame, parameter: Any, describe: Any, array: Any) -> Extent | None:
        """Puts an array's address into the call. Returns its extent, or None if `unchecked`."""
        described: tuple[int, Extent | None] = self._about(parameter, describe, array)
        address, extent = described
        parameter.place(frame, address)
        if extent:
            address = extents.Placed(address)
            address.extent = extent
        frame.values[parameter.name] = address
        return extent

    def _check(self, frame: Frame, placed: list[tuple[Any, Extent | None]]) -> None:
        frame.touched = {p: self._about(p, p.check, frame, at) for p, at in placed if at}

    def _check_together(self, frame: Frame, kept: list[Touched]) -> None:
        try:
            together.check(frame, kept)
        except ValueError as error:
            raise convert.reworded(error, f"{self.name}()") from None


def _number(handle: Parameter, frame: Frame) -> int:
    return int(handle.collect(frame))
