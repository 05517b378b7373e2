"""`align`, and the round trip through ELAN and Praat, as users run them."""

import json
import os
import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import soundfile
from praatio import textgrid
from pympi import Eaf

from speechpt.config.schema import TaskConfig
from speechpt.inference.aligning import frames
from speechpt.interop.pretrained import Pretrained
from tests.inference.support import ctc_folder
from tests.inference.tones import VOCABULARY, hear_tones, record, sentences
from tests.support import command, listed

SAID = sentences(24)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    ctc_folder(folder := tmp_path_factory.mktemp("tones") / "model", vocabulary=VOCABULARY)
    return folder


@pytest.fixture(autouse=True)
def computed(monkeypatch):
    return hear_tones(monkeypatch)


@pytest.fixture
def spans():
    Path("in").mkdir()
    write_text("in/story.txt", SAID)
    return record("in/story.wav", SAID)


def write_text(file, lines):
    Path(file).write_text("".join(f"{line}\n" for line in lines), "utf-8")


def plain(line):
    return line.lower().rstrip(".")


def labels(folder):
    """Each label, with its split and its clip's times."""
    return {
        text: (split, clip.start / 16000, (clip.start + clip.samples) / 16000)
        for split in ("train", "valid")
        if Path(folder, f"{split}.wrd").exists()
        for text, clip in zip(Path(folder, f"{split}.wrd").read_text().splitlines(), listed(split, folder), strict=True)
    }


def test_manifests_hold_the_sure_lines_and_keep_their_splits_when_the_text_is_corrected(model, spans, computed, capsys):
    write_text("in/story.txt", [*SAID[:5], *sentences(2, seed=1), *SAID[6:9], f"Xqxqxq {SAID[9]}", *SAID[10:]])
    assert command("align", model, "in") == 0
    said = capsys.readouterr().err
    assert "Not spoken: line 6, 7." in said and "In doubt: line 11." in said and "Speech with no text" in said
    before = labels("aligned")
    assert before.keys() == {plain(line) for n, line in enumerate(SAID) if n not in (5, 9)}
    assert {split for split, *_ in before.values()} == {"train", "valid"}
    computed.clear()
    write_text("in/story.txt", SAID)
    assert command("align", model, "in") == 0
    after = labels("aligned")
    for line, (start, end) in zip(SAID, spans, strict=True):
        split, first, last = after[plain(line)]
        assert 0.1 < start - first < 0.4 and 0.1 < last - end < 0.4 and split == before.get(plain(line), [split])[0]
    assert command("align", model, "in") == 0
    assert "Going on from 1 recording" in capsys.readouterr().err and labels("aligned") == after and not computed


def test_a_stopped_recording_goes_on_from_its_saved_frames(model, spans, computed, monkeypatch):
    monkeypatch.setattr(frames, "_SAVED_AT_ONCE", 100)
    assert command("align", model, "in", "--format", "json", "--dest", "out") == 0
    whole, result = sum(computed), Path("out/story.json").read_text()
    saved = sorted(Path("out/.speechpt_frames").glob("*/*.npz"), key=lambda file: int(file.stem))
    saved[2].write_bytes(saved[2].read_bytes()[:200])
    for file in (*saved[3:], *Path("out").rglob("*.json")):
        file.unlink()
    computed.clear()
    assert command("align", model, "in", "--format", "json", "--dest", "out") == 0
    assert Path("out/story.json").read_text() == result and 0 < sum(computed) < whole - 20


def test_json_has_the_users_own_words(model, spans, capsys):
    text = ["", f"“{SAID[0]}”", "Wxwxw qxqxq zyzyz.", *SAID[2:]]
    write_text("my.txt", text)
    assert command("align", model, "in/story.wav", "--text", "my.txt", "--format", "json") == 0
    first, unspoken, other, *rest = map(json.loads, capsys.readouterr().out.splitlines())
    assert list(first) == ["path", "line", "text", "start", "end", "score", "words"] and len(rest) == 22
    assert (first["line"], first["score"], [x["word"] for x in first["words"]]) == (2, 1, text[1].split())
    assert [first["start"], first["end"]] == pytest.approx(spans[0], abs=0.1)
    assert (unspoken["line"], unspoken["start"], unspoken["end"]) == (3, None, None)
    assert (other["line"], other["heard"]) == (None, plain(SAID[1]))


def test_subtitles_end_with_each_line_and_serve_as_a_text(model, spans, capsys):
    assert command("align", model, "in", "--format", "srt", "--line-width", "50") == 0
    Path("cues.srt").write_text(cues := capsys.readouterr().out)
    assert cues.splitlines()[2::4] == SAID
    assert command("align", model, "in", "--text", "cues.srt", "--format", "srt", "--line-width", "50") == 0
    assert capsys.readouterr().out == cues


def test_a_recording_with_no_text_or_anothers_is_named_and_the_rest_are_done(model, spans, capsys):
    for name in ("none", "other"):
        record(f"in/{name}.wav", sentences(5, seed=len(name)))
    write_text("in/other.txt", SAID[:5])
    assert command("align", model, "in") == 2
    said = capsys.readouterr().err
    assert "none.wav has no text" in said and "this recording's text" in said and "2 inputs could not be used" in said
    assert len(labels("aligned")) == len(SAID)


def test_lines_keep_their_numbers_among_time_stamps(model, spans, capsys):
    write_text("in/story.txt", [x for n, line in enumerate(SAID) for x in (f"0:{n:02}", line, "")])
    assert command("align", model, "in/story.txt", "in/story.wav", "--format", "json") == 0  # as from `in/*`
    assert [json.loads(x)["line"] for x in capsys.readouterr().out.splitlines()] == list(range(2, 3 * len(SAID), 3))


@pytest.mark.parametrize(
    ("name", "more", "advice"),
    [
        ("in/story.docx", [], "save it as .txt"),
        ("in/story.srt", [], "story.srt, name it with --text"),
        ("my.txt", ["my.txt"], "give it as --text my.txt"),
        ("my.csv", ["--text", "my.csv"], "Save the words alone"),
    ],
)
def test_a_text_that_is_not_taken_is_named_with_the_way_to_give_it(name, more, advice, model, spans, capsys):
    os.rename("in/story.txt", name)
    assert command("align", model, "in/story.wav", *more) == 2
    assert advice in capsys.readouterr().err


def test_a_models_text_and_another_commands_manifests_are_refused(model, spans, capsys):
    assert command("transcribe", model, "in", "--dest", "drafts") == 0
    assert command("align", model, "in", "--text", "drafts/story.txt") == 2
    assert "a model wrote" in capsys.readouterr().err
    assert command("manifest", "in", "--segment", "--dest", "theirs") == 0
    assert command("align", model, "in", "--dest", "theirs") == 2
    assert "already holds" in capsys.readouterr().err


def test_what_the_models_corpus_holds_out_stays_out_even_in_a_copy(model, spans, monkeypatch):
    assert command("align", model, "in", "--dest", "first") == 0
    monkeypatch.setattr(Pretrained, "corpora", lambda _: [TaskConfig(data="first")])
    for suffix in ("wav", "txt"):
        shutil.copy(f"in/story.{suffix}", f"copy.{suffix}")
    assert command("align", model, "copy.wav", "--dest", "second") == 0
    assert labels("second").keys() == {text for text, (split, *_) in labels("first").items() if split == "train"}
    assert command("align", model, "in", "--dest", "first") == 0 and len(labels("first")) == len(SAID)


def test_labels_follow_an_orthography_that_is_named_or_edited(model, spans):
    write_text("in/story.txt", [line.replace("a", "á") for line in SAID])
    Path("rules.txt").write_text("map: á > ä\n", "utf-8")
    assert command("align", model, "in", "--orthography", "rules.txt") == 0
    assert "ä" in "".join(labels("aligned")) and "á" not in "".join(labels("aligned"))
    Path("aligned/orthography.txt").write_text("map: á > à\n", "utf-8")
    assert command("align", model, "in") == 0
    assert "à" in "".join(labels("aligned"))


def test_pympi_and_praatio_read_any_text(model, spans):
    text = [f'"{SAID[0]}" <雨が降る> [R&D, ɛ́ مرحبا]', *SAID[2:]]
    write_text("in/story.txt", text)
    for kind in ("eaf", "textgrid"):
        assert command("align", model, "in", "--format", kind, "--dest", "out", "--tier", "tx@Zoë") == 0
    eaf, grid = Eaf("out/story.eaf"), textgrid.openTextgrid("out/story.TextGrid", False)
    assert [x[2] for x in sorted(eaf.get_annotation_data_for_tier("tx@Zoë"))] == [text[0], "", *text[1:]]
    assert [x.label for x in grid.getTier("tx@Zoë").entries] == text
    words = sorted(eaf.get_annotation_data_for_tier("words"))
    assert [(round(a * 1000), round(b * 1000), x) for a, b, x in grid.getTier("words").entries] == words
    assert " ".join(x[2] for x in words) == " ".join(text)
    assert {x[2] for x in eaf.get_annotation_data_for_tier("confidence")} == {"1.00"}
    assert os.path.samefile(Path("out", eaf.media_descriptors[0]["RELATIVE_MEDIA_URL"]), "in/story.wav")


@pytest.mark.parametrize("name", ["story.eaf", "story.TextGrid"])
def test_manifest_takes_a_draft_once_it_is_changed_or_approved_and_keeps_its_split(name, model, spans, capsys):
    os.remove("in/story.txt")
    assert command("transcribe", model, "in", "--format", name[6:].lower(), "--dest", "in") == 0
    command("manifest", "in", "--dest", "untouched")
    assert not labels("untouched") and "a model's draft" in "".join(capsys.readouterr())
    file = Path("in", name)
    text = re.sub(r"draft [0-9a-f]{6}", "", file.read_text(), count=12)
    file.write_text(text.replace(plain(SAID[20]), f"oh {plain(SAID[20])}"))
    assert command("manifest", "in") == 0
    before = labels("data_manifests")
    assert before.keys() == {*map(plain, SAID[:12]), f"oh {plain(SAID[20])}"}
    assert not list(Path("data_manifests").glob("*model*"))
    file.write_text(re.sub(r"draft [0-9a-f]{6}", "ok", file.read_text()))
    assert command("manifest", "in") == 0
    after = labels("data_manifests")
    assert len(after) == len(SAID) and before.items() <= after.items()


def segmented(spans, child):
    """A linguist's file, which has another name and whose time begins 100 ms into the recording."""
    eaf = Eaf(author="Zoë")
    eaf.remove_tier("default")
    eaf.add_linked_file("file:///gone/story.wav", "./story.wav", "audio/x-wav", time_origin="100")
    eaf.add_linguistic_type("one each", "Symbolic_Association", timealignable=False)
    eaf.add_tier(top := "ref" if child else "tx", part="Ana")
    for name in ("tx", "ft")[not child :]:
        eaf.add_tier(name, "one each", top, part="Ana")
    for number, (start, end) in enumerate(spans):
        text = f"story.{number:03}" if child else "my own words" * (number == 0)
        eaf.add_annotation(top, round(1000 * start) - 300, round(1000 * end) + 100, text)
    for name, text in [("tx", "my own words"), ("ft", "")][not child :]:
        eaf.add_ref_annotation(name, top, round(1000 * spans[0][0]), text)
    eaf.to_file("in/session v2.eaf")
    return Path("in/session v2.eaf")


@pytest.mark.parametrize("child", [False, True])
def test_fill_writes_only_the_empty_annotations_of_an_eaf_and_keeps_all_else(child, model, spans):
    os.remove("in/story.txt")
    original = segmented(spans, child)
    content = original.read_bytes()
    assert command("transcribe", model, "in", "--fill", "--dest", "out") == 0
    assert original.read_bytes() == content
    copy = Eaf("out/story.eaf")
    assert [x[2] for x in sorted(copy.get_annotation_data_for_tier("tx"))] == ["my own words", *map(plain, SAID[1:])]
    assert [x[2] for x in copy.get_annotation_data_for_tier("ft")] == [""]

    def parts(file):
        return {(x.tag, *sorted(x.items())) for x in ElementTree.parse(file).iter() if x.tag != "MEDIA_DESCRIPTOR"}

    assert parts(original) < parts("out/story.eaf")
    assert command("manifest", "out/story.eaf", "--split", "train") == 0  # which follows the link
    assert list(labels("data_manifests")) == ["my own words"]


@pytest.mark.parametrize("form", ["long_textgrid", "short_textgrid"])
def test_fill_keeps_a_textgrids_pauses_points_and_other_tiers(form, model, spans, capsys):
    grid, end = textgrid.Textgrid(), soundfile.info("in/story.wav").duration
    entries = [(a - 0.1, b + 0.1, "mine" if n == 0 else "_") for n, (a, b) in enumerate(spans)]
    grid.addTier(textgrid.IntervalTier("Ana", entries, 0, end))
    grid.addTier(textgrid.IntervalTier("Bo", [(*entries[1][:2], "what bo says")], 0, end))
    grid.addTier(textgrid.PointTier("tones", [(1 / 3, "H\\ef")], 0, end))
    grid.addTier(textgrid.PointTier("none", [], 0, end))
    grid.save(file := Path("in/story.TextGrid"), form, True)
    file.write_text(file.read_text().replace('"_"', '""'), "utf-16")
    assert command("transcribe", model, "in", "--fill", "--dest", "in") == 2
    assert "--tier Ana" in capsys.readouterr().err
    assert command("transcribe", model, "in", "--fill", "--dest", "in", "--tier", "Ana") == 0
    old, new = (textgrid.openTextgrid(f"in/{name}.TextGrid", True) for name in ("story", "story-2"))
    assert new.tiers[1:4] == old.tiers[1:] and new.tierNames[4:] == ("drafts of Ana",)
    assert [x[:2] for x in new.tiers[0].entries] == [x[:2] for x in old.tiers[0].entries]
    assert [x.label for x in new.tiers[0].entries if x.label] == ["mine", *map(plain, SAID[1:])]


def test_long_silences_are_not_computed_and_keep_the_times(model, computed, capsys):
    spans = record("talk.wav", SAID[:3], pause=25)
    assert command("transcribe", model, "talk.wav", "--json") == 0
    result = json.loads(capsys.readouterr().out)
    assert result["text"] == " ".join(map(plain, SAID[:3])) and sum(computed) < 11
    assert [word["start"] for word in result["words"][::6]] == pytest.approx([start for start, _ in spans])


def test_vad_skips_what_is_not_speech(model, computed, reference_data, capsys):
    speech = soundfile.read(reference_data / "formats/speech_mulaw_8k_mono.wav")[0].repeat(2)
    hum = 0.1 * np.sin(2 * np.pi * 750 * np.arange(40 * 16000) / 16000)
    soundfile.write("talk.wav", np.concatenate([hum, speech, hum]), 16000)
    assert command("transcribe", model, "talk.wav", "--dest", "out") == 0 and sum(computed) > 80
    computed.clear()
    assert command("transcribe", model, "talk.wav", "--vad", "--dest", "out") == 0
    assert 0.7 * len(speech) / 16000 < sum(computed) < len(speech) / 16000 + 6
