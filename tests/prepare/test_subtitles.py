"""Subtitles show text, and do not time speech."""

# ruff: noqa: RUF001
import pytest

from tests.prepare.formats import ass, imported, sbv, srt, vtt

A, B, C = "the mill stood by the ford", "its wheel had not turned for years", "we slept in the loft"
PLAIN = [(1, 4, A), (4, 7, B), (7, 10, C)]


def cues(name, content, *options):
    return imported({"a.wav": 30, name: content}, *options)


@pytest.mark.parametrize(
    "texts",
    [
        [A, f"{A}\n{B}", f"{A}\n{B}\n{C}"],
        [A, f"{A}\n{B}", f"{B}\n{C}"],
        [A, f"{A} {B}", f"{B} {C}"],
    ],
)
@pytest.mark.parametrize(("name", "write"), [("a.srt", srt), ("a.vtt", vtt), ("a.sbv", sbv)])
def test_captions_that_roll_up_give_each_line_once(name, write, texts):
    assert cues(name, write(*((a, b, text) for (a, b, _), text in zip(PLAIN, texts, strict=True)))).lines == PLAIN


def test_captions_that_grow_by_a_word_become_a_sentence():
    words = A.split()
    growing = [(1 + n / 2, 1.5 + n / 2, " ".join(words[: n + 1])) for n in range(len(words))]
    assert cues("a.srt", srt(*growing)).lines == [(1, 4, A)]


def test_a_line_that_is_said_again_is_no_rolling_caption():
    lines = [(1, 2, "No."), (2, 4, "No.\nNever."), (5, 8, A), (9, 12, B), (13, 16, C)]
    assert cues("a.srt", srt(*lines)).texts == ["no", "no never", A, B, C]


def test_lingering_lines_end_where_the_next_begins_also_in_a_table():
    assert cues("a.sbv", sbv((1, 6.5, A), (4, 9, B), (7, 10, C))).lines == PLAIN
    table = f"path,start,duration,text\na.wav,1,5.5,{A}\na.wav,4,5,{B}\na.wav,7,3,{C}"
    assert imported({"list.csv": table}, source="list.csv").lines == PLAIN


def test_a_cue_that_a_stream_divided_or_that_highlights_each_word_is_joined():
    highlighted = [(1 + n / 2, 1.5 + n / 2, A.replace(word, f"<u>{word}</u>")) for n, word in enumerate(A.split())]
    assert cues("a.vtt", vtt(*highlighted, *PLAIN[1:])).lines == PLAIN
    assert cues("a.vtt", vtt((1, 2.5, A), (2.5, 4, A), *PLAIN[1:])).lines == PLAIN


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace("\n\n", "\n"),
        lambda text: text.replace("\n", "\r\r\n"),
        lambda text: text.replace(",000", ""),
        lambda text: text.replace(",000", ":000").replace(" --> ", "->"),
        lambda text: text.replace("00:00:", "0:"),
        lambda text: text.replace("000\n", "000  X1:40 X2:600\n\n"),
        lambda text: text.replace("had not ", "had not\n\n"),
        lambda text: text.replace("mill", r'{\an8}<font color="red">m</font>ill<br>').replace(
            "loft", "<c.a>lo</c>ft&lrm;"
        ),
        lambda text: "\n\n" + text.replace("2\n00", "00").rstrip(),
    ],
)
def test_srt_as_people_and_programs_write_it(change):
    result = cues("a.srt", change(srt(*PLAIN)))
    assert result.lines == PLAIN and "Left out: nothing" in result.said


def test_webvtts_blocks_names_and_ruby_are_not_spoken():
    text = "WEBVTT - talk\nKind: captions\n\nSTYLE\n::cue { color: red }\n\n4f-a1/7-0\n00:01.000 --> 00:04.000\n"
    text += "<v.loud Mei Ling><ruby>漢<rt>かん</rt>字<rt>じ</rt></ruby>を\n書く</v>\n\n"
    text += "NOTE\nchecked\n\nlast\n00:05.000 --> 00:06.000\nはい"
    result = cues("a.vtt", text)
    assert (
        result.texts == ["漢字を書く", "はい"]
        and result.speakers == ["Mei Ling", ""]
        and "Left out: nothing" in result.said
    )


@pytest.mark.parametrize(
    "timing", ["00:00:0x,000 --> 00:00:07,000", "00:00:04,000 00:00:07,000", "00:00:07,000 --> 00:00:04,000", "00:0"]
)
def test_a_damaged_cue_is_named_by_its_line_and_costs_no_other(timing):
    result = cues("a.srt", srt(*PLAIN).replace("00:00:04,000 --> 00:00:07,000", timing))
    assert result.lines == [PLAIN[0], PLAIN[2]] and ("a.srt line 6" in result.said or "a.srt line 5" in result.said)


def test_ass_takes_dialogue_and_names_signs_and_comments():
    text = ass((1, 4, r"{\i1}the mill{a note}\Nstood by\hthe ford"), *PLAIN[1:]) + ass(
        (1, 4, "Chapter one"), style="Signs"
    )
    result = cues("a.ass", text + "Comment: 0,0:00:11.00,0:00:12.00,Default,,0,0,0,,fix this")
    assert result.lines == PLAIN and "Signs of a.ass" in result.said and "a.ass line 9 ('fix this')" in result.said


@pytest.mark.parametrize(
    ("files", "tier"),
    [
        ({"a.en.srt": srt(*PLAIN), "a.pt-BR.srt": srt((1, 4, "o moinho"))}, "en"),
        ({"a.srt": srt(*((a, b, f"磨坊在河边\n{text}") for a, b, text in PLAIN))}, "line 2"),
        ({"a.ass": ass(*PLAIN) + ass(*((a, b, "o moinho") for a, b, _ in PLAIN), style="BR")}, "Default"),
    ],
)
def test_subtitles_in_two_languages_need_a_choice(files, tier):
    result = imported({"a.wav": 30} | files)
    assert result.status == 2 and f"\n  {tier}: 3 annotations" in result.said
    assert imported({}, "--tier", tier).lines == PLAIN


@pytest.mark.parametrize(
    ("prefixes", "speakers"),
    [
        (["ana's iPad: ", "Dr. Li, PhD (he/him): ", "ana's iPad: "], ["ana's iPad", "Dr. Li, PhD", "ana's iPad"]),
        (["[SPEAKER_00]: ", "[SPEAKER_01]: ", "[SPEAKER_00]: "], ["SPEAKER_00", "SPEAKER_01", "SPEAKER_00"]),
        (["小王：", "李老师：", "小王："], ["小王", "李老师", "小王"]),
        (["Ana Lima: ", "bo: ", "iPhone (2): "], ["Ana Lima", "bo", "iPhone"]),
        (["MAN [on radio]: ", "", "WOMAN #2: "], ["MAN", "", "WOMAN #2"]),
        (["", ">> Reporter: ", "DOOR SLAMS\n"], ["", "Reporter", ""]),
        ([">> HOST:\n", "", "- MAN 2: "], ["HOST", "", "MAN 2"]),
        (["(sighs) ", "［ナレーター］", "[a door slams somewhere far away in the big empty house] "], []),
    ],
)
def test_names_and_sounds_are_not_words(prefixes, speakers):
    result = cues("a.vtt", vtt(*((a, b, x + text) for x, (a, b, text) in zip(prefixes, PLAIN, strict=True))))
    assert result.lines == PLAIN and result.speakers == speakers


def test_credits_and_readings_are_not_spoken_and_a_narrators_words_are():
    lines = [(1, 4, "Subtitles by Al"), (5, 8, "明日(あした)は雨"), (9, 12, "＜そして朝が来た＞")]
    result = cues("a.srt", srt(*lines))
    assert result.texts == ["明日は雨", "そして朝が来た"] and "a.srt line 2" in result.said


def test_a_language_that_translates_one_recording_labels_no_other():
    translated = srt((1, 4, "o moinho"))
    result = imported({"a.wav": 30, "a.srt": srt(*PLAIN), "a.pt.srt": translated, "b.wav": 9, "b.pt.srt": translated})
    assert result.lines == PLAIN and "b.pt.srt" in result.said


def test_a_colon_that_marks_length_makes_no_name():
    texts = ["ta: ma:ni ko", "ta: wa:li so", "ni: bo:la ta:"]
    assert cues("a.srt", srt(*((a, b, text) for (a, b, _), text in zip(PLAIN, texts, strict=True)))).texts == texts


def test_words_before_a_colon_stay_unless_they_recur_as_a_name():
    lines = [
        f"Anna: {A}",
        f"She said: {B}",
        C,
        "Remember: shut it",
        "Anna: I did",
        "She said: good",
        "so we left",
        "at dawn",
    ]
    result = cues("a.srt", srt(*((3 * n, 3 * n + 3, text) for n, text in enumerate(lines))))
    assert result.texts[:6] == [A, f"she said {B}", C, "remember shut it", "i did", "she said good"]
