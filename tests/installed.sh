#!/usr/bin/env bash
# Builds the wheel, installs it in a new environment, and trains, exports and predicts with it.
set -euo pipefail
source=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

"${1:-python3}" -m venv "$scratch/venv"
cd "$scratch"
mkdir source
cp -r "$source"/{detectors,experiments,pyproject.toml,README.md,LICENSE} source
venv/bin/pip wheel --quiet --no-deps ./source
rm -r source
venv/bin/pip install --quiet "$(echo ./*.whl)[onnx]"
export PATH="$scratch/venv/bin:$PATH" DETECTORS_CACHE="$scratch/cache"
unset PYTHONPATH

diff <(cd "$source" && find detectors -name '*.py' -o -name '*.jinja' | sort) \
  <(cd venv/lib/*/site-packages &&
    find detectors -name experiments -prune -o \( -name '*.py' -o -name '*.jinja' \) -print | sort)
python -c 'import sys, jax; print("Python", sys.version.split()[0], "with JAX", jax.__version__)'
detectors table | grep -c yolov2_priors
detectors --config quickstart --workdir run --config.train.steps=20 --config.train.evaluations=1
for file in model.safetensors model.onnx; do
  detectors export --model run --out $file
  detectors predict --model $file run/shapes/images/val0000.jpg --score 0.006 --out "by-$file"
  grep -q category_name "by-$file/detections.json"
done
