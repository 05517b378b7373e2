"""Batch the windows of many recordings by length, run them on the devices, and hand the frames back in order."""

import itertools
import threading
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from speechpt.audio.clips import AudioError
from speechpt.audio.reading import normalized
from speechpt.backend.base import Backend
from speechpt.config.geometry import SAMPLE_RATE, Geometry
from speechpt.errors import UserError
from speechpt.inference.windows import WHOLE, WINDOW, OnProgress, Recordings, Results, Window, windows

# Where each shape costs a compilation, rows are padded to one of these.
COMPILED_LENGTHS = (5 * SAMPLE_RATE, 10 * SAMPLE_RATE, 15 * SAMPLE_RATE, WINDOW, WHOLE)
# Audio is sorted by length in groups. One has at least a step and `GROUP_SAMPLES`, and beyond that up to
# `GROUP_STEPS`, as far as its results fit in `GROUP_BYTES`.
GROUP_SAMPLES = 600 * SAMPLE_RATE
GROUP_STEPS = 8
GROUP_BYTES = 2**30

_xla_lock = threading.Lock()  # XLA records one graph for a whole process, which threads would mix up


class Rows(NamedTuple):
    waveform: Tensor  # [U, B, N] float32
    lengths: Tensor  # [U, B] int32


@dataclass
class _Piece:
    recording: int
    window: Window
    result: np.ndarray | AudioError | None = None


@dataclass
class Runner:
    """Runs a program over this process's recordings. The hosts of a pod must each run one, to its end."""

    program: Callable[[Rows], list[Tensor]]  # gives [U, B, T, ...] outputs, and [U, B, T] marks of the real frames
    backend: Backend
    geometry: Geometry
    normalize_eps: float | None  # None leaves the audio as it is
    progress: OnProgress | None = None

    def __post_init__(self) -> None:
        self._at_once = self.backend.inference_samples()  # on one device

    def run(self, recordings: Recordings) -> Results:
        """Yield an iterator of parts for each recording, which may raise AudioError. Exhaust it before the next."""
        for _, pieces in itertools.groupby(self._computed(recordings), lambda piece: piece.recording):
            yield map(_result, pieces)

    def _computed(self, recordings: Recordings) -> Iterator[_Piece]:
        step = self._at_once * self.backend.share.width
        limit = least = max(GROUP_SAMPLES, step)
        group = []
        samples = 0
        for piece in self._pieces(recordings):
            group.append(piece)
            samples += len(piece.window.wave)
            if samples >= limit:
                yield from self._compute(group)
                size = sum(piece.result.nbytes for piece in group if isinstance(piece.result, np.ndarray))
                limit = max(least, min(GROUP_STEPS * step, GROUP_BYTES * samples // max(1, size)))
                group = []
                samples = 0
        yield from self._compute(group)
        while longest := self._longest_of_all(0):  # other hosts still have work
            self._start(self._rows([], *self._shape(longest, 0)))

    def _longest_of_all(self, longest: int) -> int:
        """Return the longest piece in this step. On a pod, all hosts run one program, and so need one shape."""
        return max(self.backend.ranks.gather(longest)) if self.backend.program_width > 1 else longest

    def _pieces(self, recordings: Recordings) -> Iterator[_Piece]:
        for index, blocks in enumerate(recordings):
            try:
                yield from (_Piece(index, window) for window in windows(blocks, self.geometry))
            except AudioError as error:
                yield _Piece(index, Window(np.zeros(0), slice(0)), error)

    def _compute(self, group: list[_Piece]) -> list[_Piece]:
        waiting = sorted((x for x in group if x.result is None), key=lambda piece: -len(piece.window.wave))
        devices = self.backend.share.width
        running: tuple[list[_Piece], list[Tensor]] | None = None
        while waiting:
            rows, length = self._shape(self._longest_of_all(max(1, len(waiting[0].window.wave))), len(waiting))
            taken = waiting[: devices * rows]
            batch = self._rows([piece.window.wave for piece in taken], rows, length)  # while the device works
            if running:
                self._finish(*running)
            running = None
            try:
                running, waiting = (taken, self._start(batch)), waiting[len(taken) :]
            except torch.OutOfMemoryError as error:  # a GPU's
                if rows == 1:
                    raise UserError(
                        f"out of memory on {self.backend.name} ({str(error).partition('. ')[0]}). Give --precision "
                        f"{self.backend.fast_precision}, end other programs on that card, or give --device cpu."
                    ) from None
                self._at_once = rows * length // 2
        if running:
            self._finish(*running)
        return group

    def _shape(self, longest: int, waiting: int) -> tuple[int, int]:
        """Return the number of rows in a micro-batch, and their length."""
        if self.backend.compiles_shapes:
            length = next(length for length in COMPILED_LENGTHS if length >= longest)
            return self._at_once // length, length
        length = max(longest, self.geometry.window)
        return min(max(1, self._at_once // length), waiting), length

    def _rows(self, waves: list[np.ndarray], rows: int, length: int) -> Rows:
        share = self.backend.share
        waveform = np.zeros((share.width * rows, length), np.float32)
        lengths = np.zeros(share.width * rows, np.int32)
        for row, wave in enumerate(waves):
            lengths[row] = len(wave)
            waveform[row, : len(wave)] = wave if self.normalize_eps is None else normalized(wave, self.normalize_eps)
        return Rows(torch.from_numpy(waveform).view(-1, rows, length), torch.from_numpy(lengths).view(-1, rows))

    def _start(self, rows: Rows) -> list[Tensor]:
        """Start the program on this process's rows."""
        with _xla_lock if self.backend.compiles_shapes else nullcontext():
            return self.program(self.backend.put(rows))

    def _finish(self, pieces: list[_Piece], results: list[Tensor]) -> None:
        """Wait for the program, and give each piece its frames."""
        with _xla_lock if self.backend.compiles_shapes else nullcontext():
            outputs, real = (self.backend.own_part(result).flatten(0, 1).numpy() for result in results)
        for index, piece in enumerate(pieces):
            piece.result = outputs[index][real[index]][piece.window.kept]
        if self.progress:
            self.progress(sum(len(np.asarray(piece.result)) for piece in pieces) * self.geometry.hop / SAMPLE_RATE)


def _result(piece: _Piece) -> np.ndarray:
    if isinstance(piece.result, AudioError):
        raise piece.result
    return np.asarray(piece.result)
