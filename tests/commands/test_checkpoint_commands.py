import json
import math
import shutil
from pathlib import Path

import jiwer
import numpy as np
import pytest
import soundfile

import speechpt
from speechpt.__main__ import main
from speechpt.backend.launch import spawn
from tests.inference.support import ctc_folder
from tests.support import assert_close, save, write_audio

CPU = ["--device", "cpu"]


@pytest.fixture
def model():
    ctc_folder("model")
    return speechpt.load("model", "cpu")


def test_transcribe_names_unreadable_files_and_does_the_rest(model, capsys):
    good = [str(write_audio(Path(name), 9000 * seed, seed)) for seed, name in enumerate(["z.wav", "in/a/b.flac"], 1)]
    Path("in/notes.txt").write_text("not audio")
    Path("in/bad.wav").write_text("not audio")
    cut = write_audio(Path("cut.flac"), 50000)
    cut.write_bytes(cut.read_bytes()[:20000])  # its header is whole, so it fails only when it is decoded
    assert main(["transcribe", "model", "z.wav", "cut.flac", "gone.wav", "in", *CPU]) == 2
    out, err = capsys.readouterr()
    assert out.splitlines() == [f"{path}\t{model.transcribe(path)}" for path in good]
    assert all(name in err for name in ("in/bad.wav", "cut.flac", "gone.wav", "3 inputs")) and "notes" not in err

    assert main(["transcribe", "model", good[1], "--json", *CPU]) == 0
    line = json.loads(capsys.readouterr().out)
    times = [word[key] for word in line["words"] for key in ("start", "end")]
    assert line["text"] == model.transcribe(good[1])
    assert line["text"].split() == [word["word"] for word in line["words"]]
    assert times == sorted(times) and times[0] >= 0 and 1 < times[-1] <= 18000 / 16000


def test_extract_keeps_recordings_of_one_name_apart_even_across_commands(model, capsys):
    names = ["in/a/x.flac", "in/a/x.wav", "in/a/X.wav", "in/a/x-2.wav", "later/a/x.wav"]
    for seed, name in enumerate(names):
        write_audio(Path(name), 4000 if seed else 700000, seed)
    for source in ("in", "later", "in"):
        assert main(["extract", "model", source, "--dest", "out", "--layer", "0", *CPU]) == 0
    written = dict(line.split("\t") for line in capsys.readouterr().out.splitlines())
    assert [Path(written[name]).stem for name in names] == ["x-3", "x-4", "X", "x-2", "x-5"]
    assert len(list(Path("out/a").glob("*.npy"))) == 5
    for name in names:
        assert np.load(written[name]).dtype == np.float32
        assert_close(np.load(written[name]), model.features(name, layer=0))


@pytest.mark.parametrize("name", ["a\tb.wav", "a\nb.wav", '"a".wav', "a\u2028b.wav"])
def test_a_name_that_would_break_a_line_is_quoted(name, model, capsys):
    write_audio(Path(name), 9000)
    assert main(["transcribe", "model", name, *CPU]) == main(["extract", "model", name, "--dest", ".", *CPU]) == 0
    (path, text), (again, features) = (line.split("\t") for line in capsys.readouterr().out.splitlines())
    assert (json.loads(path), text) == (json.loads(again), model.transcribe(name)) == (name, text)
    assert Path(json.loads(features)).exists()


def test_two_ranks_share_the_work(model, tmp_path):
    paths = [str(write_audio(Path(f"{seed}.wav"), 3000 * seed, seed)) for seed in (1, 3, 2)]
    assert spawn(["-m", "speechpt.extract", "model", *paths, "--dest", "out", *CPU], 2, tmp_path) == 0
    for path in paths:
        assert_close(np.load(f"out/{Path(path).stem}.npy"), model.features(path))


def test_evaluate_scores_every_labelled_clip_whole(model, capsys):
    sizes = {"a.wav": 300000, "b.wav": 300, "c.wav": 9000}
    heard = [model.transcribe(write_audio(Path(name), size, size)) for name, size in sizes.items()]
    heard = [" ".join(text.split()) for text in heard]
    references = [heard[0], "A B", "CAB Z"]
    Path("dev.tsv").write_text(".\n" + "".join(f"{name}\t{size}\n" for name, size in sizes.items()))
    command = ["evaluate", "model", "--data", ".", "--split", "dev", *CPU]
    assert main(command) == 2 and "dev.wrd" in capsys.readouterr().err
    Path("dev.wrd").write_text("\n".join(references), encoding="utf-8")
    assert main([*command, "--json"]) == 0
    values = json.loads(capsys.readouterr().out)
    assert values["wer"] == pytest.approx(100 * jiwer.wer(references, heard))
    assert values["cer"] == pytest.approx(100 * jiwer.cer(references, heard))
    assert values["nsentences"] == 3 and "num_updates" not in values
    assert main(command) == 0 and f"wer {values['wer']:.2f}" in capsys.readouterr().out
    Path("c.wav").unlink()
    assert main(command) == 2 and "c.wav" in capsys.readouterr().err


def test_evaluate_gives_fairseqs_ctc_loss(reference_data, capsys):
    golden = np.load(reference_data / "fairseq" / "golden" / "ctc.npz")
    soundfile.write("a.wav", golden["waveform"][0], 16000, "FLOAT")
    Path("valid.tsv").write_text(f".\na.wav\t{golden['waveform'].size}\n")
    Path("valid.ltr").write_text(" ".join(golden["symbols"][golden["targets"][0]]))
    file = reference_data / "fairseq" / "checkpoints" / "ctc_base.pt"
    assert main(["evaluate", str(file), "--data", ".", "--json", *CPU]) == 0
    values = json.loads(capsys.readouterr().out)
    assert values["loss"] == pytest.approx(golden["loss"] / math.log(2), rel=1e-4)
    assert (values["wer"], values["blank_share"]) == (100, 1)


def test_a_foreign_pretrained_model_gets_the_scores_of_ours(manifests, capsys):
    folder = save("run", 1)
    shutil.copytree(folder, "foreign", ignore=shutil.ignore_patterns("training_state.json"))
    recipe = ["task.max_sample_size=32000", "task.min_sample_size=0", "model.num_negatives=20"]
    recipe += ["task.num_batch_buckets=2", "dataset.max_tokens=128000", "dataset.num_workers=0"]
    for name in ("run", "foreign"):
        assert main(["evaluate", name, "--data", str(manifests), "--json", *CPU, *recipe]) == 0
    ours, foreign = map(json.loads, capsys.readouterr().out.splitlines())
    assert (foreign["loss"], foreign["accuracy"]) == (ours["loss"], ours["accuracy"])
    assert ours["num_updates"] == 1 and "num_updates" not in foreign
