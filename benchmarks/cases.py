"""What is timed, the seeded inputs that both sides get, and the loop that a side's process runs."""

import json
import resource
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from detectors.cli.allocator import keep_freed_memory

NUM_CLASSES = 80


@dataclass(frozen=True)
class NetworkCase:
    train: bool
    side: int
    cpu_batch: int
    gpu_batch: int

    def images(self, gpu: bool) -> np.ndarray:
        shape = (self.gpu_batch if gpu else self.cpu_batch, self.side, self.side, 3)
        return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


@dataclass(frozen=True)
class NmsCase:
    count: int
    max_outputs: int
    threshold: float

    def boxes_and_scores(self) -> tuple[np.ndarray, np.ndarray]:
        """Boxes scattered round a few objects, as a detector leaves them."""
        rng = np.random.default_rng(0)
        objects = self.max_outputs // 2
        which = rng.integers(objects, size=self.count)
        centres, sizes = rng.uniform(0, 1000, (objects, 2)), rng.uniform(30, 200, (objects, 2))
        centres = centres[which] + sizes[which] * rng.normal(0, 0.12, (self.count, 2))
        sizes = sizes[which] * rng.lognormal(0, 0.15, (self.count, 2))
        boxes = np.hstack([centres - sizes / 2, centres + sizes / 2])
        return boxes.astype(np.float32), rng.permutation(self.count).astype(np.float32)


CASES: dict[str, NetworkCase | NmsCase] = {
    "train-416": NetworkCase(train=True, side=416, cpu_batch=4, gpu_batch=64),
    "train-320": NetworkCase(train=True, side=320, cpu_batch=3, gpu_batch=16),
    "forward-416": NetworkCase(train=False, side=416, cpu_batch=1, gpu_batch=32),
    "nms-12000": NmsCase(12_000, 2_000, 0.7),
    "nms-6000": NmsCase(6_000, 300, 0.7),
    "nms-3000": NmsCase(3_000, 100, 0.45),
}


@dataclass
class Work:
    device: str
    run: Callable[[], object]  # starts the work once
    wait: Callable[[object], object]  # until the device has finished it
    answer: object = None  # must be equal on all sides


def serve(prepare: Callable[[NetworkCase | NmsCase], Work]) -> None:
    """Reports the start-up, then answers each line of input with one timing."""
    keep_freed_memory(bounded=False)  # nothing is given back, on either side
    start = time.perf_counter()
    work = prepare(CASES[sys.argv[1]])
    work.wait(work.run())
    startup = time.perf_counter() - start

    def seconds_each(repeats: int) -> float:
        start = time.perf_counter()
        for _ in range(repeats):
            result = work.run()
        work.wait(result)
        return (time.perf_counter() - start) / repeats

    repeats = max(int(0.5 / min(seconds_each(1), seconds_each(1))), 1)
    print(
        json.dumps({"device": work.device, "startup": startup, "answer": work.answer}), flush=True
    )
    for _ in sys.stdin:
        seconds = seconds_each(repeats)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        peak_bytes = peak if sys.platform == "darwin" else peak * 1024
        print(json.dumps({"seconds": seconds, "peak_bytes": peak_bytes}), flush=True)
