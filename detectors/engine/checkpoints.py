"""Orbax checkpoints. Its API is still moving, so no other module imports it.

A checkpoint holds host arrays under dotted names, and so opens on any devices.
"""

from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from detectors.errors import UserError

Tree = Any


class Checkpoints:
    """A folder with one checkpoint, which is removed only once its successor is whole."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()

    @property
    def step(self) -> int | None:
        steps = ocp.utils.checkpoint_steps(self.folder) if self.folder.is_dir() else []
        return max(steps, default=None)

    def save(self, step: int, **items: Tree) -> None:
        if step == self.step:
            return
        self.folder.mkdir(parents=True, exist_ok=True)
        options = ocp.CheckpointManagerOptions(
            max_to_keep=1,
            enable_async_checkpointing=False,
            cleanup_tmp_directories=True,
            create=False,
            multiprocessing_options=_alone(),
        )
        parts = {
            name: ocp.args.PyTreeSave(_by_name(jax.device_get(tree)))
            for name, tree in items.items()
        }
        try:
            with ocp.CheckpointManager(self.folder, options=options) as manager:
                manager.save(step, args=ocp.args.Composite(**parts), force=True)
        except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError
            raise UserError(f"{self.folder}: step {step} could not be saved: {error}") from error

    def restore(self, item: str, like: Tree) -> Tree:
        """One saved item, in the structure of `like`."""
        try:
            handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=_alone())
            with ocp.Checkpointer(handler, multiprocessing_options=_alone()) as checkpointer:
                stored = checkpointer.restore(self.folder / str(self.step) / item)
            return jax.tree.map_with_path(lambda path, _: np.asarray(stored[_name(path)]), like)
        except Exception as error:  # Orbax wraps what it meets in a bare Exception
            raise UserError(f"{self.folder}: the checkpoint is damaged ({error})") from error


def _alone() -> ocp.options.MultiprocessingOptions:
    """Or Orbax would wait for the other hosts of a run."""
    host = jax.process_index()
    return ocp.options.MultiprocessingOptions(primary_host=host, active_processes={host})


def _name(path: jax.tree_util.KeyPath) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def _by_name(tree: Tree) -> dict[str, np.ndarray]:
    return {_name(path): np.asarray(leaf) for path, leaf in jax.tree.leaves_with_path(tree)}
