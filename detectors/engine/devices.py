"""How a batch is laid out over devices and passes.

A batch is cut into micro-batches, each with batch-norm statistics of its own. A pass runs some of
them side by side, and the passes of a step accumulate their gradients. The cut depends on the
config alone; devices and memory decide only what runs where, so they do not change the result.
"""

import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jax.typing import DTypeLike

from detectors.engine import hosts
from detectors.errors import UserError
from detectors.structures import Canvas

# A cautious bound on a training pass's memory, per input pixel and byte of precision.
_MEMORY_PER_PIXEL = 1200


def compute_dtype(precision: str) -> jnp.dtype:
    if precision == "auto":
        precision = "float32" if jax.default_backend() == "cpu" else "bfloat16"
    return jnp.dtype(precision)


def describe_devices() -> str:
    return f"{jax.device_count()} x {jax.devices()[0].device_kind}"


def compiler_options() -> dict[str, Any]:
    """XLA's loops on a CPU would leave the upper half of AVX-512's vectors idle."""
    return {"xla_cpu_prefer_vector_width": 512} if jax.default_backend() == "cpu" else {}


def steps_ahead() -> int:
    """The host reads a step's log only once this many more are queued on the device."""
    # On a CPU, a queued step takes scratch memory of its own before the running one frees any.
    return 0 if jax.default_backend() == "cpu" else 2


def batches_side_by_side() -> int:
    """In prediction, a CPU's cores work on a second image wherever the first leaves them idle."""
    # Several devices exchange values, and would deadlock if they took batches in different orders.
    return 2 if jax.default_backend() == "cpu" and jax.local_device_count() == 1 else 1


def images_that_fit(canvas: Canvas, dtype: DTypeLike) -> int:
    """Images per device and pass. A CPU gains nothing from more than the fewest."""
    memory = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 0)
    return max(memory // (math.prod(canvas) * _MEMORY_PER_PIXEL * jnp.dtype(dtype).itemsize), 1)


@dataclass(frozen=True)
class Layout:
    passes: int
    groups: int  # micro-batches in one pass
    micro_batch: int
    mesh: Mesh

    @classmethod
    def plan(cls, batch_size: int, micro_batch: int | None, images_per_device: int) -> Layout:
        """Sizes are rounded down until they divide the batch."""
        devices = jax.device_count()
        if batch_size % devices:
            raise UserError(
                f"train.batch_size is {batch_size}, which {devices} devices cannot share"
            )
        micro_batch = _largest_divisor(batch_size, micro_batch or batch_size)
        count = batch_size // micro_batch
        # Whole micro-batches go to devices where possible: their statistics then need no exchange.
        across = math.gcd(devices, count)
        within = devices // across
        per_device = _largest_divisor(count // across, images_per_device * within // micro_batch)
        mesh = Mesh(np.reshape(jax.devices(), (across, within)), ("group", "image"))
        return cls(count // (across * per_device), across * per_device, micro_batch, mesh)

    def shard(self, batch: Any) -> Any:
        """Puts arrays on the devices with leading axes (passes, groups, micro_batch)."""
        leading = (self.passes, self.groups, self.micro_batch)
        batch = jax.tree.map(lambda x: x.reshape(*leading, *x.shape[1:]), batch)
        return hosts.place(batch, self._sharded)

    @property
    def own_rows(self) -> list[int]:
        """The images of a batch that this host's devices take."""
        leading = (self.passes, self.groups, self.micro_batch)
        rows = np.arange(math.prod(leading)).reshape(leading)
        parts = self._sharded.addressable_devices_indices_map(leading).values()
        return sorted(row for part in parts for row in rows[part].ravel().tolist())

    @property
    def _sharded(self) -> NamedSharding:
        return NamedSharding(self.mesh, PartitionSpec(None, "group", "image"))

    @property
    def replicated(self) -> NamedSharding:
        return NamedSharding(self.mesh, PartitionSpec())


def _largest_divisor(number: int, limit: int) -> int:
    return max(
        size for size in range(1, number + 1) if number % size == 0 and size <= max(limit, 1)
    )
