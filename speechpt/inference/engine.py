"""A checkpoint on a device, and the two things that it computes: features, and scores of symbols."""

from collections.abc import Sequence
from functools import partial
from typing import cast

import torch
from torch import Tensor, nn

from speechpt.backend.base import Backend
from speechpt.config.geometry import SAMPLE_RATE
from speechpt.config.objectives import CtcConfig
from speechpt.errors import UserError
from speechpt.inference.runner import Network, OnProgress, Recordings, Results, Runner
from speechpt.interop.pretrained import HEAD, Pretrained
from speechpt.model.encoder import Encoder
from speechpt.model.layers import BertLinear
from speechpt.model.transformer import FINAL
from speechpt.tasks.ctc import CtcModel
from speechpt.util.console import say


class Engine:
    """Runs a model over recordings. It never changes after it is made, so threads may share it."""

    def __init__(
        self, pretrained: Pretrained, backend: Backend, precision: str = "fp32", kernels: str = "auto"
    ) -> None:
        self.pretrained = pretrained
        self.backend = backend
        self.config = pretrained.config.model
        compute = backend.compute(precision, kernels)
        if precision == "bf16" and not backend.prefers_bf16:
            say(f"Warning: bf16 may be slower than fp32 on this device ({backend.name}).")
        with torch.device("meta"):
            if pretrained.has(HEAD):
                model: nn.Module = CtcModel(cast(CtcConfig, self.config), compute, pretrained.symbols)
            else:
                model = nn.ModuleDict({"encoder": Encoder(self.config, compute)})
        model.to_empty(device="cpu").eval()
        self._encoder = cast(Encoder, model.encoder)
        self._encoder.mask_embedding = None  # nothing is masked here, so a model may lack it
        pretrained.load_weights(model, fresh=pretrained.lacking())
        for module in model.modules():  # once, and not in every pass
            if isinstance(module, BertLinear):
                module.to(compute.dtype)
                if compute.forward_only:  # which reads a matrix faster by columns
                    module.weight.data = module.weight.data.T.contiguous().T
        backend.place(model)
        self.module = model if pretrained.has(HEAD) else self._encoder

    def features(self, recordings: Recordings, layer: int | None = None, progress: OnProgress | None = None) -> Results:
        """Compute [frames, width] after `layer` transformer layers, or the encoder's final output."""
        self.check_layer(layer)
        return self._run(partial(self._features, FINAL if layer is None else int(layer)), recordings, progress)

    def layers(
        self, recordings: Recordings, layers: Sequence[int | None], progress: OnProgress | None = None
    ) -> Results:
        """Compute [frames, len(layers), width] in one pass. Each layer is numbered as in `features`."""
        for layer in layers:
            self.check_layer(layer)
        numbers = [FINAL if layer is None else int(layer) for layer in layers]
        return self._run(partial(self._layers, numbers), recordings, progress)

    def log_probs(self, recordings: Recordings, progress: OnProgress | None = None) -> Results:
        """Compute [frames, symbols]."""
        self.pretrained.require(HEAD)
        return self._run(self._log_probs, recordings, progress)

    def logits(self, recordings: Recordings) -> Results:
        """Compute [frames, symbols], before the softmax."""
        self.pretrained.require(HEAD)
        return self._run(self.module, recordings, None)

    @property
    def frame_seconds(self) -> float:
        return self.config.geometry.hop / SAMPLE_RATE

    def check_layer(self, layer: int | None) -> None:
        if layer is not None and layer not in range(self.config.encoder_layers + 1):
            raise UserError(
                f"{self.pretrained.source} has no layer {layer}. Give 1 to {self.config.encoder_layers} for a "
                "transformer layer's output, 0 for the first one's input, or none for the final output."
            )

    def _run(self, network: Network, recordings: Recordings, progress: OnProgress | None) -> Results:
        eps = self.pretrained.normalize_eps if self.pretrained.config.task.normalize else None
        return Runner(network, self.backend, self.config.geometry, eps, progress).run(recordings)

    def _log_probs(self, waveform: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        logits, real = self.module(waveform, lengths)
        return torch.log_softmax(logits, -1), real

    def _features(self, layer: int, waveform: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        encoded = self._encoder(waveform, lengths, layers=[layer])
        return encoded.context.float(), encoded.real

    def _layers(self, layers: list[int], waveform: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        encoded = self._encoder(waveform, lengths, layers=layers)
        return torch.stack(encoded.layers, 2).float(), encoded.real
