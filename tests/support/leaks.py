"""Repeats a call, and measures what that leaves behind."""

import ctypes
import gc
import itertools
import sys

from support.system import IS_WINDOWS

MILLION = 1_000_000
# Calls through Python cost up to a hundred times as much.
FEWER = 2_000
# Only glibc has it, from 2.33 on. Elsewhere Python's own blocks and references are counted alone.
MALLINFO = None if IS_WINDOWS else getattr(ctypes.CDLL(None), "mallinfo2", None)
_BATCH = 250
# Caches and free lists move the figures by less than this.
_NOISE = 300
# From Python 3.12 on, None and the small ints are immortal, with a reference count above this.
_IMMORTAL = 1 << 29


class _MallocInfo(ctypes.Structure):
    _fields_ = tuple((f"_{i}", ctypes.c_size_t) for i in range(10))


def _bytes_from_malloc():
    """glibc's count of the bytes in use: those that it mapped, and those in its arenas."""
    if not MALLINFO:
        return 0
    MALLINFO.restype = _MallocInfo
    info = MALLINFO()
    return info._4 + info._7


def _parts(value):
    yield from (value, type(value))
    for item in value if isinstance(value, tuple | list) else ():
        yield from _parts(item)


def _measure(objects):
    # Python's cache of attributes keeps up to 4,096 of the strings by which C has named methods.
    getattr(sys, "_clear_internal_caches", sys._clear_type_cache)()
    gc.collect()
    counts = {name: sys.getrefcount(value) for name, value in objects.items()}
    return counts | {"objects": sys.getallocatedblocks(), "KiB": _bytes_from_malloc() // 1024}


def drift(call, calls, watch=(), tidy=lambda: None):
    """The reference counts and memory that rose or fell over many calls. `call` is a partial.

    Its arguments, its result, their parts and their types are watched.
    """

    def repeat(count):
        for _ in range(count // _BATCH):
            for _ in itertools.repeat(None, _BATCH):
                call()
            tidy()

    watched = [call.func, call.args, list(call.keywords.values()), call(), watch, None, True, False]
    mortal = [part for part in _parts(watched) if sys.getrefcount(part) < _IMMORTAL]
    objects = {f"references {i} to {part!r:.60}": part for i, part in enumerate(mortal)}
    repeat(2 * _BATCH)
    before = _measure(objects)
    repeat(calls)
    after = _measure(objects)
    moved = {name: after[name] - before[name] for name in before}
    return {name: change for name, change in moved.items() if abs(change) > _NOISE}


def enters_python(call):
    def note(frame, event, _):
        # A tensor at a low address is asked whether it has memory. The simulator's addresses come
        # from malloc, and so are low on some systems.
        if "has_memory" not in (frame.f_code.co_name, frame.f_back.f_code.co_name):
            events.add(event)

    events = set()
    gc.disable()  # A collection would run Python that has nothing to do with the call.
    try:
        # A stream's first event, which the second call may need, is handed to Python for keeping.
        call(), call()
        sys.setprofile(note)
        call()
    finally:
        sys.setprofile(None)
        gc.enable()
    return "call" in events


def refused(error, function, /, *arguments, **keywords):
    try:
        function(*arguments, **keywords)
    except error:
        return
    raise AssertionError(f"no {error.__name__}")
