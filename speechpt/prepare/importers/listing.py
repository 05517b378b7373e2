"""The entries that an importer returns. No importer decodes audio."""

import os
import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple


class Stated(NamedTuple):
    """What a list says or assumes about a file, which is checked when the file is opened."""

    seconds: float | None = None  # its length
    may_be_longer: bool = False  # the clip is then its first `seconds`, as in NeMo
    rate: float | None = None
    channels: int | None = None
    may_be_mono: bool = False  # the entry's channel is then ignored, as in sph2pipe
    extent: tuple[float, float] | None = None  # its start and end on the clock that the entry's times use
    may_be_whole: bool = False  # its entries are lines of one text, which labels the file if that is a clip


class Entry(NamedTuple):
    path: str  # absolute
    start: float | None = None  # seconds; None is the whole file
    end: float | None = None  # seconds; None is the file's end
    channel: int | None = None  # counted from 0; None mixes them down
    text: str | None = None  # as written
    speaker: str | None = None
    split: str | None = None  # the corpus's own: train, valid, test or UNASSIGNED
    stated: Stated = Stated()
    by_model: bool = False  # a model wrote the text
    source: str = ""  # where the text is from, such as a tier or a column, for the summary
    place: str = ""  # the file and line of an annotation
    is_cue: bool = False  # it is a subtitle
    doubt: str = ""  # why the text may not be what its audio says

    @property
    def name(self) -> str:
        """Name the entry in a message."""
        place = self.place or os.path.basename(self.path) + (f" from {self.start:g} s" if self.start else "")
        return f"{place} ({self.text[:30]!r})" if self.text else place


@dataclass
class Listing:
    kind: str  # for messages, such as "a Kaldi folder"
    entries: list[Entry] = field(default_factory=list)
    left_out: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))  # names by reason
    from_table: bool = False  # so `--columns` can change what it means
    packed: bool = False  # its paths name members of shards
    files: set[str] = field(default_factory=set)  # the lists that were read
    other_speech: list[Entry] = field(default_factory=list)  # it gives no clip, but may be heard in one

    def extend(self, part: "Listing", split: str | None = None) -> None:
        """Add another listing's entries, and put them in `split` if it is given."""
        self.entries += (entry._replace(split=split or entry.split) for entry in part.entries)
        self.from_table |= part.from_table
        self.files |= part.files
        self.other_speech += part.other_speech
        for reason, names in part.left_out.items():
            self.left_out[reason] += names


def say_the_same(one: Entry, other: Entry) -> bool:
    """Return whether two transcripts differ at most in case, spaces and punctuation."""
    return len({re.sub(r"[\W_]", "", (entry.text or "").casefold()) for entry in (one, other)}) == 1


def without_repeats(listing: Listing) -> Listing:
    """Keep one entry for each stretch of audio, and none if its rows have different transcripts."""
    first: dict[tuple[object, ...], Entry] = {}

    def name(entry: Entry) -> str:
        return entry.name if entry.place else entry.path

    conflicting = set()
    held_out = {entry[:4] for entry in listing.entries if entry.split in ("valid", "test")}
    for entry in listing.entries:
        if entry.end is not None and entry.end <= (entry.start or 0):
            listing.left_out["its span has no length"].append(name(entry))
        elif entry.split == "train" and entry[:4] in held_out:
            listing.left_out["it is in train and in a held-out split, which keeps it"].append(entry.path)
        elif (key := (*entry[:4], entry.split)) not in first:
            first[key] = entry
        elif say_the_same(first[key], entry):
            listing.left_out["it repeats an earlier row"].append(name(entry))
        else:
            both = [entry] if key in conflicting else [first[key], entry]
            conflicting.add(key)
            listing.left_out["it is listed again with another transcript"] += dict.fromkeys(map(name, both))
    listing.entries = [entry for key, entry in first.items() if key not in conflicting]
    return listing
