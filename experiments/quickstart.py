"""A smoke test: a narrow YOLOv3-tiny learns generated shapes. It downloads nothing.

    make quickstart

The score shows that the installation works, and says nothing about real pictures.
"""

from ml_collections import ConfigDict

from detectors.models.yolov3 import yolov3_config


def get_config() -> ConfigDict:
    config = yolov3_config()
    config.model.update(backbone="tiny", width=0.5, head_width=0.25, anchors="data")
    config.loss.classes = 4.0
    config.data.update(shapes=True, image_size=128)
    config.data.augment.update(scale=(0.8, 1.2), shift=0.05, hue=0.5, min_visible=0.5)
    config.train.update(steps=400, batch_size=16, ema=0.99, evaluations=4)
    config.optimizer.update(learning_rate=3e-3, warmup_steps=50)
    return config
