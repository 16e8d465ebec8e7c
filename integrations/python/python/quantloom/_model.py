"""A GGUF file's tensors."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from . import _native
from ._weight import Weight

_PLAIN = {"F16": "<f2", "F32": "<f4", "F64": "<f8", "BF16": "<i2", "I8": "i1", "I16": "<i2", "I32": "<i4", "I64": "<i8"}


class Model(Mapping[str, Any]):
    """Names to a `Weight` for each quantised tensor, and to an array or a tensor for any other.

    Each is read when it is first asked for, so one that cannot be read spoils no other.
    """

    def __init__(self, path: str | os.PathLike[str], device: Any = None) -> None:
        # It raises Python's own error for a file that cannot be opened.
        open(path, "rb").close()
        if device is not None:
            import torch

            device = torch.empty(0, device=device).device
        self._file, self._device = _native.File(path), device
        self._tensors: dict[str, Any] = dict.fromkeys(self._file.names())

    def __getitem__(self, name: str) -> Any:
        if self._tensors[name] is None:
            self._tensors[name] = self._read(name)
        return self._tensors[name]

    def __contains__(self, name: object) -> bool:
        return name in self._tensors

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)

    def _read(self, name: str) -> Any:
        (kind, shape, data), device = self._file.read(name), self._device
        if kind not in _PLAIN:
            # A quantised vector is a matrix of one row, and a fourth dimension makes more experts.
            shape = (
                [1, *shape] if len(shape) == 1 else [int(np.prod(shape[:-2])), *shape[-2:]] if len(shape) > 3 else shape
            )
            weight = Weight(np.frombuffer(data, np.uint8), kind, tuple(shape))
            return weight if device is None else weight.to(device)
        array = np.frombuffer(data, _PLAIN[kind]).reshape(shape)
        if device is None:
            return (array.astype(np.int32) << 16).view(np.float32) if kind == "BF16" else array
        import torch

        tensor = torch.from_numpy(array)
        return (tensor.view(torch.bfloat16) if kind == "BF16" else tensor).to(device)


def load(path: str | os.PathLike[str], device: Any = None) -> Model:
    """Opens a GGUF file, or any of its shards. Its tensors are PyTorch's on a `device`, and with none NumPy's."""
    return Model(path, device)
