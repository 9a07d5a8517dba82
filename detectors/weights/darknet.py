"""Darknet's `.weights` files: a header, then every layer's float32 values, with no names."""

import math
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from flax.traverse_util import flatten_dict

from detectors.errors import UserError
from detectors.files import replacing
from detectors.models.darknet import OPENCV_EPSILON
from detectors.models.detector import Arrays, Detector, Variables
from detectors.nets.layers import ConvBlock, Local, Weighted
from detectors.nets.tracing import trace

# The axes of our arrays in the file's order, by rank: vectors, [connected], [local], convolutions.
_FILE_AXES = {1: (0,), 2: (1, 0), 3: (0, 2, 1), 4: (3, 2, 0, 1)}


class _Record(NamedTuple):
    """One array of the file."""

    path: tuple[str, ...]
    shape: tuple[int, ...]  # ours
    epsilon: float = 0.0  # of the norm that a variance belongs to


class _File(NamedTuple):
    values: np.ndarray
    transposed: bool  # whether dense matrices are stored as (in, out)


def read_whole(path: Path, detector: Detector) -> Arrays:
    file, records = _open(path), _joined(_layers(detector))
    if len(file.values) != _count(records):
        raise _wrong_size(path, file, "network", _count(records))
    return _unpack(path, file, records)


def with_classes_of(path: Path, detector: Detector) -> Detector:
    """The detector for as many classes as the file was trained on, where its size tells."""
    one_more = detector.clone(num_classes=detector.num_classes + 1)
    count, larger = (_count(_joined(_layers(model))) for model in (detector, one_more))
    extra, rest = divmod(len(_open(path).values) - count, larger - count)
    fits = rest == 0 and detector.num_classes + extra > 0
    return detector.clone(num_classes=detector.num_classes + extra) if fits else detector


def read_first_layers(path: Path, detector: Detector) -> Arrays:
    """A file such as `darknet53.conv.74`, which ends after one of the network's layers.

    Where the file has batch norms and the network has none, they are folded into the kernels.
    """
    file, layers = _open(path), _layers(detector)
    for fold, candidates in ((False, layers), (True, _layers(detector, all_norms=True))):
        ends = np.cumsum([_count(layer) for layer in candidates]).tolist()
        if len(file.values) in ends:
            arrays = _unpack(path, file, _joined(candidates[: ends.index(len(file.values)) + 1]))
            return _folded(arrays) if fold else arrays
    backbone = [record for record in _joined(layers) if record.path[1] == "backbone"]
    raise _wrong_size(path, file, "backbone", _count(backbone or _joined(layers)))


def write(path: Path, detector: Detector, variables: Variables) -> None:
    """The file has no place for an epsilon, so variances absorb how ours differs from OpenCV's."""
    arrays = flatten_dict(variables)
    with replacing(path) as draft, draft.open("wb") as file:
        file.write(struct.pack("<3iq", 0, 2, 0, 0))
        for record in _joined(_layers(detector)):
            array = np.asarray(arrays[record.path], "<f4")
            if record.path[-1] == "variance":
                array = array + np.float32(record.epsilon - OPENCV_EPSILON)
            file.write(array.transpose(_FILE_AXES[array.ndim]).tobytes())


def _open(path: Path) -> _File:
    with path.open("rb") as file:
        major, minor = struct.unpack("<2i", file.read(8).ljust(8, b"\0"))
    # The count of images seen, which ends the header, became 64 bits wide in version 0.2.
    header = 20 if 10 * major + minor >= 2 and major < 1000 and minor < 1000 else 16
    size = path.stat().st_size
    if size <= header or size % 4:
        raise UserError(f"{path} has {size:,} bytes, which is no header with float32 values")
    return _File(np.memmap(path, "<f4", "r", header), max(major, minor) > 1000)


def _wrong_size(path: Path, file: _File, what: str, values: int) -> UserError:
    size = path.stat().st_size
    needed = size + 4 * (values - len(file.values))
    return UserError(f"{path} has {size:,} bytes, and this {what} needs {needed:,}")


def _layers(detector: Detector, all_norms: bool = False) -> list[list[_Record]]:
    """The file's layout, from the order in which the network runs its layers."""
    traced = trace(detector, detector.sample_input())
    shapes = flatten_dict(traced.variables)

    def records(layer: Weighted | Local, path: tuple[str, ...]) -> Iterator[_Record]:
        kernel = _Record(("params", *path, "kernel"), shapes["params", *path, "kernel"].shape)
        if isinstance(layer, Local) or not (layer.norm or all_norms):
            yield from (
                _Record(("params", *path, "bias"), shapes["params", *path, "bias"].shape),
                kernel,
            )
            return
        bias, *norm = (
            _Record((collection, *path, "norm", name), (layer.features,), layer.epsilon)
            for collection, names in (
                ("params", ("bias", "scale")),
                ("batch_stats", ("mean", "variance")),
            )
            for name in names
        )
        yield from (bias, *norm, kernel) if isinstance(layer, ConvBlock) else (bias, kernel, *norm)

    return [
        [*records(n.layer, n.path)] for n in traced.nodes if isinstance(n.layer, Weighted | Local)
    ]


def _joined(layers: list[list[_Record]]) -> list[_Record]:
    return [record for layer in layers for record in layer]


def _count(records: list[_Record]) -> int:
    return sum(math.prod(record.shape) for record in records)


def _unpack(path: Path, file: _File, records: list[_Record]) -> Arrays:
    arrays, start = {}, 0
    for name, shape, epsilon in records:
        axes = (0, 1) if file.transposed and len(shape) == 2 else _FILE_AXES[len(shape)]
        stored = file.values[start : start + math.prod(shape)].reshape(
            [shape[axis] for axis in axes]
        )
        array = arrays[name] = np.array(stored.transpose(np.argsort(axes).tolist()), order="C")
        if not np.isfinite(array).all() or (name[-1] == "variance" and array.min() < -epsilon):
            raise UserError(
                f"{path} is damaged, or for another network: see its {'/'.join(name[1:])}"
            )
        start += array.size
    return arrays


def _folded(arrays: Arrays) -> Arrays:
    folded = {}
    for layer in [path[1:-1] for path in arrays if path[-1] == "kernel"]:
        scale, bias = (arrays["params", *layer, "norm", name] for name in ("scale", "bias"))
        mean, variance = (
            arrays["batch_stats", *layer, "norm", name] for name in ("mean", "variance")
        )
        gain = scale / np.sqrt(variance + np.float32(1e-5))
        folded["params", *layer, "kernel"] = arrays["params", *layer, "kernel"] * gain
        folded["params", *layer, "bias"] = bias - mean * gain
    return folded
