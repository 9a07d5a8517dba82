"""torchvision's `fasterrcnn_resnet50_fpn` on COCO, with the 1x schedule.

    python launch.py --config experiments/faster_rcnn_r50_fpn_coco.py

It needs accelerators, and has not been run at full length with this code. torchvision's weights
fit it: give them as --config.init.weights.
"""

from ml_collections import ConfigDict

from detectors.config import load_config
from detectors.models.faster_rcnn import TORCHVISION_FPN


def get_config() -> ConfigDict:
    config = load_config("faster_rcnn_r50_c4_voc")
    config.model.update(TORCHVISION_FPN)
    config.loss.update(rpn_knee=1 / 9, box_knee=1 / 9)
    config.data.update(path="coco", use_test_split=False)
    config.data.augment.scale = (0.8, 1.0)
    config.train.steps = 90_000
    config.optimizer.warmup_steps = 1000
    return config
