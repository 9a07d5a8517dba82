"""The input that ImageNet weights of timm and torchvision expect."""

import jax.numpy as jnp

from detectors.nets.layers import Map

Colour = tuple[float, float, float]

MEAN: Colour = (0.485, 0.456, 0.406)
STD: Colour = (0.229, 0.224, 0.225)


def standardised(rgb: Map, mean: Colour = MEAN, std: Colour = STD) -> Map:
    return ((rgb - jnp.asarray(mean)) / jnp.asarray(std)).astype(rgb.dtype)
