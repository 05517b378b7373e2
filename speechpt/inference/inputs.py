"""The recordings that a command was given, and those of them that could not be read."""

import json
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from speechpt.audio.clips import EXTENSIONS, AudioError, Clip
from speechpt.audio.reading import AudioInfo, probe, stream
from speechpt.audio.scan import find_files
from speechpt.config.geometry import SAMPLE_RATE
from speechpt.config.schema import TaskConfig
from speechpt.data.manifest import Manifest
from speechpt.data.open_split import open_split
from speechpt.errors import UserError
from speechpt.util.console import count, progress_bar, say
from speechpt.util.text_files import user_path
from speechpt.util.workers import in_parallel


class Inputs:
    """Recordings, with their lengths in samples."""

    def __init__(self) -> None:
        self.clips: list[Clip] = []
        self.lengths: list[int] = []
        self._failures = 0

    @classmethod
    def of_files(cls, arguments: Sequence[str]) -> "Inputs":
        """Take the readable recordings among the arguments. A folder stands for all the audio under it."""
        inputs = cls()
        for argument in arguments:
            if argument and user_path(argument).is_dir():
                inputs._add_folder(argument)
                continue
            path = str(user_path(argument)) if argument.startswith("~") else argument
            inputs._add(path, _info_or_cause(path))
        if not inputs.clips:
            raise UserError("there is no recording that can be read. Give audio files, or folders that hold some.")
        return inputs

    @classmethod
    def of_manifest(cls, folder: str, split: str) -> "Inputs":
        return cls.of_rows(open_split(TaskConfig(data=folder), split, "Name one with --split."))

    @classmethod
    def of_rows(cls, manifest: Manifest) -> "Inputs":
        inputs = cls()
        inputs.clips = [manifest.clip(row) for row in range(len(manifest))]
        inputs.lengths = manifest.lengths.tolist()
        return inputs

    def recordings(self, rows: Iterable[int]) -> Iterator[Iterable[np.ndarray]]:
        return (stream(self.clips[row]) for row in rows)

    def skip(self, row: int, error: AudioError) -> None:
        self._fail(self.clips[row].name, str(error))

    def check_all_were_read(self) -> None:
        if self._failures:
            raise UserError(f"{count(self._failures, 'input')} could not be read, as named above. The rest are done.")

    def _add_folder(self, argument: str) -> None:
        folder = user_path(argument)
        found = find_files(folder, EXTENSIONS)
        paths = [str(folder / name) for name in found.audio]
        for path, result in zip(paths, in_parallel(_info_or_cause, paths, "Scanning"), strict=True):
            self._add(path, result)
        for cause, names in found.left_out.items():
            for name in names:
                self._fail(str(folder / name), cause)
        if not paths and not found.left_out:
            self._fail(argument, "the folder holds no audio file")

    def _add(self, path: str, info: AudioInfo | str) -> None:
        if isinstance(info, str):
            self._fail(path, info)
            return
        if info.cut:
            say(f"Warning: {path} is shorter than its header says, so it may have been cut off.")
        self.clips.append(Clip(path))
        self.lengths.append(info.samples)

    def _fail(self, path: str, cause: str) -> None:
        self._failures += 1
        say(f"Warning: skipping {path}: {cause}.")


def _info_or_cause(path: str) -> AudioInfo | str:
    try:
        return probe(Clip(path))
    except AudioError as error:
        return str(error)


def as_field(path: str) -> str:
    """Return a path for a line of tab-separated output. One that would break the line becomes a JSON string."""
    if "\t" in path or path.splitlines() != [path] or path.startswith('"'):
        return json.dumps(path)
    return path


@contextmanager
def audio_progress(samples: int, ranks: int = 1) -> Iterator[Callable[[float], None]]:
    """Yield a function that marks more seconds of audio as done. Each of the other ranks is taken to do as much."""
    total = math.ceil(samples / SAMPLE_RATE)
    done = 0.0
    with progress_bar("Seconds of audio", total) as advance:

        def advance_by(seconds: float) -> None:
            nonlocal done
            seconds *= ranks
            for _ in range(int(done), min(total, int(done + seconds))):
                advance()
            done += seconds

        yield advance_by
        advance_by(total)  # the last samples of each recording make no frame
