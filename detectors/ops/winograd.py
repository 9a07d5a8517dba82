"""Winograd's minimal filtering for 3x3 convolutions at stride 1 (Lavin and Gray, 2016).

A tile of m x m outputs costs (m + 2)^2 multiplications per channel pair instead of 9 m^2. The
three transforms and the channel mixing are all matrix products, and so are their gradients.

Axes: n images, h and w rows and columns, c and k input and output channels, p positions in a tile.
"""

import math
from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from detectors.ops.windows import Padding, output_size, stacked_taps

Parts = list[Float[Array, "p c k"]]  # each has some of the output channels

# Interpolation points. Small ones, in reciprocal pairs, keep float32 rounding low.
_POINTS = (0.0, 1.0, -1.0, 0.5, -2.0)


@partial(jax.jit, static_argnums=(1, 2))
def transformed_kernel(kernel: Float[Array, "3 3 c k"], tile: int, parts: int = 1) -> Parts:
    """`tile` is the side of an output tile: 2, 3 or 4."""
    transformed = _transform(_matrix("kernel", tile), kernel.reshape(9, *kernel.shape[2:]))
    return jnp.array_split(transformed, parts, axis=-1)


@partial(jax.jit, static_argnums=2)
def winograd_conv(
    x: Float[Array, "n h w c"], kernels: Parts, padding: Padding
) -> Float[Array, "n h_out w_out k"]:
    tile = math.isqrt(len(kernels[0])) - 2
    n, height, width, channels = x.shape
    (top, bottom), (left, right) = padding
    rows, columns = output_size(height, 3, 1, padding[0]), output_size(width, 3, 1, padding[1])
    whole_tiles = ((top, bottom + -rows % tile), (left, right + -columns % tile))
    patches = stacked_taps(x, tile + 2, tile, whole_tiles)
    positions, _, tile_rows, tile_columns, _ = patches.shape

    inputs = _transform(_matrix("input", tile), patches.reshape(positions, -1, channels))
    outputs = jnp.concatenate(
        [_transform(_matrix("output", tile), inputs @ part) for part in kernels], axis=-1
    )
    return _join_tiles(
        tile, rows, columns, outputs.reshape(tile**2, n, tile_rows, tile_columns, -1)
    )


@cache
def _matrix(role: str, tile: int) -> np.ndarray:
    """The Toom-Cook matrix for one axis, applied to both axes of a flattened tile."""

    def evaluation(terms: int) -> np.ndarray:
        at_infinity = np.eye(terms)[-1]
        return np.vstack([np.vander(_POINTS[: tile + 1], terms, increasing=True), at_infinity])

    one_axis = {
        "input": np.linalg.inv(evaluation(tile + 2)).T,
        "kernel": evaluation(3),
        "output": evaluation(tile).T,
    }[role]
    return np.kron(one_axis, one_axis).astype(np.float32)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _transform(matrix: np.ndarray, x: Float[Array, "p ..."]) -> Float[Array, "p_out ..."]:
    return (jnp.asarray(matrix) @ x.reshape(len(x), -1)).reshape(-1, *x.shape[1:])


# Autodiff would contract the matrix's first axis, which XLA hands to a slower routine.
_transform.defvjp(
    lambda matrix, x: (_transform(matrix, x), None),
    lambda matrix, _, gradient: (_transform(matrix.T, gradient),),
)


@partial(jax.custom_vjp, nondiff_argnums=(0, 1, 2))
def _join_tiles(
    tile: int, rows: int, columns: int, tiles: Float[Array, "p n tile_rows tile_columns k"]
) -> Float[Array, "n rows columns k"]:
    _, n, tile_rows, tile_columns, channels = tiles.shape
    y = tiles.reshape(tile, tile, *tiles.shape[1:]).transpose(2, 3, 0, 4, 1, 5)
    return y.reshape(n, tile_rows * tile, tile_columns * tile, channels)[:, :rows, :columns]


def _split_tiles(tile: int, rows: int, columns: int, _: None, gradient: Array) -> tuple[Array]:
    # Slices are three times as fast here as the transpose that autodiff would write.
    padding = ((0, -rows % tile), (0, -columns % tile))
    return (stacked_taps(gradient, tile, tile, padding),)


_join_tiles.defvjp(lambda *args: (_join_tiles(*args), None), _split_tiles)
