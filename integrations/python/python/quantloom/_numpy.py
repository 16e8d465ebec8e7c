"""The operations on NumPy arrays."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _checks, _devices, _native
from ._weight import Weight

Array = NDArray[Any]


def _view(array: Array) -> tuple[int, int]:
    return array.ctypes.data, array.nbytes


def _empty(shape: _checks.Shape, dtype: Any) -> Array:
    """A result. NumPy does not promise the 16 bytes of alignment that a gather needs."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    room = np.empty(size + 15, np.uint8)
    return np.ndarray(shape, dtype, room.data, -room.ctypes.data % 16)


def _resident(weight: Weight) -> _native.Weights:
    if weight._resident is None or weight._resident[0] is not weight.data:
        data, shape = np.ascontiguousarray(weight.data), _checks.stacked(weight.shape)
        weight.data, weight._resident = data, (data, _devices.host().weights(None, weight.format, shape, _view(data)))
    return weight._resident[1]


def gather(weight: Weight, ids: Array | None, dtype: Any) -> Array:
    dtype = np.dtype(np.float32 if dtype is None else dtype)
    output = _empty(_checks.gather(weight.shape, ids, dtype), dtype)
    if len(weight.shape) == 3:
        weight = Weight(weight.data.reshape(-1, weight.data.shape[-1]), weight.format)
    if ids is not None:
        ids = np.require(ids, requirements=["C", "A"]).reshape(-1)
        _devices.check_range(ids, weight.shape[0], "rows")
    if output.size:
        listed = None if ids is None else (_view(ids), ids.itemsize)
        _devices.host().gather(None, _resident(weight), listed, _view(output), dtype.name)
    return output


def layer(
    x: Array,
    weight: Weight,
    bias: Array | None,
    up: Weight | None,
    up_bias: Array | None,
    experts: Array | None,
    glu: str,
    limit: float | None,
    order: str,
) -> Array:
    output = _empty(_checks.layer(x, weight.shape, None if up is None else up.shape, (bias, up_bias), experts), x.dtype)
    if not output.size:
        return output
    rows = np.ascontiguousarray(x).reshape(-1, x.shape[-1])
    biases = [None if each is None else np.require(each, np.float32, ["C", "A"]) for each in (bias, up_bias)]
    views = [None if each is None else _view(each) for each in biases]
    routing = None
    if experts is not None:
        _devices.check_range(experts, weight.shape[0], "experts")
        experts = np.require(experts, np.int32, ["C", "A"])
        routing = (_view(experts), experts.shape[-1], x.ndim > experts.ndim)
    gate = None if up is None else (_resident(up), views[1], glu, limit)
    given = (_view(rows), rows.shape[0], rows.shape[1])
    _devices.host().layer(
        None, (_resident(weight), views[0]), gate, given, routing, _view(output), x.dtype.name, order, None
    )
    return output
