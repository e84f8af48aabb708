"""Whether a result of compat is what cuda.bindings gave."""

import ctypes

from cudaffi.compat import driver, nvrtc, runtime
from cudaffi.compat._install import is_installed


def our_class(theirs):
    name = type(theirs).__name__
    module = {"driver": driver, "runtime": runtime, "nvrtc": nvrtc}.get(
        type(theirs).__module__.rpartition(".")[2]
    )
    return getattr(module, name, None)


def is_struct(value):
    return hasattr(value, "getPtr") and not hasattr(value, "__int__")


def content(struct, size):
    return ctypes.string_at(struct.getPtr(), size)


def alike(theirs, ours, by_value=True):
    """Without `by_value`, handles and numbers need only be of the same kind."""
    if isinstance(theirs, tuple | list):
        return (
            type(ours) is type(theirs)
            and len(ours) == len(theirs)
            and all(alike(a, b, by_value) for a, b in zip(theirs, ours, strict=True))
        )
    if type(theirs) is int:
        # Until compat is installed, an attribute may be a flag or a member of an enum.
        is_number = type(ours) is int if is_installed() else isinstance(ours, int)
        return is_number and (ours == theirs or not by_value)
    if type(theirs).__module__ == "builtins":
        return type(ours) is type(theirs) and (ours == theirs or not by_value)
    if not type(theirs).__name__.startswith("anon_") and not isinstance(ours, our_class(theirs)):
        return False
    if isinstance(theirs, int):
        if is_installed() and type(ours)(theirs).name == theirs.name and str(ours) != str(theirs):
            return False
        return (ours, ours.value) == (theirs, theirs.value) and type(ours)[theirs.name] is ours
    if is_struct(theirs):
        size = driver.sizeof(type(ours))
        return content(ours, size) == content(theirs, size) or not by_value
    return int(ours) == int(theirs) or not by_value
