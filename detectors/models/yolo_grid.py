"""YOLO's predictors, one per cell and anchor, and the code between their outputs and boxes.

Predictors are numbered level by level, then by row, column and anchor. Axes: p predictors, a
anchors, m objects.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from detectors import ops
from detectors.ops.coder import MIN_SIDE

_MAX_LOG_SIZE = 20.0  # far past any real box, and areas still fit float32


@dataclass(frozen=True)
class Level:
    rows: int
    columns: int
    stride: int
    anchors: tuple[int, ...]  # indices into the grid's anchors

    @property
    def size(self) -> int:
        return self.rows * self.columns * len(self.anchors)


class YoloGrid:
    def __init__(self, levels: Sequence[Level], anchors: Sequence[Sequence[float]]) -> None:
        self.levels = levels
        self.size = sum(level.size for level in levels)
        self.anchors = jnp.asarray(anchors, jnp.float32)

        cells, strides, anchor_indices = [], [], []
        for level in levels:
            row, column, anchor = np.indices((level.rows, level.columns, len(level.anchors)))
            cells.append(np.stack([column.ravel(), row.ravel()], axis=-1))
            strides.append(np.full((level.size, 1), level.stride))
            anchor_indices.append(np.asarray(level.anchors)[anchor.ravel()])
        self._cells = jnp.asarray(np.concatenate(cells), jnp.float32)
        self._strides = jnp.asarray(np.concatenate(strides), jnp.float32)
        self._priors = jnp.asarray(np.asarray(anchors)[np.concatenate(anchor_indices)], jnp.float32)

    def decode(self, outputs: Float[Array, "... p 4"]) -> Float[Array, "... p 4"]:
        """Boxes from x and y logits within the cell and log sizes relative to the anchor."""
        centres = (self._cells + jax.nn.sigmoid(outputs[..., :2])) * self._strides
        sizes = self._priors * jnp.exp(jnp.minimum(outputs[..., 2:], _MAX_LOG_SIZE))
        return ops.from_centres(centres, sizes)

    def encode(
        self, boxes: Float[Array, "m 4"], predictors: Int[Array, " m"]
    ) -> tuple[Float[Array, "m 2"], Float[Array, "m 2"]]:
        """Each box's position in its predictor's cell, in [0, 1], and its log size."""
        centres, sizes = ops.centres_and_sizes(boxes)
        positions = centres / self._strides[predictors] - self._cells[predictors]
        log_sizes = jnp.log(jnp.maximum(sizes, MIN_SIDE) / self._priors[predictors])
        return jnp.clip(positions, 0, 1), log_sizes

    def assign(self, boxes: Float[Array, "m 4"]) -> Int[Array, " m"]:
        """The predictor in each box's centre cell whose anchor fits best, of all levels."""
        centres, sizes = ops.centres_and_sizes(boxes)
        best = ops.match_by_shape(sizes, self.anchors)
        predictors, first = jnp.zeros_like(best), 0
        for level in self.levels:
            last_cell = jnp.asarray([level.columns - 1, level.rows - 1])
            column, row = jnp.clip((centres // level.stride).astype(jnp.int32), 0, last_cell).T
            is_best = best[:, None] == jnp.asarray(level.anchors)
            here = first + (row * level.columns + column) * len(level.anchors) + is_best.argmax(-1)
            predictors = jnp.where(is_best.any(-1), here, predictors)
            first += level.size
        return predictors
