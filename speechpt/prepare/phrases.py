"""Take the phrases from a list of hotwords, as people and other decoders write one."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from speechpt.prepare.sentences import json_values, read_timed, split_rows
from speechpt.util.console import count, say, some
from speechpt.util.paths import Place
from speechpt.util.text_files import read_lines, unquote

_NUMBER = r"[-+\u2212]?\d{1,9}(?:[.,]\d{1,9})?"
_WEIGHT = re.compile(rf"(.*?\S)\s?(?:[:=\uff1a|/^]\s?({_NUMBER})|\(({_NUMBER})\)|\s({_NUMBER}))")
_SETTINGS = re.compile(r"\s+(?:#[\d.]+|/[\d.e+-]+/|@\S+)")  # sherpa's or Sphinx's threshold, and the text to show
_BULLET = re.compile(r"^(?:[-*\u2022]|\d{1,4}[.)])\s+")
_PHRASE_NAME = re.compile(r"(?:hot|key|boosted)?[ _-]?(?:word|phrase|term|name|text|value|content|vocabulary)s?", re.I)
_WEIGHT_NAME = re.compile(r"(?:boost|weight|score|bias|intensifier)\w*", re.IGNORECASE)
_OTHER_NAME = re.compile(r"id|sounds.?like|ipa|display.?as|pronunciation|notes?|comment|count|freq\w*|lang\w*", re.I)
_LONGEST = 12  # words

Entry = tuple[str, float | None]  # a phrase and its weight


def read_hotwords(file: Place) -> tuple[str, ...]:
    """Return the phrases. Each decoder has its own scale of weights, so only their sign is used."""
    lines = timed.lines if (timed := read_timed(file)) else list(read_lines(file))
    values = json_values(lines, str(file))
    entries = [x for x in (_of_json(values) if values else _of_lines(lines)) if x[0].strip() and _number(x[0]) is None]
    if not entries:
        say(f"Warning: {file} has no hotwords. Write a word or a phrase on each line.")
    if any(weight is not None for _, weight in entries):
        say(
            f"{file}: taking the phrases without their weights, such as {entries[0][0][:60]!r}. All get the same bonus."
        )
    if unwanted := [phrase for phrase, weight in entries if weight is not None and weight <= 0]:
        say(f"Warning: the search cannot suppress a word, so a weight of 0 or less has no effect: {some(unwanted)}.")
    if long := [phrase for phrase, _ in entries if len(phrase.split()) > _LONGEST]:
        say(
            f"Warning: {file} has {count(len(long), 'line')} of over {_LONGEST} words, such as {long[0][:60]!r}. Each "
            "counts only when it is heard whole, so write one word or phrase on each line."
        )
    return tuple(phrase for phrase, weight in entries if weight is None or weight > 0)


def _of_json(value: Any, depth: int = 0) -> Iterator[Entry]:
    """Read a list of phrases or of objects, or an object of weights."""
    if depth > 20 or isinstance(value, str):
        yield from _of_lines([value.encode(errors="replace").decode()] if isinstance(value, str) else [])
    elif isinstance(value, list) and len(value) == 2 and isinstance(value[0], str) and _number(value[1]) is not None:
        yield value[0], _number(value[1])
    elif isinstance(value, list):
        yield from (entry for item in value for entry in _of_json(item, depth + 1))
    elif isinstance(value, dict):
        weight = next((_number(x) for key, x in value.items() if _WEIGHT_NAME.fullmatch(key)), None)
        named = [x for key, x in value.items() if _PHRASE_NAME.fullmatch(key) and _number(x) is None]
        if not named and all(_number(x) is not None for x in value.values()):
            yield from ((key, _number(x)) for key, x in value.items())
        inner = [x for x in named if not isinstance(x, str)] or named[:1] or list(value.values())
        yield from ((x, weight if own is None else own) for x, own in _of_json(inner, depth + 1))


def _number(value: Any) -> float | None:
    if isinstance(value, str) and re.fullmatch(_NUMBER, value):
        return float(value.replace(",", ".").replace("\u2212", "-"))
    return value if isinstance(value, int | float) else None


def _of_lines(lines: Sequence[str]) -> list[Entry]:
    lines = [re.sub(r"^\['|'\]$|(?<=, )'|'(?=, ')", "", x) if x.startswith("['") else x for x in lines]  # Python's list
    lines = [line.strip(" ") for line in lines if line.strip() and not re.match(r"\s*(?:#|//|---|```)", line)]
    if any(_BULLET.match(line) for line in lines):  # YAML, with its key above
        lines = [_BULLET.sub("", line) for line in lines if not line.endswith(":")]
    if len(lines) > 1 and all(re.match(rf"{_NUMBER} +\S", line) for line in lines):  # as `uniq -c` counts them
        lines = [line.split(None, 1)[1] for line in lines]
    for separator in sorted("\t|;,", key=lambda x: -sum(x in line for line in lines)):
        if (entries := _of_table(split_rows(lines, separator), separator)) is not None:
            return entries
    if len(lines) > 1 and _PHRASE_NAME.fullmatch(unquote(lines[0])) and re.search("word|phrase", lines[0], re.I):
        lines = lines[1:]
    parts = [x.strip() for line in lines for x in re.split(r"[,;](?!\d)|[\t|\uff0c\u3001]", _SETTINGS.sub("", line))]
    matches = [(x, _WEIGHT.fullmatch(" ".join(x[:500].split()))) for x in parts if x]
    # A whole number after a space may be part of a name, as in Apollo 11. It is a weight if every line has one.
    all_weighted = all(match for _, match in matches)
    entries = []
    for part, match in matches:
        if match and (all_weighted or not (match[4] or "").isdecimal()):
            entries.append((_joined(match[1]), _number(match[2] or match[3] or match[4])))
        else:
            entries.append((_joined(part), None))
    return entries


def _of_table(rows: list[list[str]], separator: str) -> list[Entry] | None:
    """Read rows that have a header or weights, or with tabs a phrase and its spelling."""
    rows = [row for row in rows if any(row)]
    known = (_PHRASE_NAME, _WEIGHT_NAME, _OTHER_NAME)
    header = next((n for n, row in enumerate(rows[:5]) if sum(any(p.fullmatch(x) for p in known) for x in row) > 1), -1)
    body = rows[header + 1 :]
    if header >= 0 and body and body[-1][0].lower() in ("total", "total:"):  # a spreadsheet's sums
        body.pop()
    weighted = sum(
        len(row) > 1 and any(_number(x) is not None for x in row) and not re.search(r":\s*\d+$", row[0]) for row in body
    )
    if header < 0 and not (
        weighted > len(body) / 2 or (separator == "\t" and len(body) > 1 and any(x[1:] for x in body))
    ):
        return None
    names = rows[header] if header >= 0 else []
    at = next((n for n, name in enumerate(names) if _PHRASE_NAME.fullmatch(name)), None)
    entries = []
    for row in body:
        own = next((n for n, x in enumerate(row) if x and _number(x) is None), 0) if at is None else at
        weights = (
            _number(x) for n, x in enumerate(row) if n > own and not (names[n:] and _OTHER_NAME.fullmatch(names[n]))
        )
        entries.append((unquote("".join(row[own : own + 1])), next((x for x in weights if x is not None), None)))
    return entries


def _joined(phrase: str) -> str:
    """Undo SentencePiece's pieces, and take the first of NeMo's spellings, as in `gpu_gpu_g p u`."""
    if "\u2581" in phrase:
        return phrase.replace(" ", "").replace("\u2581", " ").strip()
    first, *others = phrase.split("_")
    return first if first in others else phrase
