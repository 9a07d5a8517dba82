"""Darknet's layers without weights. As modules, they can be traced and written to a cfg."""

import flax.linen as nn
import jax.numpy as jnp

from detectors import ops
from detectors.nets.layers import ACTIVATIONS, Map


class Wiring(nn.Module):
    pass


class MaxPool(Wiring):
    size: int
    stride: int
    padding: int | None = None  # over both sides together

    def __call__(self, x: Map) -> Map:
        total = self.size - 1 if self.padding is None else self.padding
        return ops.max_pool(x, self.size, self.stride, (total // 2, total - total // 2))


class AveragePool(Wiring):
    def __call__(self, x: Map) -> Map:
        return x.mean(axis=(1, 2), keepdims=True)


class Upsample(Wiring):
    stride: int = 2

    def __call__(self, x: Map) -> Map:
        return ops.upsample(x, self.stride)


class Route(Wiring):
    """Joins the channels of maps, or one of `groups` equal parts of each."""

    groups: int = 1
    group_id: int = 0

    def __call__(self, *maps: Map) -> Map:
        if self.groups > 1:
            maps = tuple(jnp.split(x, self.groups, axis=-1)[self.group_id] for x in maps)
        return jnp.concatenate(maps, axis=-1)


class Shortcut(Wiring):
    """Adds earlier maps to `x`, on the channels that both have."""

    activation: str = "linear"

    def __call__(self, x: Map, *earlier: Map) -> Map:
        for other in earlier:
            if other.shape[:3] != x.shape[:3]:
                raise ValueError("a shortcut between maps of different sizes is not implemented")
            missing = max(x.shape[-1] - other.shape[-1], 0)
            x = x + jnp.pad(other[..., : x.shape[-1]], ((0, 0), (0, 0), (0, 0), (0, missing)))
        return ACTIVATIONS[self.activation](x)


class ScaleChannels(Wiring):
    """Multiplies an earlier map by one factor per channel, as in squeeze-and-excitation."""

    def __call__(self, factors: Map, earlier: Map) -> Map:
        return earlier * factors.reshape(len(earlier), 1, 1, earlier.shape[-1])


class Reorg(Wiring):
    """YOLOv2's passthrough, which only has the shape of space-to-depth.

    Darknet reads the channel-first buffer as if it had fewer channels and more pixels, so half of
    the values come from another cell. Trained weights depend on exactly this order.
    """

    stride: int = 2

    def __call__(self, x: Map) -> Map:
        (n, height, width, channels), s = x.shape, self.stride
        x = x.transpose(0, 3, 1, 2).reshape(n, channels // s**2, height, s, width, s)
        x = x.transpose(0, 3, 5, 1, 2, 4).reshape(n, channels * s**2, height // s, width // s)
        return x.transpose(0, 2, 3, 1)


class Dropout(Wiring):
    """Active when the caller gives a `dropout` random stream."""

    probability: float = 0.5

    @nn.compact
    def __call__(self, x: Map) -> Map:
        return nn.Dropout(self.probability, deterministic=not self.has_rng("dropout"))(x)
