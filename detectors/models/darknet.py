"""Any detector that a Darknet cfg describes, on the same layers and outputs as the named ones."""

import json
import math
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from detectors.config import base_config
from detectors.errors import UserError, suggest
from detectors.models.detector import Images
from detectors.models.official import OFFICIAL, official_cfg
from detectors.models.yolo.base import Yolo
from detectors.models.yolo.detection_layer import DetectionLayer
from detectors.models.yolo.region_layer import RegionLayer
from detectors.models.yolo.yolo_layer import YoloLayer
from detectors.nets import cfg_text
from detectors.nets.cfg_layers import read_layer
from detectors.nets.layers import ConvBlock, Map, Weighted
from detectors.structures import MAX_SIDE, Canvas

MAX_CFG_BYTES = 2**20
OPENCV_EPSILON = 1e-6

_Head = YoloLayer | RegionLayer | DetectionLayer
_HEADS: dict[str, type[_Head]] = {
    "yolo": YoloLayer,
    "region": RegionLayer,
    "detection": DetectionLayer,
}
_LUMA = (0.299, 0.587, 0.114)

# Options of an output that steer only Darknet's own training or its NMS
_HARMLESS = {
    *("jitter", "random", "resize", "max", "absolute", "bias_match", "forced", "classfix", "focus"),
    *("ignore_thresh", "truth_thresh", "iou_thresh", "iou_thresh_kind", "iou_loss", "max_delta"),
    *("iou_normalizer", "cls_normalizer", "obj_normalizer", "delta_normalizer", "focal_loss"),
    *("label_smooth_eps", "objectness_smooth", "counters_per_class", "show_details", "map"),
    *("nms_kind", "beta_nms", "nms_threshold", "thresh", "stopbackward", "onlyforward"),
}
_NEUTRAL = {"coords": 4, "new_coords": 0, "background": 0, "log": 0, "sqrt": 0, "reorg": 0}


def darknet_config() -> ConfigDict:
    """The numbers of the loss are the cfg's, and so is the canvas unless the config gives one."""
    config = base_config(DarknetModel.config_section(), {})
    config.data.image_size = placeholder(int)
    return config


def read_cfg(source: str) -> str:
    """The checked text of a cfg file or shipped name, or that of a `.weights` or work folder."""
    path = Path(source).expanduser()
    if (path / "run.json").is_file():
        if stored := json.loads((path / "run.json").read_bytes())["model"].get("cfg"):
            return str(stored)
        raise UserError(f"{path} holds no Darknet model: continue it with its own experiment")
    path = path.with_suffix(".cfg") if path.suffix == ".weights" else path
    if not path.is_file():
        # A .weights that is named after an official cfg needs no file either.
        if source in OFFICIAL or (source.endswith(".weights") and path.stem in OFFICIAL):
            return official_cfg(path.stem)
        raise UserError(f"{path}: no such cfg file or shipped name. {suggest(path.stem, OFFICIAL)}")
    if path.stat().st_size > MAX_CFG_BYTES:
        raise UserError(f"{path}: larger than a cfg's limit of {MAX_CFG_BYTES >> 20} MiB")
    # Only comments have letters beyond ASCII, and those come in any encoding.
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    blueprint(text, str(path))
    return text.rstrip() + "\n"


class _Layer(NamedTuple):
    section: cfg_text.Section
    build: Callable[..., nn.Module] | None  # None for an output
    inputs: list[int]


class Blueprint(NamedTuple):
    canvas: Canvas
    grey: bool
    letterbox: bool
    num_classes: int
    layers: list[_Layer]
    head: Callable[[int], _Head]  # for a number of classes
    feeders: list[int]  # the layers whose size follows the classes, one for each output


@cache
def blueprint(text: str, source: str = "cfg") -> Blueprint:
    net, *sections = cfg_text.parse(text, source)
    heads = [section for section in sections if section.kind in _HEADS]
    layers = [
        _Layer(section, None, [index - 1])
        if section.kind in _HEADS
        else _Layer(section, *read_layer(section, index))
        for index, section in enumerate(sections)
    ]
    if not heads:
        raise UserError(
            f"{source}: it has no [yolo], [region] or [detection], so it is no detector"
        )
    num_classes = heads[0].whole("classes", 20)
    for section in heads[1:]:
        if (section.kind, heads[0].kind, section.whole("classes", 20)) != (
            "yolo",
            "yolo",
            num_classes,
        ):
            raise section.error(
                "several outputs must all be [yolo], with the same classes", "classes"
            )
    head = partial(_HEADS[heads[0].kind].from_sections, heads)

    feeders = [layer.inputs[0] for layer in layers if layer.build is None]
    for section, feeder, depth in zip(heads, feeders, head(num_classes).depths(), strict=True):
        section.refuse_the_rest(_HARMLESS, _NEUTRAL)
        kind, key = (
            ("connected", "output") if section.kind == "detection" else ("convolutional", "filters")
        )
        if feeder < 0 or sections[feeder].kind != kind or sections[feeder].whole(key, 1) != depth:
            raise section.error(
                f"classes={num_classes} needs a [{kind}] with {key}={depth} before it"
            )

    channels = net.whole("channels", 3)
    if channels not in (1, 3):
        raise net.error("channels must be 1 or 3", "channels")
    canvas = Canvas(
        net.whole("width", None, high=MAX_SIDE), net.whole("height", None, high=MAX_SIDE)
    )
    return Blueprint(
        canvas, channels == 1, net.flag("letter_box"), num_classes, layers, head, feeders
    )


class DarknetModel(Yolo):
    """`cfg` is what `read_cfg` takes, and becomes its text. Outputs follow `num_classes`."""

    canvas: Any = None
    cfg: str = ""
    epsilon: float = OPENCV_EPSILON

    def __post_init__(self) -> None:
        if self.cfg.lower() in ("", "none"):
            raise UserError(
                "give --config.init.weights a Darknet .weights, or --config.model.cfg a cfg"
            )
        if "\n" not in self.cfg:
            self.cfg = read_cfg(self.cfg)
        own = blueprint(self.cfg).canvas
        self.canvas = self.canvas or own
        if self.canvas != own and self.canvas_multiple is None:
            raise UserError(f"data.image_size: this cfg's dense layers fit only {own}")
        super().__post_init__()

    @property
    def canvas_multiple(self) -> int | None:
        plan = blueprint(self.cfg)
        if any(layer.section.kind in ("connected", "local") for layer in plan.layers):
            return None
        return math.gcd(32, *plan.canvas)

    @property
    def output_layer(self) -> _Head:
        return blueprint(self.cfg).head(self.num_classes)

    @nn.compact
    def __call__(self, images: Images) -> list[Map]:
        plan = blueprint(self.cfg)
        pixels = self.pixels(
            (images * jnp.asarray(_LUMA)).sum(-1, keepdims=True) if plan.grey else images
        )
        depths = dict(zip(plan.feeders, self.output_layer.depths(), strict=True))
        maps = {-1: pixels}
        pools = {i: x.build for i, x in enumerate(plan.layers) if x.section.kind == "maxpool"}
        for index, (section, build, inputs) in enumerate(plan.layers):
            if build is None:
                maps[index] = maps[index - 1]
                continue
            layer, changes = build(parent=None), dict[str, Any]()
            if isinstance(layer, Weighted):
                changes["epsilon"] = self.epsilon
            if index in depths:
                small = nn.initializers.variance_scaling(0.01, "fan_in", "normal")
                changes |= {"features": depths[index], "kernel_init": small}
            layer = layer.clone(parent=self, name=f"layer{index}", **changes)
            pool, x = pools.get(index + 1), maps[index - 1]
            try:
                if pool and isinstance(layer, ConvBlock) and layer.pools_early(x):
                    maps[index], maps[index + 1] = layer.with_max_pool(x, pool())
                elif index not in maps:  # or it is that pool
                    maps[index] = layer(*(maps[source] for source in inputs))
            except (TypeError, ValueError, ZeroDivisionError) as error:
                shapes = " and ".join("x".join(map(str, maps[i].shape[1:])) for i in inputs)
                raise section.error(f"it does not fit inputs of {shapes}: {error}") from error
            if maps[index].size == 0:
                raise section.error("its output is empty")
        return [maps[index] for index in plan.feeders]
