"""YOLO's text labels, found through a `data.yaml`, a Darknet `.data`, or a list of images."""

import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path, PureWindowsPath

import yaml

from detectors.data.builder import MAX_CLASSES, Builder
from detectors.data.class_names import read_names
from detectors.data.images import SUFFIXES, ImageFile
from detectors.data.paths import SPLIT_NAMES, find_files, split_named_in
from detectors.data.readers.folders import IMAGE_FOLDERS, is_list
from detectors.errors import UserError
from detectors.files import read_limited, read_lines

MAX_YAML_BYTES = 2**20

_LARGEST_SHARE = 2.0  # of the image, for a box that reaches past it. More than that is pixels.

Files = list[tuple[Path, Path | None]]  # images, each with its labels


def read_yaml(builder: Builder, file: Path) -> None:
    settings = load_yaml(file)
    if not settings.keys() & set(SPLIT_NAMES):
        raise UserError(f"{file}: expected train and val, found {', '.join(settings) or 'nothing'}")
    bases = _bases(file)
    builder.number_classes(yaml_names(builder, file), bases[:1])
    references = {}
    for split in (split for split in SPLIT_NAMES if split in settings):
        value = settings[split]
        entries = value if isinstance(value, list) else [value]
        if not all(isinstance(entry, str) for entry in entries):
            raise UserError(f"{file}: {split} must be a path or a list of paths")
        references[split] = [e for e in map(str, entries) if e not in ("", "null", "~")]
    home = _home(
        builder, file, settings.get("path"), [e for own in references.values() for e in own]
    )
    _read_splits(builder, file, references, [home], keypoints="kpt_shape" in settings)


def _home(builder: Builder, file: Path, root: object, entries: Sequence[str]) -> Path:
    """The one folder that all of a yaml's splits start from."""
    homes = _bases(file)
    if isinstance(root, str) and (found := builder.finder.find(root, homes)):
        # A dataset that has been copied keeps its absolute path, which leads to the old one.
        homes.insert(int(os.path.isabs(root) or not (file.parent / root).exists()), found)
    fitting = (x for x in homes if any(_find_split(builder, entry, [x]) for entry in entries))
    return next(fitting, file.parent)


def _find_split(builder: Builder, entry: str, bases: Sequence[Path]) -> Path | None:
    # Roboflow writes ../train/images for a folder beside the file.
    inside = builder.finder.find(entry.removeprefix("../"), bases[:1])
    return inside or builder.finder.find(entry, bases)


def load_yaml(file: Path) -> dict[str, object]:
    """Every value stays text, so that no tag is run and a class `no` is no boolean."""
    try:
        settings = yaml.load(read_limited(file, MAX_YAML_BYTES), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise UserError(f"{file}: not readable as YAML ({' '.join(str(error).split())})") from error
    return {key.lower(): x for key, x in settings.items()} if isinstance(settings, dict) else {}


def read_darknet_data(builder: Builder, file: Path) -> None:
    pairs = (line.partition("=") for line in read_lines(file) if not line.startswith(("#", ";")))
    settings = {key.strip().lower(): value.strip() for key, _, value in pairs if value.strip()}
    references = {split: [settings[split]] for split in SPLIT_NAMES if split in settings}
    if not references:
        raise UserError(f"{file}: expected a line such as train = train.txt")
    bases = _bases(file)
    names = builder.finder.find(settings.get("names", ""), bases)
    builder.number_classes(read_names(names) if names else None, bases[:1])
    _read_splits(builder, file, references, bases)


def read_image_lists(builder: Builder, files: Sequence[Path]) -> None:
    builder.number_classes(None, [files[0].parent])
    references = {split_named_in(file.stem) or "all": [str(file)] for file in files}
    _read_splits(builder, files[0], references, _bases(files[0]))


def add_image(
    builder: Builder,
    name: str,
    file_name: str,
    path: Path,
    labels: Path | None,
    keypoints: bool = False,
) -> int:
    image = ImageFile.probe(path)
    lines = read_lines(labels) if labels else []
    row = builder.add_image(name, file_name, image, f"{labels}, line")
    for number, line in enumerate(lines, start=1):
        if line and not line.startswith("#"):
            where = f"{labels}, line {number}"
            try:
                class_number, (x1, y1, x2, y2) = _parse(line, keypoints, where)
                label = builder.numbered_label(class_number, where)
            except UserError as error:
                builder.errors.append(str(error))
                continue
            box = x1 * image.width, y1 * image.height, x2 * image.width, y2 * image.height
            builder.add_object(row, number, label, box)
    return row


def _parse(line: str, keypoints: bool, where: str) -> tuple[float, tuple[float, ...]]:
    """A class, and corners as shares of the image."""
    try:
        class_number, *values = map(float, line.split()[: 5 if keypoints else None])
    except ValueError:
        values = []
    if len(values) < 4 or len(values) % 2 or not math.isfinite(sum(values)):
        raise UserError(
            f"{where}: expected a class number and x, y, width, height or a polygon, with decimal "
            f"points and spaces between them; found {line[:80]!r}"
        )
    if (largest := max(map(abs, values))) > _LARGEST_SHARE:
        raise UserError(f"{where}: {largest:g} is not from 0 to 1; the line is probably in pixels")
    if len(values) > 4:
        if largest == 2:
            raise UserError(f"{where}: these look like keypoints, which need kpt_shape in a yaml")
        xs, ys = values[::2], values[1::2]
        return class_number, (min(xs), min(ys), max(xs), max(ys))
    x, y, width, height = values
    return class_number, (x - width / 2, y - height / 2, x + width / 2, y + height / 2)


def _bases(file: Path) -> list[Path]:
    """Darknet's paths start where the program ran, which is often a folder or two further up."""
    return list(file.parents)[:3]


def yaml_names(builder: Builder, file: Path) -> Sequence[str] | None:
    names = load_yaml(file).get("names")
    if isinstance(names, str):
        found = builder.finder.find(names, _bases(file))
        return read_names(found) if found and found.is_file() else [names] if names else None
    if isinstance(names, dict):
        if not all(key.isdecimal() and int(key) < MAX_CLASSES for key in names):
            raise UserError(f"{file}: the keys of names must be class numbers")
        by_number = {int(key): name for key, name in names.items()}
        names = [by_number.get(n, str(n)) for n in range(max(by_number, default=-1) + 1)]
    if isinstance(names, list) and not all(isinstance(name, str) for name in names):
        raise UserError(f"{file}: names must be a list of names, or a map from numbers to names")
    return [name.strip() for name in names] if isinstance(names, list) else None


def _read_splits(
    builder: Builder,
    file: Path,
    references: Mapping[str, Sequence[str]],
    bases: Sequence[Path],
    keypoints: bool = False,
) -> None:
    splits: dict[str, Files] = {}
    absent = []
    for split, entries in references.items():
        for entry in entries:
            splits.setdefault(split, [])
            if (place := _find_split(builder, entry, bases)) is None:
                absent.append(f"{file}: cannot find its {split}, {entry}")
            else:
                splits[split] += _files_in(builder, place, [*bases, *_bases(file)])
    files = dict(pair for pairs in splits.values() for pair in pairs)
    if not files:
        raise UserError([*absent, *builder.errors, f"{file}: it leads to no image"][0])
    if not any(files.values()):
        raise UserError(
            f"{file}: found {len(files)} images and no labels. Expected a .txt beside "
            f"{next(iter(files))}, or at that path with labels/ in place of images/."
        )
    builder.problems += [f"{remark}; it is left out" for remark in absent]
    tested = {image for image, _ in splits.get("test", [])}
    withheld = set() if any(files[image] for image in tested) else tested
    if bare := [image for image, labels in files.items() if not labels and image not in withheld]:
        builder.problems.append(
            f"{bare[0]}: the first of {len(bare)} images with no label file: background"
        )

    used = set(files.values())
    folders = dict.fromkeys(labels.parent for labels in files.values() if labels)
    texts = (path for folder in folders for path in find_files(folder, {".txt"}, recursive=False))
    if strays := [path for path in texts if path not in used and not is_list(path.name)]:
        builder.problems.append(
            f"{strays[0]}: the first of {len(strays)} label files with no listed image, not used"
        )

    common, rows = os.path.commonpath([str(image.parent) for image in files]), {}
    for image, labels in files.items():
        name = str(image)[len(common) :].lstrip("/")
        with builder.noting_errors():
            rows[image] = add_image(
                builder, name.rpartition(".")[0], name, image, labels, keypoints
            )
    for split, pairs in splits.items():
        builder.splits[split] = [rows[image] for image, _ in pairs if image in rows]


def _files_in(builder: Builder, place: Path, bases: Sequence[Path]) -> Files:
    """The images of a folder or of a list."""
    if place.is_dir():
        return [(image, _labels_of(builder, image)) for image in find_files(place, SUFFIXES)]
    bases = [place.parent, *bases]
    # CVAT leaves the images out unless it is asked, and lists them beside their labels.
    nearby = [builder.finder.find(name, [base]) for base in bases[:3] for name in IMAGE_FOLDERS]
    elsewhere = [folder for folder in nearby if folder]
    files: Files = []
    for number, line in enumerate(read_lines(place), start=1):
        if not line:
            continue
        written = PureWindowsPath(line.strip('"'))
        if image := builder.finder.find(written.as_posix(), bases):
            files.append((image, _labels_of(builder, image)))
        elif image := builder.finder.find(written.name, elsewhere):
            labels = builder.finder.find(written.with_suffix(".txt").as_posix(), bases)
            files.append((image, labels or _labels_of(builder, image)))
        else:
            builder.errors.append(f"{place}, line {number}: there is no image {line[:200]!r}")
    return files


def _labels_of(builder: Builder, image: Path) -> Path | None:
    """Under `labels/` in place of the last `images/`, or else beside the image."""
    parts, name = image.parts, f"{image.stem}.txt"
    places = [image.parent]
    for depth in range(len(parts) - 2, 0, -1):
        if parts[depth].lower() in IMAGE_FOLDERS:
            folder = builder.finder.follow(Path(*parts[:depth]), ["labels", *parts[depth + 1 : -1]])
            places = [folder, *places] if folder else places
            break
    return builder.finder.find(name, places)
