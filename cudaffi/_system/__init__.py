"""All that differs between Linux and Windows. Nothing outside asks which system it is on.

`system` is the module for this one, with what the way to the first call needs. The other modules
here have one topic each, for both systems.
"""

from __future__ import annotations

import sys

__all__ = ["IS_WINDOWS", "system"]

IS_WINDOWS = sys.platform == "win32"

if sys.platform == "win32":
    from . import windows as system
else:
    from . import linux as system
