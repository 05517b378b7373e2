"""Fine-tuning's step, which has a second pair of programs for the updates that train the head alone."""

from functools import partial

from torch import Tensor

from speechpt.backend.base import Backend
from speechpt.interop.pretrained import HEAD
from speechpt.tasks.ctc import CtcCriterion
from speechpt.data.batch import CtcBatch
from speechpt.model.ctc import CtcModel, Emissions
from speechpt.train.optimizer import AdamW
from speechpt.train.step import TrainStep


class CtcStep(TrainStep):
    model: CtcModel

    def __init__(
        self, model: CtcModel, criterion: CtcCriterion, optimizer: AdamW, backend: Backend, head_only_until: int
    ) -> None:
        super().__init__(model, criterion, optimizer, backend)
        self._head_only_until = head_only_until
        if head_only_until:
            self.phases.append(self._load_phase(optimizer.only(HEAD), partial(self._forward, frozen=True), "_head"))

    def begin(self, update: int) -> None:
        self.head_only = update <= self._head_only_until
        self._phase = self.phases[self.head_only]

    def _forward(self, batch: CtcBatch, temperature: Tensor, frozen: bool = False) -> Emissions:
        return self.model.on_batch(batch, training=True, frozen=frozen)
