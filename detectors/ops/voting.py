"""Box voting (Gidaris and Komodakis, 2015): the boxes that NMS drops correct those that it keeps.

Axes: n boxes, c classes, k kept boxes.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from detectors.ops.boxes import iou
from detectors.ops.portable import is_exporting

_KEPT_AT_ONCE = 128  # so that memory does not grow with k times n


def vote_boxes(
    boxes: Float[Array, "n 4"],
    scores: Float[Array, "n c"],
    rows: Int[Array, " k"],
    labels: Int[Array, " k"],
    iou_threshold: float | Array = 0.5,
) -> Float[Array, "k 4"]:
    """For each of `rows`, the mean of the boxes whose IoU with it is above `iou_threshold`.

    Each counts by its score for that row's label. A box that gets no vote stays as it is.
    """
    boxes, by_class = jnp.asarray(boxes, jnp.float32), jnp.asarray(scores, jnp.float32).T
    finite = jnp.where(jnp.abs(boxes) < jnp.inf, boxes, 0)  # no weight would cancel a NaN

    def vote(box: Array, own_scores: Array) -> Array:
        weights = jnp.where(iou(box, boxes) > iou_threshold, own_scores, 0)
        total = weights.sum()
        # An accelerator's usual precision would round the corners to whole pixels, or worse.
        return jnp.where(total > 0, jnp.dot(weights, finite, precision="highest") / total, box)

    if is_exporting():  # which knows no loop
        return jax.vmap(vote)(boxes[rows], by_class[labels])
    return jax.lax.map(
        lambda kept: vote(kept[0], by_class[kept[1]]),
        (boxes[rows], labels),
        batch_size=_KEPT_AT_ONCE,
    )
