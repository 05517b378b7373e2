"""Self-distillation: from a masked clip, reproduce what the model's own moving average computes from the whole clip.

Each of the student's upper layers is compared with the same layer of that teacher. So it needs no new weights, and the
layers stay near their old meaning. A CTC head no longer reads them well, but is kept as a start for fine-tuning.
"""

import copy
import math
from typing import ClassVar, NamedTuple, cast

import torch
from torch import Tensor, nn

from speechpt.config.objectives import SelfDistillationConfig
from speechpt.config.schema import Config
from speechpt.data.batch import Batch
from speechpt.data.corpus import Bucket, Corpus
from speechpt.data.dataset import PretrainingTargets, Row, Targets
from speechpt.interop.pretrained import HEAD, KEPT_HEAD, MASK_EMBEDDING, TEACHER, Pretrained
from speechpt.model.encoder import Encoder, Masks
from speechpt.model.flops import encoder_flops, layer_products, position_products
from speechpt.model.layers import NORM_EPS, Linear
from speechpt.model.noise import Noise
from speechpt.model.transformer import FINAL
from speechpt.tasks.effective_rank import rank_report, rank_shapes, rank_statistics
from speechpt.tasks.teacher import copy_student, follow_student
from speechpt.train.task import RANDOM_WEIGHTS, Phase, Start, Task, Tensors, Values
from speechpt.util.console import say

SQUARED_UP_TO = 4.0  # a clip's loss, beyond which it levels off towards twice this; speech has 1 or 2
LEAST_VARIATION = 0.01  # of `target_var`


class MaskedFrames(PretrainingTargets):
    def empty(self, bucket: Bucket, width: int) -> tuple[()]:
        return ()

    def fill(self, out: Batch, row: Row) -> None:
        out.time_mask[row.place, row.masked] = True
        out.tokens[row.place] = row.frames


class Outputs(NamedTuple):
    student: list[Tensor]  # [R, T, D] for each upper layer
    teacher: list[Tensor]
    real: Tensor  # [R, T] bool, false for padding


class SelfDistillationModel(nn.Module):
    def __init__(self, config: SelfDistillationConfig, symbols: int) -> None:
        super().__init__()
        self.encoder = Encoder(config)
        self.teacher = copy.deepcopy(self.encoder.transformer).requires_grad_(False)
        self.kept_head = Linear(config.encoder_embed_dim, symbols).requires_grad_(False) if symbols else None
        if self.encoder.output_adapter is not None:
            self.encoder.output_adapter.requires_grad_(False)
        self.upper_layers = (*range(config.encoder_layers // 2 + 1, config.encoder_layers), FINAL)

    def forward(self, batch: Batch, noise: Noise | None = None) -> Outputs:
        """`noise` turns the student's dropout on."""
        embedded = self.encoder.embed(batch.waveform.flatten(0, 1), batch.lengths.flatten(), noise)
        teacher = self.teacher(embedded.context.detach(), embedded.real, None, None, self.upper_layers)
        student = self.encoder.encode(embedded, Masks.of(batch), noise, self.upper_layers)
        return Outputs(student.layers, teacher, embedded.real)


class SelfDistillationTask(Task):
    shown: ClassVar = {"target_var": ".3f", "effective_rank": ".1f"}
    ranked_by = ()  # the targets move with the teacher, so the loss of one update cannot be compared with another's
    own_state = TEACHER

    def __init__(self, config: Config, start: Start = RANDOM_WEIGHTS) -> None:
        super().__init__(config, start)
        self.settings = cast(SelfDistillationConfig, config.model)
        self.statistics = dict.fromkeys(("loss", "sample_size", "target_var"), ())
        self.validation_statistics = rank_shapes(self.settings.encoder_embed_dim)
        if start.checkpoint:
            self.vocabulary = start.checkpoint.kept_vocabulary
        elif start.origin and start.origin.has(HEAD):
            self.vocabulary = start.origin.require_vocabulary()

    def targets(self, corpus: Corpus | None, training: bool) -> Targets:
        return MaskedFrames(self.settings)

    def build_model(self) -> nn.Module:
        return SelfDistillationModel(self.settings, len(self.vocabulary or ()))

    def take_weights(self, model: nn.Module, origin: Pretrained) -> None:
        say(f"Taking the weights of {origin.source}.")
        origin.load_weights(model, fresh=origin.lacking() + KEPT_HEAD)
        if origin.has(HEAD):
            origin.load_weights(nn.ModuleDict({"head": model.get_submodule("kept_head")}))
        if not origin.has(TEACHER):
            copy_student(model)
        if not origin.has(MASK_EMBEDDING):
            say(f"{origin.source} has no mask embedding, so this run starts a new one.")
            nn.init.zeros_(model.get_parameter(*MASK_EMBEDDING))

    def announce(self, parameters: int, seconds: float) -> None:
        head = " Its CTC head is set aside, for fine-tuning to start from." if self.vocabulary else ""
        say(f"The objective is self-distillation: the model learns from its own moving average.{head}")
        if language := self.settings.language:
            say(
                f"It trains with the adapter for {language}, and those of other languages will no longer fit. "
                "model.language chooses another."
            )

    def schedule(self, done: int) -> Values:
        """Return the share of the way to the student that the teacher moves after each update."""
        return {"ema_rate": 1 / max(1, self.settings.ema_span * self.config.optimization.max_update)}

    def loss(self, model: nn.Module, batch: Batch, scalars: Tensors, noise: Noise | None) -> Tensors:
        outputs = model(batch, noise)
        statistics = self.statistics_of(outputs)
        if noise is None:
            statistics |= rank_statistics(outputs.student[-1], outputs.real)
        return statistics

    def statistics_of(self, outputs: Outputs) -> Tensors:
        """Return sums over all real frames. Those that are not masked hold the student near what it knows.

        Each channel's squared error is divided by the teacher's variance over the clip, so guessing its mean costs 1.
        Silence has almost no variance. Unless its loss levelled off, one such clip would outweigh a thousand others.
        """
        weights = outputs.real.float()[..., None]
        frames = weights.sum(1)  # [R, 1]

        def over_frames(x: Tensor) -> Tensor:
            return (x * weights).sum(1) / frames.clamp(min=1)

        errors, variations = [], []
        for student, teacher in zip(outputs.student, outputs.teacher, strict=True):
            target = teacher.float()
            mean = over_frames(target)
            centred, error = target - mean[:, None], student.float() - target
            variance = over_frames(centred * centred)
            errors.append(over_frames(error * error) / (variance + NORM_EPS))
            variations.append(variance / (variance + mean * mean + NORM_EPS))
        error = torch.cat(errors, 1).mean(1, keepdim=True)
        excess = (error / SQUARED_UP_TO).clamp(min=1)
        return {
            "loss": (torch.where(excess > 1, SQUARED_UP_TO * (2 - 1 / excess), error) * frames).sum(),
            "target_var": (torch.cat(variations, 1).mean(1, keepdim=True) * frames).sum(),
            "sample_size": frames.sum(),
        }

    def after_update(self, model: nn.Module, scalars: Tensors, applied: Tensor) -> None:
        follow_student(model, scalars["ema_rate"] * applied)

    def flops(self, samples: int, tokens: int | None, phase: Phase) -> float:
        model = self.settings
        frames = model.geometry.frames(samples)
        return encoder_flops(model, samples) + 2.0 * (position_products(model, frames) + layer_products(model, frames))

    def report(self, sums: Tensors) -> Values:
        """Return the loss per frame, the share of the targets that varies in a clip, and the effective rank."""
        size = float(sums["sample_size"]) or math.nan
        return {name: float(sums[name]) / size for name in ("loss", "target_var")} | rank_report(sums)

    def diagnose(self, split: str, line: Values) -> dict[str, str]:
        return {"collapse": self.defect(line)}

    def defect(self, line: Values) -> str:
        if not line.get("target_var", math.nan) < LEAST_VARIATION:
            return ""
        return (
            f"the model has collapsed: target_var is {line['target_var']:.2g}, under {LEAST_VARIATION}, so the teacher "
            "gives nearly the same output for every frame. Start again with a lower optimization.lr, or a slower "
            "teacher, whose model.ema_span is larger."
        )
