import numpy as np
import pytest

from speechpt.audio.reading import read
from speechpt.config.load import load_config
from speechpt.data.loader import Loader
from speechpt.data.open_split import open_split
from speechpt.data.sampler import BatchSampler, Share
from speechpt.tasks import make_task
from tests.support import write_audio, write_labelled_corpus


def loader(data, split, *overrides):
    config = load_config("tiny", [f"task.data={data}", *overrides], "finetune")
    task = make_task(config)
    corpus = task.corpus(open_split(config.task, "train"), training=True)
    if split == "valid":
        corpus = task.corpus(open_split(config.task, split), training=False)
        return Loader.for_validation(corpus, task.targets(corpus, training=False), config, Share())
    sampler = BatchSampler(corpus.buckets, 1, 1)
    return Loader.for_training(corpus, task.targets(corpus, training=True), config, sampler, Share(), range(1, 9))


@pytest.mark.parametrize(("split", "apply_mask"), [("train", True), ("train", False), ("valid", True)])
def test_rows_are_whole_clips_with_their_own_transcripts_and_masked_only_on_request(split, apply_mask, labelled):
    batches = loader(labelled, split, f"model.apply_mask={apply_mask}", "model.mask_channel_prob=0.5")
    corpus, seen = batches.corpus, set()
    for batch in batches:
        for row in np.flatnonzero(batch.clips[0]):
            seen.add(clip := int(batch.clips[0, row]) - 1)
            assert np.array_equal(batch.waveform[0, row, : batch.lengths[0, row]], read(corpus.manifest.clip(clip)))
            assert np.array_equal(batch.targets.ids[0, row, : batch.tokens[0, row]], corpus.transcripts.targets(clip))
            assert (
                batch.time_mask[0, row].any() == batch.channel_mask[0, row].any() == (apply_mask and split == "train")
            )
    assert len(seen) == len(corpus.manifest.lengths)


def test_training_leaves_out_long_clips_and_impossible_transcripts_but_validation_scores_them(tmp_path, capsys):
    data = write_labelled_corpus(tmp_path / "data")
    for file in data.glob("*.ltr"):
        file.write_text("A B " * 50 + file.read_text())
    sizes = [loader(data, split, "task.max_sample_size=36000").corpus.size for split in ("train", "valid")]
    said = capsys.readouterr().err
    assert sizes == [11, 5] and "2 clips of more than 2.25 s" in said and "line 1: this transcript needs" in said


@pytest.mark.parametrize("samples", [60000, 500])
def test_audio_that_is_not_as_long_as_listed_is_skipped_and_never_cropped(samples, tmp_path):
    data = write_labelled_corpus(tmp_path / "data")
    batches = loader(data, "valid")
    write_audio(data / "valid0.wav", samples)
    assert {clip for batch in batches for clip in batch.clips.flatten().tolist()} == {0, 2, 3, 4, 5}
    assert [read.problem for read in batches.bad_files.skipped.values()] == [
        f"it has {samples} samples, not the manifest's 15000"
    ]
