"""Depthwise convolution as shifted multiply-adds, for a CPU.

Axes: n images, h and w rows and columns, s the kernel's side, c channels.
"""

from functools import reduce

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from detectors.ops.windows import Padding, padded_for, taps_along, window_taps


def _multiply_add(
    x: Float[Array, "n h w c"], kernel: Float[Array, "s s 1 c"], stride: int, padding: Padding
) -> Float[Array, "n h_out w_out c"]:
    taps = window_taps(x, len(kernel), stride, padding)
    return reduce(jnp.add, map(jnp.multiply, taps, kernel.reshape(len(taps), -1)))


def _gradients(
    stride: int, padding: Padding, inputs: tuple[Array, Array], gradient: Array
) -> tuple[Array, Array]:
    x, kernel = inputs
    size, padded = len(kernel), padded_for(x, len(kernel), stride, padding)

    # Row by row, the sums stay in the cache. Autodiff would copy the whole map for every tap.
    def add_row(row: Array, sums: list[Array]) -> list[Array]:
        strip = jax.lax.dynamic_slice_in_dim(padded, row * stride, size, axis=1)
        taps = [
            tap for line in jnp.split(strip, size, 1) for tap in taps_along(line, 2, size, stride)
        ]
        weights = jax.lax.dynamic_slice_in_dim(gradient, row, 1, axis=1)
        return [total + tap * weights for total, tap in zip(sums, taps, strict=True)]

    zeros = [jnp.zeros_like(gradient[:, :1])] * size**2
    sums = jnp.stack(jax.lax.fori_loop(0, gradient.shape[1], add_row, zeros))
    _, backward = jax.vjp(lambda x: _multiply_add(x, kernel, stride, padding), x)
    return backward(gradient)[0], sums.sum(axis=(1, 2, 3)).reshape(kernel.shape)


depthwise_conv = jax.custom_vjp(_multiply_add, nondiff_argnums=(2, 3))
depthwise_conv.defvjp(lambda *args: (_multiply_add(*args), args[:2]), _gradients)
