"""The recordings that a command was given, and what is wrong with any of them."""

import json
import math
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from speechpt.audio.clips import CODEC_PADDING, EXTENSIONS, VIDEO_EXTENSIONS, AudioError, Clip
from speechpt.audio.damage import Hole, amount, describe_holes, loses_words
from speechpt.audio.opening import open_bytes
from speechpt.audio.reading import AudioInfo, probe, stream
from speechpt.audio.scan import extension, find_files
from speechpt.config.geometry import SAMPLE_RATE
from speechpt.config.schema import TaskConfig
from speechpt.data.manifest import Manifest
from speechpt.data.open_split import open_split, wrong_length
from speechpt.errors import UserError, without_secrets
from speechpt.inference.read_ahead import read_ahead
from speechpt.util.console import count, progress_bar, say, some
from speechpt.util.ledger import content_digest, digest_of
from speechpt.util.text_files import user_path
from speechpt.util.workers import Workers, in_parallel

if TYPE_CHECKING:
    from speechpt.backend.ranks import Ranks

_OUR_SHARD = re.compile(r".*-([0-9a-f]{8}|[0-9a-f]{16})\.zip")  # whose name follows from its content
_NOT_AUDIO = ("txt", "lab", "eaf", "pfsx", "textgrid", "srt", "vtt", "json", "csv", "tsv", "npy")
_READERS = 8  # threads
# Threads that decode MP3 or Opus hold Python's lock for much of the time, so many short clips go to processes.
_DECODED_WHOLE = 300 * SAMPLE_RATE  # the longest clip that does
_WORTH_PROCESSES = 3600 * SAMPLE_RATE  # of such clips in all


class Flaw(NamedTuple):
    """What reading a recording to its end has shown."""

    cause: str
    loses_words: bool  # it lacks so much that a transcript of it would not match
    holes: Sequence[Hole] = ()


def is_intact(flaw: Flaw | None) -> bool:
    """Return whether a recording with this flaw, or with none, still has all its words."""
    return not (flaw and flaw.loses_words)


class Inputs:
    """Recordings, with their lengths in samples."""

    def __init__(self) -> None:
        self.clips: list[Clip] = []
        self.lengths: list[int] = []
        self.root: str | None = None  # the folder whose subfolders the results mirror
        self.flaws: dict[int, Flaw] = {}  # by row, of the recordings that this process has read
        self._failures = 0
        self._refusals = 0
        self._fingerprint: object = None  # of the manifest

    @classmethod
    def of_files(cls, arguments: Sequence[str]) -> "Inputs":
        """Take the readable recordings among the arguments. A folder stands for all the audio under it."""
        inputs = cls()
        folders = []
        for argument in arguments:
            if argument and user_path(argument).is_dir():
                inputs._add_folder(argument)
                folders.append(os.path.abspath(user_path(argument)))
                continue
            path = str(user_path(argument)) if argument.startswith("~") else argument
            inputs._add(path, _info_or_cause(path))
        if not inputs.clips:
            raise UserError("there is no recording that can be read. Give audio files, or folders that hold some.")
        files = {os.path.abspath(clip.file) for clip in inputs.clips if "://" not in clip.file}
        stems = {os.path.splitext(os.path.basename(file))[0] for file in files}
        if folders or len(stems) < len(files):  # files that are named one by one need no folders to tell them apart
            inputs.root = os.path.commonpath([*folders, *map(os.path.dirname, files)])
        return inputs

    @classmethod
    def of_manifest(cls, folder: str, split: str) -> "Inputs":
        return cls.of_rows(open_split(TaskConfig(data=folder), split, "Name one with --split."))

    @classmethod
    def of_rows(cls, manifest: Manifest) -> "Inputs":
        inputs = cls()
        inputs._fingerprint = manifest.fingerprint()
        inputs.clips = list(manifest.clips())
        inputs.lengths = manifest.lengths.tolist()
        paths = [
            *(f"{part.root.rstrip('/')}/" for part in manifest.parts if part.root),
            *(x.file for x in inputs.clips),
        ]
        inputs.root = os.path.commonprefix(paths).rpartition("/")[0]  # noqa: RUF071 - commonpath would mangle a URL
        return inputs

    def recordings(self, rows: Iterable[int]) -> Iterator[Iterable[np.ndarray]]:
        return map(self._stream, rows)

    @contextmanager
    def read_ahead(
        self,
        rows: Sequence[int],
        cores: int,
        samples: int,
        change: Callable[[Iterable[np.ndarray]], Iterable[np.ndarray]] = iter,
    ) -> Iterator[Iterator[Iterable[np.ndarray]]]:
        """Yield the equal of `map(change, recordings(rows))`, while `cores` work about `samples` ahead of their use."""
        short = sum(self.lengths[row] for row in rows if self.lengths[row] <= _DECODED_WHOLE)
        with closing(Workers(_decode_whole, cores)) as workers:  # whose processes start when they are first needed

            def read(row: int) -> Iterable[np.ndarray]:
                is_for_a_process = cores > 1 and short > _WORTH_PROCESSES and self.lengths[row] <= _DECODED_WHOLE
                if is_for_a_process and (decoded := workers.submit((self.clips[row], _DECODED_WHOLE)).result()):
                    blocks, holes = decoded
                    self._note_flaw(row, sum(map(len, blocks)), holes)
                    return change(blocks)
                return change(self._stream(row))

            with read_ahead(read, rows, self.lengths, cores, samples) as recordings:
                yield recordings

    def identity(self) -> dict[str, object]:
        """Return what all ranks must agree on."""
        return {"the manifest": self._fingerprint} if self._fingerprint else {"the audio's length": sum(self.lengths)}

    def digests(self, ranks: "Ranks") -> list[str]:
        """Return a digest of each row's audio, which no renaming changes. The ranks divide the reading."""
        recordings = list({clip.recording: clip for clip in self.clips}.values())
        own = recordings[ranks.index :: ranks.count]
        with ThreadPoolExecutor(_READERS) as threads:
            found = dict(zip((clip.recording for clip in own), threads.map(_digest, own), strict=True))
        for theirs in ranks.gather(found):
            found |= theirs
        parts = ((x.channel, x.start, None if x.start is None else x.samples) for x in self.clips)
        return [digest_of(found[clip.recording], part) for clip, part in zip(self.clips, parts, strict=True)]

    def skip(self, row: int, flaw: Flaw) -> None:
        """Name a recording that gets no result. That is a failure, unless it is cut off, as `manifest` has said."""
        self._fail(self.clips[row].name, flaw.cause, fails=not (flaw.holes and flaw.holes[0].is_cut))

    def refuse(self, row: int, cause: str) -> None:
        """Name a recording that can be read, but that the command cannot use."""
        self._refusals += 1
        self._fail(self.clips[row].name, cause, fails=False)

    def report(self, row: int, flaw: Flaw | None) -> None:
        """Name a recording that has a result in spite of its flaw. Damage that loses words counts as a failure."""
        if flaw:
            say(f"Warning: using {self.clips[row].name}, though {flaw.cause}.")
            self._failures += flaw.loses_words and any(not hole.is_cut for hole in flaw.holes)

    def check_all_were_read(self) -> None:
        if self._refusals:
            rest = " The rest are done." if self._refusals < len(self.clips) else ""
            raise UserError(
                f"{count(self._refusals + self._failures, 'input')} could not be used, as named above.{rest}"
            )
        if self._failures:
            raise UserError(
                f"{count(self._failures, 'input')} could not be read whole, as named above. The rest are done."
            )

    def _stream(self, row: int) -> Iterator[np.ndarray]:
        holes: list[Hole] = []
        samples = 0
        for block in stream(self.clips[row], holes.extend):
            samples += len(block)
            yield block
        self._note_flaw(row, samples, holes)

    def _note_flaw(self, row: int, samples: int, holes: list[Hole]) -> None:
        clip, seconds = self.clips[row], self.lengths[row] / SAMPLE_RATE
        if holes:
            self.flaws[row] = Flaw(describe_holes(holes), loses_words(sum(x.seconds for x in holes), seconds), holes)
        elif clip.samples and abs(samples - clip.samples) > CODEC_PADDING:
            lost = (clip.samples - samples) / SAMPLE_RATE
            self.flaws[row] = Flaw(f"it {wrong_length(samples, clip.samples)}", loses_words(lost, seconds))

    def _add_folder(self, argument: str) -> None:
        folder = user_path(argument)
        found = find_files(folder, EXTENSIONS | VIDEO_EXTENSIONS)
        paths = [str(folder / name) for name in found.audio]
        for path, result in zip(paths, in_parallel(_info_or_cause, paths, "Scanning"), strict=True):
            self._add(path, result)
        for cause, names in found.left_out.items():
            for name in names:
                self._fail(str(folder / name), cause)
        if others := [name for name in found.others if extension(name) not in _NOT_AUDIO]:
            say(f"Passing over {some(others)} in {argument}, for the extension. Name any that is audio by itself.")
        if not paths and not found.left_out:
            self._fail(argument, "the folder holds no audio file")

    def _add(self, path: str, info: AudioInfo | str) -> None:
        if isinstance(info, str):
            self._fail(path, info)
            return
        if info.cut:
            say(f"Warning: {path} is cut off: it is shorter than its header says, by {amount(info.cut)}.")
        self.clips.append(Clip(path))
        self.lengths.append(info.samples)

    def _fail(self, path: str, cause: str, fails: bool = True) -> None:
        self._failures += fails
        say(f"Warning: skipping {path}: {cause}.")


def _decode_whole(job: tuple[Clip, int]) -> tuple[list[np.ndarray], list[Hole]] | None:
    """Return a clip's blocks and holes, or None if it turns out to have more samples than the limit."""
    clip, limit = job
    blocks: list[np.ndarray] = []
    holes: list[Hole] = []
    for block in stream(clip, holes.extend):
        blocks.append(block)
        if sum(map(len, blocks)) > limit:
            return None
    return blocks, holes


def _info_or_cause(path: str) -> AudioInfo | str:
    try:
        return probe(Clip(path))
    except AudioError as error:
        return str(error)


def _digest(clip: Clip) -> str:
    if clip.member and _OUR_SHARD.fullmatch(clip.file):
        return os.path.basename(clip.recording)
    try:
        with open_bytes(clip) as file:
            return content_digest(file)
    except AudioError:  # which is reported when it is read
        return os.urandom(16).hex()


def as_field(path: str) -> str:
    """Return a path for a line of tab-separated output. One that would break the line becomes a JSON string."""
    path = without_secrets(path)
    if "\t" in path or path.splitlines() != [path] or path.startswith('"'):
        return json.dumps(path)
    return path


@contextmanager
def audio_progress(samples: int, ranks: int = 1) -> Iterator[Callable[[float], None]]:
    """Yield a function that marks more seconds of audio as done. Each of the other ranks is taken to do as much."""
    total = math.ceil(samples / SAMPLE_RATE)
    done, shown = 0.0, 0
    with progress_bar("Seconds of audio", total) as advance:

        def advance_by(seconds: float) -> None:
            nonlocal done, shown
            done += seconds * ranks  # a correction may take some back
            while shown < min(total, int(done)):
                advance()
                shown += 1

        yield advance_by
        advance_by(total)  # the last samples of each recording make no frame
