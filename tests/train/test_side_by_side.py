"""Micro-batches side by side, the fit into a device's memory, and the gradients' sums."""

import json

import pytest
import torch

from speechpt import pretrain
from speechpt.backend import gradients
from speechpt.backend.choose import open_backend
from speechpt.backend.cpu import CpuBackend
from speechpt.backend.launch import spawn
from speechpt.data.sampler import Share
from speechpt.model.transformer import Transformer
from speechpt.tasks import make_task
from speechpt.train.memory import _evenly
from speechpt.train.step import TrainStep
from tests.backend.test_compile import OBJECTIVES, train
from tests.support import CPU, SHRUNK, arguments, before_update, needs_cuda, read_log, tiny, training_batch

SIX = "optimization.micro_batches=6"


def assert_same_log(found, expected, tolerance=1e-5):
    for key in ("loss", "gnorm", "ntokens", "nsentences", "hours_seen"):
        assert [line[key] for line in found] == pytest.approx([line[key] for line in expected], rel=tolerance), key


@pytest.mark.parametrize("where", ["gpu", "auto", pytest.param("cuda", marks=needs_cuda)])
@pytest.mark.parametrize("objective", OBJECTIVES)
def test_side_by_side_equals_accumulated(objective, where, labelled, origin, capsys):
    flags = ["--device", "cuda"] if where == "cuda" else [*CPU, f"common.kernels={where}"]
    flags += [SIX, "model.encoder_layerdrop=0.4", "dataset.num_workers=0"]
    one, three = (
        train(objective, f"run{x}", labelled, origin, *flags, f"optimization.side_by_side={x}") for x in (1, 3)
    )
    assert capsys.readouterr().err.count("3 micro-batches side by side") == 1
    assert_same_log(three, one, 1e-3 if where == "cuda" else 1e-5)


def test_ranks_take_every_micro_batch_once():
    shares = [Share(devices=3, first=rank, side_by_side=4) for rank in range(3)]
    taken = [index for step in range(shares[0].steps(20)) for share in shares for index in share.of_step(step)]
    assert taken == list(range(24))


@pytest.mark.parametrize(("count", "room", "chosen"), [(64, 14, 13), (64, 100, 64), (8, 7, 4), (7, 4, 1), (20, 9, 7)])
def test_the_last_step_has_few_dummies(count, room, chosen):
    assert _evenly(count, room) == chosen


@pytest.fixture
def small_card(monkeypatch):
    """A device that claims room for everything, and holds `rows` rows, or twice as many when it recomputes."""
    card, run_layer = {"rows": 0}, Transformer.run_layer

    def limited(transformer, index, x, real, *rest):
        if torch.is_grad_enabled() and len(real) > card["rows"] * (1 + transformer.checkpoint_activations):
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB.")
        return run_layer(transformer, index, x, real, *rest)

    monkeypatch.setattr(Transformer, "run_layer", limited)
    monkeypatch.setattr(CpuBackend, "copies_that_fit", lambda _, work: 100)
    return card


def test_a_run_finds_what_fits_and_recomputes_before_it_gives_up(small_card, manifests, capsys):
    options = [*CPU, *SHRUNK, SIX, "common.log_interval=1"]  # a micro-batch has two rows
    for rows, sign in ((12, "6 micro-batches side by side"), (5, "2 micro-batches side by side"), (1, "recomputed")):
        small_card["rows"] = rows
        assert pretrain.main(arguments(manifests, f"run{rows}", *options, updates=2)) == 0
        said = capsys.readouterr().err
        assert sign in said and ("recomputed" in said) == (rows == 1)
        assert_same_log(read_log(f"run{rows}", "train"), read_log("run12", "train"))
    small_card["rows"] = 0
    assert pretrain.main(arguments(manifests, "none", *options)) == 2
    assert "dataset.max_tokens=16000" in capsys.readouterr().err


def test_running_out_later_names_the_key_that_helps(small_card, manifests, monkeypatch, capsys):
    small_card["rows"] = 12
    before_update(monkeypatch, {2: lambda: small_card.update(rows=6)})
    assert pretrain.main(arguments(manifests, "run", *CPU, *SHRUNK, SIX)) == 2
    assert "optimization.side_by_side=3" in capsys.readouterr().err


def test_a_single_micro_batchs_gradients_are_not_copied(manifests):
    config = tiny(*SHRUNK, data=manifests)
    step, made = TrainStep(make_task(config), open_backend("cpu")), []
    name, weight = next(x for x in step.model.named_parameters() if x[0].endswith("fc1.weight"))
    weight.register_post_accumulate_grad_hook(lambda x: made.append(x.grad.data_ptr()))
    sums = step.programs[0].gradients.sums
    assert not sums
    step.accumulate(training_batch(config), last=True)
    assert [sums[name].data_ptr()] == made and weight.grad is None
    step.apply(0.0)
    assert not sums


def count_transfers(manifests):
    """On each rank: how many matrices are on their way when the backward pass reaches the first convolution."""
    config, backend, counts = tiny(*SHRUNK, "model.encoder_layerdrop=0", data=manifests), open_backend("cpu"), []
    gradients.LARGE = 64
    step = TrainStep(make_task(config), backend)
    transfers = step.programs[0].gradients._transfers
    step.model.encoder.feature_encoder.blocks[0].conv.weight.register_hook(lambda _: counts.append(len(transfers)))
    for last in (False, True):
        step.accumulate(training_batch(config, 1, [backend.ranks.index]), last)
    matrices = sum(x.numel() >= 64 for x in step.model.parameters())
    step.apply(0.0)
    if backend.ranks.leader:
        print(json.dumps([*counts, matrices, step.totals.drain()["sample_size"].item()]))


def test_gradients_travel_while_the_last_backward_pass_runs(manifests, tmp_path, capfd):
    code = f"from tests.train.test_side_by_side import count_transfers; count_transfers({str(manifests)!r})"
    assert spawn(["-c", code], 2, tmp_path) == 0
    first, last, matrices, frames = json.loads(capfd.readouterr().out.splitlines()[-1])
    config = tiny(*SHRUNK, data=manifests)
    assert first == 0 and matrices - 3 <= last < matrices
    assert frames == 2 * sum(int(training_batch(config, 1, [rank]).tokens.sum()) for rank in (0, 1))
