"""Keep long silences, and with a detector all that is not speech, away from a recogniser."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from speechpt.audio.clips import AudioError
from speechpt.config.geometry import SAMPLE_RATE
from speechpt.inference.windows import LONG_SILENCE, OnProgress, Recordings, Results, runs, windows
from speechpt.prepare.vad import FRAME, SpeechDetector
from speechpt.text.decoding import likeliest_of
from speechpt.text.vocabulary import Vocabulary

if TYPE_CHECKING:
    from speechpt.inference.opening import AnyEngine, AnyModel

_IMPOSSIBLE = -30.0  # the log-probability of a letter in silence
# In the detector's frames of 32 ms:
_JUDGED = 2000  # at once
_OVERLAP = 100  # on each side of those, which is more than a long silence with its margin
_AROUND_SPEECH = 10


class SilenceSkipper:
    """Gives an engine's scores of symbols, with blanks in each long near-digital silence, which is not computed.

    `known` yields, for each recording, how many frames at its start an earlier call has given. They are left out.
    """

    def __init__(self, engine: "AnyEngine", model: "AnyModel") -> None:
        self._engine, self._vocabulary, self._geometry = engine, model.require_vocabulary(), model.geometry

    def log_probs(
        self, recordings: Recordings, progress: OnProgress | None = None, known: Iterator[int] | None = None
    ) -> Results:
        return self._around_silences(self._engine.log_probs, self._silent_frames(), recordings, progress, known)

    def likeliest(
        self,
        symbols: int,
        recordings: Recordings,
        progress: OnProgress | None = None,
        known: Iterator[int] | None = None,
    ) -> Results:
        silent = likeliest_of(self._silent_frames(), symbols)
        return self._around_silences(partial(self._engine.likeliest, symbols), silent, recordings, progress, known)

    def _silent_frames(self) -> np.ndarray:
        """Return [2, symbols]: the log-probabilities of a frame that is surely blank, and of one that ends a word."""
        vocabulary = self._vocabulary
        scores = np.full((2, len(vocabulary)), _IMPOSSIBLE, np.float32)
        scores[[0, 1], [vocabulary.blank, min(vocabulary.word_ends, default=vocabulary.blank)]] = 0
        return scores

    def _around_silences(
        self,
        network: Callable[[Recordings, OnProgress | None], Results],
        silent: np.ndarray,
        recordings: Recordings,
        progress: OnProgress | None,
        known: Iterator[int] | None,
    ) -> Results:
        """Give each window that needs it to the network, as a recording of its own."""
        geometry = self._geometry
        # For each window that has been read: its recording, and its kept frames, their number if silent, or an error.
        steps: deque[tuple[int, slice | int | AudioError]] = deque()

        def waves() -> Iterator[list[np.ndarray]]:
            for index, blocks in enumerate(recordings):
                to_skip = next(known) if known else 0
                try:
                    for window in windows(blocks, geometry, short_too=True):
                        frames = geometry.frames(len(window.wave))
                        kept = range(frames)[window.kept]
                        wanted, to_skip = kept[to_skip:], max(0, to_skip - len(kept))
                        is_computed = bool(wanted) and not window.is_empty
                        if progress:  # the network counts all the frames that it computes
                            progress((len(kept) - is_computed * frames) * geometry.frame_seconds)
                        steps.append((index, slice(wanted.start, wanted.stop) if is_computed else len(wanted)))
                        if is_computed:
                            yield [window.wave]
                except AudioError as error:
                    steps.append((index, error))

        def pieces() -> Iterator[tuple[int, np.ndarray | int | AudioError]]:
            for parts in network(waves(), progress):
                index, step = steps.popleft()
                while not isinstance(step, slice):
                    yield index, step
                    index, step = steps.popleft()
                yield index, np.concatenate(list(parts))[step]
            yield from ((index, step) for index, step in steps if not isinstance(step, slice))

        for _, own in itertools.groupby(pieces(), lambda piece: piece[0]):
            yield _with_silences((piece for _, piece in own), silent, self._vocabulary)


def _with_silences(
    pieces: Iterable[np.ndarray | int | AudioError], silent: np.ndarray, vocabulary: Vocabulary
) -> Iterator[np.ndarray]:
    """Yield one recording's frames. A number stands for so many silent ones, of which the first ends any word."""
    in_word = False
    for piece in pieces:
        if isinstance(piece, AudioError):
            raise piece
        if isinstance(piece, int):
            piece = silent[((np.arange(piece) == 0) & in_word).astype(int)]
        best = piece.argmax(-1) if piece.ndim == 2 else piece[:, 0, 0]
        if len(last := best[best != vocabulary.blank][-1:]):
            in_word = int(last[0]) not in vocabulary.word_ends
        yield piece


def only_speech(blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """Yield a recording with digital silence in place of each long stretch in which the detector finds no speech."""
    wave = np.zeros(0, np.float32)
    done = 0  # samples at its start that have been yielded
    for block in blocks:
        wave = np.concatenate([wave, block])
        while len(wave) >= (end := done + _JUDGED * FRAME) + _OVERLAP * FRAME:
            yield _muted(wave[: end + _OVERLAP * FRAME])[done:end]
            done = _OVERLAP * FRAME
            wave = wave[end - done :]
    yield _muted(wave)[done:]


def _muted(wave: np.ndarray) -> np.ndarray:
    detector = SpeechDetector(SAMPLE_RATE)
    detector.feed(wave)
    is_speech = detector.finish()
    muted = wave.copy()
    for start, end in runs(~is_speech).tolist():
        first = (start and start + _AROUND_SPEECH) * FRAME
        stop = len(wave) if end == len(is_speech) else (end - _AROUND_SPEECH) * FRAME
        if stop - first >= min(LONG_SILENCE, len(wave)):
            muted[first:stop] = 0
    return muted
