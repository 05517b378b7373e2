"""Keep the audio of every valid and test split out of what is trained on, whichever corpus lists it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from speechpt.audio.clips import Clip
from speechpt.config.geometry import SAMPLE_RATE
from speechpt.config.schema import Config, TaskConfig
from speechpt.data.manifest import Manifest, read_manifest
from speechpt.data.origins import Origin, StoredOrigins, Timelines, identified, located, released_sources
from speechpt.data.split_names import is_held_out
from speechpt.errors import UserError
from speechpt.util.console import count, say
from speechpt.util.paths import Place, locate

MOST_READ = 20_000  # recordings with no stored origin that are compared by their sound
MOST_READ_REMOTELY = 256


def for_training(manifest: Manifest, config: Config, reads_audio: bool = True) -> Manifest:
    """Return the train split, with the rows marked that overlap the held-out audio of any corpus in `task.data`."""
    dataset = config.dataset
    splits = held_out_splits(config.task, dataset.train_subset, dataset.valid_subset, reads_audio)
    return replace(manifest, excluded=HeldOut(splits, reads_audio).rows_of(manifest))


def held_out_splits(task: TaskConfig, but: str = "", also: str = "", find_audio: bool = True) -> list[Manifest]:
    """Read the corpora's manifests that are named like valid or test data, or are called `also`."""
    splits = []
    for folder, audio_root in zip(map(locate, task.folders), task.audio_roots, strict=True):
        names = {name.removesuffix(".tsv") for name in folder.names() if name.endswith(".tsv")} | {"valid", "test"}
        for name in sorted(names - {but}):
            if (is_held_out(name) or name == also) and (file := folder / f"{name}.tsv").exists():
                try:
                    splits.append(read_manifest(file, audio_root, find_audio))
                except UserError:
                    if name in ("valid", "test") and find_audio and not _is_table(file):
                        raise
    return splits


def _is_table(file: Place) -> bool:
    """Return whether the file begins with columns, as a corpus's own list does, and not with a root folder."""
    with file.open() as content:
        return b"\t" in content.readline(1 << 16).strip()


class HeldOut:
    """Matches rows by path and time, and copies by the origins that `speechpt manifest` stored.

    Where a folder has none, the recordings that could be copies are read: those with a held-out file's name, and those
    with the length of a clip that another folder holds out.
    """

    def __init__(self, splits: Sequence[Manifest], reads_audio: bool = True) -> None:
        self._splits = splits
        self._reads_audio = reads_audio
        self._stored: dict[Place, StoredOrigins] = {}
        self._origins: list[Origin] = []
        self._unknown: list[Clip] = []  # whose sound is yet to be read
        self._file_names: set[str] = set()
        for split in splits:
            for view in _views(split):
                clips = list(view.clips())
                stored = self._origins_beside(view).of_rows(view, range(len(view)))
                # A stored path may be another machine's, where it meant another file.
                self._origins += [*located(clips), *(origin._replace(path=0) for origin in stored if origin)]
                self._unknown += [clip for clip, origin in zip(clips, stored, strict=True) if not origin]
                self._file_names.update(map(_file_name, view.names))

    def rows_of(self, manifest: Manifest) -> np.ndarray:
        """Return which rows overlap held-out audio, and say how much they are."""
        marks = []
        for part in manifest.parts:
            marked = np.zeros(len(part), bool)
            for view in _views(part) if self._splits else ():
                if len(view) == len(part):
                    marked[self._overlapping(view)] = True
            self._report(part, marked)
            marks.append(marked)
        return np.concatenate(marks)

    def _overlapping(self, manifest: Manifest) -> list[int]:
        stored = self._origins_beside(manifest)
        named_alike = [row for row, name in enumerate(manifest.names) if _file_name(name) in self._file_names]
        origins = list(zip(named_alike, located(map(manifest.clip, named_alike)), strict=True))
        paths = {origin.path for origin in self._origins}
        suspects = self._could_be_copies(manifest, [row for row, origin in origins if origin.path not in paths])
        if suspects or len(stored):
            self._origins += self._read(self._unknown)
            self._unknown = []
        origins += zip(suspects, self._read([manifest.clip(row) for row in suspects]), strict=True)
        held_out = Timelines(self._origins)

        copies = stored.of_recordings(x._replace(path=0) for x in self._origins if x.audio)
        lengths = [origin.samples for origin in copies if held_out.overlapping(origin._replace(path=0))]
        rows = np.flatnonzero(np.isin(manifest.lengths, lengths)).tolist()
        origins += ((row, x._replace(path=0)) for row, x in zip(rows, stored.of_rows(manifest, rows), strict=True) if x)
        return [row for row, origin in origins if held_out.overlapping(origin)]

    def _could_be_copies(self, manifest: Manifest, named_alike: list[int]) -> list[int]:
        """Return the rows that have no stored origin, and could be copies of held-out audio."""
        as_long = np.zeros(len(manifest), bool)
        suspected = np.zeros(len(manifest), bool)
        for split in self._splits:
            as_long |= (matching := np.isin(manifest.lengths, split.lengths))
            if not split.file.parent.same_as(manifest.file.parent):
                suspected |= matching
        suspected[[row for row in named_alike if as_long[row] or manifest.clip(row).start is not None]] = True
        rows = np.flatnonzero(suspected).tolist()
        stored = self._origins_beside(manifest).of_rows(manifest, rows)
        return [row for row, origin in zip(rows, stored, strict=True) if not origin]

    def _read(self, clips: list[Clip]) -> list[Origin]:
        if not self._reads_audio or not clips:
            return list(located(clips))
        most = MOST_READ_REMOTELY if "://" in clips[0].file else MOST_READ
        if len(clips) > most:
            say(
                f"Looking for copies of held-out audio in {most:,} of {count(len(clips), 'clip')} that have no stored "
                "origin. `speechpt manifest` stores one for every clip."
            )
        return [*identified(clips[:most]), *located(clips[most:])]

    def _origins_beside(self, manifest: Manifest) -> StoredOrigins:
        if (folder := manifest.file.parent) not in self._stored:
            self._stored[folder] = StoredOrigins(folder)
        return self._stored[folder]

    def _report(self, manifest: Manifest, marked: np.ndarray) -> None:
        if not marked.any():
            return
        files = " or ".join(str(split.file) for split in self._splits)
        if marked.all():
            raise UserError(
                f"every clip of {manifest.file} is also in {files}, so nothing is left to train on. Hold out other "
                "audio: `speechpt manifest` with a new --dest draws splits that do not overlap."
            )
        say(
            f"Leaving out {count(int(marked.sum()), 'clip')} of {manifest.file}, "
            f"{manifest.lengths[marked].sum() / SAMPLE_RATE / 60:,.1f} minutes, for overlap with the held-out audio of "
            f"{files}. The first is {manifest.names[int(marked.argmax())]}."
        )


def _views(manifest: Manifest) -> Iterator[Manifest]:
    yield manifest
    if sources := released_sources(manifest.file):
        yield sources


def _file_name(name: str) -> str:
    """Return a row's name without its folders, its segment and its channel."""
    name = name.rpartition("/")[2]
    if "\\" in name or "#" in name:
        return name.rpartition("\\")[2].partition("#start=")[0].partition("#channel=")[0]
    return name
