"""wav2vec 2.0: tell each masked frame's quantized features from those of the clip's other frames.

Shapes, beside those in `data/batch.py`:

    M  slots for masked frames    K  candidates: M, or T with negatives_from_everywhere
    G  codebook groups            V  entries in a group
"""

import math
from typing import Any, ClassVar, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn

from speechpt.config.objectives import Wav2Vec2Config
from speechpt.config.schema import Config
from speechpt.data.batch import Batch
from speechpt.data.corpus import Bucket, Corpus
from speechpt.data.dataset import PretrainingTargets, Row, Targets
from speechpt.data.masks import SpanMask, slot_count
from speechpt.interop.pretrained import MASK_EMBEDDING, QUANTIZER
from speechpt.losses.contrastive import contrastive_loss, cosines, perplexity
from speechpt.model.encoder import Encoder, Masks
from speechpt.model.flops import encoder_flops
from speechpt.model.layers import Linear, one_hot, positions
from speechpt.model.noise import Noise, Site, dropout
from speechpt.model.quantizer import Quantizer
from speechpt.tasks.effective_rank import rank_report, rank_shapes, rank_statistics
from speechpt.train.pictures import new_axes, render
from speechpt.train.schedules import warmup_updates
from speechpt.train.task import RANDOM_WEIGHTS, Phase, Start, Task, Tensors, Values
from speechpt.util.console import say

LOSSES = ("loss", "loss_0", "loss_1", "loss_2")  # total, contrastive, diversity, feature penalty
RATES = ("accuracy", "prob_perplexity", "code_perplexity")
PLATEAU_UPDATES = 100
# Vaessen and van Leeuwen (arXiv 2402.13723) found this rate best for this many seconds of audio in an update, and
# below that a rate that falls with the batch's square root. That is for Base; toy models take higher rates.
RECIPE_LR = 5e-4
RECIPE_SECONDS = 6000
TOY_PARAMETERS = 10**7


class Slots(NamedTuple):
    """`Batch.targets`. A row uses its first `Batch.tokens` slots; the others have weight 0."""

    frames: Any  # [U, B, M] int32, the masked frames in time order
    negatives: Any  # [U, B, M, K] integer, how often each candidate was drawn as a negative for each slot


class SlotTargets(PretrainingTargets):
    config: Wav2Vec2Config

    def most_masked(self, frames: int) -> int:
        return slot_count(SpanMask.over_time(self.config), frames)

    def empty(self, bucket: Bucket, width: int) -> Slots:
        frames = self.config.geometry.frames(bucket.length)
        slots = self.most_masked(frames)
        candidates = frames if self.config.negatives_from_everywhere else slots
        count_type = np.uint8 if self.config.num_negatives < 256 else np.int32
        return Slots(
            frames=np.zeros((width, bucket.rows, slots), np.int32),
            negatives=np.zeros((width, bucket.rows, slots, candidates), count_type),
        )

    def fill(self, out: Batch, row: Row) -> None:
        size = len(row.masked)
        if size < 2:  # a lone masked frame has no other to be told apart from
            return
        if self.config.negatives_from_everywhere:
            targets, candidates = row.masked, row.frames
        else:
            targets, candidates = np.arange(size), size
        out.time_mask[row.place, row.masked] = True
        out.tokens[row.place] = size
        out.targets.frames[row.place, :size] = row.masked
        out.targets.negatives[row.place, :size, :candidates] = draw_negative_counts(
            targets, candidates, self.config.num_negatives, row.rng
        )


def draw_negative_counts(targets: np.ndarray, candidates: int, negatives: int, rng: np.random.Generator) -> np.ndarray:
    """Return [target, candidate] counts of `negatives` uniform draws with replacement. No target draws itself."""
    drawn = rng.integers(candidates - 1, size=(len(targets), negatives), dtype=np.int32)
    drawn += drawn >= targets[:, None]
    return count_negatives(drawn, candidates)


def count_negatives(drawn: np.ndarray, candidates: int) -> np.ndarray:
    """Turn [target, draw] indices into [target, candidate] counts."""
    cells = drawn + candidates * np.arange(len(drawn))[:, None]
    return np.bincount(cells.ravel(), minlength=len(drawn) * candidates).reshape(len(drawn), candidates)


class Predictions(NamedTuple):
    """Floats are fp32, except `encoder_output`."""

    context: Tensor  # [R, M, final_dim]
    candidates: Tensor  # [R, K, final_dim]
    real_candidates: Tensor  # [R, K] bool
    is_target: Tensor  # [R, M, K] bool, true once for each slot
    codes: Tensor  # [R, K, G] int32
    code_logits: Tensor  # [R, K, G, V]
    feature_power: Tensor  # [R, T] the mean square over channels
    real_frames: Tensor  # [R, T] bool
    encoder_output: Tensor  # [R, T, D]


class Wav2Vec2Model(nn.Module):
    def __init__(self, config: Wav2Vec2Config) -> None:
        super().__init__()
        self.config = config
        self.encoder = Encoder(config)
        self.quantizer = Quantizer(config)
        self.project_codes = Linear(config.code_dim, config.target_dim)
        self.project_context = Linear(config.encoder_embed_dim, config.target_dim)

    def forward(self, batch: Batch, temperature: Tensor | None = None, noise: Noise | None = None) -> Predictions:
        """The quantizer's `temperature` and the `noise` are for training."""
        encoded = self.encoder(batch.waveform.flatten(0, 1), batch.lengths.flatten(), Masks.of(batch), noise)

        # Only masked frames go on, and in fp32: they are few, and the quantizer's logits are too large for bf16.
        slots = batch.targets.frames.flatten(0, 1)
        in_slot = one_hot(slots, encoded.real.shape[1])  # [R, M, T]
        select = in_slot.to(encoded.context.dtype)
        if self.config.negatives_from_everywhere:
            features = encoded.normed_features
            real_candidates = encoded.real
            is_target = in_slot
        else:
            order = positions(slots.shape[1], slots)
            features = select @ encoded.normed_features
            real_candidates = order < batch.tokens.reshape(-1, 1)
            is_target = one_hot(order, len(order)).expand(len(slots), -1, -1)
        features = dropout(features.float(), self.config.dropout_features, noise, Site.FEATURES)
        quantized = self.quantizer(features, temperature, noise)
        unnormed = encoded.features.float()
        return Predictions(
            context=self.project_context((select @ encoded.context).float()),
            candidates=self.project_codes(quantized.vectors),
            real_candidates=real_candidates,
            is_target=is_target,
            codes=quantized.codes,
            code_logits=quantized.logits,
            feature_power=(unnormed * unnormed).mean(-1),
            real_frames=encoded.real,
            encoder_output=encoded.context,
        )


class Wav2Vec2Task(Task):
    shown: ClassVar = {
        "accuracy": ".3f",
        "code_perplexity": ".1f",
        "effective_rank": ".1f",
        "loss_0": ".3f",
        "prob_perplexity": ".1f",
    }
    scoring_keys = (
        "task.max_sample_size",
        "task.min_sample_size",
        "criterion.",
        "model.mask_",
        "model.no_mask_",
        "model.require_same_masks",
        "model.num_negatives",
        "model.negatives_from_everywhere",
        "model.logit_temp",
    )

    def __init__(self, config: Config, start: Start = RANDOM_WEIGHTS) -> None:
        super().__init__(config, start)
        if start.origin:
            start.origin.require(QUANTIZER, MASK_EMBEDDING)
        self.settings = cast(Wav2Vec2Config, config.model)
        self.statistics = dict.fromkeys((*LOSSES, *RATES, "sample_size"), ())
        self.statistics["code_counts"] = (self.settings.latent_groups, self.settings.latent_vars)
        self.validation_statistics = rank_shapes(self.settings.encoder_embed_dim)
        self._last_better_than_chance = start.checkpoint.progress.update if start.checkpoint else 0

    def targets(self, corpus: Corpus | None, training: bool) -> Targets:
        return SlotTargets(self.settings)

    def build_model(self) -> nn.Module:
        return Wav2Vec2Model(self.settings)

    def announce(self, parameters: int, seconds: float) -> None:
        if self.began_from_model or parameters <= TOY_PARAMETERS or seconds >= RECIPE_SECONDS / 4:
            return
        lr = self.config.optimization.lr
        fitting = RECIPE_LR * math.sqrt(seconds / RECIPE_SECONDS)
        too_high = lr > 1.5 * fitting
        risk = f"At {lr:g} the codebook may collapse" if too_high else "It needs more updates to learn as much"
        say(
            f"Warning: this batch is far below the recipe's {RECIPE_SECONDS:,} s. {risk}. A fitting rate is "
            f"optimization.lr={fitting:.1e}; or raise optimization.micro_batches."
        )

    def schedule(self, done: int) -> Values:
        """Return the Gumbel temperature."""
        first, floor, decay = self.settings.latent_temp
        return {"temp": max(first * decay**done, floor)}

    def loss(self, model: nn.Module, batch: Batch, scalars: Tensors, noise: Noise | None) -> Tensors:
        predictions = model(batch, scalars.get("temp"), noise)
        statistics = self.statistics_of(predictions, batch)
        if noise is None:
            statistics |= rank_statistics(predictions.encoder_output, predictions.real_frames)
        return statistics

    def statistics_of(self, predictions: Predictions, batch: Batch) -> Tensors:
        """Return sums over masked frames. The diversity loss and the feature penalty are each micro-batch's own."""

        def per_micro_batch(x: Tensor) -> Tensor:
            """Sum [R, position, ...] to [U, ...]."""
            return x.reshape(*batch.lengths.shape, *x.shape[1:]).sum((1, 2))

        slots: Slots = batch.targets
        in_use = (positions(slots.frames.shape[-1], slots.frames) < batch.tokens.reshape(-1, 1)).float()  # [R, M]
        sample_size = batch.tokens.float().sum(1)  # [U]
        losses, correct = contrastive_loss(
            cosines(predictions.context, predictions.candidates) / self.settings.logit_temp,
            predictions.is_target,
            slots.negatives.flatten(0, 1).float(),
            predictions.codes,
            self.config.criterion.infonce,
        )

        logits = predictions.code_logits
        real = predictions.real_candidates.float()[..., None, None]
        candidates = per_micro_batch(real).clamp(min=1)
        code_counts = per_micro_batch(one_hot(logits.argmax(-1).int(), logits.shape[-1]).float() * real)  # [U, G, V]
        prob_perplexity = perplexity(per_micro_batch(torch.softmax(logits, -1) * real) / candidates)
        diversity = 1 - prob_perplexity / math.prod(logits.shape[-2:])

        frames = predictions.real_frames.float()
        penalty = per_micro_batch(predictions.feature_power * frames) / per_micro_batch(frames).clamp(min=1)

        diversity_weight, penalty_weight = self.config.criterion.loss_weights
        terms = {
            "loss_0": (losses * in_use).sum(),
            "loss_1": diversity_weight * (diversity * sample_size).sum(),
            "loss_2": penalty_weight * (penalty * sample_size).sum(),
        }
        return terms | {
            "loss": terms["loss_0"] + terms["loss_1"] + terms["loss_2"],
            "accuracy": (correct.float() * in_use).sum(),
            "prob_perplexity": (prob_perplexity * sample_size).sum(),
            "code_perplexity": (perplexity(code_counts / candidates) * sample_size).sum(),
            "sample_size": sample_size.sum(),
            "code_counts": code_counts.sum(0),
        }

    def flops(self, samples: int, tokens: int | None, phase: Phase) -> float:
        model = self.settings
        frames = model.geometry.frames(samples)
        masked = round((1 - math.exp(-model.mask_prob)) * frames) if tokens is None else tokens  # spans overlap
        candidates = frames if model.negatives_from_everywhere else masked
        quantizer = model.latent_vars * (model.feature_dim * model.latent_groups + model.code_dim)
        per_candidate = quantizer + model.code_dim * model.target_dim
        per_slot = (model.encoder_embed_dim + model.num_negatives + 1) * model.target_dim
        return encoder_flops(model, samples) + 6.0 * (candidates * per_candidate + masked * per_slot)

    def report(self, sums: Tensors) -> Values:
        """Return the losses in bits per masked frame, the rates, and in validation the effective rank."""
        size = float(sums["sample_size"]) or math.nan
        losses = {name: float(sums[name]) / size / math.log(2) for name in LOSSES}
        return losses | {name: float(sums[name]) / size for name in RATES} | rank_report(sums)

    def pictures(self, sums: Tensors) -> dict[str, np.ndarray]:
        """Draw each group's entries by their share of use. A collapse shows as a single spike."""
        axes = new_axes()
        for group, uses in enumerate(sums["code_counts"].numpy()):
            shares = 100 * np.sort(uses)[::-1] / max(uses.sum(), 1)
            label = f"group {group}: {np.count_nonzero(uses)} of {len(uses)} entries used"
            axes.stairs(shares, label=label, linewidth=2)
        axes.axhline(100 / self.settings.latent_vars, color="gray", linestyle=":", label="even use")
        axes.set(xlabel="entries, most used first", ylabel="% of frames", title="Codebook use")
        axes.legend(loc="upper right")
        return {"codebook_use": render(axes)}

    def diagnose(self, split: str, line: Values) -> dict[str, str]:
        collapse = self.defect(line)
        if split == "valid":  # dropout can hide a collapse from the training lines
            return {"collapse": f"in validation, {collapse}" if collapse else ""}
        return {"collapse": collapse, "chance": self._stuck_at_chance(line)}

    def defect(self, line: Values) -> str:
        """A collapse is under the fourth root of a group's entries: 8.5 for Base, whose healthy runs reach 100."""
        groups, entries = self.settings.latent_groups, self.settings.latent_vars
        if not line.get("code_perplexity", math.nan) < groups * entries**0.25:
            return ""
        return (
            f"the codebook has collapsed: code_perplexity is {line['code_perplexity']:.1f} of "
            f"{groups * entries}, so a low loss and a high accuracy mean nothing. The likely "
            "cause is a learning rate too high for the batch. Start again with a lower optimization.lr, a larger "
            "optimization.micro_batches, or a higher first value in criterion.loss_weights."
        )

    def chance_loss(self) -> float:
        """Return `loss_0` of the best guess that ignores the audio."""
        negatives = self.settings.num_negatives
        loss = math.log2(negatives + 1)
        return loss if self.config.criterion.infonce else loss + negatives * math.log2(1 + 1 / negatives)

    def _stuck_at_chance(self, line: Values) -> str:
        update, chance = int(line["num_updates"]), self.chance_loss()
        if not line["loss_0"] > 0.98 * chance:
            self._last_better_than_chance = update
        # Every run begins at chance. fairseq's small model leaves it after 200 updates, and a long warm-up delays that.
        too_early = update < 300 + warmup_updates(self.config) // 5
        if too_early or update - self._last_better_than_chance < PLATEAU_UPDATES:
            return ""
        change = "lower optimization.lr" if self.began_from_model else "change optimization.lr, mostly downwards"
        return (
            f"the loss is stuck at chance: loss_0 is {line['loss_0']:.2f}, and guessing gives {chance:.2f}. The likely "
            f"cause is a learning rate that does not suit the batch: {change}, or raise "
            "optimization.micro_batches. Also check that the audio is speech, and not silence or noise."
        )
