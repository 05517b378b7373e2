"""The entries that an importer returns. No importer opens the audio."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple


class Entry(NamedTuple):
    path: str  # absolute
    start: float | None = None  # seconds; None is the whole file
    end: float | None = None  # seconds; None is the file's end
    channel: int | None = None  # counted from 0; None mixes them down
    text: str | None = None  # as written
    speaker: str | None = None
    split: str | None = None  # the corpus's own: train, valid or test


@dataclass
class Listing:
    kind: str  # for messages, such as "a Kaldi folder"
    entries: list[Entry] = field(default_factory=list)
    left_out: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))  # names by reason
