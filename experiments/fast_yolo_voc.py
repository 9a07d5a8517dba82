"""Fast YOLO on PASCAL VOC: the paper's 9 convolutions, with the schedule of Darknet's 2015 cfg.

    python launch.py --config experiments/fast_yolo_voc.py

It needs an accelerator, and has not been run at full length with this code. The paper reports 52.7.
"""

from ml_collections import ConfigDict

from detectors.config import load_config


def get_config() -> ConfigDict:
    config = load_config("yolov1_voc")
    config.model.network = "fast"
    config.init.backbone = "darknet.conv.weights"
    config.optimizer.update(warmup_steps=80, warmup_power=2.0)
    return config
