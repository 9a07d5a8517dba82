"""Backbones by the names that configs use. Each is built as `BACKBONES[name](width=...)`."""

from collections.abc import Callable
from functools import partial

import flax.linen as nn

from detectors.nets.darknet import TINY, ConvStack, Darknet53
from detectors.nets.resnet import ResNet

BACKBONES: dict[str, Callable[..., nn.Module]] = {
    "darknet53": Darknet53,
    "tiny": partial(ConvStack, TINY),
    "resnet18": partial(ResNet, 18),
    "resnet50": partial(ResNet, 50),
}
