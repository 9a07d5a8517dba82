"""Training batches through Grain. A batch is a pure function of the seed and the step."""

from collections.abc import Generator, Sequence
from contextlib import closing
from functools import cache

import grain
import numpy as np

from detectors.data.augment import Augmentation
from detectors.data.images import Pixels
from detectors.data.placement import fit_scales
from detectors.data.records import Example
from detectors.structures import Batch, Canvas

STEPS_PER_CANVAS = 10
_CACHE_BYTES = 2**30  # datasets that decode to less are decoded only once
_CANVAS_STREAM, _AUGMENT_STREAM = 0, 1


def scaled_canvases(canvas: Canvas, ratios: Sequence[float], multiple: int) -> list[Canvas]:
    """Canvases of one shape, a multiple apart in width, from the first ratio to the second."""
    low, high = (max(round(canvas.width * ratio / multiple), 1) for ratio in ratios)
    return [
        Canvas(units * multiple, max(round(units * canvas.height / canvas.width), 1) * multiple)
        for units in range(low, high + 1)
    ]


class TrainingBatches:
    """Endless epochs, each in a new order. Batches run across the ends of epochs."""

    def __init__(
        self,
        examples: Sequence[Example],
        batch_size: int,
        canvases: Sequence[Canvas],
        resize: str,
        augmentation: Augmentation,
        seed: int,
    ) -> None:
        self._batch_size, self._canvases, self._resize = batch_size, canvases, resize
        self._augmentation, self._seed = augmentation, seed
        self._order = grain.MapDataset.source(examples).shuffle(seed).repeat()
        most_objects = max(int(np.sum(~example.difficult)) for example in examples)
        self._capacity = 1 << max(most_objects - 1, 0).bit_length()
        decoded_bytes = sum(
            3 * example.image.width * example.image.height * min(2 * self._scale(example), 1) ** 2
            for example in examples
        )
        self._pixels = cache(self._decode) if decoded_bytes <= _CACHE_BYTES else self._decode

    def examples(self, step: int) -> list[Example]:
        return [self._order[step * self._batch_size + row] for row in range(self._batch_size)]

    def batch(self, step: int) -> Batch:
        canvas_rng = np.random.default_rng([self._seed, _CANVAS_STREAM, step // STEPS_PER_CANVAS])
        canvas = self._canvases[int(canvas_rng.integers(len(self._canvases)))]
        rng = np.random.default_rng([self._seed, _AUGMENT_STREAM, step])
        batch = Batch.blank(self._batch_size, canvas, self._capacity)
        for row, example in enumerate(self.examples(step)):
            batch.images[row], boxes, labels = self._augmentation.apply(
                example, self._pixels(example), canvas, self._resize, rng
            )
            filled = row, slice(len(boxes))
            batch.boxes[filled], batch.labels[filled], batch.valid[filled] = boxes, labels, True
        return batch

    def stream(self, start: int, stop: int, workers: int) -> Generator[Batch]:
        """Threads work ahead; OpenCV lets them run side by side."""
        batches = grain.MapDataset.range(start, stop).map(self.batch)
        options = grain.ReadOptions(num_threads=workers, prefetch_buffer_size=workers + 2)
        with closing(batches.to_iter_dataset(options).__iter__()) as iterator:
            yield from iterator

    def _scale(self, example: Example) -> float:
        """The largest scale at which this image is drawn."""
        scales = fit_scales(
            example.image.width, example.image.height, max(self._canvases), self._resize
        )
        return max(scales) * self._augmentation.scale[1]

    def _decode(self, example: Example) -> Pixels:
        return example.image.read(self._scale(example), rough=True)
