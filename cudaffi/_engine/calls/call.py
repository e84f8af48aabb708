"""The Python engine: runs any plan, and raises every argument error."""

from __future__ import annotations

from ..._system.c import ffi
from .. import late, roles
from ..roles.base import OUTPUTS, SIZES, Frame
from ..values import convert, memory
from ..values.structs import Struct
from .raw import make_raw_call

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from ..._codegen.schema import Plan
    from ..roles.base import Parameter
    from ..scope import Scope
    from .handle_state import HandleState

# What CUDA may still use after a call has returned, by the handle whose end releases it.
_held: dict[tuple[type, int], list[Any]] = {}

_MAX_ATTEMPTS = 16


class Call:
    class_for = staticmethod(roles.class_for)
    # Whether the call is ordered with the arrays that it is given, or only takes their addresses.
    orders_arrays = False
    # What the C engine needs to order a call's arrays, if it has any.
    ordering: dict[str, Any] | None = None
    # Only an `OrderedCall` has this.
    state: HandleState

    def __init__(self, scope: Scope, name: str, plan: Plan) -> None:
        self.scope = scope
        self.name = name
        self.plan = plan
        self.loaded = scope.loader.load()
        self.address = self.loaded.address(plan)
        self.parameters = [
            self.class_for(slot)(self, slot, i) for i, slot in enumerate(plan["parameters"])
        ]
        self.by_name = {parameter.name: parameter for parameter in self.parameters}
        self.inputs = [p for p in self.parameters if p.is_input]
        self.outputs = [
            p for p in self.parameters if p.is_output and p.slot.get("on_failure") != "only"
        ]
        self.returns = plan["result"]["role"]
        self.not_ready = (
            scope.catalog[plan["result"]["argument"]]["value"] if self.returns == "ready" else 0
        )
        self._prepared = sorted(
            (p for p in self.parameters if p.phase is not None), key=lambda p: p.phase or 0
        )
        self._sizes = [p for p in self.parameters if p.can_grow]
        self._raw = make_raw_call(self.loaded.module, plan["signature"], self.address)
        # What the call does to the things that a handle holds, and which parameter that handle is.
        self.lifetime, self._holder_name = plan.get("lifetime", ("", ""))
        self._sets_node = self.lifetime in ("graph", "node")
        self._names: dict[str, Any] = {}
        # What its formulas ask of the library or of the notes, for the C engine.
        self.questions: list[object] = []

    @property
    def is_plain(self) -> bool:
        """Whether a status is all that matters about the outcome, as the quick paths assume."""
        return (
            self.returns in ("check", "ready")
            and not {"log", "cleanup", "lifetime", "bridge"} & self.plan.keys()
            and not any("on_failure" in parameter.slot for parameter in self.parameters)
            and self.plan["signature"][0] in ("int32_t", "uint32_t")
        )

    def __call__(self, *arguments: Any) -> Any:
        frame, status, held = Frame(len(self.parameters)), None, []
        try:
            self._convert(frame, arguments)
            held = self._take_held(frame)
            answer, status = self._run_for_node(frame) if self._sets_node else self._run(frame)
        finally:
            for parameter in self.inputs:
                parameter.finish(frame, status == 0)
            self._settle_held(frame, held, status == 0)
        options = [kept for kept in (*frame.kept.values(), *held) if hasattr(kept, "copy_back")]
        for values in options:
            values.copy_back()
        return self._conclude(frame, arguments, answer, status, options)

    def _conclude(
        self, frame: Frame, arguments: tuple[Any, ...], answer: Any, status: int, options: list[Any]
    ) -> Any:
        if self.returns == "ready" and status in (0, self.not_ready):
            return status == 0
        if status:
            raise late.failure.failure(
                self, status, arguments, frame, answer, "".join(v.error_log() for v in options)
            )
        results = [self._output(parameter, frame) for parameter in self.outputs]
        if self.returns not in ("check", "void"):
            results.insert(0, self._result(answer))
        return tuple(results) if len(results) > 1 else results[0] if results else None

    def _output(self, parameter: Parameter, frame: Frame) -> Any:
        return parameter.collect(frame)

    def fail(self, status: int, arguments: tuple[Any, ...]) -> None:
        """Raise for a status that one of the quick paths got."""
        raise late.failure.failure(self, status, arguments)

    def evaluate(self, expression: str, frame: Frame) -> Any:
        """A rule's expression, over the parameters and the binding's own names."""
        if expression in frame.values:
            return frame.values[expression]
        code, names = self.scope.compile(expression)
        return eval(code, {**names, **self._names, **frame.values})

    def _convert(self, frame: Frame, arguments: tuple[Any, ...]) -> None:
        parameter = None
        try:
            for parameter, argument in zip(self.inputs, arguments, strict=True):
                parameter.accept(frame, argument)
            for parameter in self._prepared:
                parameter.prepare(frame)
        except convert.ARGUMENT_ERRORS as error:
            if parameter is None:
                raise
            kind = "argument" if parameter.is_input else "output"
            raise convert.reworded(
                error, f"{self.name}() {kind} '{parameter.name}'"
            ) from error.__cause__

    def _about(self, parameter: Parameter, function: Callable[..., Any], *arguments: Any) -> Any:
        """Calls a function whose errors complete the sentence "argument 'x' ..."."""
        try:
            return function(*arguments)
        except convert.ARGUMENT_ERRORS as error:
            subject = f"{self.name}() argument '{parameter.name}'"
            raise convert.reworded(error, subject) from error.__cause__

    def _run(self, frame: Frame) -> tuple[Any, int]:
        """Calls the function, and again with more room for as long as CUDA asks for that."""
        for _ in range(_MAX_ATTEMPTS):
            answer = self._raw(frame.words)
            status = self._status(answer)
            too_small = status != 0 and status == self.scope.too_small
            if not (
                self._sizes and (status == 0 or too_small) and self._sizes[0].grow(frame, too_small)
            ):
                break
            for parameter in self._prepared:
                if parameter.phase in (SIZES, OUTPUTS):
                    parameter.prepare(frame)
        return answer, status

    def _run_for_node(self, frame: Frame) -> tuple[Any, int]:
        """Runs a call that sets a node's parameters, and ties any callback in them to the graph."""
        callback_fields = late.callback_fields
        given = (*frame.values.values(), *frame.kept.values())
        found = (callback_fields.claim_in(each) for each in given if isinstance(each, Struct))
        if (claim := next(filter(None, found), None)) is None:
            return self._run(frame)
        is_new = self.lifetime == "graph"
        driver, handle = self.scope.driver(), self._holder(frame)[1]
        earlier = None if is_new else callback_fields.claim_of_node(driver, handle)
        answer, status = self._run(frame)
        if status == 0 and is_new:
            callback_fields.give_to_graph(claim, driver, handle)
        elif status == 0:
            callback_fields.give_to_node(claim, earlier)
        return answer, status

    def _status(self, answer: Any) -> int:
        if self.returns == "count":
            # -1 is an error of the operating system; any other negative count is a negated status.
            return (-ffi.errno or -1) if answer == -1 else max(-answer, 0)
        if self.returns not in ("check", "ready"):
            return 0
        return int.from_bytes(answer[:4], "little") if isinstance(answer, bytes) else answer

    def _result(self, answer: Any) -> Any:
        codec = self.scope.codec(self.plan["result"]["type"])
        if not isinstance(answer, bytes):
            return codec.from_c(answer)
        block = codec.allocate(1)
        memory.write(block._address, answer)
        return codec.load(block._address, block)

    def _holder(self, frame: Frame) -> tuple[type, int]:
        parameter = self.by_name[self._holder_name]
        return parameter.codec.cls, int(parameter.collect(frame))  # type: ignore[attr-defined]

    def _take_held(self, frame: Frame) -> list[Any]:
        if self.lifetime == "release":
            # This comes before the call, since afterwards another thread may already own a new
            # handle of the same value.
            return _held.pop(self._holder(frame), [])
        return _held.get(self._holder(frame), []) if self.lifetime == "use" else []

    def _settle_held(self, frame: Frame, held: list[Any], succeeded: bool) -> None:
        if self.lifetime == "hold" and succeeded:
            _held[self._holder(frame)] = list(frame.kept.values())
        elif self.lifetime == "release" and held and not succeeded:
            _held[self._holder(frame)] = held
