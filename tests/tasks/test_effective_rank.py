import math

import pytest
import torch

from speechpt import pretrain
from speechpt.checkpoint.format import Checkpoint
from speechpt.data.loader import Loader
from speechpt.data.sampler import Share
from speechpt.tasks import make_task
from speechpt.tasks.effective_rank import GRAM, effective_rank, rank_report, rank_statistics
from speechpt.util.paths import locate
from tests.support import DEVICES, SHRUNK, arguments, load_corpus, model_for, noise_of, read_log, tiny, training_batch


def by_definition(frames):
    singular_values = torch.linalg.svdvals(frames.double())
    shares = singular_values / singular_values.sum()
    return math.exp(-(shares * shares.log()).sum())


def test_sums_over_batches_give_the_definition_whatever_the_padding_holds():
    torch.manual_seed(0)
    output = torch.randn(6, 50, 24) * torch.logspace(0, -1.5, 24) + 0.3
    real = torch.arange(50) < torch.tensor([50, 31, 0, 7, 44, 50])[:, None]
    junk = output.masked_fill(~real[..., None], math.nan)
    gram = sum(rank_statistics(junk[rows], real[rows])[GRAM] for rows in (slice(2), slice(2, 6)))
    assert rank_report({GRAM: gram}) == {"effective_rank": pytest.approx(by_definition(output[real]), rel=1e-4)}


@pytest.mark.parametrize("rank", [1, 5, 768])
def test_equally_used_directions_are_counted_at_the_width_of_base(rank):
    torch.manual_seed(0)
    directions = torch.linalg.qr(torch.randn(768, 768)).Q[:rank]
    frames = directions.repeat(math.ceil(200 / rank), 1)[None]
    gram = rank_statistics(frames, torch.ones(frames.shape[:2], dtype=torch.bool))[GRAM]
    assert effective_rank(gram) == pytest.approx(rank, rel=0.01)


@pytest.mark.parametrize("value", [0, math.nan, math.inf])
def test_no_frames_and_diverged_frames_have_no_rank(value):
    assert math.isnan(effective_rank(torch.full((4, 4), value)))


def test_training_computes_none_of_it(manifests):
    config = tiny(*SHRUNK, data=manifests)
    task, batch = make_task(config), training_batch(config)
    statistics = task.loss(model_for(config), batch, {"temp": torch.ones(1)}, noise_of(batch))
    assert statistics.keys() == task.statistics.keys() and GRAM not in statistics


@pytest.mark.parametrize("device", DEVICES[:2])
def test_a_validation_line_has_the_rank_of_the_whole_split(device, manifests):
    flags = ["--tpu"] if device == "tpu" else ["--device", device]
    assert pretrain.main(arguments(manifests, "run", *flags, *SHRUNK, "dataset.num_workers=0", updates=1)) == 0
    train, valid = read_log("run")

    checkpoint = Checkpoint(locate("run/checkpoint_1"))
    config = checkpoint.config
    model, corpus = model_for(config), load_corpus(config, "valid")
    checkpoint.load_weights(model)
    with torch.no_grad():
        batches = Loader.for_validation(corpus, make_task(config).targets(corpus, False), config, Share())
        frames = [x.encoder_output[x.real_frames] for x in map(model, batches)]
    assert len(frames) > 1 and "effective_rank" not in train
    assert valid["effective_rank"] == pytest.approx(by_definition(torch.cat(frames)), rel=1e-3)
