"""Take the sentences from a file of text, which may be keyed, tabular, timed or marked up."""

import csv
import html
import itertools
import json
import re
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from speechpt.errors import UserError
from speechpt.prepare.importers.columns import columns
from speechpt.prepare.importers.documents import Document
from speechpt.prepare.importers.layouts import KEYED_FORMS
from speechpt.prepare.importers.listing import Entry, Listing
from speechpt.prepare.importers.names import OTHER, role_of
from speechpt.prepare.importers.notation import read_notation
from speechpt.prepare.importers.parquet import text_columns_of
from speechpt.prepare.importers.subtitles import CARRIED_OVER, has_cues
from speechpt.prepare.importers.table import regular_lines
from speechpt.prepare.importers.tiers import TierChoice, utterances
from speechpt.prepare.importers.timed_tables import read_timed_lines
from speechpt.prepare.importers.transcripts import TIMED, read_transcript
from speechpt.prepare.importers.values import are_one_text, text_columns
from speechpt.util.console import count, say
from speechpt.util.paths import Place
from speechpt.util.text_files import read_lines, unquote

_JUDGED = 1000  # lines
_MOST = 0.8
_LONGEST_SENTENCE = 30  # seconds, in a tier of single words
_MOST_KEYS = 7  # fields before the words, as an STM file has
_FILE_NAME = re.compile(r"\S+\.(?:wav|flac|mp3|ogg|opus|m4a|sph)(?:#\S*)?", re.IGNORECASE)
_CODE = re.compile(rf"(?!</s>)\S*[\d_/\\]\S*|{_FILE_NAME.pattern}", re.IGNORECASE)
_TONED = re.compile(r"(?![A-Z]{2}\d$)(?:[^\W\d_]+\d{1,2})+\W*")  # a word with tone numbers, and no phone such as AH0
_FIELD = re.compile(r"\s*(<[^\s<>]+>|[^\s|;,]+(?:,\d+)?)[\s|;,]*")
_COMMENT = re.compile(r"\s*(?:#|//|```)")
_WRAPPED = (*KEYED_FORMS, re.compile(r"(?:\[\d+:\d\d[.:\d]*\])+(?P<text>.*)"))  # and lyrics
_TIERED = {  # how such a file's lines of text begin, and its other lines
    "CoNLL-U": (r"#\s*text\s*=", r"\d+\t"),
    "CHAT": (r"\*\w+:\s", r"[@%]\w"),
    "Toolbox": (r"\\(?:tx|t|text|trs|utt)\s", r"\\\w"),
}
_NO_WORD = re.compile(r"sil|sp|!?(?:ENTER|EXIT|NULL)|SENT[-_](?:START|END)|</?s>|///")
_PLACEHOLDER = re.compile(r'%(?:\(\w+\)|\d+\$)?[-#\d.l]*[a-zA-Z]|%\d|\{\w*\}|\\[nt"]')
_USFM_NOTE = re.compile(
    r"\\(f|x|fig) .*?\\\1\*|\|[^\\]*(?=\\)|^\\(?:id|ide|h|toc\d|rem|c|r)\b.*|\\v \S+|\\\+?[a-z]+\d?\*?"
)


class Taken(NamedTuple):
    lines: list[str]
    what: str  # that was taken
    doubt: str = ""


def read_sentences(file: Place) -> list[str]:
    """Return the lines of spoken words. Say what was taken, unless that is the whole file."""
    if file.on_disk and file.name.lower().endswith((".parquet", ".arrow")):
        found = text_columns_of(file.on_disk) or {"": []}
        at, doubt = _text_column(list(found.values()), list(found))
        texts = [line for text in list(found.values())[at] for line in text.splitlines()]
        return _reported(file, Taken(texts, f"the column {list(found)[at]}", doubt))
    if taken := read_timed(file):
        return _reported(file, taken)
    lines = regular_lines([line for line in read_lines(file) if not line.startswith("```")])
    top = _sample(lines)
    if file.name.endswith(".ltr") or _most(top, lambda line: re.fullmatch(r"(?:\S{1,3} )+\|", line)):
        raise UserError(f"{file} has single letters. Give the .wrd file beside it, which has the words.")
    if "\\data\\" in top:
        raise UserError(f"{file} is a language model already. Give it to --lm, or give text here.")
    if file.name.endswith(".wrd"):
        return lines
    if values := json_values(lines, str(file)):
        return _reported(file, _of_json(values))
    readers = (_markup, _master_labels, _messages, _tiered, _wrapped, _table, _one_column, _keyed, _pieces)
    if taken := next(filter(None, (read(lines) for read in readers)), None):
        return _reported(file, taken)
    if re.search(r"(?i)\.[ct]sv(\.\w+)?$", file.name) and top[1:] and len(top[0].split()) == 1 < len(top[1].split()):
        return _reported(file, Taken([unquote(x) for x in lines if x.strip()][1:], f"the column {top[0]}"))
    words = [word for line in top for word in line.split()]
    if len(words) > 4 and sum(bool(_CODE.fullmatch(x) and not _TONED.fullmatch(x)) for x in words) > 0.2 * len(words):
        say(f"Warning: much of {file} is numbers and codes, as in {top[0][:80]!r}. Give a sentence on each line.")
    return lines


def _reported(file: Place, taken: Taken) -> list[str]:
    top = _sample(taken.lines)
    if not any(x.isalpha() for line in top for x in line) or _most(top, _FILE_NAME.fullmatch):
        raise UserError(f"{file} has no words: {taken.what} would be taken. Give text, with a sentence on each line.")
    say(f"{file}: taking {taken.what}, such as {top[0][:60]!r}.")
    if taken.doubt:
        say(f"Warning: in {file}, {taken.doubt}. To use other text, save it alone, with a sentence on each line.")
    elif len(top) > 2 and _most(top, lambda line: " " not in line and line.lower() != line.upper()):
        say(f"Warning: {file} lists single words, from which a model learns nothing of their order or frequency.")
    return taken.lines


def _sample(lines: Sequence[str]) -> list[str]:
    return list(itertools.islice(filter(None, (line[:5000].strip() for line in lines)), _JUDGED))


def _most(items: Sequence[Any], test: Callable[[Any], object]) -> bool:
    return sum(map(bool, map(test, items))) >= _MOST * len(items) > 0


def read_timed(file: Place) -> Taken | None:
    """Read subtitles and annotations as `manifest` does."""
    kind = re.sub(r"\.(gz|bz2|xz)$", "", file.name.lower()).rpartition(".")[2]
    if kind not in TIMED:
        top = list(itertools.islice(read_lines(file), 50))
        table = read_timed_lines(top) or Document([])  # ELAN's export has the translations' lines too
        if not (has_cues(top) or any(role_of(tier.name) == OTHER for tier in table.tiers)):
            return None
        kind = "txt"
    with tempfile.TemporaryDirectory() as folder:
        path = file.on_disk
        if not path or path.suffix.lower() != f".{kind}":
            (path := Path(folder, f"{file.name[:100]}.{kind}")).write_text("\n".join(read_lines(file)), "utf-8")
        document = read_transcript(path)
    if isinstance(document, str):
        return None
    try:
        tiers = TierChoice({str(file): document}, None).taken(str(file))
    except UserError:
        raise UserError(
            f"it is not clear which tier of {file} is the transcript. List its recording with `speechpt manifest "
            "--tier NAME`, and give that folder here."
        ) from None
    spoken = (x for tier in tiers for x in utterances(tier, document, _LONGEST_SENTENCE) if x.fault != CARRIED_OVER)
    listing = Listing("", [Entry("", text=x.text, is_cue=document.is_subtitles) for x in spoken])
    read_notation(listing, raw=False, keep_tags=False)
    lines = [entry.text for entry in listing.entries if entry.text]
    names = ", ".join(tier.name for tier in tiers if tier.name)
    return Taken(lines, f"the text of the tier {names}" if names else "the text of its cues")


def json_values(lines: Sequence[str], name: str) -> list[Any] | None:
    """Return the file's one value, or that of each line. Return None for a file that is not JSON."""
    top = [line for line in _sample(lines[:50]) if not _COMMENT.match(line)]
    if not top or not re.match(r'[\[{]\s*(?:["\[{]|$)', top[0]):
        return None
    lines = [line for line in lines if line.strip() and not _COMMENT.match(line)]

    def parsed(text: str) -> Any:
        try:
            return json.loads(text.rstrip(", "), strict=False)
        except (ValueError, RecursionError):
            return None

    def mended(text: str) -> Any:
        return parsed(text) or parsed(re.sub(r",(?=\s*[\]}])", "", text))  # a comma after the last item

    if whole := mended("\n".join(lines)):
        return [whole]
    values = [x for x in map(mended, lines) if isinstance(x, dict | list)]
    if not values and not (top[0] in "[{" or re.match(r'[\[{\s]+"[^"]*"\s*[:,]', top[0])):
        return None  # a transcript that begins with a tag
    if len(values) < len(lines) / 2:
        raise UserError(f"{name} begins as JSON, but is not valid JSON. Check that it is whole.")
    if broken := len(lines) - len(values):
        say(f"Warning: passing over {count(broken, 'line')} of {name} for not being JSON.")
    return values


def _of_json(values: list[Any]) -> Taken:
    by_key: dict[str, list[str]] = defaultdict(list)
    for key, text in _strings(values, ""):
        by_key[key] += text.encode(errors="replace").decode().splitlines()
    names = [f'the values of "{key}"' if key else "its strings" for key in by_key]
    if len(by_key) > 3 and all(len(x) == 1 for x in by_key.values()) and "text" not in columns(tuple(by_key)):
        return Taken([x for own in by_key.values() for x in own], "its values")  # the keys are ids
    at, doubt = _text_column(list(by_key.values()), list(by_key))
    return Taken(list(by_key.values())[at], names[at], doubt) if by_key else Taken([], "its strings")


def _strings(value: Any, key: str, depth: int = 0) -> Iterator[tuple[str, str]]:
    """Yield each string under its key. A recording's `segments` stand for its whole text."""
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, list) and depth < 20:
        for item in value:
            yield from _strings(item, key, depth + 1)
    elif isinstance(value, dict) and depth < 20:
        parts = next((name for name in ("segments", "chunks") if value.get(name)), None)
        for name in [parts] if parts else value:
            yield from _strings(value[name], name, depth + 1)


def _markup(lines: Sequence[str]) -> Taken | None:
    first = "".join(_sample(lines[:50])[:1])
    if first.startswith("\\id "):
        return Taken([_USFM_NOTE.sub(" ", line) for line in lines], "the text without USFM's markers and notes")
    if first.startswith("{\\rtf"):
        return Taken([], "nothing of an RTF file")
    if not re.match(r"<(?:\?xml|!DOCTYPE|html|doc|tt|TEI|mediawiki|text|corpus|p)\b", first, re.IGNORECASE):
        return None
    text = re.sub(r"<(script|style|head|teiHeader)\b(?:(?!<\1\b).)*?</\1>", "", "\n".join(lines), flags=re.I | re.S)
    text = re.sub(r"</?(?:a|b|i|u|em|strong|span|font|w)\b[^<>]*>", "", text, flags=re.IGNORECASE)
    doubt = "" if first.startswith("<doc") else "everything between the tags counts as text, also titles and notes"
    return Taken(html.unescape(re.sub(r"<[^<>]*>", "\n", text)).split("\n"), "the text between its tags", doubt)


def _master_labels(lines: Sequence[str]) -> Taken | None:
    """HTK's MLF has a quoted file name, then a label on each line, perhaps after its times, and then a full stop."""
    if _sample(lines[:50])[:1] != ["#!MLF!#"]:
        return None
    sentences: list[list[str]] = [[]]
    for fields in (line.split() for line in lines if line.strip() not in ("", ".", "#!MLF!#")):
        if re.match(r'"[^"]*[/.*]', fields[0]):
            sentences.append([])
            continue
        is_timed = len(fields) > 2 and fields[0].isdecimal() and fields[1].isdecimal()
        sentences[-1].append(fields[2] if is_timed else fields[0])
        if is_timed and len(fields) > 4:  # in an alignment, the word follows its first phone and that one's score
            sentences[-1][-1] = f"\t{fields[4]}"
    has_phones = any(word[0] == "\t" for words in sentences for word in words)
    spoken = ([x.strip() for x in words if x[0] == "\t" or not has_phones] for words in sentences)
    return Taken([" ".join(x for x in words if not _NO_WORD.fullmatch(x)) for words in spoken], "the MLF's words")


def _messages(lines: Sequence[str]) -> Taken | None:
    """Take the translations of a gettext `.po` file, without its header and placeholders."""
    if not all(any(line.startswith(key) for line in _sample(lines)) for key in ('msgid "', "msgstr")):
        return None
    text = re.sub(r'"[ \t]*\n[ \t]*"', "", "\n".join(lines))  # a string may go on in the next line
    text = re.sub(r'(?m)^msgid ""\nmsgstr.*', "", text)
    texts = re.findall(r'(?m)^msgstr(?:\[\d+\])? +"(.*)"', text)
    return Taken([_PLACEHOLDER.sub(" ", x) for x in texts], "the translations (msgstr)")


def _one_column(lines: Sequence[str]) -> Taken | None:
    """A table of one column has no separator, so only its name shows that the first line is a header."""
    if len(lines) < 2 or not re.fullmatch(r'"?[\w.]+"?', name := lines[0].strip()):
        return None
    is_header = "text" in columns((name.strip('"'),))
    return Taken([unquote(line.strip()) for line in lines[1:]], f"the column {name}") if is_header else None


def _tiered(lines: Sequence[str]) -> Taken | None:
    top = _sample(lines)
    for name, (spoken, other) in _TIERED.items():
        own, others = (sum(bool(re.match(pattern, line)) for line in top) for pattern in (spoken, other))
        if own and own + others > len(top) / 2:
            joined = re.sub(r"\n[ \t]+(?=\S)", " ", "\n".join(lines)).split("\n")  # an indented line goes on
            return Taken(
                [x[match.end() :] for x in joined if (match := re.match(spoken, x))], f"{name}'s lines of text"
            )
    return None


def _wrapped(lines: Sequence[str]) -> Taken | None:
    top = _sample(lines)
    for pattern in _WRAPPED:
        if _most(top, pattern.fullmatch):
            matches = (pattern.fullmatch(line.strip()) if len(line) < 5000 else None for line in lines)
            words = [match["text"] if match else line for match, line in zip(matches, lines, strict=True)]
            return Taken(words, "the words without each line's id or time")
    return None


def _pieces(lines: Sequence[str]) -> Taken | None:
    top = _sample(lines)
    if 10 * sum(bool(re.search(r"\w@@ \w", line)) for line in top) > len(top):
        return Taken([line.replace("@@ ", "") for line in lines], "the words of subword-nmt's pieces")
    if not _most(top, lambda line: line.startswith("\u2581")):
        return None
    return Taken(
        [line.replace(" ", "").replace("\u2581", " ") for line in lines], "the words of SentencePiece's pieces"
    )


def split_rows(lines: Sequence[str], separator: str) -> list[list[str]]:
    """Split a table into its cells. Quotes matter only where the separator is also punctuation."""
    if separator in ",;":
        try:
            return [
                [x.strip() for x in row]
                for row in csv.reader((f"{x}\n" for x in lines), delimiter=separator, skipinitialspace=True)
            ]
        except csv.Error:  # a quote that is never closed
            pass
    return [[x.strip() for x in line.split(separator)] for line in lines]


def _table(lines: Sequence[str]) -> Taken | None:
    """A table has one number of cells in most rows. With commas or semicolons, it needs a header or ids as well."""
    top = [line[:5000] for line in itertools.islice(filter(str.strip, lines), _JUDGED)]
    for separator in "\t|;,":
        rows = [row for row in split_rows(top, separator) if any(row)]
        header = next((n for n, row in enumerate(rows[:6]) if _is_header(row, rows[n + 1 :])), -1)
        body = rows[header + 1 :]
        if header >= 0 and len(rows[header]) - 1 == columns(tuple(rows[header])).get("text"):
            body = [row[: len(rows[header])] for row in body]  # a last column of text may hold the separator
        width = Counter(map(len, body)).most_common(1)[0][0] if body else 0
        whole = [row for row in body if len(row) == width]
        if width < 2 or len(whole) < _MOST * len(body):
            continue
        cells = [list(column) for column in zip(*whole, strict=True)]
        has_ids = len(body) > 1 and any(_most(column, _CODE.fullmatch) for column in cells)
        if header < 0 and not has_ids and (separator in ",;" or sum(map(any, cells)) < 2 or len(body) < 2):
            continue
        names = (rows[header] if header >= 0 else [])[:width]
        at, doubt = _text_column(cells, names + [str(n) for n in range(len(names) + 1, width + 1)])
        every = [row for row in split_rows(lines, separator) if any(row)][header + 1 :]
        is_last = at == width - 1  # and so may hold the separator
        texts = [" ".join(row[at:] if is_last else row[at : at + 1]) for row in every if row[:width] != names]
        return Taken([" ".join(x.split()) for x in texts], f"the column {names[at] if names[at:] else at + 1}", doubt)
    return None


def _is_header(row: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """A header names a known column, or has a name above a column of ids."""
    if len(row) < 2 or any(len(cell.split()) > 4 or _CODE.fullmatch(cell.replace("_", "")) for cell in row):
        return False
    known = columns(tuple(row))
    has_ids = any(cell and _most([x[n] for x in below if x[n:]], _CODE.fullmatch) for n, cell in enumerate(row))
    names_text = "text" in known and not any(" " in cell for cell in row)
    return names_text or (all(row[:2]) and (len(known) > 1 or has_ids))


def _text_column(cells: Sequence[Sequence[str]], names: Sequence[str]) -> tuple[int, str]:
    """Return the column that is named as text or else looks like it, and any doubt about that choice."""
    if (named := columns(tuple(names)).get("text")) is not None:
        return named, ""
    sample = {name: list(column[:_JUDGED]) for name, column in zip(names, cells, strict=True)}
    first, *others = text_columns(sample) or list(sample) or [""]
    if rival := next((x for x in others if not are_one_text(sample[first], sample[x])), None):
        return names.index(first), f"{first} and {rival} are both columns of text"
    return names.index([first, *others][-1]) if names else 0, ""  # LJSpeech's last has no digits


def _keyed(lines: Sequence[str]) -> Taken | None:
    """Drop the ids, numbers and times that begin or end most lines, as in Kaldi's `text` and in STM and CTM files."""
    top = [line for line in _sample(lines) if not line.startswith((";;", "#"))]
    is_toned = _most([line.split()[-1] for line in top], _TONED.fullmatch)

    fields = [[x[1] for x in itertools.islice(_FIELD.finditer(line), _MOST_KEYS)] for line in top]
    firsts = [row[0] for row in fields if row]
    stem = firsts[0][:3] if firsts else ""  # ids differ, but begin alike
    are_alike = all(x.startswith(stem) and re.search(r"\d|\w-\w", x) for x in firsts)
    if not (are_alike and len(stem) == 3 and 1 < len(set(firsts)) == len(firsts)):
        stem = ""

    def is_code(field: str) -> bool:
        if stem and field.startswith(stem):
            return True
        return bool(_CODE.fullmatch(field)) and not (is_toned and _TONED.fullmatch(field))

    places = Counter(n for row in fields for n, field in enumerate(row) if is_code(field))
    coded = sorted(n for n, times in places.items() if times >= _MOST * len(fields))
    has_words = [n for n in coded if any(x.isalpha() for line in top for x in _after(line, n + 1))]
    is_timed = has_words and _most(fields, lambda row: any(re.fullmatch(r"\d+[.:]\d+", x) for x in row[:4]))
    keys = has_words[-1] + 1 if has_words and (0 in coded or is_timed) else 0
    is_counted = len(top) > 1 and _most(top, lambda line: re.search(r"\D\s+-?\d[\d.]*$", line))
    if len(top) == 1 and keys and not re.search(r"\w[_.-]\w|[^\W\d]\d\d", fields[0][0]):  # one line is little evidence
        return None
    rest = [word for line in top for word in _after(line, keys).split()]
    if not (keys or is_counted) or _most(rest, lambda word: is_code(word) and any(map(str.isalpha, word))):
        return None
    rows = [line for line in lines if line.strip() and not line.startswith((";;", "#"))]
    texts = [_after(x, keys) if keys and any(map(is_code, _FIELD.findall(x[:500])[:keys])) else x for x in rows]
    texts = [re.sub(r"(?<=\S)\s+-?\d[\d.]*\s*$", "", x) for x in texts] if is_counted else texts
    if keys > 2 and _most(texts[:_JUDGED], lambda text: len(text.split()) == 1):  # a word on each line, with its time
        groups = itertools.groupby(zip(rows, texts, strict=True), lambda pair: pair[0].split()[0])
        texts = [" ".join(text for _, text in group) for _, group in groups]
    return Taken(texts, "the words without each line's ids and numbers")


def _after(line: str, fields: int) -> str:
    at = 0
    for _ in range(fields):
        at = match.end() if (match := _FIELD.match(line, at)) else len(line)
    return line[at:]
