"""Six steps of a very narrow network, with warm-up, accumulation and an average."""

from detectors.models.yolov3 import yolov3_config


def get_config():
    config = yolov3_config()
    config.model.update(backbone="tiny", width=1 / 64, head_width=1 / 64, anchors="data")
    config.data.update(image_size=64, workers=2)
    config.data.augment.update(scale=(0.8, 1.2), shift=0.1, hue=0.1)
    config.train.update(steps=6, batch_size=4, micro_batch=2, ema=0.9, evaluations=2, log_every=1)
    config.train.precision = "float32"
    config.optimizer.warmup_steps = 2
    return config
