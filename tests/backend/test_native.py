from functools import partial

import pytest
import torch

from speechpt import pretrain
from speechpt.backend import onednn
from speechpt.config.load import load_config
from speechpt.tasks import make_task
from tests.support import (
    CPU,
    LARGE_STYLE,
    SHRUNK,
    arguments,
    assert_close,
    model_for,
    noise_of,
    read_log,
    tiny,
    training_batch,
    voice,
)


def test_torch_compile_takes_the_model_in_one_graph_for_each_shape(manifests, monkeypatch):
    """Without code generation, which takes minutes."""
    graphs = []
    keep = partial(torch.compile, fullgraph=True, backend=lambda graph, _inputs: graphs.append(graph) or graph)
    monkeypatch.setattr(torch, "compile", keep)
    for compiled in (True, False):
        assert pretrain.main(arguments(manifests, str(compiled), *CPU, *SHRUNK, f"common.compile={compiled}")) == 0
    assert len(graphs) == 2  # training and validation
    assert [line["loss"] for line in read_log("True")] == pytest.approx([line["loss"] for line in read_log("False")])


@pytest.mark.parametrize("name", ["tiny", "data2vec2_tiny"])
def test_the_model_and_its_loss_are_one_graph(name, manifests):
    config = load_config(name, [f"task.data={manifests}", "model.encoder_layers=1", "task.num_batch_buckets=1"])
    task, batch = make_task(config), training_batch(config)
    scalars = {key: torch.tensor([value]) for key, value in task.schedule(0).items()}
    inputs = model_for(config), batch, scalars, noise_of(batch)
    traced = torch.compile(task.loss, fullgraph=True, backend="eager")
    assert_close(traced(*inputs)["loss"], task.loss(*inputs)["loss"], 1e-6)


@pytest.mark.skipif(not onednn.is_available(), reason="this torch has no oneDNN")
@pytest.mark.parametrize("bias", [False, True])
def test_onednns_linear_layer_equals_torchs_on_slices_too(bias):
    torch.manual_seed(0)
    inputs = [torch.randn(shape, requires_grad=True) for shape in [(3, 101, 300), (130, 400), (130,)][: 2 + bias]]
    operands = [inputs[0][..., :200], inputs[1][:, 100:300], *inputs[2:]]
    assert operands[0].numel() * 130 > onednn.SMALLEST
    direction, results = torch.randn(3, 101, 130), []
    for linear in (onednn.linear, torch.nn.functional.linear):
        y = linear(*operands)
        results.append([y, *torch.autograd.grad(y, inputs, direction)])
    for ours, theirs in zip(*results, strict=True):
        assert_close(ours, theirs, 1e-5)


@pytest.mark.parametrize("style", [[], LARGE_STYLE], ids=["base", "large"])
def test_a_pass_without_gradients_gives_the_same_features(style, monkeypatch):
    monkeypatch.setattr(onednn, "BLOCK", 5000)
    encoder = model_for(tiny(*style)).encoder
    inputs = torch.from_numpy(voice(24002)).reshape(2, -1), torch.tensor([12001, 7000])
    expected = encoder(*inputs)
    with torch.no_grad():
        assert_close(encoder(*inputs).context[expected.real], expected.context[expected.real], 1e-5)
