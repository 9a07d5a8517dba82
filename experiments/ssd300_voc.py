"""SSD300 on PASCAL VOC with the released recipe, which zooms out.

    python launch.py --config experiments/ssd300_voc.py

It needs an accelerator, and has not been run at full length with this code. The paper reports 77.2.
"""

from ml_collections import ConfigDict

from detectors.models.ssd import ssd_config


def get_config() -> ConfigDict:
    config = ssd_config()
    config.init.backbone = "timm/vgg16.tv_in1k"

    config.data.update(path="voc", use_test_split=True)
    config.data.augment.update(zoom_out=4.0, iou_crop=True)
    config.data.augment.update(brightness=32 / 255, contrast=1.5, saturation=1.5, hue=0.05)
    config.detect.max_detections = 200

    config.train.update(steps=120_000, batch_size=32, micro_batch=8)
    config.optimizer.update(name="sgd", learning_rate=1e-3, weight_decay=5e-4)
    config.optimizer.update(schedule="step", milestones=(8 / 12, 10 / 12))
    # Caffe has neither, but timm's VGG is scaled differently from Caffe's.
    config.optimizer.update(warmup_steps=500, clip_norm=35.0)
    return config
