"""The feature pyramid (Lin et al., 2017)."""

from collections.abc import Sequence

import flax.linen as nn

from detectors import ops
from detectors.nets.layers import ConvBlock, Map

_UNIT_GAIN = nn.initializers.variance_scaling(1, "fan_in", "uniform")


class Fpn(nn.Module):
    features: int

    @nn.compact
    def __call__(self, maps: Sequence[Map]) -> list[Map]:
        """A map for each of `maps`, finest first, and every second cell of the coarsest."""

        def linear(x: Map, size: int, name: str) -> Map:
            block = ConvBlock(
                self.features,
                size,
                activation="linear",
                norm=False,
                kernel_init=_UNIT_GAIN,
                name=name,
            )
            return block(x).astype(x.dtype)

        pyramid: list[Map] = []
        above = None
        for level, x in reversed(list(enumerate(maps))):
            x = linear(x, 1, f"lateral{level}")
            if above is not None:
                x += ops.upsample(above)[:, : x.shape[1], : x.shape[2]]
            pyramid.insert(0, linear(x, 3, f"output{level}"))
            above = x
        return [*pyramid, ops.max_pool(pyramid[-1], 1, 2)]
