"""NumPy arrays, with no PyTorch."""

import functools
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import quantloom
from conftest import CONFORMANCE, cases

FLAGS = {"--ids", "--input", "--dtype", "--order", "--experts", "--up", "--limit"}
load = functools.cache(quantloom.load)


def expressible(case):
    """Whether the package has a call with the case's types. Its result is in the type of its input."""
    flags = dict(zip(case["args"][3::2], case["args"][4::2], strict=False))
    if "expected" not in case or not FLAGS.issuperset(flags) or flags.get("--dtype") == "bf16":
        return False
    return flags["--ids"].endswith(".npy") if case["args"][0] == "gather" else flags.get("--dtype", "f32") == "f32"


@pytest.mark.parametrize("case", list(filter(expressible, cases("cases"))), ids=lambda case: case["name"])
def test_results_have_ggmls_bits(case):
    folder, (command, file, name, *rest) = CONFORMANCE / "cases", case["args"]
    model, flags = load(folder / file), dict(zip(rest[::2], rest[1::2], strict=True))
    array = lambda flag: np.load(folder / flags[flag]) if flag in flags else None  # noqa: E731
    if command == "gather":
        got = quantloom.embedding(array("--ids"), model[name], {"f16": np.float16}.get(flags.get("--dtype")))
    else:
        # Widening is exact, so the activations are quantised to the same bytes.
        x, options = (
            array("--input").astype(np.float32),
            {"experts": array("--experts"), "order": flags.get("--order", "serial")},
        )
        if "--up" in flags:
            got = quantloom.gated_linear(x, model[name], model[flags["--up"]], limit=float(flags["--limit"]), **options)
        else:
            got = quantloom.linear(x, model[name], **options)
    wanted = np.load(folder / case["expected"])
    assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
    if "rtol" in case:
        # ggml's exp is libm's.
        np.testing.assert_allclose(got, wanted, rtol=case["rtol"], atol=1e-30)
    else:
        assert got.tobytes() == wanted.tobytes()


def test_the_parts_of_a_layer_agree(q8_0):
    (stack, floats), x = q8_0(3, 5, 64), np.random.default_rng(1).normal(size=(4, 128)).astype(np.float32)[:, ::2]
    assert np.array_equal(quantloom.dequantize(stack), floats)
    bias, ids = np.arange(15, dtype=np.float32).reshape(3, 5), np.array([[2, 0]] * 4)
    matrix = pickle.loads(pickle.dumps(quantloom.Weight(stack.data[2], "Q8_0")))
    assert np.array_equal(quantloom.linear(x, stack, bias, experts=ids)[:, 0], quantloom.linear(x, matrix) + bias[2])
    assert np.array_equal(quantloom.linear(x, matrix, method="dequantize"), x @ floats[2].T)
    assert quantloom.linear(x[:0], matrix).shape == (0, 5)
    assert quantloom.embedding(np.array(4), matrix).shape == (64,)
    with ThreadPoolExecutor(4) as pool:
        rows = list(pool.map(lambda row: quantloom.linear(row, matrix), x))
    assert np.array_equal(rows, quantloom.linear(x, matrix))


def test_a_mistake_is_named(q8_0, tmp_path):
    (matrix, _), (stack, _), x = q8_0(4, 64), q8_0(2, 4, 64), np.ones((3, 64), np.float32)
    (tmp_path / "text.gguf").write_text("not a model, though long enough for a header")
    mistakes = [
        (TypeError, "x is float64", lambda: quantloom.linear(x.astype(float), matrix)),
        (TypeError, "x is >f4", lambda: quantloom.linear(x.astype(">f4"), matrix)),
        (TypeError, "is list", lambda: quantloom.embedding([1], matrix)),
        (TypeError, "must be a quantloom.Weight", lambda: quantloom.linear(x, x)),
        (TypeError, "must be uint8", lambda: quantloom.Weight(x, "Q8_0")),
        (ValueError, "rows have 64", lambda: quantloom.linear(x[:, :32], matrix)),
        (ValueError, "a bias has the shape", lambda: quantloom.linear(x, matrix, x[0])),
        (ValueError, "stack", lambda: quantloom.linear(x, stack)),
        (ValueError, "each token", lambda: quantloom.linear(x, stack, experts=np.zeros((2, 1), int))),
        (ValueError, "glu is", lambda: quantloom.gated_linear(x, matrix, matrix, glu="relu")),
        (ValueError, "limit", lambda: quantloom.gated_linear(x, matrix, matrix, limit=-1)),
        (ValueError, "the nearest is Q4_K", lambda: quantloom.Weight(matrix.data, "Q4K")),
        (ValueError, "not whole blocks", lambda: quantloom.Weight(matrix.data, "Q4_0")),
        (
            ValueError,
            "not multiplied",
            lambda: quantloom.linear(np.ones(256, "f"), quantloom.Weight(np.zeros((1, 292), "B"), "Q8_K")),
        ),
        (ValueError, "GGUF", lambda: quantloom.load(tmp_path / "text.gguf")),
        (FileNotFoundError, "absent", lambda: quantloom.load(tmp_path / "absent.gguf")),
        (IndexError, "the id 4", lambda: quantloom.embedding(np.array([0, 4]), matrix)),
        (IndexError, "2 experts", lambda: quantloom.linear(x, stack, experts=np.full((3, 1), 1 << 32))),
    ]
    for kind, words, call in mistakes:
        with pytest.raises(kind, match=words):
            call()
