#!/usr/bin/env python3
"""Turns the CSVs beside this script into the tables and the charts of docs/performance.md."""

import argparse
import csv
import math
import runpy
import sys
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean

ROOT = Path(__file__).resolve().parent.parent
# The page's prose lies between these.
PROSE = "<!-- The above is written by benches/report.py. -->\n"
MARKER = "<!-- The rest is written by benches/report.py. -->\n"
CHARTED = ["gather", "matvec-4096", "matvec-14336", "matvec-131072", "experts", "batch-8", "prefill-512"]
MATVEC_ROWS = [4096, 14336, 131072]
CPUS = {"Zen 3": "zen3.csv", "Zen 5": "zen5.csv"}

# Microseconds for quantloom and for ggml, by workload and then by format.
Times = dict[str, dict[str, tuple[float, float]]]


def read(path: Path) -> Times:
    times: Times = defaultdict(dict)
    for row in csv.DictReader(path.read_text().splitlines()):
        times[row["workload"]][row["codec"]] = (float(row["quantloom_us"]), float(row["ggml_us"]))
    return times


def speedups(times: dict[str, tuple[float, float]]) -> dict[str, float]:
    """For the formats that ggml runs."""
    return {codec: theirs / ours for codec, (ours, theirs) in times.items() if not math.isnan(theirs)}


def table(header: list[str], rows: list[list[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *rows])


def summary(times: Times) -> str:
    rows = []
    for workload, results in times.items():
        if not (ratios := speedups(results)):
            continue
        worst = min(ratios, key=lambda codec: ratios[codec])
        losses = ", ".join(f"{codec} {ratio:.2f}" for codec, ratio in ratios.items() if ratio < 1)
        mean = f"{geometric_mean(ratios.values()):.2f}"
        rows.append([f"`{workload}`", str(len(ratios)), mean, f"{ratios[worst]:.2f} ({worst})", losses or "none"])
    return table(["Workload", "Formats", "Mean speed-up", "Worst", "Every loss"], rows)


def by_format(times: Times) -> str:
    rows = []
    for codec in times["gather"]:
        cells = ["{:.1f} / {:.1f}".format(*times[workload][codec]) for workload in CHARTED]
        shares = [times[f"read-{count}"][codec][0] / times[f"matvec-{count}"][codec][0] for count in MATVEC_ROWS]
        rows.append([codec, *cells, ", ".join(f"{share:.0%}" for share in shares)])
    return table(["Format", *(f"`{workload}`" for workload in CHARTED), "Share of the read limit"], rows)


def on_vulkan(cuda: Times) -> str:
    def beside_cuda(workload: str) -> list[str]:
        on_cuda = cuda[workload.replace("read", "matvec")]
        ratios = [ours / on_cuda[codec][0] for codec, (ours, _) in times[workload].items()]
        return [f"`{workload}`", *(f"{pick(ratios):.2f}" for pick in (geometric_mean, min, max))]

    times = read(ROOT / "benches/h100-vulkan.csv")
    codecs = times["gather"]
    whole = {f"`{workload}`": results for workload, results in times.items() if len(speedups(results)) == len(codecs)}
    rows = [[codec, *("{:.1f} / {:.1f}".format(*each[codec]) for each in whole.values())] for codec in codecs]
    ratios = table(["Workload", "Mean", "Best", "Worst"], [beside_cuda(workload) for workload in times])
    return (
        f"Beside ggml's Vulkan back end:\n\n{summary(times)}\n"
        f"As multiples of our own time on CUDA, where a mere read is set against the whole mat-vec:\n\n{ratios}\n"
        f"Microseconds, quantloom / ggml.\n\n{table(['Format', *whole], rows)}"
    )


def on_cpus() -> str:
    def cell(ours: float, theirs: float) -> str:
        return f"{ours:.0f} / {theirs:.0f} ({theirs / ours:.2f})"

    runs = {cpu: read(ROOT / "benches" / name) for cpu, name in CPUS.items()}
    times = {f"{cpu}: `{workload}`": results for cpu, run in runs.items() for workload, results in run.items()}
    rows = [[codec, *(cell(*results[codec]) for results in times.values())] for codec in next(iter(times.values()))]
    summaries = "".join(f"On {cpu}:\n\n{summary(run)}\n" for cpu, run in runs.items())
    return f"{summaries}Microseconds, quantloom / ggml, and the speed-up.\n\n{table(['Format', *times], rows)}"


def in_llama_cpp() -> tuple[str, str]:
    """The page's first section, and its chart."""
    script = runpy.run_path(str(ROOT / "integrations/llama.cpp/compare.py"))
    heading, *lines = csv.reader((ROOT / "benches/llama-h100.csv").read_text().splitlines())
    results: dict[str, list[list[str]]] = {}
    for model, *rates in lines:
        results.setdefault(model, [heading[1:]]).append(rates)
    by_model = script["speedups"](results)
    ratios = {column: {model: each[column] for model, each in by_model.items()} for column in heading[2:]}
    losses = [
        f"{model} at {column} ({ratio:.2f})"
        for column, models in ratios.items()
        for model, ratio in models.items()
        if ratio < 1
    ]
    section = (
        "# Performance\n\n"
        "Tokens a second [inside llama.cpp](../integrations/llama.cpp/README.md#speed), "
        "over its own CUDA kernels, on an H100.\n"
        "The columns are a prompt of 512 tokens, and that many sequences decoding together.\n\n"
        f"{script['summarise'](results)}\n\nEvery loss: {', '.join(losses) or 'none'}.\n\n"
        "![Speed-up inside llama.cpp for each model and batch size](performance-models.svg)\n\n"
    )
    return section, chart(ratios, "Tokens a second over stock llama.cpp on an H100. Each dot is a model.")


def chart(ratios: dict[str, dict[str, float]], caption: str) -> str:
    """A line of dots for each workload, on a logarithmic axis."""

    def x(ratio: float) -> float:
        return round(260 + 160 * math.log2(ratio), 1)

    bottom = 20 + 30 * len(ratios)
    parts = ['<rect width="100%" height="100%" fill="white"/>']
    for tick in (0.75, 1, 1.5, 2, 3, 4):
        parts.append(f'<path d="M{x(tick)} 10V{bottom}" stroke="{"black" if tick == 1 else "#ddd"}"/>')
        parts.append(f'<text x="{x(tick)}" y="{bottom + 16}" text-anchor="middle">{tick}x</text>')
    for index, (workload, dots) in enumerate(ratios.items()):
        y = 30 + 30 * index
        parts.append(f'<text x="10" y="{y + 4}">{workload}</text>')
        for name, ratio in dots.items():
            style = f'r="5" opacity="0.6" fill="{"#2166ac" if ratio >= 1 else "#d6604d"}"'
            parts.append(f'<circle cx="{x(ratio)}" cy="{y}" {style}><title>{name} {ratio:.2f}</title></circle>')
    parts.append(f'<text x="10" y="{bottom + 38}">{caption}</text>')
    size = f'width="640" height="{bottom + 50}" font-family="sans-serif" font-size="13"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="fail if the page or the chart is stale")
    options = parser.parse_args()
    times = read(ROOT / "benches/h100.csv")
    page = ROOT / "docs/performance.md"
    results = (
        f"\n## On the H100\n\n{summary(times)}\n"
        "Microseconds, quantloom / ggml. The last column is the time of `read-N` as a share of `matvec-N`'s,\n"
        f"for 4,096, 14,336 and 131,072 rows.\n\n{by_format(times)}"
        f"\nEncoding:\n\n{summary(read(ROOT / 'benches/h100-encode.csv'))}"
        f"\n## Vulkan on the H100\n\n{on_vulkan(times)}"
        f"\n## On the CPU\n\n{on_cpus()}"
    )
    lead, models = in_llama_cpp()
    prose = page.read_text().split(PROSE)[1].split(MARKER)[0]
    operations = {workload: speedups(times[workload]) for workload in CHARTED}
    files = {
        page: lead + PROSE + prose + MARKER + results,
        ROOT / "docs/performance-models.svg": models,
        ROOT / "docs/performance.svg": chart(operations, "Speed-up over ggml 0.26 on an H100. Each dot is a format."),
    }
    for path, text in files.items():
        if not options.check:
            path.write_text(text)
        elif path.read_text() != text:
            sys.exit(f"{path.name} is stale: run benches/report.py")


if __name__ == "__main__":
    main()
