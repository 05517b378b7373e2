"""Columns are judged by their values, and a Hugging Face repository by what its tools write."""

import io
from pathlib import Path

import numpy as np
import pytest
import soundfile

from speechpt.audio.reading import read
from tests.prepare.formats import imported
from tests.support import listed, voice

TEXTS = ["the kiln was hot", "we fired nine pots", "two of them cracked"]
AUDIO = {"audio/x/u0.flac": 2, "audio/x/u1.wav": 2, "audio/y/u2.wav": 2}
POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:" + "a" * 64 + "\nsize 1234\n"


def rows(form, header=""):
    cells = zip(TEXTS, ["Al Bo", "Cy Di", "Al Bo"], ["der Ofen war heiß", "neun Töpfe", "zwei sprangen"], strict=True)
    lines = (form.format(n=n, odd=n % 2, text=a, name=b, german=c) for n, (a, b, c) in enumerate(cells))
    return "\n".join([header, *lines]).lstrip("\n")


@pytest.mark.parametrize(
    ("content", "speakers"),
    [
        (rows("u{n}|{odd}|{text}"), ["0", "1", "0"]),
        (rows("{name}\t{text}\tu{n}.wav"), ["Al Bo", "Cy Di", "Al Bo"]),
        (rows("D:\\set\\u{n}.wav|s{odd}|EN|{text}"), ["s0", "s1", "s0"]),
        (rows("{n};u{n};female;2.0;{text}"), []),
        (rows("u{n}|{text}, {n}!|{text}"), []),
        (rows("u{n};{name};{text}", "Aufnahme;Wer;Satz"), ["Al Bo", "Cy Di", "Al Bo"]),
        (rows("book.pdf,u{n},{text},{german}", "file,clip,sentence,translation"), []),
        (rows("u{n},t_{n},{text}", "audio,text,transcript"), []),
        (rows("u{n},{german},{text}", "wav,notes,kiswahili"), []),
    ],
)
def test_the_values_say_which_column_is_which(content, speakers):
    result = imported(AUDIO | {"metadata.csv": content})
    assert result.texts == TEXTS and result.speakers == speakers


@pytest.mark.parametrize(
    ("content", "choice"),
    [
        (rows("u{n}|{german}|{text}"), "3"),
        (rows("u{n},{german},{text}", "path,text,transcription"), "transcription"),
        (rows("u{n},{german},{text}", "path,one,other"), "other"),
        (rows("u{n},{text}", "path,english"), "english"),
        (rows("u{n},Write down what is said,{text}", "path,text,response"), "response"),
    ],
)
def test_where_two_could_be_the_text_the_command_asks(content, choice):
    result = imported(AUDIO | {"metadata.csv": content})
    assert result.status == 2 and "--columns 'text=" in result.said
    assert imported({}, "--columns", f"text={choice}").texts == TEXTS
    assert imported({}, "--no-labels").texts == [None] * 3


def test_a_word_list_is_not_labelled_with_its_meanings():
    table = "u0,chungu,a pot\nu1,moto,the fire\nu2,udongo,wet clay"
    assert "--columns 'text=" in imported(AUDIO | {"metadata.csv": table}).said
    assert imported({"metadata.csv": f"audio,headword,definition\n{table}"}).texts == ["chungu", "moto", "udongo"]


def test_missing_values_are_no_words_and_the_fuller_form_of_a_text_is_taken():
    assert imported(AUDIO | {"metadata.csv": f"path,text\nu0,{TEXTS[0]}\nu1,#N/A\nu2,nan"}).texts == TEXTS[:1]
    assert imported({"metadata.csv": rows("u{n}|{text}|") + TEXTS[2]}).texts == TEXTS


def test_a_columns_name_may_say_milliseconds():
    table = f"path,start_ms,end (ms),text\nu0,500,1750,{TEXTS[0]}"
    assert imported(AUDIO | {"metadata.csv": table}).lines == [(0.5, 1.75, TEXTS[0])]


def test_rows_columns_and_files_that_give_no_clip_are_named():
    table = rows("u{n}|{text}").replace("u0", "u9")
    result = imported(AUDIO | {"metadata.csv": table, "README.md": "x"})
    assert result.texts == TEXTS[1:] and all(x in result.said for x in ("u9.wav", "audio/x/u0.flac", "README.md"))
    result = imported({"metadata.csv": rows("u{n},{text},{german}", "id,text,gloss")})
    assert "gloss of metadata.csv" in result.said and "from the column text of metadata.csv" in result.said


def test_numbers_name_recordings_without_their_zeros_and_a_count_of_rows_does_not():
    audio = {f"00{n}.wav": 2 for n in range(3)}
    table = f",clip,text\n0,2,{TEXTS[2]}\n1,0,{TEXTS[0]}\n2,1,{TEXTS[1]}"
    assert imported(audio | {"metadata.csv": table}).texts == TEXTS
    result = imported({"metadata.csv": f"noisy,clean,text\n000.wav,001.wav,{TEXTS[0]}"})
    assert result.status == 2 and "path=noisy" in result.said


def test_a_missing_file_is_not_replaced_by_a_namesake():
    result = imported({"bo/1.wav": 2, "list.csv": f"anna/1.wav,{TEXTS[0]}\nbo/1.wav,{TEXTS[1]}"}, source="list.csv")
    assert result.texts == TEXTS[1:2] and "anna/1.wav" in result.said


def arrow(kind="parquet", **columns):
    pyarrow = pytest.importorskip("pyarrow")
    table, data = pyarrow.table(columns), io.BytesIO()
    if kind == "parquet":
        pytest.importorskip("pyarrow.parquet").write_table(table, data)
    else:
        with getattr(pyarrow.ipc, f"new_{kind}")(data, table.schema) as writer:
            writer.write_table(table)
    return data.getvalue()


def cell(seed):
    soundfile.write(data := io.BytesIO(), voice(16000, seed), 16000, format="FLAC")
    return {"bytes": data.getvalue(), "path": f"al_{seed}.flac"}


WAVE = voice(16000)


@pytest.mark.parametrize(
    ("name", "kind", "columns"),
    [
        ("train/data-00000-of-00001.arrow", "stream", {"audio": [cell(0)]}),
        ("a.arrow", "file", {"audio": [cell(0)], "input_ids": [[1, 2]]}),
        ("a.parquet", "parquet", {"speech": [(WAVE * 32768).astype(np.int16)], "sample_rate": [16000]}),
        ("a.parquet", "parquet", {"wav": [[WAVE.tolist()]], "sr": [16000.0], "file": ["gone.wav"]}),
        ("a.parquet", "parquet", {"image": [{"bytes": b"PNG", "path": "a.png"}], "audio": [cell(0)]}),
    ],
)
def test_audio_in_a_table_of_any_kind(name, kind, columns):
    result = imported({name: arrow(kind, **columns, sentence=TEXTS[:1]), "train/cache-1f.arrow": "x"})
    assert result.texts == TEXTS[:1] and "cache-1f.arrow" in result.said
    np.testing.assert_allclose(read(listed("train", "out0")[0]), WAVE, atol=1e-4)


def test_samples_with_no_rate_are_not_guessed():
    result = imported({"a.parquet": arrow(audio=[WAVE], text=TEXTS[:1])})
    assert result.status == 2 and "sampling_rate" in result.said


def test_audio_in_parquet_may_have_the_times_of_the_recording_that_it_was_cut_from():
    table = arrow(audio=[cell(0)], text=TEXTS[:1], begin_time=[70.5], end_time=[71.5])
    assert imported({"a.parquet": table}).lines == [(0, 1, TEXTS[0])]


@pytest.mark.parametrize("name", ["data/{}_train-00000-of-00001.parquet", "data/{}-00000-of-00001.parquet"])
def test_a_files_name_may_give_its_config(name):
    result = imported({name.format(x): arrow(audio=[cell(0)], text=TEXTS[:1]) for x in ("ha", "yo")})
    assert result.status == 2 and "--path-must-contain /ha" in result.said


def test_configs_are_not_merged_unasked():
    files = {
        f"data/{x}/train/0000.parquet": arrow(audio=[cell(n)], text=[TEXTS[n]]) for n, x in enumerate(["ha", "yo"])
    }
    result = imported(files)
    assert result.status == 2 and "--path-must-contain /ha/" in result.said
    result = imported({}, "--path-must-contain", "/ha/", "--speaker-pattern", "^[a-z]+")
    assert result.texts == TEXTS[:1] and "clip: al" in result.said and "data/yo/train/0000.parquet" in result.said
    assert sorted(imported({}, "--path-must-contain", "/").texts) == TEXTS[:2]


@pytest.mark.parametrize("name", ["a.wav", "metadata.csv", "audio/train.tar.gz", "train/data-0.arrow"])
def test_a_clone_without_git_lfs_is_told_what_to_run(name):
    result = imported({name: POINTER})
    assert result.status == 2 and "git lfs pull" in result.said


@pytest.mark.parametrize("language", ["german", "dutch"])
def test_real_corpora_are_labelled_whole_with_their_splits(language, reference_data):
    from speechpt.prepare.importers.recognise import read_listing

    listing = read_listing(folder := reference_data / "languages" / language)
    assert all(entry.text and entry.split == Path(entry.path).parent.name for entry in listing.entries)
    assert {entry.path for entry in listing.entries} == set(map(str, folder.glob("*/*.opus")))
