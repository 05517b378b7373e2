"""The options of `speechpt manifest`, and their checks. This module imports nothing slow."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from speechpt.errors import UserError
from speechpt.util.text_files import user_path

UNITS = ("clip", "file", "folder", "speaker")  # what --valid-by can hold out, the narrowest first
SILENCE_FLOOR = -60.0  # dBFS
CASES = ("auto", "lower", "upper", "keep")


class Options(NamedTuple):
    """The command's arguments, each under its flag's name."""

    source: str
    dest: str
    audio_root: str | None
    columns: str | None
    tier: str | None
    text_ext: str | None
    speaker_pattern: str | None
    ext: str | None
    path_must_contain: str
    check: bool
    pack: bool
    valid_percent: float | None
    test_percent: float | None
    valid_by: str
    seed: int | None
    split: str | None
    segment: bool
    vad: bool
    spans: str | None
    max_seconds: float
    min_seconds: float
    silence_floor: float | None
    labelled_only: bool
    no_labels: bool
    keep_doubtful: bool
    orthography: str | None
    text_case: str
    keep_tags: bool
    raw_text: bool
    corrections: list[str]

    @property
    def cuts(self) -> bool:
        return self.segment or self.vad or bool(self.spans)

    @property
    def extensions(self) -> frozenset[str] | None:
        return frozenset(ext.strip(" *.").lower() for ext in self.ext.split(",")) if self.ext else None

    @property
    def text_ending(self) -> str:
        """Return how the names of transcripts end, such as `.mb.cleaned` or `_text.txt`, or nothing if any may."""
        ending = (self.text_ext or "").strip(" *").lower()
        return f".{ending}" if ending[:1].isalnum() else ending

    @property
    def drops_silence(self) -> bool:
        return self.vad or (self.segment and not self.spans)


def fraction(text: str) -> float:
    """Parse `0.05` or `5%`."""
    return float(text[:-1]) / 100 if text.endswith("%") else float(text)


def absolute(path: str) -> Path:
    return Path(os.path.abspath(user_path(path)))


def check_options(options: Options) -> None:
    source = options.source
    if "://" in source:
        raise UserError(f"{source} is a URL. Mount it, or list a local copy and give --pack --dest URL.")
    if not absolute(source).exists():
        raise UserError(f"{source} is not a folder or a file. Give the recordings' folder, or the corpus's list.")
    shares = {"--valid-percent": options.valid_percent or 0, "--test-percent": options.test_percent or 0}
    for flag, share in shares.items():
        if not 0 <= share < 1:
            raise UserError(f"{flag} {share:g} must be a fraction from 0 to below 1, or end in %: 0.05 is 5%.")
    if sum(shares.values()) >= 1:
        raise UserError("--valid-percent and --test-percent leave nothing for train. Lower them.")
    if options.no_labels and (options.labelled_only or options.tier or options.text_ext):
        raise UserError("--no-labels reads no transcript, so it cannot go with --labelled-only, --tier or --text-ext.")
    if options.no_labels and options.corrections:
        raise UserError("--no-labels reads no transcript, so there is none to correct. Leave out one of the two.")
    try:
        re.compile(options.speaker_pattern or "")
    except re.error as error:
        raise UserError(
            f"--speaker-pattern is no regular expression: {error}. Write one such as '^([^_]+)_'."
        ) from None
    if (options.seed or 0) < 0:
        raise UserError(f"--seed {options.seed} must be 0 or more.")
    if options.split is not None and not re.fullmatch(r"[^/\\\t\r\n]+", options.split):
        raise UserError(f"--split {options.split!r} must be a plain name, such as valid. --dest chooses the folder.")
    if not (0 <= 2 * options.min_seconds <= options.max_seconds and 1 <= options.max_seconds <= 86400):
        raise UserError(
            f"--max-seconds {options.max_seconds:g} must be from 1 to 86400, and at least twice --min-seconds, which "
            f"is {options.min_seconds:g}."
        )
    if options.silence_floor is not None and not -120 < options.silence_floor < 0:
        raise UserError(f"--silence-floor {options.silence_floor:g} must be between -120 and 0 dB, such as -60.")
