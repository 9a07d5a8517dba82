"""Every field of an experiment, with its default. docs/configs.md explains each."""

from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder


def base_config(model: Mapping[str, Any], loss: Mapping[str, float]) -> ConfigDict:
    """A locked config for one detector, so that a misspelt key is an error.

    `model` holds the detector's class under `name`, and its fields. `loss` holds the numbers that
    its `loss` method receives.
    """
    sections = {
        "seed": 0,
        "stages": (),
        # Not type-safe, because anchors are a word or numbers.
        "model": ConfigDict(model, type_safe=False),
        "loss": dict(loss),
        "init": {"backbone": "none", "weights": "none", "frozen": ()},
        "data": {
            "path": placeholder(str),
            "names": placeholder(str),
            "classes": (),
            "proposals": "selective_search",
            "shapes": False,
            "train_split": "auto",
            "val_split": "auto",
            "use_test_split": False,
            "seed": 0,
            "image_size": 416,
            "image_height": placeholder(int),
            "resize": "letterbox",
            "long_side_ratio": 1000 / 600,
            "multi_scale": False,
            "multi_scale_range": (320 / 416, 608 / 416),
            "augment": {
                "scale": (1.0, 1.0),
                "aspect": 0.0,
                "shift": 0.0,
                "flip": 0.5,
                "zoom_out": 1.0,
                "iou_crop": False,
                "hue": 0.0,
                "saturation": 1.0,
                "value": 1.0,
                "brightness": 0.0,
                "contrast": 1.0,
                "blur": 0.0,
                "sharpen": 0.0,
                "noise": 0.0,
                "pixel_dropout": 0.0,
                "min_visible": 0.01,
                "mosaic": 0.0,
                "mixup": 0.0,
                "unmixed_end": 0.0,
            },
            "workers": placeholder(int),
        },
        "train": {
            "method": "descent",
            "steps": placeholder(int),
            "epochs": placeholder(float),
            "usual_epochs": 20.0,
            "fewest_images": 4800,
            "share": 1.0,
            "batch_size": 16,
            "micro_batch": placeholder(int),
            "images_per_pass": placeholder(int),
            "precision": "auto",
            "ema": 0.0,
            "evaluations": placeholder(int),
            "monitor": "ap",
            "patience": placeholder(int),
            "log_every": 10,
            "checkpoint_minutes": 10.0,
        },
        "optimizer": {
            "name": "adamw",
            "learning_rate": 1e-3,
            "dense_rate": 1.0,
            "momentum": 0.9,
            "weight_decay": 0.0,
            "clip_norm": placeholder(float),
            "warmup_steps": 0,
            "warmup_power": 1.0,
            "schedule": "cosine",
            "milestones": (0.8, 0.9),
            "final_rate": 0.01,
        },
        "detect": {"min_score": 0.005, "nms_iou": 0.45, "max_detections": placeholder(int)},
    }
    return ConfigDict(sections).lock()
