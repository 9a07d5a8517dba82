"""RoI max pooling and RoIAlign, for one image; `vmap` does a batch.

Both read whole channel vectors from a table of cells, a few for each bin, so memory follows the
output and never RoIs x height x width. Boxes get no gradient.

Axes: r boxes, h and w rows and columns, c channels, s the output's side.
"""

import math
from collections.abc import Sequence
from functools import partial, reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from detectors.ops.portable import replaceable

Features = Float[Array, "h w c"]
Pooled = Float[Array, "r s s c"]


def roi_align(
    features: Features,
    boxes: Float[Array, "r 4"],
    size: int = 7,
    stride: float = 1,
    samples: int = 2,
    aligned: bool = True,
) -> Pooled:
    """The mean of `samples` x `samples` bilinear samples in each bin (He et al., 2017).

    A cell of `features` is `stride` pixels wide. Without `aligned`, as in the first Detectron,
    samples lie half a cell further on, and a box is at least one cell wide.
    """
    levels = jnp.zeros(len(boxes), jnp.int32)
    return pyramid_roi_align([features], boxes, levels, size, (stride,), samples, aligned)


@replaceable
@partial(jax.jit, static_argnums=(3, 4, 5, 6))
def pyramid_roi_align(
    maps: Sequence[Features],
    boxes: Float[Array, "r 4"],
    levels: Int[Array, " r"],
    size: int,
    strides: tuple[float, ...],
    samples: int = 2,
    aligned: bool = True,
) -> Pooled:
    """`roi_align` in which each box reads the map that `levels` names."""
    table, firsts = cell_table(maps)
    heights, widths = jnp.asarray([x.shape[:2] for x in maps])[levels].T
    scales = 1 / jnp.asarray(strides, jnp.float32)[levels, None]
    x1, y1, x2, y2 = (_constant(boxes) * scales - 0.5 * aligned).T
    least = -jnp.inf if aligned else 1
    rows, row_weights = _linear_taps(y1, jnp.maximum(y2 - y1, least), heights, size, samples)
    columns, column_weights = _linear_taps(x1, jnp.maximum(x2 - x1, least), widths, size, samples)
    rows = firsts[levels, None] + rows * widths[:, None]
    shape = (-1, len(boxes), size, size)
    cells = (rows[:, None, :, :, None] + columns[:, :, None]).reshape(shape)
    weights = (row_weights[:, None, :, :, None] * column_weights[:, :, None]).reshape(shape)
    return _weighted_sum(len(table), table, cells, weights)


def cell_table(maps: Sequence[Features]) -> tuple[Float[Array, "cells c"], Int[Array, " levels"]]:
    """The cells of all maps, row by row, and where each map begins."""
    counts = [x.shape[0] * x.shape[1] for x in maps]
    table = jnp.concatenate([x.reshape(-1, x.shape[-1]) for x in maps])
    return table, jnp.asarray(np.cumsum([0, *counts[:-1]]))


def _linear_taps(
    start: Array, extent: Array, length: Array, size: int, samples: int
) -> tuple[Int[Array, "taps r s"], Float[Array, "taps r s"]]:
    """Along one axis, the two cells around each sample. More than a cell outside, it reads 0."""
    start, step, last = start[:, None], extent[:, None] / size, length[:, None] - 1
    within = (jnp.arange(samples)[:, None, None] + 0.5) * step / samples
    points = start + jnp.arange(size) * step + within
    inside = (points >= -1) & (points <= last + 1)
    points = jnp.clip(jnp.where(inside, points, 0), 0, last)
    low = points.astype(jnp.int32)
    weights = jnp.concatenate([1 - (points - low), points - low]) / samples
    return jnp.concatenate([low, jnp.minimum(low + 1, last)]), weights * jnp.tile(inside, (2, 1, 1))


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _weighted_sum(length: int, table: Array, cells: Array, weights: Array) -> Array:
    terms = (w[..., None] * _read(table, i) for i, w in zip(cells, weights, strict=True))
    return sum(terms, jnp.float32(0)).astype(table.dtype)


def _spread(length: int, taps: tuple[Array, Array], gradient: Array) -> tuple[Array, None, None]:
    # One tap at a time into one float32 table; autodiff would make a table for each.
    def add(total: Array, tap: tuple[Array, Array]) -> tuple[Array, None]:
        return total.at[tap[0]].add(tap[1][..., None] * gradient, mode="promise_in_bounds"), None

    total, _ = jax.lax.scan(add, jnp.zeros((length, gradient.shape[-1]), jnp.float32), taps)
    return total.astype(gradient.dtype), None, None


_weighted_sum.defvjp(lambda *args: (_weighted_sum(*args), args[2:]), _spread)


@replaceable
@partial(jax.jit, static_argnames=("size", "stride"))
def roi_pool(
    features: Features, boxes: Float[Array, "r 4"], size: int = 7, stride: float = 1
) -> Pooled:
    """The largest value in each bin, as in Caffe (Girshick, 2015).

    Corners are rounded to cells, halves away from zero, and both ends count. Bins run from a floor
    to a ceiling, so they may overlap; an empty one gives 0. Of equal values, the first gets the
    gradient.
    """
    corners = jax.lax.round(_constant(boxes) * np.float32(1 / stride))
    x1, y1, x2, y2 = jnp.clip(jnp.nan_to_num(corners), -(2**20), 2**20).astype(jnp.int32).T
    height, width, _ = features.shape
    rows, columns = _Bins.between(y1, y2, size, height), _Bins.between(x1, x2, size, width)
    return _bin_maxima((height, width), features, rows, columns)


class _Bins(NamedTuple):
    """Along one axis."""

    start: Int[Array, "r s"]
    extent: Int[Array, "r s"]

    @classmethod
    def between(cls, first: Array, last: Array, size: int, length: int) -> _Bins:
        # Caffe's float32 arithmetic, whose rounding can move an edge by a cell.
        step = _quotient(jnp.maximum(last - first + 1, 1)[:, None], size)
        edges = jnp.arange(size + 1, dtype=jnp.float32) * step
        start, end = (
            jnp.clip(first[:, None] + edge.astype(jnp.int32), 0, length)
            for edge in (jnp.floor(edges[:, :-1]), jnp.ceil(edges[:, 1:]))
        )
        return cls(start, end - start)


def _quotient(numerator: Array, divisor: int) -> Array:
    """Correctly rounded to float32, which XLA's own division is not."""
    shift = (24 - jnp.frexp(numerator / divisor)[1]).astype(jnp.uint32)
    mantissa = ((numerator.astype(jnp.uint32) << shift) + divisor // 2) // divisor
    return mantissa.astype(jnp.float32) / (1 << shift).astype(jnp.float32)


class _Best(NamedTuple):
    value: Array
    cell: Array  # where the value is in the map

    def against(self, other: _Best) -> _Best:
        wins = (other.value > self.value) | ((other.value == self.value) & (other.cell < self.cell))
        return _Best(jnp.maximum(self.value, other.value), jnp.where(wins, other.cell, self.cell))


def _maxima(features: Features, rows: _Bins, columns: _Bins) -> _Best:
    """Covers each bin with windows whose sides are powers of two, and whose maxima are tabled."""
    height, width, channels = features.shape
    size = rows.start.shape[1]
    # With these, two windows a side cover the bins of any box that lies within the map.
    depths = [math.ceil(math.log2(length / size + 2)) for length in (height, width)]
    cells = jnp.arange(height * width, dtype=jnp.int32).reshape(height, width, 1)
    table = _Best(features, jnp.broadcast_to(cells, features.shape))
    # Empty bins read an extra row: zeros, from a cell past the map.
    table = jax.tree.map(
        lambda x, fill: jnp.pad(x, ((0, 1), (0, 0), (0, 0)), constant_values=fill),
        table,
        _Best(jnp.zeros((), features.dtype), jnp.int32(height * width)),
    )
    table = _doublings(_doublings(table, -2, depths[1], width), -3, depths[0], height)
    table = jax.tree.map(lambda x: x.reshape(-1, channels), table)
    plane = (height + 1) * width

    row_level, column_level = (
        jnp.clip(31 - jax.lax.clz(bins.extent), 0, depth - 1)
        for bins, depth in zip((rows, columns), depths, strict=True)
    )
    filled = (rows.extent[:, :, None] > 0) & (columns.extent[:, None] > 0)

    def covering(row_pair: Array | int, column_pair: Array | int) -> _Best:
        ys = _window_starts(rows, row_level, row_pair) * width + row_level * depths[1] * plane
        xs = _window_starts(columns, column_level, column_pair) + column_level * plane
        places = jnp.where(filled, ys[:, None, :, :, None] + xs[:, :, None], height * width)
        windows = [jax.tree.map(partial(_read, cells=x), table) for x in jnp.concatenate(places)]
        return reduce(_Best.against, windows)

    row_pairs, column_pairs = (
        jnp.max((bins.extent - 1) // (2 << level) + 1, initial=1)
        for bins, level in ((rows, row_level), (columns, column_level))
    )
    return jax.lax.fori_loop(
        1,
        row_pairs * column_pairs,
        lambda pair, best: best.against(covering(pair // column_pairs, pair % column_pairs)),
        covering(0, 0),
    )


def _doublings(table: _Best, axis: int, count: int, length: int) -> _Best:
    """Along a new first axis, the maxima of 1, 2, 4, ... cells from each cell on."""

    def double(table: _Best, reach: Array) -> tuple[_Best, _Best]:
        ahead = jnp.minimum(jnp.arange(table.value.shape[axis]) + reach, length - 1)
        others = jax.tree.map(lambda x: jnp.take(x, ahead, axis, mode="clip"), table)
        return table.against(others), table

    # A loop, since XLA would otherwise work each level out afresh from the first.
    return jax.lax.scan(double, table, 1 << jnp.arange(count))[1]


def _window_starts(bins: _Bins, level: Array, pair: Array | int) -> Array:
    side = 1 << level
    offsets = (2 * pair + jnp.arange(2)[:, None, None]) * side
    return bins.start + jnp.minimum(offsets, bins.extent - side)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _bin_maxima(shape: tuple[int, int], features: Features, rows: _Bins, columns: _Bins) -> Pooled:
    return _maxima(features, rows, columns).value


def _to_winners(shape: tuple[int, int], cells: Array, gradient: Array) -> tuple[Array, None, None]:
    channels = gradient.shape[-1]
    total = jnp.zeros(math.prod(shape) * channels, jnp.float32)
    places = cells * channels + jnp.arange(channels)
    total = total.at[places].add(
        gradient.astype(jnp.float32), mode="drop", wrap_negative_indices=False
    )
    return total.reshape(*shape, channels).astype(gradient.dtype), None, None


_bin_maxima.defvjp(lambda _, *args: tuple(_maxima(*args)), _to_winners)


def _read(table: Array, cells: Array) -> Array:
    return table.at[cells].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _constant(boxes: Array) -> Array:
    return jax.lax.stop_gradient(jnp.asarray(boxes, jnp.float32))
