"""The files of corrections: those that the review page saves, and the one that stays beside the manifests.

Each line is a JSON object with a person's decision about one clip. docs/reviewing.md lists its keys.
"""

import json
import re
from collections.abc import Iterable, Sequence
from datetime import datetime, timezone
from typing import Any, NamedTuple

from speechpt.data.manifest import Manifest
from speechpt.data.origins import Origin, StoredOrigins, identified
from speechpt.errors import UserError
from speechpt.text.letters import composed
from speechpt.util.ledger import digest_of
from speechpt.util.paths import Place
from speechpt.util.text_files import read_lines

CORRECTIONS = "corrections.jsonl"
KEEP, CORRECT, DROP, UNDO = ACTIONS = ("keep", "correct", "drop", "undo")
_ID = re.compile(r"([0-9a-f]{16})-([0-9a-f]{16})-([0-9]{1,15})-([0-9]{1,15})(?:-([0-9]{1,5}))?")


class ClipId(NamedTuple):
    """A stretch of a recording. Its sound identifies it, so it outlives moving, renaming and packing."""

    audio: int  # as in `Origin`
    path: int
    start: int
    end: int
    channel: int | None = None

    @classmethod
    def of(cls, origin: Origin, channel: int | None) -> "ClipId":
        return cls(origin.audio, origin.path, origin.start, origin.end, channel)

    def __str__(self) -> str:
        channel = "" if self.channel is None else f"-{self.channel}"
        return f"{self.audio:016x}-{self.path:016x}-{self.start}-{self.end}{channel}"


def clip_ids(manifest: Manifest, rows: Sequence[int]) -> list[ClipId]:
    """Identify rows by their stored origins, or where there are none by their audio."""
    clips = [manifest.clip(row) for row in rows]
    stored = StoredOrigins(manifest.file.parent).of_rows(manifest, rows)
    found = iter(identified([clip for clip, origin in zip(clips, stored, strict=True) if not origin]))
    return [ClipId.of(origin or next(found), clip.channel) for clip, origin in zip(clips, stored, strict=True)]


def text_digest(text: str) -> str:
    return digest_of(composed(text).split())[:16]


class Correction(NamedTuple):
    clip: str  # its name, for people
    action: str
    was: str  # the label that the person saw
    now: str  # what they typed, if the action is CORRECT
    time: datetime
    id: ClipId
    part: str = ""  # the split that was reviewed
    by_model: bool = False  # a model wrote `was`
    seen: tuple[str, ...] = ()  # digests of the other labels that the clip has had, before or through corrections
    source: str = ""  # the digest of the source's own text, which no change of the orthography alters
    copies: tuple[str, ...] = ()  # digests of the paths of other files with the same sound, which this is not for

    @property
    def labels(self) -> set[str]:
        """The digests of all the labels that this applies to."""
        was = [self.was] if self.was or not self.seen else []  # a packed folder has only its digest
        return {*self.seen, *map(text_digest, [*was, *filter(None, [self.now])])}


def read_corrections(file: Place) -> list[Correction]:
    corrections = []
    for number, line in enumerate(read_lines(file), 1):
        try:
            if line.strip():
                corrections.append(_parsed(json.loads(line.strip())))
        except (ValueError, RecursionError, OverflowError) as error:
            if number == 1 and line.lstrip().lower().startswith("<!doctype"):
                raise UserError(f"{file} is the page itself. Give the file that its Save button writes.") from None
            cause = "it is not one whole JSON object" if isinstance(error, json.JSONDecodeError) else error
            raise UserError(
                f"{file}, line {number}: this is not a correction: {cause}. Give a file as the review page saved it, "
                "or repair that line."
            ) from None
    return corrections


def stored_corrections(folder: Place) -> list[Correction]:
    return read_corrections(folder / CORRECTIONS) if (folder / CORRECTIONS).exists() else []


def _parsed(record: Any) -> Correction:
    if not isinstance(record, dict):
        raise ValueError("it is not one JSON object")

    def text(key: str) -> str:
        if not isinstance(value := record.get(key) or "", str):
            raise ValueError(f"its `{key}` is not text")
        return composed(value.encode(errors="replace").decode())

    def digests(key: str) -> tuple[str, ...]:
        if not isinstance(value := record.get(key) or [], list):
            raise ValueError(f"its `{key}` is not a list")
        return tuple(map(str, value))

    if not (parts := _ID.fullmatch(text("id").strip().lower())):
        raise ValueError("it has no clip's `id`")
    if (action := text("action").strip().lower()) not in ACTIONS:
        raise ValueError(f"its `action` is not one of {', '.join(ACTIONS)}")
    if action == CORRECT and not text("now").strip():
        raise ValueError("it has no new text in `now`")
    time = datetime.fromisoformat(text("time").strip().replace("Z", "+00:00"))
    audio, path, start, end, channel = parts.groups()
    return Correction(
        text("clip"),
        action,
        text("was"),
        text("now") if action == CORRECT else "",
        time if time.tzinfo else time.replace(tzinfo=timezone.utc),
        ClipId(int(audio, 16), int(path, 16), int(start), int(end), int(channel) if channel else None),
        text("part"),
        record.get("by_model") is True,
        digests("seen"),
        text("source"),
        digests("copies"),
    )


def format_corrections(corrections: Iterable[Correction], is_packed: bool) -> bytes:
    """A packed folder is meant for sharing, so its file names no recording, and has no text that was taken out."""
    lines = []
    for x in corrections:
        if is_packed:
            was = x.was if x.action in (KEEP, UNDO) else ""
            x = x._replace(clip="", was=was, seen=x.seen if was else tuple(sorted(x.labels)))
        record = x._asdict() | {"time": x.time.isoformat(timespec="milliseconds"), "id": str(x.id)}
        lines.append(json.dumps({key: value for key, value in record.items() if value}, ensure_ascii=False) + "\n")
    return "".join(lines).encode()
