VERSION := $(strip $(shell cat .python-version))
PYTHON ?= python$(VERSION)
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
PIN := uv pip compile pyproject.toml --quiet --universal --python-version $(VERSION) --no-annotate --no-header
pins:
	$(PIN) --output-file requirements.txt
	$(PIN) --extra dev --extra onnx --constraints requirements.txt --output-file requirements-dev.txt

# One that exists may hold the user's own packages, so it is never cleared.
define ENVIRONMENT
test -x $(@D)/bin/pip || $(PYTHON) -m venv $(@D) || \
	(echo "Python $(VERSION) is needed. If it has another name: make PYTHON=PATH" >&2; false)
@$(@D)/bin/python -c 'import sys; sys.exit(0 if sys.version.startswith("$(VERSION).") else \
	"$(@D) has another Python than $(VERSION). Delete it, and run make again.")'
endef

.venv/installed: requirements.txt .python-version
	$(ENVIRONMENT)
	@# Its files clash with the contrib build's.
	$(BIN)/pip uninstall --quiet --quiet --yes opencv-python-headless
	$(BIN)/pip install --quiet -r $<
	touch $@

.venv/installed-dev: requirements-dev.txt .venv/installed
	$(BIN)/pip install --quiet -r $<
	touch $@

# Peers live apart: their libraries clash with ours.
.venv-peers/installed: benchmarks/requirements.txt .python-version
.venv-opencv4/installed: tests/parity/requirements.txt .python-version
.venv-peers/installed .venv-opencv4/installed:
	$(ENVIRONMENT)
	$(@D)/bin/pip install --quiet -r $<
	touch $@
