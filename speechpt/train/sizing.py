"""Choose a new run's length, batch, rates and validations, from its corpus and within its limits.

A self-sizing recipe starts from `recipe_for`, and any other from its own numbers. Both are then fitted in the same way.
"""

import bisect
import math
from collections.abc import Callable
from typing import Any

from speechpt.config.geometry import SAMPLE_RATE
from speechpt.config.load import Request
from speechpt.config.recipe import Recipe, masks_for, rate_for, recipe_for
from speechpt.config.resizing import (
    BATCH,
    FIRST_VALIDATION,
    HEAD_ONLY,
    INTERVAL,
    UPDATES,
    WARMUP,
    is_limited,
    sized_keys,
    whole_schedule,
)
from speechpt.config.schema import OptimizationConfig, assign, flatten
from speechpt.data.corpus import Corpus, with_one_bucket
from speechpt.data.sampler import BatchSampler, Share
from speechpt.errors import UserError
from speechpt.train.budget import Pace
from speechpt.train.cadence import validates_at
from speechpt.train.task import Task
from speechpt.train.work import Work, duration
from speechpt.util.console import count, say

SMALLEST_BATCH = 5.0  # seconds of audio
SMALLEST_PART = 10.0  # seconds that are worth a micro-batch of their own
ENOUGH_UPDATES = 10_000  # the batch shrinks to leave a run this many, or half of its recipe's if that is fewer
USUAL_DEVICES = 8  # a batch is cut so that up to this many devices share it evenly
VALIDATIONS = 20
VALIDATION_SHARE = 0.1  # of the training's arithmetic, at most
FEW_VALIDATIONS = 6  # with fewer, a baseline or an average is not worth one of them
AVERAGED = 3
WARMUP_SHARE = 0.1
LOG_LINES = 50  # at least
TRIALS = 3  # at most, each with the batch that the one before it suggests
MOST_UPDATES = 10**9
TOLERANCE = 1.2  # by which a run of the user's own length may exceed a limit


def size_run(
    request: Request,
    task: Task,
    corpora: dict[str, Corpus],
    share: Share,
    trial: Callable[[Corpus], Pace] | None = None,
) -> dict[str, Corpus]:
    """Write the chosen numbers into the task's config, say why, and return the corpora in the chosen batches.

    Without a `trial` to time the devices, `optimization.budget_hours` is not applied.
    """
    config = task.config
    if task.start.checkpoint or not (config.optimization.auto_size or is_limited(config)):
        return corpora
    if not (trial and config.optimization.budget_hours):  # then no number depends on the devices
        trial, share = None, Share()
    sizing = _Sizing(request, task, corpora, share, trial)
    sizing.fit()
    sizing.explain()
    return sizing.work.corpora


class _Sizing:
    def __init__(
        self,
        request: Request,
        task: Task,
        corpora: dict[str, Corpus],
        share: Share,
        trial: Callable[[Corpus], Pace] | None,
    ) -> None:
        self.task, self.config, self.trial = task, task.config, trial
        self.work = Work(task, corpora, share)
        self.free = sized_keys(self.config, request.kept(self.config))
        self.given = flatten(self.config)
        self.one_valid_shape = "valid" in corpora and len(corpora["valid"].buckets) == 1
        self.must_fit = UPDATES not in self.free and is_limited(self.config)  # only the batch can give way
        self.pace: Pace | None = None
        settings = self.config.optimization
        if settings.auto_size:
            self.recipe = recipe_for(self.config, self.train.hours, task.knows_labels)
        else:
            largest = self.config.dataset.max_tokens / SAMPLE_RATE
            updates = request.recipe_updates(self.config) or OptimizationConfig.max_update
            self.recipe = Recipe(updates, self.batch_seconds, largest, settings.lr)

    @property
    def train(self) -> Corpus:
        return self.work.corpora["train"]

    @property
    def batch_seconds(self) -> float:
        return self.config.optimization.micro_batches * self.train.seconds_per_micro_batch

    @property
    def passes_per_update(self) -> float:
        return BatchSampler.of(self.train, self.config).clips_seen(10**6) / 10**6 / self.train.size

    def fit(self) -> None:
        settings, recipe = self.config.optimization, self.recipe
        largest = recipe.batch_seconds
        if settings.max_epoch:
            largest = self._batch_for(settings.max_epoch * self.train.trained_seconds)
        if self.trial:
            self._time_batches(self.trial, largest)
        else:
            self._set_batch(largest)

        updates = self._updates_allowed()
        if UPDATES not in self.free:
            self._check_fits(updates)
            updates = self.given[UPDATES]
        elif updates == MOST_UPDATES:  # a batch that came out larger makes fewer updates, but at least half
            updates = round(recipe.updates * min(1, max(0.5, recipe.batch_seconds / self.batch_seconds)))
        self._set_schedule(updates)

    def explain(self) -> None:
        settings, values = self.config.optimization, flatten(self.config)
        reasons = [f"{self.train.hours:,.2f} hours of speech", self.recipe.model]
        reasons += [f"{settings.max_epoch:g} passes"] * bool(settings.max_epoch)
        reasons += [f"{duration(settings.budget_hours)} on these devices"] * bool(self.pace)
        why = ""
        if is_limited(self.config) and self.batch_seconds < 0.7 * self.recipe.batch_seconds:
            why = f" The full recipe has {self.recipe.updates:,} of {self.recipe.batch_seconds:,.0f} s."
        say(
            f"Sized for {'; '.join(filter(None, reasons))}: {count(settings.max_update, 'update')} of "
            f"{self.batch_seconds:,.0f} s, at a peak rate of {settings.lr:g}.{why}"
        )
        changed = [key for key in self.free if values[key] != self.given[key]]
        say("Chosen: " + " ".join(f"{key}={values[key]}".replace(" ", "") for key in changed))

    def _set(self, values: dict[str, Any]) -> None:
        assign(self.config, {key: value for key, value in values.items() if key in self.free})

    # The batch

    def _batch_for(self, audio_seconds: float) -> float:
        """Return the batch that leaves enough updates for a run on this much audio."""
        enough = min(self.recipe.updates / 2, ENOUGH_UPDATES) if UPDATES in self.free else self.given[UPDATES]
        return min(self.recipe.batch_seconds, max(SMALLEST_BATCH, audio_seconds / enough))

    def _time_batches(self, trial: Callable[[Corpus], Pace], largest: float) -> None:
        """Set the batch for the budget. Trials begin small, since a slow device takes minutes for a large one."""
        seconds = min(largest, SMALLEST_BATCH * self.work.share.devices)
        for _ in range(TRIALS):
            self._set_batch(seconds)
            self._set_schedule(1)  # in place of the schema's defaults, which are not this run's
            self.pace = trial(self.train)
            wanted = min(largest, self._batch_for(self._updates_in_budget(self.pace) * self.batch_seconds))
            if wanted < 1.5 * seconds:
                break
            seconds = wanted

    def _set_batch(self, seconds: float) -> None:
        """Divide a batch into micro-batches, and set the rate for it."""
        config, recipe = self.config, self.recipe
        if not config.optimization.auto_size and seconds >= recipe.batch_seconds:
            self._set({key: self.given[key] for key in BATCH})
            self._rebatch()
        else:
            devices = self.work.share.devices
            if not self.trial:
                devices = min(USUAL_DEVICES, 2 ** int(math.log2(max(1, seconds / SMALLEST_PART))))
            micro_batches = devices * math.ceil(seconds / devices / recipe.micro_batch_seconds)
            self._set({"optimization.micro_batches": micro_batches})
            self._set_rows(seconds / config.optimization.micro_batches)
            # The rows may be the user's, or the clips long.
            if self.must_fit or not 2 / 3 < self.batch_seconds / seconds < 3 / 2:
                least, rounded = devices if self.trial else 1, math.floor if self.must_fit else round
                micro_batches = least * max(1, rounded(seconds / least / self.train.seconds_per_micro_batch))
                self._set({"optimization.micro_batches": micro_batches})
        self._set_rates()

    def _set_rates(self) -> None:
        """Set the rate for the batch. If the user has set a lower one, the head's falls with it."""
        fitting = rate_for(self.config, self.recipe, self.batch_seconds)
        self._set({"optimization.lr": fitting})
        if head_lr := self.recipe.head_lr:
            lr = self.config.optimization.lr
            self._set({"optimization.head_lr": max(lr, float(f"{head_lr * min(1, lr / fitting):.2g}"))})

    def _set_rows(self, seconds: float) -> None:
        """Give a micro-batch about this much audio, and room for the longest clip."""
        clip, longest = self.train.trained_seconds / self.train.size, self.train.buckets[-1].length
        if "dataset.batch_size" not in self.free and self.given["dataset.batch_size"]:
            seconds = math.inf
        if "dataset.max_tokens" in self.free:
            tokens = round(
                SAMPLE_RATE * min(seconds if self.must_fit else seconds + clip / 2, self.recipe.micro_batch_seconds)
            )
            rows = max(1, round(tokens / SAMPLE_RATE / clip - 0.5)) if tokens < longest else None
            limits = filter(None, (rows, self.given["dataset.batch_size"]))
            self._set({"dataset.max_tokens": max(tokens, longest), "dataset.batch_size": min(limits, default=None)})
        self._rebatch()

    def _rebatch(self) -> None:
        corpora = {"train": self.train.rebatched(self.config)}
        if valid := self.work.corpora.get("valid"):
            corpora["valid"] = valid.rebatched(with_one_bucket(self.config) if self.one_valid_shape else self.config)
        self.work = Work(self.task, corpora, self.work.share)

    # The length and the schedule

    def _updates_allowed(self) -> int:
        epochs = self.config.optimization.max_epoch
        by_passes = max(1, round(min(epochs / self.passes_per_update, MOST_UPDATES))) if epochs else MOST_UPDATES
        return min(by_passes, self._updates_in_budget(self.pace) if self.pace else MOST_UPDATES)

    def _updates_in_budget(self, pace: Pace) -> int:
        """Return the length of the longest run that ends in time, with its validations and saves."""

        def seconds(updates: int) -> float:
            self._set_schedule(updates)
            baseline = bool(self.task.start.origin) and validates_at(self.config, 0)
            flops = self.work.after(0) + baseline * self.work.validation()
            pauses = max(1, self.work.validations_after(0) + baseline)
            return flops / pace.flops_per_second + pauses * pace.pause_seconds

        updates = bisect.bisect_right(range(1, MOST_UPDATES), pace.seconds_left, key=seconds)
        if not updates:
            budget = self.config.optimization.budget_hours
            needed = budget + (seconds(1) - pace.seconds_left) / 3600
            raise UserError(
                f"optimization.budget_hours={budget:g} leaves no time to train: starting, one update and its "
                f"validation take {duration(needed)} here. Raise it well above that, or use a smaller valid split."
            )
        return updates

    def _check_fits(self, allowed: int) -> None:
        if self.given[UPDATES] > TOLERANCE * allowed:
            raise UserError(
                f"{UPDATES}={self.given[UPDATES]} does not fit optimization.max_epoch or optimization.budget_hours, "
                f"which allow {count(allowed, 'update')} of {self.batch_seconds:,.0f} s. Remove {UPDATES}, or that "
                "limit."
            )

    def _set_schedule(self, updates: int) -> None:
        config, recipe = self.config, self.recipe
        config.optimization.max_update = updates
        validation = self.work.unpadded_validation()
        if self.pace:
            validation = self.work.validation() + self.pace.pause_seconds * self.pace.flops_per_second
        affordable = max(1, int(VALIDATION_SHARE * updates * self.work.update() / max(1, validation)))
        interval = math.ceil(updates / min(VALIDATIONS, affordable))
        several = math.ceil(updates / interval) >= FEW_VALIDATIONS
        if config.optimization.auto_size:
            self._set({HEAD_ONLY: round(recipe.head_only * updates)})
            # The warm-up goes on after the head-only phase, so that the encoder does not start at the full rate.
            head_only = min(getattr(config.model, "freeze_finetune_updates", 0), updates // 2)
            time_masks, channel_masks = masks_for(recipe, updates * self.batch_seconds / self.train.trained_seconds)
            values = {
                WARMUP: head_only + round(WARMUP_SHARE * updates),
                INTERVAL: interval,
                FIRST_VALIDATION: 0,
                "checkpoint.average_best": AVERAGED if several else 0,
                "model.mask_prob": time_masks,
                "model.mask_channel_prob": channel_masks,
                "model.mask_channel_length": max(1, min(64, config.model.encoder_embed_dim // 12)),
            }
        else:
            values = whole_schedule(self.given, recipe.updates, updates)
            values[INTERVAL] = values[INTERVAL] and max(values[INTERVAL], math.ceil(updates / affordable))
        if self.pace and not several:
            values[FIRST_VALIDATION] = max(1, values[FIRST_VALIDATION])
        self._set(
            values | {"common.log_interval": max(1, min(self.given["common.log_interval"], updates // LOG_LINES))}
        )
