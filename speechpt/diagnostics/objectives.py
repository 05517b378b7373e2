"""The parts of the gradient check that depend on the objective."""

import torch
from torch import nn

from speechpt.config.load import changed
from speechpt.config.schema import Config
from speechpt.data.batch import Batch
from speechpt.model.layers import one_hot
from speechpt.model.noise import Noise
from speechpt.model.quantizer import Quantized, Quantizer
from speechpt.tasks import make_task
from speechpt.tasks.wav2vec2 import Predictions, Wav2Vec2Model, Wav2Vec2Task
from speechpt.train.task import Task, Tensors


def for_pretraining(config: Config) -> Config:
    if config.model.COMMAND == "pretrain":
        return config
    if config.model.family == "data2vec2":
        return changed(config, {"model._name": "data2vec2", "model.mask_prob": 0.5, "model.decoder_groups": 1})
    return changed(config, {"model._name": "wav2vec2", "model.mask_prob": 0.65, "model.output_adapter": False})


def for_ctc(config: Config) -> Config:
    return changed(config, {"model._name": "wav2vec_ctc", "model.apply_mask": True})


def is_like_base(config: Config) -> bool:
    """Return whether Base's bound on the gradient's error holds, and not only Large's."""
    if config.model._name == "wav2vec2":
        return config.model.feature_grad_mult == 0.1 and config.criterion.loss_weights[1] >= 10
    return config.model.feature_grad_mult <= 0.1


def compared_tasks(config: Config, batch: Batch, device_sums: Tensors) -> tuple[Task, Task]:
    """Return the task for the devices, and the one for the CPU, which runs once `device_sums` has been filled."""
    if config.model._name == "wav2vec2":
        return _ReportsCodes(config, batch), _TakesCodes(config, device_sums)
    return make_task(config), make_task(config)


class _ReportsCodes(Wav2Vec2Task):
    """Also sums the codes that the quantizer chose. A row's seed must be its number in the update."""

    def __init__(self, config: Config, batch: Batch) -> None:
        super().__init__(config)
        self.statistics["codes"] = (batch.seeds.numel(), batch.targets.negatives.shape[-1], self.settings.latent_groups)

    def statistics_of(self, predictions: Predictions, batch: Batch) -> Tensors:
        own_row = one_hot(batch.seeds.flatten(), self.statistics["codes"][0]).float()  # [R, rows of the update]
        codes = (own_row[:, :, None, None] * predictions.codes[:, None].float()).sum(0)
        return super().statistics_of(predictions, batch) | {"codes": codes}


class _TakesCodes(Wav2Vec2Task):
    """Uses the device's codes, and counts those that differ from its own: rounding may flip a near tie."""

    def __init__(self, config: Config, device_sums: Tensors) -> None:
        super().__init__(config)
        self._device_sums = device_sums

    def build_model(self) -> nn.Module:
        model = Wav2Vec2Model(self.settings)
        # The usual first logits spread over 20 or so, where rounding alone can use up the gradient's whole bound.
        nn.init.normal_(model.quantizer.projection.weight, std=2 / self.settings.feature_dim**0.5)
        return model

    def loss(self, model: nn.Module, batch: Batch, scalars: Tensors, noise: Noise | None) -> Tensors:
        codes = self._device_sums["codes"][batch.seeds.flatten()].int()
        differing = []

        def take_the_codes(quantizer: Quantizer, _inputs: object, own: Quantized) -> Quantized:
            differing.append((codes != own.codes).any(-1))
            change = one_hot(codes, quantizer.entries).float() - one_hot(own.codes, quantizer.entries).float()
            codebook = quantizer.codebook.reshape(quantizer.groups, quantizer.entries, -1)
            vectors = own.vectors + torch.einsum("rkgv,gvd->rkgd", change, codebook).flatten(2)
            return own._replace(vectors=vectors, codes=codes)

        with model.get_submodule("quantizer").register_forward_hook(take_the_codes):
            predictions = model(batch, scalars["temp"], noise)
        real = predictions.real_candidates
        return self.statistics_of(predictions, batch) | {"choices": real.sum(), "flipped": (differing[0] & real).sum()}
