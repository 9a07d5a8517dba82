"""Training batches through Grain. A batch is a pure function of the seed and the step."""

import math
from collections import defaultdict
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from functools import cache, lru_cache, partial
from typing import NamedTuple, cast

import grain
import numpy as np

from detectors.data.augment import Augmentation, Augmented, Read
from detectors.data.framing import Framing
from detectors.data.images import Pixels
from detectors.data.mosaic import Draw, mixup, mosaic
from detectors.data.records import Example
from detectors.structures import Batch

STEPS_PER_CANVAS = 10
_CACHE_BYTES = 2**30  # datasets that decode to less are decoded only once
_CANVAS_STREAM, _AUGMENT_STREAM, _ORDER_STREAM = range(3)
_MIXED_ROOM = 256  # object rows, beyond which mixing images asks for no more
_EPOCHS = 2**32  # as good as endless; Grain cannot mix datasets that are


class _Pool(NamedTuple):
    examples: Sequence[Example]
    pixels: Callable[[Example], Pixels] | None  # with None, each draw decodes its own

    def reader(self, example: Example) -> Read:
        if kept := self.pixels:
            return lambda _: kept(example)
        return partial(example.image.read, rough=True)


class TrainingBatches:
    """Endless epochs, each in a new order. Batches run across the ends of epochs.

    Images that need different canvases take turns, in proportion to their numbers.
    """

    def __init__(
        self,
        examples: Sequence[Example],
        batch_size: int,
        framings: Sequence[Framing],
        augmentation: Augmentation,
        seed: int,
        rows: Sequence[int] | None = None,
        proposals: int = 0,
        steps: float = math.inf,
    ) -> None:
        """`framings` grow in size; multi-scale training draws among them.

        A host fills only the `rows` of a batch that its devices take.
        """
        self._rows = range(batch_size) if rows is None else rows
        self._framings, self._augmentation, self._seed = framings, augmentation, seed
        self._examples, self._proposals = examples, proposals
        self._mixed_steps = steps * (1 - augmentation.unmixed_end)
        groups = defaultdict(list)
        for example in examples:
            size = example.image.width, example.image.height
            groups[tuple(framing.canvas_for(*size) for framing in framings)].append(example)
        self._order = grain.MapDataset.mix(
            [_epochs(group, seed).batch(batch_size, batch_fn=list) for group in groups.values()],
            [len(group) for group in groups.values()],
        )
        most_objects = max(map(_rows_needed, examples))
        room = most_objects * (4 if augmentation.mosaic or augmentation.mixup else 1)
        self._capacity = 1 << max(min(room, max(most_objects, _MIXED_ROOM)) - 1, 0).bit_length()
        decoded_bytes = sum(
            3 * example.image.width * example.image.height * min(2 * self._scale(example), 1) ** 2
            for example in examples
        )
        self._kept = cache(self._decode) if decoded_bytes <= _CACHE_BYTES else None

    def examples(self, step: int) -> list[Example]:
        return self._order[step]

    def batch(self, step: int) -> Batch:
        canvas_rng = np.random.default_rng([self._seed, _CANVAS_STREAM, step // STEPS_PER_CANVAS])
        framing = self._framings[int(canvas_rng.integers(len(self._framings)))]
        examples = self.examples(step)
        canvas = framing.canvas_for(examples[0].image.width, examples[0].image.height)
        batch = Batch.blank(len(examples), canvas, self._capacity, self._proposals, np.empty)
        augmentation = self._augmentation
        mixes = step < self._mixed_steps and bool(augmentation.mosaic or augmentation.mixup)
        if self._kept:
            pool = _Pool(self._examples, self._kept)
        else:  # images are then mixed with their batch-mates, which takes no further decoding
            pool = _Pool(examples, cache(self._decode) if mixes else None)
        for row in self._rows:
            rng = np.random.default_rng([self._seed, _AUGMENT_STREAM, step, row])
            onto = cast(Pixels, batch.images[row])
            drawn = self._drawn(examples[row], pool, framing, onto, mixes, rng)
            batch.windows[row] = drawn.window
            filled = row, slice(len(drawn.boxes))
            batch.boxes[filled], batch.labels[filled] = drawn.boxes, drawn.labels
            batch.valid[filled], batch.crowd[filled] = ~drawn.crowd, drawn.crowd
            if batch.proposals is not None:
                batch.proposals[row, : len(drawn.proposals)] = drawn.proposals[: self._proposals]
        return batch

    def as_sequence(self, steps: int) -> Sequence[Batch]:
        return grain.MapDataset.range(steps).map(self.batch)

    def stream(self, start: int, stop: int, workers: int) -> Generator[Batch]:
        """Threads work ahead; OpenCV lets them run side by side."""
        batches = grain.MapDataset.range(start, stop).map(self.batch)
        options = grain.ReadOptions(num_threads=workers, prefetch_buffer_size=workers + 2)
        with closing(batches.to_iter_dataset(options).__iter__()) as iterator:
            yield from iterator

    def _drawn(
        self,
        first: Example,
        pool: _Pool,
        framing: Framing,
        onto: Pixels,
        mixes: bool,
        rng: np.random.Generator,
    ) -> Augmented:
        augmentation, room = self._augmentation, self._capacity - _rows_needed(first)

        def draw(example: Example) -> Draw:
            return partial(augmentation.apply, example, pool.reader(example), framing, rng)

        def partners(chance: float, count: int) -> list[Example]:
            """None if their objects would not fit the batch, so that no label is dropped."""
            nonlocal room
            if not (mixes and chance and rng.random() < chance):
                return []
            drawn = [pool.examples[int(i)] for i in rng.integers(len(pool.examples), size=count)]
            if (needed := sum(map(_rows_needed, drawn))) > room:
                return []
            room -= needed
            return drawn

        others = partners(augmentation.mosaic, 3)
        drawn = mosaic([*map(draw, (first, *others))], onto, rng) if others else draw(first)(onto)
        for other in partners(augmentation.mixup, 1):
            drawn = mixup(drawn, draw(other)(np.empty_like(onto)), rng)
        return drawn

    def _scale(self, example: Example) -> float:
        """The largest scale at which this image is drawn."""
        scales = self._framings[-1].scales(example.image.width, example.image.height)
        return max(scales) * self._augmentation.largest_scale

    def _decode(self, example: Example) -> Pixels:
        return example.image.read(self._scale(example), rough=True)


def _epochs(examples: Sequence[Example], seed: int) -> grain.MapDataset:
    """Each in a new order. Grain's own shuffle is slow for a few hundred images."""

    @lru_cache(2)
    def order(epoch: int) -> np.ndarray:
        return np.random.default_rng([seed, _ORDER_STREAM, epoch]).permutation(len(examples))

    def example(position: int) -> Example:
        epoch, index = divmod(position, len(examples))
        return examples[order(epoch)[index]]

    return grain.MapDataset.range(_EPOCHS * len(examples)).map(example)


def _rows_needed(example: Example) -> int:
    return int(np.count_nonzero(example.crowd | ~example.difficult))
