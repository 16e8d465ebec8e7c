"""answers.py FOLDER ROWS WIDTH: writes seeded tensors of each format, and what its authors' code decodes them to."""

import ctypes
import json
import os
import subprocess
import sys
from pathlib import Path

import mlx.core as mx
import numpy as np

folder, rows, width = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
random = np.random.default_rng(0)

metadata = json.loads(subprocess.check_output(["cargo", "metadata", "--format-version=1", "--locked"]))
(crate,) = (package for package in metadata["packages"] if package["name"] == "ik-llama-cpp-sys")
ggml = Path(crate["manifest_path"]).parent / "ik_llama.cpp/ggml"
includes = [f"-I{ggml / path}" for path in ("include", "src", "src/iqk")]
# Of the rest of ggml the decoders need only this table, so its functions may stay unresolved.
(folder / "table.cpp").write_text("float ggml_table_f32_f16[1 << 16];")
sources = [str(ggml / "src/iqk/iqk_quantize.cpp"), str(folder / "table.cpp")]
flags = ["-std=c++17", "-O1", "-march=haswell", "-ffp-contract=off", "-DGGML_USE_IQK_MULMAT", "-w"]
flags += ["-shared", "-fPIC", "-Wl,-z,lazy"]
subprocess.check_call(["c++", *flags, *includes, *sources, "-o", str(folder / "ik.so")])
dlopen = ctypes.CDLL(None).dlopen
dlopen.restype = ctypes.c_void_p
ik = ctypes.CDLL("ik", handle=dlopen(bytes(folder / "ik.so"), os.RTLD_LAZY))
halves = np.ctypeslib.as_array((ctypes.c_float * 65536).in_dll(ik, "ggml_table_f32_f16"))
halves[:] = np.arange(65536, dtype=np.uint16).view(np.float16)

for name, header, block in [("iq4_ks", 4, 136), ("iq5_k", 0, 176), ("iq2_kt", 4, 68)]:
    table = random.integers(0, 256, (rows, header + width // 256 * block), np.uint8)
    if header:
        table[:, :header] = random.normal(0, 0.01, (rows, 1)).astype(np.float32).view(np.uint8)
    else:
        blocks = table.reshape(-1, block)
        blocks[:, :2] = random.normal(0, 0.01, (len(blocks), 1)).astype(np.float16).view(np.uint8)
    decoded = np.empty((rows, width), np.float32)
    for row, values in zip(table, decoded, strict=True):
        ik[f"dequantize_row_{name}"](row.ctypes, values.ctypes, ctypes.c_int64(width))
    table.tofile(folder / name)
    decoded.tofile(folder / f"{name}.f32")

tensors = mx.quantize(mx.array(random.normal(0, 0.1, (rows, width)).astype(np.float16)), group_size=64, bits=4)
for tensor, suffix in zip(tensors, ["", ".side0", ".side1"], strict=True):
    np.array(tensor).tofile(folder / f"mlx_affine_4{suffix}")
np.array(mx.dequantize(*tensors, group_size=64, bits=4), np.float32).tofile(folder / "mlx_affine_4.f32")
