"""Sliding windows as plain slices: what the CPU's convolutions and pooling stand on.

Axes: n images, h and w rows and columns, c channels.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from detectors.ops.portable import is_exporting

Padding = tuple[tuple[int, int], tuple[int, int]]  # (top, bottom), (left, right)


def wants_cpu_path(x: Array) -> bool:
    """Whether to leave XLA's own window ops aside. Either choice is correct on any device."""
    return x.dtype == jnp.float32 and jax.default_backend() == "cpu" and not is_exporting()


def output_size(length: int, size: int, stride: int, padding: tuple[int, int]) -> int:
    return (length + sum(padding) - size) // stride + 1


def window_taps(
    x: Float[Array, "n h w c"],
    size: int,
    stride: int,
    padding: Padding,
    fill: float = 0.0,
    dilation: int = 1,
) -> list[Float[Array, "n h_out w_out c"]]:
    """For each position in a square window, row by row, its value in every window."""
    reach = (size - 1) * dilation + 1
    x = padded_for(x, reach, stride, padding, fill)
    return [
        tap
        for row in taps_along(x, 1, reach, stride)[::dilation]
        for tap in taps_along(row, 2, reach, stride)[::dilation]
    ]


def stacked_taps(
    x: Float[Array, "n h w c"], size: int, stride: int, padding: Padding
) -> Float[Array, "positions n h_out w_out c"]:
    """`window_taps` as one array, in two short stacks: XLA fuses those, and not a long one."""
    columns = jnp.stack(taps_along(padded_for(x, size, stride, padding), 2, size, stride))
    taps = jnp.stack(taps_along(columns, 2, size, stride))
    return taps.reshape(size**2, *taps.shape[2:])


def padded_for(x: Array, size: int, stride: int, padding: Padding, fill: float = 0.0) -> Array:
    """To whole strides that just hold every window."""
    widths = [(0, 0, 0)] * x.ndim
    for axis, pad in enumerate(padding, start=1):
        blocks = output_size(x.shape[axis], size, stride, pad) + (size - 1) // stride
        widths[axis] = (pad[0], blocks * stride - x.shape[axis] - pad[0], 0)
    return jax.lax.pad(x, jnp.asarray(fill, x.dtype), widths)


def taps_along(x: Array, axis: int, size: int, stride: int) -> list[Array]:
    """`window_taps` for one axis of a map from `padded_for`."""
    # The stride becomes an axis first, so that no slice is strided: the gradient of a strided
    # slice is an interior pad, which is slow on a CPU.
    blocks = x.shape[axis] // stride
    count = blocks - (size - 1) // stride
    x = x.reshape(*x.shape[:axis], blocks, stride, *x.shape[axis + 1 :])
    phases = jnp.unstack(x, axis=axis + 1)
    return [
        jax.lax.slice_in_dim(phases[phase], first, first + count, axis=axis)
        for first, phase in (divmod(position, stride) for position in range(size))
    ]
