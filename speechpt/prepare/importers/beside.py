"""Read transcripts beside the audio: a file of lines keyed by an id, or a `.txt` or `.lab` file for each clip."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from speechpt.errors import UserError
from speechpt.prepare.importers.kaldi import read_keyed
from speechpt.prepare.importers.locating import by_unique_id
from speechpt.text.markup import without_speaker_tags
from speechpt.util.console import count, say
from speechpt.util.text_files import read_text

_TIMED = re.compile(r"(\d+(?:[.,]\d+)?)\s+(\d+(?:[.,]\d+)?)(?:\s+(.*))?")
_KEYED = re.compile(r"text|(.*transcript.*|text|line_index.*|prompts)\.(txt|tsv)", re.IGNORECASE)
_TIME_CELL = re.compile(r"\d+:\d\d:\d\d[.,]\d+|\d+\.\d+|\[[\d.]+, ?[\d.]+\]")
_CUE_TIMES = re.compile(r"[\d:.,]+ *--> *[\d:.,]+( +\w+:\S+)*")
_SILENCE = ("sil", "sp", "pau", "h#")


def transcripts_beside(root: Path, audio: Sequence[str], others: Sequence[str]) -> dict[str, str]:
    """Return each clip's transcript, where it has one. All names are POSIX paths relative to `root`."""
    folders = {posixpath.dirname(name) for name in audio}
    listed: dict[str, tuple[str, str]] = {}  # by a clip's stem: the keyed file and its words
    files = defaultdict(list)  # by a clip's stem or name
    errors = []
    stems = {*audio, *(posixpath.splitext(name)[0] for name in audio)}
    for name in others:
        if name.lower().endswith(".trans.txt") and posixpath.dirname(name) in folders:
            try:
                for utterance, (words, _) in read_keyed(root / name).items():
                    listed[posixpath.join(posixpath.dirname(name), utterance)] = name, " ".join(words.split())
            except UserError as error:
                errors.append(str(error))
        elif is_keyed(name) and name[:-4] not in stems:
            try:
                listed |= _keyed_transcripts(root, name, audio)
            except UserError as error:
                errors.append(str(error))
        elif name.lower().endswith((".txt", ".lab")):
            files[name[:-4].removesuffix(".normalized")].append(name)

    transcripts = {}
    for name in audio:
        stem = posixpath.splitext(name)[0]
        found = dict([listed[stem]]) if stem in listed else {}  # words by file
        try:
            for file in sorted({*files.get(stem, ()), *files.get(name, ())}, key=_is_lab):
                words, timed = _read_words(root / file)
                if words and not (found and timed and _is_lab(file)):  # a timed `.lab` may hold an aligner's phones
                    found[file] = words
            if len(set(found.values())) > 1:
                raise UserError(f"{root / name} has different transcripts in {' and '.join(found)}. Keep one of them.")
            if words := next(iter(found.values()), ""):
                transcripts[name] = words
        except UserError as error:
            errors.append(str(error))
    if errors:
        say(f"Warning: {count(len(errors), 'transcript')} cannot be used. The first: {errors[0]}")
    return transcripts


def is_keyed(name: str) -> bool:
    """Return whether a file is named like one with a line for each clip, such as MLS's `transcripts.txt`."""
    return _KEYED.fullmatch(posixpath.basename(name)) is not None


def _keyed_transcripts(root: Path, file: str, audio: Sequence[str]) -> dict[str, tuple[str, str]]:
    """Match a file's ids to the audio under its folder or, if there is none, to all audio."""
    below = [name for name in audio if name.startswith(f"{posixpath.dirname(file)}/")]
    clips = by_unique_id(below or audio)
    found = {}
    for key, (words, number) in read_keyed(root / file).items():
        if key in clips and "\t" in words:
            raise UserError(f"{root / file}, line {number} has several columns. Give it as the source, with --columns.")
        if key in clips:
            found[posixpath.splitext(clips[key])[0]] = file, " ".join(words.split())
    return found


def _is_lab(file: str) -> bool:
    return file.lower().endswith(".lab")


def _read_words(path: Path) -> tuple[str, bool]:
    """Return the words as one line, and whether the file gave their times."""
    lines = [line.strip() for line in read_text(path).split("\n")]
    lines = [line for line in lines if line and not line.startswith("\\\t")]  # Audacity's frequency ranges
    timed = [match for line in lines if (match := _TIMED.fullmatch(line))]
    if not timed or len(timed) < len(lines) or not _are_times(timed):
        spoken = _without_time_columns(path, _without_cue_times(lines))
        if len(spoken) > 1:  # a single line is judged with the whole corpus
            spoken = without_speaker_tags(spoken, Counter())
        return " ".join(" ".join(spoken).split()), False
    labels = (re.sub(r"\s-\d+\.\d+$", "", match[3] or "").strip() for match in timed)  # HTK adds a log likelihood
    return " ".join(" ".join(label for label in labels if label not in _SILENCE).split()), True


def _without_cue_times(lines: list[str]) -> list[str]:
    """Drop the numbers and times of subtitles that were saved as `.txt`."""
    timing = [_CUE_TIMES.fullmatch(line) is not None for line in lines]
    if not any(timing):
        return lines
    cues = zip(lines, timing, [*timing[1:], False], strict=True)
    spoken = [line for line, is_times, before_times in cues if not (is_times or (before_times and line.isdecimal()))]
    return spoken[1:] if lines[0].startswith("WEBVTT") else spoken


def _without_time_columns(path: Path, lines: list[str]) -> list[str]:
    """Keep the last cell of rows that have times, as in MagicData's files and ELAN's exports."""
    rows = [line.split("\t") for line in lines]
    timed = [len(row) > 1 and any(map(_TIME_CELL.fullmatch, row)) for row in rows]
    if not any(timed):
        return lines
    tiers = {row[0].partition("@")[0] for row in rows if not _TIME_CELL.fullmatch(row[0])}
    if not all(timed) or len(tiers) > 1:
        raise UserError(f"{path} is a table with times, and several tiers or a header. Keep only the spoken words.")
    return [row[-1] for row in rows if not _TIME_CELL.fullmatch(row[-1])]


def _are_times(lines: list[re.Match[str]]) -> bool:
    """Tell start and end times from a sentence that happens to begin with two numbers."""
    start, end = lines[0][1], lines[-1][2]
    first, last = (float(time.replace(",", ".")) for time in (start, end))
    if end.isdigit() and "\t" not in lines[0][0]:  # samples, or HTK's units of 100 ns
        return first < last and last >= (1000 if first == 0 else 10_000)
    return first <= last and (first == 0 or len(lines) > 1 or "\t" in lines[0][0])
