PYTHON ?= python3
SUDO := $(shell test "$$(id -u)" = 0 || echo sudo)
BIN := .venv/bin

.PHONY: quickstart test parity wheel lint benchmark pins

quickstart: .venv/installed
	$(BIN)/python launch.py --config experiments/quickstart.py

test: .venv/installed-dev
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile

# Beside the original C program, from Debian's package, OpenCV 4's reader, and torchvision.
parity: .venv/installed-dev .venv-opencv4/installed .venv-peers/installed
	test -f "$${DARKNET_LIBRARY:-/usr/lib/darknet}/libdarknet.so" || \
		($(SUDO) apt-get update -qq && $(SUDO) apt-get install -y -qq darknet gcc libc6-dev)
	JAX_PLATFORMS=cpu $(BIN)/python -m pytest tests/parity

# The wheel as users get it: with the newest libraries, and used away from this folder.
wheel:
	tests/installed.sh $(PYTHON)

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/installed-dev .venv-peers/installed
	.venv-peers/bin/pip install --quiet -r benchmarks/requirements-inference.txt
	$(BIN)/python -m benchmarks --peer-python .venv-peers/bin/python

# After a change to the dependencies in pyproject.toml. Needs uv, which keeps the pins that still fit.
# ml-dtypes stays below 0.7.0, which takes half a second to import.
PIN := uv pip compile pyproject.toml --quiet --universal --python-version 3.11 --no-annotate --no-header
pins:
	$(PIN) --output-file requirements.txt
	$(PIN) --extra dev --extra onnx --constraints requirements.txt --output-file requirements-dev.txt

.venv/installed: requirements.txt
	$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "Python 3.11 or later is needed: make PYTHON=python3.12")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	@# Its files clash with the contrib build's.
	$(BIN)/pip uninstall --quiet --quiet --yes opencv-python-headless
	$(BIN)/pip install --quiet -r $<
	touch $@

.venv/installed-dev: requirements-dev.txt .venv/installed
	$(BIN)/pip install --quiet -r $<
	touch $@

# Peers live apart: their libraries clash with ours.
.venv-peers/installed: benchmarks/requirements.txt
.venv-opencv4/installed: tests/parity/requirements.txt
.venv-peers/installed .venv-opencv4/installed:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet -r $<
	touch $@
