"""Fast R-CNN on VGG16 and VOC2007, with selective search.

    python launch.py --config experiments/fast_rcnn_voc.py

It needs an accelerator, and has not been run at full length with this code. The paper reports 66.9.
"""

from ml_collections import ConfigDict

from detectors.models.fast_rcnn import fast_rcnn_config


def get_config() -> ConfigDict:
    config = fast_rcnn_config()
    config.model.roi_samples = 64
    config.init.backbone = "timm/vgg16.tv_in1k"
    config.init.frozen = ("backbone/conv1_*", "backbone/conv2_*")
    config.data.update(path="voc2007", use_test_split=True)

    config.train.update(steps=40_000, batch_size=2, evaluations=4)
    config.optimizer.update(name="sgd", learning_rate=1e-3, weight_decay=5e-4, clip_norm=35.0)
    config.optimizer.update(schedule="step", milestones=(0.75,))
    return config
