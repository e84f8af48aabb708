"""Refuses a misspelt key or name among the rules that are read whole."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from .layout import PRIMITIVES
from .rules import Rules, without_revision

_KEYS = (
    "title manual headers own_headers foreign_headers ignored only part_of sonames wheels "
    "subfolders extra no_older_than version numbering releases newest_release independent "
    "companion backward_compatible known_majors_only optional_symbols status "
    "status_struct describe out_of_memory compile_errors too_small driver_failure "
    "writes_driver_log capture_info const_structs_are_inputs lib_through_libffi keepers group "
    "in_progress progress placed_by sources predates_snapshots Windows alignments absent_words "
    "graphs_need patches links_to"
).split()
_WAYS = "call call_pair properties coded symbol name_contains means file_version same_as".split()
_PATCH_KEYS = "has lacks symbols layouts".split()
_CYTHON_KEYS = "failure own_types respelt retired aliases constructors".split()
_NAMING = (
    "status status_struct describe out_of_memory compile_errors too_small driver_failure "
    "capture_info optional_symbols keepers group in_progress"
).split()
_FUNCTION_WAYS = ("call", "call_pair", "properties", "coded")
# For a JIT option, the first word is the type.
_ATTRIBUTE_TYPES = (
    "flag address path devices device list text inout pointer buffer errors texts addresses"
).split()


def misspellings(rules: Rules, declared: Collection[str]) -> Iterator[str]:
    """`declared` has every name of the library."""
    library = rules["library"]
    windows = library.get("Windows", {})
    ways = [*library.get("version", ()), *windows.get("version", ())]
    yield from (f"unknown key library.{key}" for key in (*library, *windows) if key not in _KEYS)
    yield from (f"unknown key library.version.{k}" for w in ways for k in w if k not in _WAYS)
    yield from (f"unknown key cython.{key}" for key in rules["cython"] if key not in _CYTHON_KEYS)
    patches = library.get("patches", ())
    yield from (
        f"unknown key library.patches.{k}" for p in patches for k in p if k not in _PATCH_KEYS
    )
    values = [library[key] for key in _NAMING if key in library]
    names = [
        *(name for value in values for name in ([value] if isinstance(value, str) else value)),
        *(way[key] for way in ways for key in _FUNCTION_WAYS if key in way),
        *windows.get("alignments", ()),
        *(name for pair in library.get("graphs_need", {}).items() for name in pair),
        *(name for patch in patches for name in (patch["has"], patch["lacks"])),
        *(
            name
            for patch in patches
            for key in ("symbols", "layouts")
            for name in patch.get(key, ())
        ),
        *rules["picklable"],
        *rules["integer_handles"],
        *rules["elements"],
        *rules["attributes"],
        *(member for table in rules["attributes"].values() for member in table),
        *(word for key in rules["advice"] for word in key.split()),
        *(
            word
            for table in rules["attributes"].values()
            for word in (ctype.removeprefix("const ").split()[0] for ctype in table.values())
            if word not in _ATTRIBUTE_TYPES and word not in PRIMITIVES
        ),
    ]
    known = {*declared, *map(without_revision, declared)}
    yield from (f"no snapshot declares {name}" for name in names if name not in known)
