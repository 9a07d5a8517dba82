"""A trained detector, applied to images of any size."""

import math
import os
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from PIL import Image, ImageOps

from detectors.boxes import areas
from detectors.data.framing import Framing
from detectors.data.images import ImageFile, Pixels, default_workers, reduce_for
from detectors.data.placement import Placement
from detectors.engine import hosts
from detectors.engine.devices import compute_dtype
from detectors.engine.workdir import RunRecord
from detectors.errors import UserError
from detectors.models.detector import Detector, Variables
from detectors.structures import DISPLAY_SCORE, Canvas, Detections, Prediction
from detectors.weights.bundle import Bundle

Source = str | os.PathLike[str] | ImageFile | Image.Image | np.ndarray

# Per device. A CPU is no faster on more than one image.
_ACCELERATOR_BATCH, _ACCELERATOR_PIXELS = 16, 2**22
_BUNDLED = ("classes", "resize", "long_side_ratio", "min_score", "nms_iou", "max_detections")


def framing_for(detector: Detector, resize: str, long_side_ratio: float) -> Framing:
    canvas, multiple = detector.canvas, detector.canvas_multiple
    if multiple is None and resize == "short_side":
        raise UserError("resize cannot be short_side: this model's layers fit only one canvas")
    if multiple and (canvas.width % multiple or canvas.height % multiple):
        raise UserError(f"data.image_size must be a multiple of {multiple}, not {canvas}")
    return Framing(canvas, resize, long_side_ratio, multiple or 1)


class _Prepared(NamedTuple):
    pixels: Pixels
    placement: Placement


@dataclass(frozen=True, eq=False)
class Predictor:
    detector: Detector
    variables: Variables
    classes: tuple[str, ...]
    resize: str
    min_score: float = 0.005  # the lowest that counts towards AP
    nms_iou: float = 0.45
    max_detections: int = 100
    long_side_ratio: float = Framing.long_side_ratio
    record: RunRecord | None = None  # of the run that trained it, where that was one of ours
    step: int | None = None

    @classmethod
    def of(cls, record: RunRecord, variables: Variables, step: int) -> "Predictor":
        data, detect = record.config["data"], record.config["detect"]
        limits = detect["min_score"], detect["nms_iou"], record.max_detections
        ratio = data.get("long_side_ratio", cls.long_side_ratio)
        classes = tuple(record.classes)
        return cls(
            record.detector(), variables, classes, data["resize"], *limits, ratio, record, step
        )

    @classmethod
    def unbundled(cls, bundle: Bundle) -> "Predictor":
        settings = {key: getattr(bundle, key) for key in _BUNDLED}
        return cls(
            bundle.detector(compute_dtype("auto")), unflatten_dict(bundle.arrays), **settings
        )

    def bundled(self) -> Bundle:
        detector, settings = self.detector, {key: getattr(self, key) for key in _BUNDLED}
        section = detector.config_section()
        model = section | {key: getattr(detector, key) for key in section if key != "name"}
        arrays = flatten_dict(jax.device_get(self.variables))
        return Bundle(arrays, model, canvas=detector.canvas, **settings)

    def adjusted(
        self, size: int | None = None, proposals: int | None = None, **settings: Any
    ) -> "Predictor":
        """The same weights with another canvas width, number of proposals, or field of this class.

        None leaves a setting as it is.
        """
        detector, (width, height) = self.detector, self.detector.canvas
        if size is not None and size != width:
            multiple = detector.canvas_multiple
            if multiple is None or size % multiple:
                fits = f"multiples of {multiple}" if multiple else f"only {width}"
                raise UserError(f"the size cannot be {size}: this model's layers fit {fits}")
            rows = max(round(size * height / width / multiple), 1) * multiple
            detector = detector.clone(canvas=Canvas(size, rows))
        if proposals is not None:
            if "test_proposals" not in detector.CAPS:
                raise UserError(f"a {type(detector).__name__} makes no proposals")
            detector = detector.clone(test_proposals=proposals)
        given = {key: value for key, value in settings.items() if value is not None}
        return replace(self, detector=detector, **given)

    @cached_property
    def framing(self) -> Framing:
        return framing_for(self.detector, self.resize, self.long_side_ratio)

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
        size = jax.local_device_count()
        if jax.default_backend() != "cpu":
            fitting = _ACCELERATOR_PIXELS // math.prod(self.framing.largest)
            size *= int(np.clip(fitting, 1, _ACCELERATOR_BATCH))
        # Images on several canvases are sorted within a larger chunk, to fill their batches.
        chunk = size * (8 if self.resize == "short_side" and size > 1 else 1)
        remaining = iter(images)
        decoding: deque[Iterator[_Prepared | UserError]] = deque()
        running: deque[Iterator[Prediction | UserError]] = deque()
        with ThreadPoolExecutor(default_workers()) as pool:
            while (sources := list(islice(remaining, chunk))) or decoding or running:
                if sources:
                    decoding.append(pool.map(self._prepare, sources))
                if decoding and (len(decoding) > 2 or not sources):
                    running.append(self._start(list(decoding.popleft()), size, score))
                if running and (len(running) > 1 or not sources):
                    yield from running.popleft()

    def predict_together(self, images: Sequence[Source], score: float) -> list[Prediction]:
        """Every host of a run calls this, takes its share, and gets all the predictions."""
        count = jax.process_count()
        shares = hosts.gathered(lambda: self.predict(images[jax.process_index() :: count], score))
        return [shares[row % count][row // count] for row in range(len(images))]

    def _prepare(self, source: Source) -> _Prepared | UserError:
        try:
            image = _opened(source)
            size = (
                (image.width, image.height) if isinstance(image, ImageFile) else image.shape[1::-1]
            )
            scale = max(self.framing.scales(size[0], size[1]))
            pixels = image.read(scale) if isinstance(image, ImageFile) else reduce_for(image, scale)
        except UserError as error:
            return error
        placement = self.framing.place(size[0], size[1])
        return _Prepared(placement.on_canvas(placement.visible_part(pixels)), placement)

    def _start(
        self, chunk: Sequence[_Prepared | UserError], size: int, score: float
    ) -> Iterator[Prediction | UserError]:
        """Queues the work now. Reading the result waits for it."""
        by_canvas: dict[Canvas, dict[int, _Prepared]] = defaultdict(dict)
        for position, image in enumerate(chunk):
            if isinstance(image, _Prepared):
                by_canvas[image.placement.canvas][position] = image
        batches = []
        for images in by_canvas.values():
            for first in range(0, len(images), size):
                positions = list(images)[first : first + size]
                padded = [images[i] for i in positions + positions[-1:] * (size - len(positions))]
                batches.append((positions, self._run(padded, score)))

        def results() -> Iterator[Prediction | UserError]:
            rows = {
                position: jax.tree.map(itemgetter(row), detections)
                for positions, detections in jax.device_get(batches)
                for row, position in enumerate(positions)
            }
            for position, image in enumerate(chunk):
                if isinstance(image, UserError):
                    yield image
                else:
                    yield self._in_own_pixels(rows[position], image.placement)

        return results()

    def _run(self, images: Sequence[_Prepared], score: float) -> Detections:
        arrays = [x.pixels for x in images], [x.placement.window for x in images]
        placed = jax.device_put([np.stack(x) for x in arrays], _sharding("image"))
        thresholds = np.float32(score), np.float32(self.nms_iou)
        return _detect(
            self.detector, self.max_detections, self._placed_variables, *placed, *thresholds
        )

    def _in_own_pixels(self, found: Any, placement: Placement) -> Prediction:
        boxes, proposals = placement.to_original(found.boxes), None
        if found.proposals is not None:
            proposals = placement.to_original(found.proposals)
            proposals = proposals[areas(proposals) > 0]
        prediction = Prediction(boxes, found.scores, found.labels, self.classes, proposals)
        return prediction.select(found.valid & np.all(boxes[:, 2:] > boxes[:, :2], axis=1))


@partial(jax.jit, static_argnums=(0, 1))
def _detect(detector: Detector, max_detections: int, variables: Variables, *inputs: Any) -> Any:
    return detector.apply(variables, *inputs, max_detections, method="detect_in")


def _sharding(*axes: str) -> NamedSharding:
    return NamedSharding(Mesh(np.array(jax.local_devices()), ("image",)), PartitionSpec(*axes))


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
