"""The compiled step. On a CPU it is traced and differentiated, with no code generation, which takes minutes."""

from functools import partial

import pytest
import torch
from torch._dynamo.utils import counters

from speechpt import finetune, pretrain
from speechpt.backend.cpu import CpuBackend
from tests.support import CPU, SHRUNK, arguments, finetuning, needs_cuda, read_log

GPU_FORMS = ["common.kernels=gpu", "common.precision=fp32", "model.attention_dropout=0", "common.log_interval=1"]
DATA2VEC2 = ["--config", "data2vec2_tiny", "model.decoder_dim=16", "model.decoder_layers=1", "model.pos_conv_depth=2"]
OBJECTIVES = ["wav2vec2", "data2vec2", "ctc"]


@pytest.fixture
def no_code_generation(monkeypatch):
    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager"))


def train(objective, run, labelled, origin, *more):
    if objective == "ctc":
        shapes = ["task.num_batch_buckets=1", "model.freeze_finetune_updates=0", "model.checkpoint_activations=true"]
        assert finetune.main(finetuning(labelled, origin, run, *GPU_FORMS, *shapes, *more)) == 0
    else:
        own = [*(x for x in SHRUNK if objective == "wav2vec2" or ("final" not in x and "latent" not in x))]
        own += DATA2VEC2 if objective == "data2vec2" else ["model.encoder_layerdrop=0.3"]
        assert pretrain.main(arguments(labelled, run, *GPU_FORMS, *own, *more, updates=4)) == 0
    return read_log(run, "train")


def assert_same_training(compiled, eager, tolerance):
    for key in ("loss", "gnorm"):
        assert [line[key] for line in compiled] == pytest.approx([line[key] for line in eager], rel=tolerance)
    assert compiled[0]["compiles"] == compiled[-1]["compiles"] == 1 and eager[-1]["compiles"] == 0


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_the_compiled_step_is_one_graph_and_equals_the_eager_one(objective, labelled, origin, no_code_generation):
    breaks = sum(counters["graph_break"].values())
    own = ["common.kernels=auto", "model.attention_dropout=0.1"] if objective == "wav2vec2" else []  # a CPU's forms
    runs = (train(objective, x, labelled, origin, *CPU, *own, f"common.compile={x}") for x in ("false", "true"))
    eager, compiled = runs
    assert_same_training(compiled, eager, 1e-5)
    assert sum(counters["graph_break"].values()) == breaks


@needs_cuda
@pytest.mark.parametrize(("objective", "options"), [*((x, "null") for x in OBJECTIVES), ("wav2vec2", "graphs")])
def test_on_cuda_with_generated_code(objective, options, labelled, origin):
    torch.compiler.reset()
    more = ["--device", "cuda", "optimization.micro_batches=4", "optimization.side_by_side=2"]
    eager = train(objective, "eager", labelled, origin, *more, "common.compile=false")
    compiled = train(objective, "on", labelled, origin, *more, "common.compile=true", f"common.cuda_options={options}")
    assert_same_training(compiled, eager, 1e-3)


def test_a_runs_whole_length_decides_and_a_failed_compiler_does_not_end_it(manifests, monkeypatch, capsys):
    def broken(_graph, _inputs):
        raise OSError("no compiler here")

    asked = []
    monkeypatch.setattr(CpuBackend, "compiling_pays", lambda _, flops, *more: asked.append(flops) or len(asked) > 1)
    monkeypatch.setattr(CpuBackend, "compiled", lambda *_: torch.compile(lambda *x: x[1].waveform + 1, backend=broken))
    for updates in (2, 6):
        assert pretrain.main(arguments(manifests, "run", *CPU, *SHRUNK, updates=updates)) == 0
        said = capsys.readouterr().err
        assert ("no compiler here" in said and "goes on without it" in said) == (updates == 6)
    assert asked[1] == 3 * asked[0] > 0 and read_log("run")[-1]["num_updates"] == 6
    assert pretrain.main(arguments(manifests, "asked", *CPU, *SHRUNK, "common.compile=true")) == 2
    assert "common.compile=false" in capsys.readouterr().err
