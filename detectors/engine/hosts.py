"""Several processes under `jax.distributed`. With one, each of these is a plain call.

The first process leads: it alone reads and writes the work folder, so the others need not see it.
"""

import pickle
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Sharding

from detectors.errors import UserError

_PIECE_BYTES = 2**26


def is_leader() -> bool:
    return jax.process_index() == 0


def led[Value](action: Callable[[], Value]) -> Value:
    """Runs on the leader. Every host gets its result, or the user's mistake that it met."""
    if jax.process_count() == 1:
        return action()
    outcome: Any = None
    if is_leader():
        try:
            outcome = jax.device_get(action())
        except (UserError, OSError) as error:
            outcome = UserError(error)
    outcome = _sent_by(0, outcome)
    if isinstance(outcome, UserError):
        raise outcome
    return outcome


def gathered[Value](action: Callable[[], Value]) -> list[Value]:
    """Runs on every host. Each gets all the results, or the first mistake that any met."""
    if jax.process_count() == 1:
        return [action()]
    try:
        outcome: Any = action()
    except (UserError, OSError) as error:
        outcome = UserError(f"on host {jax.process_index()}: {error}")
    outcomes = [_sent_by(host, outcome) for host in range(jax.process_count())]
    for outcome in outcomes:
        if isinstance(outcome, UserError):
            raise outcome
    return outcomes


def highest(number: int) -> int:
    if jax.process_count() == 1:
        return number
    return int(multihost_utils.process_allgather(np.int32(number)).max())


def place(tree: Any, sharding: Sharding) -> Any:
    """Each host gives the parts that its own devices hold, and nothing is exchanged."""
    if sharding.is_fully_addressable:
        return jax.device_put(tree, sharding)
    return jax.tree.map(
        lambda x: jax.make_array_from_callback(np.shape(x), sharding, np.asarray(x).__getitem__),
        tree,
    )


def local(tree: Any) -> Any:
    """This host's copy of arrays that every device holds."""
    return tree if jax.process_count() == 1 else jax.tree.map(lambda x: x.addressable_data(0), tree)


def _sent_by(host: int, value: Any) -> Any:
    """The pickle never leaves the processes of this run."""
    is_source = jax.process_index() == host
    send = partial(multihost_utils.broadcast_one_to_all, is_source=is_source)
    content = pickle.dumps(value) if is_source else b""
    pieces, last = send(np.array(divmod(len(content), _PIECE_BYTES), np.int32)).tolist()
    received = bytearray()
    for length in [_PIECE_BYTES] * pieces + [last]:
        start = len(received)
        # Padded to a power of two, since each length costs a compilation.
        piece = content[start : start + length].ljust(1 << max(length - 1, 3).bit_length())
        received += send(np.frombuffer(piece, np.int32)).tobytes()[:length]
    return value if is_source else pickle.loads(received)
