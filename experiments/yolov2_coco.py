"""YOLOv2 on COCO with the recipe of Darknet's `yolov2.cfg`, which has the narrow passthrough.

    python launch.py --config experiments/yolov2_coco.py

It needs accelerators, and has not been run at full length with this code. The paper reports AP 21.6
on test-dev, for its earlier network.
"""

from ml_collections import ConfigDict

from detectors.config import load_config
from detectors.models.yolov2 import COCO_ANCHORS


def get_config() -> ConfigDict:
    config = load_config("yolov2_voc")
    config.model.update(passthrough="narrow", anchors=COCO_ANCHORS)
    config.loss.small_boxes = 1.0

    config.data.update(path="coco", use_test_split=False, resize="letterbox")
    config.data.augment.update(scale=(0.25, 2.0), aspect=0.3, shift=0.0)

    config.train.steps = 500_200
    config.optimizer.update(warmup_steps=1000, warmup_power=4.0)
    config.optimizer.milestones = (400_000 / 500_200, 450_000 / 500_200)
    return config
