"""Several corpora in one run."""

from pathlib import Path

import numpy as np
import pytest
import torch

from speechpt import finetune, pretrain
from speechpt.checkpoint.open import open_pretrained
from speechpt.data.sampler import BatchSampler, Share
from tests.support import CPU, SHRUNK, arguments, finetuning, load_corpus, read_log, read_tensors, tiny, write_corpus


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    folder = write_corpus(tmp_path_factory.mktemp("small"), train=(9000, 12000, 31000, 17000), valid=(16000, 20000))
    (folder / "train.wrd").write_text("Z\nZY\nY A\nA\n")
    (folder / "valid.wrd").write_text("Z\nY\n")
    return folder


def audio_shares(config, devices):
    corpus = load_corpus(config, "train").weighted(config.task)
    sampler, share = BatchSampler.of(corpus, config), Share(devices, 0, devices)
    steps = share.steps(config.optimization.micro_batches)
    planned = [micro for step in range(steps, 1001 * steps) for micro in sampler.step(share, step)]
    clips = np.array([clip for micro in planned for clip in micro.clips])
    samples = np.minimum(corpus.manifest.lengths[clips], config.task.max_sample_size)
    sources = corpus.manifest.part_of(clips)
    assert len(set(sources[: len(clips) // 1000])) == 2, "the first update mixes them"
    return np.bincount(sources, samples) / samples.sum()


@pytest.mark.parametrize("devices", [1, 3])
@pytest.mark.parametrize(
    ("setting", "first"), [("weights=[1,3]", 0.25), ("weights=[0.7,0.3]", 0.7), ("sampling_alpha=0", 0.5)]
)
def test_the_shares_of_the_audio_are_the_weights(setting, first, devices, manifests, small):
    config = tiny(f"task.data=[{manifests},{small}]", f"task.{setting}", "optimization.micro_batches=4")
    assert audio_shares(config, devices) == pytest.approx([first, 1 - first], rel=0.02)


def test_a_list_of_one_corpus_gives_the_batches_of_that_corpus(manifests):
    def clips(data):
        config = tiny(data=data)
        sampler = BatchSampler.of(load_corpus(config, "train"), config)
        return [sampler.micro_batch(update, 0).clips for update in range(1, 30)]

    assert clips(f"[{manifests}]") == clips(manifests)


def test_a_mixed_run_reports_each_corpus_and_resumes_bit_for_bit(manifests, small, capsys):
    def run(name, *more):
        return pretrain.main(arguments(f"[{manifests},{small}]", name, *CPU, *SHRUNK, "task.weights=[1,1]", *more))

    assert run("whole") == 0
    said = capsys.readouterr().err
    assert said.count("50%") + said.count("50.0%") == 2 and "passes" in said
    sizes = {line.get("corpus"): line["nsentences"] for line in read_log("whole", "valid")}
    assert sizes == {None: 7, str(manifests): 5, str(small): 2}
    assert (run("stopped", "optimization.stop_time_hours=1e-9"), run("stopped")) == (75, 0)
    torch.testing.assert_close(
        *(read_tensors(open_pretrained(f"{x}/checkpoint_6")) for x in ("stopped", "whole")), rtol=0, atol=0
    )


def test_a_new_vocabulary_covers_every_corpus(labelled, small, origin):
    assert finetune.main(finetuning(f"[{labelled},{small}]", origin, "run", *CPU)) == 0
    assert set("|ABCYZ") <= set(open_pretrained("run").vocabulary.symbols) and Path("run/log.jsonl").exists()


@pytest.mark.parametrize("setting", ["task.weights=[1]", "task.weights=[1,-1]", "task.weights=[0,0]"])
def test_wrong_weights_are_refused(setting, manifests, small, capsys):
    assert pretrain.main(arguments(f"[{manifests},{small}]", "run", *CPU, setting)) == 2
    assert "task.weights" in capsys.readouterr().err
