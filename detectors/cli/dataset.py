"""The dataset that a command's options name."""

from argparse import Namespace
from typing import Any

from detectors.data.formats import locate_dataset, read_dataset
from detectors.data.records import Dataset


def open_dataset(arguments: Namespace, **options: Any) -> Dataset:
    options = {"names": arguments.names, "classes": arguments.classes} | options
    return read_dataset(locate_dataset(arguments.data), **options)
