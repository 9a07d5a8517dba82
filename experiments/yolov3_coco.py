"""YOLOv3 on COCO with the paper's recipe.

    python launch.py --config experiments/yolov3_coco.py

It needs accelerators, and has not been run at full length with this code. The paper reports AP 31.0
at 416 on test-dev; this scores on val.
"""

from ml_collections import ConfigDict

from detectors.config import load_config


def get_config() -> ConfigDict:
    config = load_config("yolov3_voc")
    config.data.update(path="coco", use_test_split=False)
    config.train.steps = 500_200
    config.optimizer.milestones = (400_000 / 500_200, 450_000 / 500_200)
    return config
