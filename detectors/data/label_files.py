"""Detections as label files, to be corrected in a labelling tool and trained on."""

from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import numpy as np

from detectors.structures import Prediction

SUFFIXES = {"voc": ".xml", "yolo": ".txt"}


def label_text(form: str, found: Prediction, image: Path, width: int, height: int) -> str:
    if form == "voc":
        return _voc(found, image, width, height)
    low, high = np.split(found.boxes / ((width, height) * 2), 2, axis=1)
    rows = zip(found.labels, np.hstack([(low + high) / 2, high - low]), strict=True)
    return "".join(f"{label} {' '.join(f'{x:.6f}' for x in row)}\n" for label, row in rows)


def _voc(found: Prediction, image: Path, width: int, height: int) -> str:
    """In whole pixels, as labelImg expects."""

    def add(parent: Element, tag: str, **fields: object) -> Element:
        element = SubElement(parent, tag)
        for name, value in fields.items():
            SubElement(element, name).text = str(value).encode(errors="replace").decode()
        return element

    root = add(Element("file"), "annotation", folder=image.parent.name, filename=image.name)
    add(root, "size", width=width, height=height, depth=3)
    for name, (x1, y1, x2, y2) in zip(found.names, found.boxes.round().astype(int), strict=True):
        element = add(root, "object", name=name, pose="Unspecified", truncated=0, difficult=0)
        add(element, "bndbox", xmin=min(x1 + 1, x2), ymin=min(y1 + 1, y2), xmax=x2, ymax=y2)
    indent(root)
    return tostring(root, "unicode") + "\n"
