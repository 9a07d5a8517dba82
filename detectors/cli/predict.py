"""`launch.py predict`. Reading, the network and writing each run a little ahead of the next."""

import sys
from argparse import Namespace
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np

from detectors import drawing
from detectors.ahead import mapped_ahead
from detectors.cli.inputs import Input, find_inputs
from detectors.cli.model import open_model
from detectors.console import progress_bar, say
from detectors.data import label_files
from detectors.data.class_names import chosen_classes
from detectors.data.images import ImageFile, Pixels, default_workers, write_jpeg
from detectors.data.video import VideoFile, video_writer
from detectors.engine.predictor import Predictor
from detectors.engine.results import detections_file
from detectors.errors import UserError
from detectors.files import write_text
from detectors.structures import Prediction


class _Picture(NamedTuple):
    source: Input
    pixels: Pixels
    frame: int | None = None
    rate: float = 0


def run(arguments: Namespace) -> int:
    out: Path = arguments.out
    inputs = find_inputs(arguments.sources, out)
    if arguments.labels and any((out / "labels").glob("*")) and not arguments.overwrite:
        raise UserError(
            f"{out / 'labels'} holds labels, which may have been corrected. "
            "Choose another --out, or give --overwrite."
        )
    if arguments.labels == "yolo" and any(entry.stem.lower() == "classes" for entry in inputs):
        raise UserError("YOLO's list of classes is classes.txt, so no input may be called classes")
    model = open_model(arguments)
    kept = chosen_classes(arguments.classes or model.classes, model.classes, str(arguments.model))
    if arguments.labels == "yolo":
        write_text(out / "labels" / "classes.txt", "".join(f"{name}\n" for name in model.classes))

    failures: list[Path] = []
    objects = count = 0
    ids = range(1, len(model.classes) + 1)
    with detections_file(out / "detections.json", ids) as add, progress_bar() as bar:
        task = bar.add_task("predicting", total=sum(map(_length, inputs)))
        results = _detected(model, _pictures(inputs, failures), arguments, kept)
        finished = mapped_ahead(partial(_finish, arguments), results, default_workers())
        for source, pictures in groupby(finished, key=lambda result: result[0].source):
            with ExitStack() as video:
                for picture, found in pictures:
                    if picture.frame is None:
                        add(source.stem, source.name, found)
                    else:
                        add(_stem(picture), source.name, found, frame=picture.frame)
                    if picture.frame == 0 and arguments.pictures:
                        path, (height, width, _) = out / f"{source.stem}.mp4", picture.pixels.shape
                        write = video.enter_context(video_writer(path, picture.rate, width, height))
                    if picture.frame is not None and arguments.pictures:
                        write(picture.pixels)
                    objects, count = objects + len(found.scores), count + 1
                    bar.advance(task)
    say(f"Found {objects} objects in {count} images. The results are in {out}")
    if failures:
        say(f"{len(failures)} of {len(inputs)} files could not be read")
    return 2 if failures else 0


def _length(source: Input) -> int:
    try:
        return VideoFile.probe(source.path).length if source.is_video else 1
    except UserError:
        return 0


def _pictures(inputs: Sequence[Input], failures: list[Path]) -> Iterator[_Picture]:
    """A file that cannot be read is named at once, and noted in `failures`."""

    def read(source: Input) -> Pixels | VideoFile | UserError:
        try:
            return (
                VideoFile.probe(source.path)
                if source.is_video
                else ImageFile.probe(source.path).read()
            )
        except UserError as error:
            return error

    for source, content in zip(inputs, mapped_ahead(read, inputs, default_workers()), strict=True):
        try:
            if isinstance(content, UserError):
                raise content
            if isinstance(content, VideoFile):
                for frame, pixels in enumerate(content.frames()):
                    yield _Picture(source, pixels, frame, content.rate)
            else:
                yield _Picture(source, content)
        except UserError as error:
            print(f"Error: {error}", file=sys.stderr)
            failures.append(source.path)


def _detected(
    model: Predictor, pictures: Iterable[_Picture], arguments: Namespace, kept: Sequence[str]
) -> Iterator[tuple[_Picture, Prediction]]:
    waiting: deque[_Picture] = deque()  # `tee` would hold on to dozens of pictures at a time

    def fed() -> Iterator[Pixels]:
        for picture in pictures:
            waiting.append(picture)
            yield picture.pixels

    warned = None
    for found in model.stream(fed(), arguments.score, arguments.tile):
        picture = waiting.popleft()
        if len(found.scores) == model.max_detections and picture.source != warned:
            warned = picture.source
            say(
                f"Warning: {warned.path} filled its {len(found.scores)} boxes: see --max-detections"
            )
        yield picture, found.select(np.isin(found.names, kept)) if arguments.classes else found


def _finish(
    arguments: Namespace, result: tuple[_Picture, Prediction]
) -> tuple[_Picture, Prediction]:
    """Draws, and writes all that need not be written in order."""
    (picture, found), out = result, arguments.out
    if arguments.labels:
        path = out / "labels" / f"{_stem(picture)}{label_files.SUFFIXES[arguments.labels]}"
        image = picture.source.path
        if picture.frame is not None:  # a labelling tool needs the frame as a file
            write_jpeg(image := path.with_suffix(".jpg"), picture.pixels)
        size = picture.pixels.shape[1::-1]
        write_text(path, label_files.label_text(arguments.labels, found, image, *size))
    if arguments.pictures:
        picture = picture._replace(pixels=np.asarray(drawing.draw(picture.pixels, found)))
        if picture.frame is None:
            write_jpeg(out / f"{picture.source.stem}.jpg", picture.pixels)
    return picture, found


def _stem(picture: _Picture) -> str:
    return picture.source.stem + ("" if picture.frame is None else f"/{picture.frame:06}")
