"""Say what a table's columns mean by their values, where their names and `--columns` leave that open."""

import itertools
import re
import statistics
from collections.abc import Sequence
from pathlib import Path

from speechpt.audio.clips import mentions_audio
from speechpt.data.split_names import split_named
from speechpt.errors import UserError
from speechpt.prepare.importers.columns import UNUSED, Chosen, columns, times_advice
from speechpt.prepare.importers.locating import AudioNotFound, Finder
from speechpt.prepare.importers.names import LANGUAGE, OTHER, SPEECH, role_of
from speechpt.prepare.importers.notation import plain_words
from speechpt.prepare.importers.times import lengths_of
from speechpt.text.vocabulary import is_unspaced, split_unspaced

_LIKE_A_START = re.compile(r"start|begin|onset|\b(xmin|tmin|t[01]|from|in)\b", re.IGNORECASE)
_SHORTEST_UTTERANCE = 0.5  # seconds
_CODE = re.compile(r"[\W\d_]*|[!-~]*[\d_/\\][!-~]*|.*\.\w{3,4}|\d.*\d:\d\d.*")  # a number, an id, a path or a date
_NO_SPEAKER = re.compile(r"(fe)?male|[fm]|true|false|yes|no|none|nan|\d*[.,:]\d.*|\d{5,}|\w+://.*", re.IGNORECASE)

Columns = dict[str, list[str]]  # a sample of the cells, by their key


def settle_columns(path: Path | str, cells: Columns, finder: Finder | None, chosen: Chosen) -> dict[str, str]:
    """Return the key of the column for each meaning. With no `finder`, the paths are not in question."""
    settled = dict(chosen)
    keys = {key: key for key in cells if not key.startswith(UNUSED)}
    if finder and "path" not in settled:
        keys["path"] = _path_column(path, cells, finder)

    def unused() -> Columns:
        return {key: own for key, own in cells.items() if key not in keys.values()}

    lacks_split = "split" not in settled and not any(map(split_named, cells.get("split", ())))
    if lacks_split and (split := next((key for key, own in unused().items() if _are_splits(own)), None)):
        keys["split"] = split
    if "text" not in settled:
        named = keys.pop("text", None)
        if text := _text_column(path, unused(), named):
            keys["text"] = text
    if "start" not in settled and "start" not in keys and any(cells.get(keys.get("text", ""), ())):
        _refuse_unused_times(path, unused())
    if "speaker" not in settled and "speaker" not in keys and not cells.keys() & {"path", "text", "recording"}:
        keys |= _speaker_column(unused(), len(cells))  # no name in this table says anything
    return keys


def title(key: str) -> str:
    return key.removeprefix(UNUSED)


def _path_column(path: Path | str, cells: Columns, finder: Finder) -> str:
    if "path" in cells and finder.best([cells["path"]]):
        return "path"
    keys = sorted((key for key in cells if key == "recording" or key.startswith(UNUSED)), key="recording".__ne__)
    best = [keys[n] for n in finder.best([cells[key] for key in keys])]
    if len(best) > 1:
        one, other = map(title, best[:2])
        raise UserError(f"{path}: the columns {one} and {other} both name recordings. Add --columns 'path={one}'.")
    if best:
        return best[0]
    likely = ["path", *(key for key in keys if any(map(mentions_audio, cells[key]))), "recording"]
    if key := next((key for key in likely if key in cells), None):
        return key
    raise no_paths(path)


def no_paths(path: Path | str) -> UserError:
    return AudioNotFound(
        f"{path}, line 1: no column of audio paths. If the recordings are in another folder, give it with "
        "--audio-root. Or say what the columns mean, by name or by number, as in --columns path=1,text=2."
    )


def are_sentences(cells: Sequence[str]) -> bool:
    """Return whether a quarter of the cells or more have several words."""
    filled = [cell for cell in cells if cell and not _CODE.fullmatch(cell)]
    several = sum(" " in cell or (len(cell) > 3 and is_unspaced(cell)) for cell in filled)
    return 2 * len(filled) > sum(map(bool, cells)) and 4 * several >= len(filled)


def names_files(cells: Sequence[str]) -> bool:
    return 2 * sum(cell.lower().endswith((".txt", ".lab")) for cell in cells) > len(cells)


def _are_words(cells: Sequence[str]) -> bool:
    return 2 * sum(not _CODE.fullmatch(cell) for cell in cells) > sum(map(bool, cells))


def repeats(cells: Sequence[str]) -> bool:
    filled = list(filter(None, cells))
    return len(set(filled)) <= (len(filled) - 1 if len(filled) < 12 else len(filled) / 4)


def _is_word_list(words: Sequence[str], others: Sequence[str]) -> bool:
    """Return whether single words could be what was said, with their meanings in the other column."""
    are_glosses = statistics.median(len(split_unspaced(cell)) for cell in others) <= 3
    return not repeats(words) and (len(set(words)) > 6 or (are_glosses and not any(x[:1].isupper() for x in words)))


def text_columns(cells: Columns) -> list[str]:
    """Return the columns that could be the transcript. What varies beats what repeats, as names do."""
    keys = [key for key, own in cells.items() if role_of(title(key)) != OTHER and _are_words(own)]
    if sentences := [key for key in keys if are_sentences(cells[key])]:
        keys = [key for key in keys if key in sentences or _is_word_list(cells[key], cells[sentences[0]])]
    keys = [key for key in keys if not repeats(cells[key])] or keys
    return [key for key in keys if role_of(title(key)) == SPEECH] or keys


def _text_column(path: Path | str, cells: Columns, named: str | None) -> str | None:
    cells = {key: own for key, own in cells.items() if key == named or key.startswith(UNUSED)}
    if named and names_files(cells[named]):
        raise UserError(f"{path} names transcripts' files, and not their words. Give their folder as the source.")
    if named:  # its rivals are the columns with another of the names for a text
        rivals = text_columns({key: own for key, own in cells.items() if "text" in columns((title(key),))})
        keys = sorted(rivals, key=named.__ne__) or [named]
        if len(set(cells[named])) == 1 < len(cells[named]) and any(cells[named]):  # it may be a prompt for a model
            keys += (key for key in text_columns(cells) if key not in keys and are_sentences(cells[key]))
    else:
        # Of several whole forms of one text, the normalised one has the fewest digits, and comes last.
        keys = text_columns(cells)[::-1]
        keys.sort(key=lambda key: (cells[key].count(""), len(re.findall(r"[\d|]", "".join(cells[key])))))
        if keys and not any(are_sentences(cells[key]) for key in keys):  # single words may be names or classes as well
            if not (title(keys[0]).isdecimal() or role_of(title(keys[0])) == SPEECH):
                return None
            if repeats(cells[keys[0]]) and title(keys[0]).isdecimal():
                raise _ask(path, "repeats a few single words, which could be the transcripts or names", keys[:1], cells)
        if len(keys) == 1 and role_of(title(keys[0])) == LANGUAGE:
            raise _ask(path, "could be the transcript, a translation or a description", keys, cells)
    if others := [key for key in keys[1:] if not are_one_text(cells[keys[0]], cells[key])]:
        raise _ask(
            path, "could each be the transcript, and they differ", [x for x in cells if x in (keys[0], *others)], cells
        )
    return keys[0] if keys else None


def _ask(path: Path | str, problem: str, keys: list[str], cells: Columns) -> UserError:
    shown = " and ".join(f"{title(key)} ({next(filter(None, cells[key]))[:40]!r})" for key in keys)
    return UserError(
        f"{path}: the column{'s' * (len(keys) > 1)} {shown} {problem}. Name the spoken words, as in --columns "
        f"'text={title(keys[0])}'. If there are none, add --columns text=."
    )


def are_one_text(cells: Sequence[str], others: Sequence[str]) -> bool:
    """Return whether two columns differ only as a text does from its normalised or spelled form."""

    def words(cell: str) -> list[str]:
        cell = cell.replace(" ", "").replace("|", " ") if cell.endswith("|") else cell
        return plain_words(re.sub(r"\d+", "", cell))

    pairs = [(set(words(one)), set(words(other))) for one, other in zip(cells, others, strict=False) if one and other]
    return sum(len(a & b) for a, b in pairs) >= 0.6 * sum(min(len(a), len(b)) for a, b in pairs)


def _speaker_column(cells: Columns, width: int) -> dict[str, str]:
    """A speaker's column repeats a few short values. Of several, such as a language and a voice, it has the most."""
    short = [key for key, own in cells.items() if any(own) and max(map(len, own)) < 40 and role_of(title(key)) != OTHER]
    keys = [key for key in short if not all(map(_NO_SPEAKER.fullmatch, filter(None, cells[key])))]
    is_third = width == 3 and all(len(cells[key]) < 12 and " " not in "".join(cells[key]) for key in keys)
    keys = [key for key in keys if repeats(cells[key]) or (is_third and not re.search(r"\d\d|^\d", cells[key][0]))]
    return {"speaker": max(keys, key=lambda key: len(set(cells[key])))} if keys else {}


def _are_splits(cells: list[str]) -> bool:
    return any(cells) and all(split_named(cell) and "/" not in cell and len(cell) < 20 for cell in cells if cell)


def _refuse_unused_times(path: Path | str, unused: Columns) -> None:
    """Look for a start and an end: neighbouring columns of times, of which the second is always later."""
    for first, second in itertools.pairwise(unused):
        lengths = lengths_of(unused[first], unused[second])
        if len(lengths) < len(unused[first]) or min(lengths) <= 0:
            continue
        start, end = title(first), title(second)
        whole_numbers = all(cell.isdecimal() for cell in unused[first] + unused[second])
        like_seconds = not whole_numbers and statistics.median(lengths) >= _SHORTEST_UTTERANCE
        shares_files = whole_numbers and start.isdecimal() and statistics.median(lengths) >= 2
        if like_seconds or shares_files or _LIKE_A_START.search(start.replace("_", " ")):
            raise UserError(f"{path}: the columns {start} and {end} look like times. {times_advice(start, end)}")
