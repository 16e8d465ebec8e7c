# shellcheck shell=bash
# What .ci/python.sh tests the package with. PyPI's PyTorch would bring 3 GB of CUDA.

conda_install torch python=3.12 pip 'pytorch=*=cpu_generic*' 'transformers>=4.56' gguf pytest mypy
"$TOOLS/py/bin/pip" install --quiet 'maturin[patchelf]'
