"""What alignment keeps of a model's output: each frame's likeliest symbols, in some 50 bytes."""

import io
import zipfile
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from speechpt.util.paths import Place

KEPT = 16  # symbols of each frame
_SAVED_AT_ONCE = 3000  # frames


class Frames(NamedTuple):
    ids: np.ndarray  # [T, K], the likeliest first
    scores: np.ndarray  # [T, K] float16: log-probabilities, less the best one's

    @classmethod
    def of(cls, likeliest: np.ndarray) -> "Frames":
        """Take the [T, 2, K] ids and log-probabilities of `Engine.likeliest`."""
        relative = (likeliest[:, 1] - likeliest[:, 1, :1]).clip(-1000).astype(np.float16)
        return cls(likeliest[:, 0].astype(np.min_scalar_type(int(likeliest[:, 0].max(initial=0)))), relative)

    @classmethod
    def joined(cls, parts: Iterable["Frames"]) -> "Frames":
        ids, scores = zip(*parts, strict=True)
        return cls(np.concatenate(ids), np.concatenate(scores))


class SavedFrames:
    """A recording's frames, saved as they come, so that neither a stop nor a corrected text runs the model again.

    `folder` stands for the audio and the model. Each file in it is named by its first frame.
    """

    def __init__(self, folder: Place | None) -> None:
        self._folder = folder
        self.count = 0
        with suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):  # it goes on from what is whole
            while folder and (frames := len(self._read(self.count).ids)):
                self.count += frames

    def completed_by(self, likeliest: Iterable[np.ndarray]) -> Frames:
        """Return all frames. `likeliest` has those after the first `count`, in at least one part."""
        parts: list[Frames] = []
        done = 0
        while done < self.count:
            parts.append(self._read(done))
            done += len(parts[-1].ids)
        unsaved: list[Frames] = []
        for part in likeliest:
            unsaved.append(Frames.of(part))
            if sum(len(x.ids) for x in unsaved) >= _SAVED_AT_ONCE:
                parts.append(self._saved(unsaved))
                unsaved = []
        return Frames.joined([*parts, self._saved(unsaved)] if unsaved else parts)

    def _read(self, first: int) -> Frames:
        assert self._folder
        with np.load(io.BytesIO((self._folder / f"{first}.npz").read())) as saved:
            return Frames(saved["ids"], saved["scores"])

    def _saved(self, parts: list[Frames]) -> Frames:
        frames = Frames.joined(parts)
        if self._folder and len(frames.ids):
            np.savez(content := io.BytesIO(), ids=frames.ids, scores=frames.scores)
            with suppress(FileNotFoundError):  # another command, or a copy of the recording, has just saved the same
                (self._folder / f"{self.count}.npz").write(content.getvalue())
        self.count += len(frames.ids)
        return frames
