"""An export's scores of symbols, computed by onnxruntime in the same windows as `Engine` has."""

import itertools
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from speechpt.audio.clips import AudioError
from speechpt.inference.windows import OnProgress, Recordings, Results, Window, windows
from speechpt.interop.exported import Exported
from speechpt.text.decoding import likeliest_of

MOST_AT_ONCE = 4  # windows. One alone leaves cores idle in its small operations, and each takes its own memory.


class OnnxEngine:
    """Threads may share it."""

    def __init__(self, model: Exported) -> None:
        self._model = model
        self._at_once = min(model.threads, MOST_AT_ONCE)

    def logits(self, recordings: Recordings) -> Results:
        """Compute [frames, symbols], before the softmax."""
        return self._run(recordings, None, lambda logits: logits)

    def log_probs(self, recordings: Recordings, progress: OnProgress | None = None) -> Results:
        """Compute [frames, symbols]."""
        return self._run(recordings, progress, _log_softmax)

    def likeliest(self, symbols: int, recordings: Recordings, progress: OnProgress | None = None) -> Results:
        """Compute [frames, 2, symbols]: the ids of each frame's likeliest symbols, and their log-probabilities."""
        return self._run(recordings, progress, lambda logits: likeliest_of(_log_softmax(logits), symbols))

    def _run(
        self, recordings: Recordings, progress: OnProgress | None, finish: Callable[[np.ndarray], np.ndarray]
    ) -> Results:
        def frames_of(window: Window | AudioError) -> np.ndarray:
            if isinstance(window, AudioError):
                raise window
            return finish(self._model.logits(window.wave)[window.kept])

        def started() -> Iterator[tuple[int, Future[np.ndarray]]]:
            waiting: deque[tuple[int, Future[np.ndarray]]] = deque()
            threads = ThreadPoolExecutor(self._at_once)
            try:
                for index, window in self._windows(recordings):
                    waiting.append((index, threads.submit(frames_of, window)))
                    if len(waiting) > 2 * self._at_once:
                        yield waiting.popleft()
                yield from waiting
            finally:
                threads.shutdown(wait=False)

        def result(piece: tuple[int, Future[np.ndarray]]) -> np.ndarray:
            frames = piece[1].result()
            if progress:
                progress(len(frames) * self._model.geometry.frame_seconds)
            return frames

        for _, pieces in itertools.groupby(started(), lambda piece: piece[0]):
            yield map(result, pieces)

    def _windows(self, recordings: Recordings) -> Iterator[tuple[int, Window | AudioError]]:
        for index, blocks in enumerate(recordings):
            try:
                yield from ((index, window) for window in windows(blocks, self._model.geometry))
            except AudioError as error:
                yield index, error


def _log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max(1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(1, keepdims=True))
