"""Reading within limits, and writes that a kill or a full disk cannot leave half done."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from detectors.errors import UserError

MAX_TEXT_BYTES = 2**30
MAX_JSON_BYTES = 4 * 2**30


@contextmanager
def replacing(path: Path, keep_suffix: bool = False) -> Iterator[Path]:
    """Gives a path to write a file or a folder to, which then takes the place of `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.partial{path.suffix * keep_suffix}")
    shutil.rmtree(draft, ignore_errors=True)
    yield draft
    if draft.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    draft.replace(path)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8", errors="backslashreplace")


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value, indent=1, ensure_ascii=False) + "\n")


def read_limited(path: Path, limit: int) -> bytes:
    with open(path, "rb", buffering=0) as file:
        if os.fstat(file.fileno()).st_size > limit:
            raise UserError(f"{path}: larger than the limit of {limit >> 20:,} MiB")
        return file.readall()


def read_lines(path: Path) -> list[str]:
    """Without the white space around them."""
    try:
        text = read_limited(path, MAX_TEXT_BYTES).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{path}: not UTF-8 text; save it as UTF-8") from error
    return [line.strip() for line in text.splitlines()]


def read_json[Shape](path: Path, shape: type[Shape], expected: str) -> Shape:
    """Numbers may be written as text."""
    content = read_limited(path, MAX_JSON_BYTES)
    try:
        try:
            return msgspec.json.decode(content, type=shape, strict=False)
        except msgspec.ValidationError:
            raise
        except msgspec.DecodeError:  # Python's slower parser also takes a byte-order mark and NaN
            return msgspec.convert(json.loads(content), shape, strict=False)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path}: not {expected}: {error}") from error
