"""YOLOv3 on PASCAL VOC with later training methods. The network is the paper's.

    python launch.py --config experiments/yolov3_voc_modern.py

It needs an accelerator, and has not been run at full length with this code, so the weights of its
loss are those that serve finetune.py. Recipes of this kind report 83.7 mAP, against 80.2.
"""

from ml_collections import ConfigDict

from detectors.config import load_config


def get_config() -> ConfigDict:
    config, recipe = load_config("yolov3_voc"), load_config("finetune")
    config.model.update(box_loss="ciou", several_anchors=True)
    config.loss.update(recipe.loss.to_dict())
    config.loss.update(anchor_ratio=4.0, label_smoothing=0.02)  # the paper's anchors lie far apart

    config.data.augment.update(scale=(0.5, 1.5), aspect=0.1, hue=0.02, min_visible=0.2)
    config.data.augment.update(mosaic=1.0, mixup=0.15, unmixed_end=0.05)

    config.train.update(micro_batch=16, ema=0.9998)
    config.optimizer.update(name="adamw", learning_rate=5e-4, weight_decay=0.05, clip_norm=None)
    config.optimizer.update(schedule="cosine", warmup_power=1.0)
    return config
