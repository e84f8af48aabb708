"""The parts of compat that few functions need, or that are slow to import."""

from __future__ import annotations

from .._dispatch.late import LateModule

TYPE_CHECKING = False
if TYPE_CHECKING:
    from . import _attributes as attributes
    from . import _handles as handles
    from . import _kernel_params as kernel_params
    from . import _revisions as revisions

    __all__ = ["attributes", "handles", "kernel_params", "revisions"]
else:
    attributes = LateModule(f"{__package__}._attributes")
    handles = LateModule(f"{__package__}._handles")
    kernel_params = LateModule(f"{__package__}._kernel_params")
    revisions = LateModule(f"{__package__}._revisions")
