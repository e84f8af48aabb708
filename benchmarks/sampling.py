"""Interleaved samples, so that drift in the machine falls on all contenders alike."""

import gc
import random
import statistics
import time
import timeit
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, NamedTuple, TypeVar

Name = TypeVar("Name")
# A median, and half the interquartile range.
Figure = tuple[float, float]
Results = dict[str, dict[str, Figure]]


class Statement(NamedTuple):
    """Code to time, with its global names, and what it runs within."""

    text: str
    names: dict[str, Any]
    setup: str = "pass"
    within: Callable[[], AbstractContextManager[object]] = nullcontext


def summarise(samples: list[float]) -> Figure:
    low, median, high = statistics.quantiles(samples, n=4)
    return median, (high - low) / 2


def interleave(
    contenders: dict[Name, Callable[[], object]],
    rounds: int,
    settle: Callable[[], object],
    settings: dict[Name, Callable[[], AbstractContextManager[object]]] | None = None,
) -> dict[Name, list[float]]:
    """The seconds that each took in each round. The first two rounds only warm up.

    A contender runs within its setting, which is not timed.
    """
    order, samples = list(contenders), {name: [] for name in contenders}
    shuffle = random.Random(0).shuffle
    gc.disable()
    for _ in range(rounds + 2):
        shuffle(order)
        for name in order:
            settle()
            with settings[name]() if settings else nullcontext():
                start = time.perf_counter()
                result = contenders[name]()
                samples[name].append(time.perf_counter() - start)
            del result
    gc.enable()
    return {name: taken[2:] for name, taken in samples.items()}


def time_statements(
    statements: dict[Name, Statement], repeats: int, rounds: int, settle: Callable[[], object]
) -> dict[Name, Figure]:
    """The nanoseconds that each takes. A sample is the mean of `repeats` runs."""
    loops = {
        name: partial(timeit.Timer(each.text, each.setup, globals=each.names).timeit, repeats)
        for name, each in statements.items()
    }
    settings = {name: each.within for name, each in statements.items()}
    return {
        name: summarise([seconds * 1e9 / repeats for seconds in taken])
        for name, taken in interleave(loops, rounds, settle, settings).items()
    }
