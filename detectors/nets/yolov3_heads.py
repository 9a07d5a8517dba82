"""YOLOv3's heads: backbone maps, finest first, to float32 outputs, coarsest first.

Layers run in the order of the official cfg files, which is the order of `.weights` files.
"""

import math
from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array

from detectors.nets.layers import ConvBlock, Map, scaled
from detectors.nets.wiring import MaxPool, Route, Upsample

_INITIAL_OBJECTNESS = 0.01


class Head(nn.Module):
    cell_shape: tuple[int, int]  # anchors, outputs per anchor
    width: float = 1.0
    spp: bool = False
    neck_blocks: int = 2

    @nn.compact
    def __call__(self, maps: Sequence[Map]) -> list[Map]:
        x, outputs = maps[-1], []
        for level, lateral in enumerate(reversed(maps)):
            features = scaled(512 >> level, self.width)
            if level > 0:
                x = _merge(ConvBlock(features, 1, name=f"lateral{level}")(x), lateral)
            spp = self.spp and level == 0
            x = _Neck(features, spp, self.neck_blocks, name=f"neck{level}")(x)
            outputs.append(_Output(2 * features, self.cell_shape, name=f"output{level}")(x))
        return outputs


class TinyHead(nn.Module):
    cell_shape: tuple[int, int]
    width: float = 1.0

    @nn.compact
    def __call__(self, maps: Sequence[Map]) -> list[Map]:
        fine, _, coarse = maps[-3:]
        x = ConvBlock(scaled(256, self.width), 1, name="neck0")(coarse)
        first = _Output(scaled(512, self.width), self.cell_shape, name="output0")(x)
        x = _merge(ConvBlock(scaled(128, self.width), 1, name="lateral1")(x), fine)
        return [first, _Output(scaled(256, self.width), self.cell_shape, name="output1")(x)]


def _merge(coarse: Map, fine: Map) -> Map:
    return Route()(Upsample()(coarse), fine)


class _Neck(nn.Module):
    features: int
    spp: bool
    blocks: int

    @nn.compact
    def __call__(self, x: Map) -> Map:
        for block in range(self.blocks + 1):
            if block > 0:
                x = ConvBlock(2 * self.features, 3, name=f"expand{block}")(x)
            x = ConvBlock(self.features, 1, name=f"squeeze{block}")(x)
            if self.spp and block == min(self.blocks, 1):
                pyramid = [MaxPool(size, 1)(x) for size in (5, 9, 13)]
                x = ConvBlock(self.features, 1, name="spp")(Route()(*pyramid[::-1], x))
        return x


class _Output(nn.Module):
    features: int
    cell_shape: tuple[int, int]

    @nn.compact
    def __call__(self, x: Map) -> Map:
        def mostly_background(*_: Any, **__: Any) -> Array:
            # From Darknet's even odds, thousands of empty cells would swamp the first gradients.
            logit = math.log(_INITIAL_OBJECTNESS / (1 - _INITIAL_OBJECTNESS))
            return jnp.zeros(self.cell_shape).at[:, 4].set(logit).ravel()

        return ConvBlock(
            math.prod(self.cell_shape),
            activation="linear",
            norm=False,
            kernel_init=nn.initializers.normal(0.01),
            bias_init=mostly_background,
            name="predict",
        )(ConvBlock(self.features, 3, name="hidden")(x))
