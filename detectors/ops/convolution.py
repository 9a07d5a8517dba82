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
from detectors.ops.windows import Padding, wants_cpu_path, window_taps
from detectors.ops.winograd import transformed_kernel, winograd_conv

Algorithm = Literal[
    "xla", "matmul", "matmul_gradients", "pairs", "winograd2", "winograd3", "winograd4", "depthwise"
]

_TILES_PER_READ = 20  # reading a kernel from memory takes as long as using it on this many tiles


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
    PyTorch; XLA's "SAME" differs from it at stride 2.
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


def fixed_kernel_tile(
    x: Array, kernel: Array, stride: int, padding: int | None, dilation: int
) -> int | None:
    """The Winograd tile for a kernel that is transformed only once, if that is the fastest way."""
    geometry = _geometry(x, kernel, stride, padding, dilation)
    is_winograd = _candidates(x, kernel, geometry)[0].startswith("winograd")
    if not (is_winograd and wants_cpu_path(x)) or _is_one_window(x, kernel, geometry):
        return None

    def cost(tile: int) -> int:
        tiles = len(x) * math.prod(-(-side // tile) for side in x.shape[1:3])
        return (tile + 2) ** 2 * (tiles + _TILES_PER_READ)

    return min((4, 3, 2), key=cost)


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
    direct: list[Algorithm] = ["matmul", "matmul_gradients"]
    costly = size > 3 or (size > 1 and channels <= 128 and pixels >= 4096)
    direct = [*(direct[::-1] if costly else direct), "xla"]
    if (size, geometry.stride) != (3, 1):
        return direct
    # Large tiles quadruple the kernel, which pays only while the activations outweigh it.
    winograd: list[Algorithm] = ["winograd4", "winograd3", "winograd2"]
    winograd = winograd if pixels >= 2 * channels else winograd[::-1]
    if channels < 4 and (width + sum(geometry.padding[1])) % 2 == 0:
        return ["pairs", *direct, *winograd]
    # The transforms cost memory traffic, which few channels or few pixels do not repay.
    return winograd + direct if channels >= 4 and pixels >= 128 else direct + winograd


# Under jit, a network's many layers of one shape are traced and differentiated once.
@partial(jax.jit, static_argnums=(2, 3))
def _conv(x: Array, kernel: Array, geometry: _Geometry, algorithm: Algorithm) -> Array:
    match algorithm:
        case "xla":
            return _xla(x, kernel, geometry)
        case "matmul":
            return _matmul(x, kernel, geometry)
        case "matmul_gradients":
            return _xla_with_matmul_gradients(x, kernel, geometry)
        case "pairs":
            return _matmul_on_pairs(x, kernel, geometry.padding)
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
    taps = window_taps(x, len(kernel), geometry.stride, geometry.padding, 0, geometry.dilation)
    patches = jnp.concatenate(taps, axis=-1)
    depth = patches.shape[-1]
    y = patches.reshape(-1, depth) @ kernel.reshape(depth, -1)
    return y.reshape(*patches.shape[:3], -1)


def _matmul_on_pairs(x: Array, kernel: Array, padding: Padding) -> Array:
    """A 3x3 kernel on two pixels at once, since RGB alone is too narrow to fill a vector."""
    x = jnp.pad(x, ((0, 0), *padding, (0, 0)))
    n, height, width, channels = x.shape
    pairs = x.reshape(n, height, width // 2, 2 * channels)
    rows = [pairs[:, row : row + height - 2] for row in range(3)]
    patches = jnp.concatenate([part for row in rows for part in (row[:, :, :-1], row[:, :, 1:])], 3)
    shifted = [jnp.pad(kernel, ((0, 0), gap, (0, 0), (0, 0))) for gap in ((0, 1), (1, 0))]
    y = patches.reshape(-1, 12 * channels) @ jnp.concatenate(shifted, 3).reshape(12 * channels, -1)
    return y.reshape(n, height - 2, width - 2, -1)


_xla_with_matmul_gradients = jax.custom_vjp(_xla, nondiff_argnums=(2,))
_xla_with_matmul_gradients.defvjp(
    lambda x, kernel, geometry: jax.vjp(partial(_matmul, geometry=geometry), x, kernel),
    lambda _, backward, gradient: backward(gradient),
)
