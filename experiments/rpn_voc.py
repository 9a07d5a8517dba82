"""An RPN alone on VGG16 and VOC2007, to give other detectors their proposals.

    python launch.py --config experiments/rpn_voc.py

It needs an accelerator, and has not been run at full length with this code. Its classifier is not
trained, so of its scores only `proposal_recall` means anything.
"""

from ml_collections import ConfigDict

from detectors.config import load_config


def get_config() -> ConfigDict:
    config = load_config("faster_rcnn_vgg16_voc")
    config.model.roi_samples = 1
    config.loss.update(classes=0.0, box=0.0)
    config.data.path = "voc2007"
    config.train.steps = 40_000
    config.optimizer.milestones = (0.75,)
    return config
