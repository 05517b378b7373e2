"""What a folder of manifests says of the clips under review. It needs no model, so mistakes in it show at once."""

import re
from typing import Any, NamedTuple

from speechpt.audio.clips import Clip
from speechpt.config.geometry import SAMPLE_RATE
from speechpt.data.manifest import Manifest
from speechpt.data.orthographies import check_edits
from speechpt.data.speakers import read_speakers
from speechpt.errors import without_secrets
from speechpt.prepare.correction_files import CORRECT, KEEP, ClipId, clip_ids, stored_corrections, text_digest
from speechpt.prepare.corrections import Labelled, match
from speechpt.prepare.listed_labels import ListedLabels
from speechpt.text.orthography import Orthography, orthography_in


class Listed(NamedTuple):
    id: ClipId
    name: str  # from the audio's root, so that the page has no path of this machine
    label: str
    speaker: str
    start: float | None  # seconds, if it is a part of its recording
    seconds: float
    checked: bool  # a person has kept or corrected this label in an earlier review
    history: dict[str, Any]  # the keys that the page copies into a correction of this clip


class Corpus(NamedTuple):
    name: str
    split: str
    clips: list[Listed]
    orthography: Orthography | None


def read_corpus(manifest: Manifest, split: str) -> Corpus:
    check_edits(manifest)
    folder, labels = manifest.file.parent, ListedLabels(manifest)
    ids = clip_ids(manifest, range(len(manifest)))
    stored = stored_corrections(folder)
    labelled = list(map(Labelled, ids, manifest.names, labels.written))
    verdicts = match(stored, labelled, {x.now: x.now for x in stored}).verdicts
    clips = []
    for row, (name, speaker) in enumerate(zip(manifest.names, read_speakers(manifest), strict=True)):
        label, written, verdict = labels.words[row], labels.written[row], verdicts.get(row)
        # With these, a new correction also fits the source's own label, when the corpus is listed again.
        seen = {text_digest(written), *(verdict.correction.labels if verdict else ())} - {text_digest(label)}
        source = verdict.correction.source if verdict else ""
        history = {"by_model": labels.by_model[row], "seen": sorted(seen), "source": source}
        start = Clip.named(name, 0).start
        clips.append(
            Listed(
                ids[row],
                _without_folders(name, manifest.written_root or ""),
                label,
                speaker,
                None if start is None else start / SAMPLE_RATE,
                int(manifest.lengths[row]) / SAMPLE_RATE,
                bool(verdict and verdict.action in (KEEP, CORRECT) and label == written and not labels.by_model[row]),
                {key: value for key, value in history.items() if value},
            )
        )
    name = folder.on_disk.resolve().name if folder.on_disk else without_secrets(str(folder)).rpartition("/")[2]
    return Corpus(name, split, clips, orthography_in(folder) or labels.orthography)


def _without_folders(name: str, root: str) -> str:
    """Cut a whole path to the file's name. A name is one too if the recordings share no folder but the disk's root."""
    name = without_secrets(name)
    is_whole = re.match(r"[/\\]|\w+:[/\\]", name) or re.fullmatch(r"(\w:)?[/\\]", root)
    return re.split(r"[/\\]", name)[-1] if is_whole else name
