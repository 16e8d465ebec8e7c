#!/usr/bin/env python3
"""Times llama.cpp with ggml's CUDA kernels and with quantloom's, and writes tokens a second as a CSV.

Each model has a real one's shapes and random weights, and is written to the temporary folder: the largest takes 19 GB.
A table of speed-ups follows on standard error.
"""

import argparse
import csv
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean

# The mean is over these.
HEADLINE = [
    *(f"llama-8b:{formats}" for formats in ["Q4_K:Q6_K", "Q4_0:Q6_K", "IQ2_XXS:Q5_K", "IQ4_XS:Q6_K", "Q8_0:Q8_0"]),
    "llama-1b:Q4_K:Q6_K",
    "qwen3-30b-a3b:Q4_K:Q6_K",
]
MODELS = [*HEADLINE, "gpt-oss-20b:MXFP4:Q8_0", "gemma3-4b:Q4_K:Q6_K"]

Rows = list[list[str]]


def measure(programs: Path, model: str) -> Rows | None:
    """A heading and a row for each side, or None if a program has printed why not."""
    print(f"== {model}", file=sys.stderr, flush=True)
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "model.gguf"
        if subprocess.run([programs / "quantloom-random-model", *model.split(":"), file], check=False).returncode:
            return None
        result = subprocess.run([programs / "quantloom-decode", file], stdout=subprocess.PIPE, text=True, check=False)
    if result.returncode:
        print(result.stdout, end="", file=sys.stderr)
        return None
    return list(csv.reader(result.stdout.splitlines()))


def speedups(results: dict[str, Rows]) -> dict[str, dict[str, float]]:
    """Our rate over ggml's, by model and then by column."""
    return {
        model: {name: float(a) / float(b) for name, a, b in zip(heading[1:], ours[1:], theirs[1:], strict=True)}
        for model, (heading, theirs, ours) in results.items()
    }


def summarise(results: dict[str, Rows]) -> str:
    """The speed-ups, in Markdown."""
    heading = next(iter(results.values()))[0][1:]
    table = {model: list(ratios.values()) for model, ratios in speedups(results).items()}
    if set(HEADLINE) <= set(table):
        columns = list(zip(*(table[model] for model in HEADLINE), strict=True))
        table[f"Mean of the first {len(HEADLINE)}"] = [geometric_mean(column) for column in columns]
        table["Worst of those"] = [min(column) for column in columns]
    lines = [["Model", *heading], ["---"] * (len(heading) + 1)]
    lines += [[name, *(f"{ratio:.2f}" for ratio in ratios)] for name, ratios in table.items()]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the folder that build.sh made")
    parser.add_argument("models", nargs="*", default=MODELS, metavar="SHAPE:MAIN:FINE", help="nine by default")
    options = parser.parse_args()
    programs = options.build / "bin"
    if not (programs / "quantloom-decode").exists():
        parser.error(f"{programs} has no quantloom-decode: run build.sh first")
    writer = csv.writer(sys.stdout, lineterminator="\n")
    results: dict[str, Rows] = {}
    for model in options.models:
        if rows := measure(programs, model):
            if not results:
                writer.writerow(["model", *rows[0]])
            writer.writerows([model, *row] for row in rows[1:])
            sys.stdout.flush()
            results[model] = rows
    if results:
        print(summarise(results), file=sys.stderr)
    if failed := [model for model in options.models if model not in results]:
        sys.exit(f"error: {', '.join(failed)} failed")


if __name__ == "__main__":
    main()
