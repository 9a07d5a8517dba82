"""YOLOv3 on COCO with later training methods. The network is the paper's.

    python launch.py --config experiments/yolov3_coco_modern.py

It needs accelerators, and has not been run at full length with this code. Recipes of this kind
report AP 36 to 37.5 at 416 on val, against 31.
"""

from ml_collections import ConfigDict

from detectors.config import load_config


def get_config() -> ConfigDict:
    config = load_config("yolov3_voc_modern")
    config.data.update(path="coco", use_test_split=False)
    config.train.steps = 500_200
    return config
