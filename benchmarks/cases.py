"""What is timed, the seeded inputs that both sides get, and the loop that a side's process runs."""

import json
import os
import resource
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from detectors.cli.allocator import keep_freed_memory

FOLDER = Path(os.environ.get("BENCHMARK_FOLDER", ""))  # of the files that the sides share

_OBJECTS_PER_IMAGE = 16


@dataclass(frozen=True)
class NetworkCase:
    model: str  # an experiment, or a name that `files.write_model` takes
    train: bool
    canvas: tuple[int, int]  # width, height
    cpu_batch: int
    gpu_batch: int

    @property
    def is_darknet(self) -> bool:
        return "_" not in self.model

    @property
    def num_classes(self) -> int:
        return 20 if self.model.endswith("_voc") else 80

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
    classes: int = 1  # each box has a score for every one

    def boxes_and_scores(self) -> tuple[np.ndarray, np.ndarray]:
        """Boxes scattered round a few objects, as a detector leaves them."""
        rng = np.random.default_rng(0)
        objects = self.max_outputs // 2
        which = rng.integers(objects, size=self.count)
        centres, sizes = rng.uniform(0, 1000, (objects, 2)), rng.uniform(30, 200, (objects, 2))
        centres = centres[which] + sizes[which] * rng.normal(0, 0.12, (self.count, 2))
        sizes = sizes[which] * rng.lognormal(0, 0.15, (self.count, 2))
        boxes = np.hstack([centres - sizes / 2, centres + sizes / 2])
        scores = rng.permutation(self.count * self.classes).reshape(self.count, -1).squeeze()
        return boxes.astype(np.float32), scores.astype(np.float32)


@dataclass(frozen=True)
class LoaderCase:
    """One thread decodes, scales, shifts, recolours and flips."""

    side: int
    mosaic: float
    images: int = 256


@dataclass(frozen=True)
class PredictCase:
    """A whole process that reads, detects, draws and writes."""

    model: str
    canvas: tuple[int, int]
    images: int = 500
    is_darknet = True


@dataclass(frozen=True)
class ScoringCase:
    images: int

    def tables(self) -> tuple[np.ndarray, np.ndarray]:
        """Seven objects and 100 detections an image: image, x, y, width, height, score, class."""
        rng, shape = np.random.default_rng(0), (self.images, 7)
        corners, sizes = rng.integers(0, 400, (*shape, 2)), rng.integers(20, 200, (*shape, 2))
        columns = np.indices(shape)[0], corners, sizes, np.ones(shape), rng.integers(80, size=shape)
        objects = np.dstack(columns)
        found = objects[:, rng.integers(7, size=100)]
        found[..., 1:5] += rng.integers(-15, 16, (self.images, 100, 4))
        found[..., 5] = -np.sort(-rng.random((self.images, 100)))
        found[:, 20:, 6] = rng.integers(80, size=(self.images, 80))
        return objects.reshape(-1, 7), found.reshape(-1, 7)


Case = NetworkCase | NmsCase | RoiCase | LoaderCase | PredictCase | ScoringCase

CASES: dict[str, Case] = {
    "train-416": NetworkCase("yolov3", True, (416, 416), 4, 64),
    "train-320": NetworkCase("yolov3", True, (320, 320), 3, 16),
    "detect-416": NetworkCase("yolov3", False, (416, 416), 1, 32),
    "detect-416-batch-8": NetworkCase("yolov3", False, (416, 416), 8, 8),
    "detect-608x352-batch-3": NetworkCase("yolov3", False, (608, 352), 3, 3),
    "train-yolov1": NetworkCase("yolov1", True, (448, 448), 4, 64),
    "detect-yolov1": NetworkCase("yolov1", False, (448, 448), 1, 32),
    "train-yolov2": NetworkCase("yolov2", True, (416, 416), 4, 64),
    "detect-yolov2": NetworkCase("yolov2", False, (416, 416), 1, 32),
    "train-tiny": NetworkCase("yolov3-tiny", True, (416, 416), 8, 64),
    "detect-tiny": NetworkCase("yolov3-tiny", False, (416, 416), 1, 32),
    "train-depthwise": NetworkCase("depthwise", True, (320, 320), 8, 64),
    "detect-depthwise": NetworkCase("depthwise", False, (320, 320), 1, 32),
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
    "nms-852000": NmsCase(10_647, 100, 0.45, classes=80),
    "loader": LoaderCase(416, mosaic=0),
    "loader-mosaic": LoaderCase(640, mosaic=1),
    "predict": PredictCase("yolov3-tiny", (416, 416)),
    "scoring": ScoringCase(5_000),
}


@dataclass
class Work:
    device: str
    run: Callable[[], object]  # starts the work once
    wait: Callable[[object], object]  # until the device has finished it
    answer: object = None  # must be equal on all sides


def serve(prepare: Callable[[Case], Work], tended: bool = False) -> None:
    """Reports the start-up, then answers each line of input with one timing."""
    keep_freed_memory(tended)  # ours is the command line's; a peer's heap never shrinks
    start = time.perf_counter()
    work = prepare(CASES[sys.argv[1]])
    if work.answer is None:  # or else it has run already
        work.wait(work.run())
    startup = time.perf_counter() - start

    def seconds_each(repeats: int) -> float:
        start = time.perf_counter()
        for _ in range(repeats):
            result = work.run()
        work.wait(result)
        return (time.perf_counter() - start) / repeats

    # Quick work is repeated, and needs a second run to settle. Slow work is timed as it is.
    is_slow = isinstance(CASES[sys.argv[1]], PredictCase | ScoringCase)
    repeats = 1 if is_slow else max(int(0.5 / min(seconds_each(1), seconds_each(1))), 1)
    print(
        json.dumps({"device": work.device, "startup": startup, "answer": work.answer}), flush=True
    )
    for _ in sys.stdin:
        seconds = seconds_each(repeats)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        peak_bytes = peak if sys.platform == "darwin" else peak * 1024
        print(json.dumps({"seconds": seconds, "peak_bytes": peak_bytes}), flush=True)
