"""Between cfg sections and layers, in both directions. Defaults are those of Darknet's parser."""

from collections.abc import Callable, Sequence
from functools import partial

import flax.linen as nn

from detectors.errors import UserError
from detectors.nets import wiring
from detectors.nets.cfg_text import Entry, Section
from detectors.nets.layers import ACTIVATIONS, Connected, ConvBlock, Local
from detectors.nets.tracing import Trace

_MAX_WINDOW = 32

# These steer only Darknet's own training.
_HARMLESS = {
    *("stopbackward", "onlyforward", "train_only_bn", "dont_update", "burnin_update", "dontsave"),
    *("learning_rate", "smooth", "clip", "grad_centr", "assisted_excitation"),
    *("dropblock", "dropblock_size", "dropblock_size_abs", "dropblock_size_rel"),
}
_NEUTRAL = dict.fromkeys(
    (
        *(
            "xnor",
            "binary",
            "bin_output",
            "flipped",
            "antialiasing",
            "coordconv",
            "cbn",
            "dontload",
        ),
        *("dontloadscales", "maxpool_depth", "flatten", "reverse", "extra", "scale_wh"),
    ),
    0.0,
) | dict.fromkeys(("scale", "alpha", "beta"), 1.0)


def read_layer(section: Section, index: int) -> tuple[Callable[..., nn.Module], list[int]]:
    """What builds the layer at `index`, and the layers that it takes its inputs from."""

    def earlier(key: str) -> list[int]:
        layers = [int(n) + index if n < 0 else int(n) for n in section.numbers(key)]
        if not all(0 <= layer < index for layer in layers):
            raise section.error(f"{key} must name earlier layers", key)
        return layers

    def window(key: str, default: int, low: int = 1) -> int:
        return section.whole(key, default, low, _MAX_WINDOW)

    def activation(default: str = "logistic") -> str:
        name = section.text("activation", default)
        if name not in ACTIVATIONS:
            raise section.error(f"activation={name} is not implemented", "activation")
        return name

    build: Callable[..., nn.Module]
    inputs = [index - 1]
    match section.kind:
        case "convolutional":
            size, padding = window("size", 1), window("padding", 0, low=0)
            dilation = window("dilation", 1) if size > 1 else min(window("dilation", 1), 1)
            build = partial(
                ConvBlock,
                section.whole("filters", 1),
                size,
                window("stride", 1),
                dilation * (size // 2 if window("pad", 0, low=0) else padding),
                dilation,
                section.whole("groups", 1),
                activation=activation(),
                norm=section.flag("batch_normalize"),
            )
        case "connected":
            norm = section.flag("batch_normalize")
            build = partial(
                Connected, section.whole("output", 1), activation=activation(), norm=norm
            )
        case "local":
            geometry = window("size", 1), window("stride", 1), int(section.flag("pad"))
            if geometry[2] and geometry[0] != 3:
                raise section.error("pad=1 is implemented for size=3 only", "pad")
            build = partial(Local, section.whole("filters", 1), *geometry, activation())
        case "maxpool":
            stride = window("stride", 1)
            size = window("size", stride)
            build = partial(wiring.MaxPool, size, stride, window("padding", size - 1, low=0))
        case "avgpool":
            build = wiring.AveragePool
        case "upsample":
            build = partial(wiring.Upsample, window("stride", 2))
        case "reorg":
            build = partial(wiring.Reorg, window("stride", 1))
        case "dropout":
            build = partial(wiring.Dropout, section.number("probability", 0.5, high=1))
        case "route":
            groups, inputs = section.whole("groups", 1), earlier("layers")
            build = partial(wiring.Route, groups, section.whole("group_id", 0, 0, groups - 1))
        case "shortcut":
            build, inputs = partial(wiring.Shortcut, activation("linear")), inputs + earlier("from")
        case "scale_channels":
            if activation("linear") != "linear":
                raise section.error("only activation=linear is implemented", "activation")
            build, inputs = wiring.ScaleChannels, inputs + earlier("from")
        case _:
            raise section.error("this kind of section is not implemented")
    section.refuse_the_rest(_HARMLESS, _NEUTRAL)
    return build, inputs


def write_layers(traced: Trace, heads: Sequence[Entry]) -> list[Entry]:
    """The sections of a traced network, with each head after the layer whose output it reads."""
    if None in traced.outputs or any(None in node.inputs for node in traced.nodes):
        raise UserError(
            "this model has layers that a Darknet cfg cannot describe, such as a ResNet's"
        )
    entries: list[Entry] = []
    places: dict[int | None, int] = {-1: -1}
    for number, node in enumerate(traced.nodes):
        if not isinstance(node.layer, wiring.Route) and places[node.inputs[0]] != len(entries) - 1:
            entries.append(("route", {"layers": places[node.inputs[0]] - len(entries)}))
        entries.append(
            _entry(node.layer, [places[source] - len(entries) for source in node.inputs])
        )
        places[number] = len(entries) - 1
        entries += [
            head for head, output in zip(heads, traced.outputs, strict=True) if output == number
        ]
    return entries


def _entry(layer: nn.Module, sources: list[int]) -> Entry:
    options: dict[str, object]
    match layer:
        case ConvBlock(size=size, dilation=dilation):
            options = {"batch_normalize": 1} if layer.norm else {}
            options |= {"filters": layer.features, "size": size, "stride": layer.stride}
            padding = size // 2 if layer.padding is None else layer.padding // dilation
            options |= {"pad": 1} if padding == size // 2 else {"padding": padding}
            options |= {
                key: n for key, n in (("groups", layer.groups), ("dilation", dilation)) if n > 1
            }
            return "convolutional", options | {"activation": layer.activation}
        case Connected():
            options = {"batch_normalize": layer.norm, "output": layer.features}
            return "connected", options | {"activation": layer.activation}
        case Local():
            options = {"filters": layer.features, "size": layer.size, "stride": layer.stride}
            return "local", options | {"pad": layer.padding, "activation": layer.activation}
        case wiring.MaxPool():
            options = {} if layer.padding in (None, layer.size - 1) else {"padding": layer.padding}
            return "maxpool", {"size": layer.size, "stride": layer.stride} | options
        case wiring.AveragePool():
            return "avgpool", {}
        case wiring.Upsample():
            return "upsample", {"stride": layer.stride}
        case wiring.Reorg():
            return "reorg", {"stride": layer.stride}
        case wiring.Dropout():
            return "dropout", {"probability": layer.probability}
        case wiring.Route():
            options = (
                {"groups": layer.groups, "group_id": layer.group_id} if layer.groups > 1 else {}
            )
            return "route", {"layers": sources} | options
        case wiring.Shortcut():
            return "shortcut", {"from": sources[1:], "activation": layer.activation}
        case wiring.ScaleChannels():
            return "scale_channels", {"from": sources[1:]}
    raise TypeError(f"{type(layer).__name__} has no cfg section")
