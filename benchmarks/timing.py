"""`bench` beside Nsight Compute, and a launch before, during and after a profile, in microseconds.

As a script it launches one of its kernels, for Nsight Compute to measure.
"""

import csv
import shutil
import subprocess
import sys
import timeit
from collections.abc import Callable
from typing import TYPE_CHECKING

from sampling import Figure, Results, summarise

import cudaffi

if TYPE_CHECKING:
    from workbench import Workbench

SOURCE = """
extern "C" __global__ void twice(const float4 *x, float4 *y, long long n) {
    long long i = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = make_float4(2 * x[i].x, 2 * x[i].y, 2 * x[i].z, 2 * x[i].w);
}
"""
# The first shows what each timer adds. On an H200 the others take about 1 µs, 50 µs and 5 ms.
SIZES = {"nothing": 0, "4 kB": 4 << 10, "100 MiB": 100 << 20, "10 GiB": 10 << 30}
LAUNCHES_IN_NSIGHT, LAUNCHES = 11, 250


def launcher(nbytes: int) -> Callable[[], None]:
    device, count = cudaffi.Device(0), nbytes // 16
    twice = cudaffi.Program(SOURCE).compile().kernel("twice").configure(threads=count or 1)
    x, y = device.zeros((count, 4), "f4"), device.empty((count, 4), "f4")
    return lambda: twice(x, y, count)


def measure(bench: "Workbench", rounds: int) -> Results:
    results: Results = {}
    for title, nbytes in SIZES.items():
        if 3 * nbytes > bench.device.memory_info().free:
            continue
        row = results[f"doubling {title}"] = {}
        if shutil.which("ncu"):
            row["Nsight Compute"] = _by_nsight(nbytes)
        launch = launcher(nbytes)
        row |= dict([_by_bench(launch)])
        if _has_cupti():
            with cudaffi.profile():  # It keeps CUPTI from `bench`.
                row |= dict([_by_bench(launch)])
        row["two events"] = _by_two_events(bench, launch, rounds)
    if _has_cupti():
        launch = launcher(SIZES["4 kB"])
        row = results["a launch from Python"] = {"before": _launch_cost(bench, launch, rounds)}
        with cudaffi.profile():
            row["during a profile"] = _launch_cost(bench, launch, rounds)
        row["after"] = _launch_cost(bench, launch, rounds)
    return results


def _has_cupti() -> bool:
    return cudaffi.cupti.available("cuptiSubscribe")


def _by_bench(launch: Callable[[], None]) -> tuple[str, Figure]:
    timing = cudaffi.bench(launch)
    method = "CUPTI" if timing.method.endswith("by CUPTI") else "events"
    return f"bench by {method}", (timing.seconds * 1e6, timing.spread * 1e6)


def _by_two_events(bench: "Workbench", launch: Callable[[], None], rounds: int) -> Figure:
    """The timer that a user would write."""
    start, end = bench.device.create_event(), bench.device.create_event()
    samples = []
    for _ in range(rounds):
        start.record()
        launch()
        end.record()
        samples.append(1e3 * end.milliseconds_since(start))
    return summarise(samples)


def _by_nsight(nbytes: int) -> Figure:
    options = "--clock-control none --metrics gpu__time_duration.sum --print-units base --csv"
    command = ["ncu", *options.split(), "--kernel-name", "twice", sys.executable, __file__]
    done = subprocess.run([*command, str(nbytes)], capture_output=True, text=True, check=True)
    rows = csv.DictReader(line for line in done.stdout.splitlines() if line.startswith('"'))
    return summarise([float(row["Metric Value"].replace(",", "")) / 1e3 for row in rows][1:])


def _launch_cost(bench: "Workbench", launch: Callable[[], None], rounds: int) -> Figure:
    samples = timeit.repeat(launch, bench.synchronize, number=LAUNCHES, repeat=rounds)
    return summarise([1e6 * seconds / LAUNCHES for seconds in samples])


if __name__ == "__main__":
    once = launcher(int(sys.argv[1]))
    for _ in range(LAUNCHES_IN_NSIGHT):
        once()
    cudaffi.Device(0).synchronize()
