"""Tensors in PyTorch's layout and under its names, as our variables."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

import ml_dtypes  # noqa: F401 (teaches NumPy bfloat16, which safetensors asks for by name)
import numpy as np
from safetensors import SafetensorError, safe_open

from detectors.errors import UserError
from detectors.models.detector import Arrays

Tensors = dict[str, np.ndarray]
Renames = Iterable[tuple[str, str]]  # patterns and their replacements, applied in turn

RESNET: Renames = (
    (r"^backbone\.conv1\.", "backbone.stem."),
    (r"^backbone\.bn1\.", "backbone.stem.norm."),
    (r"\.layer(\d)\.(\d+)\.", r".stage\1.block\2."),
    (r"\.bn(\d)\.", r".conv\1.norm."),
    (r"\.downsample\.0\.", ".shortcut."),
    (r"\.downsample\.1\.", ".shortcut.norm."),
)
_VGG_STAGES = ((0, 2), (5, 7), (10, 12, 14), (17, 19, 21), (24, 26, 28))
VGG: Renames = [
    (rf"^backbone\.features\.{position}\.", f"backbone.conv{stage}_{layer}.")
    for stage, positions in enumerate(_VGG_STAGES, start=1)
    for layer, position in enumerate(positions, start=1)
]

_NORM_ARRAYS = {
    "weight": ("params", "scale"),
    "running_mean": ("batch_stats", "mean"),
    "running_var": ("batch_stats", "variance"),
}
_POOLED_SIDE = 7


def read_safetensors(path: Path) -> tuple[Tensors, dict[str, str]]:
    """Its tensors and its metadata."""
    try:
        with safe_open(path, "numpy") as file:
            names = file.keys()
            return {name: file.get_tensor(name) for name in names}, file.metadata() or {}
    except SafetensorError as error:
        raise UserError(f"{path}: not a whole safetensors file ({error})") from error


def as_variables(tensors: Mapping[str, np.ndarray], renames: Renames) -> Arrays:
    """Dense layers become convolutions: a layer named fc6 over a pooled RoI, others over a cell."""
    arrays: Arrays = {}
    for key, tensor in tensors.items():
        for theirs, ours in renames:
            key = re.sub(theirs, ours, key)
        *layer, name = key.split(".")
        if tensor.ndim == 2:
            side = _POOLED_SIDE if layer[-1] == "fc6" else 1
            tensor = tensor.reshape(len(tensor), -1, side, side)
        if tensor.ndim == 4:
            collection, name, tensor = "params", "kernel", tensor.transpose(2, 3, 1, 0)
        else:
            collection, name = _NORM_ARRAYS.get(name, ("params", name))
        if name != "num_batches_tracked":
            arrays[collection, *layer, name] = np.ascontiguousarray(tensor, np.float32)
    return arrays
