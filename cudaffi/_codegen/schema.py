"""The data that the generator hands to the engines. They import this only for type checkers.

Versions are CUDA's own numbers, such as 12040. A value's type is one string: a fixed-width C name,
`address`, `text`, or the name of an enum, handle or struct in the same catalog.
"""

from __future__ import annotations

from typing import Any, Literal, NotRequired, TypedDict


class CallbackPlan(TypedDict):
    result: str
    # Each is (role, type), where the role is "value", "userdata" or "in".
    parameters: list[tuple[str, str]]


class Slot(TypedDict, total=False):
    """A parameter or a field, with its rule. docs/rules.md explains the roles."""

    name: str
    role: str
    type: str
    # What the header calls a type that `type` erases: a typedef's name, or "address" for `void *`.
    declared: str
    optional: bool
    indirect: bool
    length: str
    # How much of a `DeviceArray` or `Buffer` the call touches. It may be empty for a `void *`.
    device_bytes: str
    argument: str
    # For a device pointer: NumPy's name for its elements, or an expression for their number in
    # `Catalog.elements`; when it points to the host instead; the handle that keeps the address,
    # and then any parameters that tell apart several such addresses of one handle.
    element: str
    element_by: str
    on_host: str
    keeper: str
    # The name under which that handle keeps it, if that is not the parameter's own.
    kept_as: str
    # A "workspace" or an "info", and an expression for the elements that None is to stand for.
    purpose: str
    supplied: str
    # For a workspace: the parameter that states its size, and, as `keeper`, the handle whose kept
    # workspace None stands for.
    sized_by: str
    reused_from: str
    # For an info: the words for a number above 0, which `{}` stands for.
    means: str
    # Expressions for its alignment in bytes, for when it is only read although it is not `const`,
    # and for when it may overlap another array. `order` is "C" or "one".
    alignment: str
    transposed: str
    only_read: str
    overlap: str
    order: str
    # With the order "C": an expression for the three strides that its last axes may have.
    strides: str
    # Whether it is an array of addresses through which the call writes.
    leads_to_outputs: bool
    # For such an array: what each item of a list that stands for it has to be.
    item: Slot
    # Each is a condition under which the argument is refused, and the words for that.
    refusals: list[tuple[str, str]]
    # Whether the work that the call queues may write an array that is given here, or that this
    # handle keeps.
    writable: bool
    # An output that the library may still write after the call.
    lasting: bool
    on_failure: Literal["only", "also"]
    callback: CallbackPlan
    c_name: str
    renumbered: dict[int, int]


class Query(TypedDict):
    """The function that tells the sizes of a call's workspaces."""

    symbol: str
    signature: tuple[str, ...]
    # Each is the position of one of the call's own parameters, "NULL" or "ANSWER".
    arguments: list[int | str]


class Plan(TypedDict, total=False):
    """How to call one exported symbol."""

    symbol: str
    per_thread: str
    # The result and then the parameters, with pointers and enums erased.
    signature: tuple[str, ...]
    parameters: list[Slot]
    result: Slot
    log: str
    cleanup: str
    lifetime: tuple[str, str]
    keep_gil: bool
    # Whether the call needs an `OrderedCall`, as it does for the next eleven keys and some roles.
    is_ordered: bool
    # An expression for the stream that uses its arrays, and the handles whose kept arrays it uses.
    stream: str
    keepers: list[str]
    # The handles, and the names of kept arrays, that it only reads although they are not `const`.
    only_reads: list[str]
    query: Query
    # After a success, each (handle, fact, expression) is noted. `forgets` names a handle.
    notes: list[tuple[str, str, str]]
    forgets: str
    # A handle, the name or attribute under which it keeps an array, and the `length` and the
    # `only_read` that hold for that array after a success.
    kept: list[tuple[str, str | int, Slot]]
    # The handles that a graph needs if it captures the call, and whether the call destroys one.
    graphs_need: list[str]
    waits_for_graphs: bool
    # 1 if it opens a group of calls, and -1 if it closes one, which queues the group's work.
    group: int
    # An expression for the status of a call that the library goes on with after it has returned.
    progress: str
    # How a revision with another Python signature is adapted: "by_name", or a bridge's name.
    bridge: str


class Layout(TypedDict):
    """A struct in one snapshot. `path` is a C type, and then fields down to an unnamed struct."""

    path: tuple[str, ...]
    alignment: int
    shape: str
    fields: list[Slot]
    initial: dict[str, int]
    # By the path of a field, an expression for the bytes that a buffer there must have.
    extents: NotRequired[dict[str, str]]


class Entry(TypedDict, total=False):
    """One name of a binding."""

    kind: Literal[
        "function", "struct", "enum", "handle", "constant", "integer", "callback", "alias", "shared"
    ]
    since: int
    # function
    inputs: list[str]
    outputs: list[str]
    prototype: str
    routes: list[tuple[tuple[int, ...], Plan]]
    # struct
    layouts: list[tuple[tuple[int, ...], Layout]]
    fields: dict[str, int]
    picklable: bool
    # enum: each member's value and first version
    members: dict[str, tuple[int, int]]
    signed: bool
    # handle
    substitutes: list[str]
    # constant, integer, alias and shared
    value: int
    type: str
    library: str


class Interface(TypedDict):
    """A snapshot's symbols. `wrappers` gives each one's compiled wrapper, or else its C type."""

    wrappers: dict[str, str]
    symbols: dict[str, str]
    per_thread: dict[str, str]


class CythonFunction(TypedDict):
    """A C function that compiled packages call, as the contract's header declares it."""

    symbol: str
    result: str
    # What it returns if it cannot be called: a number, or the fields of a status struct.
    failure: int | tuple[int, ...] | None
    # For each snapshot that has one, the symbol that takes the same bytes.
    routes: dict[int, str]
    # The twins of those symbols that use the per-thread default stream.
    per_thread: dict[str, str]
    # Whether no library has it, since it only makes a struct of its arguments.
    is_constructor: bool
    # Whether a package that was built for the major before imports it too, with other layouts.
    is_ambiguous: bool


class Capsules(TypedDict):
    """What a module of the Cython layer exports, from the snapshot of `version`."""

    version: int
    # Each name's prototype, as Cython spells it, and the position of its `CythonFunction`.
    names: dict[str, tuple[bytes, int]]


class Catalog(TypedDict):
    """Everything about one library. It is marshalled at the start of its file.

    The entries, their tables and the interfaces follow, each marshalled alone so that it can be
    read on demand. Each is given by its distance from the file's end.
    """

    library: dict[str, Any]
    advice: dict[str, str]
    attributes: dict[str, dict[int, str]]
    elements: dict[int, str]
    # Each snapshot's module name, less `_api` or `_abi`, and that module's stamp.
    modules: dict[int, tuple[str, int]]
    interfaces: dict[int, int]
    # Its `Capsules` and its list of `CythonFunction`, if cuda-bindings has a Cython layer for it.
    cython: tuple[int, ...]
    # By the length of a name, a table of those entries: one of all is slow to load.
    tables: dict[int, int]
    # Functions that only `lib` offers, and why. Only a user's own snapshots can have any.
    skipped: dict[str, str]
    # The same for those that the rules leave to `lib`.
    left_out: dict[str, str]
    sources: int
    # The size of `long` that it was made for, or None if that makes no difference.
    long_bytes: int | None
