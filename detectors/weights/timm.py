"""ImageNet weights under the names of timm and torchvision, from a file or the Hugging Face hub."""

from pathlib import Path

import numpy as np
from flax.traverse_util import flatten_dict

from detectors.errors import UserError
from detectors.models.detector import Arrays, Detector
from detectors.weights.torch_names import RESNET, VGG, as_variables, read_safetensors

_CLASSIFIERS = ("fc.", "head.fc.", "classifier.6.")
_RENAMES = (
    (r"^(pre_logits\.fc1|classifier\.0)", "fc6"),
    (r"^(pre_logits\.fc2|classifier\.3)", "fc7"),
    (r"^", "backbone."),
    *RESNET,
    *VGG,
)


def download(name: str) -> Path:
    """The file of a hub model such as `timm/resnet18.a1_in1k`, from the user's cache if there."""
    from huggingface_hub import hf_hub_download  # slow to import, and seldom needed

    try:
        return Path(hf_hub_download(name, "model.safetensors"))
    except Exception as error:  # the hub's client raises those of its HTTP library too
        raise UserError(
            f"{name} is no file, and could not be fetched from huggingface.co "
            f"({type(error).__name__}). Check the name, or give the path of its model.safetensors."
        ) from error


def read_backbone(path: Path, detector: Detector) -> Arrays:
    """A ResNet or VGG16 without its classifier, as variables of the detector's `backbone`."""
    tensors, _ = read_safetensors(path)
    tensors = {key: x for key, x in tensors.items() if not key.startswith(_CLASSIFIERS)}
    arrays, wanted = as_variables(tensors, _RENAMES), flatten_dict(detector.variable_shapes())
    for key in [key for key in arrays if key[2] in ("fc6", "fc7")]:
        dense = arrays.pop(key)
        if key in wanted:
            arrays[key] = _subsampled(dense, wanted[key].shape)
    if not any("stage4" in key for key in wanted):  # as in SPP-net, which pools before it
        return {key: x for key, x in arrays.items() if "stage4" not in key}
    return arrays


def _subsampled(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """As SSD thins fc6 and fc7: taps 0, 3 and 6 of the seven, and every fourth channel."""
    steps = (
        max((old - 1) // max(new - 1, 1), 1) for old, new in zip(array.shape, shape, strict=True)
    )
    return array[tuple(slice(0, new * step, step) for new, step in zip(shape, steps, strict=True))]
