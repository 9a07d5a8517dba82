"""One convolution op that picks its algorithm by platform and shape.

Accelerators get XLA's own convolution. On a CPU, XLA's kernel gradient runs at a fraction of the
speed of a matrix product, so float32 convolutions are rewritten as matrix products there.

Axes: n images, h and w rows and columns, s the kernel's side, c and k input and output channels.
"""

from functools import partial, reduce
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from detectors.ops.windows import Padding, wants_cpu_path, window_taps
from detectors.ops.winograd import winograd_conv

Algorithm = Literal["xla", "matmul", "matmul_gradients", "winograd2", "winograd4", "depthwise"]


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
    size, other_side, group_channels, _ = kernel.shape
    if size != other_side or x.shape[-1] % group_channels:
        raise ValueError(f"a kernel of shape {kernel.shape} does not fit inputs of shape {x.shape}")
    pad = size // 2 * dilation if padding is None else padding
    if algorithm is None and (x.shape[1:], pad, dilation) == (kernel.shape[:3], 0, 1):
        # One window: a dense layer.
        dense = kernel.reshape(-1, kernel.shape[-1]).astype(x.dtype)
        return (x.reshape(len(x), len(dense)) @ dense)[:, None, None]
    geometry = _Geometry(stride, ((pad, pad), (pad, pad)), dilation, x.shape[-1] // group_channels)
    candidates = _candidates(x, kernel, geometry)
    if algorithm is None:
        algorithm = candidates[0] if wants_cpu_path(x) else "xla"
    elif algorithm not in candidates:
        raise ValueError(f"this convolution can use {', '.join(candidates)}, and not {algorithm}")
    return _conv(x, kernel.astype(x.dtype), geometry, algorithm)


def _candidates(x: Array, kernel: Array, geometry: _Geometry) -> list[Algorithm]:
    """The algorithms that can do this convolution, the fastest on a CPU first."""
    n, height, width, channels = x.shape
    size, pixels = len(kernel), n * height * width
    if geometry.dilation > 1:
        return ["matmul", "xla"] if geometry.groups == 1 else ["xla"]
    if geometry.groups > 1:
        return ["depthwise", "xla"] if geometry.groups == channels == kernel.shape[-1] else ["xla"]
    # A large kernel's patches are costly, so they are built only where gradients need them.
    direct: list[Algorithm] = ["matmul", "matmul_gradients"]
    direct = [*(direct[::-1] if size > 3 else direct), "xla"]
    if (size, geometry.stride) != (3, 1):
        return direct
    # Large tiles quadruple the kernel, which pays only while the activations outweigh it.
    winograd: list[Algorithm] = ["winograd4", "winograd2"]
    winograd = winograd if pixels >= 2 * channels else winograd[::-1]
    # The transforms cost memory traffic, which few channels or few pixels do not repay.
    return winograd + direct if channels >= 16 and pixels >= 128 else direct + winograd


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
        case "winograd2":
            return winograd_conv(x, kernel, geometry.padding, tile=2)
        case "winograd4":
            return winograd_conv(x, kernel, geometry.padding, tile=4)
        case "depthwise":
            taps = window_taps(x, len(kernel), geometry.stride, geometry.padding)
            return reduce(jnp.add, map(jnp.multiply, taps, kernel.reshape(len(taps), -1)))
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


_xla_with_matmul_gradients = jax.custom_vjp(_xla, nondiff_argnums=(2,))
_xla_with_matmul_gradients.defvjp(
    lambda x, kernel, geometry: (_xla(x, kernel, geometry), (x, kernel)),
    lambda geometry, inputs, dy: jax.vjp(partial(_matmul, geometry=geometry), *inputs)[1](dy),
)
