"""An export's scores of symbols, computed by onnxruntime in the same windows as `Engine` has."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from speechpt.inference.windows import OnProgress, Recordings, Results, windows
from speechpt.interop.exported import Exported
from speechpt.text.decoding import likeliest_of


class OnnxEngine:
    """Takes one window at a time, on every core. Threads may share it."""

    def __init__(self, model: Exported) -> None:
        self._model = model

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
        def parts(blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
            for window in windows(blocks, self._model.geometry):
                frames = finish(self._model.logits(window.wave)[window.kept])
                if progress:
                    progress(len(frames) * self._model.geometry.frame_seconds)
                yield frames

        return map(parts, recordings)


def _log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max(1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(1, keepdims=True))
