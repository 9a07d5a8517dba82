"""Keeps glibc from handing XLA's scratch memory back to the kernel after every step."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def keep_freed_memory() -> None:
    """Spares a CPU step its page faults. Call it before any thread starts."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_ARENA_MAX, 1)  # the arenas of other threads map every large block afresh
        mallopt(_M_MMAP_THRESHOLD, -1)  # read as the largest size there is
        mallopt(_M_TRIM_THRESHOLD, -1)
