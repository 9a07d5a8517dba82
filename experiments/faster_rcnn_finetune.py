"""A light Faster R-CNN, on an ImageNet ResNet-18 with an FPN, for your own pictures.

    python launch.py --config experiments/faster_rcnn_finetune.py --data PATH

Classes and the length of the run come from the data. docs/figures.md has times and scores.
"""

from ml_collections import ConfigDict

from detectors.config import load_config
from detectors.models.faster_rcnn import faster_rcnn_config


def get_config() -> ConfigDict:
    config, recipe = faster_rcnn_config(), load_config("finetune")
    config.model.update(backbone="resnet18", fpn=True, head_width=0.25, style="detectron2")
    config.model.update(pooling="align", anchor_scales=(16, 32, 64, 128, 256), roi_samples=64)
    config.model.update(train_candidates=300, train_proposals=300, test_candidates=500)
    config.loss.update(rpn_knee=1 / 9, box_knee=1 / 9)
    config.init.backbone = "timm/" + config.model.get_oneway_ref("backbone") + ".a1_in1k"
    config.init.frozen = recipe.init.frozen
    config.detect.update(min_score=0.005, nms_iou=0.5)

    config.data, config.train, config.optimizer = recipe.data, recipe.train, recipe.optimizer
    config.train.update(batch_size=4, fewest_images=3200, evaluations=3)
    return config
