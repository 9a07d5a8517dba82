"""One convolution op that picks its algorithm by platform and shape.

Accelerators get XLA's own convolution. On a CPU, XLA's kernel gradient runs at a fraction of the
speed of a matrix product, so float32 convolutions are rewritten as matrix products there.

Axes: n images, h and w rows and columns, s the kernel's side, c and k input and output channels.
"""

import math
from functools import partial
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from detectors.ops.depthwise import depthwise_conv
from detectors.ops.first_layer import (
    COLOURS,
    FEW_FEATURES,
    image_kernel_gradient,
    narrow_image_conv,
)
from detectors.ops.windows import Padding, padded_for, taps_along, wants_cpu_path
from detectors.ops.winograd import transformed_kernel, winograd_conv

Algorithm = Literal["xla", "matmul", "direct", "winograd2", "winograd3", "winograd4", "depthwise"]

_TILES_PER_READ = 10  # reading a kernel from memory takes as long as using it on this many tiles
# For few tiles, XLA reads a kernel in place, and the long rows of a large one miss the cache.
_FEW_TILES, _MANY_CHANNELS, _PART_FEATURES = 200, 256, 32


class _Geometry(NamedTuple):
    stride: int
    padding: Padding
    dilation: int
    groups: int


def conv(
    x: Float[Array, "n h w c"],
    kernel: Float[Array, "s s c_per_group k"],
    stride: int = 1,
    padding: int | None = None,
    dilation: int = 1,
    algorithm: Algorithm | None = None,
) -> Float[Array, "n h_out w_out k"]:
    """Cross-correlates `x` with a square kernel, in the dtype of `x`.

    A kernel with a fraction of the input's channels makes that many groups. `padding` zeros go on
    every side, by default half the kernel's reach, rounded down. That is the rule of Darknet and
    PyTorch; XLA's "SAME" differs from it at stride 2. For forward-mode derivatives on a CPU,
    pass `algorithm="xla"`.
    """
    geometry = _geometry(x, kernel, stride, padding, dilation)
    if algorithm is None and _is_one_window(x, kernel, geometry):
        dense = kernel.reshape(-1, kernel.shape[-1]).astype(x.dtype)
        return (x.reshape(len(x), len(dense)) @ dense)[:, None, None]
    candidates = _candidates(x, kernel, geometry)
    if algorithm is None:
        algorithm = candidates[0] if wants_cpu_path(x) else "xla"
    elif algorithm not in candidates:
        raise ValueError(f"this convolution can use {', '.join(candidates)}, and not {algorithm}")
    return _conv(x, kernel.astype(x.dtype), geometry, algorithm)


def fixed_kernel_form(
    x: Array, kernel: Array, stride: int, padding: int | None, dilation: int
) -> tuple[int, int] | None:
    """The tile and parts of a kernel that is transformed once, if Winograd is the fastest way."""
    geometry = _geometry(x, kernel, stride, padding, dilation)
    is_winograd = _candidates(x, kernel, geometry)[0].startswith("winograd")
    if not (is_winograd and wants_cpu_path(x)) or _is_one_window(x, kernel, geometry):
        return None

    def tiles(tile: int) -> int:
        return len(x) * math.prod(-(-side // tile) for side in x.shape[1:3])

    tile = min((4, 3, 2), key=lambda tile: (tile + 2) ** 2 * (tiles(tile) + _TILES_PER_READ))
    channels, features = kernel.shape[2:]
    is_split = tiles(tile) <= _FEW_TILES and channels >= _MANY_CHANNELS
    return tile, max(features // _PART_FEATURES, 1) if is_split else 1


def _geometry(
    x: Array, kernel: Array, stride: int, padding: int | None, dilation: int
) -> _Geometry:
    size, other_side, group_channels, _ = kernel.shape
    if size != other_side or x.shape[-1] % group_channels:
        raise ValueError(f"a kernel of shape {kernel.shape} does not fit inputs of shape {x.shape}")
    pad = size // 2 * dilation if padding is None else padding
    return _Geometry(stride, ((pad, pad), (pad, pad)), dilation, x.shape[-1] // group_channels)


def _is_one_window(x: Array, kernel: Array, geometry: _Geometry) -> bool:
    """And so a dense layer."""
    return (x.shape[1:], geometry.padding[0][0], geometry.dilation) == (kernel.shape[:3], 0, 1)


def _candidates(x: Array, kernel: Array, geometry: _Geometry) -> list[Algorithm]:
    """The algorithms that can do this convolution, the fastest on a CPU first."""
    n, height, width, channels = x.shape
    size, pixels = len(kernel), n * height * width
    if geometry.dilation > 1:
        return ["matmul", "xla"] if geometry.groups == 1 else ["xla"]
    if geometry.groups > 1:
        return ["depthwise", "xla"] if geometry.groups == channels == kernel.shape[-1] else ["xla"]
    # Patches of large maps are costly, so they are built only where gradients need them.
    plain: list[Algorithm] = ["matmul", "direct"]
    costly = size > 3 or (size > 1 and channels <= 128 and pixels >= 4096)
    plain = [*(plain[::-1] if costly else plain), "xla"]
    if (size, geometry.stride) != (3, 1):
        return plain
    # Large tiles quadruple the kernel, which pays only while the activations outweigh it.
    winograd: list[Algorithm] = ["winograd4", "winograd3", "winograd2"]
    winograd = winograd if pixels >= 2 * channels else winograd[::-1]
    # The transforms cost memory traffic, which few channels or few pixels do not repay.
    return winograd + plain if channels > COLOURS and pixels >= 128 else plain + winograd


# Under jit, a network's many layers of one shape are traced and differentiated once.
@partial(jax.jit, static_argnums=(2, 3))
def _conv(x: Array, kernel: Array, geometry: _Geometry, algorithm: Algorithm) -> Array:
    match algorithm:
        case "xla":
            return _xla(x, kernel, geometry)
        case "matmul":
            return _matmul(x, kernel, geometry)
        case "direct":
            return _direct_with_gradients(x, kernel, geometry)
        case "winograd2" | "winograd3" | "winograd4":
            kernels = transformed_kernel(kernel, int(algorithm[-1]))
            return winograd_conv(x, kernels, geometry.padding)
        case "depthwise":
            return depthwise_conv(x, kernel, geometry.stride, geometry.padding)
    raise ValueError(f"unknown algorithm {algorithm!r}")


def _xla(x: Array, kernel: Array, geometry: _Geometry) -> Array:
    return jax.lax.conv_general_dilated(
        x,
        kernel,
        (geometry.stride,) * 2,
        geometry.padding,
        rhs_dilation=(geometry.dilation,) * 2,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=geometry.groups,
    )


def _matmul(x: Array, kernel: Array, geometry: _Geometry) -> Array:
    size, (stride, padding, dilation, _) = len(kernel), geometry
    patches = padded_for(x, (size - 1) * dilation + 1, stride, padding)
    for axis in (2, 1):  # in two short stacks, which XLA fuses
        taps = taps_along(patches, axis, (size - 1) * dilation + 1, stride)[::dilation]
        patches = jax.lax.collapse(jnp.stack(taps, axis=3), 3)
    depth = patches.shape[-1]
    y = patches.reshape(-1, depth) @ kernel.reshape(depth, -1)
    return y.reshape(*patches.shape[:3], -1)


def _direct(x: Array, kernel: Array, geometry: _Geometry) -> Array:
    """Without patches. Only its gradients build them."""
    if x.shape[-1] <= COLOURS and kernel.shape[-1] < FEW_FEATURES:
        return narrow_image_conv(x, kernel, geometry.stride, geometry.padding)
    return _xla(x, kernel, geometry)


def _direct_gradients(
    geometry: _Geometry, inputs: tuple[Array, Array], gradient: Array
) -> tuple[Array, Array]:
    x, kernel = inputs
    x += 0 * gradient[0, 0, 0, 0]  # or XLA builds the patches at the start, and holds them
    of_x, of_kernel = jax.vjp(partial(_matmul, geometry=geometry), x, kernel)[1](gradient)
    if x.shape[-1] <= COLOURS:
        of_kernel = image_kernel_gradient(
            x, gradient, len(kernel), geometry.stride, geometry.padding
        )
    return of_x, of_kernel


_direct_with_gradients = jax.custom_vjp(_direct, nondiff_argnums=(2,))
_direct_with_gradients.defvjp(lambda *args: (_direct(*args), args[:2]), _direct_gradients)
