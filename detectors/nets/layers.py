"""The convolution block that every network is made of."""

from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from detectors import ops

Map = Float[Array, "n h w c"]

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "leaky": lambda x: jnp.where(x > 0, x, 0.1 * x),
    "relu": jax.nn.relu,
    "linear": lambda x: x,
}


def scaled(channels: int, width: float) -> int:
    """A layer's channel count in a network `width` times as wide as the paper's."""
    return max(round(channels * width), 1)


class BatchNorm(nn.Module):
    """Batch normalisation in float32, without a training flag.

    It uses the batch's statistics when the caller makes `batch_stats` mutable, and the stored ones
    otherwise. A layer whose statistics come in the `frozen_stats` collection always uses those.
    """

    epsilon: float = 1e-5
    momentum: float = 0.9

    @nn.compact
    def __call__(self, x: Map) -> Map:
        shape = x.shape[-1:]
        scale = self.param("scale", nn.initializers.ones, shape)
        bias = self.param("bias", nn.initializers.zeros, shape)
        collection = "frozen_stats" if self.has_variable("frozen_stats", "mean") else "batch_stats"
        stored_mean = self.variable(collection, "mean", jnp.zeros, shape)
        stored_variance = self.variable(collection, "variance", jnp.ones, shape)

        exact = x.astype(jnp.float32)
        mean, variance = stored_mean.value, stored_variance.value
        if self.is_mutable_collection(collection) and not self.is_initializing():
            mean = exact.mean(axis=(0, 1, 2))
            variance = jnp.maximum(jnp.square(exact).mean(axis=(0, 1, 2)) - jnp.square(mean), 0)
            stored_mean.value += (1 - self.momentum) * (mean - stored_mean.value)
            stored_variance.value += (1 - self.momentum) * (variance - stored_variance.value)
        # One multiply-add per value, which also leaves the backward pass only two reductions.
        gain = scale * jax.lax.rsqrt(variance + self.epsilon)
        return (exact * gain + (bias - mean * gain)).astype(x.dtype)


class ConvBlock(nn.Module):
    """Convolution, then batch norm or a bias, then an activation: Darknet's `[convolutional]`."""

    features: int
    size: int = 1
    stride: int = 1
    activation: str = "leaky"
    norm: bool = True
    kernel_init: nn.initializers.Initializer = nn.initializers.variance_scaling(
        2, "fan_in", "normal"
    )
    bias_init: nn.initializers.Initializer = nn.initializers.zeros

    @nn.compact
    def __call__(self, x: Map) -> Map:
        shape = (self.size, self.size, x.shape[-1], self.features)
        x = ops.conv(x, self.param("kernel", self.kernel_init, shape), self.stride)
        if self.norm:
            x = BatchNorm(name="norm")(x)
        else:
            # Only output layers lack a norm, and box arithmetic wants their sums in float32.
            x = x + self.param("bias", self.bias_init, (self.features,))
        return ACTIVATIONS[self.activation](x)
