"""What a device takes at once, and what leaves it."""

import numpy as np
import pytest
import torch

import speechpt
from speechpt.__main__ import main
from speechpt.backend.choose import open_backend
from speechpt.errors import UserError
from speechpt.inference import recognition, runner
from speechpt.kernels.unpadded_encoder import UnpaddedEncoder
from tests.support import command, needs_xla, voice, write_spoken_folder


def test_a_batch_that_does_not_fit_is_halved_and_loses_nothing(recogniser, monkeypatch):
    model, waves = speechpt.load(recogniser, "cpu"), [voice(8000 + 500 * n, seed=n) for n in range(7)]
    expected, forward, room = model.logits(waves), UnpaddedEncoder.forward, 2

    def limited(encoder, waveform, lengths):
        if len(waveform) > room:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB.")
        return forward(encoder, waveform, lengths)

    monkeypatch.setattr(UnpaddedEncoder, "forward", limited)
    for found, logits in zip(model.logits(waves), expected, strict=True):
        np.testing.assert_allclose(found, logits, atol=1e-4)
    room = 0
    with pytest.raises(UserError, match=r"out of memory.*--precision"):
        model.logits(waves)


@pytest.mark.parametrize(("room", "groups"), [(2**30, [2, 8, 2]), (1, [2] * 6)])
def test_a_group_grows_only_as_far_as_its_results_fit(room, groups, recogniser, monkeypatch):
    model, sizes, compute = speechpt.load(recogniser, "cpu"), [], runner.Runner._compute
    monkeypatch.setattr(runner, "GROUP_SAMPLES", 8000)
    monkeypatch.setattr(runner, "GROUP_BYTES", room)
    monkeypatch.setattr(model._engine.backend, "inference_samples", lambda: 4000)
    monkeypatch.setattr(runner.Runner, "_compute", lambda self, group: sizes.append(len(group)) or compute(self, group))
    model.logits([voice(4000)] * 12)
    assert list(filter(None, sizes)) == groups


@needs_xla
def test_only_the_likeliest_symbols_leave_an_accelerator(recogniser, tmp_path, monkeypatch, capsys):
    open_backend("tpu")
    from speechpt.backend.xla import XlaBackend

    write_spoken_folder("audio", 2)
    (tmp_path / "words.txt").write_text("CAB\n")
    shapes, own_part = [], XlaBackend.own_part
    monkeypatch.setattr(XlaBackend, "own_part", lambda self, x: shapes.append(tuple(x.shape[3:])) or own_part(self, x))
    monkeypatch.setattr(recognition, "SEARCHED_SYMBOLS", 3)
    assert command("transcribe", recogniser, "audio") == 0
    on_the_cpu = capsys.readouterr().out
    assert main(["transcribe", str(recogniser), "audio", "--tpu"]) == 0
    assert capsys.readouterr().out == on_the_cpu
    assert main(["transcribe", str(recogniser), "audio", "--tpu", "--hotwords", "words.txt"]) == 0
    assert set(shapes) == {(), (2, 1), (2, 3)}


def test_pruned_scores_are_the_likeliest_ones():
    log_probs = torch.randn(5, 9, generator=torch.Generator().manual_seed(0)).log_softmax(-1)
    best, ids = log_probs.topk(3)
    spread = recognition._spread(9, torch.stack([ids.float(), best], 1).numpy())
    np.testing.assert_array_equal(spread, log_probs.masked_fill(log_probs < best[:, -1:], -np.inf))
