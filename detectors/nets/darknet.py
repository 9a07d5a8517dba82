"""Darknet's backbones. They take RGB in [0, 1] and return their maps, finest first.

Layers run in the order of the official cfg files, which is the order of `.weights` files.
"""

import flax.linen as nn

from detectors import ops
from detectors.nets.layers import ConvBlock, Map, scaled


class Darknet53(nn.Module):
    """YOLOv3, table 1. Maps at strides 8, 16 and 32."""

    width: float = 1.0

    @nn.compact
    def __call__(self, x: Map) -> list[Map]:
        x = ConvBlock(scaled(32, self.width), 3, name="stem")(x)
        maps = []
        for stage, blocks in enumerate((1, 2, 8, 8, 4), start=1):
            x = _ResidualStage(scaled(32 << stage, self.width), blocks, name=f"stage{stage}")(x)
            maps.append(x)
        return maps[-3:]


class _ResidualStage(nn.Module):
    features: int
    blocks: int

    @nn.compact
    def __call__(self, x: Map) -> Map:
        x = ConvBlock(self.features, 3, stride=2, name="down")(x)
        for block in range(self.blocks):
            squeezed = ConvBlock(scaled(self.features, 0.5), 1, name=f"squeeze{block}")(x)
            x = x + ConvBlock(self.features, 3, name=f"expand{block}")(squeezed)
        return x


class TinyDarknet(nn.Module):
    """The seven convolutions under YOLOv3-tiny. Maps at strides 16 and 32."""

    width: float = 1.0

    @nn.compact
    def __call__(self, x: Map) -> list[Map]:
        x = ConvBlock(scaled(16, self.width), 3, name="stem")(x)
        maps = []
        for stage, pool_stride in enumerate((2, 2, 2, 2, 2, 1), start=1):
            x = ops.max_pool(x, 2, pool_stride)
            x = ConvBlock(scaled(16 << stage, self.width), 3, name=f"stage{stage}")(x)
            maps.append(x)
        return [maps[3], maps[5]]
