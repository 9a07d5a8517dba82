"""A light R-CNN on an ImageNet ResNet-18, for a CPU.

    python launch.py --config experiments/rcnn_finetune.py --data PATH

For study: finetune.py does far better in less time. docs/figures.md has times and scores.
"""

from ml_collections import ConfigDict

from detectors.config import load_config
from detectors.models.fast_rcnn import rcnn_config


def get_config() -> ConfigDict:
    config = rcnn_config()
    config.model.backbone = "resnet18"
    config.init.backbone = "timm/resnet18.a1_in1k"
    config.model.update(crop_side=112, roi_samples=8, train_proposals=300, test_proposals=300)
    config.init.frozen = ("backbone/stem", "backbone/stage1", "backbone/*/norm")

    recipe = load_config("fast_rcnn_finetune")
    config.data, config.train, config.optimizer = recipe.data, recipe.train, recipe.optimizer
    config.train.fewest_images = 800
    return config
