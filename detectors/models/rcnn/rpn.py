"""The region proposal network (Ren et al., 2015, section 3.1).

Anchors are numbered level by level, then by row, column and shape.
Axes: n images, a anchors, k sampled anchors, p proposals.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from optax import sigmoid_binary_cross_entropy

from detectors import ops
from detectors.models.detector import Mean, Objects, Windows
from detectors.models.rcnn.styles import Style
from detectors.nets.layers import ConvBlock, Map
from detectors.ops.roi import cell_table

_POSITIVE_SHARE = 0.5

Anchors = Sequence[Float[Array, "_ 4"]]  # for each level


class Proposals(NamedTuple):
    boxes: Float[Array, "n p 4"]  # best first
    valid: Bool[Array, "n p"]


class Rpn(nn.Module):
    features: int
    anchors_per_cell: int
    style: Style
    nms_iou: float
    without: str = "nothing"

    @nn.compact
    def __call__(self, padded: Map) -> tuple[Float[Array, "n a"], Float[Array, "n a 4"]]:
        """Objectness logits and box deltas for every 3x3 window of a map."""
        layer = partial(ConvBlock, norm=False, kernel_init=nn.initializers.normal(0.01))
        hidden = layer(self.features, 3, padding=0, activation="relu", name="hidden")(padded)

        def output(depth: int, name: str) -> Array:
            x = layer(depth * self.anchors_per_cell, activation="linear", name=name)(hidden)
            return x.reshape(len(x), -1, depth)

        scores = output(2 if self.style.two_way else 1, "objectness")
        logits = scores[..., 1] - scores[..., 0] if self.style.two_way else scores[..., 0]
        return logits, output(4, "boxes")

    def propose(
        self, maps: Sequence[Map], anchors: Anchors, windows: Windows, candidates: int, count: int
    ) -> Proposals:
        """Each level gives its best `candidates`, and NMS keeps `count`. No gradient flows back."""
        outputs = [self(jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))) for x in maps]

        def best(logits: Array, deltas: Array, anchors: Array, window: Array) -> tuple[Array, ...]:
            if self.without == "scores":
                logits = jax.random.uniform(jax.random.key(0), logits.shape)
            boxes = anchors if self.without == "boxes" else ops.decode_boxes(deltas, anchors)
            boxes = ops.clip(boxes, window)
            large = ops.centres_and_sizes(boxes)[1].min(axis=-1) >= self.style.min_side
            usable = large & _centred_in(anchors, window)
            scores, rows = jax.lax.top_k(
                jnp.where(usable, logits, -jnp.inf), min(candidates, len(logits))
            )
            return boxes[rows], scores

        def one_image(outputs: Sequence[tuple[Array, Array]], window: Array) -> Proposals:
            levels = [best(*x, level, window) for x, level in zip(outputs, anchors, strict=True)]
            boxes, scores = map(jnp.concatenate, zip(*levels, strict=True))
            level: Any = np.repeat(range(len(levels)), [len(x) for x, _ in levels])
            rows, valid = ops.nms(boxes, scores, count, self.nms_iou, level, scores > -jnp.inf)
            return Proposals(jnp.where(valid[:, None], boxes[rows], 0), valid)

        return jax.vmap(one_image)(jax.lax.stop_gradient(outputs), windows)

    def loss(
        self,
        maps: Sequence[Map],
        anchors: Anchors,
        windows: Windows,
        objects: Objects,
        count: int,
        hyper: Mapping[str, Array],
    ) -> dict[str, Mean]:
        """Runs the network again on the sampled cells alone, which spares a dense backward pass."""
        boxes = jnp.concatenate(anchors)

        def targets(key: Array, objects: Objects, window: Array) -> tuple[ops.Sample, Array]:
            usable = _centred_in(boxes, window)
            if not self.style.border_anchors:
                usable &= jnp.all(ops.clip(boxes, window) == boxes, axis=-1)
            overlaps = jnp.where(usable, ops.pairwise(ops.iou, objects.boxes, boxes), 0)
            thresholds = hyper["rpn_positive_iou"], hyper["rpn_negative_iou"]
            matches = ops.match_by_overlap(overlaps, objects.valid, *thresholds, keep_best=True)
            negative = matches.negative & usable & ~objects.in_crowd(boxes)
            sample = ops.sample_balanced(
                key, matches.positive & usable, negative, count, _POSITIVE_SHARE
            )
            wanted = objects.boxes[matches.row[sample.indices]]
            return sample, ops.encode_boxes(wanted, boxes[sample.indices])

        keys = jax.random.split(self.make_rng("dropout"), len(windows))
        sample, wanted = jax.vmap(targets)(keys, objects, windows)
        cells, shapes = jnp.divmod(sample.indices, self.anchors_per_cell)
        patches = jax.vmap(_patches)(maps, cells)
        own = jnp.arange(shapes.size), shapes.ravel()
        logits, deltas = (
            x[own].reshape(*shapes.shape, *x.shape[2:]) for x in self(jnp.concatenate(patches))
        )
        objectness = sigmoid_binary_cross_entropy(logits, sample.positive)
        box = ops.smooth_l1(deltas - wanted, hyper["rpn_knee"]).sum(axis=-1)
        size = sample.valid.sum()
        return {
            "rpn_objectness": Mean(jnp.sum(objectness, where=sample.valid), size),
            "rpn_box": Mean(jnp.sum(box, where=sample.positive), size),
        }


def _centred_in(anchors: Float[Array, "a 4"], window: Float[Array, "4"]) -> Bool[Array, " a"]:
    x, y = jnp.unstack(ops.centres_and_sizes(anchors)[0], axis=-1)
    return (x >= window[0]) & (y >= window[1]) & (x < window[2]) & (y < window[3])


def _patches(maps: Sequence[Array], cells: Int[Array, " k"]) -> Float[Array, "k 3 3 c"]:
    """What surrounds each cell of one image's maps, with zeros past the edge."""
    table, firsts = cell_table(maps)
    cells = cells[:, None, None]
    levels = jnp.sum(cells[..., None] >= firsts, axis=-1) - 1
    height, width = jnp.unstack(jnp.asarray([x.shape[:2] for x in maps])[levels], axis=-1)
    row, column = jnp.divmod(cells - firsts[levels], width)
    rows, columns = row + jnp.arange(-1, 2)[:, None], column + jnp.arange(-1, 2)
    inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    places = jnp.where(inside, firsts[levels] + rows * width + columns, 0)
    return jnp.where(inside[..., None], table[places], 0)
