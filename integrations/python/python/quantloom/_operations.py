"""The public operations, which take NumPy arrays or PyTorch tensors."""

from __future__ import annotations

import sys
from typing import Any, Literal, TypeVar, cast

import numpy as np

from . import _checks, _numpy
from ._weight import Weight, is_tensor

Array = TypeVar("Array")
Order = Literal["serial", "ggml"]


def _torch_for(weight: Weight, *others: Any) -> Any:
    """PyTorch, if that is what all of a call's arguments are from, or None if they are NumPy's."""
    if not isinstance(weight, Weight):
        raise TypeError(f"the weight is {type(weight).__name__}, and must be a quantloom.Weight")
    has_tensors = is_tensor(weight.data)
    for other in others:
        if other is not None and not (is_tensor(other) if has_tensors else isinstance(other, np.ndarray)):
            kind = "a PyTorch tensor" if has_tensors else "a NumPy array: `Weight.to` moves it to PyTorch"
            raise TypeError(f"an argument is {type(other).__name__}, and the weight is in {kind}")
    return sys.modules["torch"] if has_tensors else None


def _gather(weight: Weight, ids: Any, dtype: Any) -> Any:
    if (torch := _torch_for(weight, ids)) is None:
        return _numpy.gather(weight, ids, dtype)
    return sys.modules["quantloom._torch"].gather(
        weight.data, weight.format, ids, torch.float32 if dtype is None else dtype
    )


def _layer(
    x: Any,
    weight: Weight,
    bias: Any,
    up: Weight | None,
    up_bias: Any,
    experts: Any,
    glu: str,
    limit: float | None,
    order: str,
) -> Any:
    if _torch_for(weight, x, bias, up_bias, experts) is None:
        return _numpy.layer(x, weight, bias, up, up_bias, experts, glu, limit, order)
    second = (None, "") if up is None else (up.data, up.format)
    return sys.modules["quantloom._torch"].layer(
        x, weight.data, weight.format, bias, *second, up_bias, experts, glu, limit, order
    )


def dequantize(weight: Weight, dtype: Any = None) -> Any:
    """All of `weight`, decoded to float32 (the default), float16 or bfloat16."""
    return _gather(weight, None, dtype)


def embedding(ids: Array, weight: Weight, dtype: Any = None) -> Array:
    """The rows of `weight` that int32 or int64 `ids` name, decoded as by `dequantize`."""
    return cast(Array, _gather(weight, ids, dtype))


def linear(
    x: Array,
    weight: Weight,
    bias: Array | None = None,
    *,
    experts: Array | None = None,
    order: Order = "serial",
    method: Literal["exact", "dequantize"] = "exact",
) -> Array:
    """`x @ weight.T + bias`, in the type of `x`, with ggml's bits on every device.

    For a stack, `experts` is `[..., slots]` and the result `[..., slots, rows]`. `x` then has a row for each token,
    or for each of its slots. `method="dequantize"` decodes a matrix and multiplies floats. That is meant for thousands
    of tokens, and gives other bits.
    """
    if method == "exact":
        return cast(Array, _layer(x, weight, bias, None, None, experts, "", None, order))
    if method != "dequantize" or experts is not None:
        raise ValueError(f"method is {method!r}, and must be 'exact', or with no experts 'dequantize'")
    given: Any = x
    torch = _torch_for(weight, x, bias)
    _checks.layer(x, weight.shape, None, (bias,), None)
    decoded, added = dequantize(weight, given.dtype), cast(Any, bias)
    if torch is not None:
        return cast(Array, torch.nn.functional.linear(x, decoded, None if bias is None else added.to(given.dtype)))
    return cast(Array, given @ decoded.T if bias is None else given @ decoded.T + added.astype(given.dtype))


def gated_linear(
    x: Array,
    gate: Weight,
    up: Weight,
    gate_bias: Array | None = None,
    up_bias: Array | None = None,
    *,
    glu: Literal["swiglu", "swiglu-oai", "geglu"] = "swiglu",
    limit: float | None = None,
    experts: Array | None = None,
    order: Order = "serial",
) -> Array:
    """`glu(linear(x, gate), linear(x, up))` in one call. The gate is at most `limit`, and `up` within ±`limit`."""
    _torch_for(up, x)
    return cast(Array, _layer(x, gate, gate_bias, up, up_bias, experts, glu, limit, order))
