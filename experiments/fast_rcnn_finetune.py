"""A light Fast R-CNN on an ImageNet ResNet-18, for a CPU.

    python launch.py --config experiments/fast_rcnn_finetune.py --data PATH

For study: finetune.py does far better in less time. docs/figures.md has times and scores.
"""

from ml_collections import ConfigDict

from detectors.models.fast_rcnn import fast_rcnn_config


def get_config() -> ConfigDict:
    config = fast_rcnn_config()
    config.model.backbone = "resnet18"
    config.init.backbone = "timm/resnet18.a1_in1k"
    config.model.update(stage4_side=7, roi_samples=32, train_proposals=1000, test_proposals=500)
    config.loss.update(background_iou=0.0, box_knee=1 / 9)
    config.init.frozen = ("backbone/stem", "backbone/stage1", "backbone/*/norm")
    config.train.fewest_images = 1600

    config.data.update(image_size=320, resize="letterbox", proposals="selective_search:300")
    config.data.augment.update(scale=(0.8, 1.2), saturation=1.4, value=1.4, min_visible=0.25)
    config.train.update(batch_size=4, usual_epochs=5.0, ema=0.99, evaluations=1)
    config.optimizer.update(learning_rate=3e-4, weight_decay=0.05, warmup_steps=20)
    return config
