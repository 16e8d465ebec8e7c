import json
import os
from pathlib import Path

import numpy as np
import pytest
import quantloom

ROOT = Path(__file__).resolve().parents[3]
# Stored cases with ggml's results. They are not part of the repository.
CONFORMANCE = Path(os.environ.get("QUANTLOOM_CONFORMANCE", ROOT.parent / "shared/conformance"))


def cases(folder):
    path = CONFORMANCE / folder / "cases.json"
    return json.loads(path.read_text()) if path.exists() else []


def pytest_terminal_summary(terminalreporter):
    terminalreporter.line(f"NumPy arrays ran on {quantloom.host_device()}")
    if not cases("cases"):
        terminalreporter.line(f"NOT RUN: the cases with ggml's bits, since there is no {CONFORMANCE}")


@pytest.fixture
def q8_0():
    """Makes a weight of random Q8_0 blocks, and the floats that they stand for."""
    random = np.random.default_rng(0)

    def make(*shape):
        quants = random.integers(-127, 128, (*shape[:-1], shape[-1] // 32, 32), np.int8)
        scales = random.uniform(0.001, 0.002, (*quants.shape[:-1], 1)).astype(np.float16)
        blocks = np.concatenate([scales.view(np.uint8), quants.view(np.uint8)], -1)
        return quantloom.Weight(blocks, "q8_0", shape), (quants * scales.astype(np.float32)).reshape(shape)

    return make
