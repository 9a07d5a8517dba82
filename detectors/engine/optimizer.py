"""Update rules and learning-rate schedules. Every number is traced, so none costs a compilation."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array
from ml_collections import ConfigDict

Tree = Any


class Hyper(NamedTuple):
    """The numbers of a run; the config's `optimizer` section describes most of them."""

    seed: Array
    steps: Array
    learning_rate: Array
    dense_rate: Array
    warmup_steps: Array
    warmup_power: Array
    milestones: Array
    final_rate: Array
    momentum: Array
    weight_decay: Array
    clip_norm: Array
    ema_decay: Array
    loss: dict[str, Array]

    @classmethod
    def of(cls, config: ConfigDict, steps: int) -> Hyper:
        numbers = config.optimizer.to_dict() | {"steps": steps, "ema_decay": config.train.ema}
        loss = config.loss.to_dict() | {"batch_size": config.train.batch_size}
        numbers |= {"loss": loss, "clip_norm": numbers["clip_norm"] or np.inf}
        numbers["milestones"] = np.asarray(numbers["milestones"])
        floats = jax.tree.map(np.float32, [numbers[field] for field in cls._fields[1:]])
        return cls(jnp.uint32(config.seed), *floats)


@dataclass(frozen=True)
class Optimizer:
    name: str  # sgd or adamw
    schedule: str  # step or cosine

    def init(self, params: Tree) -> Tree:
        return self._direction(0.0).init(params)

    def learning_rate(self, step: Array, hyper: Hyper) -> Array:
        """The rate of the update that follows `step` finished ones."""
        warmup_steps = jnp.clip(hyper.warmup_steps, 1, jnp.maximum(hyper.steps / 4, 1))
        warmup = jnp.minimum((step + 1) / warmup_steps, 1) ** hyper.warmup_power
        if self.schedule == "step":
            decay = 0.1 ** jnp.sum(step >= jnp.round(hyper.milestones * hyper.steps))
        else:
            fall = (1 - jnp.cos(jnp.pi * step / hyper.steps)) / 2
            decay = 1 - (1 - hyper.final_rate) * fall
        return hyper.learning_rate * warmup * decay

    def update(
        self, params: Tree, gradients: Tree, state: Tree, rate: Array, hyper: Hyper
    ) -> tuple[Tree, Tree]:
        """New parameters and state. As in Darknet, only kernels decay, and the rate comes last."""

        def with_decay(updates: Tree) -> Tree:
            return jax.tree.map(
                lambda update, param: (
                    update + hyper.weight_decay * param if param.ndim > 1 else update
                ),
                updates,
                params,
            )

        direction = self._direction(hyper.momentum)
        if self.name == "sgd":
            updates, state = direction.update(with_decay(gradients), state)
        else:
            updates, state = direction.update(gradients, state)
            updates = with_decay(updates)

        def moved(param: Array, update: Array) -> Array:
            return param - (rate * hyper.dense_rate if param.ndim == 2 else rate) * update

        return jax.tree.map(moved, params, updates), state

    def _direction(self, momentum: Any) -> optax.GradientTransformation:
        return optax.trace(momentum) if self.name == "sgd" else optax.scale_by_adam(b1=momentum)
