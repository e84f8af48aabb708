"""The constants and fields that the objects' Python and C share.

The build writes C's declarations from this file; see `_codegen/shared.py`. A class whose name ends
in `Fields` is the base of the class that has the rest of that name.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

from .._engine import late
from .backend import IS_COMPILED, native, struct

if TYPE_CHECKING:
    from .context import Context
    from .kernels.slots import Slot
    from .memory.bins import Bins
    from .ordering.captures import Capture
    from .ordering.history import History
    from .ordering.packages import Package
    from .ordering.partners import Partner
    from .ordering.timeline import Timeline

# Unsigned 64-bit fields. Threads read and write an atomic one without a lock.
Word = int
AtomicWord = int

# The handles that name one default stream, whatever 0 means to the binding.
LEGACY, PER_THREAD = 1, 2
# A stream's state. The legacy stream is BLOCKED while a stream that waits for it captures.
RUNNING, CAPTURING, BLOCKED = range(3)
# The driver's own numbers, which are the same in every version.
NOT_READY, CAPTURE_IMPLICIT, CAPTURE_MODE_RELAXED, EVENT_DISABLE_TIMING = 600, 906, 2, 2
LAUNCH_COOPERATIVE, LAUNCH_CLUSTER, LAUNCH_DEPENDENT, LAUNCH_PRIORITY = 2, 4, 6, 8
POINTER_MEMORY_TYPE = 2
DLPACK_CUDA, DLPACK_NO_ORDERING = 2, -1
# A wait on the main thread polls. It spins for SPIN_MICROSECONDS, and then sleeps between polls.
SPIN_MICROSECONDS, MAX_SLEEP_MICROSECONDS = 10_000, 1000

# The bits of a use's mode. A VOLATILE use is through a volatile pointer, so it may be waiting for a
# signal. All later work waits for a BARRIER, even if that work is UNORDERED.
READ, WRITE, UNORDERED, VOLATILE, BARRIER = 1, 2, 4, 8, 16
# Set with WRITE for a use that is ordered as a write on behalf of work that we will not see.
FOR_OTHERS = 32
# What a wrapper waives, beside UNORDERED. UNCHECKED always comes with STRIDED.
STRIDED, UNCHECKED = 1, 2
# The ranges that a history tells apart for one stream and mode. Older ones are merged.
MAX_RANGES = 8
# A history's streams are polled whenever it has grown to a multiple of this many accesses.
POLL_STEP = 64
# The events that a timeline keeps. Its lists have one slot more, for `Timeline.tend`.
RING = 64
# How many operations get an event each, on a new stream and after another has had to wait for it.
EAGER_EVENTS = 16
# A timeline is tended once it has come to hold this many more bytes, or a ring's worth of arrays.
TEND_BYTES = 8 << 20
MAX_PACKAGES = 8
# For `Event._recorded_in`, beside the ids of captures.
UNKNOWN_CAPTURE, OUTSIDE_CAPTURES = -1, 0

# The driver's own granularities, and how many of the cache's blocks of one size are tried.
SMALL_STEP, LARGE_STEP, BLOCKS_TRIED = 512, 2 << 20, 8
# Below LARGE_STEP, each doubling of size has 2 ** CLASS_BITS sizes of block. A block may serve an
# array that is up to MAX_OVERSIZE times smaller.
CLASS_BITS, MAX_OVERSIZE = 3, 4
# A read of up to BOUNCE_BYTES goes through pinned memory. Copies from STAGED_FROM may be staged.
BOUNCE_BYTES, STAGED_FROM = 64 << 10, 2 << 20
# A strided kernel's block, its widest access, and the largest element that it can fill with.
STRIDED_THREADS, WIDEST_UNIT, VALUE_BYTES = 256, 16, 64

# A block is large enough to fill an SM with a few, and small enough for any use of registers.
BLOCK_THREADS, WARP, MAX_BLOCK_Z = 256, 32, 64
# What a kernel may be known to do: use such memory, or fetch such values from textures.
DYNAMIC_SHARED, FLOAT_TEXELS, INTEGER_TEXELS = 1, 2, 4
# A further bit of those traits: the kernel was compiled with `debug=True`.
DEBUGGED = 8
# The kernel samples a texture, or uses a surface, of one axis. Each further axis doubles the bit.
TEXTURE_1D, SURFACE_1D = 16, 128
# The kernel may store through a tensor map.
STORES_TILES = 1024
# The kernel uses a texture or a surface that is layered, a cubemap or on linear memory.
OTHER_SHAPE = 2048
# What a parameter is made of: one value or address, a whole array, members, or items of one type.
FORM_PLAIN, FORM_ARRAY, FORM_STRUCT, FORM_LIST = range(4)
# The memory order that a whole-array parameter demands. With ANY_ORDER it carries strides.
ANY_ORDER, C_ORDER, FORTRAN_ORDER = range(3)
# The kinds of integer parameter.
EITHER_SIGN, SIGNED, UNSIGNED, TRUTH = range(4)
# A tensor without memory gives its offset for its address, and no offset is as large as this.
LOW_ADDRESS_BITS = 40


@struct
class ContextFields:
    word: Word
    ordinal: int
    # The legacy stream's timeline, and what the handle 0 means to the binding.
    legacy: Timeline
    default_stream: Word
    # The timelines of our streams by handle, and those of all others by the stream's identity.
    own: dict[int, Timeline]
    borrowed: dict[int, Timeline]
    # The uses of all memory that other packages have. They are kept by address, since many objects
    # may refer to the same memory.
    shared_history: History
    # Once a Python callback has been queued, a copy that the host waits for is made on this stream.
    # Behind a callback it would wait while holding the driver's lock; see `callback_gate`.
    copy_stream: Word
    staging: Staging | None
    # The cache of arrays' memory, once there is one.
    cache: Bins | None
    # An idle event and BOUNCE_BYTES of pinned memory, or 0 while a thread uses them.
    spare_event: AtomicWord
    bounce: AtomicWord
    # The `bounce` memory, while the copy of an interrupted read may still write it.
    abandoned_bounce: AtomicWord


@struct
class TimelineFields:
    context: Context
    stream: Word
    # The stream on which any thread can record its events. 0 if each operation records its own.
    event_stream: Word
    # The open span; then the last span that has run, that has work of ours, and that has an event.
    span: AtomicWord
    finished: AtomicWord
    last_used: AtomicWord
    last_recorded: AtomicWord
    # A ring of events, and the span that each ends.
    events: list[int]
    event_spans: list[int]
    last_event: AtomicWord
    eager_events: int
    # By another timeline's `key`, the last span of it that this stream has been made to wait for.
    key: object
    awaited: dict[object, int]
    # Whether CUDA orders it with the legacy stream, and whether it is a branch of a capture.
    is_blocking: bool
    is_captured: bool
    # Whether its handle may have passed to a new stream, which drivers before 12.0 cannot tell.
    is_ambiguous: bool
    is_ended: bool
    lock: threading.RLock
    # What its work still needs, by the id of each array.
    held: dict[int, Hold]
    untended_bytes: int
    is_watched: bool
    # An exception of a callback, until a wait for the stream raises it.
    error: BaseException | None


@struct
class Access:
    """The last span of one stream that used the addresses from `start` up to `end` in one mode."""

    timeline: Timeline
    span: Word
    start: Word
    end: Word
    mode: int


@struct
class HistoryFields:
    accesses: list[Access]
    # Whether another package has the memory, and whether the user has its address.
    is_shared: bool
    is_raw: bool
    # Whether the host can use it too, so that it also counts in `Tables.host_history`.
    is_on_host: bool
    # How many operations on it have begun but are not in `accesses`, as after an interrupt.
    unnoted: int
    # If it watches a tensor: the package, a detached alias, and the address that this had at first.
    # Without a package, the fields after it are not set.
    package: Package | None
    alias: Any
    alias_address: Word
    # Weak references to the tensor and to its base, if any, and what autograd knew of it at first.
    weak_tensor: Callable[[], Any]
    weak_base: Callable[[], Any]
    required_grad: bool
    had_tangent: bool


@struct
class Use:
    """A range of memory that a graph or a module's kernels use. With mode 0 it is not in use."""

    history: History
    start: Word
    end: Word
    mode: int


@struct
class RawMemory:
    """An allocation whose address the program has taken. Both references are weak."""

    start: Word
    end: Word
    owner: Callable[[], Any]
    history: Callable[[], History | None]


@struct
class Hold:
    """Another package's array or storage, which is kept until a span has run."""

    array: object
    # What its export gave, if the package has no other way to keep the memory.
    export: object
    package: Package | None
    nbytes: int
    span: AtomicWord


@struct
class PackageFields:
    # Its place in `Tables.packages`.
    index: int
    # The address of DLPack's C exchange table, or 0. C prefers it to the functions below.
    exchange: Word
    # The address of a C function that combines `stream_on` and `handle_of`, or 0.
    c_stream_on: Word
    # From a device's ordinal to the current stream, and from that to its handle.
    stream_on: Callable[[int], Any]
    handle_of: Callable[[Any], int]
    # What owns an array's memory, even after the array was given other memory.
    storage_of: Callable[[Any], Any] | None
    address_of: Callable[[Any], int] | None
    # An array's device ordinal, which is negative for an array on the host.
    device_of: Callable[[Any], int] | None
    # Whether the values differ from what is in memory.
    is_negated: Callable[[Any], bool] | None
    is_conjugated: Callable[[Any], bool] | None
    is_contiguous: Callable[[Any], bool] | None
    # Whether an array has real memory. Only arrays with a low address are asked about.
    has_memory: Callable[[Any], bool] | None
    # An array's strides in bytes, given the size of its elements.
    strides_of: Callable[[Any, int], tuple[int, ...]] | None
    # For a package with autograd: tells it that the arrays in a list are about to be written.
    note_writes: Callable[[list[Any]], object] | None
    # Quick questions, of which one at least has a true answer under any tracer.
    signs_of_tracing: tuple[Callable[[], object], ...]
    # Whether autograd is recording operations on this thread.
    is_recording: Callable[[], bool]
    # The level of forward-mode autograd that is open, or -1.
    dual_level: Callable[[], int]


@struct
class CaptureFields:
    context: Context
    # The stream that the capture began on. We never see another package's graph launched.
    stream: Word
    is_ours: bool
    # What its graph has to keep: allocations, modules, storages, and the packages of those.
    kept: list[Any]
    kept_packages: Word
    # For each history outside the capture, the history within it. The key None covers all memory of
    # other packages, by address, since many objects may refer to the same memory.
    histories: dict[History | None, History]
    # By the id of another package's storage, where it lies.
    storages: dict[int, Use]
    # By the id of a tensor, the history that watches it, and the modes of its uses so far.
    tensors: dict[int, Use]
    # By handle, the streams in it that we have given work.
    timelines: dict[int, Timeline]


@struct
class MemoryFields:
    _resource: Any
    # None once it is closed.
    _context: Context | None
    _history: History
    # Its first element's address, and the range that it lies within.
    _address: Word
    _start: Word
    _end: Word
    _nbytes: int
    _is_contiguous: bool
    _is_readonly: bool
    _is_unordered: bool
    # Only an array has these.
    _itemsize: int
    _shape: tuple[int, ...]
    _strides: tuple[int, ...]
    _dtype: Any
    # Whether `transpose` made it. Its strides do not tell that from an array made in Fortran order.
    _is_transposed: bool
    # Only a descriptor has these: what a kernel gets, and any other package's storage behind it.
    _content: bytes
    # For a texture or a surface, the traits of a kernel that uses it. Else 0.
    _texels: int
    _storage: object
    _package: Package | None
    # For a tensor map of a tensor, the history that watches it.
    _watched: Any


@struct
class StreamFields:
    _handle: Word
    # None once it is closed.
    _context: Context | None
    # None if the stream is borrowed.
    _timeline: Timeline | None


@struct
class EventFields:
    _handle: Word
    # None once it is closed.
    _context: Context | None
    _recorded_in: int


@struct
class Bin:
    """The idle blocks of one size, oldest first. All are whole allocations, or all of slabs."""

    nbytes: int
    is_carved: bool
    blocks: list[CacheBlock]


@struct
class CacheBlock:
    history: History
    address: Word
    bin: Bin
    # The block's own allocation, or its slab.
    allocation: Any
    # The cache's clock when it last came back.
    stamp: int
    # While the block is lent, the bytes by which it is too large.
    surplus: int


@struct
class BinsFields:
    context: Context
    # The bins, sorted by size. Adding a bin replaces the tuple.
    bins: tuple[Bin, ...]
    # The blocks of slabs that have come back with uses that we did not see.
    unsettled: list[CacheBlock]
    # The idle whole blocks and the `surplus` of the lent ones add up to `unused`. That stays within
    # `room`, which is `limit` except while a loop needs more.
    unused: int
    surplus: int
    room: int
    limit: int
    # The most that `unused` has been of late, and how many blocks have come back.
    most_unused: int
    clock: int
    lease_type: type


@struct
class LeaseFields:
    cache: Bins
    block: CacheBlock


@struct
class Staging:
    """What a context's large copies go through, while the process may use `cores` cores."""

    cores: int
    # The sizes of copy that it is good for.
    smallest: int
    largest: int
    threads: int
    stream: Word
    events: tuple[int, ...]
    segments: tuple[int, ...]
    owners: object


@struct
class StridedLaunch:
    """A `Plan` of arrays/plans.py, with its kernel loaded."""

    kernel: Word
    blocks: int
    target_offset: int
    source_offset: int
    layout: bytes


@struct
class KnownDtype:
    dtype: Any
    itemsize: int
    array_type: type


@struct
class DlpackType:
    code: int
    bits: int


@struct
class WrappedFields:
    value: Any
    waivers: int


@struct
class SlotFields:
    form: int
    kind: int
    size: int
    sign: int
    is_typed: bool
    is_pointer: bool
    is_written: bool
    # How the kernel uses an array that is given here.
    mode: int
    # An address here must be a multiple of this.
    alignment: int
    # The kind of texel to refuse, because the kernel reads only the other kind.
    refused_texels: int
    # Whether the kernel may store through a tensor map that is given here.
    stores_tiles: bool
    # The usual dtype. `known` has the others, and the classes of value, that Python has accepted:
    # each with None, with False if only as `unchecked`, or with a function that gives its bytes.
    # The class of NumPy's records has the set of their accepted dtypes, and a class whose
    # attributes are a struct's members has `...`.
    dtype: Any
    known: dict[object, Any]
    # For each 8 bytes of a value, how the kernel uses the memory whose address they may be.
    address_modes: bytes
    # For a whole array: each axis's fixed length or None, and the sizes of an element and an index.
    extents: tuple[int | None, ...]
    order: int
    itemsize: int
    index_size: int
    # The range of its strides, in elements. No length or offset may exceed `highest_index`.
    lowest_stride: int
    highest_index: int
    # A struct's members, or a list's one item. None until Python has packed one.
    members: tuple[Slot, ...] | None
    # The name and offset of a slot that is a struct's member.
    name: str
    offset: int


@struct
class FunctionFields:
    context: Context
    word: Word
    name: str
    module: Any
    # The use of its module's variables, once the program has any of them as an array.
    variables: Use
    # Threads, bytes of shared memory and cooperating blocks that a launch can surely have.
    max_threads: int
    max_shared: int
    max_cooperating: int
    has_dependent_nodes: bool
    # Whether it uses dynamic shared memory, so that a launch has to say how much.
    needs_shared: bool
    # None until a launch has needed them, and where the parameters are not known.
    slots: tuple[Slot, ...] | None


@struct
class Replay:
    """All that the launch of a graph needs."""

    context: Context
    executable: Word
    lock: threading.RLock
    uses: tuple[Use, ...]
    packages: tuple[Package, ...]
    partners: tuple[Partner, ...]
    calls_back: bool
    # If the user may add nodes through the bindings, the graph and how many it had. Else zeros.
    exposed_graph: Word
    node_count: int
    owners: object


@struct
class Tables:
    """The state of the whole process. Each comment names the module that fills the fields below."""

    # context: by the handle of each.
    contexts: dict[int, Context]
    # releases: what has died, and what waits for queued work.
    dropped: list[Any]
    waiting: dict[Any, None]
    watchers: set[Callable[[], bool]]
    # ordering.addresses: the range that all raw memory lies within, and recent answers by address.
    raw_start: AtomicWord
    raw_end: AtomicWord
    raw_memory: dict[int, RawMemory | None]
    # ordering.captures: all that we know by id, and by thread those of ours that are open.
    captures: dict[int, Capture]
    open_captures: dict[int, list[Capture]]
    # ordering.history: the uses of the host's memory, whoever owns it.
    host_history: History | None
    # ordering.holding: the timelines that hold an export.
    exporting: set[Timeline]
    # ordering.observing: by thread, what is told of each of its operations.
    observers: dict[int, Callable[..., None]]
    # ordering.packages: those that were found when `sys.modules` had `module_count` entries.
    packages: list[Package]
    module_count: int
    array_types: dict[type, Package]
    # ordering.streams: by the class of another package's stream, any attribute with its handle.
    stream_attributes: dict[type, str | None]
    # arrays: by what a user passes as `dtype`, and by the dtype itself.
    known_dtypes: dict[Any, KnownDtype]
    dlpack_types: dict[Any, DlpackType]


@struct
class PythonHooks:
    """The rare steps that both implementations leave to one function in Python."""

    # bare
    fail: Callable[[str, int], NoReturn]
    # kernels.launch
    fail_launch: Callable[[str, str, int], NoReturn]
    # releases
    run_due: Callable[[], None]
    # ordering
    raw_memory_at: Callable[[int], RawMemory | None]
    find_packages: Callable[[], None]
    addresses_of: Callable[[Package, object], tuple[int, int]]
    handle_of: Callable[[Any, Context], int]
    register_capture: Callable[[Context, int], Capture]
    check_outside_capture: Callable[[Context, Capture | None, str, list[Use] | None], None]
    warn_of_signal: Callable[[Timeline, int], None]
    join_partners: Callable[[Context, int, Capture | None, list[Partner], int, bool], None]
    release_exports: Callable[[], None]
    announce: Callable[[str | None, list[Any], list[Any]], None]
    # memory.staging
    equip: Callable[[Context, int, int], Staging | None]
    host_array_type: type
    # arrays.strided. The function caches its answers, so a repeated call runs no Python.
    strided_launches: Callable[..., tuple[StridedLaunch, ...]]


tables = Tables(
    contexts={},
    dropped=[],
    waiting={},
    watchers=set(),
    raw_start=(1 << 64) - 1,
    raw_end=0,
    raw_memory={},
    captures={},
    open_captures={},
    host_history=None,
    exporting=set(),
    observers={},
    packages=[],
    module_count=0,
    array_types={},
    stream_attributes={},
    known_dtypes={},
    dlpack_types={},
)
hooks = PythonHooks.__new__(PythonHooks)
if IS_COMPILED:
    native.share(tables, hooks, late.c_engine.api)
