"""A kernel as a PyTorch operator, whose schema comes from the kernel's C++ types."""

from __future__ import annotations

import re
import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch

from .array_types import WholeArray
from .cxx_type import CxxType, Named, Pointer, Reference
from .layouts import Enum, subject_of
from .source import KernelSource

_NAMESPACE = "cudaffi"
_DIMENSIONS = ("grid", "block", "threads", "cluster")
_OPTIONS = ", ".join(
    [
        *(f"SymInt[]? {name}=None" for name in _DIMENSIONS),
        "SymInt? shared=None, bool cooperative=False, bool dependent=False, int? priority=None",
    ]
)

_lock = threading.Lock()
_library = torch.library.Library(_NAMESPACE, "FRAGMENT")
_sources: dict[str, KernelSource] = {}


def operator_for(kernel: Callable[..., None], source: KernelSource) -> Callable[..., None]:
    """A function that calls the kernel's operator, which is registered on first use.

    Its attribute `overload` is the registered operator, which takes each dimension as a list.
    """
    plain = re.sub(r"\W+", "_", source.name, flags=re.ASCII).strip("_")
    name = f"{plain}_{source.digest()[:16]}"
    with _lock:
        # The same code with variables of its own is another operator.
        while _sources.get(name, source) is not source and source.sample().image.variables:
            name += "_again"
        if name not in _sources:
            _library.define(f"{name}({''.join(_parameters(source))}*, {_OPTIONS}) -> ()")
            _library.impl(name, kernel, "CompositeExplicitAutograd")
            _library.impl(name, lambda *_arguments, **_options: None, "Meta")
            _sources[name] = source
    overload = getattr(getattr(torch.ops, _NAMESPACE), name).default

    def operator(*arguments: Any, **options: Any) -> None:
        if torch.is_grad_enabled():
            _refuse_gradients(plain, arguments)
        for key in _DIMENSIONS:
            if key in options and not isinstance(options[key], (tuple, list, type(None))):
                options[key] = (options[key],)
        overload(*arguments, **options)

    operator.overload = overload  # type: ignore[attr-defined]
    return operator


def _refuse_gradients(name: str, arguments: Sequence[Any]) -> None:
    for argument in arguments:
        if isinstance(argument, torch.Tensor):
            if argument.requires_grad:
                raise ValueError(
                    f"{name} is given a tensor that requires grad, but has no gradient; call it "
                    "inside a torch.autograd.Function or torch.no_grad(), or pass tensor.detach()"
                )
        elif isinstance(argument, (tuple, list)):
            _refuse_gradients(name, argument)


def _parameters(source: KernelSource) -> list[str]:
    sample = source.sample()
    if (types := sample.image.types.get(sample.symbol)) is None:
        raise TypeError(
            f"the C++ types of {source.name} are not known, so neither is what it writes; compile "
            "it with Program, or wrap it in torch.library.custom_op"
        )
    listed = []
    for position, declared in enumerate(types, 1):
        if (kind := _schema_type(declared, f"a{position}")) is None:
            raise TypeError(
                f"argument {position} of {source.name} is `{declared}`, which no operator can "
                "take; give its members a parameter each, or use torch.library.custom_op"
            )
        listed.append(f"{kind} argument{position}, ")
    return listed


def _schema_type(declared: CxxType, alias: str) -> str | None:
    if (element := _element_of(declared)) is not None:
        item = _element_of(element)
        written = "" if (item or element).const else f"({alias}!)"
        return f"Tensor{written}{'[]' if item else '?'}"
    if (numbers := declared.numbers) is None:
        # What has a name but no layout is an enum.
        return "SymInt" if type(declared) in (Named, Enum) else None
    if numbers.length > 1:
        return "SymInt[]" if "int" in numbers.dtype else "float[]"
    return "SymInt" if "int" in numbers.dtype else "Scalar"


def _element_of(declared: CxxType) -> CxxType | None:
    """The element type of a parameter that takes an array, or else None."""
    if isinstance(declared, WholeArray):
        return declared.element
    return subject_of(declared) if isinstance(declared, Pointer | Reference) else None
