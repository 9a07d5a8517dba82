"""YOLOv2-tiny from scratch on a few hundred pictures and a CPU.

    python launch.py --config experiments/yolov2_tiny_scratch.py --data PATH

For study: finetune.py does far better in less time. docs/figures.md has times and scores.
"""

from ml_collections import ConfigDict

from detectors.models.yolov2 import yolov2_config


def get_config() -> ConfigDict:
    config = yolov2_config()
    config.model.update(backbone="tiny", anchors="data")
    config.data.update(image_size=192, resize="stretch")
    config.data.augment.update(scale=(0.6, 1.3), aspect=0.15, shift=0.1, min_visible=0.3)
    config.data.augment.update(hue=0.03, saturation=1.5, value=1.5)
    config.train.update(steps=1800, batch_size=16, ema=0.998, evaluations=6)
    config.optimizer.update(learning_rate=5e-4, weight_decay=0.05, warmup_steps=100, clip_norm=10.0)
    return config
