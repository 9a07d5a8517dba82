"""Joins this process to the others of its run, where there are others."""

import os
from argparse import Namespace

import jax

from detectors.console import console
from detectors.engine import hosts
from detectors.errors import UserError


def join_cluster(arguments: Namespace) -> None:
    """By the options, or else as Slurm's `srun` or a TPU pod has set things up."""
    explicit = arguments.coordinator, arguments.processes, arguments.process_id
    if explicit.count(None) not in (0, 3):
        raise UserError("--coordinator, --processes and --process-id go together")
    if arguments.coordinator and arguments.process_id >= arguments.processes:
        raise UserError(f"--process-id counts from 0 to {arguments.processes - 1}")
    under_srun = int(os.environ.get("SLURM_STEP_NUM_TASKS", "1")) > 1
    if arguments.coordinator or arguments.distributed or under_srun:
        try:
            jax.distributed.initialize(*explicit)
        except ValueError as error:
            raise UserError(f"no cluster was found ({error}). Give --coordinator.") from error
        hosts.highest(0)  # connects the devices now, while the hosts are still in step
        console.quiet = not hosts.is_leader()
