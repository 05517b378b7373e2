import math

import pytest
import torch
import torch.nn.functional as F

from speechpt.tasks.wav2vec2 import Wav2Vec2Task
from tests.support import NO_DROPOUT, assert_close, model_for, noise_of, statistics_and_gradients, tiny, training_batch


def plain_logits(predictions, batch, everywhere, temperature):
    """[slot, 1 + negatives], the target first, from gathered candidates."""
    rows = []
    for row, size in enumerate(batch.tokens[0].tolist()):
        for slot in range(size):
            target = batch.targets.frames[0, row, slot].long() if everywhere else torch.tensor(slot)
            chosen = torch.cat([target[None], torch.repeat_interleave(batch.targets.negatives[0, row, slot].long())])
            logits = F.cosine_similarity(predictions.context[row, slot][None], predictions.candidates[row, chosen])
            twin = (predictions.codes[row, chosen] == predictions.codes[row, target]).all(-1)
            twin[0] = False
            rows.append((logits / temperature).masked_fill(twin, -math.inf))
    return torch.stack(rows)


@pytest.mark.parametrize("temperature", [0.1, 0.005])
@pytest.mark.parametrize("everywhere", [False, True])
@pytest.mark.parametrize("infonce", [True, False])
def test_one_matmul_with_counts_equals_gathered_negatives(infonce, everywhere, temperature, manifests):
    options = [f"criterion.infonce={infonce}", f"model.negatives_from_everywhere={everywhere}"]
    config = tiny(*options, f"model.logit_temp={temperature}", "model.latent_vars=4", data=manifests)
    batch = training_batch(config)
    predictions = model_for(config)(batch, torch.tensor([2.0]), noise_of(batch))
    statistics = Wav2Vec2Task(config).statistics_of(predictions, batch)

    logits = plain_logits(predictions, batch, everywhere, temperature)
    kept, labels = logits.isfinite(), (torch.arange(logits.shape[1]) == 0).float().expand_as(logits)
    assert not kept.all()
    if infonce:
        plain = F.cross_entropy(logits, torch.zeros(len(logits), dtype=torch.long), reduction="sum")
    else:
        plain = F.binary_cross_entropy_with_logits(logits[kept], labels[kept], reduction="sum")
    assert_close(statistics["loss_0"], plain, 1e-5)
    inputs = [predictions.context, predictions.candidates]
    for pair in zip(torch.autograd.grad(statistics["loss_0"], inputs), torch.autograd.grad(plain, inputs), strict=True):
        assert_close(*pair)
    assert statistics["accuracy"] == ((logits.argmax(1) == 0) & (logits.argmin(1) != 0)).sum() > 0
    assert statistics["sample_size"] == len(logits)


@pytest.mark.parametrize("everywhere", [False, True])
def test_perplexities_cover_the_quantized_real_frames(everywhere, manifests):
    config = tiny(f"model.negatives_from_everywhere={everywhere}", data=manifests)
    model, batch, task = model_for(config).eval(), training_batch(config, update=2), Wav2Vec2Task(config)
    encoded = model.encoder(batch.waveform[0], batch.lengths[0])
    assert not encoded.real.all()
    frames = encoded.normed_features[encoded.real if everywhere else batch.time_mask[0]]
    logits = model.quantizer.projection(frames).view(-1, 2, 16)
    with torch.no_grad():
        report = task.report(task.statistics_of(model(batch), batch))
    for name, shares in (("prob", logits.softmax(-1)), ("code", F.one_hot(logits.argmax(-1), 16).float())):
        expected = torch.distributions.Categorical(shares.mean(0)).perplexity().sum().item()
        assert report[f"{name}_perplexity"] == pytest.approx(expected, rel=1e-4)


def test_a_collapsed_codebook_reads_as_it_does_in_fairseq(manifests):
    config = tiny(*NO_DROPOUT, "model.latent_vars=320", data=manifests)
    model = model_for(config)
    with torch.no_grad():
        model.quantizer.projection.bias[[0, 320]] = 1e4
    statistics, gradients = statistics_and_gradients(model, config, training_batch(config))
    expected = {"loss_0": 0, "loss_1": 0.144, "accuracy": 1, "code_perplexity": 2}
    report = Wav2Vec2Task(config).report(statistics)
    assert {name: report[name] for name in expected} == pytest.approx(expected, abs=1e-3)
    assert all(gradient.isfinite().all() for gradient in gradients.values())


def test_a_target_that_only_ties_is_not_correct(manifests):
    config = tiny(data=manifests)
    batch = training_batch(config)
    predictions = model_for(config).eval()(batch)
    distinct = torch.arange(predictions.codes.shape[1], dtype=torch.int32)[:, None].expand_as(predictions.codes)
    tied = predictions._replace(context=torch.zeros_like(predictions.context), codes=distinct)
    with torch.no_grad():
        report = Wav2Vec2Task(config).report(Wav2Vec2Task(config).statistics_of(tied, batch))
    assert (report["accuracy"], report["loss_0"]) == pytest.approx((0, math.log2(21)))
