"""Batch normalisation, and the statistics that it takes from a batch."""

from collections.abc import Callable
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

Moments = tuple[Float[Array, " k"], Float[Array, " k"]]  # each channel's mean and variance


class BatchNorm(nn.Module):
    """Batch normalisation in float32, without a training flag.

    It uses the batch's statistics when the caller makes `batch_stats` mutable, and the stored ones
    otherwise. A layer whose statistics come in the `frozen_stats` collection always uses those.
    """

    epsilon: float = 1e-5
    momentum: float = 0.9

    def __call__(self, x: Float[Array, "n h w k"]) -> Float[Array, "n h w k"]:
        gain, shift = self.gain_and_shift(x.shape[-1], partial(moments, x))
        return (x.astype(jnp.float32) * gain + shift).astype(x.dtype)

    @nn.compact
    def gain_and_shift(self, channels: int, of_batch: Callable[[], Moments]) -> tuple[Array, Array]:
        """One multiply-add per value, which also leaves the backward pass only two reductions."""
        shape = (channels,)
        scale = self.param("scale", nn.initializers.ones, shape)
        bias = self.param("bias", nn.initializers.zeros, shape)
        collection = "frozen_stats" if self.has_variable("frozen_stats", "mean") else "batch_stats"
        stored_mean = self.variable(collection, "mean", jnp.zeros, shape)
        stored_variance = self.variable(collection, "variance", jnp.ones, shape)

        mean, variance = stored_mean.value, stored_variance.value
        if self.is_mutable_collection(collection) and not self.is_initializing():
            mean, variance = of_batch()
            stored_mean.value += (1 - self.momentum) * (mean - stored_mean.value)
            stored_variance.value += (1 - self.momentum) * (variance - stored_variance.value)
        gain = scale * jax.lax.rsqrt(variance + self.epsilon)
        return gain, bias - mean * gain


def moments(x: Float[Array, "n h w k"]) -> Moments:
    exact = x.astype(jnp.float32)
    return _with_variance(exact.mean(axis=(0, 1, 2)), jnp.square(exact).mean(axis=(0, 1, 2)))


def projected_moments(x: Float[Array, "n h w c"], matrix: Float[Array, "c k"]) -> Moments:
    """Those of `x @ matrix`, without that product.

    For normalised inputs: if `matrix` cancels all but 1% of `x`, only three digits are left.
    """
    rows = x.reshape(-1, x.shape[-1])
    squares = jnp.sum(matrix * (_gram(rows) @ matrix), axis=0) / len(rows)
    return _with_variance(rows.mean(axis=0) @ matrix, squares)


def _with_variance(mean: Array, mean_square: Array) -> Moments:
    return mean, jnp.maximum(mean_square - jnp.square(mean), 0)


@jax.custom_vjp
def _gram(rows: Float[Array, "m c"]) -> Float[Array, "c c"]:
    return jnp.einsum("ma,mb->ab", rows, rows)


# One product, where autodiff would make two.
_gram.defvjp(lambda rows: (_gram(rows), rows), lambda rows, g: (rows @ (g + g.T),))
