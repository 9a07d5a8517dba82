"""The paper's Fast YOLO with batch norm, from scratch on a few hundred pictures and a CPU.

    python launch.py --config experiments/fast_yolo_scratch.py --data PATH

For study: finetune.py does far better in less time. docs/figures.md has times and scores.
"""

from ml_collections import ConfigDict

from detectors.models.yolov1 import yolov1_config


def get_config() -> ConfigDict:
    config = yolov1_config()
    config.model.update(network="fast", batch_norm=True, dropout=0.0)
    # Early on, confidences learn little beside the noise of the boxes.
    config.loss.update(object=5.0, no_object=2.5)
    config.data.image_size = 128
    config.data.augment.update(scale=(0.65, 1.4), aspect=0.2, shift=0.15, min_visible=0.3)
    config.data.augment.update(hue=0.03, saturation=1.5, value=1.5)
    config.train.update(steps=3600, batch_size=32, ema=0.998, evaluations=8)
    config.optimizer.update(learning_rate=6e-4, weight_decay=0.05, warmup_steps=100, clip_norm=10.0)
    # Adam moves all of a wide dense layer's weights at once, which is too much at that rate.
    config.optimizer.dense_rate = 0.05
    return config
