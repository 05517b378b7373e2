"""Count a run's arithmetic on one device, padding included. A speed turns it into hours."""

import math
from dataclasses import dataclass

from speechpt.data.corpus import Corpus
from speechpt.data.sampler import Share
from speechpt.model.flops import encoder_flops
from speechpt.train.cadence import validations_in
from speechpt.train.task import Phase, Task
from speechpt.train.warm_up import phases_in


@dataclass(frozen=True)
class Work:
    task: Task
    corpora: dict[str, Corpus]  # `train`, and `valid` if the run validates
    share: Share

    def update(self, phase: Phase | None = None) -> float:
        """Return the FLOPs of a mean update, by default in the last phase."""
        corpus, phase = self.corpora["train"], phase or self.task.phases()[-1]
        buckets = zip(corpus.buckets, corpus.bucket_shares, strict=True)
        micro_batch = sum(share * b.rows * self.task.flops(b.length, None, phase) for b, share in buckets)
        if not micro_batch:  # the objective does not count its arithmetic, so take the encoder's
            micro_batch = encoder_flops(self.task.config.model, corpus.buckets[-1].length) * corpus.buckets[-1].rows
        return self.share.steps(self.task.config.optimization.micro_batches) * micro_batch

    def validation(self) -> float:
        """Return the FLOPs of the encoder's forward pass over the valid split."""
        buckets = self.corpora["valid"].buckets if "valid" in self.corpora else []
        return sum(
            self.share.steps(math.ceil(len(b.clips) / b.rows))
            * b.rows
            * encoder_flops(self.task.config.model, b.length, frozen=True)
            for b in buckets
        )

    def unpadded_validation(self) -> float:
        """Return about the same for a single device that pads nothing."""
        if not (valid := self.corpora.get("valid")):
            return 0
        longest = self.task.config.task.max_sample_size
        samples = [valid.manifest.lengths[bucket.clips].clip(max=longest).sum() for bucket in valid.buckets]
        return valid.size * encoder_flops(self.task.config.model, int(sum(samples)) // valid.size, frozen=True)

    def training(self, updates: range) -> float:
        return sum(len(part) * self.update(phase) for phase, part in phases_in(updates, self.task))

    def validations_after(self, update: int) -> int:
        """Return how many validations are to come, with that of the averaged checkpoint."""
        config = self.task.config
        due = validations_in(config, range(update + 1, config.optimization.max_update + 1))
        return due + (due > 0 and config.checkpoint.average_best > 1)

    def after(self, update: int) -> float:
        """Return the FLOPs of all the updates and validations after this one."""
        updates = range(update + 1, self.task.config.optimization.max_update + 1)
        return self.training(updates) + self.validations_after(update) * self.validation()

    def hours_left(self, timed: range, seconds: float) -> float:
        """Return the hours to the run's end, given the `seconds` that the latest updates took."""
        return self.after(timed.stop - 1) / self.training(timed) * seconds / 3600


def duration(hours: float) -> str:
    """Format a time to come, as in `12.5 hours` or `0.20 hours (12 minutes)`."""
    return f"{hours:,.1f} hours" if hours >= 2 else f"{hours:.2f} hours ({60 * hours:.0f} minutes)"
