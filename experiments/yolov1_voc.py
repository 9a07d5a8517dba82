"""YOLOv1 on PASCAL VOC: the paper's 24 convolutions, with the schedule of Darknet's 2015 cfg.

    python launch.py --config experiments/yolov1_voc.py

It needs an accelerator, and has not been run at full length with this code. The paper reports 63.4.
"""

from ml_collections import ConfigDict

from detectors.models.yolov1 import yolov1_config


def get_config() -> ConfigDict:
    config = yolov1_config()
    config.init.backbone = "extraction.conv.weights"

    config.data.update(path="voc", use_test_split=True)
    config.data.augment.update(scale=(0.8, 1.25), aspect=0.2, shift=0.1, saturation=1.5, value=1.5)

    config.train.update(steps=40_000, batch_size=64, micro_batch=8)
    config.optimizer.update(name="sgd", learning_rate=1e-2, weight_decay=5e-4, warmup_steps=600)
    config.optimizer.update(schedule="step", milestones=(0.5, 0.75))
    config.optimizer.clip_norm = 35.0  # Darknet has none, but a shortened run diverges without
    return config
