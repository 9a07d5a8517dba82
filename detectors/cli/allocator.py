"""Suits glibc's allocator to XLA on a CPU, which asks it for all scratch memory at every step."""

import ctypes
import math
import mmap
import platform
import sys
import threading
import time
from pathlib import Path
from typing import Any

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_MADV_HUGEPAGE = 14  # some builds of Python lack the name
_SLACK, _SLACK_BYTES = 1.25, 2**28
_POLL_SECONDS = 0.05
_STATM = Path("/proc/self/statm")

_LISTEN = "register_event_duration_secs_listener"
_COMPILED, _LONG_SECONDS = "/jax/core/compile/backend_compile_duration", 0.5
_PLUG_SIZES, _PLUGS_IN_A_ROW = (2**15, 2**12), 16  # larger holes are few, and quick to search


def keep_freed_memory(tended: bool = True) -> None:
    """Spares a CPU step its page faults. Call it before any thread starts.

    A heap that is not `tended` never shrinks.
    """
    if platform.libc_ver()[0] != "glibc" or not _STATM.exists():
        return
    libc = ctypes.CDLL("libc.so.6")  # by name, since a preloaded allocator must get no plugs
    libc.mallopt(_M_ARENA_MAX, 1)  # the arenas of other threads map every large block afresh
    libc.mallopt(_M_MMAP_THRESHOLD, -1)  # read as the largest size there is
    libc.mallopt(_M_TRIM_THRESHOLD, -1)
    if tended:
        threading.Thread(target=_Heap(libc).tend, daemon=True).start()


class _Heap:
    def __init__(self, libc: ctypes.CDLL) -> None:
        libc.malloc.restype, libc.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
        libc.sbrk.restype = ctypes.c_void_p
        libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
        self._libc, self._needed = libc, 0
        self._start = libc.sbrk(0) // mmap.PAGESIZE * mmap.PAGESIZE
        self._plugs: list[int] = []
        self._plugs_due = math.inf

    def tend(self) -> None:
        listen: Any = None
        while True:
            time.sleep(_POLL_SECONDS)
            # JAX is awaited and not imported, since some commands do without it.
            if not listen and (listen := getattr(sys.modules.get("jax.monitoring"), _LISTEN, None)):
                listen(self._note_compilation)
            self._ask_for_huge_pages()
            self._release_large_holes()
            if time.monotonic() > self._plugs_due:
                self._plugs_due = math.inf
                self._plug_small_holes()

    def _note_compilation(self, event: str, duration_secs: float, **_: str | int) -> None:
        if event == _COMPILED and duration_secs > _LONG_SECONDS:
            self._plugs_due = time.monotonic() + 0.5  # until the compiler has let go of its memory

    def _ask_for_huge_pages(self) -> None:
        """Scratch moves every few steps. In small pages, its faults then take as long as a step."""
        self._libc.madvise(self._start, self._libc.sbrk(0) - self._start, _MADV_HUGEPAGE)

    def _release_large_holes(self) -> None:
        """One small block in a freed scratch buffer sends the next step's buffer to fresh memory.

        The holes left would pile up, so they go back whenever the process outgrows its needs.
        """
        if _resident_bytes() > _SLACK * self._needed + _SLACK_BYTES:
            self._libc.malloc_trim(0)
            self._needed = max(self._needed, _resident_bytes())

    def _plug_small_holes(self) -> None:
        """Compiling leaves thousands, and malloc's search of them takes up to a fifth of a step."""
        plugs = self._plugs
        while plugs:
            self._libc.free(plugs.pop())
        self._libc.malloc_trim(0)  # so that the plugs hold addresses, and little memory
        for size in _PLUG_SIZES:
            in_a_row = 0  # malloc takes the smallest hole that fits
            while in_a_row < _PLUGS_IN_A_ROW and (plug := self._libc.malloc(size)):
                in_a_row = in_a_row + 1 if plugs and 0 < plug - plugs[-1] < size + 64 else 0
                plugs.append(plug)
            # That row lies in a large hole, or at the heap's end, where it would fence in scratch.
            for _ in range(min(in_a_row + 1, len(plugs))):
                self._libc.free(plugs.pop())


def _resident_bytes() -> int:
    return int(_STATM.read_text().split()[1]) * mmap.PAGESIZE
