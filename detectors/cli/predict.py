"""`launch.py predict`"""

import os
import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from detectors import drawing
from detectors.cli.model import open_model
from detectors.console import progress_bar, say
from detectors.data.class_names import chosen_classes
from detectors.data.images import SUFFIXES, ImageFile
from detectors.data.paths import find_files
from detectors.engine.results import detections_file
from detectors.errors import UserError


def run(arguments: Namespace) -> int:
    out: Path = arguments.out
    paths = _find_images(arguments.sources, out)
    # Names run from the folder that all inputs share, so equal file names do not collide.
    common = os.path.commonpath([path.parent for path in paths])
    names = [path.relative_to(common).as_posix() for path in paths]
    pictures = _picture_paths(names, paths, out)
    model = open_model(arguments)

    category_ids = range(1, len(model.classes) + 1)
    kept = chosen_classes(arguments.classes or model.classes, model.classes, str(arguments.model))
    objects = failures = 0
    with detections_file(out / "detections.json", category_ids) as add, progress_bar() as bar:
        results = zip(paths, names, pictures, model.stream(paths, arguments.score), strict=True)
        for path, name, picture, found in bar.track(results, len(paths), description="predicting"):
            if isinstance(found, UserError):
                print(f"Error: {found}", file=sys.stderr)
                failures += 1
                continue
            found = found.select(np.isin(found.names, kept))
            add(picture.relative_to(out).with_suffix("").as_posix(), name, found)
            picture.parent.mkdir(parents=True, exist_ok=True)
            drawing.draw(ImageFile.probe(path).read(), found).save(picture, quality=90)
            objects += len(found.scores)
            if len(found.scores) == model.max_detections:
                say(f"Warning: {path} filled its {len(found.scores)} boxes: see --max-detections")
    say(
        f"Found {objects} objects in {len(paths) - failures} images. "
        f"detections.json and the pictures are in {out}"
    )
    return 2 if failures else 0


def _find_images(sources: Sequence[Path], out: Path) -> list[Path]:
    paths = []
    for source in sources:
        if not source.exists():
            raise UserError(f"{source}: no such file or folder")
        found = find_files(source, SUFFIXES) if source.is_dir() else [source]
        if source.resolve() in out.resolve().parents and (out / "detections.json").exists():
            # The pictures of an earlier call are not inputs.
            found = [path for path in found if out.resolve() not in path.resolve().parents]
        if not found:
            raise UserError(f"{source} holds no image ({', '.join(sorted(SUFFIXES))})")
        paths += [Path(os.path.abspath(path)) for path in found]
    return list(dict.fromkeys(paths))


def _picture_paths(names: Sequence[str], inputs: Sequence[Path], out: Path) -> list[Path]:
    """One JPEG for each input, none of them in a folder that inputs come from."""
    pictures: dict[str, Path] = {}
    for name in names:
        picture = (out / name).with_suffix(".jpg")
        while str(picture).lower() in pictures:  # a.png beside a.jpg
            picture = picture.with_stem(picture.stem + "_")
        pictures[str(picture).lower()] = picture
    input_folders = {path.resolve().parent for path in inputs} | {
        path.parent.resolve() for path in inputs
    }
    for picture in pictures.values():
        if picture.resolve().parent in input_folders:
            raise UserError(
                f"{picture.parent} holds input images, which could be overwritten. "
                "Choose another --out."
            )
    return list(pictures.values())
