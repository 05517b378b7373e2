"""`manifest --corrections`, both with the corpus listed again and on the manifests as they are."""

import json
import shutil
from pathlib import Path

import pytest

from tests.review.support import TEXTS, answer, clips_of, labels, list_corpus, write_source
from tests.support import command, contents, listed, write_audio, write_eaf, write_noise

ORIGINAL = {f"clip{number}": text for number, text in enumerate(TEXTS)}


@pytest.fixture(autouse=True)
def _no_worker_processes(monkeypatch):
    monkeypatch.setattr("speechpt.prepare.survey.in_parallel", lambda work, jobs, *_: map(work, jobs))


@pytest.fixture
def corpus():
    assert list_corpus(write_source()) == 0


def in_place(file, dest="labelled"):
    return command("manifest", "--corrections", file, "--dest", dest)


@pytest.fixture(params=["listing", "in place"])
def apply(request):
    return in_place if request.param == "in place" else lambda file: list_corpus("source", "--corrections", file)


def test_corrections_apply_hold_and_leave_the_source_alone(corpus, apply, capsys):
    source = contents("source")
    assert apply(answer({0: "Baba,  ÇA!", 1: "drop", 2: "keep"})) == 0
    assert "1 corrected, 1 kept, 1 dropped" in capsys.readouterr().out
    expected = {name: text for name, text in ORIGINAL.items() if name != "clip1"} | {"clip0": "baba ça"}
    assert labels() == expected and Path("labelled/train.ltr").read_text("utf-8").startswith("b a b a | ç a |\n")
    assert "ç 1" in Path("labelled/dict.ltr.txt").read_text("utf-8") and contents("source") == source
    assert [clip.checked for clip in clips_of()] == [True, True] + [False] * 5

    assert apply("answer.jsonl") == 0 and labels() == expected
    Path("answer.jsonl").unlink()
    shutil.move("source", "moved")
    for suffix in ("wav", "txt"):
        shutil.move(f"moved/clip1.{suffix}", f"moved/renamed.{suffix}")
    assert list_corpus("moved") == 0 and labels() == expected
    assert "not applied" not in capsys.readouterr().out


def test_a_correction_that_no_longer_fits_is_named_and_not_applied(corpus, capsys):
    answer({0: "ab", 1: "ba", 2: "drop", 3: "cc"})
    write_audio(Path("source/clip0.wav"), 16000, seed=99)
    Path("source/clip1.txt").write_text("bac bac")
    Path("source/clip2.txt").write_text("cab")
    for more in (["--corrections", "answer.jsonl"], []):
        assert list_corpus("source", *more) == 0
        assert labels() == ORIGINAL | {"clip1": "bac bac", "clip2": "cab", "clip3": "cc"}
        other_audio, other_text = capsys.readouterr().out.split("not applied")[1:]
        assert "clip0.wav" in other_audio and "clip1.wav" in other_text and "clip2.wav" in other_text


def test_later_decisions_win_in_any_order_and_over_several_rounds(corpus, apply):
    first_page = clips_of()
    early = answer({0: "aa", 1: "bb", 2: "cc"}, file="early.jsonl")
    assert apply(answer({0: "ab", 1: "undo"}, file="late.jsonl")) == apply(early) == 0
    assert labels() == ORIGINAL | {"clip0": "ab", "clip2": "cc"}
    assert apply(answer({0: "keep", 2: "ccc"})) == 0  # on a second page, which shows the corrected labels
    assert labels() == ORIGINAL | {"clip0": "ab", "clip2": "ccc"}
    assert list_corpus("source", "--corrections", "answer.jsonl", dest="new") == 0 and labels("new") == labels()
    assert apply(answer({0: "undo", 2: "keep"}, clips=first_page)) == 0 and labels() == ORIGINAL
    assert list_corpus() == 0 and labels() == ORIGINAL


def test_corrections_follow_a_changed_orthography(apply):
    list_corpus(write_source(texts=["ab-ca b", "ca-b a", "abba", "bab"]))
    assert labels()["clip0"] == "ab ca b"
    assert apply(answer({0: "keep", 1: "ca ba", 2: "drop"})) == 0
    Path("rules.txt").write_text("map: c > k\n")
    assert list_corpus("source", "--orthography", "rules.txt") == 0
    assert labels() == {"clip0": "ab ka b", "clip1": "ka ba", "clip3": "bab"}
    Path("rules.txt").write_text("map: c > k\ndelete: -\n")
    assert list_corpus("source", "--orthography", "rules.txt") == 0
    assert labels() == {"clip0": "abka b", "clip1": "ka ba", "clip3": "bab"}
    assert [clip.checked for clip in clips_of()] == [True, True, False]


def test_lines_edited_by_hand_go_with_corrections(corpus, apply):
    words = Path("labelled/train.wrd")
    words.write_text("\n".join(["aaa", "bbb", "ccc", *TEXTS[3:]]), "utf-8")
    assert apply(answer({0: "keep", 1: "bb", 4: "drop"})) == 0
    expected = {name: x for name, x in ORIGINAL.items() if name != "clip4"} | {"clip0": "aaa", "clip1": "bb"}
    assert labels() == expected | {"clip2": "ccc"}
    assert list_corpus() == 0 and labels() == expected | {"clip2": "ccc"}


def test_dropping_a_copy_leaves_the_other(apply):
    write_source()
    for suffix in ("wav", "txt"):
        shutil.copy(f"source/clip0.{suffix}", f"source/copy.{suffix}")
    list_corpus()
    assert apply(answer({8: "drop"})) == apply(answer({1: "keep"})) == 0 and labels() == ORIGINAL
    Path("source/copy.wav").unlink()
    assert list_corpus() == 0 and labels() == ORIGINAL


def test_a_segment_whose_times_have_moved_is_not_corrected(capsys):
    write_noise("source/story.wav", 8, seed=0)
    write_eaf("source/story.eaf", {"ana": [(0, 2, "ab ba"), (3, 5, "ab ba"), (6, 8, "ca")]})
    list_corpus()
    answer({1: "bab", 2: "cac"})
    write_eaf("source/story.eaf", {"ana": [(0, 2, "ab ba"), (3, 5, "ab ba"), (5.5, 8, "ca")]})
    assert list_corpus("source", "--corrections", "answer.jsonl") == 0
    assert Path("labelled/train.wrd").read_text().splitlines() == ["ab ba", "bab", "ca"]
    assert "story.wav#start=96000 (correct 'cac')" in capsys.readouterr().out


def test_a_models_label_becomes_a_persons(recogniser, apply):
    write_source(texts=TEXTS[:3])
    for file in Path("source").glob("*.txt"):
        file.unlink()
    assert command("transcribe", recogniser, "source", "--dest", "source") == 0
    assert list_corpus("source", "--keep-doubtful") == 0
    drafts, mark = labels(), Path("labelled/train.model_labelled.json")
    assert apply(answer({0: "keep", 1: "ABBA"})) == 0
    assert json.loads(mark.read_text())["rows"] == [2] and labels()["clip0"] == drafts["clip0"]
    assert command("evaluate", recogniser, "--data", "labelled", "--split", "train") == 2
    assert apply(answer({2: "keep"})) == 0 and not mark.exists()
    assert command("evaluate", recogniser, "--data", "labelled", "--split", "train") == 0


def test_the_folder_that_label_wrote_is_corrected_in_place(recogniser, corpus):
    assert command("label", recogniser, "--data", "labelled", "--dest", "drafts", "--keep", "0.3") == 0
    assert in_place(answer({0: "abba", 1: "drop", 2: "keep"}, "drafts"), "drafts") == 0
    assert next(iter(labels("drafts").values())) == "ABBA" and len(labels("drafts")) == 2
    assert not Path("drafts/train.model_labelled.json").exists()


def test_a_packed_folder_keeps_no_name_and_no_text_that_was_taken_out(corpus):
    answer({0: "ba", 2: "drop"})
    for more in (["--corrections", "answer.jsonl"], []):
        assert list_corpus("source", "--pack", *more, dest="packed") == 0
        assert Path("packed/train.wrd").read_text("utf-8").splitlines() == ["ba", TEXTS[1], *TEXTS[3:]]
    for private in (b"clip0", TEXTS[0].encode(), TEXTS[2].encode()):
        assert not [name for name, content in contents("packed").items() if private in content]
    assert in_place(answer({0: "bab"}, "packed"), "packed") == 0 and len(listed("train", "packed")) == 7
    assert list_corpus("source", "--pack", dest="packed") == 0
    assert Path("packed/train.wrd").read_text("utf-8").splitlines() == ["bab", TEXTS[1], *TEXTS[3:]]


def test_a_saved_file_beside_the_recordings_is_no_list_of_them(corpus):
    assert list_corpus("source", "--corrections", answer({0: "ba", 1: "keep"}, file="source/p.corrections.jsonl")) == 0
    assert labels() == ORIGINAL | {"clip0": "ba"}


def test_an_unusable_text_is_named_and_the_label_stays(corpus, apply, capsys):
    assert apply(answer({0: "ab 12", 1: "?!", 2: "keep"})) == 0 and labels() == ORIGINAL
    assert "2 corrections not applied, because its text has no word" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda text: text[:-20], "line 2: this is not a correction"),
        (lambda text: text.replace('"drop"', '"delete"'), "its `action` is not"),
        (lambda text: "<!DOCTYPE html>\n", "the page itself"),
        (lambda text: "\n", "holds no correction"),
        (lambda text: text.replace("-0-", "-1-"), "no correction of answer.jsonl fits"),
    ],
)
def test_a_bad_file_changes_nothing(corpus, apply, spoil, message, capsys):
    file, before = Path(answer({0: "ba", 1: "drop"})), contents("labelled")
    file.write_text(spoil(file.read_text()))
    assert apply(file) == 2 and message in capsys.readouterr().err and contents("labelled") == before


def test_a_file_is_read_as_an_editor_on_windows_saves_it(corpus):
    file = Path(answer({0: "bé", 3: "drop"}))
    text = "\r\n\r\n".join(json.dumps(json.loads(x), ensure_ascii=False) for x in file.read_text().splitlines())
    file.write_bytes(text.replace("é", "e\u0301").encode("utf-16"))
    assert in_place(file) == 0 and labels()["clip0"] == "bé" and "clip3" not in labels()


def test_a_manifest_from_the_disks_root_shows_no_folders_and_is_corrected(corpus):
    rows = [f"{Path(clip.file).resolve().as_posix().lstrip('/')}\t{clip.samples}" for clip in listed(folder="labelled")]
    Path("labelled/train.tsv").write_text("\n".join(["/", *rows, ""]))
    assert [clip.name for clip in clips_of()] == [f"{name}.wav" for name in ORIGINAL]
    assert in_place(answer({1: "cab"})) == 0 and labels() == ORIGINAL | {"clip1": "cab"}
