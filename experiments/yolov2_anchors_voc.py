"""A step on the way to YOLOv2: Faster R-CNN's hand-picked anchors, and its free offsets.

    python launch.py --config experiments/yolov2_anchors_voc.py

It needs an accelerator, and has not been run at full length with this code. The paper reports 69.6.
It gives no anchor sizes; these are Faster R-CNN's, halved for a canvas of half the size.
"""

from ml_collections import ConfigDict

from detectors.config import load_config


def get_config() -> ConfigDict:
    config = load_config("yolov2_voc")
    shapes = [(ratio**-0.5, ratio**0.5) for ratio in (0.5, 1, 2)]
    anchors = tuple(
        (round(side * w), round(side * h)) for side in (64, 128, 256) for w, h in shapes
    )
    config.model.update(anchors=anchors, location="offset", passthrough="none")
    config.data.multi_scale = False
    return config
