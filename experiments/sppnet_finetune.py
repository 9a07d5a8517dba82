"""A light SPP-net on an ImageNet ResNet-18, for a CPU.

    python launch.py --config experiments/sppnet_finetune.py --data PATH

For study: finetune.py does far better in less time. docs/figures.md has times and scores.
"""

from ml_collections import ConfigDict

from detectors.config import load_config
from detectors.models.fast_rcnn import sppnet_config


def get_config() -> ConfigDict:
    config = sppnet_config()
    config.model.backbone = "resnet18"
    config.init.backbone = "timm/resnet18.a1_in1k"
    config.model.update(head_width=1 / 8, roi_samples=64, train_proposals=1000, test_proposals=500)
    config.loss.background_iou = 0.0
    config.init.frozen = ("backbone",)

    recipe = load_config("fast_rcnn_finetune")
    config.data, config.train, config.optimizer = recipe.data, recipe.train, recipe.optimizer
    return config
