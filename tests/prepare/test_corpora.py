"""`speechpt manifest` on other toolkits' corpora, with its checks, splits and shards."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
import soundfile

from speechpt import pretrain
from speechpt.audio.reading import read
from speechpt.manifest import main
from speechpt.prepare import shards
from tests.support import CPU, SHRUNK, arguments, listed, read_log, voice, write_audio


def lines(name):
    return Path("data_manifests", name).read_text().splitlines()


def test_a_kaldi_folder_becomes_segments_of_channels_with_their_own_labels(tmp_path, capsys):
    both = np.stack([voice(96000, seed) for seed in (0, 1)], 1)
    soundfile.write("call.sph", both, 16000, "PCM_16", format="NIST")
    Path("kaldi").mkdir()
    pipes = [f"{side} sph2pipe -f wav -p -c {n} {tmp_path}/call.sph |\n" for n, side in enumerate("AB", 1)]
    Path("kaldi/wav.scp").write_text("".join(pipes) + f"C {tmp_path}/gone.wav\n")
    Path("kaldi/segments").write_text("u3 B 1.5 4\nu1 A 3 6.2\nu2 A 0 2.5\nu4 C 0 1\nu5 A 5.8 9\nu6 B 4 5\n")
    Path("kaldi/text").write_text("u1 Two, too.\nu2 One!\nu3 It\u2019s three\nu4 four\nu5 five\n")
    assert main(["kaldi", "--split", "train"]) == 0
    assert lines("train.wrd") == ["one", "two too", "it's three"]
    for clip, wave in zip(listed(), (both[:40000, 0], both[48000:, 0], both[24000:64000, 1]), strict=True):
        np.testing.assert_allclose(read(clip), wave, atol=1e-4)
    said = capsys.readouterr().out
    for part in ("no such file: gone.wav", "not within the recording", "has no transcript", "! (1)"):
        assert part in said


def test_common_voice_keeps_its_splits_and_its_own_lists(tmp_path, capsys):
    Path("cv").mkdir()
    for split, text in (("train", "Ab ba."), ("dev", "Zed?"), ("test", "Q")):
        write_audio(tmp_path / "cv" / "clips" / f"{split}.mp3", 48000, len(split), rate=48000)
        Path(f"cv/{split}.tsv").write_text(f"client_id\tpath\tsentence\n{split}\t{split}.mp3\t{text}\n")
    assert main(["cv", "cv"]) == 2 and "would be replaced" in capsys.readouterr().err
    assert main(["cv", "--text-case", "upper"]) == 0
    assert [lines(f"{split}.wrd") for split in ("train", "valid", "test")] == [["AB BA"], ["ZED"], ["Q"]]
    assert lines("dict.ltr.txt") == ["A 2", "B 2", "| 2"] and lines("valid.tsv")[1:] == ["dev.mp3\t16000"]
    assert main(["cv/dev.tsv", "raw", "--split", "valid", "--raw-text"]) == 0
    assert Path("raw/valid.ltr").read_text() == "Z e d ? |\n" and not Path("raw/dict.ltr.txt").exists()


@pytest.mark.parametrize("header", ["path\ttext\n", ""])
def test_a_table_that_is_called_train_is_never_lost(header, tmp_path):
    write_audio(tmp_path / "a.wav", 8000)
    Path("train.tsv").write_text(table := f"{header}a.wav\tTwo words.\n")
    assert main(["train.tsv", ".", "--split", "train"]) == (2 if header else 0)
    assert Path("train.tsv" if header else "train.tsv.old1").read_text() == table


def test_a_tables_channels_splits_and_moved_paths(tmp_path, capsys):
    Path("new").mkdir()
    soundfile.write("new/a.wav", np.zeros((64000, 2)), 16000)
    rows = ["1,0,1,train,x", "2,0,1,dev,y", "2,1,2,eval,z", "1,2,3,spare,w"]
    table = "path,channel,start_time_in_seconds,to,split,text,mood\n" + "".join(f"/old/a.wav,{x},\n" for x in rows)
    Path("t.csv").write_text(table)
    assert main(["t.csv", "--audio-root", "new"]) == 0
    names = [lines(f"{split}.tsv")[1:] for split in ("train", "valid", "test")]
    assert names == [[f"a.wav#start={start}&channel={n}\t16000"] for start, n in ((0, 0), (0, 1), (16000, 1))]
    out, err = capsys.readouterr()
    assert "its split, 'spare', is not" in out and "and not mood" in err


def test_one_bad_transcript_costs_one_clip(tmp_path, capsys):
    for index in range(20):
        write_audio(tmp_path / "audio" / f"{index:02}.wav", 4000)
        Path(f"audio/{index:02}.txt").write_bytes({3: b"caf\xe9", 7: b"[noise]"}.get(index, b"n%d" % index))
    assert main(["audio", "--split", "train"]) == 0
    assert lines("train.wrd") == [f"n{int(row[:2])}" for row in lines("train.tsv")[1:]]
    assert len(lines("train.wrd")) == 18 and "03.txt, line 1" in capsys.readouterr().err


def test_a_rounded_duration_does_not_make_a_segment(tmp_path):
    write_audio(tmp_path / "a.wav", 40050)
    rows = [{"offset": 0, "duration": 2.5, "text": "all"}, {"offset": 1, "duration": 0.5, "text": "part"}]
    Path("nemo.json").write_text("".join(json.dumps({"audio_filepath": "a.wav"} | row) + "\n" for row in rows))
    assert main(["nemo.json", "--split", "train"]) == 0
    assert lines("train.tsv")[1:] == ["a.wav\t40050", "a.wav#start=16000\t8000"]


def test_corrected_labels_are_kept_and_unlabelled_clips_are_left_out_on_request(tmp_path):
    for name in "abc":
        write_audio(tmp_path / "audio" / f"{name}.wav", 8000)
    Path("audio/a.txt").write_text("first")
    Path("audio/c.LAB").write_text("third")
    command = ["audio", "--split", "train", "--labelled-only"]
    assert main(command) == main(command) == 0
    assert (lines("train.tsv")[1:], lines("train.wrd")) == (["a.wav\t8000", "c.wav\t8000"], ["first", "third"])
    assert not list(Path("data_manifests").glob("*.old*"))
    Path("data_manifests/train.wrd").write_text("corrected\nthird\n")
    assert main(command) == 0 and lines("train.wrd.old1") == ["corrected", "third"]


def test_check_reports_each_kind_of_bad_file(tmp_path, capsys):
    good = write_audio(tmp_path / "audio" / "good.wav", 40000)
    soundfile.write("audio/same.flac", *soundfile.read(good, dtype="int16"))
    for name in ("cut.flac", "cut.wav", "cut.mp3"):
        Path("audio", name).write_bytes(write_audio(tmp_path / name, 80000, seed=1).read_bytes()[:9000])
    soundfile.write("audio/loud.wav", np.clip(voice(40000) * 9, -1, 1), 16000)
    soundfile.write("audio/nan.wav", np.full(9000, np.nan), 16000, "FLOAT")
    for index in range(6):
        soundfile.write(f"audio/silent{index}.wav", np.zeros(9000), 16000)
    assert main(["audio", "--check", "--split", "train"]) == 0
    assert [Path(clip.file).name for clip in listed()] == ["good.wav", "loud.wav"]
    said = capsys.readouterr().out
    for part in (
        "duplicate: same.flac (of good.wav)",
        "promises more: cut.flac (lacks",
        "), cut.mp3 (lacks",
        "cut.wav (lacks 4.7 s)",
        "clipped: loud",
    ):
        assert part in said
    assert "NaN" in said and "silent5.wav\tleft out\tit is silent" in "".join(lines("train.report.txt"))


@pytest.mark.parametrize("seed", "012")
def test_no_speaker_is_on_both_sides(seed, tmp_path):
    for index in range(24):
        write_audio(tmp_path / "audio" / "all" / f"speaker{index % 4}" / f"day{index % 3}" / f"{index}.wav", 400, index)
    assert main(["audio", "--valid-by", "folder", "--valid-percent", "0.4", "--seed", seed]) == 0
    train, valid = ({Path(clip.file).parts[-3] for clip in listed(split)} for split in ("train", "valid"))
    assert (len(train), len(valid), train & valid) == (2, 2, set())


@pytest.fixture
def recordings(tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_SAMPLES", 150_000)
    for index in range(6):
        write_audio(tmp_path / "audio" / f"é{index}.{('flac', 'mp3')[index % 2]}", 40000 + 999 * index, index)
    write_audio(tmp_path / "audio" / "long.wav", 22050 * 9, rate=22050)
    return ["audio", "--segment", "--max-seconds", "4", "--valid-percent", "0.2"]


def test_shards_are_plain_zip_files_with_the_same_audio_wherever_they_are_moved(recordings):
    assert main(recordings) == main([*recordings, "--pack", "--dest", "packed"]) == 0
    originals = [read(clip) for clip in listed()]
    shutil.rmtree("audio")
    packed = listed(folder=shutil.move("packed", "moved"))
    assert len({clip.file for clip in packed}) > 1
    for clip, wave in zip(packed, originals, strict=True):
        np.testing.assert_allclose(read(clip), wave, atol=2**-16 + 1e-6)  # 16 bits, and the resampler's rounding
        with zipfile.ZipFile(clip.file) as archive:
            data = Path(clip.file).read_bytes()[clip.member[0] :][: clip.member[1]]
            assert data in map(archive.read, archive.namelist())


def test_workers_train_from_a_bucket_as_from_a_disk(recordings, bucket, monkeypatch):
    monkeypatch.setattr("speechpt.data.loader.usable_cores", lambda: 3)
    for run, dest in (("disk", "packed"), ("store", f"{bucket}/packed")):
        assert main([*recordings, "--pack", "--dest", dest]) == 0
        assert pretrain.main(arguments(dest, run, *CPU, *SHRUNK, "dataset.num_workers=3")) == 0
    assert [line["loss"] for line in read_log("store")] == [line["loss"] for line in read_log("disk")]
    assert not Path("store/bad_files.tsv").exists()


def test_the_root_may_be_a_url(recordings, bucket):
    import s3fs

    assert main(recordings) == 0
    s3fs.S3FileSystem().put("audio", f"{bucket}/audio", recursive=True)
    for here, there in zip(listed(), listed(audio_root=bucket), strict=True):
        assert there.file.startswith(f"{bucket}/audio/") and np.array_equal(read(here), read(there))
