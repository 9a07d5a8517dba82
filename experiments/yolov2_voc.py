"""YOLOv2 on PASCAL VOC as in the paper: the wide passthrough, stretched images, many scales.

    python launch.py --config experiments/yolov2_voc.py

It needs an accelerator, and has not been run at full length with this code. The paper reports 76.8.
"""

from ml_collections import ConfigDict

from detectors.models.yolov2 import yolov2_config


def get_config() -> ConfigDict:
    config = yolov2_config()
    config.init.backbone = "darknet19_448.conv.23"
    config.loss.small_boxes = 0.0

    config.data.update(path="voc", use_test_split=True, resize="stretch", multi_scale=True)
    config.data.augment.update(scale=(0.8, 1.25), aspect=0.2, shift=0.1)
    config.data.augment.update(hue=0.1, saturation=1.5, value=1.5)

    config.train.update(steps=45_000, batch_size=64, micro_batch=8)
    config.optimizer.update(name="sgd", learning_rate=1e-3, weight_decay=5e-4, warmup_steps=100)
    config.optimizer.update(schedule="step", milestones=(25 / 45, 35 / 45))
    config.optimizer.clip_norm = 35.0  # Darknet has none, but a shortened run diverges without
    return config
