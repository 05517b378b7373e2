"""Read Kaldi's data folders: `wav.scp`, and `segments`, `text` and `utt2spk` where they exist."""

import os
import re
from pathlib import Path

from speechpt.errors import UserError
from speechpt.prepare.importers.listing import Listing
from speechpt.prepare.importers.locating import Finder
from speechpt.prepare.importers.pipes import Audio, NotReproduced, resolve
from speechpt.prepare.importers.times import span
from speechpt.util.text_files import read_text

NO_AUDIO = "it has a line in `text` but no audio"
_VARIABLE = re.compile(r"\$\{?(\w+)\}?/")


def read_kaldi(scp: Path, audio_root: Path | None) -> Listing:
    listing = Listing("a Kaldi folder")
    recordings = _read_keyed(scp)
    for name, (command, number) in recordings.items():
        if not command:
            raise UserError(f"{scp}, line {number}: {name[:200]!r} is alone. Write an id, a space and a path or pipe.")
    text_file, utt2spk, segments = (beside(scp, name) for name in ("text", "utt2spk", "segments"))
    texts, speakers = read_optional(text_file), read_optional(utt2spk)
    if audio_root:  # it stands for any variable that a path begins with
        recordings = {name: (_VARIABLE.sub(r"/\1/", line), number) for name, (line, number) in recordings.items()}
    has_segments = os.path.isfile(segments)
    for utterance, (line, _) in (_read_keyed(segments) if has_segments else recordings).items():
        text = texts.pop(utterance, None)
        try:
            audio = _segment(line, recordings) if has_segments else resolve(line)
        except NotReproduced as reason:
            listing.left_out[str(reason)].append(utterance)
        else:
            listing.entries.append(
                audio.entry(text, speakers.get(utterance))._replace(source="Kaldi's text" * bool(text))
            )
    if texts:
        listing.left_out[NO_AUDIO] += texts
    listing.entries = Finder(scp, audio_root).with_full_paths(listing.entries)
    listing.files = set(map(str, (scp, text_file, utt2spk, segments)))
    return listing


def beside(scp: Path, name: str) -> Path:
    """Return the file that goes with a list: for `dev_wav.scp`, `dev_text` or `dev_text.txt` comes before `text`."""
    own = scp.stem.replace("wav", name) if "wav" in scp.stem else f"{scp.stem}.{name}"
    paths = [scp.with_name(stem + ending) for stem in (own, name) for ending in ("", ".txt")]
    return next(filter(os.path.isfile, paths), paths[0])


def _segment(line: str, recordings: dict[str, tuple[str, int]]) -> Audio:
    """Resolve a line of `segments`. Kaldi's extract-segments, too, passes over a bad line."""
    if not (match := re.fullmatch(r"(\S+)\s+(\S+)\s+(\S+)(?:\s+(\d{1,3}))?", line)):
        raise NotReproduced("its line in `segments` is not: utterance, recording, start, end and at most a channel")
    if match[1] not in recordings:
        raise NotReproduced("its recording is not in wav.scp")
    try:
        times = span("", match[2], match[3])
    except UserError:
        raise NotReproduced("its times in `segments` are not seconds from 0, with the start before the end") from None
    audio = resolve(recordings[match[1]][0]).cut(*times)
    return audio.pick(int(match[4])) if match[4] else audio


def read_optional(path: Path) -> dict[str, str]:
    return {key: rest for key, (rest, _) in _read_keyed(path).items() if rest} if os.path.isfile(path) else {}


def _read_keyed(path: Path) -> dict[str, tuple[str, int]]:
    """Map each line's id to the rest of the line and the line's number."""
    keyed: dict[str, tuple[str, int]] = {}
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if match := re.fullmatch(r"(?!#+\s)(\S+)\s*(.*)", line.strip()):
            key, rest = match.groups()
            earlier, first = keyed.setdefault(key, (rest, number))
            if earlier != rest:
                raise UserError(f"{path}, line {number}: {key[:200]!r} has another value on line {first}. Remove one.")
    return keyed
