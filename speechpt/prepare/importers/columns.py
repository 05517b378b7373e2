"""Say what a table's columns mean: by `--columns`, and otherwise by their names."""

import re
from collections.abc import Sequence
from functools import lru_cache

from speechpt.errors import UserError

_ALIASES = {  # the earlier name wins
    "path": "audiofilepath filename path audiopath filepath wavfilename wavpath audiofile wavfile wav audio file",
    "recording": "recordingid recording recoid fileid audioid uri id",
    "text": "text sentence transcription transcript normalizedtext normalisedtext wrd words rawtranscription utterance",
    "speaker": "speaker speakerid clientid spkid spk speakername voice reader participant locuteur sprecher hablante",
    "start": "start starttime begin begintime offset onset tbeg from",
    "end": "end endtime stop stoptime to",
    "duration": "duration dur tdur",
    "split": "split subset partition",
    "channel": "channel",
}

TIMES = ("start", "end", "duration")
UNUSED = "unused:"  # begins the key of a cell that has no known meaning
_LIKE_A_START = re.compile("(start|begin|offset)(?!.*(date|day|month|year))")
_MILLISECONDS = re.compile(r"(?:(?:[\W_]in)?[\W_](?i:ms|msecs?|millis\w*)|(?<=[a-z])Ms)\W?$")

Cells = tuple[str, dict[str, str]]  # the file and line, for messages, and the cells by meaning
Chosen = tuple[tuple[str, str], ...]  # from `--columns`: a meaning, and a column's name or number, or "" for none


def parse_columns(text: str | None) -> Chosen:
    """Parse `path=clip,text=3,start=`."""
    chosen = {}
    for part in re.split(r",(?=\s*\w+\s*=)", text) if text else ():
        meaning, equals, name = (x.strip() for x in part.partition("="))
        if not equals or meaning not in _ALIASES or meaning in chosen:
            raise UserError(
                f"--columns cannot use {part!r}. Write pairs such as path=clip,text=3, with each of these at most "
                f"once: {', '.join(_ALIASES)}."
            )
        chosen[meaning] = name
    return tuple(chosen.items())


@lru_cache(maxsize=64)
def columns(names: tuple[str, ...], chosen: Chosen = ()) -> dict[str, int]:
    """Return the index of each known column, whatever the case, spacing and unit of time in its name."""
    plain = [_plain(name) for name in names]
    found = {
        column: [plain.index(alias) for alias in aliases.split() if alias in plain]
        for column, aliases in _ALIASES.items()
    }
    if "onset" in plain and "offset" in plain:  # phoneticians' names for the start and the end
        found |= {"start": [plain.index("onset")], "end": [plain.index("offset")]}
    picked = {meaning: index_of(name, names) for meaning, name in chosen}
    guessed = {column: indices[0] for column, indices in found.items() if indices and column not in picked}
    if ("start", "") in chosen:
        guessed.pop("end", None)
    known = {column: at for column, at in guessed.items() if at not in picked.values()}
    return known | {meaning: at for meaning, at in picked.items() if at is not None}


def index_of(choice: str, names: Sequence[str]) -> int | None:
    """Return the index of the column that `--columns` names, or None if there is none."""
    name = choice.removesuffix(":ms")
    folded = [x.strip().casefold() for x in names]
    if name and name.casefold() in folded:
        return folded.index(name.casefold())
    return int(name) - 1 if name.isdecimal() and 0 < int(name) <= len(names) else None


def check_chosen(where: str, names: Sequence[str], chosen: Chosen) -> None:
    for meaning, name in chosen:
        if name and index_of(name, names) is None and name.partition(".")[0] not in names:
            raise UserError(
                f"{where}: --columns {meaning}={name} names no column. Give a name or a number from 1. The columns "
                f"are: {', '.join(names)[:300]}."
            )


def by_meaning(where: str, names: tuple[str, ...], cells: Sequence[str], chosen: Chosen) -> dict[str, str]:
    """Key a row's cells by their meaning. Times in milliseconds become seconds."""
    if problem := _ambiguity(names, chosen):
        raise UserError(f"{where}: {problem}")
    row = dict(zip(_keys(names, chosen), [*cells, *[""] * len(names)], strict=False))
    for meaning in _in_milliseconds(names, chosen):
        if re.fullmatch(r"[\d.,]+", str(row[meaning])):
            row[meaning] += "e-3"
    return row


@lru_cache(maxsize=64)
def _in_milliseconds(names: tuple[str, ...], chosen: Chosen) -> list[str]:
    written = {meaning: dict(chosen).get(meaning, names[at]) for meaning, at in columns(names, chosen).items()}
    return [meaning for meaning in TIMES if _MILLISECONDS.search(written.get(meaning, ""))]


@lru_cache(maxsize=64)
def _keys(names: tuple[str, ...], chosen: Chosen) -> list[str]:
    meanings = {at: meaning for meaning, at in columns(names, chosen).items()}
    return [meanings.get(at, f"{UNUSED}{name or at + 1}") for at, name in enumerate(names)]


def _plain(name: str) -> str:
    return re.sub(r"([\W_]in)?[\W_](s|secs?|seconds)\W?$|[\W_]", "", _MILLISECONDS.sub("", name.strip()).lower())


@lru_cache(maxsize=64)
def _ambiguity(names: tuple[str, ...], chosen: Chosen) -> str | None:
    """Return a message if the columns' names are ambiguous."""
    plain = [_plain(name) for name in names]
    indices = columns(names, chosen)
    settled = dict(chosen)
    for meaning, at in indices.items():
        if plain.count(plain[at]) > 1 and meaning not in settled:
            return f"two columns are named {names[at]!r}. Rename one, or choose with --columns {meaning}={at + 1}."
    for name, key in zip(names, plain, strict=True):
        if "start" not in indices and "start" not in settled and _LIKE_A_START.match(key):
            return f"{name!r} is not known to be in seconds. {times_advice(name, 'NAME')}"
    return None


def times_advice(start: str, end: str) -> str:
    return (
        f"To cut the audio there, add --columns 'start={start},end={end}', with :ms after a name for milliseconds. "
        "If each row is a whole file, add --columns start=."
    )
