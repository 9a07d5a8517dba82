"""The original C program, through `shim.c`. The paths are those of Debian's `darknet` package."""

import ctypes
import os
import subprocess
from ctypes import POINTER, c_char_p, c_float, c_int, c_size_t, c_void_p
from pathlib import Path

import numpy as np
import pytest

LIBRARY = Path(os.environ.get("DARKNET_LIBRARY", "/usr/lib/darknet"))
CFGS = Path(os.environ.get("DARKNET_CFGS", "/usr/share/darknet/cfg"))

_FLOATS = np.ctypeslib.ndpointer(np.float32, flags="C")
_SIGNATURES = {
    "load_network": (c_void_p, c_char_p, c_char_p, c_int),
    "free_network": (None, c_void_p),
    "network_predict": (c_void_p, c_void_p, _FLOATS),
    "count_layers": (c_int, c_void_p),
    "count_outputs": (c_int, c_void_p, c_int),
    "count_truths": (c_int, c_void_p),
    "output_of": (POINTER(c_float), c_void_p, c_int),
    "delta_of": (POINTER(c_float), c_void_p, c_int),
    "is_head": (c_int, c_void_p, c_int),
    "forward_in_training": (None, c_void_p, _FLOATS, _FLOATS, c_size_t),
    "detect": (c_int, c_void_p, c_float, c_float, _FLOATS, c_int),
}


def planar(x):
    return np.ascontiguousarray(np.moveaxis(x, -1, -3), np.float32)


class Network:
    def __init__(self, c, cfg, weights):
        self.c, self.net = c, c.load_network(bytes(cfg), weights and bytes(weights), 0)
        self.heads = [i for i in range(c.count_layers(self.net)) if c.is_head(self.net, i)]

    def _array(self, getter, layer):
        return np.ctypeslib.as_array(
            getter(self.net, layer), (self.c.count_outputs(self.net, layer),)
        ).copy()

    def raw_heads(self, image):
        """What goes into each output layer, channels first and flat."""
        self.c.network_predict(self.net, planar(image / np.float32(255)))
        return [self._array(self.c.output_of, head - 1) for head in self.heads]

    def detections(self, image, threshold, nms):
        self.raw_heads(image)
        rows = np.zeros((10_000, 6), np.float32)
        return rows[: self.c.detect(self.net, threshold, nms, rows, len(rows))]

    def delta(self, inputs, truth, seen):
        padded = np.zeros(self.c.count_truths(self.net), np.float32)
        padded[: truth.size] = truth.ravel()
        self.c.forward_in_training(self.net, planar(inputs), padded, seen)
        return self._array(self.c.delta_of, self.heads[-1])


@pytest.fixture(scope="session")
def shim(tmp_path_factory):
    path = tmp_path_factory.mktemp("shim") / "shim.so"
    source = Path(__file__).with_name("shim.c")
    flags = f"-I{LIBRARY}/include", f"-L{LIBRARY}", f"-Wl,-rpath,{LIBRARY}", "-ldarknet"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", path, source, *flags], check=True)
    c = ctypes.CDLL(path)
    for name, (result, *arguments) in _SIGNATURES.items():
        getattr(c, name).restype, getattr(c, name).argtypes = result, arguments
    return c


@pytest.fixture
def original(shim, tmp_path):
    """Opens cfg text, and perhaps weights, in Darknet."""
    networks = []

    def open_network(text, weights=None):
        (tmp_path / "original.cfg").write_text(text)
        networks.append(Network(shim, tmp_path / "original.cfg", weights))
        return networks[-1]

    yield open_network
    for network in networks:
        shim.free_network(network.net)
    for path in tmp_path.glob("*.weights"):
        path.unlink()  # up to a gigabyte each


@pytest.fixture
def assert_equal(request):
    """max|a - b| / max|b| is within the tolerance. The summary lists the largest of each test."""

    def check(actual, expected, tolerance):
        difference = float(
            np.abs(np.ravel(actual) - np.ravel(expected)).max() / np.abs(expected).max()
        )
        request.node.user_properties.append(("difference", difference))
        assert difference <= tolerance

    return check


def pytest_terminal_summary(terminalreporter):
    for report in terminalreporter.stats.get("passed", []):
        if differences := [value for key, value in report.user_properties if key == "difference"]:
            terminalreporter.write_line(f"{max(differences):.1e}  {report.nodeid.split('::')[-1]}")
