"""Depthwise convolution as shifted multiply-adds, for a CPU.

Axes: n images, h and w rows and columns, s the kernel's side, c channels.
"""

from functools import reduce
from typing import cast

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from detectors.ops.windows import Padding, padded_for, taps_along, window_taps


def _multiply_add(
    x: Float[Array, "n h w c"], kernel: Float[Array, "s s 1 c"], stride: int, padding: Padding
) -> Float[Array, "n h_out w_out c"]:
    taps = window_taps(x, len(kernel), stride, padding)
    return reduce(jnp.add, map(jnp.multiply, taps, kernel.reshape(len(taps), -1), strict=True))


def _gradients(
    stride: int, padding: Padding, inputs: tuple[Array, Array], gradient: Array
) -> tuple[Array, Array]:
    x, kernel = inputs
    size = len(kernel)
    # Autodiff works `gradient` out afresh for each tap, which costs little only at larger strides.
    if stride == 1:
        rest = tuple((size - 1 - before, size - 1 - after) for before, after in padding)
        of_x = _multiply_add(gradient, kernel[::-1, ::-1], 1, cast(Padding, rest))
    else:
        [of_x] = jax.vjp(lambda x: _multiply_add(x, kernel, stride, padding), x)[1](gradient)
    return of_x, _kernel_gradient(padded_for(x, size, stride, padding), gradient, size, stride)


def _kernel_gradient(padded: Array, gradient: Array, size: int, stride: int) -> Array:
    """Row by row, the sums stay in the cache. Autodiff would copy the whole map for every tap."""
    n, rows, columns, channels = gradient.shape
    at_once = 1 if jax.device_count() == 1 else n  # or every row would travel between devices

    def add_row(index: Array, sums: list[Array]) -> list[Array]:
        image, row = jax.lax.div(index, rows), jax.lax.rem(index, rows)

        def lines(maps: Array, first: Array, count: int) -> Array:
            start, shape = (image, first, 0, 0), (at_once, count, *maps.shape[2:])
            return jax.lax.dynamic_slice(maps, start, shape, allow_negative_indices=False)

        taps = taps_along(lines(padded, row * stride, size), 2, size, stride)
        weights = lines(gradient, row, 1)
        return [total + tap * weights for total, tap in zip(sums, taps, strict=True)]

    zeros = [jnp.zeros((at_once, size, columns, channels), gradient.dtype)] * size
    sums = jnp.stack(jax.lax.fori_loop(0, n // at_once * rows, add_row, zeros), axis=2)
    return sums.sum(axis=(0, 3))[:, :, None]


depthwise_conv = jax.custom_vjp(_multiply_add, nondiff_argnums=(2, 3))
depthwise_conv.defvjp(lambda *args: (_multiply_add(*args), args[:2]), _gradients)
