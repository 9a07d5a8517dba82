"""YOLOv1 on VGG16 and PASCAL VOC.

    python launch.py --config experiments/yolov1_vgg16_voc.py

It needs an accelerator, and has not been run at full length with this code. The paper reports 66.4
and gives no recipe, so this is YOLOv1's at a tenth of the rate.
"""

from ml_collections import ConfigDict

from detectors.config import load_config


def get_config() -> ConfigDict:
    config = load_config("yolov1_voc")
    config.model.network = "vgg16"
    config.init.backbone = "timm/vgg16.tv_in1k"
    config.optimizer.learning_rate = 1e-3
    return config
