"""Read Lhotse's plain cuts: those of one recording, with no transform."""

from collections.abc import Iterable, Iterator
from typing import Any

from speechpt.errors import UserError
from speechpt.prepare.importers.listing import Entry, Listing
from speechpt.prepare.importers.pipes import Audio, NotReproduced, resolve


def read_cuts(cuts: Iterable[tuple[str, dict[str, Any]]]) -> Listing:
    listing = Listing("Lhotse cuts")
    for where, cut in cuts:
        try:
            listing.entries += list(_entries(cut))
        except NotReproduced as reason:
            listing.left_out[str(reason)].append(str(cut.get("id", where)))
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise UserError(
                f"{where}: this is not a whole Lhotse cut ({error!r}). Write it again with Lhotse."
            ) from None
    return listing


def _entries(cut: dict[str, Any]) -> Iterator[Entry]:
    """Yield an entry for each supervision, whose start counts from the cut's, or else one for the cut."""
    recording = cut.get("recording")
    if not recording or recording.get("transforms"):
        raise NotReproduced("it is mixed, padded or transformed, or has features alone")
    for part in cut.get("supervisions") or [{"start": 0, "duration": cut["duration"]}]:
        start = round(float(cut["start"]) + float(part["start"]), 9)
        if not start >= 0:
            raise NotReproduced("a supervision starts before its recording")
        audio = _audio(recording["sources"], part.get("channel", cut["channel"]))
        yield audio.cut(start, start + float(part["duration"])).entry(part.get("text"), part.get("speaker"))


def _audio(sources: list[dict[str, Any]], channel: str | list[str]) -> Audio:
    wanted = channel if isinstance(channel, list) else [channel]
    source = next(
        (x for x in sources if wanted == x["channels"] or (len(wanted) == 1 and wanted[0] in x["channels"])), None
    )
    if source is None or source["type"] not in ("file", "command"):
        raise NotReproduced("its audio is not one channel or all channels of one file")
    audio = Audio(source["source"]) if source["type"] == "file" else resolve(f"{source['source']} |")
    return audio if wanted == source["channels"] else audio.pick(source["channels"].index(wanted[0]))
