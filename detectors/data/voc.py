"""Folders of PASCAL VOC XML files. docs/data.md describes the layouts."""

import math
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from xml.etree.ElementTree import Element, ParseError

import numpy as np
from defusedxml import ElementTree

from detectors.data.images import SUFFIXES, ImageFile, find_files
from detectors.data.records import Dataset, Example
from detectors.errors import UserError
from detectors.files import read_lines

MAX_XML_BYTES = 16 * 2**20

_IMAGE_FOLDERS = ("jpegimages", "images", "imgs", "img")
_XML_FOLDERS = ("annotations", "annots", "xml", "xmls", "labels")
_SPLITS = ("train", "trainval", "val", "valid", "validation", "test")
_CORNERS = ("xmin", "ymin", "xmax", "ymax")


@dataclass(frozen=True, eq=False)
class _Labelled:
    """An example whose classes are still names."""

    name: str
    image: ImageFile
    objects: list[tuple[str, list[float], bool]]  # class, box, difficult


def has_xml(folder: Path) -> bool:
    return bool(_index(folder, _XML_FOLDERS, {".xml"})[1])


def read_voc(path: Path) -> Dataset:
    """Reads one folder, or all the years of a VOCdevkit together."""
    years = [year.parent for year in sorted(path.glob("VOC20[01][0-9]/Annotations"))]
    problems: list[str] = []
    splits: dict[str, list[_Labelled]] = defaultdict(list)
    for root in years or [path]:
        # Only 2007's test labels are public; later years' test lists name unlabelled images.
        unlabelled = {"test"} if root.name > "VOC2007" and root.match("VOC20[01][0-9]") else set()
        for split, items in _read_folder(root, unlabelled, problems).items():
            splits[split] += items

    classes = sorted({name for item in splits["all"] for name, _, _ in item.objects})
    label_of = {name: label for label, name in enumerate(classes)}
    examples = {
        item: Example(
            item.name,
            item.name + item.image.path.suffix,
            item.image,
            np.array([box for _, box, _ in item.objects], np.float32).reshape(-1, 4),
            np.array([label_of[name] for name, _, _ in item.objects], np.int32),
            np.array([difficult for _, _, difficult in item.objects], bool),
            np.zeros(len(item.objects), bool),
        )
        for item in splits["all"]
    }
    by_split = {split: [examples[item] for item in items] for split, items in splits.items()}
    return Dataset(
        path, tuple(classes), {"all": tuple(range(1, len(classes) + 1))}, by_split, problems
    )


def _read_folder(root: Path, skipped: set[str], problems: list[str]) -> dict[str, list[_Labelled]]:
    image_folder, images = _index(root, _IMAGE_FOLDERS, SUFFIXES)
    _, annotations = _index(root, _XML_FOLDERS, {".xml"})
    if not images.keys() & annotations.keys():
        raise UserError(
            f"{root}: found {len(images)} images and {len(annotations)} XML files, and no pair "
            "with the same name. Expected them in this folder, or in folders such as images/ and "
            "annots/ or JPEGImages/ and Annotations/; or else a COCO JSON file."
        )
    lists = {
        path.stem.lower(): _read_list(path, images)
        for folder in (image_folder, root, root / "ImageSets" / "Main")
        for path in find_files(folder, {".txt"}, recursive=False)
        if path.stem.lower() in set(_SPLITS) - skipped
    }
    lists = {split: names for split, names in lists.items() if names}
    if not lists:  # subfolders such as images/train/ then stand for them
        for name in images:
            if (folder := name.partition("/")[0].lower()) in _SPLITS and "/" in name:
                lists.setdefault(folder, []).append(name)
    # Without a list to train on, the images that no list names are the ones to train on.
    listed = {name for names in lists.values() for name in names}
    used = listed if lists.keys() & {"train", "trainval"} else set(images)
    for names, files, remark in (
        (images.keys() - used, images, "images in no split list, not used"),
        (used - annotations.keys(), images, "images without XML, used as background"),
        (annotations.keys() - images.keys(), annotations, "XML files without an image, not used"),
    ):
        if names:
            problems.append(f"{files[min(names)]}: the first of {len(names)} {remark}")

    items = {
        name: _read_image(name, images[name], annotations.get(name), problems)
        for name in sorted(used)
    }
    return {split: [items[name] for name in names] for split, names in lists.items()} | {
        "all": list(items.values())
    }


def _index(
    root: Path, folders: tuple[str, ...], suffixes: set[str]
) -> tuple[Path, dict[str, Path]]:
    """The first usual folder that has such files, and those files by path without suffix."""
    children = {child.name.lower(): child for child in root.iterdir()}
    for folder in (*(children[name] for name in folders if name in children), root):
        if paths := find_files(folder, suffixes, recursive=folder != root):
            break
    index: dict[str, Path] = {}
    for path in paths:
        name = path.relative_to(folder).with_suffix("").as_posix()
        if index.setdefault(name, path) != path:
            raise UserError(f"{index[name]} and {path} have the same name, so labels are ambiguous")
    return folder, index


def _read_list(path: Path, images: dict[str, Path]) -> list[str]:
    """A line names an image, with or without its suffix and the folders that lead to it."""
    names = []
    for number, line in enumerate(read_lines(path), start=1):
        if not line:
            continue
        parts = PureWindowsPath(line).parts  # takes both kinds of slash
        tails = ["/".join(parts[start:]) for start in range(len(parts))]
        if PureWindowsPath(line).suffix.lower() in SUFFIXES | {".xml"}:
            tails += [tail.rpartition(".")[0] for tail in tails]
        name = next((tail for tail in tails if tail in images), None)
        if name is None:
            raise UserError(f"{path}, line {number}: there is no image {line!r}")
        names.append(name)
    return list(dict.fromkeys(names))


def _read_image(name: str, path: Path, xml: Path | None, problems: list[str]) -> _Labelled:
    image = ImageFile.probe(path)
    if xml is None:
        return _Labelled(name, image, [])
    annotation = _parse(xml)
    width, height = (_number(annotation.findtext(f"size/{side}")) for side in ("width", "height"))
    image = image.as_labelled((width, height), xml, problems)

    objects = []
    for number, element in enumerate(annotation.findall("object"), start=1):
        where = f"{xml}, object {number}"
        class_name, (x1, y1, x2, y2), difficult = _read_object(element, where)
        # VOC counts pixels from 1 and includes both ends.
        box = [max(x1 - 1, 0), max(y1 - 1, 0), min(x2, image.width), min(y2, image.height)]
        if x2 <= x1 or y2 <= y1:
            problems.append(f"{where}: the box has swapped corners or no area, and is left out")
        elif box[2] <= box[0] or box[3] <= box[1]:
            problems.append(f"{where}: the box lies outside the image, and is left out")
        else:
            objects.append((class_name, box, difficult))
    return _Labelled(name, image, objects)


def _parse(xml: Path) -> Element:
    if xml.stat().st_size > MAX_XML_BYTES:
        raise UserError(f"{xml}: larger than the limit of {MAX_XML_BYTES >> 20} MiB")
    try:
        annotation = ElementTree.fromstring(xml.read_bytes())
    except (ParseError, ValueError, LookupError) as error:
        raise UserError(f"{xml}: not readable as XML ({error})") from error
    for element in annotation.iter():
        element.tag = element.tag.rpartition("}")[2].lower()  # without any namespace
    if annotation.tag != "annotation":
        raise UserError(f"{xml}: expected VOC's <annotation>, found <{annotation.tag}>")
    return annotation


def _read_object(element: Element, where: str) -> tuple[str, list[float], bool]:
    name = element.findtext("name", "").strip()
    if not name:
        raise UserError(f"{where}: it has no <name>")
    texts = [element.findtext(f"bndbox/{corner}") for corner in _CORNERS]
    for corner, text in zip(_CORNERS, texts, strict=True):
        if not math.isfinite(_number(text)):
            found = "missing" if text is None else f"{text!r}, which is not a number"
            raise UserError(f"{where}: <{corner}> in <bndbox> is {found}")
    difficult = element.findtext("difficult", "").strip().lower()
    return name, [_number(text) for text in texts], difficult == "true" or _number(difficult) > 0


def _number(text: str | None) -> float:
    try:
        return float(text or "")
    except ValueError:
        return math.nan
