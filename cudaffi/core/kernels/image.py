"""Compiled code, what is known about it, and its modules."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property, partial
from typing import NamedTuple

from ... import driver as cu
from ..._engine.values.kernel_values import Parameter
from ..._system.c import ffi
from ..bare import functions
from ..context import Context
from ..memory.cache import allocating
from ..ordering.history import END_OF_MEMORY, History
from ..resource import Resource
from ..shared import READ, STORES_TILES, WRITE, Use
from . import mangled
from .cxx_type import CxxType, Reference
from .layouts import Layouts, innermost, laid_out, restore
from .traits import ANYWHERE, Traits

# For each kernel its parameters, or None where they could not be read.
Signatures = dict[str, tuple[Parameter, ...] | None]
# The arguments of `Image`, which are what pickles and the cache store.
Parts = tuple[
    bytes,
    str,
    dict[str, str],
    Signatures | None,
    dict[str, str],
    dict[str, int],
    str,
    dict[str, Traits],
    Layouts,
]


class Provenance(NamedTuple):
    """What a module knows of its image, which it must not keep alive."""

    code: bytes
    sources: dict[str, str]
    variables: dict[str, int]


class Module(Resource[cu.CUmodule]):
    """A loaded module. Once any of its variables is an array, all its kernels count as using it."""

    __slots__ = ("provenance", "variables")

    def __init__(self, context: Context, handle: cu.CUmodule, provenance: Provenance) -> None:
        super().__init__(context, handle, cu.cuModuleUnload, stalls=True)
        self.provenance = provenance
        self.variables = Use(history=History(context), start=0, end=END_OF_MEMORY, mode=0)

    def expose_variable(self, is_written: bool) -> History:
        """Marks the variables as used by the program, and returns the history that they share."""
        use, mode = self.variables, WRITE if is_written else READ
        if use.mode < mode:
            use.mode = mode
            # The launches so far were not noted, so any stream's work may be one of them.
            for timeline in self.context.timelines():
                if timeline.last_used > timeline.finished:
                    use.history.note(timeline, timeline.last_used, use.start, use.end, mode)
        return use.history


class Image:
    """Compiled code, and its module in each context. An `ObjectCode` and its kernels share it.

    `names` gives the symbol of each name expression, and `variables` the size of each variable.
    `spellings` gives, for a symbol, a mangled name that holds its type: the symbol itself, or an
    instance of a template whose first argument is that type, or a reference to it.
    `traits` has what each kernel is known to do, such as use dynamic shared memory.
    `layouts` has the structs that kernels take, and all types of a kernel that has no spelling.
    """

    def __init__(
        self,
        code: bytes,
        kind: str,
        names: dict[str, str],
        signatures: Signatures | None,
        spellings: dict[str, str] | None = None,
        variables: dict[str, int] | None = None,
        log: str = "",
        traits: dict[str, Traits] | None = None,
        layouts: Layouts | None = None,
    ) -> None:
        self.code = code
        self.kind = kind
        self.names = names
        self.signatures = signatures
        self.spellings = spellings or {}
        self.variables = variables or {}
        self.log = log
        # Older pickles have no traits, so their kernels may store through any tensor map.
        unknown: Traits = ((STORES_TILES, ANYWHERE),)
        self.traits = dict.fromkeys(signatures or (), unknown) if traits is None else traits
        self.layouts = layouts or {}
        # The texts that this process compiled it from, by their names. They are not stored.
        self.sources: dict[str, str] = {}
        self._modules: dict[Context, Module] = {}
        self._lock = threading.RLock()

    def parts(self) -> Parts:
        known = self.names, self.signatures, self.spellings, self.variables
        return self.code, self.kind, *known, self.log, self.traits, self.layouts

    @cached_property
    def types(self) -> Mapping[str, tuple[CxxType, ...]]:
        """The known parameter types of kernels, by symbol; always as many as in `signatures`."""
        return _Types(self.signatures or {}, self.spellings, self.layouts)

    def type_of(self, symbol: str) -> CxxType | None:
        """A variable's type, or a kernel's as a function, if the compiler was asked for it."""
        declared = _spelled_type(symbol, self.spellings)
        (stored,) = self.layouts.get(symbol, [None]) if symbol in self.variables else [None]
        return declared and laid_out(declared, restore(stored) if stored else None)

    def symbol(self, name: str) -> str:
        """A kernel's symbol. If the code does not list its kernels, the driver checks the name."""
        if self.signatures is None:
            return self.names.get(name, name)
        return self.find("kernel", name, self.signatures)

    def find(self, what: str, name: str, symbols: Mapping[str, object]) -> str:
        """The one of `symbols` that a user means. Namespaces and arguments may be left out."""
        if (symbol := self.names.get(name, name)) in symbols:
            return symbol
        labels, wanted = self.labels(symbols), _squeezed(name)
        forms = {symbol: (_squeezed(labels[symbol]), *_forms(symbol)) for symbol in symbols}
        found = [symbol for symbol in symbols if wanted in forms[symbol]] or [
            symbol
            for symbol in symbols
            if any(f"::{form}".endswith(f"::{wanted}") for form in forms[symbol][:3])
        ]
        if len(found) == 1:
            return found[0]
        if found:
            choices = ", ".join(sorted(repr(labels[symbol]) for symbol in found))
            raise ValueError(f"the {what} {name!r} is ambiguous; name one of {choices}")
        expression = name if "<" in name else f"{name}<float>"
        cure = f" A template needs its instance named, as in compile(names=[{expression!r}])."
        known = ", ".join(sorted(labels.values())) or "none"
        raise ValueError(
            f"there is no {what} {name!r}; the code has {known}.{cure * (what == 'kernel')}"
        )

    def labels(self, symbols: Iterable[str]) -> dict[str, str]:
        """For each symbol, the simplest full name by which `find` finds it."""
        given = {symbol: name for name, symbol in reversed(self.names.items())}
        parsed = {symbol: mangled.parse(symbol) for symbol in symbols}
        labels = {symbol: known.name if known else symbol for symbol, known in parsed.items()}
        for symbol in _namesakes(labels):
            if (known := parsed[symbol]) and known.parameters is not None:
                labels[symbol] = _with_parameters(known)
        labels |= {symbol: symbol for symbol in _namesakes(labels)}
        return {symbol: given.get(symbol, label) for symbol, label in labels.items()}

    def member_for(self, number: str) -> Image:
        """Its code for an architecture. Only a bundle has more than one."""
        return self

    def module(self, context: Context) -> Module:
        if self.kind == "ltoir":
            raise ValueError("LTO-IR cannot be loaded; link it first, with cudaffi.Linker")
        with self._lock, context.current():
            if context not in self._modules:
                load = partial(_load, *self._loadable(context))
                module = allocating(context, len(self.code), load)
                provenance = Provenance(self.code, self.sources, self.variables)
                self._modules[context] = Module(context, module, provenance)
            return self._modules[context]

    def _loadable(self, context: Context) -> tuple[bytes, str]:
        """What the driver is given, and its kind."""
        return self.code, self.kind


class _Types(Mapping[str, tuple[CxxType, ...]]):
    """The parameter types by symbol, read on demand since code may have thousands of kernels."""

    def __init__(self, signatures: Signatures, spellings: dict[str, str], layouts: Layouts) -> None:
        self._signatures, self._spellings, self._layouts = signatures, spellings, layouts

    def __getitem__(self, symbol: str) -> tuple[CxxType, ...]:
        sizes = self._signatures[symbol]
        if isinstance(function := _spelled_type(symbol, self._spellings), mangled.FunctionType):
            types: tuple[CxxType, ...] | None = function.parameters
        else:
            own = mangled.parse(symbol) if symbol in self._spellings else None
            types = own.parameters if own else None
        stored = self._layouts.get(symbol)
        if sizes is None or types is None or len(types) != len(sizes):
            if stored is None:
                raise KeyError(symbol)
            return tuple(restore(each) for each in stored if each)
        return tuple(
            laid_out(declared, innermost(restore(each)) if each else None)
            for declared, each in zip(types, stored or [None] * len(types), strict=True)
        )

    def __iter__(self) -> Iterator[str]:
        return (symbol for symbol in self._signatures if symbol in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)


def _load(code: bytes, kind: str) -> cu.CUmodule:
    module = ffi.new("uint64_t *")
    if kind == "cubin" and not functions.cuModuleLoadData(module, code):
        return cu.CUmodule(module[0])
    # With options, even none, a failure carries the JIT's log, and the call takes longer.
    return cu.cuModuleLoadDataEx(code, [], [])


def _spelled_type(symbol: str, spellings: dict[str, str]) -> CxxType | None:
    spelling = spellings.get(symbol, symbol)
    instance = None if spelling == symbol else mangled.parse(spelling)
    if instance is None or not instance.template_arguments:
        return None
    spelled = instance.template_arguments[0]
    return spelled.target if isinstance(spelled, Reference) else spelled


def _forms(symbol: str) -> tuple[str, ...]:
    known = mangled.parse(symbol)
    if known is None:
        return symbol, symbol
    return tuple(map(_squeezed, (known.plain, known.name, _with_parameters(known))))


def _with_parameters(known: mangled.Symbol) -> str:
    return f"{known.name}({', '.join(map(str, known.parameters or ()))})"


def _squeezed(name: str) -> str:
    return "".join(name.split()).removeprefix("&").removeprefix("::")


def _namesakes(labels: dict[str, str]) -> list[str]:
    counts = Counter(labels.values())
    return [symbol for symbol, label in labels.items() if counts[label] > 1]
