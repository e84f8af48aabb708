"""Random programs that choose streams, views and captures freely, and never wait for their data.

NumPy does each step too, one after another. The simulated driver reports any two uses of memory
that nothing ordered. As a script, it prints the waits between streams that some programs queue.
"""

import gc
import os
import random
import sys
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial

import numpy as np

import cudaffi
from cudaffi import driver as cu
from support import packages
from support.packages import NBYTES
from support.simulator import ReleaseThread, Simulator, make_mix

STEPS = 250
MAX_ARRAYS = 6
DEFAULT, PER_THREAD = 0, 2
ONE = {"threads": 1}


@dataclass(eq=False)
class Memory:
    """One allocation: cudaffi's array of it, another package's, and the values expected."""

    expected: np.ndarray
    ours: object = None
    theirs: object = None
    # Only one other package may use it, since cudaffi does not order two packages' work.
    package: object = None


@dataclass
class Operation:
    """`effect` does in NumPy what `function(*arguments, **options, stream=...)` does."""

    effect: object
    function: object
    arguments: tuple
    options: dict

    def queue(self, stream):
        self.function(*self.arguments, **self.options, stream=stream)


def mix_in_numpy(out, source):
    for i in range(len(out)):
        out[i] = (3 * int(out[i]) + int(source[i]) + 1) % 256


def copy_in_numpy(out, source):
    out[...] = source.copy()


class Program:
    def __init__(self, sim, seed, other_packages):
        self.sim, self.random, self.packages = sim, random.Random(seed), other_packages
        self.dev, self.mix = cudaffi.Device(0), make_mix()
        self.pool, self.launcher = self.dev.create_pool(), self.mix.kernel.configure(threads=1)
        self.own = [self.dev.create_stream(nonblocking=kind) for kind in (False, True, True)]
        self.theirs = [int(cu.cuStreamCreate(flags)) for flags in (0, 1, 1)]
        self.streams = [*self.own, *map(cu.CUstream, self.theirs), PER_THREAD, DEFAULT]
        self.memory, self.graphs, self.executables, self.step = [], [], [], None
        for package in self.packages:
            package.use(self.random.choice([DEFAULT, *self.theirs]))

    def run(self):
        """Gives the faults of the first step that had any."""
        steps = [name for name in vars(Program) if name.startswith("do_")]
        try:
            for _ in range(STEPS):
                self.step = self.random.choice(steps) if self.pick("ours") else "do_allocate"
                getattr(self, self.step)()
                if faults := self.sim.take_faults():
                    return [f"{fault}, in {self.step}" for fault in faults]
            for memory in self.memory:
                self.check(memory.ours if memory.theirs is None else memory.theirs, memory.expected)
            return self.sim.take_faults()
        finally:
            self.dev.synchronize()
            for executable in self.executables:
                cu.cuGraphExecDestroy(executable)
            for package in self.packages:
                package.use(DEFAULT)
            for stream in self.theirs:
                cu.cuStreamDestroy(stream)

    # Choices

    def pick(self, kind=None, among=None):
        fitting = [m for m in among or self.memory if kind is None or getattr(m, kind) is not None]
        return self.random.choice(fitting or [None])

    def any_stream(self):
        return self.random.choice([*self.streams, None, None, None])

    def any_slice(self, length, steps=(1, 1, -1, 2)):
        step = self.random.choice([each for each in steps if abs(each) * length <= NBYTES])
        start = self.random.randrange(NBYTES - abs(step) * length + 1)
        return lambda array: array[start : start + abs(step) * length][::step]

    def any_operation(self, among=None, is_node=False):
        """A random launch, fill or copy that only queues work."""
        length, byte = self.random.choice([1, 8, 32, NBYTES]), self.random.randrange(256)
        target, source = self.pick("ours", among), self.pick("ours", among)
        kind = self.random.randrange(6 if target else 2)
        if kind < 2:
            (out, expected), (given, known) = (self.any_pointer(length, among) for _ in range(2))
            effect = partial(mix_in_numpy, expected, known)
            kernel, arguments = self.random.choice(
                [
                    (self.launcher, (out, given, length)),
                    (self.mix.of_struct, (dict(out=out, source=given, count=length),)),
                    (self.mix.of_table, ([out, given], length)),
                ]
            )
            if kernel is self.launcher:
                return Operation(effect, kernel if is_node else self.mix, arguments, {})
            function, options = (kernel.configure(threads=1), {}) if is_node else (kernel, ONE)
            return Operation(effect, function, arguments, options)
        view = self.any_slice(length)
        out, expected = view(target.ours), view(target.expected)
        if kind == 2:
            return Operation(partial(expected.fill, byte), out.fill, (byte,), {})
        if kind == 3:
            host = self.dev.pinned(length, "u1")
            host[:], options = byte, {} if is_node else {"wait": False}
            return Operation(partial(expected.fill, byte), out.copy_from, (host,), options)
        view = self.any_slice(length)
        effect = partial(copy_in_numpy, expected, view(source.expected))
        return Operation(effect, out.copy_from, (view(source.ours),), {})

    def any_pointer(self, length, among):
        memory = self.pick(among=among)
        if memory.ours is None or (memory.theirs is not None and self.random.random() < 0.5):
            return memory.theirs, memory.expected[:length]
        view = self.any_slice(length, steps=[1])
        return view(memory.ours), view(memory.expected)

    # Checks

    @contextmanager
    def without_blocking(self):
        before = self.sim.own_waits
        yield
        assert self.sim.own_waits == before, f"the host waited in {self.step}"

    def check(self, array, expected):
        found = cudaffi.asarray(array).to_host(stream=self.any_stream())
        assert found.tolist() == expected.tolist(), f"wrong numbers in {self.step}"

    # The steps

    def add(self, memory):
        self.memory.append(memory)
        if len(self.memory) > MAX_ARRAYS:
            with self.without_blocking():
                del self.memory[self.random.randrange(MAX_ARRAYS)]

    def do_allocate(self):
        stream, kind = self.any_stream(), self.random.randrange(5)
        with self.without_blocking() if kind else nullcontext():
            made = [
                lambda: self.dev.to_device(np.zeros(NBYTES, "u1"), stream=stream),
                lambda: self.dev.zeros(NBYTES, "u1", stream=stream),
                lambda: self.pool.allocate(NBYTES, stream=stream),
                lambda: self.dev.allocate_growable(NBYTES, limit=NBYTES),
                lambda: self.dev.allocate(NBYTES, "pinned"),
            ][kind]()
            if kind > 1:
                made.fill(0, stream=self.any_stream())
                made = cudaffi.DeviceArray(made, NBYTES, "u1")
        self.add(Memory(np.zeros(NBYTES, "u1"), made))

    def do_allocate_theirs(self):
        package = self.random.choice(self.packages)
        sizes = [NBYTES, 16 << 20] if package.__name__ == "torch" else [NBYTES]
        array = package.empty(self.random.choice(sizes))
        array.fill(0)
        self.add(Memory(np.zeros(NBYTES, "u1"), None, array, package))

    def do_copy(self):
        source = self.pick("ours")
        with self.without_blocking():
            copy = source.ours[::-1].copy(stream=self.any_stream())
        self.add(Memory(source.expected[::-1].copy(), copy))

    def do_queue(self):
        for _ in range(3):
            operation = self.any_operation()
            # The host waits for the upload of a table.
            has_table = operation.function is self.mix.of_table
            with nullcontext() if has_table else self.without_blocking():
                operation.queue(self.any_stream())
            operation.effect()

    do_queue_again = do_queue_once_more = do_queue

    def do_use_a_temporary(self):
        """The temporary's cached block may have been used on any stream, for any size."""
        memory = self.pick("ours")
        with self.without_blocking():
            size = NBYTES * self.random.choice([1, 1, 9, 20])
            temporary = self.dev.empty(size, "u1", stream=self.any_stream())[:NBYTES]
            temporary.copy_from(memory.ours, stream=self.any_stream())
            self.mix(memory.ours, temporary, stream=self.any_stream())
        mix_in_numpy(memory.expected, memory.expected.copy())

    def do_pass_a_block_on(self):
        """Nothing but the block's own history orders the fills of its successive arrays."""
        stream = self.any_stream()
        with self.without_blocking():
            for user in (stream, self.any_stream()):
                size = NBYTES * self.random.choice([1, 1, 9, 20])
                self.dev.empty(size, "u1", stream=stream).fill(0, stream=user)

    def do_call_a_binding(self):
        memory, view, byte = self.pick("ours"), self.any_slice(8, [1]), self.random.randrange(256)
        if self.random.random() < 0.1 and memory.package is None:
            cu.cuMemsetD8Async(view(memory.ours).handle, byte, 8, DEFAULT)
            memory.package = False
        else:
            with self.without_blocking():
                cu.cuMemsetD8Async(view(memory.ours), byte, 8, self.any_stream())
        view(memory.expected).fill(byte)

    def do_upload(self):
        memory, view = self.pick("ours"), self.any_slice(16)
        view(memory.expected)[:] = list(self.random.randbytes(16))
        view(memory.ours).copy_from(view(memory.expected).copy(), stream=self.any_stream())

    def do_read(self):
        memory, view = self.pick("ours"), self.any_slice(self.random.choice([1, 32, NBYTES]))
        self.check(view(memory.ours), view(memory.expected))

    def do_pass_through_the_host(self):
        source, target, host = self.pick("ours"), self.pick("ours"), self.dev.pinned(NBYTES, "u1")
        with self.without_blocking():
            source.ours.to_host(out=host, stream=self.any_stream(), wait=False)
            target.ours.copy_from(host, stream=self.any_stream(), wait=False)
        copy_in_numpy(target.expected, source.expected)

    def do_use_a_host_view(self):
        memory = self.pick("ours")
        if memory.ours.buffer.kind == "pinned":
            view = np.asarray(memory.ours.buffer.host_view())
            self.sim.use_on_host(view, is_written=True)
            assert view.tolist() == memory.expected.tolist()
            view[3] = memory.expected[3] = 7

    def do_change_their_stream(self):
        package, stream = self.random.choice(self.packages), self.random.choice([0, *self.theirs])
        package.switch(stream)

    def do_their_operator(self):
        if memory := self.pick("theirs"):
            memory.theirs.touch()
            memory.expected[0] = 0

    do_their_operator_again = do_their_operator

    def do_export(self):
        memory = self.pick("ours")
        if memory.theirs is None and memory.package is not False:
            memory.package = memory.package or self.random.choice(self.packages)
            with self.without_blocking():
                memory.theirs = memory.package.from_dlpack(memory.ours)

    def do_import(self):
        memory = self.pick("theirs")
        if memory and memory.ours is None:
            with self.without_blocking():
                memory.ours = cudaffi.asarray(memory.theirs, stream=self.any_stream())

    def do_let_the_gpu_work(self):
        self.sim.run_stream(self.random.choice(self.streams))
        self.dev.create_event()

    def capture_some(self, choose_stream, among=None):
        """Captures four operations, among allocations and collections on the same thread."""
        operations = [self.any_operation(among) for _ in range(4)]
        for operation in operations:
            operation.queue(choose_stream())
            self.dev.empty(NBYTES, "u1"), self.dev.create_event(), self.dev.memory_info()
            gc.collect(0)
        return [operation.effect for operation in operations]

    def keep_graph(self, launch, effects):
        """Keeps the last three graphs, which may outlive the program's own arrays."""
        self.graphs = [*self.graphs[-2:], (launch, effects)]
        self.do_launch_a_graph()

    def do_capture(self):
        graph, side = cudaffi.Graph(self.dev), self.own[2]
        with graph.capture() as stream:
            # The two waits only fork and join the capture. They order none of the work.
            side.wait(stream)
            effects = self.capture_some(partial(self.random.choice, [stream, side, None]))
            stream.wait(side)
        self.keep_graph(lambda: graph.launch(stream=self.any_stream()), effects)

    def do_add_nodes(self):
        graph, nodes, effects = cudaffi.Graph(self.dev), [], []
        for _ in range(4):
            operation = self.any_operation(is_node=True)
            after = self.random.choice([None, [], nodes[:1], nodes[-1:]])
            nodes.append(graph.add(operation.function, *operation.arguments, after=after))
            effects.append(operation.effect)
            if operation.function is self.launcher and self.random.random() < 0.5:
                self.keep_graph(lambda: graph.launch(stream=self.any_stream()), effects)
                (out, expected), (given, known) = (self.any_pointer(8, None) for _ in range(2))
                nodes[-1].update(out, given, 8)
                effects[-1] = partial(mix_in_numpy, expected, known)
        self.keep_graph(lambda: graph.launch(stream=self.any_stream()), effects)

    def do_their_capture(self):
        package = self.random.choice(self.packages)
        among = [each for each in self.memory if each.package in (None, package)]
        idle = set(self.theirs) - {each.current for each in self.packages} - {self.theirs[0]}
        if not (among and idle):
            return
        # Without stream=, work would go to whichever package's stream is not the default one.
        is_alone = not any(each.current for each in self.packages if each is not package)
        with package.graph(stream := min(idle)) as outcome:
            effects = self.capture_some(lambda: None if is_alone else stream, among)
        for memory in among:
            memory.package = package
        self.executables.append(outcome[0])
        # A package's graph does not keep the package's own arrays.
        arrays = [memory.theirs for memory in among]
        self.keep_graph(lambda: cu.cuGraphLaunch(outcome[0], package.current) or arrays, effects)

    def do_launch_a_graph(self):
        if self.graphs:
            launch, effects = self.random.choice(self.graphs)
            with self.without_blocking():
                launch()
            for effect in effects:
                effect()


def print_waits(seeds):
    sim, gate = Simulator(os.environ["CUDAFFI_DRIVER_PATH"]), ReleaseThread()
    others = packages.install("torch"), packages.install("cupy")
    cudaffi.Device(0).make_current()
    gc.disable()
    for seed in seeds:
        sim.busy = sim.checks_races = 1
        print(Program(sim, seed, others).run(), *sim.take_waits())
        sim.busy = 0
        sim.settle()
        for package in others:
            package.reset()
        sim.library.forget_ranges()
    gate.may_run.set()


if __name__ == "__main__":
    print_waits(map(int, sys.argv[1:]))
