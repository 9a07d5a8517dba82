"""A trained detector, applied to images of any size."""

import os
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from PIL import Image, ImageOps

from detectors.data.images import ImageFile, Pixels, reduce_for
from detectors.data.placement import Placement, fit_scales
from detectors.engine.devices import compute_dtype, default_workers
from detectors.engine.workdir import RunRecord, Workdir
from detectors.errors import UserError
from detectors.models.detector import Detector, Variables, build_detector
from detectors.structures import Detections, Prediction

Source = str | os.PathLike[str] | ImageFile | Image.Image | np.ndarray

DISPLAY_SCORE = 0.25
_ACCELERATOR_BATCH = 16  # per device; a CPU is no faster on more than one image


@dataclass(frozen=True, eq=False)
class Predictor:
    detector: Detector
    variables: Variables
    record: RunRecord
    step: int
    resize: str
    nms_iou: float

    @classmethod
    def of(cls, record: RunRecord, variables: Variables, step: int) -> "Predictor":
        config = record.config
        variables = jax.device_put(variables, _sharding())
        resize, nms_iou = config["data"]["resize"], config["detect"]["nms_iou"]
        return cls(recorded_detector(record), variables, record, step, resize, nms_iou)

    def __repr__(self) -> str:
        return (
            f"<{type(self.detector).__name__} at {self.image_size} for {', '.join(self.classes)}>"
        )

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(self.record.classes)

    @property
    def image_size(self) -> int:
        return int(self.record.config["data"]["image_size"])

    def with_options(self, resize: str | None = None, nms_iou: float | None = None) -> "Predictor":
        nms_iou = self.nms_iou if nms_iou is None else nms_iou
        return replace(self, resize=resize or self.resize, nms_iou=nms_iou)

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
        side = self.image_size
        try:
            image = _opened(source)
            size = (
                (image.width, image.height) if isinstance(image, ImageFile) else image.shape[1::-1]
            )
            scale = max(fit_scales(size[0], size[1], side, self.resize))
            pixels = image.read(scale) if isinstance(image, ImageFile) else reduce_for(image, scale)
        except UserError as error:
            return np.zeros((side, side, 3), np.uint8), error
        placement = Placement.centred(size[0], size[1], side, self.resize)
        return placement.on_canvas(placement.visible_part(pixels)), placement

    def _start(self, canvases: np.ndarray, score: float) -> Detections:
        images = jax.device_put(canvases, _sharding("image"))
        thresholds = np.float32(score), np.float32(self.nms_iou)
        return _detect(
            self.detector, self.variables, images, *thresholds, self.record.max_detections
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


def load(model: str | os.PathLike[str]) -> Predictor:
    """Opens a work folder, or its `checkpoints/best` or `checkpoints/latest`."""
    path = Path(model).expanduser()
    chosen = path.match("checkpoints/best") or path.match("checkpoints/latest")
    workdir = Workdir(path.parents[1] if chosen else path)
    record = workdir.read_record()
    if record is None:
        cause = "it has no run.json" if path.exists() else "there is no such folder"
        raise UserError(f"{path} is not the work folder of a run: {cause}")
    checkpoints = getattr(workdir, path.name) if chosen else workdir.final(record)
    if checkpoints.step is None:
        raise UserError(f"{path} has no checkpoint yet")
    variables = checkpoints.restore("weights", recorded_detector(record).variable_shapes())
    return Predictor.of(record, variables, checkpoints.step)


def recorded_detector(record: RunRecord) -> Detector:
    dtype = compute_dtype(record.config["train"]["precision"])
    return build_detector(record.model, len(record.classes), dtype)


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
