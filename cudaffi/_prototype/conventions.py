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
_SETS = {"set", "init", "attach", "bind", "preprocess"}
# These also name computations, so they count only in a function that edits a descriptor.
_UPDATES, _ADDS = {"update"}, {"apply", "append"}
_LENGTH = re.compile(
    r"(?i)^([mn]|n(um|b|nz).*|(ld|inc).?)$|len(gth)?$|size|bytes|count|rows|cols|width|height|stride"
)
_INDEX = re.compile(r"(?i)index|idx?$")


class Use(NamedTuple):
    """What a function does with its handles, which are given by their parameters' names."""

    # An expression that gives 0 if the stream is not known, and 1 for the legacy stream.
    stream: str = UNKNOWN_STREAM
    # Whether the call may use its handles' arrays, and the handle that keeps the call's own.
    queues_work: bool = False
    keeper: str | None = None
    # The handle that the call creates or destroys, about which nothing is known afterwards.
    forgets: str | None = None
    # The handle to which the call gives a stream, and the facts that are then noted for it.
    gives_stream: tuple[str, dict[str, str]] | None = None
    # The handles whose arrays the call only reads, if those were given as `const`.
    readers: tuple[str, ...] = ()
    # Whether the keeper takes the call's arrays beside all earlier ones, and not in their place.
    adds: bool = False
    # The other handles, whose arrays the keeper may use later, each with its `Access`.
    sources: tuple[tuple[str, tuple[bool, bool]], ...] = ()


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
        self._kinds_with_other_streams = {
            (self._handles(name) | self._handles_behind(name))[keeper]
            for name in header.functions
            if (keeper := self._given_other_stream(name))
        }

    def handle_types(self) -> list[str]:
        return [name for name in self._header.types if self._kind(Named(name))]

    def use(self, function: str) -> Use:
        words, handles = _words(function), self._handles(function)
        if self._is_stream_accessor(function, "set"):
            handle, stream = (each.name for each in self._header.functions[function].parameters)
            facts = {"stream": f"{stream} or 1", "has_other_stream": "0"}
            return Use(gives_stream=(handle, facts))
        if self._destroys(function):
            return Use(forgets=[*handles][-1])
        stream, keeper = self._stream(function), self._keeper(function)
        only_describes = words & {"create", "get", *_SETS} and stream == UNKNOWN_STREAM
        consts = self._const_parameters(function)
        given = self._given_other_stream(function)
        return Use(
            stream,
            # A `Create` may study its sources' arrays, as one that makes a plan does.
            queues_work=bool(handles and ("create" in words or not only_describes)),
            keeper=keeper,
            forgets=keeper if keeper in self.outputs[function] else None,
            gives_stream=(given, {"has_other_stream": "1"}) if given else None,
            readers=tuple(name for name in handles if only_describes or name in consts),
            adds=bool(keeper and words & _ADDS and not words & {"create", *_SETS}),
            sources=tuple(
                (m.name, (self._points_to_const(m.type), m.name in consts))
                for m in self._header.functions[function].parameters
                if keeper and m.name in handles.keys() - {keeper}
            ),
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
        if words & _SETS or (words & (_UPDATES | _ADDS) and self._edits_descriptor(function)):
            return next(iter(self._may_set(function)), None)
        return None

    def _edits_descriptor(self, function: str) -> bool:
        """Such as `f(const handle, state, data)`, with no stream on which it could compute."""
        consts, handles = self._const_parameters(function), list(self._handles(function))
        is_shaped_so = bool(handles) and handles[0] in consts and not consts.issuperset(handles)
        return is_shaped_so and not (
            self._takes_streams(function)
            or any(kind in self._streams for kind in self._handles(function).values())
        )

    def _given_other_stream(self, function: str) -> str | None:
        """The handle that gets a stream without a `SetStream`, so that any call may use it."""
        if self._is_stream_accessor(function, "set") or not self._takes_streams(function):
            return None
        keeper, words = self._keeper(function), _words(function)
        if "create" in words and keeper in (made := self._handles_behind(function)):
            # A kind that has accessors is asked for its stream, or has none until it is set.
            return None if made[keeper] in self._streams else keeper
        return keeper if words & {"stream", "streams"} else None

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
            is_one = len(streams) == 1 and streams == self.stream_parameters(function)
            return f"{streams[0]} or 1" if is_one else UNKNOWN_STREAM
        handles = self._handles(function).items()
        found = [
            self._streams[kind].format(name) for name, kind in handles if kind in self._streams
        ]
        if len(found) != 1:
            return UNKNOWN_STREAM
        others = [name for name, kind in handles if kind in self._kinds_with_other_streams]
        return "".join(f"0 if {name}.has_other_stream else " for name in others) + found[0]

    def _takes_streams(self, function: str) -> list[str]:
        """The parameters that give a function a stream, or a list of them."""
        lists = [
            m.name
            for m in self._header.functions[function].parameters
            if isinstance(m.type, Pointer) and self._is_stream(m.type.target)
            if m.name not in self.outputs[function] and "get" not in _words(function)
        ]
        return self.stream_parameters(function) + lists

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
