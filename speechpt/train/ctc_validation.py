"""Fine-tuning's validation: the device finds each frame's likeliest symbol, and the host counts the errors."""

from collections import Counter

import numpy as np
import torch
import torch.nn.functional as F

from speechpt.backend.base import Backend
from speechpt.data.batch import CtcBatch
from speechpt.text.error_rates import count_errors, error_rates
from speechpt.data.loader import Loader
from speechpt.text.vocabulary import Vocabulary
from speechpt.model.ctc import CtcModel
from speechpt.train.metrics import Values
from speechpt.train.step import Criterion
from speechpt.train.validation import Validator

EXAMPLES, EXAMPLE_CHARACTERS = 3, 100


class CtcValidator(Validator):
    model: CtcModel

    def __init__(
        self, model: CtcModel, criterion: Criterion, loader: Loader, backend: Backend, vocabulary: Vocabulary
    ) -> None:
        corpus = loader.corpus
        assert corpus.transcripts
        self._vocabulary, self._references = vocabulary, corpus.transcripts.texts
        clips = np.sort(np.concatenate([bucket.clips for bucket in corpus.buckets]))
        self._shown = set(clips[np.linspace(0, len(clips) - 1, EXAMPLES).astype(int)].tolist())
        self._errors: Counter[str] = Counter()
        self._heard: dict[int, str] = {}  # of the clips that are shown

        # One buffer serves every shape. Under SPMD it has the whole job's micro-batches, and otherwise this rank's.
        side_by_side = len(backend.per_device_zeros((1,)))
        frames = max(batch.time_mask[0].numel() for batch in loader.dummy_batches())
        self._paths = {"paths": backend.zeros((side_by_side, frames))}
        self._first = backend.share.first % side_by_side
        super().__init__(model, criterion, loader, backend, self._paths)

    @torch.no_grad()
    def _score(self, batch: CtcBatch) -> None:
        emissions = self.model.on_batch(batch, training=False)
        self._sums.add(self.criterion(emissions, batch))
        best = emissions.logits.argmax(-1).float().masked_fill(~emissions.real, self._vocabulary.blank)
        best, paths = best.reshape(len(batch.lengths), -1), self._paths["paths"]
        paths.copy_(F.pad(best, (0, paths.shape[1] - best.shape[1])))

    def _take(self, batch: CtcBatch) -> None:
        super()._take(batch)
        width, rows, frames = batch.time_mask.shape
        paths = self._paths["paths"].cpu()[self._first : self._first + width, : rows * frames].reshape(-1, frames)
        for clip, path in zip((batch.clips.flatten() - 1).tolist(), paths.int().tolist(), strict=True):
            if clip >= 0:
                text = self._vocabulary.decode(path)
                self._errors.update(count_errors(self._references[clip], text))
                if clip in self._shown:
                    self._heard[clip] = text

    def _report(self) -> Values:
        errors, heard = zip(*self.backend.ranks.gather((self._errors, self._heard)), strict=True)
        self._errors, self._heard = Counter(), {}
        self.examples = [
            f"{label} {text if len(text) <= EXAMPLE_CHARACTERS else text[:EXAMPLE_CHARACTERS] + '...'}"
            for clip, hypothesis in sorted(pair for part in heard for pair in part.items())
            for label, text in (("reference: ", self._references[clip]), ("hypothesis:", hypothesis or "(blank)"))
        ]
        return super()._report() | error_rates(sum(errors, Counter()))
