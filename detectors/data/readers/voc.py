"""PASCAL VOC's XML, one file for each image."""

import math
from pathlib import Path

from lxml import etree

from detectors.data.builder import Builder
from detectors.data.images import ImageFile
from detectors.errors import UserError
from detectors.files import read_limited

MAX_XML_BYTES = 16 * 2**20

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_PARSER = etree.XMLParser(resolve_entities=False, remove_comments=True, remove_pis=True)


def from_voc_corners(x1: float, y1: float, x2: float, y2: float) -> tuple[float, ...]:
    """VOC counts pixels from 1 and includes both ends. A point or a line is a stray click."""
    return (x1 - 1, y1 - 1, x2, y2) if x2 > x1 and y2 > y1 else (x1, y1, x2, y2)


def add_image(builder: Builder, name: str, file_name: str, path: Path, xml: Path | None) -> int:
    image = ImageFile.probe(path)
    if xml is None:
        return builder.add_image(name, file_name, image, "")
    annotation = _parse(xml)
    size = _children(_children(annotation).get("size"))
    stated = _number(_text(size, "width")), _number(_text(size, "height"))
    image = image.as_labelled(stated, xml, builder.problems)
    row = builder.add_image(name, file_name, image, f"{xml}, object")

    elements = [element for element in annotation if _tag(element) == "object"]
    for number, element in enumerate(elements, start=1):
        try:
            class_name, corners, difficult = _read_object(element)
        except UserError as error:
            builder.errors.append(f"{xml}, object {number}: {error}")
            continue
        label = builder.label(class_name)
        builder.add_object(row, number, label, from_voc_corners(*corners), difficult)
    return row


def _parse(xml: Path) -> etree._Element:
    try:
        annotation = etree.fromstring(read_limited(xml, MAX_XML_BYTES).lstrip(), _PARSER)
    except etree.XMLSyntaxError as error:
        raise UserError(f"{xml}: not readable as XML ({error.msg})") from error
    declarations = annotation.getroottree().docinfo.internalDTD
    if declarations is not None and (declarations.entities() or declarations.system_url):
        raise UserError(f"{xml}: it declares XML entities, which are not read")
    if _tag(annotation) != "annotation":
        raise UserError(f"{xml}: expected VOC's <annotation>, found <{_tag(annotation)}>")
    return annotation


def _read_object(element: etree._Element) -> tuple[str, list[float], bool]:
    fields = _children(element)
    if not (name := _text(fields, "name")):
        raise UserError("it has no <name>")
    box = _children(fields.get("bndbox"))
    corners = [_number(_text(box, corner)) for corner in _CORNERS]
    for corner, value in zip(_CORNERS, corners, strict=True):
        if not math.isfinite(value):
            found = f"{_text(box, corner)!r}, which is not a number" if corner in box else "missing"
            raise UserError(f"<{corner}> in <bndbox> is {found}")
    difficult = _text(fields, "difficult").lower()
    return name, corners, difficult == "true" or _number(difficult) > 0


def _tag(element: etree._Element) -> str:
    return element.tag.rpartition("}")[2].lower()  # without any namespace


def _children(element: etree._Element | None) -> dict[str, etree._Element]:
    """The first of each tag."""
    return {} if element is None else {_tag(child): child for child in reversed(element)}


def _text(fields: dict[str, etree._Element], tag: str) -> str:
    return (fields[tag].text or "").strip() if tag in fields else ""


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan
