"""PyTorch tensors, on the CPU and on a GPU if there is one."""

import copy
import re

import gguf
import numpy as np
import pytest
import quantloom
import quantloom.nn
import torch
import transformers
from conftest import ROOT

needs_a_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="NOT RUN: there is no GPU")
on_each_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_a_gpu)])
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@on_each_device
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_tensors_give_the_bits_of_arrays(q8_0, device, dtype):
    (weight, floats), wide = q8_0(6, 64), torch.randn(5, 2, 80, device=device).to(dtype)
    moved, bias = weight.to(device), torch.randn(6)
    for x in (wide[..., 3:67], wide[:, 0, 8:72], wide[0, 0, :64].expand(3, 64), wide[..., :64].transpose(0, 1)):
        wanted = torch.from_numpy(quantloom.linear(x.float().cpu().numpy(), weight, bias.numpy())).to(dtype)
        assert torch.equal(quantloom.linear(x, moved, bias.to(device)).cpu(), wanted)
    ids = torch.tensor([[5, 0], [1, 1]], device=device).T
    assert torch.equal(quantloom.embedding(ids, moved, dtype).cpu(), torch.from_numpy(floats)[ids.cpu()].to(dtype))
    # The tensor is the weight, and not a copy of it.
    moved.data.zero_()
    assert not quantloom.dequantize(moved).any()


def layer_arguments(q8_0, device):
    (matrix, _), (gate, _), (up, _) = q8_0(4, 64), q8_0(3, 4, 64), q8_0(3, 4, 64)
    matrix, gate, up = (each.to(device).data for each in (matrix, gate, up))
    floats = lambda *shape: torch.randn(shape, device=device, requires_grad=True)  # noqa: E731
    ids = torch.tensor([[0, 2], [1, 2]], device=device)
    yield floats(2, 3, 64), matrix, "Q8_0", floats(4), None, "", None, None, "", None, "serial"
    yield floats(2, 64), gate, "Q8_0", floats(3, 4), up, "Q8_0", floats(4), ids, "swiglu-oai", 1.0, "serial"


@on_each_device
def test_the_operations_pass_opcheck(q8_0, device):
    for arguments in layer_arguments(q8_0, device):
        torch.library.opcheck(torch.ops.quantloom.layer.default, arguments)
    for ids in (None, torch.tensor([[3], [0]], device=device)):
        torch.library.opcheck(
            torch.ops.quantloom.gather.default, (q8_0(4, 64)[0].to(device).data, "Q8_0", ids, torch.bfloat16)
        )


@pytest.mark.parametrize("glu", ["swiglu", "swiglu-oai", "geglu"])
@pytest.mark.parametrize("x_shape", [(5, 64), (5, 2, 64)])
def test_gradients_are_those_of_the_decoded_weights(q8_0, glu, x_shape):
    (gate, gate_floats), (up, up_floats), ids = q8_0(3, 4, 64), q8_0(3, 4, 64), torch.randint(3, (5, 2))
    # Multiples of 1/128 with a peak of 127/128 are quantised to themselves.
    x = (torch.randint(-127, 128, x_shape).index_fill(-1, torch.tensor([0, 32]), 127) / 128).requires_grad_()
    bias, weighting = torch.randn(3, 4, requires_grad=True), torch.randn(5, 2, 4)
    got = quantloom.gated_linear(x, gate.to("cpu"), up.to("cpu"), bias, glu=glu, limit=1.0, experts=ids)
    product = lambda floats: (torch.from_numpy(floats)[ids] @ x.reshape(5, -1, 64, 1)).squeeze(-1)  # noqa: E731
    g, u = (product(gate_floats) + bias[ids]).clamp(max=1), product(up_floats).clamp(-1, 1)
    gelu = torch.nn.functional.gelu(g, approximate="tanh")
    wanted = {"swiglu": g * g.sigmoid() * u, "swiglu-oai": g * (1.702 * g).sigmoid() * (u + 1), "geglu": gelu * u}[glu]
    torch.testing.assert_close(got, wanted)
    torch.testing.assert_close(*(torch.autograd.grad((y * weighting).sum(), (x, bias)) for y in (got, wanted)))


def small_model(q8_0):
    model = torch.nn.Sequential(
        torch.nn.Embedding(10, 64), torch.nn.Linear(64, 32), torch.nn.ReLU(), torch.nn.Linear(32, 8)
    )
    weights = {"0.weight": q8_0(10, 64)[0], "1.weight": q8_0(32, 64)[0], "3.weight": q8_0(8, 32)[0]}
    assert quantloom.nn.replace_layers(model, weights) == ["0", "1", "3"]
    return model


@on_each_device
def test_a_model_compiles_with_no_graph_break(q8_0, device):
    model, ids, extra = small_model(q8_0).to(device), torch.tensor([1, 9, 4], device=device), q8_0(2, 32)[0].to(device)
    whole = lambda ids: quantloom.linear(model(ids).repeat(1, 4), extra)  # noqa: E731
    compiled = torch.compile(whole, fullgraph=True)
    assert torch.equal(compiled(ids), whole(ids))
    assert torch.equal(compiled(ids[:2]), whole(ids[:2]))
    torch.testing.assert_close(*(torch.autograd.grad(run(ids).sum(), model[1].bias) for run in (compiled, whole)))
    assert copy.deepcopy(model).bfloat16()(ids).dtype == torch.bfloat16


def test_lora_trains_over_frozen_weights(q8_0):
    layer, x, target = quantloom.nn.Linear(q8_0(8, 64)[0]), torch.randn(4, 64), torch.randn(4, 8)
    down, up = (torch.randn(64, 4) / 8).requires_grad_(), torch.zeros(4, 64, requires_grad=True)
    optimiser, losses = torch.optim.Adam([down, up], 0.02), []
    for _ in range(80):
        losses.append((layer(x + x @ down @ up) - target).square().mean())
        optimiser.zero_grad()
        losses[-1].backward()
        optimiser.step()
    assert losses[-1] < losses[0] / 100


@needs_a_gpu
def test_a_cuda_graph_captures_a_model(q8_0):
    model, ids, graph = (
        small_model(q8_0).cuda(),
        torch.zeros(64, dtype=torch.long, device="cuda"),
        torch.cuda.CUDAGraph(),
    )
    with torch.no_grad():
        model(ids)
        with torch.cuda.graph(graph):
            result = model(ids)
        ids.random_(10)
        graph.replay()
        assert torch.equal(result, model(ids))
        quantloom.check_ids()
        model(ids + 10)
    with pytest.raises(IndexError):
        quantloom.check_ids()


def test_a_mistake_is_named(q8_0):
    weight, model = q8_0(4, 64)[0], torch.nn.Sequential(torch.nn.Linear(64, 4), torch.nn.Linear(4, 4))
    mistakes = [
        (TypeError, "Weight.to", lambda: quantloom.linear(torch.ones(64), weight)),
        (TypeError, "x is float64", lambda: quantloom.linear(torch.ones(64).double(), weight.to("cpu"))),
        (IndexError, "the id -1", lambda: quantloom.embedding(torch.tensor([-1]), weight.to("cpu"))),
        (ValueError, "on meta", lambda: quantloom.linear(torch.ones(64), weight.to("meta"))),
        (
            ValueError,
            "1.weight has the shape",
            lambda: quantloom.nn.replace_layers(model, {"0.weight": weight, "1.weight": weight}),
        ),
        (ValueError, "no quantised tensor", lambda: quantloom.nn.replace_layers(model, {"other.weight": weight})),
    ]
    for kind, words, call in mistakes:
        with pytest.raises(kind, match=words):
            call()
    assert type(model[0]) is torch.nn.Linear


@pytest.fixture(scope="module")
def smollm2(tmp_path_factory):
    """A folder with SmolLM2 as `model.gguf`, in the names and the order of rows that llama.cpp's converter gives it."""
    model, folder = (
        transformers.AutoModelForCausalLM.from_pretrained(SMOLLM2, dtype=torch.float32),
        tmp_path_factory.mktemp("smollm2"),
    )
    config, writer = model.config, gguf.GGUFWriter(folder / "model.gguf", "llama")
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, tensor in model.named_parameters():
        values, name = tensor.detach().numpy(), names.get_name(name, [".weight"])
        if re.search("attn_[qk]", name):
            halves = np.split(values.reshape(-1, config.head_dim, values.shape[1]), 2, axis=1)
            values = np.stack(halves, axis=2).reshape(values.shape)
        kind = gguf.GGMLQuantizationType["F32" if values.ndim == 1 else "Q5_0" if "ffn_up" in name else "Q8_0"]
        writer.add_tensor(name, gguf.quantize(values, kind), raw_dtype=kind)
    for write in (
        writer.write_header_to_file,
        writer.write_kv_data_to_file,
        writer.write_tensors_to_file,
        writer.close,
    ):
        write()
    return folder


def test_the_manuals_examples_run_and_smollm2_answers(smollm2, monkeypatch, capsys):
    monkeypatch.chdir(smollm2)
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    scopes = [{} for _ in examples]
    for example, scope in zip(examples, scopes, strict=True):
        exec(example, scope)
    assert "Paris" in capsys.readouterr().out
    kinds = [type(module) for module in scopes[-1]["model"].modules()]
    assert (kinds.count(quantloom.nn.Linear), kinds.count(quantloom.nn.Embedding), kinds.count(torch.nn.Linear)) == (
        211,
        1,
        0,
    )
