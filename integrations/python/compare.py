#!/usr/bin/env python3
"""Times the package beside diffusers' GGUF layer and a plain bf16 layer on one GPU, and writes a CSV.

It needs PyTorch, diffusers, gguf and accelerate. Everything is called eagerly, in bfloat16.
"""

import csv
import functools
import statistics
import sys
import time
from collections.abc import Callable, Sequence

import gguf
import quantloom
import quantloom.nn
import torch
from diffusers.quantizers.gguf.utils import GGUFLinear, GGUFParameter, dequantize_gguf_tensor

ROWS, WIDTH, TOKENS = 14336, 4096, 4096
# Enough that L2 serves no weights.
COPIES = 16
RUNS = 9
# Where each format's block has its f16 factors.
FACTORS = {"Q4_K": slice(0, 4), "Q6_K": slice(208, 210), "Q8_0": slice(0, 2)}


def random_blocks(format: str) -> torch.Tensor:
    weights, size = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[format]]
    blocks = torch.randint(256, (ROWS * WIDTH // weights, size), dtype=torch.uint8, device="cuda")
    factors = blocks[:, FACTORS[format]]
    factors.copy_(torch.full((1, factors.shape[1] // 2), 1e-4, dtype=torch.float16, device="cuda").view(torch.uint8))
    return blocks.reshape(ROWS, -1)


def microseconds(calls: Sequence[Callable[[], object]]) -> tuple[float, float]:
    """The median time of a call among `calls`: until it returns, and until the GPU has finished."""
    times = []
    for _ in range(1 + RUNS):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for call in calls:
            call()
        returned = time.perf_counter()
        torch.cuda.synchronize()
        times.append((returned - start, time.perf_counter() - start))
    on_host, in_all = (statistics.median(column) * 1e6 / len(calls) for column in zip(*times[1:], strict=True))
    return on_host, in_all


def diffusers_layer(blocks: torch.Tensor, format: str) -> torch.nn.Linear:
    layer: torch.nn.Linear = GGUFLinear(WIDTH, ROWS, compute_dtype=torch.bfloat16, device="meta")
    layer.weight = GGUFParameter(blocks, quant_type=gguf.GGMLQuantizationType[format])
    return layer


def decoded_by_diffusers(layer: torch.nn.Linear) -> torch.Tensor:
    """What its forward pass multiplies by."""
    decoded: torch.Tensor = dequantize_gguf_tensor(layer.weight)
    return decoded.to(torch.bfloat16)


def measure(format: str) -> dict[str, tuple[float, ...]]:
    """For each workload, our time and diffusers', and a plain layer's."""
    stored = [random_blocks(format) for _ in range(COPIES)]
    weights = [quantloom.Weight(blocks, format) for blocks in stored]
    theirs = [diffusers_layer(blocks, format) for blocks in stored]
    plain = [torch.nn.Linear(WIDTH, ROWS, bias=False, device="meta") for _ in stored]
    for layer, weight in zip(plain, weights, strict=True):
        layer.weight = torch.nn.Parameter(quantloom.dequantize(weight, torch.bfloat16))
    # diffusers rounds to f16 on the way.
    torch.testing.assert_close(decoded_by_diffusers(theirs[0]), plain[0].weight, rtol=0.02, atol=1e-3)
    one, many = (torch.randn(tokens, WIDTH, dtype=torch.bfloat16, device="cuda") for tokens in (1, TOKENS))

    def forward(layers: Sequence[Callable[[torch.Tensor], object]], x: torch.Tensor) -> tuple[float, float]:
        return microseconds([functools.partial(layer, x) for layer in layers] * (8 if x is one else 1))

    exact, decoding = (
        [quantloom.nn.Linear(each, None, method) for each in weights] for method in ("exact", "dequantize")
    )
    on_host, one_token = zip(*(forward(layers, one) for layers in (exact, theirs, plain)), strict=True)
    ours, torchs = (
        microseconds(calls * 8)[0]
        for calls in (
            [functools.partial(quantloom.linear, one, weight) for weight in weights],
            [functools.partial(torch.nn.functional.linear, one, layer.weight) for layer in plain],
        )
    )
    decoders = (
        [functools.partial(quantloom.dequantize, weight, torch.bfloat16) for weight in weights],
        [functools.partial(decoded_by_diffusers, layer) for layer in theirs],
    )
    others = tuple(forward(layers, many)[1] for layers in (theirs, plain))
    return {
        "one-token": one_token,
        "host-module": on_host,
        "host-function": (ours, float("nan"), torchs),
        "dequantize": tuple(microseconds(calls * 8)[1] for calls in decoders),
        "4096-tokens-dequantize": (forward(decoding, many)[1], *others),
        "4096-tokens-exact": (forward(exact, many)[1], *others),
    }


def main() -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(["codec", "workload", "quantloom_us", "diffusers_us", "bf16_us"])
    with torch.no_grad():
        for format in FACTORS:
            for workload, times in measure(format).items():
                writer.writerow([format, workload, *(f"{each:.1f}" for each in times)])


if __name__ == "__main__":
    main()
