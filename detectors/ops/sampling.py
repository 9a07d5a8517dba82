"""Random choice of the anchors or proposals that a loss sees, in one image.

Axes: a candidates, k slots of the sample.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int


class Sample(NamedTuple):
    """Positives come first. Slots that no candidate fills are not `valid`."""

    indices: Int[Array, " k"]
    positive: Bool[Array, " k"]
    valid: Bool[Array, " k"]


def sample_balanced(
    key: Array, positive: Bool[Array, " a"], negative: Bool[Array, " a"], count: int, share: float
) -> Sample:
    """Up to `share` of `count` positives, and negatives for the rest, without replacement."""
    priorities = jax.random.uniform(key, positive.shape)

    def draw(mask: Array, most: int) -> tuple[Array, Array]:
        ranks, indices = jax.lax.top_k(jnp.where(mask, priorities, -1), min(most, len(mask)))
        return jnp.pad(indices, (0, count - len(indices))), jnp.sum(ranks >= 0)

    positives, num_positives = draw(positive, int(count * share))
    negatives, num_negatives = draw(negative, count)
    slots = jnp.arange(count)
    is_positive = slots < num_positives
    indices = jnp.where(is_positive, positives, negatives[slots - num_positives])
    return Sample(indices, is_positive, slots < num_positives + num_negatives)
