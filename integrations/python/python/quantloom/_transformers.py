"""Where a GGUF file keeps the weights of a decoder in transformers."""

from __future__ import annotations

import re

import numpy as np

from ._model import Model
from ._weight import Weight

# The architectures whose converter stores these matrices as they are, but for Llama's order of rows.
_ARCHITECTURES = ("llama", "qwen2", "qwen3", "gemma", "gemma2", "gemma3")
_IN_A_LAYER = {
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_output",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
}


def tensor_name(model: Model, module: str) -> str | None:
    """The name in `model` of the weight of the `module` with that name."""
    if model._file.string("general.architecture") not in _ARCHITECTURES:
        return None
    if module == "lm_head" and "output.weight" in model:
        return "output.weight"
    if module in ("lm_head", "model.embed_tokens"):
        return "token_embd.weight"
    found = re.fullmatch(r"model\.layers\.(\d+)\.(.+)", module)
    return f"blk.{found[1]}.{_IN_A_LAYER[found[2]]}.weight" if found and found[2] in _IN_A_LAYER else None


def in_order(model: Model, name: str, weight: Weight) -> Weight:
    """Llama's converter interleaves the two halves of each head of Q and K, for its own rotary embedding."""
    if model._file.string("general.architecture") != "llama" or not name.endswith((".attn_q.weight", ".attn_k.weight")):
        return weight
    heads = model._file.integer("llama.attention.head_count")
    if name.endswith(".attn_k.weight"):
        heads = model._file.integer("llama.attention.head_count_kv") or heads
    if not heads or weight.shape[0] % (2 * heads):
        raise ValueError(f"{name} has {weight.shape[0]} rows, and the file says that it has {heads} heads")
    rows = np.arange(weight.shape[0]).reshape(heads, -1, 2).swapaxes(1, 2).reshape(-1)
    return Weight(weight.data[rows], weight.format)
