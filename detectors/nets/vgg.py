"""VGG16 (Simonyan and Zisserman, 2015). As in Caffe, pooling rounds sizes up."""

from functools import partial
from typing import Any

import flax.linen as nn

from detectors import ops
from detectors.nets import imagenet
from detectors.nets.layers import ConvBlock, Map, scaled
from detectors.nets.wiring import Dropout

_STAGES = ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3))  # features, layers

ReluConv = partial(ConvBlock, activation="relu", norm=False)


class Vgg16(nn.Module):
    width: float = 1.0
    mean: imagenet.Colour = imagenet.MEAN
    std: imagenet.Colour = imagenet.STD

    @nn.compact
    def __call__(self, x: Map) -> list[Map]:
        """Takes RGB in [0, 1] and returns conv4_3 and conv5_3, at strides 8 and 16."""
        x, maps = imagenet.standardised(x, self.mean, self.std), []
        for stage, (features, layers) in enumerate(_STAGES, start=1):
            x = ops.max_pool(x, 2, 2) if stage > 1 else x
            for layer in range(1, layers + 1):
                x = ReluConv(scaled(features, self.width), 3, name=f"conv{stage}_{layer}")(x)
            maps.append(x)
        return maps[-2:]

    @nn.compact
    def dense_layers(self, x: Map, features: int, dropout: float = 0.0, **window: Any) -> Map:
        """fc6, as a convolution with this `window`, and fc7."""
        x = Dropout(dropout, name="drop6")(ReluConv(features, name="fc6", **window)(x))
        return Dropout(dropout, name="drop7")(ReluConv(features, name="fc7")(x))
