"""Convolution of an image on a CPU, whose few channels leave vectors mostly empty.

Axes: n images, h and w rows and columns, s the kernel's side, c and k input and output channels.
"""

import math
from collections.abc import Callable
from functools import reduce

import jax
import jax.numpy as jnp
from jax.experimental.xla_metadata import set_xla_metadata
from jaxtyping import Array, Float

from detectors.ops.windows import Padding, output_size, padded_for, taps_along

COLOURS = 3  # no more channels than this make an image, and too few to fill a vector
FEW_FEATURES = 32  # from here on, XLA's own convolution is the faster


def narrow_image_conv(
    x: Float[Array, "n h w c"], kernel: Float[Array, "s s c k"], stride: int, padding: Padding
) -> Float[Array, "n h_out w_out k"]:
    """A row's pixels and channels become one axis, so that a kernel's row is one run of memory."""
    size, _, channels, features = kernel.shape
    x = jnp.pad(x, ((0, 0), *padding, (0, 0)))
    rows, columns = (output_size(side, size, stride, (0, 0)) for side in x.shape[1:3])

    # Neighbouring outputs are computed as one, by shifted copies of the kernel.
    together = math.gcd(columns, 2 if features >= 16 else 4)
    gaps = [(stride * pixel, stride * (together - 1 - pixel)) for pixel in range(together)]
    kernel = jnp.concatenate([jnp.pad(kernel, ((0, 0), gap, (0, 0), (0, 0))) for gap in gaps], 3)

    def on_flat_rows(x: Array, kernel: Array) -> Array:
        return jax.lax.conv_general_dilated(
            jax.lax.collapse(x, 2)[..., None],
            kernel.reshape(size, -1, 1, together * features),
            (stride, stride * together * channels),
            "VALID",
            dimension_numbers=("NHWC", "HWIO", "NHWC"),
        )

    return _unfused(on_flat_rows, x, kernel).reshape(len(x), rows, columns, features)


def image_kernel_gradient(
    x: Float[Array, "n h w c"],
    gradient: Float[Array, "n h_out w_out k"],
    size: int,
    stride: int,
    padding: Padding,
) -> Float[Array, "s s c k"]:
    """From patches with their channels first, which are copied a whole row at a time."""
    shape = size, size, x.shape[-1], gradient.shape[-1]

    def products(patches: Array, gradient: Array) -> Array:
        n = len(gradient)
        return patches.reshape(n, math.prod(shape[:3]), -1) @ gradient.reshape(n, -1, shape[3])

    def of_images(x: Array, gradient: Array) -> Array:
        patches = _unfused(lambda x: x.transpose(0, 3, 1, 2), padded_for(x, size, stride, padding))
        for _ in ("columns", "rows"):
            patches = _unfused(lambda x: jnp.stack(taps_along(x, 3, size, stride), 1), patches)
        return _unfused(products, patches, gradient).sum(axis=0).reshape(shape)

    # XLA gives so small a result to one core, but runs two side by side.
    halves = (jnp.array_split(images, min(len(x), 2)) for images in (x, gradient))
    return reduce(jnp.add, map(of_images, *halves, strict=True))


def _unfused(function: Callable[..., Array], *arrays: Array) -> Array:
    """Keeps XLA from moving a reshape or a transpose into a neighbour's loop, which it slows."""
    # An optimization barrier would be gone by the time that a CPU program is fused.
    return set_xla_metadata(jax.jit(function)(*arrays), inlineable="false")
