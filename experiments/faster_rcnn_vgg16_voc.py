"""Faster R-CNN on VGG16 and PASCAL VOC, trained end to end as in py-faster-rcnn.

    python launch.py --config experiments/faster_rcnn_vgg16_voc.py

It needs an accelerator, and has not been run at full length with this code. The paper reports 69.9
from VOC2007 and 73.2 with VOC2012 too. The schedule is that of VOC2007.
"""

from ml_collections import ConfigDict

from detectors.models.faster_rcnn import faster_rcnn_config


def get_config() -> ConfigDict:
    config = faster_rcnn_config()
    config.init.backbone = "timm/vgg16.tv_in1k"
    config.init.frozen = ("backbone/conv1_*", "backbone/conv2_*")
    config.data.update(path="voc", use_test_split=True)

    config.train.update(steps=70_000, batch_size=2, micro_batch=1)
    config.optimizer.update(name="sgd", learning_rate=1e-3, weight_decay=5e-4, clip_norm=35.0)
    config.optimizer.update(schedule="step", milestones=(5 / 7,))
    return config
