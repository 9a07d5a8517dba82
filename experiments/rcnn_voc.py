"""R-CNN on VGG16 and VOC2007: fine-tuning on warped proposals, then SVMs and box regression.

    python launch.py --config experiments/rcnn_voc.py

It needs an accelerator, and has not been run at full length with this code. The Fast R-CNN paper
reports 66.0. The length of the fine-tuning is our choice.
"""

from ml_collections import ConfigDict

from detectors.models.fast_rcnn import rcnn_config


def get_config() -> ConfigDict:
    config = rcnn_config()
    config.model.roi_samples = 32
    config.init.backbone = "timm/vgg16.tv_in1k"
    config.data.update(path="voc2007", use_test_split=True)

    config.train.update(steps=70_000, batch_size=4, micro_batch=1, evaluations=1)
    config.optimizer.update(name="sgd", learning_rate=1e-3, weight_decay=5e-4, clip_norm=35.0)
    config.optimizer.update(schedule="step", milestones=(2 / 7, 4 / 7, 6 / 7))
    return config
