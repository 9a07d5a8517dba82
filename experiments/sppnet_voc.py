"""SPP-net on VGG16 and VOC2007: dense layers over frozen features, then SVMs and box regression.

    python launch.py --config experiments/sppnet_voc.py

It needs an accelerator, and has not been run at full length with this code. The Fast R-CNN paper
reports 63.1 at five scales. Here there is one, and the dense layers start afresh, at ten times the
paper's rate, since no ImageNet weights fit a pyramid of 50 bins.
"""

from ml_collections import ConfigDict

from detectors.models.fast_rcnn import sppnet_config


def get_config() -> ConfigDict:
    config = sppnet_config()
    config.model.roi_samples = 64
    config.init.update(backbone="timm/vgg16.tv_in1k", frozen=("backbone",))
    config.data.update(path="voc2007", use_test_split=True, image_size=688)

    config.train.update(steps=300_000, batch_size=2, evaluations=4)
    config.optimizer.update(name="sgd", learning_rate=1e-3, weight_decay=5e-4, clip_norm=35.0)
    config.optimizer.update(schedule="step", milestones=(250 / 300,))
    return config
