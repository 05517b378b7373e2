import shutil
from pathlib import Path

import numpy as np
import pytest

from speechpt.data.loader import Loader
from speechpt.data.open_split import open_split
from speechpt.data.sampler import Share
from speechpt.errors import UserError
from tests.support import load_corpus, targets_of, tiny, write_audio, write_corpus


def opened(name="train", *overrides, data="."):
    return open_split(tiny(*overrides, data=data).task, name)


def test_a_relative_root_is_also_tried_from_the_manifest(tmp_path):
    (tmp_path / "audio").mkdir()
    file = write_audio(tmp_path / "data" / "audio" / "a.wav", 5)
    Path("data/train.tsv").write_text("audio\na.wav\t5\n")
    assert opened(data="data").clip(0).file == str(file)


def test_a_name_is_found_however_its_accents_are_composed(tmp_path):
    file = write_audio(tmp_path / "\u00e9.wav", 5)
    Path("train.tsv").write_text(f"{tmp_path}\ne\u0301.wav\t5\n", encoding="utf-8")
    assert file.samefile(opened().clip(0).file)


def test_short_clips_are_left_out_and_counted(tmp_path):
    data = write_corpus(tmp_path, train=[300, 4239, 4240, 9000])
    assert (
        "2 clips, 0.00 hours; 2 left out" in load_corpus(tiny("task.min_sample_size=0", data=data), "train").describe()
    )
    assert load_corpus(tiny(data=data), "train").size == 1
    with pytest.raises(UserError, match="too short: the longest has 9000"):
        load_corpus(tiny("task.min_sample_size=9001", data=data), "train")


def test_a_moved_root_is_named_with_the_key_that_overrides_it(tmp_path):
    write_corpus(tmp_path / "before").rename(tmp_path / "after")
    with pytest.raises(UserError, match=r"line 1: the audio is not under the root folder .*before.*task.audio_root"):
        opened(data="after")
    with pytest.raises(UserError, match=r"task\.audio_root=wrong: the audio is not"):
        opened("train", "task.audio_root=wrong", data="after")
    assert opened("train", "task.audio_root=after", data="after").clip(0).file == str(tmp_path / "after/train0.wav")


def test_one_key_moves_splits_with_roots_of_their_own(tmp_path):
    for name, row in (("train", "s\\a.wav"), ("valid", "D:\\speech\\valid\\s\\a.wav")):
        file = write_audio(tmp_path / "new" / name / "s" / "a.wav", 5)
        Path(f"{name}.tsv").write_text(f"D:\\speech\\{name}\n{row}\t5\n")
        assert opened(name, "task.audio_root=new").clip(0).file == str(file)


@pytest.mark.parametrize("rates", [[8000], [44100], [8000, 16000, 48000]])
def test_lengths_that_fairseq_counted_at_the_files_rate_are_taken_to_16_khz(rates, tmp_path, monkeypatch):
    monkeypatch.setattr("speechpt.data.open_split.SAMPLED", 3)
    rows = [(f"{index}.wav", 9001 + 1000 * index, rates[index % len(rates)]) for index in range(9)]
    for name, frames, rate in rows:
        write_audio(tmp_path / name, frames, rate=rate)
    Path("train.tsv").write_text(f"{tmp_path}\n" + "".join(f"{name}\t{frames}\n" for name, frames, _ in rows))
    assert opened().lengths.tolist() == [-(-frames * 16000 // rate) for _, frames, rate in rows]


def test_a_row_whose_length_is_wrong_is_read_right_and_reported(tmp_path, capsys):
    config = tiny(data=write_corpus(tmp_path, valid=[20000] * 6))
    shutil.copy("valid.tsv", "clean.tsv")
    Path("valid.tsv").write_text(Path("valid.tsv").read_text().replace("0.wav\t20000", "0.wav\t9000"))
    Path("valid.tsv").write_text(Path("valid.tsv").read_text().replace("5.wav\t20000", "5.wav\t30000"))
    batches = Loader.for_validation(load_corpus(config, "valid"), targets_of(config), config, Share())
    lengths = np.concatenate([batch.lengths.flatten() for batch in batches])
    assert lengths[lengths > 0].tolist() == [20000] * 6
    said = capsys.readouterr().err
    assert "valid0.wav has 20000 samples, not the manifest's 9000" in said
    assert "valid5.wav, though it has 20000 samples, not the manifest's 30000" in said
