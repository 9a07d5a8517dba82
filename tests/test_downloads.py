import hashlib
import http.server
import io
import shutil
import tarfile
import threading
import zipfile

import pytest

from detectors import downloads
from detectors.data import catalog
from detectors.downloads import Remote
from detectors.errors import UserError
from tests.helpers import SMALL


@pytest.fixture
def served(monkeypatch, tmp_path):
    """What a local server answers for each name, and the names that it was asked for."""
    files, asked = {}, []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path[1:])
            content, length = files[self.path[1:]]
            self.send_response(200)
            self.send_header("Content-Length", str(length))
            self.end_headers()
            self.wfile.write(content)

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("DETECTORS_MIRROR", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("DETECTORS_CACHE", str(tmp_path / "cache"))
        yield files, asked
        server.shutdown()


def test_a_dataset_is_fetched_once_and_only_whole(served, run, shapes, tmp_path, monkeypatch):
    files, asked = served
    shutil.make_archive(tmp_path / "a", "tar", shapes.parent, shapes.name)
    content = (tmp_path / "a.tar").read_bytes()
    remote = Remote("https://example.invalid/a.tar", hashlib.sha256(content).hexdigest())
    monkeypatch.setitem(catalog.DATASETS, "voc", catalog.Source((remote,), shapes.name))

    for sent, cause in ((content[:999], "could not be fetched"), (content[::-1], "wrong checksum")):
        files["a.tar"] = sent, len(content)
        status, output = run("check", "--data", "voc")
        assert (status, cause in output) == (2, True)
        assert not list((tmp_path / "cache").glob("*/*"))

    files["a.tar"] = content, len(content)
    status, output = run("--config", SMALL, "--config.data.path=voc", "--config.train.steps=1")
    assert (status, "Training on 12 images" in output) == (0, True)
    assert (run("check", "--data", "voc")[0], len(asked)) == (0, 3)


def test_offline_it_says_what_to_put_where(run):
    status, output = run("--config", "yolov3_voc")
    assert (status, str(downloads.cache_folder() / "downloads") in output) == (2, True)
    assert all(remote.url in output for remote in catalog.DATASETS["voc"].archives)


def test_a_file_put_there_by_hand_is_used(served):
    path = downloads.cache_folder() / "downloads" / "a.bin"
    path.parent.mkdir(parents=True)
    path.write_bytes(b"abc")
    remote = Remote("https://example.invalid/a.bin", hashlib.sha256(b"abc").hexdigest())
    assert (downloads.fetch([remote], ""), served[1]) == ([path], [])


@pytest.mark.parametrize("name", ["../outside", "{}/outside", "a/../../outside", "..\\outside"])
def test_an_archive_cannot_write_outside_its_folder(tmp_path, name):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr(name.format(tmp_path), "x")
    with pytest.raises(UserError, match="outside its folder"):
        downloads.unpack(tmp_path / "a.zip", tmp_path / "out")
    assert not (tmp_path / "outside").exists()


def test_links_in_an_archive_are_not_made(tmp_path):
    link = tarfile.TarInfo("link")
    link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path)
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.addfile(link)
        archive.addfile(tarfile.TarInfo("link/outside"), io.BytesIO())
    downloads.unpack(tmp_path / "a.tar", tmp_path / "out")
    assert not (tmp_path / "outside").exists()


def test_kangaroos_checksum_is_that_of_the_real_files(real_data):
    expected = catalog.DATASETS["kangaroo"].content_sha256
    assert catalog._content_sha256(real_data / "kangaroo") == expected
