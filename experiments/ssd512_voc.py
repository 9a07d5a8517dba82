"""SSD512 on PASCAL VOC with the released recipe, which zooms out.

    python launch.py --config experiments/ssd512_voc.py

It needs an accelerator, and has not been run at full length with this code. The paper reports 79.8.
"""

from ml_collections import ConfigDict

from detectors.config import load_config


def get_config() -> ConfigDict:
    config = load_config("ssd300_voc")
    config.model.update(variant=512, sources=(*config.model.sources, "conv12"))
    config.model.sizes = (0.07, 0.15, 0.30, 0.45, 0.60, 0.75, 0.90, 1.05)
    config.data.image_size = 512
    config.train.micro_batch = 4
    return config
