"""The one lock under which libraries are loaded and names are built.

Loading one library consults others, so separate locks could deadlock.
"""

import _thread
import os

lock = _thread.RLock()

# A child must not inherit it locked by a thread that does not exist there.
os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
