#!/usr/bin/env python3
"""Times quantloom and ggml 0.26 on one NVIDIA GPU, format by format, and writes a CSV.

Without --quantloom and --peer it builds both first, which needs Rust, CMake and the CUDA toolkit.
"""

import argparse
import csv
import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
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
    "batch-2": "matmul:14336x4096x2",
    "batch-4": "matmul:14336x4096x4",
    "batch-8": "matmul:14336x4096x8",
    "batch-16": "matmul:14336x4096x16",
    "prefill-512": "matmul:14336x4096x512",
    "width-576": "matmul:14336x576x1",
    "width-2880": "matmul:14336x2880x1",
    "width-11008": "matmul:4096x11008x1",
    "width-14336": "matmul:4096x14336x1",
    "width-28672": "matmul:4096x28672x1",
    # ggml's tensors are always aligned, so it runs this one as matvec-14336.
    "odd-address": "matmul:14336x4096x1+1",
}
GGML_OPTIONS = [
    *("-DGGML_CUDA=ON", "-DGGML_CUDA_GRAPHS=ON", "-DGGML_CUDA_FA=OFF", "-DGGML_CUDA_NCCL=OFF", "-DGGML_CPU=OFF"),
    *("-DGGML_BUILD_TESTS=OFF", "-DGGML_BUILD_EXAMPLES=OFF", "-DCMAKE_BUILD_TYPE=Release"),
]


def run(*command: str | Path, stdin: bytes | None = None) -> bytes:
    """The command's output. Its errors go to ours."""
    return subprocess.run(command, cwd=ROOT, input=stdin, stdout=subprocess.PIPE, check=True).stdout


def build_quantloom() -> Path:
    run("cargo", "build", "--release")
    return ROOT / "target/release/quantloom"


def build_peer() -> Path:
    """Builds peer.cpp against the ggml that the tests use as their answer key."""
    folder = ROOT / "target/peer"
    packages = json.loads(run("cargo", "metadata", "--format-version=1"))["packages"]
    crate = next(Path(package["manifest_path"]).parent for package in packages if package["name"] == "llama-cpp-sys-2")
    source = shutil.copytree(crate / "llama.cpp/ggml", folder / "ggml", dirs_exist_ok=True)
    # The crate leaves this file out, and ggml's CMake wants it.
    (source / "ggml.pc.in").touch()
    run("cmake", "-S", source, "-B", folder, *GGML_OPTIONS)
    run("cmake", "--build", folder, "--parallel")
    libraries = [folder / "src/libggml-base.so", folder / "src/ggml-cuda/libggml-cuda.so"]
    search = [f"-Wl,-rpath,{library.parent}" for library in libraries]
    run("c++", "-O2", f"-I{source}/include", "benches/peer.cpp", *libraries, *search, "-o", folder / "peer")
    return folder / "peer"


def measure(quantloom: Path, peer: Path, codec: str, blocks: bytes) -> list[list[str]]:
    """A row of the result for each workload that suits the format."""
    shapes = ",".join(WORKLOADS.values())
    report = run(quantloom, "bench", "--device=cuda", "--csv", "--codec", codec, "--workload", shapes).decode()
    ours = {row["workload"]: row["microseconds"] for row in csv.DictReader(report.splitlines())}
    theirs = dict(zip(ours, run(peer, "time", codec, *ours, stdin=blocks).decode().split(), strict=True))
    return [[codec, name, ours[shape], theirs[shape]] for name, shape in WORKLOADS.items() if shape in ours]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quantloom", type=Path, help="a built quantloom")
    parser.add_argument("--peer", type=Path, help="a built peer.cpp")
    parser.add_argument("--codec", action="append", choices=FORMATS, help="a format to time; all by default")
    options = parser.parse_args()
    quantloom = options.quantloom.resolve() if options.quantloom else build_quantloom()
    peer = options.peer.resolve() if options.peer else build_peer()
    codecs = options.codec or FORMATS
    with ThreadPoolExecutor() as pool:
        samples = list(pool.map(lambda codec: run(peer, "blocks", codec), codecs))
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(["codec", "workload", "quantloom_us", "ggml_us"])
    for codec, blocks in zip(codecs, samples, strict=True):
        writer.writerows(measure(quantloom, peer, codec, blocks))
        sys.stdout.flush()


if __name__ == "__main__":
    main()
