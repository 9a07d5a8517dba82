"""Sliding windows as plain slices: what the CPU's convolutions and pooling stand on.

Axes: n images, h and w rows and columns, c channels.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

Padding = tuple[tuple[int, int], tuple[int, int]]  # (top, bottom), (left, right)


def wants_cpu_path(x: Array) -> bool:
    """Whether to leave XLA's own window ops aside. Either choice is correct on any device."""
    return x.dtype == jnp.float32 and jax.default_backend() == "cpu"


def output_size(length: int, size: int, stride: int, padding: tuple[int, int]) -> int:
    return (length + sum(padding) - size) // stride + 1


def window_taps(
    x: Float[Array, "n h w c"], size: int, stride: int, padding: Padding, fill: float = 0.0
) -> list[Float[Array, "n h_out w_out c"]]:
    """For each position in a square window, row by row, its value in every window.

    The stride becomes an axis first, so that no slice is strided: the gradient of a strided
    slice is an interior pad, which is slow on a CPU.
    """
    n, height, width, channels = x.shape
    (top, _), (left, _) = padding
    rows = output_size(height, size, stride, padding[0])
    columns = output_size(width, size, stride, padding[1])
    reach = (size - 1) // stride
    bottom = (rows + reach) * stride - height - top
    right = (columns + reach) * stride - width - left
    widths = ((0, 0, 0), (top, bottom, 0), (left, right, 0), (0, 0, 0))
    x = jax.lax.pad(x, jnp.asarray(fill, x.dtype), widths)
    x = x.reshape(n, rows + reach, stride, columns + reach, stride, channels)
    x = x.transpose(2, 4, 0, 1, 3, 5)
    phases = jnp.unstack(x.reshape(stride**2, *x.shape[2:]))
    offsets = [divmod(position, stride) for position in range(size)]
    return [
        phases[row_phase * stride + column_phase][:, row : row + rows, column : column + columns]
        for row, row_phase in offsets
        for column, column_phase in offsets
    ]
