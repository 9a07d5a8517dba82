"""Layers with weights."""

import math
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.nn.initializers import Initializer
from jaxtyping import Array, Float

from detectors import ops
from detectors.nets.batch_norm import BatchNorm, Moments, moments, projected_moments
from detectors.ops.convolution import fixed_kernel_form
from detectors.ops.windows import wants_cpu_path, window_taps
from detectors.ops.winograd import Parts, transformed_kernel, winograd_conv

Map = Float[Array, "n h w c"]

# Kernels that were transformed beforehand. While the collection is mutable, layers note the names
# that they want, for `kernel_named`.
WINOGRAD = "winograd"


def kernel_named(name: str, kernel: Array) -> Parts:
    """A variable's name must be text, so it spells out the tile and the parts, as in "4 8"."""
    return transformed_kernel(kernel, *map(int, name.split()))


@jax.jit
def leaky(x: Array) -> Array:
    return jnp.where(x > 0, x, 0.1 * x)


ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "leaky": leaky,
    "relu": jax.nn.relu,
    "linear": lambda x: x,
    "logistic": jax.nn.sigmoid,
    "mish": jax.nn.mish,
    "swish": jax.nn.swish,
}

_NEVER_FALLING = ("leaky", "relu", "linear", "logistic")
# A 1x1 layer that widens so few channels so much finds its norm's statistics sooner in its input.
_FEW_CHANNELS, _WIDENING = 32, 3


def _he_normal(key: Array, shape: Sequence[int]) -> Array:
    """Drawn flat: the same values as with a kernel's four axes, in a fifth of the compilation."""
    values = jax.random.normal(key, (math.prod(shape),)).reshape(shape)
    return values * math.sqrt(2 / math.prod(shape[:-1]))


def scaled(channels: int, width: float) -> int:
    """A layer's channel count in a network `width` times as wide as the paper's."""
    return max(round(channels * width), 1)


class Weighted(nn.Module):
    """A linear map, then batch norm or a bias, then an activation."""

    features: int
    _: KW_ONLY
    activation: str = "leaky"
    norm: bool = True
    epsilon: float = 1e-5
    kernel_init: Callable[..., Array] = _he_normal
    bias_init: Initializer = nn.initializers.zeros

    @nn.nowrap
    def finish(self, x: Map) -> Map:
        if self.norm:
            x = BatchNorm(self.epsilon, name="norm")(x)
        else:
            bias = self.param("bias", self.bias_init, (self.features,))
            # A linear layer without a norm is an output, which box arithmetic wants in float32.
            x = x + (bias if self.activation == "linear" else bias.astype(x.dtype))
        return ACTIVATIONS[self.activation](x)


class ConvBlock(Weighted):
    """Darknet's `[convolutional]`."""

    size: int = 1
    stride: int = 1
    padding: int | None = None
    dilation: int = 1
    groups: int = 1

    @nn.compact
    def __call__(self, x: Map) -> Map:
        if not self._folds_norm(x):
            return self.finish(self._convolved(x))
        kernel = self._kernel(x)
        gain, shift = self._gain_and_shift(partial(projected_moments, x, kernel[0, 0]))
        return ACTIVATIONS[self.activation](ops.conv(x, kernel * gain) + shift)

    @nn.nowrap
    def pools_early(self, x: Map) -> bool:
        """Whether `with_max_pool` applies, and pays."""
        return self._trains_norm_on_cpu(x) and self.activation in _NEVER_FALLING

    @nn.compact
    def with_max_pool(self, x: Map, pool: Callable[[Map], Map]) -> tuple[Map, Map]:
        """The output, and that pooled. The pool goes first, and spares the norm most of the map."""
        x, activation = self._convolved(x), ACTIVATIONS[self.activation]
        gain, shift = self._gain_and_shift(partial(moments, x))
        sign = jnp.where(gain < 0, -1, 1)  # a negative gain makes the smallest value the largest
        return activation(x * gain + shift), activation(pool(x * sign) * (gain * sign) + shift)

    @nn.nowrap
    def _folds_norm(self, x: Map) -> bool:
        is_pointwise = (self.size, self.stride, self.groups) == (1, 1, 1) and not self.padding
        widens = x.shape[-1] <= min(_FEW_CHANNELS, self.features // _WIDENING)
        return is_pointwise and widens and self._trains_norm_on_cpu(x)

    @nn.nowrap
    def _trains_norm_on_cpu(self, x: Map) -> bool:
        training = self.is_mutable_collection("batch_stats") and not self.is_initializing()
        return training and self.norm and wants_cpu_path(x)

    @nn.nowrap
    def _gain_and_shift(self, of_batch: Callable[[], Moments]) -> tuple[Array, Array]:
        return BatchNorm(self.epsilon, name="norm").gain_and_shift(self.features, of_batch)

    @nn.nowrap
    def _kernel(self, x: Map) -> Array:
        if x.shape[-1] % self.groups or self.features % self.groups:
            raise ValueError(f"{self.groups} groups do not divide the channels")
        shape = (self.size, self.size, x.shape[-1] // self.groups, self.features)
        return self.param("kernel", self.kernel_init, shape)

    @nn.nowrap
    def _convolved(self, x: Map) -> Map:
        kernel = self._kernel(x)
        if form := fixed_kernel_form(x, kernel, self.stride, self.padding, self.dilation):
            name = " ".join(map(str, form))
            kernels: Parts | None = self.get_variable(WINOGRAD, name)
            if kernels is not None:
                pad = 1 if self.padding is None else self.padding
                return winograd_conv(x, kernels, ((pad, pad), (pad, pad)))
            if self.is_mutable_collection(WINOGRAD) and not self.is_initializing():
                self.put_variable(WINOGRAD, name, None)
        return ops.conv(x, kernel, self.stride, self.padding, self.dilation)


class Connected(Weighted):
    """Darknet's `[connected]`: a dense layer from a whole map to a map of one cell."""

    @nn.compact
    def __call__(self, x: Map) -> Map:
        inputs = flatten_channels_first(x)
        kernel = self.param("kernel", self.kernel_init, (inputs.shape[-1], self.features))
        return self.finish((inputs @ kernel.astype(x.dtype))[:, None, None])


class Local(nn.Module):
    """Darknet's `[local]`: a convolution whose every output cell has weights of its own."""

    features: int
    size: int = 3
    stride: int = 1
    padding: int = 1
    activation: str = "leaky"

    @nn.compact
    def __call__(self, x: Map) -> Map:
        taps = window_taps(x, self.size, self.stride, ((self.padding,) * 2,) * 2)
        n, rows, columns, _ = taps[0].shape
        patches = jnp.stack(taps, axis=-1).reshape(n, rows * columns, -1)
        init = nn.initializers.variance_scaling(2, "fan_in", "normal", batch_axis=0)
        kernel = self.param("kernel", init, (*patches.shape[1:], self.features))
        bias = self.param("bias", nn.initializers.zeros, (self.features * rows * columns,))
        y = jnp.einsum("nlp,lpf->nlf", patches, kernel.astype(x.dtype))
        y += bias.reshape(self.features, -1).T.astype(x.dtype)
        return ACTIVATIONS[self.activation](y.reshape(n, rows, columns, self.features))


def flatten_channels_first(x: Map) -> Float[Array, "n _"]:
    """Each image's values in the order in which Darknet holds them."""
    return x.transpose(0, 3, 1, 2).reshape(len(x), -1)
