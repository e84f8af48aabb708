"""The parts of the engine that the way to the first call does without."""

from __future__ import annotations

from .._dispatch.late import LateModule
from .backend import HAS_C_ENGINE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from . import _native as c_engine
    from . import (
        arrays,
        bridges,
        callback_fields,
        enums,
        failure,
        fields,
        formulas,
        inline,
        ordered,
        shared_names,
    )
    from .roles import attributes, callables, device, options

    __all__ = [
        "arrays",
        "attributes",
        "bridges",
        "c_engine",
        "callables",
        "callback_fields",
        "device",
        "enums",
        "failure",
        "fields",
        "formulas",
        "inline",
        "options",
        "ordered",
        "shared_names",
    ]
else:
    _modules = (
        "arrays bridges callback_fields enums failure fields formulas inline ordered shared_names"
    )
    for _name in _modules.split():
        globals()[_name] = LateModule(f"{__package__}.{_name}")
    for _name in "attributes callables device options".split():
        globals()[_name] = LateModule(f"{__package__}.roles.{_name}")
    if HAS_C_ENGINE:
        c_engine = LateModule(f"{__package__}._native")
