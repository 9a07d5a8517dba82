"""A trained detector, applied to images of any size."""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import batched, chain, islice
from operator import itemgetter
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from detectors.ahead import mapped_ahead
from detectors.boxes import areas
from detectors.data import selective_search
from detectors.data.framing import Framing
from detectors.data.images import ImageFile, Pixels, default_workers, reduce_for
from detectors.data.placement import Placement
from detectors.data.sources import Source, opened, pixels_of
from detectors.engine import hosts, tiles
from detectors.engine.devices import batches_side_by_side, compute_dtype
from detectors.engine.display import Found, FoundList
from detectors.engine.network import Network
from detectors.errors import UserError
from detectors.models.detector import Detector, Variables
from detectors.structures import DISPLAY_SCORE, Canvas, Detections, Prediction
from detectors.weights.bundle import USAGE, Bundle

if TYPE_CHECKING:
    from detectors.engine.workdir import RunRecord, Workdir

# Per device. A CPU is fastest on single images, whose maps stay in its cache.
_ACCELERATOR_BATCH, _ACCELERATOR_PIXELS = 16, 2**22


def framing_for(detector: Detector, resize: str, long_side_ratio: float) -> Framing:
    canvas, multiple = detector.canvas, detector.canvas_multiple
    if multiple is None and resize == "short_side":
        raise UserError("resize cannot be short_side: this model's layers fit only one canvas")
    if multiple and (canvas.width % multiple or canvas.height % multiple):
        raise UserError(f"data.image_size must be a multiple of {multiple}, not {canvas}")
    return Framing(canvas, resize, long_side_ratio, multiple or 1)


class Prepared(NamedTuple):
    pixels: Pixels
    placement: Placement
    proposals: np.ndarray | None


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
    proposal_source: Any = selective_search.NAME  # what `proposals.proposer` takes
    record: RunRecord | None = None  # of the run that trained it, where that was one of ours
    step: int | None = None

    @classmethod
    def of(cls, record: RunRecord, workdir: Workdir, variables: Variables, step: int) -> Predictor:
        data, detect = record.config["data"], record.config["detect"]
        return cls(
            record.detector(),
            variables,
            tuple(record.classes),
            data["resize"],
            detect["min_score"],
            detect["nms_iou"],
            record.max_detections,
            data.get("long_side_ratio", cls.long_side_ratio),
            workdir.resolved(data.get("proposals", cls.proposal_source)),
            record,
            step,
        )

    @classmethod
    def unbundled(cls, bundle: Bundle) -> Predictor:
        detector = bundle.detector(compute_dtype("auto"))
        return cls(detector, unflatten_dict(bundle.arrays), **bundle.usage())

    def bundled(self) -> Bundle:
        detector, settings = self.detector, {key: getattr(self, key) for key in USAGE}
        if not str(self.proposal_source).startswith(selective_search.NAME):
            settings["proposal_source"] = ""  # an RPN is a file of its own
        section = detector.config_section()
        model = section | {key: getattr(detector, key) for key in section if key != "name"}
        arrays = flatten_dict(jax.device_get(self.variables))
        return Bundle(arrays, model, canvas=detector.canvas, **settings)

    def adjusted(
        self, size: int | None = None, proposals: int | None = None, **settings: Any
    ) -> Predictor:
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
        if settings.get("proposal_source") and not any(detector.proposal_counts):
            raise UserError(f"this {type(detector).__name__} is not given proposals")
        given = {key: value for key, value in settings.items() if value is not None}
        return replace(self, detector=detector, **given)

    @cached_property
    def framing(self) -> Framing:
        return framing_for(self.detector, self.resize, self.long_side_ratio)

    def __repr__(self) -> str:
        return (
            f"<{type(self.detector).__name__} at {self.detector.canvas}: {', '.join(self.classes)}>"
        )

    def predict(
        self,
        images: Source | Iterable[Source],
        score: float = DISPLAY_SCORE,
        tile: int | None = None,
    ) -> FoundList:
        """A list with a prediction for each path, PIL image or RGB uint8 array.

        With `tile`, an image is also seen in overlapping squares of that many pixels.
        """
        several = (
            images.ndim == 4 if isinstance(images, np.ndarray) else isinstance(images, Iterable)
        )
        given: Any = images
        sources = list(given) if several and not isinstance(images, str) else [given]
        return FoundList(
            Found.in_picture(found, partial(pixels_of, source))
            for source, found in zip(sources, self.stream(sources, score, tile), strict=True)
        )

    def stream(
        self, images: Iterable[Source], score: float = DISPLAY_SCORE, tile: int | None = None
    ) -> Iterator[Prediction]:
        """Predictions in order, for any number of images, in bounded memory.

        Decoding, the network and the caller's work overlap.
        """
        if tile:
            yield from self._in_tiles(images, score, tile)
            return
        size = jax.local_device_count()
        if jax.default_backend() != "cpu":
            fitting = _ACCELERATOR_PIXELS // math.prod(self.framing.largest)
            alone = isinstance(images, Sequence) and len(images) <= size
            size *= 1 if alone else int(np.clip(fitting, 1, _ACCELERATOR_BATCH))
        # Images on several canvases are sorted within a larger chunk, to fill their batches.
        chunk = size * (8 if self.resize == "short_side" and size > 1 else 1)
        prepared = mapped_ahead(self._prepare, images, default_workers(), reach=2 * chunk)
        running: deque[Iterator[Prediction]] = deque()
        for part in batched(prepared, chunk, strict=False):
            running.append(self._start(part, size, score))
            if len(running) > batches_side_by_side():
                yield from running.popleft()
        yield from chain(*running)

    def predict_together(self, images: Sequence[Source], score: float) -> list[Prediction]:
        """Every host of a run calls this, takes its share, and gets all the predictions."""
        count = jax.process_count()
        shares = hosts.gathered(lambda: [*self.stream(images[jax.process_index() :: count], score)])
        return [shares[row % count][row // count] for row in range(len(images))]

    def _in_tiles(self, images: Iterable[Source], score: float, side: int) -> Iterator[Prediction]:
        if side < tiles.MIN_TILE:
            raise UserError(f"a tile must be {tiles.MIN_TILE} pixels or more, not {side}")
        layouts: deque[np.ndarray] = deque()

        def crops() -> Iterator[Pixels]:
            for pixels in map(pixels_of, images):
                layouts.append(windows := tiles.tile_windows(pixels.shape[1], len(pixels), side))
                yield from (pixels[y1:y2, x1:x2] for x1, y1, x2, y2 in windows)

        for first in (parts := self.stream(crops(), score)):
            windows = layouts.popleft()
            yield tiles.merged([first, *islice(parts, len(windows) - 1)], windows, self.nms_iou)

    def _prepare(self, source: Source) -> Prepared:
        image = opened(source)
        size = (image.width, image.height) if isinstance(image, ImageFile) else image.shape[1::-1]
        scale = max(self.framing.scales(size[0], size[1]))
        pixels = image.read(scale) if isinstance(image, ImageFile) else reduce_for(image, scale)
        placement = self.framing.place(size[0], size[1])
        proposals = None
        if count := self.detector.proposal_counts[1]:
            boxes = placement.to_canvas(self._proposer(image))
            proposals = np.pad(boxes, ((0, count - len(boxes)), (0, 0)))
        return Prepared(placement.on_canvas(placement.visible_part(pixels)), placement, proposals)

    @cached_property
    def _proposer(self) -> Callable[[ImageFile | Pixels], np.ndarray]:
        from detectors.engine.proposals import proposer  # which may load another predictor

        return proposer(self.proposal_source, self.detector.proposal_counts[1])

    def _start(self, chunk: Sequence[Prepared], size: int, score: float) -> Iterator[Prediction]:
        """Queues the work now. Reading the result waits for it."""
        by_canvas: dict[Canvas, list[int]] = defaultdict(list)
        for position, image in enumerate(chunk):
            by_canvas[image.placement.canvas].append(position)
        batches = []
        for own in by_canvas.values():
            for positions in (own[first : first + size] for first in range(0, len(own), size)):
                padded = [chunk[i] for i in positions + positions[-1:] * (size - len(positions))]
                batches.append((positions, self._queue(padded, score)))

        def results() -> Iterator[Prediction]:
            rows = {
                position: jax.tree.map(itemgetter(row), detections)
                for positions, detections in ((own, wait()) for own, wait in batches)
                for row, position in enumerate(positions)
            }
            for position, image in enumerate(chunk):
                yield self._in_own_pixels(rows[position], image.placement)

        return results()

    @cached_property
    def _network(self) -> Network:
        return Network(self.detector, self.variables, self.max_detections)

    def _queue(self, images: Sequence[Prepared], score: float) -> Callable[[], Detections]:
        rows = [(x.pixels, x.placement.window, x.proposals) for x in images]
        pixels, windows, proposals = jax.tree.map(lambda *x: np.stack(x), *rows)
        return self._network.queue(pixels, windows, proposals, score, self.nms_iou)

    def _in_own_pixels(self, found: Any, placement: Placement) -> Prediction:
        boxes, proposals = placement.to_original(found.boxes), None
        if found.proposals is not None:
            proposals = placement.to_original(found.proposals)
            proposals = proposals[areas(proposals) > 0]
        prediction = Prediction(boxes, found.scores, found.labels, self.classes, proposals)
        return prediction.select(found.valid & np.all(boxes[:, 2:] > boxes[:, :2], axis=1))
