"""The way in for any dataset."""

from pathlib import Path

from detectors.data.coco import find_coco_files, read_coco
from detectors.data.records import Dataset
from detectors.data.voc import has_xml, read_voc
from detectors.errors import UserError


def read_dataset(path: Path, need_images: bool = True) -> Dataset:
    """Without `need_images`, a format that states image sizes does without the files."""
    if not path.exists():
        raise UserError(f"{path}: no such file or folder")
    if path.is_file():
        if path.suffix.lower() != ".json":
            raise UserError(f"{path}: expected a folder or a COCO .json file")
        return read_coco(path, [path], need_images)
    if not has_xml(path) and (files := find_coco_files(path)):
        return read_coco(path, files, need_images)
    return read_voc(path)
