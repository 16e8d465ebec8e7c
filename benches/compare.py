#!/usr/bin/env python3
"""Times quantloom and ggml 0.26 on one GPU or on this CPU, format by format, and writes a CSV.

Without --quantloom and --peer it builds both first, which needs Rust, CMake, and the CUDA
toolkit, the Vulkan SDK or LLVM 22.
"""

import argparse
import csv
import json
import os
import re
import shutil
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
FORMATS = [
    *("Q4_0", "Q8_0", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "IQ1_S", "IQ1_M"),
    *("IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S", "IQ4_NL", "IQ4_XS", "MXFP4"),
]
WORKLOADS = {
    "gather": "gather:131072x4096x8192",
    "gather-160": "gather:4000000x160x131072",
    "matvec-4096": "matmul:4096x4096x1",
    "matvec-14336": "matmul:14336x4096x1",
    "matvec-131072": "matmul:131072x4096x1",
    "experts": "experts:768x2048x1",
    **{f"batch-{tokens}": f"matmul:14336x4096x{tokens}" for tokens in [*range(2, 17), 32, 64, 128]},
    "prefill-512": "matmul:14336x4096x512",
    "prefill-2048": "matmul:14336x4096x2048",
    "experts-512": "experts:768x2048x512",
    "width-576": "matmul:14336x576x1",
    "width-2880": "matmul:14336x2880x1",
    "width-11008": "matmul:4096x11008x1",
    "width-14336": "matmul:4096x14336x1",
    "width-28672": "matmul:4096x28672x1",
    **{f"down-{tokens}": f"matmul:4096x14336x{tokens}" for tokens in [2, 3, 4, 8, 16, 32, 64]},
    # The peer runs these as its plain product.
    **{f"layer-{rows}": f"layer:{rows}x4096x1" for rows in [4096, 14336]},
    **{f"ggml-order-{rows}": f"ggml:{rows}x4096x1" for rows in [4096, 14336]},
    "ggml-order-batch-8": "ggml:14336x4096x8",
    # ggml's tensors are always aligned, so it runs these as matvec-14336 and batch-8.
    "odd-address": "matmul:14336x4096x1+1",
    "odd-batch-8": "matmul:14336x4096x8+1",
    # The read limit, which the peer passes over.
    **{f"read-{rows}": f"read:{rows}x4096x1" for rows in [4096, 14336, 131072]},
}
# A layer's keys, for one token and for a prompt. They are timed only when asked for.
ENCODES = {f"encode-{tokens}": f"encode:32768x1024x{tokens}" for tokens in [1, 512]}
ENCODED = ["Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "IQ4_NL"]
SHAPES = WORKLOADS | ENCODES
# One format of each kind.
SAMPLE = {"Q4_K", "Q6_K", "IQ2_XXS", "IQ4_NL"}
# The formats whose two orders differ.
LANED = {"Q3_K", "Q4_K", "Q5_K", "Q6_K"}


@dataclass
class Contest:
    """What the two sides run on one device, and how ggml is built for it."""

    formats: list[str]
    # The two sides take turns on each round of workloads, and each keeps its best time.
    rounds: list[list[str]]
    # For time, these workloads take only the SAMPLE.
    sampled: set[str]
    backend: str
    shared_object: str
    options: list[str]


CONTESTS = {
    "cuda": Contest(
        FORMATS,
        [list(WORKLOADS)],
        {"batch-128", "prefill-2048", "experts-512"},
        "CUDA",
        "src/ggml-cuda/libggml-cuda.so",
        ["-DGGML_CUDA=ON", "-DGGML_CUDA_GRAPHS=ON", "-DGGML_CUDA_FA=OFF", "-DGGML_CUDA_NCCL=OFF", "-DGGML_CPU=OFF"],
    ),
    "vulkan": Contest(
        FORMATS,
        [
            [
                "gather",
                *(name for name in WORKLOADS if name.startswith(("matvec", "read"))),
                "experts",
                "batch-8",
                "prefill-512",
            ]
        ],
        set(),
        "VULKAN",
        "src/ggml-vulkan/libggml-vulkan.so",
        ["-DGGML_VULKAN=ON", "-DGGML_CPU=OFF"],
    ),
    "cpu-jit": Contest(
        [*FORMATS, "Q1_0", "Q2_0", "Q4_1", "Q5_0", "Q5_1", "TQ1_0", "TQ2_0", "NVFP4"],
        [["gather", "matvec-14336"], ["matvec-14336"]],
        set(),
        "CPU",
        "src/libggml-cpu.so",
        ["-DGGML_NATIVE=ON"],
    ),
}


def run(*command: str | Path, stdin: bytes | None = None) -> bytes:
    """The command's output. Its errors go to ours."""
    return subprocess.run(command, cwd=ROOT, input=stdin, stdout=subprocess.PIPE, check=True).stdout


def build_quantloom(device: str) -> Path:
    run("cargo", "build", "--release", "--no-default-features", "--features=cli" + ",llvm" * (device == "cpu-jit"))
    return ROOT / "target/release/quantloom"


def build_peer(contest: Contest) -> Path:
    """Builds peer.cpp against the ggml that the tests use as their answer key."""
    folder = ROOT / f"target/peer-{contest.backend.lower()}"
    packages = json.loads(run("cargo", "metadata", "--format-version=1"))["packages"]
    crate = next(Path(package["manifest_path"]).parent for package in packages if package["name"] == "llama-cpp-sys-2")
    source = shutil.copytree(crate / "llama.cpp/ggml", folder / "ggml", dirs_exist_ok=True)
    # The crate leaves this file out, and ggml's CMake wants it.
    (source / "ggml.pc.in").touch()
    options = ["-DGGML_BUILD_TESTS=OFF", "-DGGML_BUILD_EXAMPLES=OFF", "-DCMAKE_BUILD_TYPE=Release", *contest.options]
    run("cmake", "-S", source, "-B", folder, *options)
    run("cmake", "--build", folder, "--parallel", str(os.cpu_count()))
    libraries = [folder / "src/libggml-base.so", folder / contest.shared_object]
    search = [f"-Wl,-rpath,{library.parent}" for library in libraries]
    flags = ["-O2", f"-DPEER_{contest.backend}", f"-I{source}/include"]
    run("c++", *flags, "benches/peer.cpp", *libraries, *search, "-o", folder / "peer")
    return folder / "peer"


def measure(
    quantloom: Path, peer: Path, device: str, rounds: list[list[str]], codec: str, blocks: bytes
) -> list[list[str]]:
    """A row of the result for each workload that suits the format."""
    ours: dict[str, list[str]] = defaultdict(list)
    theirs: dict[str, list[str]] = defaultdict(list)
    for names in rounds:
        shapes = ",".join(SHAPES[name] for name in names)
        if not shapes:
            continue
        report = run(quantloom, "bench", "--device", device, "--csv", "--codec", codec, "--workload", shapes)
        rows = list(csv.DictReader(report.decode().splitlines()))
        plain = [re.sub("^(layer|ggml):", "matmul:", row["workload"]) for row in rows]
        times = run(peer, "time", codec, *plain, stdin=blocks).decode().split()
        for row, time in zip(rows, times, strict=True):
            ours[row["workload"]].append(row["microseconds"])
            theirs[row["workload"]].append(time)
    timed = {name: shape for name, shape in SHAPES.items() if shape in ours}
    return [[codec, name, min(ours[shape], key=float), min(theirs[shape], key=float)] for name, shape in timed.items()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=CONTESTS, default="cuda")
    parser.add_argument("--quantloom", type=Path, help="a built quantloom")
    parser.add_argument("--peer", type=Path, help="a built peer.cpp")
    parser.add_argument("--codec", action="append", help="a format to time; all by default")
    parser.add_argument("--workload", action="append", choices=SHAPES, help="a workload; the device's own by default")
    options = parser.parse_args()
    contest = CONTESTS[options.device]
    formats = ENCODED if ENCODES.keys() & (options.workload or []) else contest.formats
    if unknown := set(options.codec or []) - set(formats):
        parser.error(f"{', '.join(sorted(unknown))} is not among {', '.join(formats)}")
    # Both sides take their number of threads from this.
    os.environ.setdefault("RAYON_NUM_THREADS", str(os.cpu_count()))
    quantloom = options.quantloom.resolve() if options.quantloom else build_quantloom(options.device)
    peer = options.peer.resolve() if options.peer else build_peer(contest)
    codecs = options.codec or formats
    rounds = [options.workload] * len(contest.rounds) if options.workload else contest.rounds
    with ThreadPoolExecutor() as pool:
        samples = list(pool.map(lambda codec: run(peer, "blocks", codec), codecs))
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(["codec", "workload", "quantloom_us", "ggml_us"])
    for codec, blocks in zip(codecs, samples, strict=True):
        skipped = set() if codec in SAMPLE or options.workload else contest.sampled
        skipped = skipped | {name for name in WORKLOADS if name.startswith("ggml-order") and codec not in LANED}
        chosen = [[name for name in names if name not in skipped] for names in rounds]
        writer.writerows(measure(quantloom, peer, options.device, chosen, codec, blocks))
        sys.stdout.flush()


if __name__ == "__main__":
    main()
