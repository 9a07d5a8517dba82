import platform
import subprocess
import sys
from pathlib import Path

import jax
import pytest

from detectors.cli.allocator import _COMPILED

# In a process of its own, since the settings last.
SCRIPT = """
import ctypes, time
from detectors.cli.allocator import keep_freed_memory

keep_freed_memory()
import jax

libc, size = ctypes.CDLL(None), 100_000
libc.malloc.restype, libc.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
holes = [libc.malloc(size) for _ in range(1000)][::2]
for hole in holes:
    libc.free(hole)


def reuses_holes():
    blocks = [libc.malloc(size) for _ in range(50)]
    for block in blocks:
        libc.free(block)
    return len(set(blocks) & set(holes)) > 25


assert reuses_holes()
deadline = time.monotonic() + 60
while reuses_holes():
    assert time.monotonic() < deadline
    jax.monitoring.record_event_duration_secs(EVENT, 5.0)
    time.sleep(1)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc's heap is tended")
def test_holes_are_plugged_after_a_long_compilation():
    script = f"EVENT = {_COMPILED!r}{SCRIPT}"
    subprocess.run([sys.executable, "-c", script], check=True)


HUGE_PAGES = """
import ctypes, re, time
from pathlib import Path
from detectors.cli.allocator import keep_freed_memory

keep_freed_memory()
libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.c_void_p
address = libc.malloc(2**28) + 2**27


def flags():
    pattern = r"(?ms)^([0-9a-f]+)-([0-9a-f]+) .*?^VmFlags:(.*?)$"
    regions = re.findall(pattern, Path("/proc/self/smaps").read_text())
    return next(x.split() for low, high, x in regions if int(low, 16) <= address < int(high, 16))


deadline = time.monotonic() + 60
while "hg" not in flags():
    assert time.monotonic() < deadline
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc's heap is tended")
@pytest.mark.skipif(not Path("/sys/kernel/mm/transparent_hugepage").exists(), reason="has none")
def test_a_grown_heap_asks_for_huge_pages():
    subprocess.run([sys.executable, "-c", HUGE_PAGES], check=True)


def test_jax_announces_a_compilation_under_the_name_that_is_awaited():
    events = []

    def listener(event, *_, **__):
        events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listener)
    jax.jit(lambda x: x + 1)(1.0)
    jax.monitoring.unregister_event_duration_listener(listener)
    assert _COMPILED in events
