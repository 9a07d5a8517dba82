"""YOLOv3's head on an ImageNet ResNet, for your own pictures.

    python launch.py --config experiments/finetune.py --data PATH

Classes, anchors and the length of the run come from the data. docs/figures.md has times and scores.
"""

from ml_collections import ConfigDict

from detectors.models.yolov3 import yolov3_config


def get_config() -> ConfigDict:
    config = yolov3_config()
    config.model.update(backbone="resnet18", head_width=0.25, neck_blocks=1, anchors="data")
    config.model.update(box_loss="ciou", several_anchors=True, vote_iou=0.6)
    # Clustered anchors crowd round the commonest size. At a ratio of 4, it takes most of them.
    config.loss.update(anchor_ratio=2.0, box=5.0, classes=2.0, iou_objectness=1.0, ignore_iou=1.0)
    # A reference, so that --config.model.backbone=resnet50 brings its own weights.
    config.init.backbone = "timm/" + config.model.get_oneway_ref("backbone") + ".a1_in1k"
    config.init.frozen = ("backbone/stem", "backbone/stage1")

    config.data.update(image_size=320, resize="stretch")
    config.data.augment.update(scale=(0.7, 1.3), aspect=0.1, shift=0.1, min_visible=0.25)
    config.data.augment.update(hue=0.02, saturation=1.4, value=1.4, mosaic=0.5, unmixed_end=0.15)

    config.train.update(batch_size=4, usual_epochs=10.0, fewest_images=2400)
    config.train.update(ema=0.998, evaluations=3)
    config.optimizer.update(learning_rate=4e-3, weight_decay=0.05, warmup_steps=50)
    return config


def get_sweep() -> dict[str, str]:
    """What `launch.py sweep` tries unless it is given a --space."""
    return {"optimizer.learning_rate": "5e-4:1e-2:log", "optimizer.weight_decay": "1e-3:0.3:log"}
