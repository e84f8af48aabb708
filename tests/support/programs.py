"""Random programs that are right by docs/streams.md, and order nothing that it promises to.

Each array has a `last` stream. Before an operation on another, the program joins the two by hand
unless CUDA or one of the five rules already orders them. The simulated driver then reports what
nothing ordered.
"""

import gc
import random
import warnings
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

import cudaffi
from cudaffi import driver as cu
from support.packages import NBYTES, join

DEFAULT, PER_THREAD = 0, 2
# For `last`: later work on any stream comes after what was done so far.
READY = None
ONE = {"grid": 1, "block": 1}


@dataclass(eq=False)
class Memory:
    """`ours` and `theirs` are the program's references to it. Their `home` allocated it."""

    ours: object = None
    theirs: object = None
    last: int | None = READY
    home: int | None = None
    # Whether the use on `last` counts as a package's own.
    is_theirs_last: bool = False


class Program:
    def __init__(self, sim, seed, kernel, packages, their_stream):
        self.sim, self.random, self.kernel, self.packages = (
            sim,
            random.Random(seed),
            kernel,
            packages,
        )
        self.dev = cudaffi.Device(0)
        self.pool = self.dev.create_pool()
        own = [self.dev.create_stream(nonblocking=kind) for kind in (False, True, True)]
        self.theirs = [their_stream(kind) for kind in (False, True, True)]
        self.streams = {int(stream.handle): stream for stream in own}
        self.streams |= {handle: cu.CUstream(handle) for handle in (*self.theirs, PER_THREAD)}
        self.streams[DEFAULT] = DEFAULT
        self.blocking = {int(own[0].handle), self.theirs[0], PER_THREAD}
        self.memory, self.executables, self.step = [], [], None

    def run(self, steps):
        """Gives the faults of the first step that had any."""
        operations = [name for name in vars(Program) if name.startswith("do_")]
        try:
            for _ in range(steps):
                self.step = self.random.choice(operations)
                getattr(self, self.step)()
                if faults := self.sim.take_faults():
                    return [f"{fault}, in {self.step}" for fault in faults]
            while self.memory:
                self.do_drop()
            gc.collect(0)
            self.dev.synchronize()
            return self.sim.take_faults()
        finally:
            for executable in self.executables:
                cu.cuGraphExecDestroy(executable)

    # What a user has to do

    def prepare(self, memory, stream, is_promised=False):
        last = memory.last
        is_ordered = (
            last in (READY, stream)
            or (last == DEFAULT and stream in self.blocking)
            or (stream == DEFAULT and last in self.blocking)
        )
        if not (is_ordered or is_promised):
            join(last, stream)

    def operate(self, memory):
        """One of its package's own operators, on the current stream."""
        current = memory.theirs.package.current
        self.prepare(memory, current)
        memory.theirs.touch()
        memory.last, memory.is_theirs_last = current, True

    @contextmanager
    def without_blocking(self):
        before = self.sim.own_waits
        yield
        assert self.sim.own_waits == before, f"the host waited in {self.step}"

    def pick(self, kind):
        return self.random.choice(
            [each for each in self.memory if getattr(each, kind) is not None] or [None]
        )

    def any_stream(self):
        """A handle, and what is passed as `stream=`."""
        if self.random.random() < 0.4:
            return DEFAULT, None
        return self.random.choice(list(self.streams.items()))

    def written(self, memory, handle, stream):
        is_private = memory.theirs is None and memory.home is None
        memory.last = READY if stream is None and is_private else handle
        memory.is_theirs_last = False

    # The steps

    def do_allocate(self):
        (handle, stream), kind = self.any_stream(), self.random.randrange(5)
        memory = Memory()
        if kind == 0:
            memory.ours = self.dev.to_device(np.zeros(NBYTES, "u1"), stream=stream)
        else:
            with self.without_blocking():
                if kind == 1:
                    memory.ours = self.dev.zeros(NBYTES, "u1", stream=stream)
                else:
                    buffer = [
                        lambda: self.pool.allocate(NBYTES, stream=stream),
                        lambda: self.dev.allocate_growable(NBYTES, limit=NBYTES),
                        lambda: self.dev.allocate(NBYTES, "pinned"),
                    ][kind - 2]()
                    buffer.fill(0, stream=stream)
                    memory.ours = cudaffi.DeviceArray(buffer, NBYTES, "u1")
        self.written(memory, handle, stream)
        self.memory.append(memory)

    def do_allocate_theirs(self):
        package = self.random.choice(self.packages)
        array = package.empty(
            self.random.choice([NBYTES, 16 << 20]) if package.__name__ == "torch" else NBYTES
        )
        self.memory.append(Memory(None, array, package.current, package.current, True))

    def do_change_their_stream(self):
        self.random.choice(self.packages).use(self.random.choice([DEFAULT, *self.theirs]))

    def do_their_operator(self):
        if memory := self.pick("theirs"):
            self.operate(memory)

    def do_write(self):
        if not (memory := self.pick("ours")):
            return
        (handle, stream), kind, source = (
            self.any_stream(),
            self.random.randrange(3),
            self.pick("ours"),
        )
        self.prepare(memory, handle)
        if kind == 0:
            memory.ours.copy_from(np.zeros(NBYTES, "u1"), stream=stream)
        elif kind == 1 or source is memory:
            with self.without_blocking():
                memory.ours.buffer.fill(1, stream=stream)
        else:
            self.prepare(source, handle)
            with self.without_blocking():
                memory.ours.copy_from(source.ours, stream=stream)
            source.last, source.is_theirs_last = handle, False
        self.written(memory, handle, stream)
        if memory.theirs and stream is None:
            memory.theirs.touch()
            memory.last, memory.is_theirs_last = memory.theirs.package.current, True

    def do_write_a_view(self):
        if not (memory := self.pick("ours")):
            return
        (handle, stream), kind, array = self.any_stream(), self.random.randrange(5), memory.ours
        self.prepare(memory, handle)
        with self.without_blocking():
            if kind == 0:
                array[::2].fill(3, stream=stream)
            elif kind == 1:
                array[1:].copy_from(array[:-1], stream=stream)
            elif kind == 2:
                array.reshape(8, 8).T.copy_from(array.reshape(8, 8), stream=stream)
            else:
                view = array if kind == 3 else array[::-1]
                view.copy_from(self.dev.pinned(NBYTES, "u1"), stream=stream, wait=False)
        self.written(memory, handle, stream)

    def do_copy(self):
        if source := self.pick("ours"):
            handle, stream = self.any_stream()
            self.prepare(source, handle)
            with self.without_blocking():
                self.memory.append(Memory(source.ours[::-1].copy(stream=stream)))
            source.last, source.is_theirs_last = handle, False
            self.written(self.memory[-1], handle, stream)

    def do_use_a_temporary(self):
        """Its memory comes from the cache, and may have been used anywhere."""
        stream = self.any_stream()[1]
        with self.without_blocking():
            array = self.dev.empty(NBYTES, "u1", stream=self.random.choice([stream, None]))
            self.kernel(array[8:], None, None, **ONE, stream=stream)

    def do_read_without_waiting(self):
        if memory := self.pick("ours"):
            handle, stream = self.any_stream()
            self.prepare(memory, handle, is_promised=stream is None and memory.theirs is None)
            view = memory.ours[:: self.random.choice([1, -1])]
            with self.without_blocking():
                view.to_host(out=self.dev.pinned(NBYTES, "u1"), stream=stream, wait=False)
            memory.last, memory.is_theirs_last = handle, False

    def do_read(self):
        if memory := self.pick("ours"):
            handle, stream = self.any_stream()
            self.prepare(memory, handle, is_promised=stream is None)
            memory.ours[:: self.random.choice([1, 1, 2])].to_host(stream=stream)
            memory.last = READY

    def choose_arguments(self):
        chosen = self.random.sample(self.memory, min(len(self.memory), self.random.randint(1, 3)))
        return [
            (
                memory,
                memory.theirs
                if memory.ours is None or (memory.theirs and self.random.random() < 0.5)
                else memory.ours,
            )
            for memory in chosen
        ]

    def launch(self, arguments, stream):
        values = [value for _, value in arguments]
        self.kernel(*values, *[None] * (3 - len(values)), **ONE, stream=stream)

    def around_launch(self, arguments, launch):
        """Whatever takes `stream=` and uses these arguments."""
        handle, stream = self.any_stream()
        for memory, value in arguments:
            self.prepare(memory, handle if value is memory.ours else value.package.current)
        with self.without_blocking():
            launch(stream)
        for memory, value in arguments:
            follows = stream is None and value is not memory.ours
            memory.last = value.package.current if follows else handle
            is_exported = memory.home is None and value is not memory.ours
            memory.is_theirs_last = follows or is_exported

    def do_launch(self):
        arguments = self.choose_arguments()
        self.around_launch(arguments, lambda stream: self.launch(arguments, stream))

    do_launch_again = do_launch_once_more = do_launch

    def do_export(self):
        memory, package = self.pick("ours"), self.random.choice(self.packages)
        if not memory or memory.home is not None:
            return
        if memory.is_theirs_last:
            self.prepare(memory, package.current, is_promised=memory.last == package.current)
        with self.without_blocking():
            array = package.from_dlpack(memory.ours)
        array.touch()
        memory.theirs, memory.last, memory.is_theirs_last = array, package.current, True

    def do_import(self):
        memory = self.pick("theirs")
        if memory and memory.ours is None:
            handle, stream = self.any_stream()
            self.prepare(memory, memory.theirs.package.current)
            with self.without_blocking():
                memory.ours = cudaffi.asarray(memory.theirs, stream=stream)
                self.launch([(memory, memory.ours)], stream)
            memory.last, memory.is_theirs_last = handle, False

    def do_drop(self):
        if not self.memory:
            return
        memory = self.memory.pop(self.random.randrange(len(self.memory)))
        if memory.home is not None and memory.is_theirs_last:
            self.prepare(memory, memory.home)  # The package's own rule.
        with self.without_blocking():
            del memory

    def do_let_the_gpu_work(self):
        self.sim.run_stream(self.random.choice(list(self.streams)))

    def do_synchronize_a_stream(self):
        stream = self.random.choice(list(self.streams.values()))
        if isinstance(stream, cudaffi.Stream):
            stream.synchronize()
        else:
            self.dev.memory_info()

    def disturb_capture(self):
        """What programs do by the way, on the capturing thread."""
        self.dev.empty(NBYTES, "u1")
        self.dev.create_event()
        self.dev.memory_info()
        gc.collect(0)

    def do_capture(self):
        """Of temporaries, which only the graph keeps."""
        graph, package = cudaffi.Graph(self.dev), self.random.choice(self.packages)
        ours = Memory(self.dev.zeros(NBYTES, "u1"))
        theirs = Memory(None, package.empty(), package.current, package.current, True)
        with graph.capture() as stream:
            for _ in range(2):
                self.launch([(ours, ours.ours), (theirs, theirs.theirs)], stream)
                self.disturb_capture()
        for _ in range(2):
            self.around_launch(
                [(ours, ours.ours), (theirs, theirs.theirs)],
                lambda stream: graph.launch(stream=stream),
            )
        if theirs.is_theirs_last:
            self.prepare(theirs, theirs.home)

    def do_add_nodes(self):
        """Each update drops temporaries that queued launches still use."""
        graph, launcher = cudaffi.Graph(self.dev), self.kernel.configure(threads=1)
        stream = self.any_stream()[1]

        def temporary():
            return self.dev.zeros(NBYTES, "u1")[:: self.random.choice([1, 1, -1])]

        def arguments():
            theirs = self.random.choice(self.packages).empty() if stream is not None else None
            return temporary(), theirs, None

        nodes = {graph.add(launcher, *arguments()): arguments}
        child = cudaffi.Graph(self.dev)
        child.add(temporary().fill, 1)
        graph.add(child)
        nodes[graph.add(temporary().copy_from, temporary())] = lambda: (temporary(),)
        del child
        with self.without_blocking():
            for _ in range(3):
                graph.launch(stream=stream)
                node = self.random.choice(list(nodes))
                node.update(*nodes[node]())
                self.do_use_a_temporary()

    def do_their_capture(self):
        package, stream = self.random.choice(self.packages), self.random.choice(self.theirs)
        ours, exported = self.dev.zeros(NBYTES, "u1"), self.dev.zeros(NBYTES, "u1")
        with package.stream(stream):
            theirs = package.empty()
        with package.graph(stream) as outcome, warnings.catch_warnings():
            warnings.simplefilter("error")
            for _ in range(2):
                self.kernel(theirs, ours, None, **ONE)
                self.disturb_capture()
            package.from_dlpack(exported).touch()
        self.executables.append(outcome[0])
        cu.cuGraphLaunch(outcome[0], stream)
        if self.random.random() < 0.5:
            ours.to_host()
        del ours, exported
        self.dev.memory_info()
        cu.cuGraphLaunch(outcome[0], stream)
