"""ResNet as timm and torchvision build it, with a bottleneck's stride in its 3x3 convolution."""

import flax.linen as nn
import jax.numpy as jnp

from detectors import ops
from detectors.nets.layers import ConvBlock, Map, scaled

_IMAGENET_MEAN = (0.485, 0.456, 0.406)
_IMAGENET_STD = (0.229, 0.224, 0.225)
_BLOCKS_PER_STAGE = {18: (2, 2, 2, 2), 50: (3, 4, 6, 3)}


class ResNet(nn.Module):
    """Takes RGB in [0, 1] and returns maps at strides 8, 16 and 32."""

    depth: int
    width: float = 1.0

    @nn.compact
    def __call__(self, x: Map) -> list[Map]:
        x = ((x - jnp.asarray(_IMAGENET_MEAN)) / jnp.asarray(_IMAGENET_STD)).astype(x.dtype)
        x = ConvBlock(scaled(64, self.width), 7, stride=2, activation="relu", name="stem")(x)
        x = ops.max_pool(x, 3, 2)
        maps = []
        for stage, blocks in enumerate(_BLOCKS_PER_STAGE[self.depth], start=1):
            features, stride = scaled(32 << stage, self.width), 1 if stage == 1 else 2
            x = _Stage(features, blocks, stride, self.depth >= 50, name=f"stage{stage}")(x)
            maps.append(x)
        return maps[-3:]


class _Stage(nn.Module):
    features: int
    blocks: int
    stride: int
    bottleneck: bool

    @nn.compact
    def __call__(self, x: Map) -> Map:
        for block in range(self.blocks):
            stride = self.stride if block == 0 else 1
            x = _Block(self.features, stride, self.bottleneck, name=f"block{block}")(x)
        return x


class _Block(nn.Module):
    features: int
    stride: int
    bottleneck: bool

    @nn.compact
    def __call__(self, x: Map) -> Map:
        features, stride = self.features, self.stride
        if self.bottleneck:
            layers = [(features, 1, 1), (features, 3, stride), (4 * features, 1, 1)]
        else:
            layers = [(features, 3, stride), (features, 3, 1)]
        y = x
        for number, layer in enumerate(layers, start=1):
            activation = "linear" if number == len(layers) else "relu"
            y = ConvBlock(*layer, activation=activation, name=f"conv{number}")(y)
        if stride > 1 or x.shape != y.shape:
            x = ConvBlock(y.shape[-1], 1, stride, activation="linear", name="shortcut")(x)
        return nn.relu(x + y)
