"""ResNet weights under the names of timm and torchvision, from a file or the Hugging Face hub."""

import re
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from detectors.errors import UserError
from detectors.models.detector import Arrays

_LAYER_NAMES = (
    (r"^conv1\.", "stem."),
    (r"^bn1\.", "stem.norm."),
    (r"^layer(\d)\.(\d+)\.", r"stage\1.block\2."),
    (r"\.bn(\d)\.", r".conv\1.norm."),
    (r"\.downsample\.0\.", ".shortcut."),
    (r"\.downsample\.1\.", ".shortcut.norm."),
)
_NORM_ARRAYS = {
    "weight": ("params", "scale"),
    "bias": ("params", "bias"),
    "running_mean": ("batch_stats", "mean"),
    "running_var": ("batch_stats", "variance"),
}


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


def read_resnet(path: Path) -> Arrays:
    """Everything but the classifier, as variables of a module named `backbone`."""
    try:
        tensors = load_file(path)
    except SafetensorError as error:
        raise UserError(f"{path}: not a safetensors file ({error})") from error
    arrays: Arrays = {}
    for key, tensor in tensors.items():
        if key.startswith("fc.") or key.endswith("num_batches_tracked"):
            continue
        for theirs, ours in _LAYER_NAMES:
            key = re.sub(theirs, ours, key)
        *layer, name = key.split(".")
        if tensor.ndim == 4:
            collection, name, tensor = "params", "kernel", tensor.transpose(2, 3, 1, 0)
        else:
            collection, name = _NORM_ARRAYS.get(name, ("params", name))
        arrays[collection, "backbone", *layer, name] = tensor.astype(np.float32)
    return arrays
