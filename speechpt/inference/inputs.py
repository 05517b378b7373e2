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
from speechpt.errors import UserError
from speechpt.util.console import count, progress_bar, say
from speechpt.util.text_files import user_path
from speechpt.util.workers import in_parallel


class Inputs:
    """The readable recordings among the arguments. A folder stands for all the audio under it."""

    def __init__(self, arguments: Sequence[str]) -> None:
        self.paths: list[str] = []
        self.samples = 0
        self._failures = 0
        for argument in arguments:
            if argument and user_path(argument).is_dir():
                self._add_folder(argument)
                continue
            path = str(user_path(argument)) if argument.startswith("~") else argument
            self._add(path, _info_or_cause(path))
        if not self.paths:
            raise UserError("there is no recording that can be read. Give audio files, or folders that hold some.")

    def recordings(self) -> Iterator[Iterable[np.ndarray]]:
        return map(stream, map(Clip, self.paths))

    @contextmanager
    def reading(self, path: str) -> Iterator[None]:
        """Turn an AudioError in the block into a warning about `path`."""
        try:
            yield
        except AudioError as error:
            self._fail(path, str(error))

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
        self.paths.append(path)
        self.samples += info.samples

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
def audio_progress(samples: int) -> Iterator[Callable[[float], None]]:
    """Yield a function that marks more seconds of audio as done."""
    total = math.ceil(samples / SAMPLE_RATE)
    done = 0.0
    with progress_bar("Seconds of audio", total) as advance:

        def advance_by(seconds: float) -> None:
            nonlocal done
            for _ in range(int(done), min(total, int(done + seconds))):
                advance()
            done += seconds

        yield advance_by
        advance_by(total)  # the last samples of each recording make no frame
