"""Files fetched into the user's cache, and archives unpacked there."""

import os
import shutil
import tarfile
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath
from typing import IO, NamedTuple

import filelock
import platformdirs
from rich.progress import Progress

from detectors.console import progress_bar, say
from detectors.errors import UserError

_TIMEOUT_SECONDS = (5, 60)  # to connect, and between bytes


class Remote(NamedTuple):
    url: str
    sha256: str | None = None
    length: int | None = None  # where no checksum is known

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


def cache_folder() -> Path:
    chosen = os.environ.get("DETECTORS_CACHE")
    return Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("jax-detectors")


@contextmanager
def exclusively(name: str) -> Iterator[None]:
    """The workers of a sweep, or the hosts of a run, wait while one of them fetches."""
    cache_folder().mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(cache_folder() / f".{name}.lock"):
        yield


def fetch(remotes: Sequence[Remote], advice: str) -> list[Path]:
    """A file gets its name only once it is whole. `DETECTORS_MIRROR` stands in for its host."""
    import pooch  # slow to import, and seldom needed

    pooch.get_logger().setLevel("ERROR")
    folder, mirror = cache_folder() / "downloads", os.environ.get("DETECTORS_MIRROR")
    for remote in remotes:
        url, path = (
            f"{mirror.rstrip('/')}/{remote.name}" if mirror else remote.url,
            folder / remote.name,
        )
        if not path.exists():
            say(f"Fetching {url}")
        elif remote.sha256 not in (None, pooch.file_hash(path)):
            raise UserError(
                f"{path} has a wrong checksum, so it is damaged or another file: delete it"
            )
        try:
            with progress_bar() as bar:
                meter = _Meter(bar, remote.name)
                client = pooch.HTTPDownloader(meter, 2**20, timeout=_TIMEOUT_SECONDS)
                if not path.exists():
                    pooch.retrieve(url, remote.sha256, remote.name, folder, downloader=client)
        except ValueError as error:
            raise UserError(f"{url} arrived with a wrong checksum, and was not kept") from error
        except OSError as error:
            missing = [r.url for r in remotes if r == remote or not (folder / r.name).exists()]
            status = getattr(getattr(error, "response", None), "status_code", None)
            raise UserError(
                f"{url} could not be fetched ({status or error.strerror or type(error).__name__}). "
                f"Put these in {folder} and run the command again:\n  "
                + "\n  ".join(missing)
                + f"\n{advice}"
            ) from error
        if remote.length not in (None, length := path.stat().st_size):
            raise UserError(f"{path} has {length} bytes and should have {remote.length}: delete it")
    return [folder / remote.name for remote in remotes]


def unpack(archive: Path, folder: Path) -> None:
    """Plain files alone: with no links, none can lead out of `folder`."""
    say(f"Unpacking {archive.name}")
    try:
        for name, content in _members(archive):
            written = PureWindowsPath(name)
            if written.anchor or ".." in written.parts:
                raise UserError(f"{archive}: its member {name!r} lies outside its folder")
            path = folder.joinpath(*written.parts)
            path.parent.mkdir(parents=True, exist_ok=True)
            with content, path.open("wb") as file:
                shutil.copyfileobj(content, file)
    except (tarfile.TarError, zipfile.BadZipFile) as error:
        raise UserError(f"{archive} is damaged ({error}): delete it") from error


def _members(archive: Path) -> Iterator[tuple[str, IO[bytes]]]:
    if archive.suffix == ".zip":
        with zipfile.ZipFile(archive) as zipped:
            yield from ((m.filename, zipped.open(m)) for m in zipped.infolist() if not m.is_dir())
    else:
        with tarfile.open(archive) as tar:
            yield from ((m.name, file) for m in tar if m.isfile() and (file := tar.extractfile(m)))


class _Meter:
    """The progress bar that pooch expects, in megabytes."""

    def __init__(self, bar: Progress, name: str) -> None:
        self._bar, self._task = bar, bar.add_task(f"MB of {name}")
        self._done = self.total = 0

    def update(self, count: int) -> None:
        self._done += count
        self._bar.update(self._task, completed=self._done // 10**6, total=self.total // 10**6)

    def reset(self) -> None:
        self._done = 0

    def close(self) -> None:
        self._bar.remove_task(self._task)
