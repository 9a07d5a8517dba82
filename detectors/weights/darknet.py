"""Darknet's `.weights` files: a header, then every layer's float32 values, with no names.

A convolution stores its bias (or its norm's bias, scale, mean and variance) and then its kernel
as (out, in, rows, columns).
"""

import math
import struct
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import numpy as np

from detectors.errors import UserError
from detectors.models.detector import Arrays, Detector
from detectors.nets.layers import ConvBlock


class _Record(NamedTuple):
    """One array of the file."""

    path: tuple[str, ...]
    shape: tuple[int, ...]  # as stored


def read_whole(path: Path, detector: Detector) -> Arrays:
    """All of a file for this network. It may have been trained for another number of classes."""
    values = _read_values(path)
    records = _records(detector)
    surplus = len(values) - _count(records)
    if surplus:
        one_more = detector.clone(num_classes=detector.num_classes + 1)
        extra, rest = divmod(surplus, _count(_records(one_more)) - _count(records))
        if rest or detector.num_classes + extra < 1:
            size = path.stat().st_size
            raise UserError(
                f"{path} has {size:,} bytes, and this network needs {size - 4 * surplus:,}"
            )
        records = _records(detector.clone(num_classes=detector.num_classes + extra))
    return _unpack(values, records)


def read_first_layers(path: Path, detector: Detector) -> Arrays:
    """A file such as `darknet53.conv.74`, which ends after one of the network's layers."""
    values = _read_values(path)
    records = _records(detector)
    ends = {
        _count(records[:n]): n for n, last in enumerate(records, 1) if last.path[-1] == "kernel"
    }
    if len(values) not in ends:
        size = path.stat().st_size
        backbone = _count([record for record in records if record.path[1] == "backbone"])
        needed = size + 4 * (backbone - len(values))
        raise UserError(
            f"{path} has {size:,} bytes, and this backbone needs {needed:,}. "
            "A whole detector's weights go in init.weights."
        )
    return _unpack(values, records[: ends[len(values)]])


def _read_values(path: Path) -> np.ndarray:
    with path.open("rb") as file:
        major, minor = struct.unpack("<2i", file.read(8).ljust(8, b"\0"))
    # The count of images seen, which ends the header, became 64 bits wide in version 0.2.
    header = 20 if 10 * major + minor >= 2 and major < 1000 and minor < 1000 else 16
    size = path.stat().st_size
    if size <= header:
        raise UserError(f"{path} has {size} bytes, too few for Darknet weights")
    if size % 4:
        raise UserError(f"{path} has {size:,} bytes, which is no whole number of float32 values")
    return np.fromfile(path, "<f4", offset=header)


def _records(detector: Detector) -> list[_Record]:
    """The file's layout, from the order in which the network runs its layers."""
    records: list[_Record] = []

    def note(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        layer = context.module
        if isinstance(layer, ConvBlock) and context.method_name == "__call__":
            vectors: list[tuple[str, ...]] = [("params", "bias")]
            if layer.norm:
                vectors = [("params", "norm", name) for name in ("bias", "scale")]
                vectors += [("batch_stats", "norm", name) for name in ("mean", "variance")]
            records.extend(
                _Record((collection, *layer.path, *name), (layer.features,))
                for collection, *name in vectors
            )
            kernel = (layer.features, args[0].shape[-1], layer.size, layer.size)
            records.append(_Record(("params", *layer.path, "kernel"), kernel))
        return call(*args, **kwargs)

    with nn.intercept_methods(note):
        jax.eval_shape(
            lambda images: detector.init(jax.random.key(0), images), detector.sample_input()
        )
    return records


def _count(records: list[_Record]) -> int:
    return sum(math.prod(record.shape) for record in records)


def _unpack(values: np.ndarray, records: list[_Record]) -> Arrays:
    arrays, start = {}, 0
    for record in records:
        array = values[start : start + math.prod(record.shape)].reshape(record.shape)
        arrays[record.path] = array.transpose(2, 3, 1, 0) if array.ndim == 4 else array
        start += array.size
    return arrays
