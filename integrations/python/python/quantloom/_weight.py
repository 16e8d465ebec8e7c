"""A quantised tensor."""

from __future__ import annotations

import importlib
import sys
from typing import Any

import numpy as np

from . import _native


def is_tensor(value: object) -> bool:
    """Whether it is PyTorch's. Nothing can be before that has been imported."""
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def dtype_name(dtype: Any) -> str:
    """A name that NumPy and PyTorch agree on."""
    return str(dtype).removeprefix("torch.")


class Weight:
    """A matrix `[rows, width]` or a stack of experts `[experts, rows, width]`, in a GGUF block format.

    `data` is a NumPy array or a PyTorch tensor of uint8, as the file has it, and is not copied. Its last dimension is
    one row's bytes, unless a `shape` is given.
    """

    def __init__(self, data: Any, format: str, shape: tuple[int, ...] | None = None) -> None:
        name, block_weights, block_bytes = _native.format(format)
        if not (is_tensor(data) or isinstance(data, np.ndarray)):
            raise TypeError(f"a weight's data is {type(data).__name__}, and must be an array or a tensor")
        if dtype_name(data.dtype) != "uint8":
            raise TypeError(f"a weight's data is {dtype_name(data.dtype)}, and must be uint8")
        given = tuple(data.shape if shape is None else shape)
        if len(given) not in (2, 3) or min(given) < 1:
            raise ValueError(f"a weight has the shape {given}, and must have 2 or 3 dimensions, none of them empty")
        unit, what = (block_bytes, "bytes") if shape is None else (block_weights, "weights")
        if given[-1] % unit:
            raise ValueError(f"a row of {given[-1]} {what} is not whole blocks of {name}, which have {unit}")
        stored = (*given[:-1], given[-1] // unit * block_bytes)
        if np.prod(stored) != np.prod(data.shape):
            raise ValueError(f"{name} of the shape {given} has {np.prod(stored)} bytes, not {np.prod(data.shape)}")
        self.data: Any = (
            data.reshape(stored).contiguous() if is_tensor(data) else np.ascontiguousarray(data).reshape(stored)
        )
        if is_tensor(data):
            importlib.import_module("._torch", __package__)  # It registers the operations.
        self.format = name
        self.shape: tuple[int, ...] = (*given[:-1], given[-1] // unit * block_weights)
        # It on the host's device, and the array that this may point into.
        self._resident: tuple[Any, _native.Weights] | None = None

    @classmethod
    def _checked(cls, data: Any, format: str, shape: tuple[int, ...]) -> Weight:
        """One whose parts have been checked already. `torch.compile` can trace this."""
        weight = cls.__new__(cls)
        weight.data, weight.format, weight.shape, weight._resident = data, format, shape, None
        return weight

    def to(self, device: Any) -> Weight:
        """The same weight, in a PyTorch tensor on `device`."""
        import torch

        data = self.data if is_tensor(self.data) or self.data.flags.writeable else self.data.copy()
        return Weight(torch.as_tensor(data, device=device), self.format)

    def __reduce__(self) -> tuple[Any, ...]:
        return Weight, (self.data, self.format)

    def __repr__(self) -> str:
        place = self.data.device if is_tensor(self.data) else "NumPy"
        return f"Weight({self.format}, {self.shape}, {place})"
