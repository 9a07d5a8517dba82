"""Which anchor answers for which object, in one image; `vmap` does a batch.

Axes: a anchors, m object rows, of which `valid` marks the real ones. Other rows may hold anything.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from detectors.ops.boxes import from_centres, iou, pairwise


class Matches(NamedTuple):
    """An anchor that is neither positive nor negative is ignored."""

    row: Int[Array, " a"]  # the object that it overlaps most
    positive: Bool[Array, " a"]
    negative: Bool[Array, " a"]


def match_by_overlap(
    overlaps: Float[Array, "m a"],
    valid: Bool[Array, " m"],
    positive_from: float | Array,
    negative_below: float | Array,
    keep_best: bool = False,
) -> Matches:
    """Labels anchors by their highest overlap. Of equal objects, the first wins.

    With `keep_best`, the anchors that overlap an object most are positive whatever the overlap,
    provided there is one (Faster R-CNN, section 3.1.2).
    """
    # A last row that never wins keeps argmax defined when there are no rows at all.
    overlaps = jnp.pad(
        jnp.where(valid[:, None], overlaps, -1), ((0, 1), (0, 0)), constant_values=-1
    )
    highest = overlaps.max(axis=0)
    positive = highest >= positive_from
    if keep_best:
        is_best = (overlaps == overlaps.max(axis=1, keepdims=True)) & (overlaps > 0)
        positive |= is_best.any(axis=0)
    return Matches(overlaps.argmax(axis=0), positive, (highest < negative_below) & ~positive)


def match_greedily(
    overlaps: Float[Array, "m a"], valid: Bool[Array, " m"], threshold: float | Array
) -> Matches:
    """SSD's two steps: each object gets an anchor of its own, then the rest go by `threshold`.

    The first step pairs the highest overlap that is left, again and again. Pairs that are each
    other's best cannot disturb one another, so a round settles all of them at once.
    """

    def settle(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        owners, waiting, _ = state
        free = jnp.where(waiting[:, None] & (owners < 0), overlaps, 0)
        wanted = free.argmax(axis=1)
        waiting &= free.max(axis=1) > 0
        mutual = waiting & (free[:, wanted].argmax(axis=0) == jnp.arange(len(valid)))
        owners = jnp.maximum(owners, last_claims(wanted, mutual, len(owners)))
        return owners, waiting & ~mutual, mutual.any()

    rest = match_by_overlap(overlaps, valid, threshold, threshold)
    if not len(valid):
        return rest
    owners, _, _ = jax.lax.while_loop(
        lambda state: state[1].any() & state[2],
        settle,
        (jnp.full_like(rest.row, -1), valid, jnp.bool(True)),
    )
    owned = owners >= 0
    return Matches(
        jnp.where(owned, owners, rest.row), rest.positive | owned, rest.negative & ~owned
    )


def match_by_shape(sizes: Float[Array, "m 2"], anchors: Float[Array, "a 2"]) -> Int[Array, " m"]:
    """The anchor with the best IoU when both share a centre. Of equals, the first wins."""
    origin = jnp.zeros(2)
    return pairwise(iou, from_centres(origin, sizes), from_centres(origin, anchors)).argmax(axis=-1)


def last_claims(slots: Int[Array, " m"], valid: Bool[Array, " m"], count: int) -> Int[Array, " a"]:
    """For each of `count` slots, the last valid row that claims it, or -1."""
    rows = jnp.where(valid, jnp.arange(len(slots)), -1)
    return jnp.full(count, -1).at[slots].max(rows, mode="drop")
