"""Exact greedy non-maximum suppression with static shapes and no cap on its input.

Candidates are ranked a chunk at a time, since the output is usually full long before the list
ends. A chunk is settled in tiles: a tile is tested against the boxes kept so far, and its own
overlaps are then iterated to their fixed point, which is the greedy result.

Axes: n boxes, c classes, k outputs.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from detectors.ops.boxes import iou, pairwise
from detectors.ops.portable import replaceable

_TILE, _BLOCK = 128, 64
_CHUNK_PER_OUTPUT = 2
# Up to this many pairs, testing all that wait against the kept boxes is cheaper than ranking them.
_SWEEP_PAIRS = 2**21


@replaceable
@partial(jax.jit, static_argnames="max_outputs")
def nms(
    boxes: Float[Array, "n 4"],
    scores: Float[Array, " n"],
    max_outputs: int = 100,
    iou_threshold: float | Array = 0.45,
    classes: Int[Array, " n"] | None = None,
    valid: Bool[Array, " n"] | None = None,
) -> tuple[Int[Array, " k"], Bool[Array, " k"]]:
    """Indices of the boxes that survive, best first, and a mask of the slots that are filled.

    A box is dropped when its IoU with a kept box of its class is above `iou_threshold`. Of equal
    scores the lower index wins. A NaN score counts as not valid. Unfilled slots hold index 0.
    """
    if boxes.shape != (*scores.shape, 4) or scores.ndim != 1:
        raise ValueError(
            f"expected boxes (n, 4) and scores (n,), not {boxes.shape}, {scores.shape}"
        )

    def look_up(indices: Array) -> tuple[Array, Array]:
        return boxes[indices], jnp.zeros_like(indices) if classes is None else classes[indices]

    return _suppress(scores, valid, look_up, max_outputs, iou_threshold)


@replaceable
@partial(jax.jit, static_argnames="max_outputs")
def multiclass_nms(
    boxes: Float[Array, "n 4"] | Float[Array, "n c 4"],
    scores: Float[Array, "n c"],
    max_outputs: int = 100,
    iou_threshold: float | Array = 0.45,
    valid: Bool[Array, "n c"] | None = None,
) -> tuple[Int[Array, " k"], Int[Array, " k"], Bool[Array, " k"]]:
    """`nms` over every pair of box and class: box indices, classes and the mask of filled slots.

    The classes share a box, or each has its own.
    """
    num_classes = scores.shape[1]
    sharing = num_classes if boxes.ndim == 2 else 1
    pairs, kept = _suppress(
        scores.ravel(),
        None if valid is None else valid.ravel(),
        lambda pairs: (boxes.reshape(-1, 4)[pairs // sharing], pairs % num_classes),
        max_outputs,
        iou_threshold,
    )
    return pairs // num_classes, pairs % num_classes, kept


class _Candidates(NamedTuple):
    indices: Int[Array, " n"]
    corners: Float[Array, "4 n"]  # one row per coordinate, so that overlaps vectorise
    classes: Int[Array, " n"]


class _Kept(NamedTuple):
    size: Int[Array, ""]
    slots: _Candidates


def _suppress(
    scores: Array,
    valid: Array | None,
    look_up: Callable[[Array], tuple[Array, Array]],
    max_outputs: int,
    threshold: float | Array,
) -> tuple[Array, Array]:
    slots = jnp.zeros(max_outputs, jnp.int32)
    if len(scores) == 0 or max_outputs == 0:
        return slots, slots.astype(bool)
    chunk = -(-min(len(scores), _CHUNK_PER_OUTPUT * max_outputs) // _TILE) * _TILE

    def settle_chunk(state: tuple[_Kept, Array, Array]) -> tuple[_Kept, Array, Array]:
        before, waiting, _ = state
        ranks, order = _best(waiting, chunk)
        available = jnp.sum(ranks > -jnp.inf)

        def settle_tile(state: tuple[_Kept, Array]) -> tuple[_Kept, Array]:
            kept, start = state
            indices = jax.lax.dynamic_slice_in_dim(order, start, _TILE)
            alive = start + jnp.arange(_TILE) < available
            return _add_tile(kept, candidates(indices), alive, threshold), start + _TILE

        kept, _ = jax.lax.while_loop(
            lambda state: (state[0].size < max_outputs) & (state[1] < available),
            settle_tile,
            (before, jnp.int32(0)),
        )
        more = (kept.size < max_outputs) & (available == chunk)
        waiting = waiting.at[order].set(-jnp.inf, unique_indices=True)
        if chunk < len(scores) <= _SWEEP_PAIRS // max_outputs:
            # Not when another chunk like this one would fill the output.
            is_slow = more & (2 * kept.size - before.size < max_outputs)
            waiting = jax.lax.cond(is_slow, sweep, lambda _, waiting: waiting, kept, waiting)
        return kept, waiting, more

    def sweep(kept: _Kept, waiting: Array) -> Array:
        clear = _clear_of(kept, candidates(jnp.arange(len(waiting))), threshold)
        return jnp.where(clear, waiting, -jnp.inf)

    def candidates(indices: Array) -> _Candidates:
        boxes, classes = look_up(indices)
        corners = jax.lax.stop_gradient(boxes).astype(jnp.float32).T
        # The barrier keeps the gathers out of the loop over pairs.
        return jax.lax.optimization_barrier(
            _Candidates(indices, corners, classes.astype(jnp.int32))
        )

    missing = max(chunk - len(scores), -len(scores) % _BLOCK)
    ranks = jnp.pad(_ranks(scores, valid), (0, missing), constant_values=-jnp.inf)
    empty = _Kept(jnp.int32(0), _Candidates(slots, jnp.zeros((4, max_outputs), jnp.float32), slots))
    kept, _, _ = jax.lax.while_loop(
        lambda state: state[2], settle_chunk, (empty, ranks, jnp.bool(True))
    )
    return kept.slots.indices, jnp.arange(max_outputs) < kept.size


def _best(ranks: Array, count: int) -> tuple[Array, Array]:
    """`top_k`, which in a long list looks only at the `count` blocks with the highest maxima."""
    if len(ranks) < 4 * _BLOCK * count:
        return jax.lax.top_k(ranks, count)
    blocks = ranks.reshape(-1, _BLOCK)
    chosen = jnp.sort(jax.lax.top_k(blocks.max(axis=1), count)[1])  # in order, for the ties
    best, places = jax.lax.top_k(blocks[chosen].ravel(), count)
    return best, chosen[places // _BLOCK] * _BLOCK + places % _BLOCK


def _ranks(scores: Array, valid: Array | None) -> Array:
    """Sort keys, with -inf for exactly the candidates that are out of the running."""
    scores = jax.lax.stop_gradient(scores).astype(jnp.float32)
    usable = ~jnp.isnan(scores) if valid is None else valid & ~jnp.isnan(scores)
    scores = jnp.where(scores == 0, 0, scores)  # top_k would put 0.0 ahead of -0.0
    return jnp.where(usable, jnp.maximum(scores, jnp.finfo(jnp.float32).min), -jnp.inf)


def _add_tile(kept: _Kept, tile: _Candidates, alive: Array, threshold: float | Array) -> _Kept:
    alive &= _clear_of(kept, tile, threshold)
    rivals = jnp.triu(_conflicts(tile, tile, threshold), 1)
    survivors, _ = jax.lax.while_loop(
        lambda state: jnp.any(state[0] != state[1]),
        lambda state: (alive & _unmarked(state[0], rivals), state[0]),
        (alive, jnp.zeros_like(alive)),
    )
    capacity = len(kept.slots.indices)
    places = jnp.where(survivors, kept.size + jnp.cumsum(survivors) - 1, capacity)
    slots = jax.tree.map(
        lambda old, new: old.at[..., places].set(new, mode="drop"), kept.slots, tile
    )
    return _Kept(kept.size + survivors.sum(dtype=jnp.int32), slots)


def _clear_of(kept: _Kept, candidates: _Candidates, threshold: float | Array) -> Array:
    filled = jnp.arange(len(kept.slots.indices)) < kept.size
    return _unmarked(filled, _conflicts(kept.slots, candidates, threshold))


def _conflicts(rows: _Candidates, columns: _Candidates, threshold: float | Array) -> Array:
    overlapping = pairwise(iou, rows.corners.T, columns.corners.T) > threshold
    return (overlapping & (rows.classes[:, None] == columns.classes)).astype(jnp.float32)


def _unmarked(rows: Array, marks: Array) -> Array:
    """Columns with no mark in the chosen rows. On a CPU a product is much faster than `any`."""
    return rows.astype(jnp.float32) @ marks == 0
