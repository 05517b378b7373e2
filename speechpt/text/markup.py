"""What a transcript holds besides the spoken words: tags, time codes, speakers' names, colours and HTML.

What is removed leaves its spaces behind, and a new gap is a `BREAK`. So the written words of a line keep their places.
"""

import html
import re
from collections import Counter
from collections.abc import Sequence

from speechpt.text.letters import UNSPACED

BREAK = "\t"

# `!SIL` and `++UM++` are Kaldi's and Sphinx's. Any other `!` before a word may be a click consonant.
TAG = re.compile(r"<(?!\s)[^<>]{1,40}(?<!\s)>|\[[^\[\]]{1,40}\]|\{[^{}]{1,40}\}|\+\+\w{1,40}\+\+|(?<!\S)!(?:SIL|sil)\b")
_CLOCK = r"\d{1,3}:\d\d(?::\d\d)?(?:[.,]\d{1,6})?"
_TIME = rf"(?:{_CLOCK}|\d{{1,6}}\.\d{{1,6}}s?)"
_TIME_CODE = re.compile(
    rf"[\[<]\|?{_TIME}(?: ?(?:-{{1,2}}>|[-,]) ?{_TIME})?\|?[\]>]|\({_CLOCK}(?: ?- ?{_CLOCK})?\)|{_CLOCK} ?--> ?{_CLOCK}"
    r"|\b\d\d:\d\d:\d\d[.,]\d{1,6}|^\s*\d\d:\d\d:\d\d\b|\x15\d+_\d+\x15|#\d\d:\d\d:\d\d-\d#"
)
_IN_ALL_MARKUP = re.compile(r"[\d&<\[(《]")  # one of these, so a line without any is passed over quickly
_HTML_TAG = re.compile(r"</?(?:[biup]|br|em|strong|font|span)(?: [^<>]{0,200}|/)?>", re.IGNORECASE)
_ENTITY = re.compile(r"&(?:amp;)*(#?\w{1,12};)")
_EXCEL_ESCAPE = re.compile(r"_x00[01][\dA-F]_")  # of a control character
_READING = re.compile(r"(?<=[\u3005\u4e00-\u9fff])(?:\([\u3041-\u3096]+\)|《[\u3041-\u3096]+》)")  # kana after kanji
# A terminal's escape sequences, also as logs and editors show them, or with their first character lost.
_COLOUR = re.compile(
    r"(?:\x1b|\^\[|␛|\\(?:033|x1[bB]|u001[bB]|e))(?:\[[0-9;:?]{0,40}[A-Za-z]|\(B)|\[\d{1,3}(?:;\d{1,3}){0,9}m(?!\w*\])"
)
_LITERAL = re.compile(r"""[bu](['"])((?:(?!\1)[ -\[\]-~]|\\.)*)\1""")
_ESCAPE = re.compile(
    r"(?P<bytes>(?:\\{1,2}x(?!1[bB])[\da-fA-F]{2})+)|(?P<units>(?:\\{1,2}u(?!001[bB])[\da-fA-F]{4})+)"
    r"""|\\{1,2}(?:[nrtN]|(?P<quote>['"]))"""
)
# The Spoken Dutch Corpus marks dialect, foreign, new, broken-off, mispronounced and unclear words.
_CGN_MARK = re.compile(r"(?<=[\w'-])\*[adntuvxz](?![\w*])")
_SURE_CGN_MARK = re.compile(r"[^\W\d]{2}\*[aduvxz](?![\w*])")
# CHAT brackets spoken words that a code such as `[//]` refers to, and marks fillers and fragments.
_CHAT_SCOPE = re.compile(r"<([^<>]{1,500})>(?=\s*\[(?:[/?!<>*]|[=:%]\S?\s))")
_CHAT_MARKS = re.compile(r"(?<!\S)&[-+~](?=\w)")
_EVENT = re.compile(
    r"(?<!\S)&=[\w:]{1,40}|(?<!\S)(?:[xX]xx|yyy|ggg)(?!\w)|\(\([^()]{0,80}\)\)|\(\d{0,2}\.{1,3}\d{0,2}\)|\[[^\[\]]{41,200}\]"
)
_IN_ALL_EVENTS = re.compile(r"[(\[&]|xx|yyy|ggg")
_ASIDE = re.compile(r"\([^()]{1,40}\)|\*\w[\w ]{2,38}\*")
_SOUNDS = re.compile(
    r"(?:\w+ )?(?:laugh|chuckl|giggl|cough|sigh|sneez|sniff|applause|inaudible|unintelligible|indistinct|crosstalk"
    r"|noise|music|silence|pause|clears throat|lacht|lachen|unverständlich|unv\.|rire|risa|riso|смех|笑|拍手|掌声|웃음)"
    r"(?:s|e|es|ed|ing|ter)?(?: \w+| [\d:.]+)?",
    re.IGNORECASE,
)
# Sounds that were swallowed, as in `(be)cause`, and Sphinx's numbers of pronunciations, as in `the(2)`.
_WITHIN_A_WORD = re.compile(rf"(?<=[^\W\d_{UNSPACED}])\((?:[a-z]{{1,4}}|\d)\)|\([a-z]{{1,4}}\)(?=[a-z])")
_RECURS = 3
_NAME_FIRST = re.compile(
    rf"[-*>\s]*([^\W\d_][\w.'\u2019# -]{{0,39}}?)\s?(?:[(\[][^()\[\]]{{1,30}}[)\]]\s?)?:(?:\s+(?=\S)|(?=[{UNSPACED}]))"
)
_SAYS = re.compile(r"^[A-Z]\S* .*\b[a-z]+$|\b(?:said|says|asked)$")  # a sentence that leads up to a quotation
_ROLE = re.compile(r"(speaker|spk|interviewer|interviewee|participant)[ _]?(\d+|[a-z])?|[a-z]\d{1,2}", re.IGNORECASE)


def blank(text: str) -> str:
    """Return what stands in the place of removed text."""
    return BREAK + " " * text.count(" ")


def without_escapes(lines: Sequence[str], removed: Counter[str]) -> list[str]:
    r"""Undo what printing a string leaves, such as `b'caf\xc3\xa9\n'`, and remove CGN's marks, as in `nie*d`.

    Each is judged by all the lines: Maltese words begin with `b'`, X-SAMPA has backslashes, and a star may censor.
    """
    literals = [_LITERAL.fullmatch(line) for line in lines]
    are_printed = 2 * sum(map(bool, literals)) > sum(map(bool, lines))
    lines = [x[2] if x and (are_printed or "\\" in x[2]) else line for x, line in zip(literals, lines, strict=True)]
    for name, sign, evidence, pattern, replace in (
        ("escapes", "\\", _ESCAPE, _ESCAPE, _unescaped),
        ("CGN's marks", "*", _SURE_CGN_MARK, _CGN_MARK, lambda _: ""),
    ):
        text = _COLOUR.sub("", "\n".join(line for line in lines if sign in line))
        if evidence.search(text) and len(pattern.findall(text)) > pattern.sub("", text).count(sign):
            removed[name] += len(pattern.findall(text))
            lines = [pattern.sub(replace, line) if sign in line else line for line in lines]
    return list(lines)


def _unescaped(match: re.Match[str]) -> str:
    digits = re.sub(r"\\+[xu]", "", match[0])
    if not (match["bytes"] or match["units"]):
        return match["quote"] or BREAK
    try:
        text = bytes.fromhex(digits).decode("utf-8" if match["bytes"] else "utf-16-be")
    except UnicodeDecodeError:
        text = bytes.fromhex(digits).decode("latin-1") if match["bytes"] else BREAK
    return re.sub(r"\s", BREAK, text)


def without_markup(line: str, removed: Counter[str]) -> str:
    """Decode HTML entities, and remove colour codes, HTML tags, time codes and CHAT's marks on spoken words."""
    if not _IN_ALL_MARKUP.search(line):
        return line
    line = _ENTITY.sub(lambda match: html.unescape(f"&{match[1]}").replace(" ", BREAK), line)
    for name, pattern in (("colour codes", _COLOUR), ("readings", _READING)):  # these may be within a word
        line, times = pattern.subn("", line)
        removed[name] += times
    line = _CHAT_MARKS.sub("", _CHAT_SCOPE.sub(rf"{BREAK}\1{BREAK}", line))
    for name, pattern in (("HTML tags", _HTML_TAG), ("time codes", _TIME_CODE), ("control codes", _EXCEL_ESCAPE)):
        line, times = pattern.subn(lambda match: blank(match[0]), line)
        removed[name] += times
    return line


def with_asides_as_tags(lines: Sequence[str]) -> list[str]:
    """Turn what was not spoken into tags: `xxx`, `((notes))`, and parentheses that name a sound or that recur.

    Other parentheses stay, since a reader speaks what they hold.
    """
    lines = [line.replace("【", "[").replace("】", "]") for line in lines]
    lines = [_EVENT.sub(_as_tag, x) if _IN_ALL_EVENTS.search(x) else x for x in lines]
    bodies = {line: [_inside(x) for x in _ASIDE.finditer(line)] for line in lines if "(" in line or "*" in line}
    times = Counter(body for own in bodies.values() for body in set(own))  # a prompt that many read counts once

    def judge(match: re.Match[str]) -> str:
        body = _inside(match)
        could_be_a_note = match[0][0] == "(" and match[0][1].isalpha() and (len(body) > 2 or not body.isascii())
        recurs = could_be_a_note and not match[0][1].isupper() and times[body] >= max(_RECURS, len(lines) / 1000)
        if _SOUNDS.fullmatch(body):
            return _as_tag(match)
        if _WITHIN_A_WORD.match(match.string, match.start()):
            return "" if body.isdecimal() else match[0][1:-1]
        return _as_tag(match) if recurs else match[0]

    return [_ASIDE.sub(judge, line) if line in bodies else line for line in lines]


def _inside(match: re.Match[str]) -> str:
    return match[0][1:-1].strip().lower()


def _as_tag(match: re.Match[str]) -> str:
    body = re.sub(r"[\[\]]", "", match[0].strip("()*&=")) or "?"
    return f"[{body[:40]}]" + " " * body[40:].count(" ")


def without_speaker_tags(lines: Sequence[str], removed: Counter[str], colon_is_letter: bool = False) -> list[str]:
    """Remove `Speaker 1:` and `ANNA:` from the start of lines, and other names if they recur or most lines have one."""
    matches = [
        _NAME_FIRST.match(_TIME_CODE.sub("", line).replace("\uff1a", ":")) if ":" in line or "\uff1a" in line else None
        for line in lines
    ]
    times = Counter(match[1] for match in {x.string: x for x in matches if x}.values())
    if colon_is_letter:  # any first word may end in one
        likely = {name for name, n in times.items() if n > 1 and _is_titled(name)}
    else:
        likely = {name for name, n in times.items() if _is_titled(name) or (n > 1 and not _SAYS.search(name))}
    spoken = sum(map(bool, lines))
    if sum(bool(match and match[1] in likely) for match in matches) < max(2, spoken / 2):
        often = max(_RECURS, spoken / 20)
        likely = {name for name in likely if times[name] >= often and _is_titled(name) and not colon_is_letter}
    cleaned = []
    for line, match in zip(lines, matches, strict=True):
        if match:
            name, words = match[1], match.string[match.end() :]
            in_capitals = name.isupper() and words != words.upper() and not (colon_is_letter and len(name) < 3)
            follows_a_turn_mark = line.startswith(">>") and _is_titled(name)
            if name in likely or in_capitals or follows_a_turn_mark or _ROLE.fullmatch(name):
                removed[f"{name}:"] += 1
                line = " " * (line.count(" ") - words.count(" ")) + words
        cleaned.append(line)
    return cleaned


def _is_titled(name: str) -> bool:
    """Return whether it is written as names are: `Anna`, `Bo de Sample`, or a few letters of a script with no case."""
    words = name.split()
    if name.lower() == name.upper():
        return (
            len(words) <= 3
            and not name.endswith(("说", "說", "问", "問", "道"))
            and len(name) <= (5 if re.match(f"[{UNSPACED}]", name) else 25)
        )
    return len(words) <= 5 and words[0][0].isupper() and not words[-1][0].islower()
