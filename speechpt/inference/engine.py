"""A checkpoint on a device, and the two things that it computes: features, and scores of symbols."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from speechpt.backend.base import Backend
from speechpt.interop.pretrained import HEAD, MASK_EMBEDDING, Pretrained
from speechpt.errors import UserError
from speechpt.inference.runner import Network, Runner
from speechpt.model.ctc import CtcModel

Recordings = Iterable[Iterable[np.ndarray]]  # each one's samples at 16 kHz, in blocks
Results = Iterator[Iterator[np.ndarray]]  # as `Runner.run` gives them
Heard = Callable[[float], None]


class Engine:
    def __init__(
        self, pretrained: Pretrained, backend: Backend, precision: str = "fp32", kernels: str = "auto"
    ) -> None:
        self.pretrained, self.backend, self.config = pretrained, backend, pretrained.config.model
        # Nothing is masked here, so a missing mask embedding is never read.
        tensors = {MASK_EMBEDDING[0]: torch.zeros(self.config.encoder_embed_dim)} | pretrained.tensors
        with torch.device("meta"):
            self._model = CtcModel(self.config, backend.compute(precision, kernels), len(tensors.get("head.bias", [0])))
        self.module: nn.Module = self._model if pretrained.has(HEAD) else self._model.encoder
        prefix = "" if pretrained.has(HEAD) else "encoder."
        self.module.load_state_dict({name: tensors[prefix + name] for name in self.module.state_dict()}, assign=True)
        for parameter in self.module.eval().to(backend.device).parameters():
            backend.replicated(parameter)

    def features(self, recordings: Recordings, layer: int | None = None, heard: Heard = lambda _: None) -> Results:
        """[frames, width] after `layer` transformer layers, or the encoder's final output."""
        self.check_layer(layer)
        return self._run(partial(self._features, layer), recordings, heard)

    def log_probs(self, recordings: Recordings, heard: Heard = lambda _: None) -> Results:
        """[frames, symbols]."""
        self.pretrained.require(HEAD)
        return self._run(self._log_probs, recordings, heard)

    def check_layer(self, layer: int | None) -> None:
        if layer is not None and layer not in range(self.config.encoder_layers + 1):
            raise UserError(
                f"{self.pretrained.source} has no layer {layer}. Give 1 to {self.config.encoder_layers} for a "
                "transformer layer's output, 0 for the first one's input, or none for the final output."
            )

    def _run(self, network: Network, recordings: Recordings, heard: Heard) -> Results:
        eps = self.pretrained.normalize_eps if self.pretrained.config.task.normalize else None
        return Runner(network, self.backend, self.config.geometry, eps, heard).run(recordings)

    def _log_probs(self, waveform: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        logits, real = self._model(waveform, lengths)
        return torch.log_softmax(logits, -1), real

    def _features(self, layer: int | None, waveform: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        transformer = self._model.encoder.transformer
        whole = {name: getattr(transformer, name) for name in ("layers", "norm")}
        # A pre-norm model has its norm after the last layer, where it is no part of any layer's output.
        cut = {"layers": whole["layers"][:layer]} | ({"norm": nn.Identity()} if self.config.layer_norm_first else {})
        try:
            for name, module in ({} if layer is None else cut).items():
                setattr(transformer, name, module)
            encoded = self._model.encoder(waveform, lengths)
        finally:
            for name, module in whole.items():
                setattr(transformer, name, module)
        return encoded.context.float(), encoded.real


def best_path(parts: Iterable[np.ndarray]) -> list[int]:
    """The likeliest symbol of each frame."""
    return [index for part in parts for index in part.argmax(-1).tolist()]
