"""`launch.py report`"""

from argparse import Namespace
from pathlib import Path

from detectors.console import say
from detectors.errors import UserError
from detectors.studies.report import Subject, write_report


def run(arguments: Namespace) -> int:
    folders: list[Path] = arguments.folders
    out = arguments.out or (folders[0] if len(folders) == 1 else Path("runs"))
    if out.suffix.lower() not in (".html", ".htm"):
        if out.is_file():
            raise UserError(f"--out must be a folder or end in .html, not {out.name}")
        out /= "report.html"
    subjects = [Subject.read(folder, arguments.data) for folder in folders]
    for subject in subjects:
        if subject.remark:
            say(f"Warning: {subject.folder}: {subject.remark}")
    write_report(subjects, out)
    say(f"The report is in {out}")
    return 0
