"""The way in for any dataset: which format a path has."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from detectors.data import catalog
from detectors.data.builder import Builder
from detectors.data.class_names import chosen_classes
from detectors.data.paths import (
    SPLIT_NAMES,
    find_files,
    split_named_in,
    subfolders,
    suffix_of,
)
from detectors.data.readers import coco, keras, map_text, tfds, voc, yolo
from detectors.data.readers.folders import find_pairs
from detectors.data.records import Dataset
from detectors.errors import UserError, summarised
from detectors.files import read_lines

_EXPECTED = (
    "Expected images with VOC XML or YOLO text files of the same names, COCO JSON, a data.yaml, "
    "a Darknet .data, a Keras list, or a TFDS build: see docs/data.md."
)
_MAX_WRAPPERS = 3  # folders that hold nothing but the next, as archives leave them


def locate_dataset(name: str | Path) -> Path:
    """A path; or a name in the catalog or `tfds:NAME`, which are fetched when first used."""
    path = Path(name).expanduser()
    if not path.exists() and str(name) in catalog.DATASETS:
        return catalog.fetch(str(name))
    if not path.exists() and str(name).startswith("tfds:"):
        return tfds.prepared(str(name).removeprefix("tfds:")).resolve()
    return path.resolve()


def is_at_hand(name: str | None) -> bool:
    """Whether `locate_dataset` has nothing to fetch."""
    if name in catalog.DATASETS:
        return Path(name).exists() or catalog.home_of(name).exists()
    return bool(name) and not str(name).startswith("tfds:")


def read_dataset(
    path: Path,
    need_images: bool = True,
    names: Path | None = None,
    classes: Sequence[str] = (),
    box_format: str | None = None,
    strict: bool = True,
) -> Dataset:
    """Without `need_images`, COCO JSON does without the image files.

    `names` serves a format that only numbers its classes, and `classes` keeps a subset. With a
    `box_format`, a folder of the mAP tools' text files is read too. Unless it is `strict`, a
    dataset comes back with its `errors`, and without the files that caused them.
    """
    if not path.exists():
        raise UserError(f"{path}: no such file or folder")
    builder = Builder(path, need_images, names)
    if path.is_file():
        _read_file(builder, path)
        dataset = builder.finish()
    else:
        dataset = _read_folder(builder, path, box_format)
    if strict and dataset.errors:
        raise UserError(summarised(dataset.errors))
    if not classes:
        return dataset
    return dataset.with_classes(chosen_classes(classes, dataset.classes, str(path)))


def _read_file(builder: Builder, file: Path) -> None:
    match suffix_of(file.name):
        case ".json":
            coco.read_coco(builder, [file])
        case ".yaml" | ".yml":
            yolo.read_yaml(builder, file)
        case ".data":
            yolo.read_darknet_data(builder, file)
        case ".txt":
            _read_lists(builder, [file])
        case _:
            raise UserError(f"{file}: expected a folder, or a .json, .yaml, .data or .txt file")


def _read_lists(builder: Builder, files: Sequence[Path]) -> None:
    with_boxes = any(keras.has_boxes(read_lines(file)) for file in files)
    (keras.read_lists if with_boxes else yolo.read_image_lists)(builder, files)


def _read_folder(builder: Builder, folder: Path, box_format: str | None) -> Dataset:
    for _ in range(_MAX_WRAPPERS + 1):
        if parts := find_pairs(folder, ".xml"):
            for pairs, split in parts:
                pairs.read(builder, voc.add_image, split)
            return builder.finish(sort_classes=True)
        if _read_described(builder, folder):
            return builder.finish()
        if box_format and find_files(folder, {".txt"}, recursive=False):
            map_text.read_truth(builder, box_format)
            return builder.finish(sort_classes=True)
        if len(inner := list(subfolders(folder).values())) != 1:
            break
        [folder] = inner
    raise UserError(f"{builder.path}: found {_contents(builder.path)}. {_EXPECTED}")


def _read_described(builder: Builder, folder: Path) -> bool:
    """The formats that have a class list. Returns whether one was found."""
    if builds := tfds.find_builds(folder):
        tfds.read_builds(builder, builds)
    elif descriptions := _descriptions(folder):
        if len(descriptions) > 1:
            listed = " and ".join(file.name for file in descriptions)
            raise UserError(f"{folder} has {listed}. Give --data one of them.")
        _read_file(builder, descriptions[0])
    elif (parts := find_pairs(folder, ".txt")) and not _has_coco_splits(folder):
        places = [place for pairs, _ in parts for place in (pairs.root, pairs.label_folder)]
        builder.number_classes(None, [folder, *places])
        for pairs, split in parts:
            pairs.read(builder, yolo.add_image, split)
    elif files := coco.find_coco_files(folder):
        coco.read_coco(builder, files)
    elif lists := _image_lists(folder):
        _read_lists(builder, lists)
    else:
        return False
    return True


def _has_coco_splits(folder: Path) -> bool:
    """COCO's own files say more than YOLO labels that were made from them."""
    return bool(find_files(folder / "annotations", {".json"}, recursive=False))


def _descriptions(folder: Path) -> list[Path]:
    if _has_coco_splits(folder):
        return []
    yamls = find_files(folder, {".yaml", ".yml"}, recursive=False)
    yamls = [file for file in yamls if yolo.load_yaml(file).keys() & set(SPLIT_NAMES)]
    return yamls or find_files(folder, {".data"}, recursive=False)


def _image_lists(folder: Path) -> list[Path]:
    places = [folder, *(path for name, path in subfolders(folder).items() if name in SPLIT_NAMES)]
    files = [file for place in places for file in find_files(place, {".txt"}, recursive=False)]
    files = [file for file in files if keras.names_images(read_lines(file)[:100])]
    named = [file for file in files if split_named_in(file.stem) or file.parent != folder]
    if len(files) > 1 and not named:
        listed = ", ".join(file.name for file in files[:5])
        raise UserError(
            f"{folder}: cannot tell the splits of {listed} apart. Give --data one file."
        )
    return named or files


def _contents(folder: Path) -> str:
    """What lies in a folder and in its subfolders, for a message."""
    places = [folder, *subfolders(folder).values()]
    counts = Counter(
        f"{suffix_of(file.name)} in {place.relative_to(folder)}/"
        for place in places[:50]
        for file in place.iterdir()
        if suffix_of(file.name)
    )
    listed = ", ".join(f"{count} {kind}" for kind, count in counts.most_common(8))
    return f"{listed}, and no images with labels" if listed else "no files"
