"""Arrays that come and go, in µs each, and how costs grow with what is alive."""

import random
import timeit
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from sampling import Results, interleave, summarise
from workbench import SOURCE, Workbench

import cudaffi

KB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
SMALL_ARRAYS, SMALL_BYTES = 20_000, 400


def _random_sizes(count: int, low: int, high: int) -> list[int]:
    choices = random.Random(0)
    return [int(low * (high / low) ** choices.random()) for _ in range(count)]


# The bytes of each temporary, and how many earlier ones stay alive.
TEMPORARIES = {
    "4 kB": ([4 * KB] * 200, 0),
    "2 GiB": ([2 * GIB] * 50, 0),
    "4 kB to 128 MiB at random": (_random_sizes(500, 4 * KB, 128 * MIB), 0),
    "the same, 16 alive": (_random_sizes(500, 4 * KB, 128 * MIB), 16),
    "1 to 2 GiB at random": (_random_sizes(50, GIB, 2 * GIB), 0),
}


class Contender(NamedTuple):
    empty: Callable[[int], Any]
    launch: Callable[[Any], object]
    trim: Callable[[], object]


def measure(bench: Workbench, rounds: int) -> Results:
    contenders, results = _contenders(bench), {}

    def trim() -> None:
        bench.synchronize()
        for each in contenders.values():
            each.trim()

    def add(title: str, count: int, run: Callable[..., Any], settle: Callable[[], None]) -> None:
        runs = {name: partial(run, each) for name, each in contenders.items()}
        results[title] = {
            name: summarise([seconds * 1e6 / count for seconds in taken])
            for name, taken in interleave(runs, max(rounds // 4, 3), settle).items()
        }
        trim()

    for title, (sizes, alive) in TEMPORARIES.items():
        loop = partial(_use_temporaries, sizes, alive)
        add(f"a temporary and a launch: {title}", len(sizes), loop, bench.synchronize)
    for state, settle in ("cached", bench.synchronize), ("new", trim):
        title = f"{SMALL_ARRAYS:,} live arrays of {SMALL_BYTES} bytes, {state}"
        add(title, SMALL_ARRAYS, lambda each: _small_arrays(each.empty, SMALL_ARRAYS), settle)
    return results


def measure_growth(bench: Workbench, rounds: int) -> Results:
    """Each cost in ms, at one size and at ten times that."""
    cases = {
        "adding 200 nodes after reading `.handle`": (_add_nodes, 200),
        "`synchronize` beside 1,000 streams": (_synchronize, 1000),
        "100 new sizes beside 10,000 cached blocks": (_new_sizes, 10_000),
        "freeing 10,000 cached blocks, as at the exit": (_free_all, 10_000),
    }
    results: Results = {}
    for title, (case, size) in cases.items():
        results[title] = {}
        for column, factor in ("that many", 1), ("ten times as many", 10):
            samples = []
            for _ in range(max(rounds // 4, 3)):
                bench.device.trim()
                # Like the other timers, timeit keeps the garbage collector out.
                samples.append(timeit.timeit(case(bench, size * factor), number=1) * 1e3)
            results[title][column] = summarise(samples)
    return results


def _use_temporaries(sizes: list[int], alive: int, contender: Contender) -> None:
    empty, launch, _ = contender
    kept: list[Any] = [None] * (alive + 1)
    for turn, size in enumerate(sizes):
        place = turn % len(kept)
        kept[place] = None
        kept[place] = empty(size // 4)
        launch(kept[place])


def _small_arrays(empty: Callable[[int], Any], count: int) -> list[Any]:
    return [empty(SMALL_BYTES // 4) for _ in range(count)]


def _contenders(bench: Workbench) -> dict[str, Contender]:
    contenders = {name: _ours(module) for name, module in bench.copies.items()}
    if cupy := bench.cupy:
        raw, scale, length = cupy.RawKernel(SOURCE, "k4"), np.float32(2), np.int32(1)
        contenders["CuPy"] = Contender(
            lambda count: cupy.empty(count, np.float32),
            lambda x: raw((1,), (1,), (scale, x, x, length)),
            cupy.get_default_memory_pool().free_all_blocks,
        )
    if torch := bench.torch:
        # Its launch is that of an operator on one element, so that the size costs the GPU nothing.
        cuda = torch.device("cuda")
        one = torch.zeros(1, device=cuda)
        contenders["PyTorch"] = Contender(
            lambda count: torch.empty(count, device=cuda),
            lambda _: one.neg_(),
            torch.cuda.empty_cache,
        )
    return contenders


def _ours(module: ModuleType) -> Contender:
    device, kernel = module.Device(0), module.Program(SOURCE).compile().kernel("k4")
    return Contender(
        lambda count: device.empty(count, np.float32),
        lambda x: kernel(2.0, x, x, 1, grid=1, block=1),
        device.trim,
    )


def _add_nodes(bench: Workbench, count: int) -> Callable[[], object]:
    graph, launcher = cudaffi.Graph(bench.device), bench.kernels["k0"].configure(grid=1, block=1)
    assert graph.handle
    return lambda: [graph.add(launcher) for _ in range(count)]


def _synchronize(bench: Workbench, count: int) -> Callable[[], object]:
    streams = [bench.device.create_stream(nonblocking=True) for _ in range(count)]
    return lambda: (bench.device.synchronize(), streams)


def _new_sizes(bench: Workbench, count: int) -> Callable[[], object]:
    empty = partial(bench.device.empty, dtype=np.float32)
    _small_arrays(empty, count)
    return lambda: [empty(5000 + 500 * i) for i in range(100)]


def _free_all(bench: Workbench, count: int) -> Callable[[], object]:
    _small_arrays(partial(bench.device.empty, dtype=np.float32), count)
    return bench.device.trim
