"""The well-known one-class tutorial: nine convolutions with batch norm, trained from scratch.

    python launch.py --config experiments/fast_yolo_kangaroo.py

At 448 pixels the network has about 240 million weights, and wants a GPU. On a CPU, lower
data.image_size.
"""

from ml_collections import ConfigDict

from detectors.models.yolov1 import yolov1_config


def get_config() -> ConfigDict:
    config = yolov1_config()
    config.model.update(network="tutorial", batch_norm=True, anchors="data", dropout=0.0)
    config.data.path = "kangaroo"
    config.data.augment.update(blur=1.5, sharpen=1.0, noise=0.05, pixel_dropout=0.05)
    config.data.augment.update(brightness=0.1, contrast=1.5, flip=0.0)
    config.train.update(batch_size=8, ema=0.99)
    config.optimizer.update(name="adamw", learning_rate=1e-4, weight_decay=0.0, warmup_steps=20)
    return config
