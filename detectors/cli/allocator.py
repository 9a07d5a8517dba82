"""Keeps glibc from handing XLA's scratch memory back to the kernel after every step."""

import ctypes
import mmap
import platform
import threading
import time
from pathlib import Path

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_SLACK, _SLACK_BYTES = 1.25, 2**28
_STATM = Path("/proc/self/statm")


def keep_freed_memory(bounded: bool = True) -> None:
    """Spares a CPU step its page faults. Call it before any thread starts."""
    if platform.libc_ver()[0] != "glibc" or not _STATM.exists():
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_ARENA_MAX, 1)  # the arenas of other threads map every large block afresh
    libc.mallopt(_M_MMAP_THRESHOLD, -1)  # read as the largest size there is
    libc.mallopt(_M_TRIM_THRESHOLD, -1)
    if bounded:
        threading.Thread(target=_release_holes, args=(libc,), daemon=True).start()


def _release_holes(libc: ctypes.CDLL) -> None:
    """One small block in a freed scratch buffer sends the next step's buffer to fresh memory.

    The holes left behind would pile up, so they go back whenever the process outgrows its needs.
    """
    needed = 0
    while True:
        time.sleep(0.2)
        if _resident_bytes() > _SLACK * needed + _SLACK_BYTES:
            libc.malloc_trim(0)
            needed = max(needed, _resident_bytes())


def _resident_bytes() -> int:
    return int(_STATM.read_text().split()[1]) * mmap.PAGESIZE
