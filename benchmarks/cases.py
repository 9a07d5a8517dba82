"""What is timed, the seeded inputs that both sides get, and the loop that a side's process runs."""

import json
import resource
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from detectors.cli.allocator import keep_freed_memory

_OBJECTS_PER_IMAGE = 16


@dataclass(frozen=True)
class NetworkCase:
    experiment: str
    train: bool
    canvas: tuple[int, int]  # width, height
    cpu_batch: int
    gpu_batch: int

    @property
    def num_classes(self) -> int:
        return 20 if self.experiment.endswith("voc") else 80

    def inputs(self, gpu: bool) -> tuple[np.ndarray, np.ndarray]:
        """Images, and the boxes of their objects."""
        rng, size = np.random.default_rng(0), self.gpu_batch if gpu else self.cpu_batch
        corners = np.sort(rng.uniform(0, self.canvas, (size, _OBJECTS_PER_IMAGE, 2, 2)), axis=2)
        images = rng.integers(0, 256, (size, *self.canvas[::-1], 3), np.uint8)
        return images, corners.reshape(size, -1, 4).astype(np.float32)


@dataclass(frozen=True)
class RoiCase:
    op: str
    train: bool

    def features_and_boxes(self) -> tuple[np.ndarray, np.ndarray]:
        """300 boxes on a map of stride 16."""
        rng = np.random.default_rng(0)
        boxes = np.sort(rng.uniform(0, 800, (300, 2, 2)), axis=1).reshape(-1, 4)
        return rng.standard_normal((50, 50, 512), np.float32), boxes.astype(np.float32)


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


Case = NetworkCase | NmsCase | RoiCase

CASES: dict[str, Case] = {
    "train-416": NetworkCase("yolov3_coco", True, (416, 416), 4, 64),
    "train-320": NetworkCase("yolov3_coco", True, (320, 320), 3, 16),
    "forward-416": NetworkCase("yolov3_coco", False, (416, 416), 1, 32),
    "train-finetune": NetworkCase("finetune", True, (320, 320), 8, 16),
    "train-ssd300": NetworkCase("ssd300_voc", True, (300, 300), 4, 32),
    "detect-ssd300": NetworkCase("ssd300_voc", False, (300, 300), 1, 32),
    "train-rcnn-vgg": NetworkCase("faster_rcnn_vgg16_voc", True, (800, 608), 2, 8),
    "detect-rcnn-vgg": NetworkCase("faster_rcnn_vgg16_voc", False, (800, 608), 1, 8),
    "train-rcnn-fpn": NetworkCase("faster_rcnn_r50_fpn_coco", True, (1088, 800), 1, 8),
    "detect-rcnn-fpn": NetworkCase("faster_rcnn_r50_fpn_coco", False, (1088, 800), 1, 8),
    "roi-pool": RoiCase("roi_pool", False),
    "roi-pool-backward": RoiCase("roi_pool", True),
    "roi-align": RoiCase("roi_align", False),
    "roi-align-backward": RoiCase("roi_align", True),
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


def serve(prepare: Callable[[Case], Work]) -> None:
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
