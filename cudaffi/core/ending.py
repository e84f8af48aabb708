"""What happens as the process ends."""

from __future__ import annotations

import atexit
import sys
import threading

from .. import driver as cu
from .._engine import late
from .._engine.values.callbacks import has_uncaught_exception
from ..errors import CudaError
from . import releases
from .context import Context, contexts

# The statuses by which the driver says that the context is gone, rather than that work has failed.
_GONE = (
    cu.CUDA_ERROR_DEINITIALIZED,
    cu.CUDA_ERROR_CONTEXT_IS_DESTROYED,
    cu.CUDA_ERROR_INVALID_CONTEXT,
    cu.CUDA_ERROR_INVALID_HANDLE,
)


@atexit.register
def _end() -> None:
    """Finishes queued work, stops our thread before the driver ends, and frees what we keep.

    Freeing is for the sake of leak checkers. It is left out while other threads run, since their
    copies can keep the driver from freeing for ever.
    """
    if releases.is_forked():
        return
    try:
        if not has_uncaught_exception():
            for context in list(contexts.values()):
                _finish_work(context)
    except KeyboardInterrupt:
        return  # The user does not want to wait.
    finally:
        is_alone = releases.stop_thread() and not _has_other_threads()
    if is_alone and not has_uncaught_exception():
        releases.run_stalling(releases.is_idle)  # Dropped blocks must reach their cache first.
        with releases.ignoring_errors():
            for context in contexts.values():
                context.destroy_due_handles()
        for let_go in releases.before_exit:
            let_go()
        releases.run_stalling(releases.is_idle)
        with releases.ignoring_errors():
            for context in filter(releases.is_idle, contexts.values()):
                context.free_pinned_memory()


def _has_other_threads() -> bool:
    """Whether a daemon thread that is not ours is still in Python code."""
    ours = {each.ident for each in threading.enumerate() if each.name.startswith("cudaffi-")}
    return bool(sys._current_frames().keys() - ours - {threading.get_ident()})


def _finish_work(context: Context) -> None:
    try:
        context.synchronize()
    except CudaError as error:
        if error.code not in _GONE and late.failure.raised[error.code] <= 1:
            print(
                f"cudaffi: work on device {context.ordinal} failed, and the program ended without "
                f"asking for its result.\n{error}",
                file=sys.stderr,
            )
