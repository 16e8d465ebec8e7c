#!/usr/bin/env bash
# Builds the Python package's wheel, and tests it in a clean environment: first with NumPy alone, then with PyTorch.
set -euo pipefail
package=$(cd "$(dirname "$0")/../integrations/python" && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export CARGO_TARGET_DIR=$package/../../target PYTHONDONTWRITEBYTECODE=1
cd "$scratch"

cargo fmt --manifest-path "$package/Cargo.toml" --check
cargo clippy --quiet --locked --manifest-path "$package/Cargo.toml" -- -D warnings
# These optimisations take most of the build's time, and no test here measures speed.
PATH=$TOOLS/py/bin:$PATH maturin build --quiet --locked --release --manifest-path "$package/Cargo.toml" --features llvm --out . \
  --config 'profile.release.lto="off"' --config profile.release.package.quantloom-codecs.opt-level=0

python3 -m venv plain
plain/bin/pip install --quiet ./*.whl pytest
# The wheel has its own copy, so the system's is not needed.
ldd plain/lib/*/site-packages/quantloom/_native*.so | grep "libLLVM.*$scratch/plain/"
plain/bin/pytest -q --tb=short -p no:cacheprovider "$package/tests/test_numpy.py"

"$TOOLS/torch/bin/python" -m venv --system-site-packages torch
torch/bin/pip install --quiet ./*.whl
torch/bin/python -m mypy --strict --python-version 3.12 "$package/python/quantloom"
torch/bin/python -m pytest -q --tb=short -rs -p no:cacheprovider "$package/tests/test_torch.py"
# A device that cannot read the host's memory.
QUANTLOOM_DEVICE=cpu torch/bin/python -m pytest -q --tb=short -p no:cacheprovider "$package/tests" -k "bits_of_arrays or parts_of_a_layer"
