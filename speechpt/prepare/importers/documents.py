"""What a file of timed text holds, whatever its format: tiers of annotations, and links to its recordings."""

from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from speechpt.prepare.importers.times import MAX_SECONDS

BAD_TIMES = "its times cannot be read"


class Annotation(NamedTuple):
    """A timed line. A damaged one is kept too, with its `fault`, so that it can be named."""

    start: float  # seconds
    end: float
    text: str  # with the format's own escapes decoded
    line: int  # in its file, from 1; or 0 if the format has no lines
    speaker: str | None = None
    fault: str = ""  # why it cannot become a clip
    key: str = ""  # ELAN's ANNOTATION_ID
    is_draft: bool = False  # a model wrote it, and no person has changed or approved it


@dataclass(eq=False)
class Tier:
    name: str
    annotations: list[Annotation] = field(default_factory=list)
    participant: str = ""
    annotator: str = ""
    kind: str = ""  # ELAN's linguistic type
    parent: str = ""  # the name of the tier that it depends on

    @property
    def filled(self) -> list[Annotation]:
        return [x for x in self.annotations if x.text.strip() and not x.fault]


class Media(NamedTuple):
    """A recording that a document links to."""

    paths: tuple[str, ...]  # from the document's folder, and as it was on the author's machine
    origin: float  # the second of the recording at which the document's time is 0
    is_audio: bool


@dataclass(eq=False)
class Document:
    tiers: list[Tier]
    media: list[Media] = field(default_factory=list)
    extent: tuple[float, float] | None = None  # the start and end that it states for its recording
    is_subtitles: bool = False  # its times say when text is shown, and not when it is spoken
    has_marks: bool = False  # it has a tier that marks a model's drafts


def annotation(start: float | None, end: float | None, text: str, line: int, speaker: str | None = None) -> Annotation:
    """Make an annotation, which has a fault if a time is missing or impossible."""
    if start is None or end is None or not (abs(start) <= MAX_SECONDS and abs(end) <= MAX_SECONDS):
        return Annotation(0, 0, text, line, speaker, BAD_TIMES)
    return Annotation(start, end, text, line, speaker, "" if start < end else "it does not end after it starts")


def simultaneous(spans: Iterable[tuple[float, float, Hashable]]) -> list[tuple[float, float]]:
    """Return the stretches, in order, that spans of several owners cover. A span is a start, an end and an owner."""
    edges = [edge for start, end, owner in spans if start < end for edge in ((start, 1, owner), (end, -1, owner))]
    active: Counter[Hashable] = Counter()
    stretches, before = [], 0.0
    for time, step, owner in sorted(edges, key=lambda edge: edge[:2]):
        if len(active) > 1 and time > before:
            stretches.append((before, time))
        before = time
        active[owner] += step
        if not active[owner]:
            del active[owner]
    return stretches
