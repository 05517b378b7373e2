"""Speed perturbation and mixed-in noise."""

from pathlib import Path

import numpy as np
import pytest
import soundfile

from speechpt import pretrain
from speechpt.config.load import load_config
from speechpt.data.batch import arrays_of
from speechpt.data.loader import Loader
from speechpt.data.open_split import open_split
from speechpt.data.sampler import BatchSampler, Share
from speechpt.tasks import make_task
from tests.support import CPU, SHRUNK, arguments

SPEEDS = "task.speed_perturb=[0.8,1,1.25]"


def write_tones(folder, hertz, lengths, text="A"):
    Path(folder).mkdir()
    for number, samples in enumerate(lengths):
        tone = 0.1 * np.sin(2 * np.pi * hertz * np.arange(samples) / 16000)
        soundfile.write(f"{folder}/{number}.wav", tone, 16000, "FLOAT")
    for split in ("train", "valid"):
        rows = "".join(f"{number}.wav\t{samples}\n" for number, samples in enumerate(lengths))
        Path(folder, f"{split}.tsv").write_text(f"{Path(folder).resolve()}\n{rows}")
        Path(folder, f"{split}.wrd").write_text(f"{text}\n" * len(lengths))
    return folder


def batches(command, *overrides, split="train", updates=range(1, 13)):
    config = load_config("tiny", ["task.data=speech", "dataset.num_workers=0", *overrides], command)
    task = make_task(config)
    corpus = task.corpus(open_split(config.task, split), split == "train")
    targets = task.targets(corpus, split == "train")
    if split == "valid":
        return list(Loader.for_validation(corpus, targets, config, Share()))
    return list(Loader.for_training(corpus, targets, config, BatchSampler.of(corpus, config), Share(), updates))


def waves(loaded):
    return [x[:n].numpy() for batch in loaded for x, n in zip(batch.waveform[0], batch.lengths[0], strict=True)]


def pitch(wave):
    return round(np.abs(np.fft.rfft(wave)).argmax() * 16000 / len(wave), -1)


def same(first, second):
    pairs = zip(first, second, strict=True)
    return all(x.equal(y) for a, b in pairs for x, y in zip(arrays_of(a), arrays_of(b), strict=True))


def test_a_labelled_clip_changes_its_pitch_and_length_whole_and_in_one_shape():
    write_tones("speech", 400, [20000] * 4)
    loaded = batches("finetune", SPEEDS)
    assert {(pitch(x), len(x)) for x in waves(loaded)} == {(320, 25000), (400, 20000), (500, 16000)}
    assert len({batch.waveform.shape for batch in loaded}) == 1


def test_a_crop_fills_its_row_at_every_speed():
    write_tones("speech", 400, [60000] * 4)
    assert {(pitch(x), len(x)) for x in waves(batches("pretrain", SPEEDS))} == {(x, 32000) for x in (320, 400, 500)}


def test_a_clip_keeps_its_speed_where_its_transcript_would_not_fit():
    write_tones("speech", 400, [20000] * 4, text="AB" * 28)
    assert {len(x) for x in waves(batches("finetune", SPEEDS))} == {20000, 25000}


@pytest.mark.parametrize("noise_samples", [1600, 90000])
def test_noise_is_mixed_into_its_share_of_clips_at_the_asked_ratio(noise_samples):
    write_tones("speech", 400, [16000] * 4)
    settings = [f"task.noise_data={write_tones('noise', 3000, [noise_samples] * 2)}", "task.noise_snr=[10,20]"]
    pairs = zip(waves(batches("finetune")), waves(batches("finetune", *settings)), strict=True)
    mixed = [(clean, noisy - clean) for clean, noisy in pairs if (noisy != clean).any()]
    ratios = [10 * np.log10(np.square(clean).sum() / np.square(noise).sum()) for clean, noise in mixed]
    assert 14 < len(mixed) < 34 and 10 <= min(ratios) < 13 and 17 < max(ratios) <= 20
    assert {pitch(noise) for _, noise in mixed} == {3000}
    scaled = waves(batches("finetune", *settings, "task.noise_snr=0", "task.normalize=true"))
    assert [x.var() for x in scaled] == pytest.approx([1] * len(scaled), abs=0.01)


def test_augmentation_is_a_function_of_the_seed_and_the_update_and_spares_validation():
    write_tones("speech", 400, [20000, 21000, 22000, 23000])
    settings = [SPEEDS, f"task.noise_data={write_tones('noise', 3000, [9000, 50000])}"]
    whole = batches("finetune", *settings)
    assert same(whole[6:], batches("finetune", *settings, "dataset.num_workers=1", updates=range(7, 13)))
    assert not same(whole, batches("finetune", *settings, "common.seed=2"))
    assert same(batches("finetune", *settings, split="valid"), batches("finetune", split="valid"))


def test_a_silent_or_broken_noise_costs_no_clip(capsys):
    write_tones("speech", 400, [16000] * 4)
    write_tones("noise", 0, [9000] * 3)
    Path("noise/1.wav").write_bytes(b"not audio")
    assert same(batches("finetune"), batches("finetune", "task.noise_data=noise"))
    assert capsys.readouterr().err.count("noise/1.wav is not mixed in") == 1


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("task.speed_perturb=[90,110]", "factors from 0.5 to 2"),
        ("task.noise_snr=[20,5]", "[lowest, highest]"),
        ("task.noise_data=absent", "there is no manifest absent/train.tsv"),
    ],
)
def test_bad_settings_are_named(setting, message, manifests, capsys):
    assert pretrain.main(arguments(manifests, "run", *CPU, *SHRUNK, setting)) == 2
    assert message in capsys.readouterr().err
