"""A network's Darknet layers in the order in which it runs them, found without computing."""

from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax

from detectors.nets.layers import Local, Weighted
from detectors.nets.wiring import Wiring

IMAGE = -1


class Node(NamedTuple):
    layer: Weighted | Local | Wiring
    path: tuple[str, ...]
    inputs: tuple[int | None, ...]  # earlier nodes; None where other code made the map
    input_shape: tuple[int, ...]


class Trace(NamedTuple):
    nodes: list[Node]
    outputs: list[int | None]
    variables: dict[str, Any]  # their shapes


def trace(network: nn.Module, sample: jax.ShapeDtypeStruct) -> Trace:
    nodes: list[Node] = []
    outputs: list[int | None] = []
    makers: dict[int, int] = {}
    alive = []  # an id is only unique while its object lives

    def note(call: Callable[..., Any], maps: Any, options: Any, context: Any) -> Any:
        layer, result = context.module, call(*maps, **options)
        if isinstance(layer, Weighted | Local | Wiring) and context.method_name == "__call__":
            inputs = tuple(makers.get(id(x)) for x in maps) if nodes else (IMAGE,)
            makers[id(result)] = len(nodes)
            alive.append(result)
            nodes.append(Node(layer, layer.path, inputs, maps[0].shape))
        return result

    def run(images: jax.Array) -> Any:
        maps, variables = network.init_with_output(jax.random.key(0), images)
        outputs.extend(makers.get(id(x)) for x in jax.tree.leaves(maps))
        return variables

    with nn.intercept_methods(note):
        variables = jax.eval_shape(run, sample)
    return Trace(nodes, outputs, variables)
