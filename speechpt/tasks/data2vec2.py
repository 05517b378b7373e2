"""data2vec 2.0: from a part of a clip's frames, predict what a teacher makes of the whole clip.

The teacher is a moving average of the student. A clip's features and targets are computed once, and serve several
clones, each with a mask of its own. Shapes, beside those in `data/batch.py`:

    C  clones of a row    K  slots for a clone's kept frames
"""

import copy
import math
from typing import Any, ClassVar, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn

from speechpt.config.objectives import Data2Vec2Config
from speechpt.config.schema import Config
from speechpt.data.batch import Batch
from speechpt.data.corpus import Bucket, Corpus
from speechpt.data.dataset import PretrainingTargets, Row, Targets
from speechpt.data.masks import block_mask
from speechpt.interop.pretrained import DECODER, TEACHER, Pretrained
from speechpt.model.encoder import Encoder, Masks, mask_noise
from speechpt.model.flops import convolution_products, layer_products, position_products
from speechpt.model.layers import NORM_EPS, Linear, one_hot, positions
from speechpt.model.noise import Noise, Site, dropout
from speechpt.model.positions import ConvStage
from speechpt.tasks.effective_rank import rank_report, rank_shapes, rank_statistics
from speechpt.tasks.teacher import copy_student, follow_student
from speechpt.train.schedules import warmup_updates
from speechpt.train.task import RANDOM_WEIGHTS, Phase, Start, Task, Tensors, Values
from speechpt.util.console import say

# fairseq takes these deviations for a collapse, once this many updates are done.
LEAST_DEVIATIONS = {"target_var": 0.1, "pred_var": 0.01}
SETTLING_UPDATES = 5000
RECIPE_SECONDS = 1000
TOY_PARAMETERS = 10**7


class Clones(NamedTuple):
    """`Batch.targets`."""

    kept: Any  # [U, B, C, K] int32, the frames that each clone shows to the student, in time order
    counts: Any  # [U, B] int32, the slots in use, which are the same for a row's clones
    seeds: Any  # [U, B, C] int32, for each clone's dropout and noise


class CloneTargets(PretrainingTargets):
    config: Data2Vec2Config
    span_masks = False

    def empty(self, bucket: Bucket, width: int) -> Clones:
        clones = (width, bucket.rows, self.config.clone_batch)
        slots = kept_frames(self.config, self.config.geometry.frames(bucket.length))
        return Clones(np.zeros((*clones, slots), np.int32), np.zeros(clones[:2], np.int32), np.zeros(clones, np.int32))

    def fill(self, out: Batch, row: Row) -> None:
        config, clones = self.config, out.targets
        count = kept_frames(config, row.frames)
        for clone in range(config.clone_batch):
            masked = block_mask(row.frames, config.mask_prob, config.mask_prob_adjust, config.mask_length, row.rng)
            clones.kept[row.place, clone, :count] = np.flatnonzero(~masked)
        out.time_mask[row.place, : row.frames] = masked  # the last clone's, for the picture in TensorBoard
        out.tokens[row.place] = config.clone_batch * (row.frames - count)
        clones.counts[row.place] = count
        clones.seeds[row.place] = row.rng.integers(-(2**31), 2**31, config.clone_batch)


def kept_frames(config: Data2Vec2Config, frames: int) -> int:
    return frames - int(frames * config.mask_prob)


class ConvDecoder(nn.Module):
    """Convolutions that guess each masked frame from the student's outputs around it."""

    def __init__(self, config: Data2Vec2Config) -> None:
        super().__init__()
        inputs = [config.encoder_embed_dim] + [config.decoder_dim] * (config.decoder_layers - 1)
        self.stages = nn.ModuleList(
            ConvStage(width, config.decoder_dim, config.decoder_kernel, config.decoder_groups) for width in inputs
        )
        self.projection = Linear(config.decoder_dim, config.encoder_embed_dim)

    def forward(self, x: Tensor, real: Tensor) -> Tensor:
        for stage in self.stages:
            y = stage(x, real)
            x = x + y if x.shape == y.shape else y
        return self.projection(x)


class Predictions(NamedTuple):
    features: Tensor  # [R, T, D]
    targets: Tensor  # [R, T, D] fp32
    predicted: Tensor  # [R, C, T, D] fp32
    masked: Tensor  # [R, C, T] bool, false for padding too
    student_output: Tensor  # [R * C, K, D]
    slots_in_use: Tensor  # [R * C, K] bool


class Data2Vec2Model(nn.Module):
    def __init__(self, config: Data2Vec2Config) -> None:
        super().__init__()
        self.config = config
        self.encoder = Encoder(config)
        self.decoder = ConvDecoder(config)
        self.teacher = copy.deepcopy(self.encoder.transformer).requires_grad_(False)

    def forward(self, batch: Batch, noise: Noise | None = None) -> Predictions:
        """`noise` turns dropout on."""
        config, student = self.config, self.encoder.transformer
        embedded = self.encoder.embed(batch.waveform.flatten(0, 1), batch.lengths.flatten(), noise)
        features = embedded.context
        rows, frames, _ = features.shape

        def for_each_clone(x: Tensor) -> Tensor:
            return x[:, None].expand(rows, config.clone_batch, *x.shape[1:]).flatten(0, 1)

        clones: Clones = batch.targets
        kept = clones.kept.flatten(0, 2)  # [R * C, K]
        in_use = positions(kept.shape[1], kept) < for_each_clone(clones.counts.reshape(-1, 1))
        in_slot = one_hot(kept, frames) & in_use[..., None]  # [R * C, K, T]
        select = in_slot.to(features.dtype)
        real = for_each_clone(embedded.real)
        masked = real & ~in_slot.any(1)
        own_noise = Noise(clones.seeds.flatten())
        noise = None if noise is None else own_noise

        x = student.with_positions(for_each_clone(features).masked_fill(masked[..., None], 0), real)
        gates = for_each_clone(Masks.of(batch).layer_gates) if config.encoder_layerdrop > 0 else None
        (output,) = student.run_layers(select @ x, in_use, gates, noise, frames=kept)
        x = select.transpose(1, 2) @ dropout(output, config.decoder_dropout, noise, Site.TASK)
        x = torch.where(masked[..., None], mask_noise(x, own_noise), x)
        return Predictions(
            features=features,
            targets=self.targets(features.detach(), embedded.real),
            predicted=self.decoder(x, real).float().unflatten(0, (rows, -1)),
            masked=masked.unflatten(0, (rows, -1)),
            student_output=output,
            slots_in_use=in_use,
        )

    def targets(self, features: Tensor, real: Tensor) -> Tensor:
        """Return the mean of the teacher's last feed-forward outputs, each standardised over the clip's frames."""
        weights = real.float()[..., None]
        share = weights / weights.sum(1, keepdim=True).clamp(min=1)
        outputs = self.teacher.feed_forward_outputs(self.teacher.with_positions(features, real), real)
        last = list(outputs)[-self.config.average_top_k_layers :]
        total = torch.zeros_like(features, dtype=torch.float32)
        for output in last:
            centred = output.float() - (output.float() * share).sum(1, keepdim=True)
            total = total + centred * torch.rsqrt((centred * centred * share).sum(1, keepdim=True) + NORM_EPS)
        return total / len(last)


class Data2Vec2Task(Task):
    shown: ClassVar = {"target_var": ".3f", "pred_var": ".3f", "effective_rank": ".1f"}
    ranked_by = ()  # the targets move with the teacher, so the loss of one update cannot be compared with another's
    own_state = TEACHER

    def __init__(self, config: Config, start: Start = RANDOM_WEIGHTS) -> None:
        super().__init__(config, start)
        self.settings = cast(Data2Vec2Config, config.model)
        width = self.settings.encoder_embed_dim
        # For each channel, the sum and the sum of squares.
        self.statistics = {"loss": (), "sample_size": (), "target_moments": (2, width), "pred_moments": (2, width)}
        self.validation_statistics = rank_shapes(width)

    def targets(self, corpus: Corpus | None, training: bool) -> Targets:
        return CloneTargets(self.settings)

    def build_model(self) -> nn.Module:
        return Data2Vec2Model(self.settings)

    def take_weights(self, model: nn.Module, origin: Pretrained) -> None:
        say(f"Taking the weights of {origin.source}.")
        origin.load_weights(model, fresh=origin.lacking())
        if not origin.has(DECODER):
            say(f"{origin.source} has no decoder, so this run starts a new one.")
        if not origin.has(TEACHER):
            say(f"{origin.source} has no teacher, so this run's starts as a copy of the student.")
            copy_student(model)

    def announce(self, parameters: int, seconds: float) -> None:
        if not self.began_from_model and parameters > TOY_PARAMETERS and seconds < RECIPE_SECONDS / 3:
            say(
                f"Warning: this batch is far below the recipe's {RECIPE_SECONDS:,} s, and users report worse models "
                "from smaller ones. Raise optimization.micro_batches."
            )

    def schedule(self, done: int) -> Values:
        """Return the teacher's decay after the next update, and 1 minus that, which fp32 could not compute from it."""
        model = self.settings
        ramp = min((done + 1) / model.ema_anneal_end_step, 1)
        decay = model.ema_decay + (model.ema_end_decay - model.ema_decay) * ramp
        return {"ema_decay": decay, "ema_rate": 1 - decay}

    def loss(self, model: nn.Module, batch: Batch, scalars: Tensors, noise: Noise | None) -> Tensors:
        predictions = model(batch, noise)
        statistics = self.statistics_of(predictions)
        if noise is None:
            statistics |= rank_statistics(predictions.student_output, predictions.slots_in_use)
        return statistics

    def statistics_of(self, predictions: Predictions) -> Tensors:
        """Return sums over the masked frames of all clones."""
        targets, predicted = predictions.targets, predictions.predicted
        weights = predictions.masked.float()[..., None]
        errors = predicted - targets[:, None]
        return {
            "loss": (errors * errors * weights).sum() / math.sqrt(targets.shape[-1]),
            "sample_size": weights.sum(),
            "target_moments": _moments(targets, weights.sum(1)),
            "pred_moments": _moments(predicted.detach().flatten(0, 1), weights.flatten(0, 1)),
        }

    def after_update(self, model: nn.Module, scalars: Tensors, applied: Tensor) -> None:
        follow_student(model, scalars["ema_rate"] * applied)

    def flops(self, samples: int, tokens: int | None, phase: Phase) -> float:
        model = self.settings
        width, inner = model.encoder_embed_dim, model.decoder_dim
        convolutions, frames = convolution_products(model, samples)
        features = convolutions + frames * model.feature_dim * width
        teacher = position_products(model, frames) + layer_products(model, frames)
        stages = (width + (model.decoder_layers - 1) * inner) * inner // model.decoder_groups * model.decoder_kernel
        decoder = frames * (stages + inner * width)
        clone = position_products(model, frames) + layer_products(model, kept_frames(model, frames)) + decoder
        return 6.0 * (features + model.clone_batch * clone) + 2.0 * teacher

    def report(self, sums: Tensors) -> Values:
        """Return the loss per masked frame, the channels' mean deviations, and in validation the effective rank."""
        size = float(sums["sample_size"]) or math.nan
        deviations = {f"{kind}_var": _deviation(sums[f"{kind}_moments"], size) for kind in ("target", "pred")}
        return {"loss": float(sums["loss"]) / size} | deviations | rank_report(sums)

    def diagnose(self, split: str, line: Values) -> dict[str, str]:
        return {"collapse": self.defect(line)}

    def defect(self, line: Values) -> str:
        if line["num_updates"] <= min(SETTLING_UPDATES, warmup_updates(self.config)):
            return ""
        for name, least in LEAST_DEVIATIONS.items():
            if line.get(name, math.nan) < least:
                return (
                    f"the model has collapsed: {name} is {line[name]:.2g}, under {least}, so the "
                    f"{'teacher' if name == 'target_var' else 'student'} gives nearly the same output for every frame, "
                    "and a low loss means nothing. Start again with a lower optimization.lr, a longer "
                    "lr_scheduler.warmup_updates, or a slower teacher, whose model.ema_decay is nearer to 1."
                )
        return ""


def _moments(x: Tensor, weights: Tensor) -> Tensor:
    weighted = x * weights
    return torch.stack([weighted.sum((0, 1)), (weighted * x).sum((0, 1))])


def _deviation(moments: Tensor, size: float) -> float:
    """Return the mean over channels of the unbiased standard deviation, which fairseq logs as a variance."""
    total, squares = moments.double()
    variance = (squares - total * total / size) / max(size - 1, 1)
    return float((variance.clamp(min=0) + 1e-6).sqrt().mean())
