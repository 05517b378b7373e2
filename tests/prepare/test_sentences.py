"""Structured files that are given to `lm` and `--hotwords`."""

import gzip
from pathlib import Path

import pytest

from speechpt.errors import UserError
from speechpt.prepare.phrases import read_hotwords
from speechpt.prepare.sentences import read_sentences
from speechpt.text.lm_text import HeldOutText, Text, sentences_of
from speechpt.text.normalise import normalise
from speechpt.util.paths import locate
from tests.support import write_eaf

A, B = "the tide is out", "we dig for clams"


def saved(name, text):
    Path(name).write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
    return locate(name)


def sentences(file):
    return list(filter(None, normalise(read_sentences(file))[0]))


STRUCTURED = [
    ("19-198.trans.txt", f"19-198-0000 {A}\n19-198-0001 {B}\n19-198-0002\n" + "19-198-0003 \n"),
    ("train.bpe", "the ti@@ de is out\nwe dig for cl@@ am@@ s"),
    ("verses.txt", f"Mark 1:1 {A}\nMark 1:2 {B}"),
    ("numbered.txt", f"1. {A}\n2. {B}"),
    ("leipzig.txt", f"1\t{A}\n2\t{B}"),
    ("tatoeba.csv", f"17\teng\t{A}\n18\teng\t{B}"),
    ("metadata.csv", f"LJ1-1|{A}|{A}\nLJ1-2|we dig 4 clams|{B}"),
    ("piper.csv", f"a.wav|anna|{A}\nb.wav|anna|{B}"),
    ("validated.tsv", f"client_id\tpath\tsentence\tup_votes\nab\ta.mp3\t{A}\t2\ncd\tb.mp3\t{B}\t3"),
    ("sheet.csv", f'My corpus;;\nNr;Satz;Dauer\n1;"{A};";2,5\n2;{B};3,5\n;;'),
    ("bare.csv", f"file,text\na.wav,the tide, is out\nb.wav,{B}"),
    ("nemo.jsonl", f'{{"audio_filepath": "a b.wav", "text": "{A}"}}\n{{"audio_filepath": "b.wav", "text": "{B}"}}'),
    ("whisper.json", f'{{\n"text": "{A} {B}",\n"segments": [{{"text": "{A}"}}, {{"text": "{B}"}}], "language": "en"}}'),
    ("list.json", f'["{A}", "{B}"]'),
    ("wiki.txt", f'<doc id="1" url="a" title="Sea">\n{A}\n</doc>\n<doc id="2">\n{B}\n</doc>'),
    ("a.stm", f";; made up\ntalk 1 anna 0.5 2.5 <o,f0,female> {A}\ntalk 1 anna 3.0 5.5 <o,f0,female> {B}"),
    (
        "a.ctm",
        "".join(f"u{n} 1 0.{at} 0.1 {x} 0.9\n" for n, line in enumerate((A, B)) for at, x in enumerate(line.split())),
    ),
    ("a.transcription", f"<s> {A} </s> (anna_1)\n<s> {B} </s> (anna_2)"),
    ("txt.done.data", f'( a0001 "{A}" )\n( a0002 "{B}" )'),
    ("a.conllu", f"# sent_id = 1\n# text = {A}\n1\tthe\tDET\n2\ttide\tNOUN\n\n# text = {B}\n1\twe\tPRON"),
    ("a.cha", f"@Begin\n*CHI:\tthe tide\n\tis out .\n%mor:\tdet|the n|tide\n*MOT:\t{B} .\n@End"),
    ("toolbox.txt", f"\\ref 1\n\\tx {A}\n\\ft la mer est basse\n\n\\ref 2\n\\tx {B}"),
    ("a.usfm", f"\\id MRK\n\\c 1\n\\p\n\\v 1 {A}\\f + \\ft a note\\f*\n\\v 2 {B}"),
    ("rolling.srt", f"1\n0:00:01,000 --> 0:00:03,000\n{A}\n\n2\n0:00:03,000 --> 0:00:06,000\n{A}\n(gulls) {B}\n"),
    ("export.txt", f"tx\t\t1.0\t3.0\t{A}\ntx\t\t4.0\t6.0\t{B}\nft\t\t1.0\t3.0\tla mer est basse"),
    ("pieces.txt", "▁the ▁ti de ▁is ▁out\n▁we ▁dig ▁for ▁cl ams"),
    ("a.lrc", f"[00:01.00]{A}\n[00:04.50]{B}"),
    (
        "a.srt.gz",
        f"1\n00:00:01,000 --> 00:00:03,000\nthe tide\nis out\n\n2\n00:00:04,000 --> 00:00:06,000\n<i>{B}</i>\n",
    ),
    (
        "cues.txt",
        f"WEBVTT\nKind: captions\n\n00:01.000 --> 00:03.000 align:start\n{A}\n\n00:04.000 --> 00:06.000\n{B}\n",
    ),
]


@pytest.mark.parametrize(("name", "text"), STRUCTURED, ids=[name for name, _ in STRUCTURED])
def test_the_words_are_taken_from_a_structured_file(name, text, capsys):
    assert sentences(saved(name, text)) == [A, B]
    said = capsys.readouterr().err
    assert "taking" in said and "Warning" not in said


def test_a_transcript_tier_is_taken_and_its_translation_is_not():
    write_eaf("a.eaf", {"tx": [(1, 3, A), (4, 6, B)], "translation": [(1, 3, "la mer est basse")]})
    assert sentences(locate("a.eaf")) == [A, B]


@pytest.mark.parametrize(
    "text",
    [
        "Well, it rained, and we left\nNo, it snowed, so we stayed",
        "Text, he said\nWords, she said",
        "\tan indented line\n\tand another",
        "1984 was a year",
        "we go .\nthey stay .",
        "3 men came\nthey left\nwe slept",
        "ni3 hao3 ma5\nwo3 hen3 hao3",
        "[noise] we go\n{cough} on",
        "<s> we go </s>\n<s> on </s>",
        "我们去河边\n你好",
    ],
)
def test_prose_is_taken_whole(text, capsys):
    assert read_sentences(saved("text.txt", text)) == text.split("\n") and not capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{A}\tla mer est basse\n{B}\ton creuse le sable", "both columns of text"),
        ("sea 9\ntide 7\nclam 2", "single words"),
    ],
)
def test_a_doubtful_reading_gets_a_warning(text, message, capsys):
    assert sentences(saved("text.txt", text))[0] in (A, "sea") and message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "message"), [("A | C A T |\nB |", "single letters"), ("\\data\\\nngram 1=2", "already")]
)
def test_a_file_with_no_sentences_is_refused(text, message):
    with pytest.raises(UserError, match=message):
        read_sentences(saved("text", text))


@pytest.mark.parametrize(
    "text",
    [
        "# names\nNgozi\n\nLake Kivu\n",
        "Ngozi :2.5\nLake Kivu",
        "Ngozi:3\nLake Kivu:1.5\numm:-2",
        "Ngozi 20\nLake Kivu 35",
        "Ngozi\t40\nLake Kivu\t50\numm\t-100",
        "Ngozi|2\nLake Kivu|1",
        "boost;phrase\n2,5;Ngozi\n1;Lake Kivu",
        'id,term,weight\n1,Ngozi,2\n2,"Lake Kivu",3',
        "Phrase\tSoundsLike\tIPA\tDisplayAs\nNgozi\ten-go-zee\t\t\nLake Kivu\t\t\t",
        "Ngozi\tN g o z i |\nLake Kivu\tL a k e | K i v u |",
        "▁Ngo zi :1.5 #0.3 @Ngozi\n▁Lake ▁Ki vu",
        "Ngozi_Ngozi_n gozi\nLake Kivu_Lake Kivu",
        "Ngozi, Lake Kivu",
        "['Ngozi', 'Lake Kivu']",
        "Ngozi /1e-20/\nLake Kivu /1e-40/",
        "hotwords:\n  - Ngozi\n  - Lake Kivu",
        "1. Ngozi\n2. Lake Kivu",
        '["Ngozi", "Lake Kivu"]',
        '{"Ngozi": 20, "Lake Kivu": 10}',
        '{"phrases": [{"value": "Ngozi", "boost": 5}, {"value": "Lake Kivu"}]}',
    ],
)
def test_the_phrases_are_taken_from_a_list_of_hotwords(text):
    assert read_hotwords(saved("hot.txt", text)) == ("Ngozi", "Lake Kivu")


def test_a_number_in_a_name_is_no_weight():
    assert read_hotwords(saved("hot.txt", "Apollo 11\nta:ta\nword")) == ("Apollo 11", "ta:ta", "word")


def test_web_addresses_are_no_words():
    text = Text("posts", [f"{A} https://example.org/a?b=1", f"www.example.org {B}"])
    assert list(sentences_of([text], None, None, HeldOutText())) == [A.split(), B.split()]
