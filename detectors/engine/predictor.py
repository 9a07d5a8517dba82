"""A trained detector, applied to images of any size."""

import os
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from PIL import Image, ImageOps

from detectors.data.images import ImageFile, Pixels, reduce_for
from detectors.data.placement import Placement, fit_scales
from detectors.engine.devices import default_workers
from detectors.engine.workdir import RunRecord
from detectors.errors import UserError
from detectors.models.detector import Detector, Variables
from detectors.structures import Detections, Prediction

Source = str | os.PathLike[str] | ImageFile | Image.Image | np.ndarray

DISPLAY_SCORE = 0.25
_ACCELERATOR_BATCH = 16  # per device; a CPU is no faster on more than one image


@dataclass(frozen=True, eq=False)
class Predictor:
    detector: Detector
    variables: Variables
    classes: tuple[str, ...]
    resize: str
    min_score: float = 0.005  # the lowest that counts towards AP
    nms_iou: float = 0.45
    max_detections: int = 100
    record: RunRecord | None = None  # of the run that trained it, where that was one of ours
    step: int | None = None

    @classmethod
    def of(cls, record: RunRecord, variables: Variables, step: int) -> "Predictor":
        resize, detect = record.config["data"]["resize"], record.config["detect"]
        limits = detect["min_score"], detect["nms_iou"], record.max_detections
        return cls(
            record.detector(), variables, tuple(record.classes), resize, *limits, record, step
        )

    def __repr__(self) -> str:
        return (
            f"<{type(self.detector).__name__} at {self.detector.canvas}: {', '.join(self.classes)}>"
        )

    @cached_property
    def _placed_variables(self) -> Variables:
        return jax.device_put(self.variables, _sharding())

    def predict(
        self, images: Source | Iterable[Source], score: float = DISPLAY_SCORE
    ) -> list[Prediction]:
        """A list with a prediction for each path, PIL image or RGB uint8 array."""
        several = (
            images.ndim == 4 if isinstance(images, np.ndarray) else isinstance(images, Iterable)
        )
        sources: Any = images if several and not isinstance(images, str) else [images]
        predictions = []
        for result in self.stream(sources, score):
            if isinstance(result, UserError):
                raise result
            predictions.append(result)
        return predictions

    def stream(self, images: Iterable[Source], score: float) -> Iterator[Prediction | UserError]:
        """Results in order, with the error for an image that cannot be read.

        Decoding, the network and the caller's work overlap, a bounded number of batches apart.
        """
        size = jax.device_count() * (1 if jax.default_backend() == "cpu" else _ACCELERATOR_BATCH)
        remaining = iter(images)
        decoding: deque[Iterator[tuple[Pixels, Placement | UserError]]] = deque()
        running: deque[tuple[Detections, Sequence[Placement | UserError]]] = deque()
        with ThreadPoolExecutor(default_workers()) as pool:
            while (sources := list(islice(remaining, size))) or decoding or running:
                if sources:
                    decoding.append(pool.map(self._prepare, sources))
                if decoding and (len(decoding) > 2 or not sources):
                    canvases, placements = zip(*decoding.popleft(), strict=True)
                    padded = np.stack(canvases + canvases[-1:] * (size - len(canvases)))
                    running.append((self._start(padded, score), placements))
                if running and (len(running) > 1 or not sources):
                    yield from self._finish(*running.popleft())

    def _prepare(self, source: Source) -> tuple[Pixels, Placement | UserError]:
        canvas = self.detector.canvas
        try:
            image = _opened(source)
            size = (
                (image.width, image.height) if isinstance(image, ImageFile) else image.shape[1::-1]
            )
            scale = max(fit_scales(size[0], size[1], canvas, self.resize))
            pixels = image.read(scale) if isinstance(image, ImageFile) else reduce_for(image, scale)
        except UserError as error:
            return np.zeros((canvas.height, canvas.width, 3), np.uint8), error
        placement = Placement.centred(size[0], size[1], canvas, self.resize)
        return placement.on_canvas(placement.visible_part(pixels)), placement

    def _start(self, canvases: np.ndarray, score: float) -> Detections:
        images = jax.device_put(canvases, _sharding("image"))
        thresholds = np.float32(score), np.float32(self.nms_iou)
        return _detect(
            self.detector, self._placed_variables, images, *thresholds, self.max_detections
        )

    def _finish(
        self, detections: Detections, placements: Sequence[Placement | UserError]
    ) -> Iterator[Prediction | UserError]:
        rows = zip(placements, *jax.device_get(detections), strict=False)  # padding is left over
        for placement, boxes, scores, labels, valid in rows:
            if isinstance(placement, UserError):
                yield placement
                continue
            boxes = placement.to_original(boxes)
            inside = np.all(boxes[:, 2:] > boxes[:, :2], axis=1)
            yield Prediction(boxes, scores, labels, self.classes).select(valid & inside)


@partial(jax.jit, static_argnums=(0, 5))
def _detect(detector: Detector, variables: Variables, *arguments: Any) -> Any:
    return detector.apply(variables, *arguments, method="detect")


def _sharding(*axes: str) -> NamedSharding:
    return NamedSharding(Mesh(np.array(jax.devices()), ("image",)), PartitionSpec(*axes))


def _opened(source: Source) -> ImageFile | Pixels:
    if isinstance(source, ImageFile):
        return source
    if isinstance(source, str | os.PathLike):
        return ImageFile.probe(Path(source))
    if isinstance(source, Image.Image):
        upright = ImageOps.exif_transpose(source)
        if upright.mode.startswith("I;16"):  # Pillow's own conversion would saturate
            upright = Image.fromarray((np.asarray(upright) >> 8).astype(np.uint8))
        source = np.asarray(upright.convert("RGB"))
    pixels = np.asarray(source)
    if pixels.dtype != np.uint8 or pixels.shape[2:] != (3,) or pixels.size == 0:
        raise UserError(
            f"expected uint8 RGB of shape (height, width, 3), not {pixels.dtype} {pixels.shape}"
        )
    return pixels
