"""The operations on PyTorch tensors, registered as `torch.ops.quantloom`."""

from __future__ import annotations

import functools
import math
import weakref
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor

from . import _checks, _devices, _native
from ._weight import dtype_name

_PLAIN = (Tensor, torch.nn.Parameter)
_format = functools.cache(_native.format)
# For a device that cannot read the host's memory: its copy of each tensor of weights, and that tensor's version.
_copies: dict[tuple[Any, ...], tuple[int, _native.Weights]] = {}


def _decoded(shape: _checks.Shape, format: str) -> _checks.Shape:
    _, block_weights, block_bytes = _format(format)
    if len(shape) not in (2, 3) or shape[-1] % block_bytes:
        raise ValueError(f"a weight's data has the shape {tuple(shape)}, which is not rows of {format}")
    return (*shape[:-1], shape[-1] // block_bytes * block_weights)


def shape_of(data: Tensor, format: str) -> _checks.Shape:
    """The shape of the weights that `data` holds."""
    _checks.require_dtype("a weight's data", data.dtype, ("uint8",))
    return _decoded(data.shape, format)


def _view(tensor: Tensor) -> tuple[int, int]:
    return tensor.data_ptr(), tensor.nbytes


def _require_one_device(data: Tensor, *others: Tensor | None) -> None:
    for other in others:
        if other is not None and other.device != data.device:
            raise ValueError(f"the weight is on {data.device}, and another tensor on {other.device}")


@functools.cache
def _device(device: torch.device) -> _native.Device:
    if device.type == "cpu":
        return _devices.host(prefers_cpu=True)
    if device.type != "cuda":
        raise ValueError(f"the tensors are on {device}, and must be on cpu or cuda")
    return _devices.gpu("hip" if torch.version.hip else "cuda", device.index)


def _stream(data: Tensor) -> int | None:
    """The current stream, if the weights are on a GPU. `torch.cuda.current_stream` takes a fifth of a call."""
    return torch._C._cuda_getCurrentRawStream(data.get_device()) if data.is_cuda else None


@functools.lru_cache(4096)
def _in_place(device: _native.Device, format: str, shape: torch.Size, address: int) -> _native.Weights:
    """Weights that only point to their bytes, and so suit any tensor of that shape there."""
    return device.weights(0, format, _stacked(shape, format), (address, shape.numel()))


def _stacked(shape: torch.Size, format: str) -> tuple[int | None, int, int]:
    return _checks.stacked(_decoded(shape, format))


def _weights(device: _native.Device, stream: int | None, data: Tensor, format: str) -> _native.Weights:
    if not data.is_contiguous():
        raise ValueError("a weight's data must be contiguous")
    if stream is not None or device.name == "cpu-jit":
        return _in_place(device, format, data.shape, data.data_ptr())
    key, version = (format, _stacked(data.shape, format), _view(data)), 0 if data.is_inference() else data._version
    if key not in _copies:
        weakref.finalize(data.untyped_storage(), _copies.pop, key, None)
    if key not in _copies or _copies[key][0] != version:
        _copies[key] = version, device.weights(None, *key)
    return _copies[key][1]


def _gather_result(data: Tensor, format: str, ids: Tensor | None, dtype: torch.dtype) -> Tensor:
    _require_one_device(data, ids)
    return data.new_empty(_checks.gather(shape_of(data, format), ids, dtype), dtype=dtype)


def _gather(data: Tensor, format: str, ids: Tensor | None, dtype: torch.dtype) -> Tensor:
    device, stream, output = _device(data.device), _stream(data), _gather_result(data, format, ids, dtype)
    if ids is not None:
        ids = ids.contiguous()
        if stream is None:
            _devices.check_range(ids.reshape(-1), data.shape[0], "rows")
    if output.numel():
        table, listed = (
            _weights(device, stream, data.flatten(0, -2), format),
            None if ids is None else (_view(ids), ids.itemsize),
        )
        device.gather(stream, table, listed, _view(output), dtype_name(dtype))
    return output


def _layer_shape(
    x: Tensor,
    data: Tensor,
    format: str,
    bias: Tensor | None,
    up: Tensor | None,
    up_format: str,
    up_bias: Tensor | None,
    experts: Tensor | None,
    *_: object,
) -> _checks.Shape:
    _require_one_device(data, x, bias, up, up_bias, experts)
    up_shape = None if up is None else shape_of(up, up_format)
    return _checks.layer(x, shape_of(data, format), up_shape, (bias, up_bias), experts)


def _layer_result(x: Tensor, *rest: Any) -> Tensor:
    return x.new_empty(_layer_shape(x, *rest))


class _Kind(NamedTuple):
    """All that the checks ask of a tensor."""

    shape: torch.Size
    dtype: torch.dtype
    device: torch.device
    ndim: int


@functools.lru_cache(4096)
def _checked(format: str, up_format: str, *kinds: tuple[Any, ...] | None) -> tuple[Any, ...]:
    """What follows from the shape, type and device of each of a layer's tensors, which are checked once."""
    x, data, bias, up, up_bias, experts = (_Kind._make((*kind, len(kind[0]))) if kind else None for kind in kinds)
    shape = _layer_shape(*cast(Any, (x, data, format, bias, up, up_format, up_bias, experts)))
    assert x
    return _device(x.device), shape, dtype_name(x.dtype), math.prod(x.shape[:-1]), x.shape[-1]


def _layer(
    x: Tensor,
    data: Tensor,
    format: str,
    bias: Tensor | None,
    up: Tensor | None,
    up_format: str,
    up_bias: Tensor | None,
    experts: Tensor | None,
    glu: str,
    limit: float | None,
    order: str,
) -> Tensor:
    kinds = [
        None if each is None else (each.shape, each.dtype, each.device)
        for each in (x, data, bias, up, up_bias, experts)
    ]
    device, shape, dtype, count, width = _checked(format, up_format, *kinds)
    output, stream = x.new_empty(shape), _stream(data)
    if 0 in shape:
        return output
    rows, stride = x, width
    if not x.is_contiguous():
        rows = x.reshape(-1, width)
        if rows.stride(1) != 1 or rows.stride(0) < width:
            rows = rows.clone(memory_format=torch.contiguous_format)
        stride = rows.stride(0)
    given = ((rows.data_ptr(), ((count - 1) * stride + width) * rows.itemsize), count, stride)
    # Whatever is made here has to live until its work is on the stream.
    bias = None if bias is None else bias.float().contiguous()
    pieces: list[Tensor] = []
    routing = None
    if experts is not None:
        if stream is None:
            _devices.check_range(experts.reshape(-1), data.shape[0], "experts")
        # Narrowing alone would wrap a bad id into range.
        experts = (experts if experts.dtype == torch.int32 else experts.clamp(-1, data.shape[0]).int()).contiguous()
        routing = (_view(experts), experts.shape[-1], x.ndim > experts.ndim)

    def scratch(size: int) -> int:
        pieces.append(piece := data.new_empty(size))
        return piece.data_ptr()

    gate = None
    if up is not None:
        up_bias = None if up_bias is None else up_bias.float().contiguous()
        gate = (_weights(device, stream, up, up_format), None if up_bias is None else _view(up_bias), glu, limit)
    tensor = (_weights(device, stream, data, format), None if bias is None else _view(bias))
    device.layer(stream, tensor, gate, given, routing, _view(output), dtype, order, scratch)
    return output


def _is_watched(*tensors: Tensor | None) -> bool:
    """Whether PyTorch has to see a call on these: to compile, trace, transform or differentiate it."""
    if torch.compiler.is_compiling() or torch._C._is_tracing() or torch._C._is_torch_function_mode_enabled():
        return True
    if torch._C._len_torch_dispatch_stack() or torch._C._are_functorch_transforms_active():
        return True
    has_gradients = torch.is_grad_enabled()
    for tensor in tensors:
        if tensor is not None and (type(tensor) not in _PLAIN or (has_gradients and tensor.requires_grad)):
            return True
    return False


def gather(data: Tensor, format: str, ids: Tensor | None, dtype: torch.dtype) -> Tensor:
    """`torch.ops.quantloom.gather`. An eager call goes round the dispatcher, which would double its time."""
    run = torch.ops.quantloom.gather if _is_watched(data, ids) else _gather
    return run(data, format, ids, dtype)  # type: ignore[no-any-return, unused-ignore]


def layer(x: Tensor, data: Tensor, format: str, bias: Tensor | None, *rest: Any) -> Tensor:
    """`torch.ops.quantloom.layer`, likewise."""
    up, _, up_bias, experts = rest[:4]
    run = torch.ops.quantloom.layer if _is_watched(x, data, bias, up, up_bias, experts) else _layer
    return run(x, data, format, bias, *rest)  # type: ignore[no-any-return, unused-ignore]


def _glu(kind: str, limit: float | None, gate: Tensor, up: Tensor) -> Tensor:
    """What the kernels compute, in operations that PyTorch can differentiate."""
    if limit is not None:
        gate, up = gate.clamp(max=limit), up.clamp(-limit, limit)
    if kind == "swiglu-oai":
        return gate * torch.sigmoid(1.702 * gate) * (up + 1)
    return up * (
        torch.nn.functional.silu(gate) if kind == "swiglu" else torch.nn.functional.gelu(gate, approximate="tanh")
    )


def _transposed(
    gradient: Tensor, data: Tensor, format: str, bias: Tensor | None, experts: Tensor | None
) -> tuple[Tensor, Tensor | None]:
    """The gradients of a product's input, with a row for each result, and of its bias, as if nothing were rounded."""
    rows, chosen = gradient.reshape(-1, gradient.shape[-1]), None
    if experts is None:
        back = gradient @ torch.ops.quantloom.gather(data, format, None, gradient.dtype)
    else:
        # Each expert meets every row, so that no shape depends on the ids.
        chosen = (experts.reshape(-1, 1) == torch.arange(data.shape[0], device=data.device)).to(gradient.dtype)
        back = rows.new_zeros(rows.shape[0], shape_of(data, format)[-1])
        for expert in range(data.shape[0]):
            back = back + (rows * chosen[:, expert, None]) @ torch.ops.quantloom.gather(
                data[expert], format, None, rows.dtype
            )
        back = back.reshape(*experts.shape, back.shape[-1])
    if bias is None:
        return back, None
    sums = rows.sum(0) if chosen is None else chosen.T @ rows
    return back, sums.sum_to_size(bias.shape).to(bias.dtype)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, data, ctx.format, bias, up, ctx.up_format, up_bias, experts, ctx.glu, ctx.limit, ctx.order = inputs
    ctx.x_dimensions = x.ndim
    # Only a gate's gradient depends on the input.
    ctx.save_for_backward(None if up is None else x, data, bias, up, up_bias, experts)


def _backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    x, data, bias, up, up_bias, experts = ctx.saved_tensors
    tensors, gradients = [(data, ctx.format, bias)], [gradient]
    if up is not None:
        tensors.append((up, ctx.up_format, up_bias))
        products = [
            torch.ops.quantloom.layer(x, *tensor, None, "", None, experts, "", None, ctx.order) for tensor in tensors
        ]
        gradients = torch.func.vjp(functools.partial(_glu, ctx.glu, ctx.limit), *products)[1](gradient)
    backs, biases = zip(
        *(_transposed(each, *tensor, experts) for each, tensor in zip(gradients, tensors, strict=True)), strict=True
    )
    back = functools.reduce(torch.add, backs)
    back = back.sum(-2) if back.ndim > ctx.x_dimensions else back
    return back, None, None, biases[0], None, None, None if up is None else biases[1], None, None, None, None


_library: Any = torch.library.Library("quantloom", "DEF")  # type: ignore[no-untyped-call, unused-ignore]
_library.define("gather(Tensor data, str format, Tensor? ids, ScalarType dtype) -> Tensor")
_library.define(
    "layer(Tensor x, Tensor data, str format, Tensor? bias, Tensor? up, str up_format, Tensor? up_bias, "
    "Tensor? experts, str glu, float? limit, str order) -> Tensor"
)
_library.impl("gather", _gather, "CompositeExplicitAutograd")
_library.impl("layer", _layer, "CompositeExplicitAutograd")
torch.library.register_fake("quantloom::gather", _gather_result, lib=_library)
torch.library.register_fake("quantloom::layer", _layer_result, lib=_library)
torch.library.register_autograd("quantloom::layer", _backward, setup_context=_save, lib=_library)
