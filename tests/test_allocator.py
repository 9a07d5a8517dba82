import platform
import subprocess
import sys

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


def test_jax_announces_a_compilation_under_the_name_that_is_awaited():
    events = []

    def listener(event, *_, **__):
        events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listener)
    jax.jit(lambda x: x + 1)(1.0)
    jax.monitoring.unregister_event_duration_listener(listener)
    assert _COMPILED in events
