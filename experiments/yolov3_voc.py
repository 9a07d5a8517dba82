"""YOLOv3 on PASCAL VOC with Darknet's recipe (`yolov3-voc.cfg`).

    python launch.py --config experiments/yolov3_voc.py

Trains on 2007 and 2012 trainval and scores on 2007 test. It needs an accelerator, and has not been
run at full length with this code. ChainerCV reports 80.2 mAP for weights from Darknet.
"""

from ml_collections import ConfigDict

from detectors.models.yolov3 import yolov3_config


def get_config() -> ConfigDict:
    config = yolov3_config()
    config.init.backbone = "darknet53.conv.74"

    config.data.update(path="voc", use_test_split=True)
    config.data.multi_scale = True
    config.data.augment.update(scale=(0.25, 2.0), aspect=0.3, hue=0.1, saturation=1.5, value=1.5)

    config.train.update(steps=50_200, batch_size=64, micro_batch=4)
    config.optimizer.update(name="sgd", learning_rate=1e-3, weight_decay=5e-4)
    config.optimizer.update(warmup_steps=1000, warmup_power=4.0)
    config.optimizer.update(schedule="step", milestones=(40_000 / 50_200, 45_000 / 50_200))
    config.optimizer.clip_norm = 35.0  # Darknet has none, but a shortened run diverges without
    return config
