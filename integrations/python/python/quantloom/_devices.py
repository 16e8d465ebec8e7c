"""Which device runs a call."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import importlib.util
import os
import warnings
from pathlib import Path
from typing import Any

from . import _native

_gpus: dict[int, _native.Device] = {}


@functools.cache
def _load_nvrtc() -> None:
    """PyTorch's wheels bring NVRTC in the package `nvidia`, which is on no library path."""
    package = importlib.util.find_spec("nvidia")
    for folder in (package and package.submodule_search_locations) or []:
        # NVRTC later asks for its built-ins by name.
        for pattern in ("libnvrtc-builtins.so.*", "libnvrtc.so.*"):
            for path in Path(folder).glob(f"*/lib/{pattern}"):
                ctypes.CDLL(str(path))


@functools.cache
def _open(name: str) -> _native.Device:
    if name == "cuda":
        _load_nvrtc()
    return _native.Device(name, None)


def gpu(name: str, index: int) -> _native.Device:
    """The device of one of PyTorch's GPUs."""
    if index not in _gpus:
        _load_nvrtc()
        _gpus.setdefault(index, _native.Device(name, index))
    return _gpus[index]


@functools.cache
def host(prefers_cpu: bool = False) -> _native.Device:
    """The device for arrays on the host. A CPU that is preferred goes first, as it needs no copies."""
    if chosen := os.environ.get("QUANTLOOM_DEVICE"):
        return _open(chosen)
    opened = []
    for name in ["cpu-jit"] * prefers_cpu + ["cuda", "hip", "metal", "vulkan", "cpu-jit"]:
        with contextlib.suppress(RuntimeError):
            opened.append(_open(name))
            if opened[-1].is_hardware:
                return opened[-1]
    if not opened:
        warnings.warn(
            "quantloom found no GPU and was built without LLVM, so it is using its slow interpreter", stacklevel=2
        )
    return opened[0] if opened else _open("cpu")


def host_device() -> str:
    """The name of the device that runs calls on NumPy arrays: `$QUANTLOOM_DEVICE`, or else the best that there is."""
    return host().name


def check_ids() -> None:
    """Waits for every GPU, and raises IndexError if an id in a tensor there has been out of range since the last check.

    Such an id gives zeros, because a call on a GPU does not wait for its result.
    """
    for index, device in list(_gpus.items()):
        import torch

        torch.cuda.synchronize(index)
        if device.take_bad_id():
            raise IndexError(f"an id on GPU {index} was out of range")


def check_range(ids: Any, count: int, what: str) -> None:
    """Checks an array or a tensor of ids on the host, where that costs no wait."""
    bad = ids[(ids < 0) | (ids >= count)]
    if len(bad):
        raise IndexError(f"the id {int(bad[0])} is out of range: there are {count} {what}")
