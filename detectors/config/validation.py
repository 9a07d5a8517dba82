"""Refuses values that make no sense, before any time is spent on them."""

import math
from collections.abc import Callable
from typing import Any

from ml_collections import ConfigDict

from detectors.config.loading import flatten
from detectors.errors import UserError
from detectors.structures import MAX_SIDE, RESIZE_MODES

Rule = tuple[str, Callable[[Any], bool]]


def _one_of(*choices: str) -> Rule:
    return f"one of {', '.join(choices)}", lambda value: value in choices


def _or_none(rule: Rule) -> Rule:
    return f"{rule[0]}, or none", lambda value: value is None or rule[1](value)


_POSITIVE: Rule = ("above 0", lambda value: 0 < value < math.inf)
_NOT_NEGATIVE: Rule = ("0 or more", lambda value: 0 <= value < math.inf)
_FRACTION: Rule = ("from 0 to 1", lambda value: 0 <= value <= 1)
_BELOW_ONE: Rule = ("from 0 to below 1", lambda value: 0 <= value < 1)
_FACTOR: Rule = ("1 or more", lambda value: 1 <= value < math.inf)
_SIDE: Rule = (f"from 1 to {MAX_SIDE}", lambda value: 0 < value <= MAX_SIDE)
_SEED: Rule = ("from 0 to 2**32 - 1", lambda value: 0 <= value < 2**32)
_RANGE: Rule = (
    "two numbers above 0, the smaller first",
    lambda value: len(value) == 2 and 0 < value[0] <= value[1] < math.inf,
)

_RULES: dict[str, Rule] = {
    "seed": _SEED,
    "init.frozen": ("a list of layer paths", lambda paths: all(isinstance(p, str) for p in paths)),
    "data.seed": _SEED,
    "data.image_size": _or_none(_SIDE),
    "data.image_height": _or_none(_SIDE),
    "data.resize": _one_of(*RESIZE_MODES),
    "data.long_side_ratio": ("from 1 to 8", lambda value: 1 <= value <= 8),
    "data.multi_scale_range": _RANGE,
    "data.augment.scale": _RANGE,
    "data.augment.aspect": _BELOW_ONE,
    "data.augment.shift": _FRACTION,
    "data.augment.flip": _FRACTION,
    "data.augment.zoom_out": _FACTOR,
    "data.augment.hue": _FRACTION,
    "data.augment.saturation": _FACTOR,
    "data.augment.value": _FACTOR,
    "data.augment.brightness": _FRACTION,
    "data.augment.contrast": _FACTOR,
    "data.augment.blur": _NOT_NEGATIVE,
    "data.augment.sharpen": _NOT_NEGATIVE,
    "data.augment.noise": _FRACTION,
    "data.augment.pixel_dropout": _FRACTION,
    "data.augment.min_visible": _BELOW_ONE,
    "data.augment.mosaic": _FRACTION,
    "data.augment.mixup": _FRACTION,
    "data.augment.unmixed_end": _FRACTION,
    "data.workers": _or_none(_POSITIVE),
    "train.method": _one_of("descent", "refit"),
    "train.share": _POSITIVE,
    "train.steps": _or_none(_POSITIVE),
    "train.epochs": _or_none(_POSITIVE),
    "train.usual_epochs": _POSITIVE,
    "train.fewest_images": _NOT_NEGATIVE,
    "train.batch_size": _POSITIVE,
    "train.micro_batch": _or_none(_POSITIVE),
    "train.images_per_pass": _or_none(_POSITIVE),
    "train.precision": _one_of("auto", "float32", "bfloat16"),
    "train.ema": _BELOW_ONE,
    "train.evaluations": _or_none(_POSITIVE),
    "train.monitor": _one_of("ap", "ap50", "ap75", "voc07_map", "voc_map"),
    "train.patience": _or_none(_POSITIVE),
    "train.log_every": _POSITIVE,
    "train.checkpoint_minutes": _NOT_NEGATIVE,
    "optimizer.name": _one_of("sgd", "adamw"),
    "optimizer.learning_rate": _NOT_NEGATIVE,
    "optimizer.dense_rate": _NOT_NEGATIVE,
    "optimizer.momentum": _BELOW_ONE,
    "optimizer.weight_decay": _NOT_NEGATIVE,
    "optimizer.clip_norm": _or_none(_POSITIVE),
    "optimizer.warmup_steps": _NOT_NEGATIVE,
    "optimizer.warmup_power": _POSITIVE,
    "optimizer.schedule": _one_of("step", "cosine"),
    "optimizer.milestones": ("fractions of the run", lambda marks: all(map(_FRACTION[1], marks))),
    "optimizer.final_rate": _FRACTION,
    "detect.min_score": _FRACTION,
    "detect.nms_iou": _FRACTION,
    "detect.max_detections": _or_none(_POSITIVE),
}


def validate(config: ConfigDict) -> None:
    """The `model` section is left to its detector."""
    values = flatten(config)
    rules = _RULES | {f"loss.{name}": _NOT_NEGATIVE for name in config.loss}
    for key, (expected, holds) in rules.items():
        try:
            valid = holds(values[key])
        except TypeError:
            valid = False
        if not valid:
            raise UserError(f"{key} must be {expected}, not {values[key]!r}")
