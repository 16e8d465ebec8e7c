"""What every call checks of its arguments, for arrays and tensors alike. Each gives the shape of the result."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ._weight import dtype_name

Shape = Sequence[int]
FLOATS = ("float32", "float16", "bfloat16")


def require_dtype(what: str, dtype: Any, allowed: tuple[str, ...]) -> None:
    if dtype_name(dtype) not in allowed:
        raise TypeError(f"{what} is {dtype_name(dtype)}, and must be {' or '.join(allowed)}")


def stacked(shape: Shape) -> tuple[int | None, int, int]:
    """Experts, rows and width."""
    return (shape[0] if len(shape) == 3 else None, shape[-2], shape[-1])


def gather(weight: Shape, ids: Any, dtype: Any) -> Shape:
    require_dtype("dtype", dtype, FLOATS)
    if ids is None:
        return weight
    require_dtype("ids", ids.dtype, ("int32", "int64"))
    if len(weight) != 2:
        raise ValueError(f"an embedding has the shape {tuple(weight)}, and must be a matrix")
    return (*ids.shape, weight[1])


def layer(x: Any, weight: Shape, up: Shape | None, biases: Sequence[Any], experts: Any) -> Shape:
    require_dtype("x", x.dtype, FLOATS)
    if x.ndim == 0 or x.shape[-1] != weight[-1]:
        raise ValueError(f"x has the shape {tuple(x.shape)}, and the weight's rows have {weight[-1]} values")
    if up is not None and tuple(up) != tuple(weight):
        raise ValueError(f"up has the shape {tuple(up)}, and the gate {tuple(weight)}")
    for bias in biases:
        if bias is not None:
            require_dtype("a bias", bias.dtype, FLOATS)
            if tuple(bias.shape) not in ((weight[-2],), tuple(weight[:-1])):
                raise ValueError(f"a bias has the shape {tuple(bias.shape)}, and the weight {tuple(weight)}")
    if (experts is None) != (len(weight) == 2):
        raise ValueError(
            f"the weight has the shape {tuple(weight)}: `experts` goes with a stack of matrices, and only so"
        )
    if experts is None:
        return (*x.shape[:-1], weight[0])
    require_dtype("experts", experts.dtype, ("int32", "int64"))
    if experts.ndim == 0 or tuple(x.shape[:-1]) not in (tuple(experts.shape), tuple(experts.shape[:-1])):
        shapes = f"x has the shape {tuple(x.shape)} and experts {tuple(experts.shape)}"
        raise ValueError(f"{shapes}: x needs a row for each token, or for each of its slots")
    return (*experts.shape, weight[1])
