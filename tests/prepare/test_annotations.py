"""ELAN's and Praat's files: their recordings, their tiers and their words."""

# ruff: noqa: RUF001
import struct

import pytest

from tests.prepare.formats import eaf, imported, textgrid

SPOKEN = [(1, 4, "ng'ombe wako mtoni"), (5, 8, "tutawarudisha jioni")]
ENGLISH = ["the cows are at the river", "we will bring them back tonight"]
TRANSLATED = [(a, b, text) for (a, b, _), text in zip(SPOKEN, ENGLISH, strict=True)]
CHILD = list(enumerate(ENGLISH))


def words(*lines, step=0.5):
    return [(a + step * n, a + step * (n + 1), x) for a, _, text in lines for n, x in enumerate(text.split())]


@pytest.mark.parametrize(
    ("files", "media", "expected"),
    [
        (["audio/Take 1.wav"], [("../audio/Take%201.wav", 0)], ("Take 1", 1)),
        (["elsewhere/ZOOM7.WAV"], [("./ZOOM7.wav", 2000)], ("ZOOM7", 3)),
        (["eaf/take.flac"], [("./take.wav", 500)], ("take", 1.5)),
        (["eaf/story.wav"], [("./film.mp4", 9000), ("./old name.wav", 1000)], ("story", 2)),
        (["eaf/story.wav"], [("./story.mp4", 3000)], ("story", 4)),
        (["eaf/story.wav", "other/ZOOM7.wav"], [("./ZOOM7.wav", 0)], ("story", 1)),
        (["eaf/left.wav", "eaf/right.wav"], [("./left.wav", 1000), ("./right.wav", 6000)], ("left", 2)),
        (["wav/story.wav"], [], ("story", 1)),
    ],
)
def test_the_link_comes_first_and_gives_the_offset(files, media, expected):
    result = imported(dict.fromkeys(files, 20) | {"eaf/story.eaf": eaf({"tx": SPOKEN}, media)})
    assert [clip[:2] for clip in result.clips] == [expected, (expected[0], expected[1] + 4)], result.said


def test_a_link_leads_out_of_the_source_and_audio_root_finds_the_rest():
    files = {
        "wav/a.wav": 9,
        "eaf/x.eaf": eaf({"tx": SPOKEN}, [("../wav/a.wav", 0)]),
        "grids/a.TextGrid": textgrid({"tx": SPOKEN}),
    }
    assert imported(files, source="eaf").lines == imported({}, source="eaf/x.eaf").lines == SPOKEN
    assert "--audio-root" in imported({}, source="grids").said
    assert imported({}, "--audio-root", "c/wav", source="grids").lines == SPOKEN


def test_a_link_that_was_copied_with_its_file_does_not_take_another_recording():
    files = {f"{x}.eaf": eaf({"tx": [line]}, [("./a.wav", 0)]) for x, line in zip("ab", SPOKEN, strict=True)}
    result = imported({"a.wav": 9, "b.wav": 9} | files)
    assert result.clips == [("a", *SPOKEN[0]), ("b", *SPOKEN[1])] and "the link of b.eaf" in result.said


def test_an_offset_that_cannot_be_known_is_not_guessed():
    result = imported({"a.wav": 20, "a.eaf": eaf({"tx": SPOKEN}, [("./x.wav", 0), ("./y.wav", 4000)])})
    assert result.status == 2 and "different offsets" in result.said


def test_files_may_share_a_recording_but_not_its_speech():
    link = [("./a.wav", 0)]
    files = {"a.wav": 9, "one.eaf": eaf({"tx": SPOKEN[:1]}, link), "two.eaf": eaf({"tx": SPOKEN[1:]}, link)}
    assert imported(files).lines == SPOKEN
    result = imported({"two old.eaf": eaf({"tx": [(5.1, 8, "tutawa")]}, link)})
    assert result.lines == SPOKEN[:1] and "two.eaf (and two old.eaf)" in result.said


FLEX = {
    "interlinear-text-title-en": [(0, 9, "A story")],
    "A_phrase-segnum-en": [(1, 4, "1"), (5, 8, "2")],
    "A_phrase-txt-id": [(0, SPOKEN[0][2]), (1, SPOKEN[1][2])],
    "A_phrase-gls-en": CHILD,
    "A_word-txt-id": [(n, word) for n, line in enumerate(SPOKEN) for word in line[2].split()],
}


@pytest.mark.parametrize(
    ("name", "content", "passed_over"),
    [
        ("a.eaf", eaf(FLEX, **dict.fromkeys(list(FLEX)[2:], 'PARENT_REF="A_phrase-segnum-en"')), list(FLEX)[3:]),
        ("a.wav.annotations.eaf", eaf({"Transcription": [*SPOKEN, (8, 9, "%ignore%")]}), ["%ignore%"]),
        ("a.eaf", eaf({"Juma": SPOKEN, "Kiingereza": CHILD}, Kiingereza='PARENT_REF="Juma"'), ["Kiingereza"]),
        ("a.eaf", eaf({"Übersetzung": TRANSLATED, "Juma": SPOKEN, "default": []}), ["Übersetzung"]),
        ("a.eaf", eaf({"x": TRANSLATED, "y": SPOKEN}, x='LINGUISTIC_TYPE_REF="free translation"'), ["x of"]),
        ("a.eaf", eaf({"x": [(1, 4, "S_001"), (5, 8, "S_002")], "y": SPOKEN}), ["x of"]),
        ("a.eaf", eaf({"tx@GE": SPOKEN[:1], "tx@FT": SPOKEN[1:], "nt@GE": [(0, 9, "a dog barks")]}), ["nt@GE"]),
        ("a.eaf", eaf({"J": SPOKEN[:1], "M": SPOKEN[1:]}, J='PARTICIPANT="Juma"', M='PARTICIPANT="Mosi"'), []),
        (
            "a.TextGrid",
            textgrid({"Juma": SPOKEN, "words": words(*SPOKEN), "phones": words(*SPOKEN)}),
            ["words", "phones"],
        ),
        (
            "a.TextGrid",
            textgrid({"text_en": TRANSLATED, "text": SPOKEN, "misc": [(0, 1, "tape hiss")]}),
            ["text_en", "misc"],
        ),
        ("a.TextGrid", textgrid({"Speaker 1": SPOKEN[:1], "Speaker 2": SPOKEN[1:]}), []),
        ("a.TextGrid", textgrid({"N_SPK81": SPOKEN[:1], "N_SPK82": [(4, 5, "Silence"), SPOKEN[1]]}), ["Silence"]),
        ("a.eaf", eaf({"FT": SPOKEN[:1], "M": SPOKEN[1:]}, FT='PARTICIPANT="Fatu Tall"', M='PARTICIPANT="Mosi"'), []),
    ],
    ids=range(13),
)
def test_the_spoken_tiers_are_taken_and_the_others_named(name, content, passed_over):
    result = imported({"a.wav": 9, name: content})
    taken, _, left_out = result.said.partition("Left out")
    assert result.lines == SPOKEN and "from the tier" in taken and all(x in left_out for x in passed_over)


@pytest.mark.parametrize(
    "documents",
    [
        [{"Swahili": SPOKEN, "English": []}, {"Swahili": [], "English": TRANSLATED}],
        [{"Kisi": SPOKEN}, {"Français": TRANSLATED}],
        [{"one": SPOKEN, "two": []}, {"one": [], "two": TRANSLATED}],
        [{"transcription": SPOKEN, "orthography": TRANSLATED}],
        [{"tx": [], "ft": TRANSLATED}],
        [{"Kisi": SPOKEN, "Text": CHILD}],
        [{"Juma": SPOKEN[:1], "Mosi": SPOKEN[1:]}],
    ],
)
def test_where_two_readings_remain_the_command_asks(documents):
    files = {f"{n}.eaf": eaf(tiers, Text='PARENT_REF="Kisi"') for n, tiers in enumerate(documents)}
    result = imported(files | {f"{n}.wav": 9 for n in range(len(documents))})
    assert result.status == 2 and "--tier" in result.said and "annotation" in result.said


def test_a_recording_that_is_only_translated_gives_no_label():
    files = {"a.eaf": eaf({"tx": SPOKEN, "ft": []}), "b.eaf": eaf({"tx": [(1, 4, "")], "ft": TRANSLATED})}
    result = imported({"a.wav": 9, "b.wav": 9} | files)
    assert result.lines == SPOKEN and "ft of b.eaf (2," in result.said and "is empty: b.eaf line" in result.said


def test_tiers_that_are_named_after_their_speakers_name_them():
    files = {"a.TextGrid": textgrid({"Juma": SPOKEN[:1]}), "b.TextGrid": textgrid({"Mosi": SPOKEN[1:]})}
    assert imported({"a.wav": 9, "b.wav": 9} | files).speakers == ["Juma", "Mosi"]


def test_an_aligners_words_are_joined_between_pauses_and_unknown_speech():
    said = [*words((1, 0, "we <unk> crossed at")), (3, 3.2, "sp"), *words((3.2, 0, "noon"), (6, 0, "it was deep"))]
    result = imported({"a.wav": 9, "a.TextGrid": textgrid({"Al - words": said, "Al - phones": said})})
    assert result.lines == [(1, 1.5, "we"), (2, 3.7, "crossed at noon"), (6, 7.5, "it was deep")]
    assert result.speakers == ["Al"] * 3
    assert imported({"a.lab": "We had crossed at noon. It was deep."}).lines == [
        (0, 9, "we had crossed at noon it was deep")
    ]


@pytest.mark.parametrize(
    ("text", "tiers"),
    [
        ({"1-2.trans.txt": "a IT FROZE"}, {"words": words((1, 0, "it froze"))}),
        ({"a.txt": "it froze"}, {"notes": TRANSLATED}),
    ],
)
def test_a_transcript_is_not_displaced_by_what_was_made_from_it(text, tiers):
    result = imported({"a.wav": 5, "a.TextGrid": textgrid(tiers)} | text, "--text-case", "lower")
    assert result.lines == [(0, 5, "it froze")] and "better transcript: a.TextGrid" in result.said


def test_speech_with_no_pause_is_cut_at_its_widest_gap():
    said = words((0, 0, "one two three four five six"), (3.2, 0, "seven eight nine ten"))
    result = imported({"a.wav": 9, "a.TextGrid": textgrid({"ORT-MAU": said})}, "--max-seconds", "4")
    assert result.lines == [(0, 3, "one two three four five six"), (3.2, 5.2, "seven eight nine ten")]


def test_words_are_joined_within_their_parents_in_the_order_of_their_links():
    tiers = {"ref": [(1, 2.5, "s1"), (2.5, 3.5, "s2")], "words": words((1, 0, "we crossed there it froze"))}
    result = imported({"a.wav": 9, "a.eaf": eaf(tiers, words='PARENT_REF="ref"')})
    assert result.lines == [(1, 2.5, "we crossed there"), (2.5, 3.5, "it froze")]
    text = eaf({"ref": [(1, 4, "s1")], "words": [(0, "froze"), (0, "it")]}, words='PARENT_REF="ref"')
    assert imported({"a.eaf": text.replace('ID="a1"', 'ID="a1" PREVIOUS_ANNOTATION="a2"')}).texts == ["it froze"]


def binary_grid():
    def string(text):
        return struct.pack(">HH", 0xFFFF, len(text)) + text.encode("utf-16-be")

    data = b"ooBinaryFile\x08TextGrid" + struct.pack(">dd?i", 0, 9, True, 1) + b"\x0cIntervalTier\0\x02tx"
    return data + struct.pack(">ddi", 0, 9, 2) + b"".join(struct.pack(">dd", a, b) + string(x) for a, b, x in SPOKEN)


GRID = textgrid({"tx": SPOKEN})
CHRONOLOGICAL = '"Praat chronological TextGrid text file"\n0 9 ! Time domain.\n2\n"TextTier" "bell" 0 9\n'
CHRONOLOGICAL += '"IntervalTier" "tx" 0 9\n\n! tx:\n2 1 4\n"{}"\n\n! bell:\n1 4.5\n"ding"\n\n2 5 8\n"{}"'


@pytest.mark.parametrize(
    "content",
    [
        binary_grid(),
        CHRONOLOGICAL.format(SPOKEN[0][2], SPOKEN[1][2]),
        textgrid({"tx": SPOKEN}, short=True).replace("wako ", "wako\n"),
        GRID.replace(" = ", "=").replace("size=4", "size=2"),
        GRID.replace("= 4 ", "= 0.4E+1 ! checked").replace("= 5 ", "= 5,0"),
        GRID.replace("wako", '"wako"'),
        textgrid({"tx": [(a + 120, b + 120, text) for a, b, text in SPOKEN]}, 120, 129),
    ],
    ids=range(7),
)
def test_a_textgrid_in_each_form(content):
    assert imported({"a.wav": 9, "a.TextGrid": content}).lines == SPOKEN


def test_praats_trigraphs_are_decoded_and_its_quotes_and_keywords_are_text():
    grid = textgrid({"tx": [(1, 4, r"\sh\swn\ef\:f caf\e'"), (5, 8, 'say "xmin" and item [x] too!')]})
    assert imported({"a.wav": 9, "a.TextGrid": grid}).texts == ["ʃənɛː café", "say xmin and item too"]
