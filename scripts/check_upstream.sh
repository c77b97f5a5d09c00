#!/usr/bin/env bash
# Export the paper's layers into PyG's source distribution, and run PyG's checks on them there.
# Needs an active environment with torch and torch_geometric. The tools go to a temporary folder.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

version=$(python -c "import importlib.metadata as m; print(m.version('torch_geometric'))")
python -m pip download -q --no-deps --no-binary torch_geometric --dest "$scratch" \
  "torch_geometric==$version"
python -m pip install -q --target "$scratch/tools" \
  'yapf==0.43.*' isort flake8 Flake8-pyproject ruff pytest pytest-cov
mkdir "$scratch/pyg"
tar -xf "$scratch"/*.tar.gz -C "$scratch/pyg" --strip-components 1
cd "$scratch/pyg"
export PYTHONPATH=$PWD:$scratch/tools PATH=$scratch/tools/bin:$PATH

python "$root/scripts/export_to_pyg.py" . >"$scratch/written"
mapfile -t files < <(grep '\.py$' "$scratch/written")
python -m yapf --diff "${files[@]}"
python -m isort --check --diff --filter-files "${files[@]}"
python -m flake8 "${files[@]}"
ruff check --no-cache "${files[@]}"
python -m pytest -q --color=no test/contrib \
  --cov torch_geometric/contrib/nn/conv --cov-report term-missing --cov-fail-under 95
python examples/contrib/magna.py --help >/dev/null
echo "The export passes PyG's checks."
