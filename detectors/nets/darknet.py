"""Darknet's backbones. They take RGB in [0, 1] and return their maps, finest first.

Layers run in the order of the official cfg files, which is the order of `.weights` files.
"""

import itertools
from typing import NamedTuple

import flax.linen as nn

from detectors.nets.layers import ConvBlock, Map, scaled
from detectors.nets.wiring import MaxPool, Shortcut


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
            x = Shortcut()(ConvBlock(self.features, 3, name=f"expand{block}")(squeezed), x)
        return x


class Pool(NamedTuple):
    stride: int = 2


class Conv(NamedTuple):
    features: int
    size: int = 3
    stride: int = 1


Recipe = tuple[Conv | Pool, ...]


class ConvStack(nn.Module):
    """Convolutions and 2x2 pools in a row. Returns the map before each pool, and the last."""

    recipe: Recipe
    width: float = 1.0
    norm: bool = True

    @nn.compact
    def __call__(self, x: Map) -> list[Map]:
        maps, numbers, pooled = [], itertools.count(1), None
        for layer, after in itertools.pairwise((*self.recipe, None)):
            if isinstance(layer, Pool):
                maps.append(x)
                x = MaxPool(2, layer.stride)(x) if pooled is None else pooled
                pooled = None
            elif isinstance(layer, Conv):
                features, name = scaled(layer.features, self.width), f"conv{next(numbers)}"
                block = ConvBlock(features, layer.size, layer.stride, norm=self.norm, name=name)
                if isinstance(after, Pool) and block.pools_early(x):
                    x, pooled = block.with_max_pool(x, MaxPool(2, after.stride))
                else:
                    x = block(x)
        return [*maps, x]


def _squeezes(features: int, count: int) -> Recipe:
    return (Conv(features // 2, 1), Conv(features)) * count


def _doublings(last_pool: Pool) -> Recipe:
    first = (layer for stage in range(5) for layer in (Conv(16 << stage), Pool()))
    return (*first, Conv(512), last_pool, Conv(1024))


# The Darknet reference network under Fast YOLO ends at stride 64, and under the tiny YOLOs at 32.
REFERENCE, TINY = _doublings(Pool()), _doublings(Pool(stride=1))

# YOLOv2, table 6
DARKNET19: Recipe = (
    *(Conv(32), Pool(), Conv(64), Pool()),
    *(Conv(128), *_squeezes(128, 1), Pool()),
    *(Conv(256), *_squeezes(256, 1), Pool()),
    *(Conv(512), *_squeezes(512, 2), Pool()),
    *(Conv(1024), *_squeezes(1024, 2)),
)

# YOLOv1, figure 3: the twenty convolutions that were trained on ImageNet
EXTRACTION: Recipe = (
    *(Conv(64, 7, 2), Pool(), Conv(192), Pool()),
    *(*_squeezes(256, 1), *_squeezes(512, 1), Pool()),
    *(*_squeezes(512, 4), *_squeezes(1024, 1), Pool()),
    *_squeezes(1024, 2),
)
