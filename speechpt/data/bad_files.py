"""Track the clips that cannot be read, or whose length is not the manifest's. Each is reported once."""

from collections import Counter
from contextlib import suppress
from typing import NamedTuple

from speechpt.audio.clips import Clip
from speechpt.audio.opening import MISSING
from speechpt.data.corpus import Corpus
from speechpt.errors import without_secrets
from speechpt.util.console import say
from speechpt.util.paths import Place

LIST = "bad_files.tsv"
TOLERATED_FILES = 20
TOLERATED_SHARE = 0.05  # unreadable files stop a run only when they reach both limits
LENGTHS_NAMED = 20  # wrong lengths that get a warning
LENGTHS_LISTED = 1000
SKIPPED = "skipped\t"  # how the entry of a skipped file begins


class Read(NamedTuple):
    """The outcome of reading one clip."""

    clip: Clip
    problem: str = ""
    skipped: bool = False  # a clip of the wrong length has a problem, and is used all the same


Reads = dict[int, Read]  # by the manifest's row


class BadFiles:
    def __init__(self, corpus: Corpus) -> None:
        self.corpus = corpus
        self.skipped: Reads = {}
        self.entries: dict[str, str] = {}  # for the list in the run folder, by name
        self.earlier: dict[str, str] = {}  # the entries that earlier starts of the run left there
        self._wrong_lengths: set[int] = set()
        self._unsynced: Reads = {}

    def record(self, reads: Reads) -> None:
        """Merge the reads of this rank's loader, and keep the changes for the other ranks."""
        self._unsynced |= self.merge(reads)

    def take_unsynced(self) -> Reads:
        """Return the reads that have changed this rank's record since the last call, for the others to merge."""
        unsynced, self._unsynced = self._unsynced, {}
        return unsynced

    def merge(self, reads: Reads) -> Reads:
        """Bring the record up to date, and return the reads that changed it."""
        return {row: read for row, read in reads.items() if self._merge(row, read)}

    def is_listed(self, clip: Clip) -> bool:
        """Return whether an earlier start of the run had to skip this clip."""
        return any(self.earlier.get(name, "").startswith(SKIPPED) for name in (clip.file, clip.recording))

    def reason_to_stop(self, reads: int) -> str:
        """Return why training should not go on after this many reads of clips, or nothing if it may."""
        failed = len(self.skipped)
        tried = min(reads, self.corpus.size)
        recordings = {read.clip.recording for read in self.skipped.values()}
        if (len(recordings) >= TOLERATED_FILES and failed > TOLERATED_SHARE * tried) or failed == self.corpus.size:
            return (
                f"{failed:,} of the {max(failed, tried):,} clips tried from {self.corpus.manifest.file} cannot be "
                f"read; {LIST} in the run folder lists them. Repair them or write the manifest again, then run the "
                "same command."
            )
        return self._lost_corpus()

    def _lost_corpus(self) -> str:
        """Name a corpus of a mixture whose every clip is unreadable, however small a part of the whole it is."""
        parts = self.corpus.manifest.parts
        if len(parts) > 1 and self.skipped:
            failed = Counter(self.corpus.manifest.part_of(list(self.skipped)).tolist())
            for index, own in enumerate(self.corpus.by_source()):
                if failed[index] == own.size:
                    return f"no clip of {parts[index].file} can be read; {LIST} in the run folder lists them."
        return ""

    def _merge(self, row: int, read: Read) -> bool:
        if read.skipped:
            return self._note_skipped(row, read)
        recovered = self._note_recovery(row, read.clip)
        return self._note_wrong_length(row, read) or recovered

    def _note_skipped(self, row: int, read: Read) -> bool:
        if row in self.skipped:
            return False
        self.skipped[row] = read
        name = _name_in_list(read)
        if not self.entries.get(name, "").startswith(SKIPPED):
            self.entries[name] = SKIPPED + read.problem
            say(f"Warning: skipping {name}: {read.problem}.")
        return True

    def _note_recovery(self, row: int, clip: Clip) -> bool:
        """Unlist a file that reads again. One good segment does not clear the rest of its recording."""
        if SKIPPED + MISSING in (self.earlier.get(clip.file), self.entries.get(clip.file)):
            name = clip.file
            self.skipped = {row: read for row, read in self.skipped.items() if _name_in_list(read) != name}
        elif row in self.skipped or (clip.start is None and self.is_listed(clip)):
            name = clip.recording
            self.skipped.pop(row, None)
        else:
            return False
        if name not in map(_name_in_list, self.skipped.values()):
            self.entries.pop(name, None)
            self.earlier.pop(name, None)
        return True

    def _note_wrong_length(self, row: int, read: Read) -> bool:
        if not read.problem or row in self._wrong_lengths or len(self._wrong_lengths) >= LENGTHS_LISTED:
            return False
        self._wrong_lengths.add(row)
        self.entries.setdefault(read.clip.name, f"used\t{read.problem}")
        if len(self._wrong_lengths) <= LENGTHS_NAMED:
            more = f" Further ones go to {LIST} alone." if len(self._wrong_lengths) == LENGTHS_NAMED else ""
            say(f"Warning: using {read.clip.name}, though {read.problem}.{more}")
        return True


def _name_in_list(read: Read) -> str:
    """Return the name to list. All the rows of a recording, or of a missing shard, share one."""
    return read.clip.file if read.problem == MISSING else read.clip.recording


class BadFileList:
    """`bad_files.tsv`. It keeps what earlier starts of the run have found, until a file reads again."""

    def __init__(self, run: Place, sources: list[BadFiles]) -> None:
        self._file = run / LIST
        self._sources = sources
        self._earlier: dict[str, str] = {}
        with suppress(OSError):
            lines = self._file.read().decode(errors="replace").split("\n")[1:]
            self._earlier = dict(line.split("\t", 1) for line in lines if "\t" in line)
        self._written = dict(self._earlier)
        for source in self._sources:
            source.earlier = self._earlier

    def write(self) -> None:
        entries = self._earlier | {name: entry for source in self._sources for name, entry in source.entries.items()}
        if entries != self._written:
            text = "file\twas\tcause\n" + "".join(f"{name}\t{entry}\n" for name, entry in entries.items())
            with suppress(OSError):  # stderr has them too, and the next call tries again
                self._file.write(without_secrets(text).encode(errors="replace"))
                self._written = entries
