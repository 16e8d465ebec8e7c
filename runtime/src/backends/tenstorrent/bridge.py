"""Holds a Tenstorrent device for quantloom, and launches its kernels through tt-metal's JIT.

Each line of input is a launch. Each line of output is {"Ok": value} or {"Err": message}, and the
first describes the chip. A tensor is named by the file that holds its bytes on the host.
"""

import contextlib
import importlib
import importlib.metadata
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any, TypedDict

L1_PAGE_BYTES = 1024
# Every simulated core slows the others, and two are enough to split the work.
SIMULATED_CORES = 2


class Binding(TypedDict):
    path: str
    pages: int
    page_bytes: int
    changed: bool
    is_output: bool


class Launch(TypedDict):
    source: str
    l1_bytes: int
    cores: list[list[int]]
    tensors: list[Binding]
    arguments: list[int]
    addresses: list[int]


def end_children_with_this_process() -> None:
    """A simulator outlives a host that fails. This ends it by its id, once this process has ended."""
    children = []
    for status in Path("/proc").glob("[0-9]*/status"):
        with contextlib.suppress(OSError):
            if f"PPid:\t{os.getpid()}\n" in status.read_text(errors="replace"):
                children.append(status.parent.name)
    command = ["sh", "-c", 'read -r _; kill "$@"', "sh", *children]
    # The other end stays open to the last, because tt-metal still uses the simulator as it exits.
    reader, _ = os.pipe()
    subprocess.Popen(command, stdin=reader, start_new_session=True)


class Chip:
    """An open device, and the tensors that are resident on it."""

    def __init__(self) -> None:
        self.simulated = "TT_METAL_SIMULATOR" in os.environ
        # The inspector would listen on a port that two processes cannot share.
        os.environ.setdefault("TT_METAL_INSPECTOR_RPC", "0")
        if self.simulated:
            os.environ["TT_METAL_SIMULATOR"] = os.path.abspath(os.environ["TT_METAL_SIMULATOR"])
            os.environ.setdefault("TT_METAL_SLOW_DISPATCH_MODE", "1")
            # At wolfpine's default of 100, polling takes as long as the kernel.
            os.environ.setdefault("TT_SIM_CYCLES_PER_POLL", "300")
            os.environ.setdefault("WOLFPINE_PYTHON", sys.executable)
        os.chdir(sys.argv[1])
        # Imported late, because tt-metal reads its environment as it loads.
        self.ttnn: Any = importlib.import_module("ttnn")
        self.numpy: Any = importlib.import_module("numpy")
        self.device = self.ttnn.open_device(device_id=0)
        if self.simulated:
            end_children_with_this_process()
        self.grid = self.device.compute_with_storage_grid_size()
        self.resident: dict[str, Any] = {}

    def describe(self) -> dict[str, object]:
        compiler = Path(self.ttnn.__file__).parent / "runtime/sfpi/compiler/bin/riscv-tt-elf-g++"
        toolchain = [f"ttnn {importlib.metadata.version('ttnn')}"]
        if compiler.exists():
            toolchain += subprocess.check_output([compiler, "--version"], text=True).splitlines()[:1]
        driver = Path("/sys/module/tenstorrent/version")
        if not self.simulated and driver.exists():
            toolchain.append(f"driver {driver.read_text().strip()}")
        return {
            "name": self.device.arch().name.capitalize(),
            "cores": SIMULATED_CORES if self.simulated else self.grid.x * self.grid.y,
            "toolchain": ", ".join(toolchain),
        }

    def tensor(self, binding: Binding) -> Any:
        ttnn, path = self.ttnn, binding["path"]
        if path not in self.resident:
            rows = self.numpy.fromfile(path, "u1").reshape(binding["pages"], binding["page_bytes"])
            self.resident[path] = ttnn.Tensor(
                tensor=rows,
                data_type=ttnn.uint8,
                device=self.device,
                layout=ttnn.ROW_MAJOR_LAYOUT,
                mem_config=ttnn.DRAM_MEMORY_CONFIG,
            )
        return self.resident[path]

    def program(self, launch: Launch, tensors: list[Any]) -> Any:
        ttnn = self.ttnn
        own_arguments = ttnn.RuntimeArgs()
        for core, groups in enumerate(launch["cores"]):
            own_arguments[core % self.grid.x][core // self.grid.x] = groups
        cores = ttnn.num_cores_to_corerangeset(len(launch["cores"]), self.grid, row_wise=True)
        arguments = launch["arguments"]
        for position in launch["addresses"]:
            arguments[position] = tensors[arguments[position]].buffer_address()
        kernel = ttnn.KernelDescriptor(
            kernel_source=launch["source"],
            source_type=ttnn.KernelDescriptor.SourceType.SOURCE_CODE,
            core_ranges=cores,
            # All tensors are interleaved over DRAM, so they share one set of accessor arguments.
            compile_time_args=ttnn.TensorAccessorArgs(tensors[0]).get_compile_time_args(),
            runtime_args=own_arguments,
            common_runtime_args=arguments,
            config=ttnn.DataMovementConfigDescriptor(ttnn.DataMovementProcessor.RISCV_0, ttnn.NOC.RISCV_0_default),
        )
        pages = ttnn.CBFormatDescriptor(buffer_index=0, data_format=ttnn.uint32, page_size=L1_PAGE_BYTES)
        l1 = ttnn.CBDescriptor(total_size=launch["l1_bytes"], core_ranges=cores, format_descriptors=[pages])
        return ttnn.ProgramDescriptor(kernels=[kernel], semaphores=[], cbs=[l1])

    def run(self, launch: Launch) -> None:
        bindings = launch["tensors"]
        changed = {binding["path"] for binding in bindings if binding["changed"]}
        # The host frees a tensor by removing its file.
        for path in [path for path in self.resident if path in changed or not os.path.exists(path)]:
            del self.resident[path]
        tensors = [self.tensor(binding) for binding in bindings]
        self.ttnn.generic_op(tensors, self.program(launch, tensors))
        for binding, tensor in zip(bindings, tensors, strict=True):
            if binding["is_output"]:
                self.ttnn.from_device(tensor).to_numpy().astype("u1").tofile(binding["path"])

    def close(self) -> None:
        self.resident.clear()
        self.ttnn.close_device(self.device)


def main() -> None:
    # tt-metal logs to standard output, so answers take a copy of it and the log goes elsewhere.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)

    def answer(kind: str, value: object) -> None:
        print(json.dumps({kind: value}), file=answers, flush=True)

    def explain(error: Exception) -> None:
        answer("Err", str(error).partition("backtrace:")[0].strip())

    try:
        chip = Chip()
    except (ImportError, RuntimeError) as error:
        explain(error)
        return
    try:
        answer("Ok", chip.describe())
        for line in sys.stdin:
            try:
                chip.run(json.loads(line))
                answer("Ok", None)
            except (OSError, RuntimeError) as error:
                explain(error)
    finally:
        chip.close()


if __name__ == "__main__":
    main()
