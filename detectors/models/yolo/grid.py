"""The predictors of YOLOv2 and YOLOv3, one per cell and anchor: their boxes and their targets.

Predictors are numbered map by map, then by row, column and anchor. Each outputs x, y, w, h,
objectness and the classes. Axes: p predictors, m object rows, c classes.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from detectors import ops
from detectors.models.detector import Mean, Objects
from detectors.ops.coder import MIN_SIDE
from detectors.structures import Canvas

MAX_LOG_SIZE = 20.0  # far past any real box, and areas still fit float32
_ALL = slice(None)


class Level(NamedTuple):
    rows: int
    columns: int
    anchors: np.ndarray  # widths and heights in canvas pixels
    xy_scale: float = 1.0  # above 1, a centre can reach the edge of its cell
    direct: bool = True  # or else a centre moves freely, in units of its anchor's size


class Targets(NamedTuple):
    """A row for each claim of an object on a predictor. As in Darknet, the last claim wins."""

    predictors: Int[Array, " m"]
    boxes: Float[Array, "m 4"]
    assigned: Bool[Array, " m"]  # real, and the owner of its predictor
    positions: Float[Array, "m 2"]  # for `Grid.positions`
    log_sizes: Float[Array, "m 2"]
    box_weights: Float[Array, " m"]  # small boxes count up to twice
    all_classes: Float[Array, "m c"]  # of every object that shares the predictor
    iou: Float[Array, " m"]  # of the predictor's box with the object
    positive: Bool[Array, " p"]
    best_iou: Float[Array, " p"]  # of each predictor's box with any object
    in_crowd: Bool[Array, " p"]

    def total(self, errors: Array) -> Array:
        """The sum of per-object errors over the assigned objects."""
        return jnp.sum(errors.reshape(len(self.assigned), -1), where=self.assigned[:, None])

    def background(self, ignore_iou: Array) -> Bool[Array, " p"]:
        return ~self.positive & ~self.in_crowd & (self.best_iou <= ignore_iou)

    @property
    def mean_iou(self) -> Mean:
        return Mean(self.total(self.iou), self.assigned.sum())


def by_predictor(maps: Sequence[Array], num_classes: int) -> Float[Array, "p _"]:
    return jnp.concatenate([x.reshape(-1, 5 + num_classes) for x in maps])


class Grid:
    def __init__(self, levels: Sequence[Level], canvas: Canvas) -> None:
        self._canvas, self._direct = canvas, levels[0].direct
        by_anchor, tables, first = [], [], 0
        for rows, columns, anchors, xy_scale, _ in levels:
            count = len(anchors)
            by_anchor += [(first + slot, count, columns, rows) for slot in range(count)]
            row, column, slot = np.indices((rows, columns, count)).reshape(3, -1)
            shared = np.tile(
                [canvas.width / columns, canvas.height / rows, xy_scale], (len(row), 1)
            )
            tables.append(np.column_stack([column, row, anchors[slot], shared]))
            first += len(row)
        table = np.concatenate(tables).astype(np.float32)
        self._cells, self._priors, self._strides, self._xy_scales = map(
            jnp.asarray, np.split(table, [2, 4, 6], axis=1)
        )
        if not self._direct:
            self._xy_scales = self._priors / self._strides
        self._anchors = jnp.asarray(
            np.concatenate([level.anchors for level in levels]), jnp.float32
        )
        self._by_anchor = jnp.asarray(by_anchor)

    def positions(self, outputs: Float[Array, "p _"]) -> Float[Array, "p 2"]:
        """A half is the middle of the cell."""
        return jax.nn.sigmoid(outputs[:, :2]) if self._direct else outputs[:, :2] + 0.5

    def decode(
        self, outputs: Float[Array, "p _"], rows: Array | slice = _ALL
    ) -> Float[Array, "p 4"]:
        outputs = outputs[rows]
        positions = (self.positions(outputs) - 0.5) * self._xy_scales[rows] + 0.5
        sizes = self._priors[rows] * jnp.exp(jnp.minimum(outputs[:, 2:4], MAX_LOG_SIZE))
        return ops.from_centres((self._cells[rows] + positions) * self._strides[rows], sizes)

    def targets(
        self, outputs: Float[Array, "p _"], objects: Objects, anchor_ratio: Array | None = None
    ) -> Targets:
        """Each object goes to the anchor that fits its shape best, in the cell of its centre.

        With an `anchor_ratio`, it also goes to every anchor whose sides are within that factor of
        its own, there and in the two nearest cells.
        """
        predictors, positions, claimed = self._claims(objects, anchor_ratio)
        # An object's main claim comes after all the lesser ones, and so wins.
        rows = jnp.tile(jnp.arange(len(objects.valid)), len(predictors))
        predictors, positions, valid = predictors.ravel(), positions.reshape(-1, 2), claimed.ravel()
        boxes, labels = objects.boxes[rows], objects.labels[rows]
        sizes = ops.centres_and_sizes(boxes)[1]
        owners = ops.last_claims(predictors, valid, len(outputs))

        all_classes = jnp.zeros((len(boxes), outputs.shape[1] - 5))
        predicted = self.decode(jax.lax.stop_gradient(outputs))
        return Targets(
            predictors,
            boxes,
            assigned=owners[predictors] == jnp.arange(len(boxes)),
            positions=(positions - 0.5) / self._xy_scales[predictors] + 0.5,
            log_sizes=jnp.log(jnp.maximum(sizes, MIN_SIDE) / self._priors[predictors]),
            box_weights=2 - ops.area(boxes) / (self._canvas.width * self._canvas.height),
            all_classes=all_classes.at[owners[predictors], labels].max(valid * 1.0, mode="drop"),
            iou=ops.iou(predicted[predictors], boxes),
            positive=owners >= 0,
            best_iou=ops.pairwise(ops.iou, objects.boxes, predicted).max(axis=0, initial=0),
            in_crowd=objects.in_crowd(predicted),
        )

    def _claims(
        self, objects: Objects, anchor_ratio: Array | None
    ) -> tuple[Int[Array, "k m"], Float[Array, "k m 2"], Bool[Array, "k m"]]:
        """Predictors, the centre's position from each one's cell, and which claims are made."""
        centres, sizes = ops.centres_and_sizes(objects.boxes)
        anchors = ops.match_by_shape(sizes, self._anchors)[None]
        claimed, moves = objects.valid[None], jnp.zeros((1, 1, 2), int)
        if anchor_ratio is not None:
            count = len(self._anchors)
            ratios = jnp.maximum(sizes, MIN_SIDE) / self._anchors[:, None]
            fits = jnp.maximum(ratios, 1 / ratios).max(axis=-1) < anchor_ratio
            fits = objects.valid & (fits | (jnp.arange(count)[:, None] == anchors))
            every = jnp.broadcast_to(jnp.arange(count)[:, None], fits.shape)
            anchors, claimed = (
                jnp.vstack([every] * 3 + [anchors]),
                jnp.vstack([fits] * 3 + [claimed]),
            )
            moves = jnp.asarray(np.repeat([(1, 0), (0, 1), (0, 0)], (count, count, count + 1), 0))
            moves = moves[:, None]
        first, per_cell, columns, rows = jnp.unstack(self._by_anchor[anchors], axis=-1)
        counts = jnp.stack([columns, rows], axis=-1)
        cells, positions = locate(centres, self._canvas, counts)
        moves *= jnp.where(positions < 0.5, -1, 1)
        cells, positions = cells + moves, positions - moves
        claimed &= jnp.all((cells >= 0) & (cells < counts), axis=-1)
        predictors = first + (cells[..., 1] * columns + cells[..., 0]) * per_cell
        return jnp.where(claimed, predictors, 0), positions, claimed


def locate(
    centres: Float[Array, "m 2"], canvas: Canvas, cell_counts: Int[Array, "... 2"]
) -> tuple[Int[Array, "m 2"], Float[Array, "m 2"]]:
    """The column and row of each centre, and its position in that cell, from 0 to 1."""
    in_cells = centres * cell_counts / jnp.asarray(canvas)
    cells = jnp.clip(in_cells.astype(jnp.int32), 0, cell_counts - 1)
    return cells, jnp.clip(in_cells - cells, 0, 1)
