"""After start-up XLA compiles nothing, falls back nowhere, and reads the device only to log, validate and save."""

import re
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file

from speechpt import pretrain
from speechpt.backend.choose import open_backend
from speechpt.config.load import read_request
from speechpt.config.schema import CommonConfig
from speechpt.kernels.channels_last import MatmulEncoder, PiecewiseEncoder
from speechpt.model.feature_encoder import FeatureEncoder
from speechpt.model.noise import Noise
from speechpt.model.transformer import Layer
from speechpt.tasks import make_task
from speechpt.train import run
from speechpt.train.cadence import Cadence
from speechpt.train.loop import Trainer
from tests.support import CPU, SHRUNK, arguments, needs_xla, read_log, tiny, tuned

pytestmark = needs_xla

# The rate passes through 0, the temperature through 1 and down to a floor that is also a constant of the step.
EVENTFUL = [
    "optimization.max_update=10",
    "optimization.micro_batches=2",
    "lr_scheduler.warmup_updates=3",
    "model.latent_temp=[2, 0.1, 0.5]",
    "common.log_interval=5",
    "dataset.validate_interval_updates=4",
    "checkpoint.save_interval_updates=6",
    "checkpoint.save_dir=run",
]
SMALL_DECODER = ["model.decoder_dim=16", "model.decoder_groups=2", "model.pos_conv_depth=2", "model.clone_batch=2"]
CASES = {name: (name, SHRUNK) for name in ("base", "large", "small")} | {
    "data2vec2": ("data2vec2_large", [*SHRUNK, *SMALL_DECODER, "common.precision=bf16", "common.kernels=tpu"]),
    "tiny": ("tiny", ["model.encoder_layerdrop=0.5"]),  # whole, with two buckets
    "bf16": ("base", [*SHRUNK, "common.precision=bf16", "optimization.clip_norm=1", "model.activation_dropout=0.1"]),
    "large_bf16": (
        "large",
        [
            *SHRUNK,
            "common.precision=bf16",
            "common.kernels=tpu",
            "model.activation_fn=gelu_accurate",
            "model.conv_pos=7",
        ],
    ),
    "criterion": (
        "base",
        [*SHRUNK, "criterion.infonce=false", "model.negatives_from_everywhere=true", "model.num_negatives=300"],
    ),
    "masks": (
        "base",
        [
            *SHRUNK,
            "model.require_same_masks=true",
            "model.mask_channel_prob=0.5",
            "model.mask_channel_length=4",
            "model.mask_selection=poisson",
            "model.no_mask_overlap=true",
            "model.mask_dropout=0.1",
            "model.layer_norm_first=true",
            "model.conv_bias=true",
            "model.activation_fn=relu",
        ],
    ),
    "frozen": (
        "large",
        [
            *SHRUNK,
            "model.feature_grad_mult=0",
            "model.layer_norm_first=false",
            "model.activation_fn=tanh",
            "model.mask_channel_prob=0.5",
            "model.mask_channel_before=true",
            "lr_scheduler._name=tri_stage",
        ],
    ),
    "unfolded": (
        "base",
        [
            *SHRUNK,
            "model.conv_feature_layers=[(16, 400, 320)]",
            "model.activation_fn=linear",
            "model.latent_groups=1",
            "model.latent_dim=6",
            "model.checkpoint_activations=true",
        ],
    ),
}


def counters(backend):
    from torch_xla.debug import metrics

    reads = metrics.metric_data("TransferFromDeviceTime")
    return backend.counters() | {
        "reads": reads[0] if reads else 0,
        "programs": metrics.counter_value("CachedCompile") or 0,
    }


@pytest.mark.parametrize("case", CASES)
def test_xla_stays_quiet(case, manifests, monkeypatch):
    name, overrides = CASES[case]
    request, backend = read_request(name, [*overrides, *EVENTFUL, f"task.data={manifests}"]), open_backend("tpu")
    seen, dues, train, at = [], [], Trainer.train, Cadence.at
    monkeypatch.setattr(Trainer, "train", lambda *args, **more: seen.append(counters(backend)) or train(*args, **more))
    monkeypatch.setattr(
        Cadence, "at", lambda *args: seen.append(counters(backend)) or dues.append(at(*args)) or dues[-1]
    )
    fallbacks = backend.counters()["fallbacks"]
    assert run.train(request, make_task, backend)
    seen.append(counters(backend))

    assert (seen[-1]["compiles"], seen[-1]["fallbacks"]) == (seen[0]["compiles"], fallbacks)
    assert (seen[1]["reads"], seen[1]["programs"]) == (seen[0]["reads"], seen[0]["programs"] + 3)
    saved = sum(len(load_file(file)) for file in Path("run/checkpoint_6").glob("*.safetensors"))
    saved -= 2 * (not request.draft().model.has_projection)  # an identity, for transformers
    for due, before, after in zip(dues, seen[1:], seen[2:], strict=False):
        assert after["reads"] - before["reads"] - due.log - due.validate in (
            {saved} if due.save else {0, saved} if due.validate else {0}  # a best validation is saved
        )
    lines = read_log("run")
    assert [line["num_updates"] for line in lines if line["split"] == "valid"] == [4, 8, 10]
    assert all(line["loss"] > 0 and line["skipped"] == 0 for line in lines)
    assert lines[-1]["compiles"] == seen[0]["compiles"]
    assert case == "data2vec2" or lines[-1]["temp"] == 0.1


def test_the_counters_notice_a_compilation_a_fallback_and_a_read():
    backend = open_backend("tpu")
    before = counters(backend)
    x = (torch.arange(37.0).to(backend.device) * 3).unique()
    backend.launch()
    assert len(x) == 37
    assert all(counters(backend)[name] > before[name] for name in ("compiles", "fallbacks", "reads"))


def test_tpu_kernels_run_the_tpus_forms_and_log_the_plain_runs_losses(manifests, monkeypatch):
    backend = open_backend("tpu")
    assert backend.kernels(CommonConfig())[FeatureEncoder] is MatmulEncoder
    options = [*SHRUNK, "common.log_interval=1"]
    assert pretrain.main(arguments(manifests, "plain", *CPU, *options)) == 0

    pieces, groups, conv1d, conv2d = set(), set(), F.conv1d, F.conv2d
    monkeypatch.setattr(F, "conv1d", lambda *x, **more: groups.add(more.get("groups")) or conv1d(*x, **more))
    monkeypatch.setattr(F, "conv2d", lambda *x, **more: pieces.add(len(x[0])) or conv2d(*x, **more))
    assert pretrain.main(arguments(manifests, "tpu", "--tpu", "common.kernels=tpu", *options)) == 0
    assert (pieces, groups) == ({8}, {2})
    for split, key in (("train", "loss"), ("train", "gnorm"), ("valid", "loss")):
        tpu, plain = ([line[key] for line in read_log(run, split)] for run in ("tpu", "plain"))
        assert tpu and tpu == pytest.approx(plain, rel=1e-4)


def test_dropout_masks_have_no_64_bit_tensor():
    import torch_xla

    device = open_backend("tpu").device
    layer = tuned(Layer(tiny(*SHRUNK, "model.activation_dropout=0.1").model), open_backend("tpu")).to(device)
    x = torch.ones(2, 5, 16).to(device).requires_grad_()
    y = layer(x, torch.ones(2, 5, dtype=torch.bool).to(device), Noise(torch.ones(2, dtype=torch.int32).to(device)))
    program = torch_xla._XLAC._get_xla_tensors_hlo([y, *torch.autograd.grad(y.sum(), x)])
    assert len(re.findall(r"pred\[2,[0-9,]+\]\S* compare\(.*direction=LT", program)) >= 4  # one for each site
    assert not re.findall(r"[suf]64\[[0-9][0-9,]*\]", program)


def test_no_compilation_cache_is_started_on_a_tpu(monkeypatch):
    """A TPU cannot load a cached program (pytorch/xla#9094), so copying them only costs time."""
    open_backend("tpu")
    from speechpt.backend import xla

    started = []
    monkeypatch.setattr(xla.runtime, "device_type", lambda: "TPU")
    monkeypatch.setattr(xla.runtime, "initialize_cache", started.append)
    monkeypatch.setattr(xla.torch_xla._XLAC, "_xla_computation_cache_is_initialized", lambda: False)
    monkeypatch.setattr(xla.chips, "tpu_chips", lambda: ["TPU v5e"])
    assert xla.XlaBackend(False, None).kernels(CommonConfig())[FeatureEncoder] is PiecewiseEncoder and not started
