"""The training state, and the one compiled step that advances it."""

from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from functools import cache
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array

from detectors.engine.devices import Layout, compiler_options
from detectors.engine.optimizer import Hyper, Optimizer, Tree
from detectors.errors import UserError
from detectors.models.detector import Detector, Mean, Variables
from detectors.structures import Batch


class TrainState(NamedTuple):
    step: Array
    trained: Variables  # params and batch_stats that change
    frozen: Variables  # those that do not
    average: Variables | None  # the moving average of `trained`
    optimizer: Tree

    @classmethod
    def create(
        cls, variables: Variables, frozen: Sequence[str], optimizer: Optimizer, ema: bool
    ) -> TrainState:
        flat = flatten_dict(variables)
        fixed = {path: flat[path] for path in frozen_paths(list(flat), frozen)}
        rest = unflatten_dict({path: value for path, value in flat.items() if path not in fixed})
        if "params" not in rest:
            raise UserError("init.frozen leaves nothing to train")
        trained = {"batch_stats": {}} | rest
        average = jax.tree.map(jnp.copy, trained) if ema else None
        moments = optimizer.init(trained["params"])
        return cls(jnp.int32(0), trained, unflatten_dict(fixed), average, moments)

    def weights(self) -> Variables:
        """The variables to detect with."""
        return _merge(self.frozen, self.average or self.trained)


def frozen_paths(paths: Sequence[tuple[str, ...]], frozen: Sequence[str]) -> list[tuple[str, ...]]:
    """`frozen` holds layer paths such as `backbone/stem`, in which `*` matches anything."""
    found = []
    for pattern in frozen:
        matches = [path for path in paths if fnmatchcase("/".join(path[1:]), f"{pattern}/*")]
        if not matches:
            layers = dict.fromkeys("/".join(path[1:3]) for path in paths)
            raise UserError(f"init.frozen: {pattern!r} matches none of {', '.join(layers)}")
        found += matches
    return found


class StepLog(NamedTuple):
    terms: dict[str, Array]
    diagnostics: dict[str, Mean]
    learning_rate: Array
    gradient_norm: Array


Step = Callable[[TrainState, Batch, Hyper], tuple[TrainState, StepLog]]


@cache
def compiled_step(detector: Detector, optimizer: Optimizer, layout: Layout) -> Step:
    """Takes a batch from `layout.shard`. The state that is passed in is used up."""

    def train_step(state: TrainState, batch: Batch, hyper: Hyper) -> tuple[TrainState, StepLog]:
        # A key for each micro-batch, the same wherever and whenever it runs.
        key = jax.random.fold_in(jax.random.key(hyper.seed), state.step)
        keys = jax.random.split(key, layout.passes * layout.groups).reshape(layout.passes, -1)
        gradients, (terms, diagnostics, batch_stats) = _mean_over_passes(
            lambda part: _gradients(detector, state, hyper, *part), (batch, keys), layout.passes
        )
        norm = optax.tree.norm(gradients)
        clip = jnp.where(norm > hyper.clip_norm, hyper.clip_norm / norm, 1)
        rate = optimizer.learning_rate(state.step, hyper)
        params, moments = optimizer.update(
            state.trained["params"], optax.tree.scale(clip, gradients), state.optimizer, rate, hyper
        )
        trained = {"params": params, "batch_stats": batch_stats}
        average = state.average
        if average is not None:
            # The window grows with the run, so that early averages forget the initial weights.
            decay = jnp.minimum(hyper.ema_decay, (1 + state.step) / (10 + state.step))
            average = optax.incremental_update(trained, average, 1 - decay)
        log = StepLog(terms, diagnostics, rate, norm)
        return TrainState(state.step + 1, trained, state.frozen, average, moments), log

    return jax.jit(
        train_step,
        donate_argnums=0,
        out_shardings=layout.replicated,
        compiler_options=compiler_options(),
    )


def _gradients(
    detector: Detector, state: TrainState, hyper: Hyper, micro_batches: Batch, keys: Array
) -> Tree:
    """One pass. Frozen layers are constants here, so nothing flows back into them."""

    def one_micro_batch(params: Tree, batch: Batch, key: Array) -> Tree:
        variables = {
            "params": _merge(state.frozen.get("params", {}), params),
            "batch_stats": state.trained["batch_stats"],
            "frozen_stats": state.frozen.get("batch_stats", {}),
        }
        losses, updated = detector.apply(
            variables,
            batch,
            state.step,
            hyper.loss,
            method="loss",
            mutable=["batch_stats"],
            rngs={"dropout": key},
        )
        terms = {name: term.value for name, term in losses.terms.items()}
        return terms, losses.diagnostics, updated.get("batch_stats", {})

    def objective(params: Tree) -> tuple[Array, Tree]:
        if len(micro_batches.images) == 1:
            outcome = one_micro_batch(params, _first(micro_batches), keys[0])
        else:
            each = jax.vmap(one_micro_batch, in_axes=(None, 0, 0))(params, micro_batches, keys)
            outcome = jax.tree.map(lambda x: x.mean(axis=0), each)
        return optax.tree.sum(outcome[0]), outcome

    return jax.grad(objective, has_aux=True)(state.trained["params"])


def _mean_over_passes(function: Callable[[Tree], Tree], batch: Tree, passes: int) -> Tree:
    if passes == 1:
        return function(_first(batch))
    function = jax.jit(function)  # so that the scan reuses the trace that finds the shapes
    zeros = jax.tree.map(lambda x: jnp.zeros(x.shape), jax.eval_shape(function, _first(batch)))
    mean, _ = jax.lax.scan(
        lambda mean, part: (optax.tree.add_scale(mean, 1 / passes, function(part)), None),
        zeros,
        batch,
    )
    return mean


def _first(batch: Tree) -> Tree:
    return jax.tree.map(lambda x: x[0], batch)


def _merge(first: Variables, second: Variables) -> Variables:
    return unflatten_dict(flatten_dict(first) | flatten_dict(second))
