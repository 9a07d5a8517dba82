"""ResNet as timm and torchvision build it, with a bottleneck's stride in its 3x3 convolution."""

import flax.linen as nn

from detectors import ops
from detectors.nets.imagenet import standardised
from detectors.nets.layers import ConvBlock, Map, scaled

_BLOCKS_PER_STAGE = {18: (2, 2, 2, 2), 50: (3, 4, 6, 3)}


class ResNet(nn.Module):
    depth: int
    width: float = 1.0

    @nn.compact
    def __call__(self, x: Map, stages: int = 4) -> list[Map]:
        """Takes RGB in [0, 1] and returns each stage's map, at strides 4, 8, 16 and 32."""
        stem = ConvBlock(scaled(64, self.width), 7, stride=2, activation="relu", name="stem")
        maps = [ops.max_pool(stem(standardised(x)), 3, 2)]
        for number in range(1, stages + 1):
            maps.append(self.stage(maps[-1], number))
        return maps[1:]

    @nn.compact
    def stage(self, x: Map, number: int) -> Map:
        features, blocks = scaled(32 << number, self.width), _BLOCKS_PER_STAGE[self.depth]
        stride, bottleneck = 1 if number == 1 else 2, self.depth >= 50
        return _Stage(features, blocks[number - 1], stride, bottleneck, name=f"stage{number}")(x)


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
