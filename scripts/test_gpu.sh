#!/usr/bin/env bash
# Runs the GPU tests and then the benchmark, beside an image's own torch and with no network.
#
#   scripts/test_gpu.sh [the benchmark's flags]
#
# What the image lacks comes from the wheels in $WHEELS (by default .whl), and nothing is installed
# into the image. docs/machines.md says how to gather them.
set -euo pipefail
cd "$(dirname "$0")/.."
python=${PYTHON:-python3}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
site=$scratch/site-packages
mkdir "$site"

shopt -s nullglob
wheels=("${WHEELS:-.whl}"/*.whl)
if ((${#wheels[@]})); then
  "$python" -m pip install --quiet --no-index --no-deps --no-compile --target "$site" "${wheels[@]}"
fi
# A run records etude's version, and building the package would need a network.
version=$(sed -n 's/^version = "\(.*\)"/\1/p' pyproject.toml)
mkdir "$site/etude-$version.dist-info"
printf 'Metadata-Version: 2.1\nName: etude\nVersion: %s\n' "$version" >"$site/etude-$version.dist-info/METADATA"
export PYTHONPATH="$PWD/src:$site" HF_HUB_OFFLINE=1

"$python" -m etude doctor
status=0
"$python" -m pytest -m gpu tests/engine tests/training tests/api tests/lab || status=$?
"$python" benchmarks/gpu.py "$@" || status=$?
exit "$status"
