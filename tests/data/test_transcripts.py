from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from speechpt import UserError
from speechpt.config.schema import EncoderConfig
from speechpt.data.manifest import read_manifest
from speechpt.data.transcripts import read_transcripts, warn_of_slip
from speechpt.tasks.ctc import check_lengths
from speechpt.text.vocabulary import read_dictionary
from speechpt.util.paths import locate
from tests.inference.support import LETTERS


def read(content, suffix="ltr", **options):
    Path("dev.1.tsv").write_text("/audio\na.wav\t1360\nb.wav\t1360\nc.wav\t1360\n")  # four frames each
    Path(f"dev.1.{suffix}").write_bytes(content if isinstance(content, bytes) else content.encode())
    manifest = read_manifest(locate("dev.1.tsv"))
    return read_transcripts(manifest, LETTERS, **options), manifest


@pytest.mark.parametrize(
    ("content", "suffix"),
    [
        ("A B |\n\nC | A |\n", "ltr"),
        ("A  B |\t\r\n \r\nC | A |\r\n\r\n\r\n".encode("utf-16"), "ltr"),
        ("\ufeffAB\r\rC\u2028A", "wrd"),
    ],
)
def test_an_empty_line_keeps_its_row(content, suffix, capsys):
    transcripts, _ = read(content, suffix, allow_unknown=True)
    assert transcripts.texts == ["AB", "", "C A"]
    assert [transcripts.targets(row).tolist() for row in range(3)] == [[5, 6, 4], [], [7, 4, 5, 4]]
    assert "line 2" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("line", "ids"),
    [("B A | C", [6, 5, 4, 7]), ("B   A", [6, 5]), ("B\tA |", [6, 5, 4]), ("B é |", [6, 3, 4]), ("BAC |", [3, 4])],
)
def test_a_line_reads_the_same_once_its_letters_have_been_met(line, ids):
    transcripts, _ = read(f"{line}\nA B C |\n{line}\n", allow_unknown=True)
    assert transcripts.targets(0).tolist() == transcripts.targets(2).tolist() == ids


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("A |\nB |\n", "2 lines, but .* 3 clips"),
        ("A |\n\nB |\n\nC |\nA |\n", "Line 2 is empty"),
        ("A |\nB |\nC |\nA |\n", "4 lines"),
        ("A |\nb |\nC |\n", "line 2: .* no 'b'.* case"),
        ("A |\nB |\nCAB\n", "line 3: .* space between letters"),
        ("A |\nB |\n<pad>\n", "line 3"),
    ],
)
def test_labels_that_do_not_fit_are_refused(content, message):
    with pytest.raises(UserError, match=message):
        read(content)


@pytest.mark.parametrize(
    ("content", "suffix"),
    [
        ("\nA B |\n\nB |\n\nC | A |\n\n", "ltr"),
        ("Labels of dev\n\nletters\nA B |\nB |\nC | A |\n", "ltr"),
        ('"A B |";;\r\n"B |";;\r\n"C | A |";;\r\n;;\r\n', "ltr"),
        ("Transcript\nAB\nB\nC A\n", "wrd"),
        ("Our corpus,\ntext,\nAB,\n,\nB,\nC A,\n", "wrd"),
    ],
)
def test_saved_forms_give_the_clean_labels(content, suffix):
    assert read(content, suffix, allow_unknown=True)[0].texts == ["AB", "B", "C A"]


def test_a_header_never_takes_the_place_of_a_missing_line():
    with pytest.raises(UserError, match="line 1: 'text' looks like a header"):
        read("text\nA B\nC A\n", "wrd")


def test_a_header_never_takes_the_place_of_a_silent_clip():
    assert read("text\nAB\n\nC\n", "wrd", allow_unknown=True)[0].texts == ["AB", "", "C"]


def test_any_labels_give_one_transcript_for_each_row_or_our_error():
    transcripts, dictionaries = [], []
    three_lines = st.lists(st.text("AB| ", min_size=1, max_size=8), min_size=3, max_size=3).map("\n".join)
    counted_symbols = st.lists(st.text('AB|é#"', min_size=1, max_size=2).map("{} 1".format), max_size=4).map("\n".join)
    contents = st.binary(max_size=30) | st.text('AB|é ,;"#1\t\r\n', max_size=30) | three_lines | counted_symbols

    @given(contents, st.sampled_from(["ltr", "wrd"]))
    def read_or_refuse(content, suffix):
        Path("dev.1.ltr").unlink(missing_ok=True)
        with suppress(UserError):
            transcripts.append(read(content, suffix, allow_unknown=True)[0].texts)
            assert len(transcripts[-1]) == 3
        with suppress(UserError):
            dictionaries.append(read_dictionary(Path(f"dev.1.{suffix}")))
            assert len(dictionaries[-1]) > 4

    read_or_refuse()
    assert len(transcripts) >= 5 and len(dictionaries) >= 5


def test_labels_that_have_slipped_by_a_row_are_pointed_out(capsys):
    rng = np.random.default_rng(0)
    samples = rng.integers(32000, 250000, 100_000)
    symbols = samples / 1000 * rng.lognormal(0, 0.15, len(samples))
    warn_of_slip(locate("train.ltr"), symbols, samples)
    warn_of_slip(locate("train.ltr"), rng.permutation(symbols), samples)
    assert capsys.readouterr().err == ""
    symbols[500:800] = symbols[501:801]
    warn_of_slip(locate("train.ltr"), symbols, samples)
    assert "line 50" in (said := capsys.readouterr().err) and "the row after its own" in said


def test_unknown_symbols_may_be_allowed_and_stay_in_the_text(capsys):
    transcripts, _ = read("A |\nZ B |\nC |\n", allow_unknown=True)
    assert (transcripts.texts[1], transcripts.targets(1).tolist()) == ("ZB", [3, 6, 4])
    assert "'Z'" in capsys.readouterr().err


def test_words_that_differ_from_the_letters_are_refused(capsys):
    read("A\nB\nC\n", "wrd")
    read("A |\nB |\nC |\n")
    assert not capsys.readouterr().err
    with pytest.raises(UserError, match="different transcripts, first for clip 1"):
        read("B |\nA |\nC |\n")


def test_a_doubled_letter_needs_one_more_frame(capsys):
    geometry = EncoderConfig().geometry
    assert check_lengths(*read("A B C |\nA A B |\nA A |\n"), geometry).tolist() == [True, False, True]
    assert "line 2: this transcript needs 5 frames" in capsys.readouterr().err
    with pytest.raises(UserError, match="2 of 3"):
        check_lengths(*read("A A A |\nA A B |\nA |\n"), geometry)
