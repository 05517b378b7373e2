"""Read Lhotse's plain cuts, which are of one recording, and its supervisions with their recordings."""

from collections.abc import Iterable, Iterator
from typing import Any

from speechpt.errors import UserError
from speechpt.prepare.importers.listing import Entry, Listing
from speechpt.prepare.importers.pipes import Audio, NotReproduced, resolve

Records = Iterable[tuple[str, dict[str, Any]]]  # each object, after its place for messages
_KEEPS_THE_TIMES = ("Resample", "Volume", "LoudnessNormalization")


def as_cuts(supervisions: Records, recordings: Records) -> Records:
    """Make each supervision a cut of its recording."""
    by_id = {str(recording.get("id")): recording for _, recording in recordings}
    for where, part in supervisions:
        if not (recording := by_id.get(str(part.get("recording_id")))):
            raise UserError(f"{where}: its recording_id is not among the recordings. Run `lhotse fix` on both files.")
        yield where, {"id": part.get("id"), "start": 0, "channel": 0, "recording": recording, "supervisions": [part]}


def read_cuts(cuts: Records) -> Listing:
    listing = Listing("Lhotse cuts")
    for where, cut in cuts:
        try:
            listing.entries += list(_entries(cut))
        except NotReproduced as reason:
            listing.left_out[str(reason)].append(str(cut.get("id", where)))
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else "a value is of the wrong kind"
            raise UserError(f"{where}: this is not a whole Lhotse cut: {cause}. Write it again with Lhotse.") from None
    return listing


def _entries(cut: dict[str, Any]) -> Iterator[Entry]:
    """Yield an entry for each supervision, whose start counts from the cut's, or else one for the cut."""
    recording = cut.get("recording")
    if not recording or any(x.get("name") not in _KEEPS_THE_TIMES for x in recording.get("transforms") or ()):
        raise NotReproduced("it is mixed, padded or transformed, or has features alone")
    for part in cut.get("supervisions") or [{"start": 0, "duration": cut["duration"]}]:
        start = round(float(cut["start"]) + float(part["start"]), 9)
        if not start >= 0:
            raise NotReproduced("a supervision starts before its recording")
        audio = _audio(recording["sources"], part.get("channel", cut["channel"]))
        # Libriheavy has the book's text first, and then a recogniser's.
        text = part.get("text") or (part.get("custom") or {}).get("texts", [""])[0]
        text, speaker = ((x or "").strip() or None for x in (text, part.get("speaker")))
        entry = audio.cut(start, start + float(part["duration"])).entry(text, speaker)
        yield entry._replace(source="Lhotse's supervisions" * bool(text))


def _audio(sources: list[dict[str, Any]], channel: str | list[str]) -> Audio:
    wanted = list(map(float, channel if isinstance(channel, list) else [channel]))  # pandas writes 0 as 0.0
    for source in sources:
        own = list(map(float, source["channels"]))
        if source["type"] in ("file", "command") and (wanted == own or (len(wanted) == 1 and wanted[0] in own)):
            audio = Audio(source["source"].strip()) if source["type"] == "file" else resolve(f"{source['source']} |")
            return audio if wanted == own else audio.pick(own.index(wanted[0]))
    raise NotReproduced("its audio is not one channel or all channels of one file")
