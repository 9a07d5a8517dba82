"""COCO JSON, with one file for each split."""

import math
import re
from collections import Counter
from pathlib import Path, PureWindowsPath
from typing import Any

import msgspec

from detectors.data.builder import Builder
from detectors.data.images import ImageFile
from detectors.data.paths import SPLIT_NAMES, find_files, split_named_in, subfolders
from detectors.data.readers.folders import IMAGE_FOLDERS
from detectors.data.records import Id
from detectors.errors import UserError
from detectors.files import read_json

_OTHER_TASKS = ("captions_", "person_keypoints_", "image_info_", "panoptic_", "stuff_")
_TEST_DEV = "image_info_test-dev"
_SAMPLED_IMAGES = 20
_LARGEST_NOTES = 2**20


class _Image(msgspec.Struct, gc=False):
    id: Id
    file_name: str
    width: object = None
    height: object = None


class _Annotation(msgspec.Struct, gc=False):
    image_id: Id
    category_id: Id
    bbox: tuple[float, ...] | None = None
    id: Id | None = None
    iscrowd: int | bool | None = None


class _Category(msgspec.Struct):
    id: Id
    name: str | int
    supercategory: object = None


class _Content(msgspec.Struct):
    """Polygons, which are most of a file, are skipped as it is parsed."""

    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Annotation] = []


class _NoImagesError(UserError):
    pass


def find_coco_files(folder: Path) -> list[Path]:
    """In `annotations/`, in a folder for each split, or else in the folder itself."""
    children = subfolders(folder)
    for places in (
        [child for name, child in children.items() if name == "annotations"],
        [child for name, child in children.items() if name in SPLIT_NAMES],
        [folder],
    ):
        files = [path for place in places for path in find_files(place, {".json"}, recursive=False)]
        test_dev = [path for path in files if path.name.startswith(_TEST_DEV)]
        files = [path for path in files if not path.name.startswith(_OTHER_TASKS)]
        if len(files) > 1:  # perhaps with other programs' notes among them
            files = [path for path in files if _split_of(path) or is_coco(path)]
        if files:
            return files + test_dev
    return []


def read_coco(builder: Builder, files: list[Path]) -> None:
    """Classes are matched by name across files, and keep the order of the first."""
    splits = [_split_of(file) or "all" for file in files]
    if len(set(splits)) < len(files) or ("all" in splits and len(files) > 1):
        names = ", ".join(file.name for file in files)
        raise UserError(
            f"{builder.path}: cannot tell the splits of {names} apart. Give --data one file."
        )
    absent = []
    for file, split in zip(files, splits, strict=True):
        content = read_json(file, _Content, "COCO's images, annotations and categories")
        try:
            folders = _image_folders(builder, file, content.images)
        except _NoImagesError as error:
            absent.append(error)
            continue
        labels = _add_classes(builder, file, split, content)
        rows = _add_images(builder, file, content.images, folders)
        builder.splits[split] = [row for row in rows.values() if row is not None]
        _add_objects(builder, file, content.annotations, rows, labels)
    if len(absent) == len(files):
        raise absent[0]
    # People often fetch all of COCO's annotations, and only its val images.
    builder.problems += [f"{error}; this split is left out" for error in absent]


def _split_of(file: Path) -> str | None:
    folder = file.parent.name.lower()
    return split_named_in(file.stem) or (folder if folder in SPLIT_NAMES else None)


def is_coco(file: Path) -> bool:
    """Other programs' notes are small, so a large file is taken for COCO's unread."""
    if file.stat().st_size > _LARGEST_NOTES:
        return True
    try:
        return {"images", "categories"} <= read_json(file, dict[str, object], "").keys()
    except UserError:
        return False


def _side(stated: Any) -> float:
    """0 for anything but a length."""
    try:
        return float(stated) if 0 < float(stated) < math.inf else 0
    except ValueError, TypeError:
        return 0


def _add_classes(builder: Builder, file: Path, split: str, content: _Content) -> dict[str, int]:
    """Labels by category id, which files give as a number here and as text there."""
    categories = sorted(content.categories, key=lambda category: str(category.id).zfill(20))
    if len({(str(c.id), c.name) for c in categories}) > len({str(c.id) for c in categories}):
        raise UserError(f"{file}: two categories share an id")
    # Roboflow's category 0 is the project, which it names as the parent of the real classes.
    if (
        len(categories) > 1
        and categories[0].id == 0
        and all(other.supercategory == categories[0].name for other in categories[1:])
        and categories[0].supercategory == "none"
        and not any(row.category_id in (0, "0") for row in content.annotations)
    ):
        del categories[0]
    names = {category.id: str(category.name).strip() for category in categories}
    builder.category_ids[split] = {name: number for number, name in names.items()}
    return {str(number): builder.label(name) for number, name in names.items()}


def _add_images(
    builder: Builder, file: Path, entries: list[_Image], folders: list[Path]
) -> dict[str, int | None]:
    """Rows by image id, with None for an image that could not be read."""
    for image_id, count in Counter(str(entry.id) for entry in entries).items():
        if count > 1:
            builder.errors.append(f"{file}: {count} images share the id {image_id}")
    names: dict[str, str] = {}  # by the file that each leads to
    rows: dict[str, int | None] = dict.fromkeys(str(entry.id) for entry in entries)
    source = f"{file}, annotation"

    def as_written(name: str, folders: list[Path]) -> Path | None:
        return builder.finder.follow(folders[0], [x for x in re.split(r"[/\\]", name) if x != "."])

    # Where names lead to images as they are, one that does not is missing, and no longer path.
    is_plain = folders and any(as_written(e.file_name, folders) for e in entries[:_SAMPLED_IMAGES])
    find = as_written if is_plain else builder.finder.find
    for entry in entries:
        stated = _side(entry.width), _side(entry.height)
        with builder.noting_errors():
            if not builder.need_images:
                image = ImageFile(file / entry.file_name, int(stated[0]), int(stated[1]))
            elif path := find(entry.file_name, folders):
                image = ImageFile.probe(path).as_labelled(stated, file, builder.problems)
            else:
                raise UserError(f"{file}: there is no image {entry.file_name} in {folders[0]}")
            if (other := names.setdefault(str(image.path), entry.file_name)) is not entry.file_name:
                is_same = PureWindowsPath(other) == PureWindowsPath(entry.file_name)
                (builder.problems if is_same else builder.errors).append(
                    f"{file}: its {other} and {entry.file_name} are one file"
                    + "; the objects of the last are used" * is_same
                )
            rows[str(entry.id)] = builder.add_image(entry.id, entry.file_name, image, source)
    return rows


def _add_objects(
    builder: Builder,
    file: Path,
    annotations: list[_Annotation],
    rows: dict[str, int | None],
    labels: dict[str, int],
) -> None:
    strays = []
    for index, found in enumerate(annotations):
        place = index if found.id is None else found.id
        label, box = labels.get(str(found.category_id)), found.bbox
        if (row := rows.get(str(found.image_id))) is None:
            strays += [] if str(found.image_id) in rows else [place]
        elif label is None:
            cause = f"unknown category_id {found.category_id!r}"
            builder.errors.append(f"{file}, annotation {place}: {cause}")
        elif box is None or len(box) != 4 or not math.isfinite(sum(box)):
            cause = "is missing" if box is None else "is not four numbers"
            builder.errors.append(f"{file}, annotation {place}: 'bbox' {cause}")
        else:
            corners = box[0], box[1], box[0] + box[2], box[1] + box[3]
            builder.add_object(row, place, label, corners, crowd=bool(found.iscrowd))
    if strays:
        (builder.errors if len(strays) == len(annotations) else builder.problems).append(
            f"{file}, annotation {strays[0]}: the first of {len(strays)} whose image_id is not "
            "among the images, not used"
        )


def _image_folders(builder: Builder, file: Path, entries: list[_Image]) -> list[Path]:
    """The usual place that holds most of a sample of the images."""
    if not builder.need_images or not entries:
        return []
    subset = file.stem.removeprefix("instances_").replace(_TEST_DEV, "test")
    split = _split_of(file) or subset
    parts = [f"{folder}/{name}" for name in (subset, split) for folder in (".", "images")]
    parts += [f"{split}/images", ".", *IMAGE_FOLDERS, "data"]
    roots = file.parent, file.parent.parent
    # Names repeat from split to split, so the split's own folder comes first.
    named = [
        x for root in roots for name, x in subfolders(root).items() if split_named_in(name) == split
    ]
    usual = (builder.finder.follow(root, Path(part).parts) for root in roots for part in parts)
    others = subfolders(builder.path).values() if builder.path.is_dir() else []
    places = [*filter(None, usual), *named, *others]
    sample = [entry.file_name for entry in entries[:: math.ceil(len(entries) / _SAMPLED_IMAGES)]]
    hits = {
        place: sum(builder.finder.find(name, [place]) is not None for name in sample)
        for place in places
    }
    if not max(hits.values()):
        raise _NoImagesError(
            f"{file}: cannot find its image {PureWindowsPath(sample[0]).name} beside it, "
            f"in {subset}/ or in images/"
        )
    return [max(hits, key=hits.__getitem__)]
