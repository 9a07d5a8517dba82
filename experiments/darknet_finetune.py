"""A trained Darknet model, taught new classes.

    python launch.py --config darknet_finetune --data PATH --config.init.weights=model.weights

The cfg is the one beside the weights, unless --config.model.cfg gives a file or a shipped name.
"""

from ml_collections import ConfigDict

from detectors.models.darknet import darknet_config


def get_config() -> ConfigDict:
    config = darknet_config()
    config.model.cfg = config.init.get_oneway_ref("weights")

    config.data.augment.update(scale=(0.7, 1.3), aspect=0.1, shift=0.1, min_visible=0.25)
    config.data.augment.update(hue=0.02, saturation=1.4, value=1.4)

    config.train.update(batch_size=8, ema=0.998, evaluations=5)
    config.optimizer.update(learning_rate=1e-3, weight_decay=0.01, warmup_steps=50)
    return config
