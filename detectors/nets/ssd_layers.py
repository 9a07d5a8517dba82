"""The layers that SSD adds to VGG16."""

from collections.abc import Sequence
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from detectors import ops
from detectors.nets.layers import Map, scaled
from detectors.nets.vgg import ReluConv, Vgg16

XAVIER = nn.initializers.xavier_uniform()


class _Extra(NamedTuple):
    features: int
    size: int = 3
    stride: int = 2
    padding: int = 1


_SHARED = {"conv8": _Extra(512), "conv9": _Extra(256)}
_UNPADDED = _Extra(256, stride=1, padding=0)
_EXTRAS = {
    300: _SHARED | {"conv10": _UNPADDED, "conv11": _UNPADDED},
    512: _SHARED | {"conv10": _Extra(256), "conv11": _Extra(256), "conv12": _Extra(256, 4, 1)},
}


class Source(NamedTuple):
    map: Map
    stride: np.ndarray  # between cells, across and down


def layer_names(variant: int) -> list[str]:
    return ["conv4_3", "conv5_3", "fc7", *_EXTRAS[variant]]


def source_maps(
    backbone: Vgg16, pixels: Map, wanted: Sequence[str], variant: int, dilation: int
) -> dict[str, Source]:
    """Builds layers, in the calling module, up to the last that is `wanted`."""
    fine, x = backbone(pixels)
    stride = np.full(2, 16.0)
    sources = {"conv5_3": Source(x, stride)}
    if "conv4_3" in wanted:
        sources["conv4_3"] = Source(_L2Norm(name="rescale")(fine), stride / 2)
    for name in layer_names(variant)[2:]:
        if sources.keys() >= set(wanted):
            break
        if name != "fc7":
            features, size, step, padding = _EXTRAS[variant][name]
            features = scaled(features, backbone.width)
            # A map that is smaller than the kernel has run out, as on a small canvas.
            padding = padding if min(x.shape[1:3]) + 2 * padding >= size else size // 2
            x = ReluConv(max(features // 2, 1), kernel_init=XAVIER, name=f"{name}_1")(x)
            x = ReluConv(features, size, step, padding, kernel_init=XAVIER, name=f"{name}_2")(x)
            stride = 2 * stride if step == 2 else np.divide(pixels.shape[2:0:-1], x.shape[2:0:-1])
        elif dilation > 1:
            features = scaled(1024, backbone.width)
            x = backbone.dense_layers(ops.max_pool(x, 3, 1), features, size=3, dilation=dilation)
        else:  # VGG's own pool5, and all of fc6 and fc7
            x = backbone.dense_layers(ops.max_pool(x, 2, 2), scaled(4096, backbone.width), size=7)
            stride = 2 * stride
        sources[name] = Source(x, stride)
    return sources


class _L2Norm(nn.Module):
    """conv4_3's values are far larger than the later layers'."""

    @nn.compact
    def __call__(self, x: Map) -> Map:
        scale = self.param("scale", nn.initializers.constant(20.0), x.shape[-1:])
        exact = x.astype(jnp.float32)
        gain = jax.lax.rsqrt(jnp.square(exact).sum(axis=-1, keepdims=True) + 1e-10)
        return (exact * gain * scale).astype(x.dtype)
