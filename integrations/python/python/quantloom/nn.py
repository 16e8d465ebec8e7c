"""PyTorch modules over quantised weights."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal

import torch
from torch import Tensor

from . import _transformers
from ._model import Model
from ._operations import embedding, linear
from ._weight import Weight, is_tensor

__all__ = ["Embedding", "Linear", "replace_layers"]

Method = Literal["exact", "dequantize"]


class _Quantised(torch.nn.Module):
    """Its bytes are the buffer `blocks`, so they follow the module to another device and into its state."""

    blocks: Tensor

    def __init__(self, weight: Weight) -> None:
        super().__init__()
        if len(weight.shape) != 2:
            raise ValueError(f"the weight has the shape {weight.shape}, and must be a matrix")
        self.format, self.shape = weight.format, weight.shape
        self.register_buffer("blocks", (weight if is_tensor(weight.data) else weight.to("cpu")).data)

    @property
    def quantized(self) -> Weight:
        """Its weight."""
        return Weight._checked(self.blocks, self.format, self.shape)

    def extra_repr(self) -> str:
        return f"{self.format}, {self.shape}"


class Linear(_Quantised):
    """`torch.nn.Linear` with a frozen quantised weight. See `quantloom.linear`."""

    def __init__(self, weight: Weight, bias: Tensor | None = None, method: Method = "exact") -> None:
        super().__init__(weight)
        self.out_features, self.in_features = weight.shape
        self.bias = bias if bias is None or isinstance(bias, torch.nn.Parameter) else torch.nn.Parameter(bias, False)
        self.method = method

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.quantized, self.bias, method=self.method)


class Embedding(_Quantised):
    """`torch.nn.Embedding` with a frozen quantised table, whose rows are decoded to `dtype`."""

    like: Tensor

    def __init__(self, weight: Weight, dtype: torch.dtype = torch.float32) -> None:
        super().__init__(weight)
        self.num_embeddings, self.embedding_dim = weight.shape
        # An empty tensor of floats, so that `half()` and the like change the type of the rows.
        self.register_buffer("like", self.blocks.new_empty(0, dtype=dtype), persistent=False)

    def forward(self, ids: Tensor) -> Tensor:
        return embedding(ids, self.quantized, self.like.dtype)


def replace_layers(module: torch.nn.Module, weights: Mapping[str, Any], method: Method = "exact") -> list[str]:
    """Replaces each `torch.nn.Linear` and `torch.nn.Embedding` in `module` that `weights` has a quantised tensor for.

    Tensors go by the module's own names, or for a decoder of transformers by llama.cpp's. A layer keeps its bias,
    and its device unless that is `meta`. It gives the names of those replaced. If one does not fit, none is.
    """
    replacements: dict[str, torch.nn.Module] = {}
    # Tied layers share their bytes.
    placed: dict[tuple[str, torch.device], Weight] = {}
    for path, old in module.named_modules(remove_duplicate=False):
        # A subclass may do more than its base.
        if type(old) not in (torch.nn.Linear, torch.nn.Embedding) or getattr(old, "max_norm", None):
            continue
        name: str | None = f"{path}.weight"
        if name not in weights and isinstance(weights, Model):
            name = _transformers.tensor_name(weights, path)
        if name is None or not isinstance(weight := weights.get(name), Weight):
            continue
        if weight.shape != tuple(old.weight.shape):
            raise ValueError(f"{name} has the shape {weight.shape}, and {path} has {tuple(old.weight.shape)}")
        if isinstance(weights, Model):
            weight = _transformers.in_order(weights, name, weight)
        if not old.weight.is_meta:
            key = (name, old.weight.device)
            weight = placed[key] = placed.get(key) or weight.to(key[1])
        is_linear = isinstance(old, torch.nn.Linear)
        replacements[path] = Linear(weight, old.bias, method) if is_linear else Embedding(weight, old.weight.dtype)
    if not replacements:
        raise ValueError("no quantised tensor has the name of a Linear or an Embedding of this module")
    for path, new in replacements.items():
        parent, _, child = path.rpartition(".")
        setattr(module.get_submodule(parent), child, new)
    return list(replacements)
