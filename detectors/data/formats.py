"""The way in for any dataset: which format a path has."""

from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from pathlib import Path

from detectors.data import catalog
from detectors.data.builder import Builder
from detectors.data.class_names import chosen_classes
from detectors.data.images import SUFFIXES
from detectors.data.paths import (
    SPLIT_NAMES,
    find_files,
    relative_names,
    split_named_in,
    subfolders,
    suffix_of,
)
from detectors.data.readers import coco, keras, map_text, tfds, voc, yolo
from detectors.data.readers.folders import Pairs, Parts, count_pairs, find_pairs, read_parts
from detectors.data.records import Dataset
from detectors.errors import UserError, summarised
from detectors.files import read_lines

_EXPECTED = (
    "Expected images with VOC XML or YOLO text files of the same names, COCO JSON, a data.yaml, "
    "a Darknet .data, a Keras list, or a TFDS build: see docs/data.md. "
    "From CVAT, export one of those."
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
        xmls, texts = find_pairs(folder, ".xml"), find_pairs(folder, ".txt")
        if count_pairs(xmls) and 2 * count_pairs(xmls) >= count_pairs(texts):
            read_parts(builder, xmls, voc.add_image, ".xml")
            return builder.finish(sort_classes=True)
        if _read_described(builder, folder, texts):
            return builder.finish()
        if box_format and find_files(folder, {".txt"}, recursive=False):
            map_text.read_truth(builder, box_format)
            return builder.finish(sort_classes=True)
        if len(inner := list(subfolders(folder).values())) != 1:
            break
        [folder] = inner
    if pairs := Pairs.find(builder.path, ".xml", anywhere=True):
        pairs.read(builder, voc.add_image)
        return builder.finish(sort_classes=True)
    raise UserError(f"{builder.path}: found {_contents(builder.path)}. {_EXPECTED}")


def _read_described(builder: Builder, folder: Path, texts: Parts) -> bool:
    """The formats that have a class list. Returns whether one was found."""
    jsons, yamls = coco.find_coco_files(folder), find_files(folder, {".yaml", ".yml"}, False)
    if builds := tfds.find_builds(folder):
        tfds.read_builds(builder, builds)
    elif any(map(coco.is_coco, jsons)):
        coco.read_coco(builder, jsons)
    elif files := _with_keys(yamls, SPLIT_NAMES) or find_files(folder, {".data"}, recursive=False):
        if len(files) > 1:
            listed = " and ".join(file.name for file in files)
            raise UserError(f"{folder} has {listed}. Give --data one of them.")
        _read_file(builder, files[0])
    elif count_pairs(texts):
        places = [place for pairs, _ in texts for place in (pairs.root, pairs.label_folder)]
        own = [yolo.yaml_names(builder, file) for file in _with_keys(yamls, ["names"])]
        builder.number_classes(own[0] if own else None, [folder, *places])
        read_parts(builder, texts, yolo.add_image, ".txt")
    elif lists := _image_lists(folder):
        _read_lists(builder, lists)
    elif jsons or yamls:
        _read_file(builder, [*jsons, *yamls][0])  # which says what is wrong with it
    else:
        return False
    return True


def _with_keys(yamls: Sequence[Path], keys: Sequence[str]) -> list[Path]:
    """Another program's file may be broken without harm, but not a data.yaml."""
    found = []
    for file in yamls:
        with nullcontext() if file.stem.lower().startswith("data") else suppress(UserError):
            found += [file] * (not yolo.load_yaml(file).keys().isdisjoint(keys))
    return found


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
    """For a message."""
    kinds = SUFFIXES | {".xml", ".txt", ".json", ".csv", ".zip"}
    names = map(Path, relative_names(folder, kinds))
    counts = Counter(f"{suffix_of(name.name)} in {name.parent}/" for name in names)
    listed = ", ".join(f"{count} {kind}" for kind, count in counts.most_common(8))
    return f"{listed}, which is no layout that can be read" if listed else "no images or labels"
