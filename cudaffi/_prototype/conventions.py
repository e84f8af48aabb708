"""What a declaration cannot say, read from the names that NVIDIA's libraries give their functions.

A wrong guess about a stream would give wrong results, so a call has one only where a parameter or
a `SetStream` names it. Any other call waits for the whole device.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from .._codegen.layout import fixed_name
from .._codegen.model import CType, Enum, Header, Member, Named, Pointer
from .._codegen.vocabulary import is_char, is_const, python_name
from . import bound_types

UNKNOWN_STREAM = "0"
_STREAMS = {"CUstream", "cudaStream_t"}
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_DESTROYS = {"destroy", "free", "release"}
_SETS, _ATTACHES = {"set", "init"}, {"attach", "bind"}
# These also name computations, so they count only in a function that edits a descriptor.
_EDITS = {"update", "append", "apply"}
_LENGTH = re.compile(
    r"(?i)^([mn]|n(um|b|nz).*|(ld|inc).?)$|len(gth)?$|size|bytes|count|rows|cols|width|height|stride"
)
_INDEX = re.compile(r"(?i)index|idx?$")


class Use(NamedTuple):
    """What a function does with its handles, which are given by their parameters' names."""

    # An expression that gives 0 if the stream is not known, and 1 for the legacy stream.
    stream: str = UNKNOWN_STREAM
    # The parameters that give a stream, or a list of them.
    streams: tuple[str, ...] = ()
    # Whether the keeper may work on those in later calls, whatever their handle's stream is.
    gives_other_streams: bool = False
    # Whether this is the `SetStream` of its keeper.
    sets_stream: bool = False
    # Whether the call may use its handles' arrays, and the handle that keeps the call's own.
    queues_work: bool = False
    keeper: str | None = None
    # Whether the keeper takes arrays and sources beside all earlier ones, and not in their place.
    adds: bool = False
    # The parameters that tell a setter's source from the others that it has set.
    selectors: tuple[str, ...] = ()
    # The other handles, whose arrays the keeper may use later, each with its `Access`.
    sources: tuple[tuple[str, tuple[bool, bool]], ...] = ()
    # The handle that the call creates or destroys, about which nothing is known afterwards.
    forgets: str | None = None
    # The handles whose arrays the call only reads, if those were given as `const`.
    readers: tuple[str, ...] = ()


class Conventions:
    """The guesses for one header, all of whose parameters must have names.

    `outputs` has the pointers that each function returns. `checked` has the functions whose result
    is a status, and so is not returned.
    """

    def __init__(
        self, header: Header, checked: set[str], outputs: dict[str, set[str]], adds_outputs: bool
    ) -> None:
        self._header = header
        # The typedefs that some function creates, which makes even a `void *` a handle.
        self._created = {
            name
            for function, signature in header.functions.items()
            if "create" in _words(function)
            for target in filter(None, (_target(each.type) for each in signature.parameters))
            for name in header.typedef_chain(target)
        }
        self.outputs = {
            name: outputs.get(name, self._usual_outputs(name) if adds_outputs else set())
            for name in header.functions
        }
        # For each kind of handle that has a stream, the expression for that of the handle `{}`.
        self._streams: dict[str, str] = {}
        for name, symbol in header.callable_names().items():
            kinds = list(self._handles(symbol).values())
            if self._is_stream_accessor(symbol, "set"):
                self._streams.setdefault(kinds[0], "{}.stream")
            elif (
                self._is_stream_accessor(symbol, "get")
                and symbol in checked
                and self.outputs[symbol]
            ):
                self._streams[kinds[0]] = f"{name}({{}}) or 1"
        self._has_stream_parameters = any(map(self.stream_parameters, header.functions))

    def handle_types(self) -> list[str]:
        return [name for name in self._header.types if self._kind(Named(name))]

    def use(self, function: str) -> Use:
        words, handles = _words(function), self._handles(function)
        streams = self._takes_streams(function)
        if self._is_stream_accessor(function, "set"):
            return Use(streams=streams, sets_stream=True, keeper=next(iter(handles)))
        if self._destroys(function):
            return Use(forgets=[*handles][-1])
        stream, keeper = self._stream(function), self._keeper(function)
        has_no_stream = stream == UNKNOWN_STREAM
        appends = keeper and "append" in words
        only_describes = has_no_stream and (appends or words & {"get", *_SETS})
        # These may study the arrays, as a `Create` of a plan does.
        only_reads = only_describes or (has_no_stream and words & {"create", *_ATTACHES})
        parameters = self._header.functions[function].parameters
        consts = self._const_parameters(function)
        return Use(
            stream,
            streams,
            gives_other_streams=self._gives_other_streams(function),
            queues_work=bool(handles and not only_describes),
            keeper=keeper,
            adds=bool(keeper and words & {"apply", "append"} and not words & {"create", *_SETS}),
            selectors=tuple(each.name for each in parameters if self._selects(each)),
            sources=tuple(
                (each.name, (self._points_to_const(each.type), each.name in consts))
                for each in parameters
                if keeper and each.name in handles.keys() - {keeper}
            ),
            forgets=keeper if keeper in self.outputs[function] else None,
            readers=tuple(name for name in handles if only_reads or name in consts),
        )

    def stream_parameters(self, function: str) -> list[str]:
        parameters = self._header.functions[function].parameters
        return [member.name for member in parameters if self._is_stream(member.type)]

    def kept_as(self, function: str, parameter: str) -> str:
        """The rule's clauses that tell an array from the others that its handle keeps.

        Where the names leave doubt, both arrays stay, since the library may still use either.
        """
        if "create" in _words(function):
            return f"under {parameter}"
        # `SetValues(values)` replaces what `Create(values)` gave, but `SetBias(data)` may not.
        is_named_for_it = re.search(rf"(?i)set_?{parameter}(_v\d+)?$", function)
        name = parameter if is_named_for_it else f"{function}_{parameter}"
        parameters = self._header.functions[function].parameters
        selecting = [each.name for each in parameters if self._selects(each)]
        selectors = " ".join(map(python_name, self._may_set(function)[1:] + selecting))
        return f"under {name} for {selectors}" if selectors else f"under {name}"

    def _keeper(self, function: str) -> str | None:
        """The handle that a function makes or sets."""
        words = _words(function)
        if "create" in words and (made := self._handles_behind(function)):
            return next((name for name in made if name in self.outputs[function]), next(iter(made)))
        # Where no function takes a stream, an `Apply` without one may well compute.
        edits = _EDITS if self._has_stream_parameters else _EDITS - {"apply"}
        is_setter = (
            words & (_SETS | _ATTACHES)
            or ("preprocess" in words and len(self._handles(function)) > 1)
            or (words & edits and self._edits_descriptor(function))
        )
        return next(iter(self._may_set(function)), None) if is_setter else None

    def _edits_descriptor(self, function: str) -> bool:
        """Such as `f(const handle, state, data)`, with no stream on which it could compute."""
        consts, handles = self._const_parameters(function), self._handles(function)
        if self._takes_streams(function) or not self._streams.keys().isdisjoint(handles.values()):
            return False
        return next(iter(handles), None) in consts and not consts.issuperset(handles)

    def _gives_other_streams(self, function: str) -> bool:
        words, keeper = _words(function), self._keeper(function)
        if "create" not in words:
            return bool(keeper and words & {"stream", "streams"})
        # A kind that has accessors is asked for its one stream, or has none until it is set.
        has_accessors = self._handles_behind(function).get(keeper or "") in self._streams
        return bool(keeper) and not (has_accessors and self._has_one_stream(function))

    def _may_set(self, function: str) -> list[str]:
        """The handles that a setter most likely sets, which have no stream and no `const`."""
        consts, handles = self._const_parameters(function), self._handles(function).items()
        ranks = {name: (kind in self._streams, name in consts) for name, kind in handles}
        return [name for name in ranks if ranks[name] == min(ranks.values())]

    def _const_parameters(self, function: str) -> set[str]:
        """Those that are themselves `const`, as in `const cudssMatrix_t rhs`."""
        return {m.name for m in self._header.functions[function].parameters if is_const(m.type)}

    def _points_to_const(self, ctype: CType) -> bool:
        resolved = self._header.resolve(ctype)
        return isinstance(resolved, Pointer) and is_const(resolved.target)

    def _selects(self, member: Member) -> bool:
        """Whether a setter's parameter may say which array is meant, as an attribute does."""
        chain = self._header.typedef_chain(member.type)
        if any(b and b.definition["kind"] == "handle" for b in map(bound_types.find, chain)):
            return False
        match self._header.resolve(member.type):
            case Pointer(target):
                return is_const(target) and is_char(target)
            case Named(name) if "int" in (fixed_name(self._header, name) or ""):
                if "size_t" in (*chain, name):
                    return bool(_INDEX.search(member.name))
                return not (self._kind(member.type) or _LENGTH.search(member.name))
            case other:
                return isinstance(other, Enum)

    def _stream(self, function: str) -> str:
        if streams := self._takes_streams(function):
            return f"{streams[0]} or 1" if self._has_one_stream(function) else UNKNOWN_STREAM
        handles = self._handles(function).items()
        found = [
            self._streams[kind].format(name) for name, kind in handles if kind in self._streams
        ]
        return found[0] if len(found) == 1 else UNKNOWN_STREAM

    def _takes_streams(self, function: str) -> tuple[str, ...]:
        lists = [
            each.name
            for each in self._header.functions[function].parameters
            if isinstance(each.type, Pointer) and self._is_stream(each.type.target)
            if each.name not in self.outputs[function] and "get" not in _words(function)
        ]
        return (*self.stream_parameters(function), *lists)

    def _has_one_stream(self, function: str) -> bool:
        return len(self._takes_streams(function)) == len(self.stream_parameters(function)) == 1

    def _usual_outputs(self, function: str) -> set[str]:
        if self._is_stream_accessor(function, "get"):
            return {self._header.functions[function].parameters[1].name}
        made = set(self._handles_behind(function))
        return made if "create" in _words(function) and len(made) == 1 else set()

    def _destroys(self, function: str) -> bool:
        """Whether a function destroys a handle: it takes only handles, and destroys the last."""
        count = len(self._header.functions[function].parameters)
        return bool(_DESTROYS & _words(function)) and len(self._handles(function)) == count > 0

    def _is_stream_accessor(self, function: str, verb: str) -> bool:
        """Such as `cublasSetStream(handle, stream)`, or `cublasGetStream(handle, &stream)`."""
        match self._header.functions[function].parameters:
            case (handle, stream) if re.search(rf"(?i){verb}_?stream(_v\d+)?$", function):
                value = _target(stream.type) if verb == "get" else stream.type
                return bool(self._kind(handle.type)) and self._is_stream(value)
        return False

    def _is_stream(self, ctype: CType | None) -> bool:
        return ctype is not None and not _STREAMS.isdisjoint(self._header.typedef_chain(ctype))

    def _handles(self, function: str) -> dict[str, str]:
        """The kind of each parameter that is one of the library's handles."""
        parameters = self._header.functions[function].parameters
        return {member.name: kind for member in parameters if (kind := self._kind(member.type))}

    def _handles_behind(self, function: str) -> dict[str, str]:
        """The kind of each parameter that points to a handle, and so may set it."""
        targets = ((m.name, _target(m.type)) for m in self._header.functions[function].parameters)
        return {name: kind for name, t in targets if t and (kind := self._kind(t))}

    def _kind(self, ctype: CType) -> str | None:
        """A handle's kind, which its `const` form shares, or None for any other type."""
        chain = self._header.typedef_chain(ctype)
        if any(bound and bound.is_cudas for bound in map(bound_types.find, chain)):
            return None
        match self._header.resolve(ctype):
            case Pointer(Named(tag)) if chain and " " in tag and tag not in self._header.types:
                return tag
            case Pointer(Named("void")) | Named("int") if chain and "handle" in chain[-1].lower():
                return chain[-1]
            case Pointer(Named("void")) if chain and chain[-1] in self._created:
                return chain[-1]
        return None


def _words(function: str) -> set[str]:
    return {word.lower() for word in _WORD.findall(function)}


def _target(ctype: CType) -> CType | None:
    """What a pointer that is not `const` points to."""
    return ctype.target if isinstance(ctype, Pointer) and not is_const(ctype.target) else None
