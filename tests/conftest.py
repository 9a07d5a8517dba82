import os
import socket
from pathlib import Path

import jax
import pytest

from detectors import train
from detectors.cli import main as cli
from detectors.data.shapes import write_shapes
from tests.helpers import small_config

# A GPU would otherwise round float32 products, and leave no memory for the tests' subprocesses.
os.environ["JAX_DEFAULT_MATMUL_PRECISION"] = "highest"
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
jax.config.update("jax_default_matmul_precision", "highest")


@pytest.fixture(scope="session", autouse=True)
def _compilation_cache(tmp_path_factory):
    """Shared with subprocesses and the other workers, and apart from the user's own."""
    base = tmp_path_factory.getbasetemp()
    folder = str((base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "compiled")
    os.environ["JAX_COMPILATION_CACHE_DIR"] = folder
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.05"
    jax.config.update("jax_compilation_cache_dir", folder)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)


@pytest.fixture(scope="session", autouse=True)
def _no_downloads(tmp_path_factory):
    """Downloads go to a port of our own at which nothing listens."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        os.environ["DETECTORS_MIRROR"] = f"http://127.0.0.1:{closed.getsockname()[1]}"
        os.environ["DETECTORS_CACHE"] = str(tmp_path_factory.mktemp("cache"))
        os.environ["no_proxy"] = "127.0.0.1"
        yield


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("DETECTORS_TEST_DATA")
    if not folder:
        pytest.skip("DETECTORS_TEST_DATA is not set")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    return write_shapes(tmp_path_factory.mktemp("data") / "shapes", seed=0, train=12, val=5)


@pytest.fixture(scope="session")
def finished_run(shapes, tmp_path_factory):
    """The work folder of `small_config`. Tests that change it take a copy."""
    workdir = tmp_path_factory.mktemp("run")
    train(small_config(shapes), workdir)
    return workdir


@pytest.fixture
def run(capsys, monkeypatch, tmp_path):
    """The command line in this process: the exit status, and all that it printed."""
    monkeypatch.setattr(cli, "_set_up_process", lambda: None)
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        return cli.main(list(map(str, arguments))), "".join(capsys.readouterr())

    return call
