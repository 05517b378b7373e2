"""What a transcript holds besides the spoken words: tags, time codes, speakers' names and HTML."""

import html
import re
from collections import Counter
from collections.abc import Sequence

# `!SIL` and `++UM++` are Kaldi's and Sphinx's. Any other `!` before a word may be a click consonant.
TAG = re.compile(r"<(?!\s)[^<>]{1,40}(?<!\s)>|\[[^\[\]]{1,40}\]|\{[^{}]{1,40}\}|\+\+\w{1,40}\+\+|(?<!\S)!(?:SIL|sil)\b")
_CLOCK = r"\d{1,3}:\d\d(?::\d\d)?(?:[.,]\d{1,6})?"
_TIME = rf"(?:{_CLOCK}|\d{{1,6}}\.\d{{1,6}}s?)"
_TIME_CODE = re.compile(
    rf"[\[<]\|?{_TIME}(?: ?(?:-{{1,2}}>|[-,]) ?{_TIME})?\|?[\]>]|\({_CLOCK}(?: ?- ?{_CLOCK})?\)|{_CLOCK} ?--> ?{_CLOCK}"
    r"|\b\d\d:\d\d:\d\d[.,]\d{1,6}|^\s*\d\d:\d\d:\d\d\b|\x15\d+_\d+\x15"
)
_HTML_TAG = re.compile(r"</?(?:[biup]|br|em|strong|font|span)(?: [^<>]{0,200}|/)?>", re.IGNORECASE)
_ENTITY = re.compile(r"&(?:amp;)*(#?\w{1,12};)")
_NAME_FIRST = re.compile(r"[-*>\s]*([^\W\d_][\w.' -]{0,30}):\s+(?=\S)")
_ROLE = re.compile(r"(speaker|spk|interviewer|interviewee|participant)[ _]?(\d+|[a-z])?|[a-z]\d{1,2}", re.IGNORECASE)


def without_markup(line: str, removed: Counter[str]) -> str:
    """Decode HTML entities, and remove HTML tags and time codes."""
    line = _ENTITY.sub(lambda match: html.unescape(f"&{match[1]}"), line)
    for name, pattern in (("HTML tags", _HTML_TAG), ("time codes", _TIME_CODE)):
        line, times = pattern.subn(" ", line)
        if times:
            removed[name] += times
    return line


def without_speaker_tags(lines: Sequence[str], removed: Counter[str]) -> list[str]:
    """Remove `Speaker 1:` and `ANNA:` from the start of lines, and `Anna:` if most of the lines begin with a name."""
    matches = [_NAME_FIRST.match(_TIME_CODE.sub("", line)) if ":" in line else None for line in lines]
    named = sum(bool(match and match[1].title() == match[1]) for match in matches)
    usual = named > 1 and named >= sum(map(bool, lines)) / 2
    cleaned = []
    for line, match in zip(lines, matches, strict=True):
        if match:
            name, words = match[1], match.string[match.end() :]
            in_capitals = name.isupper() and words != words.upper()
            if _ROLE.fullmatch(name) or in_capitals or (usual and name.title() == name):
                removed[f"{name}:"] += 1
                line = words
        cleaned.append(line)
    return cleaned
