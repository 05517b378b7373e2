"""A checkpoint on a device, and the two things that it computes: features, and scores of symbols."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import cast

import torch
from torch import Tensor, nn

from speechpt.backend.base import DTYPES, Backend, Program, state_of
from speechpt.config.objectives import CtcConfig
from speechpt.config.schema import CommonConfig
from speechpt.errors import UserError
from speechpt.inference.runner import Rows, Runner
from speechpt.inference.windows import OnProgress, Recordings, Results
from speechpt.interop.pretrained import HEAD, Pretrained
from speechpt.model.encoder import Encoder
from speechpt.model.layers import BertLinear
from speechpt.model.transformer import FINAL
from speechpt.tasks.ctc import CtcModel
from speechpt.util.console import say

Network = Callable[..., tuple[Tensor, Tensor]]  # from [R, N] samples and [R] lengths to [R, T, ...] and [R, T] bool


class Engine:
    """Runs a model over recordings. Threads may share it."""

    def __init__(
        self, pretrained: Pretrained, backend: Backend, precision: str = "fp32", kernels: str = "auto"
    ) -> None:
        self.pretrained = pretrained
        self.backend = backend
        self.config = pretrained.config.model
        model = plain_model(pretrained)
        self._encoder = cast(Encoder, model.encoder)
        common = CommonConfig(precision=precision, kernels=kernels)
        precision = backend.tune(model, common, self.config.encoder_embed_dim)
        if precision not in ("fp32", backend.fast_precision):
            say(f"Warning: {precision} may be slower than {backend.fast_precision} on this device ({backend.name}).")
        for module in model.modules():
            if isinstance(module, BertLinear):
                backend.freeze(module, DTYPES[precision])
        backend.place(model)
        self.module = model if pretrained.has(HEAD) else self._encoder
        self._state = state_of(model)
        self._programs: dict[tuple, Callable[[Rows], list[Tensor]]] = {}

    def features(self, recordings: Recordings, layer: int | None = None, progress: OnProgress | None = None) -> Results:
        """Compute [frames, width] after `layer` transformer layers, or the encoder's final output."""
        self.check_layer(layer)
        return self._run(recordings, progress, self._features, FINAL if layer is None else int(layer))

    def layers(
        self, recordings: Recordings, layers: Sequence[int | None], progress: OnProgress | None = None
    ) -> Results:
        """Compute [frames, len(layers), width] in one pass. Each layer is numbered as in `features`."""
        for layer in layers:
            self.check_layer(layer)
        numbers = tuple(FINAL if layer is None else int(layer) for layer in layers)
        return self._run(recordings, progress, self._layers, numbers)

    def log_probs(self, recordings: Recordings, progress: OnProgress | None = None) -> Results:
        """Compute [frames, symbols]."""
        self.pretrained.require(HEAD)
        return self._run(recordings, progress, self._log_probs)

    def likeliest(self, symbols: int, recordings: Recordings, progress: OnProgress | None = None) -> Results:
        """Compute [frames, 2, symbols]: the ids of each frame's likeliest symbols, and their log-probabilities."""
        self.pretrained.require(HEAD)
        return self._run(recordings, progress, self._likeliest, symbols)

    def logits(self, recordings: Recordings) -> Results:
        """Compute [frames, symbols], before the softmax."""
        self.pretrained.require(HEAD)
        return self._run(recordings, None, self.module)

    def check_layer(self, layer: int | None) -> None:
        if layer is not None and layer not in range(self.config.encoder_layers + 1):
            raise UserError(
                f"{self.pretrained.source} has no layer {layer}. Give 1 to {self.config.encoder_layers} for a "
                "transformer layer's output, 0 for the first one's input, or none for the final output."
            )

    def _run(self, recordings: Recordings, progress: OnProgress | None, network: Network, *options: object) -> Results:
        """Run `network(*options, waveform, lengths)`, as a program that is kept for the next call."""
        if (key := (network, *options)) not in self._programs:
            function = partial(_on_rows, partial(network, *options))
            self._programs[key] = self.backend.load(Program("infer", function, self._state))
        eps = self.pretrained.normalize_eps if self.pretrained.config.task.normalize else None
        is_features = network in (self._features, self._layers)
        geometry = self.config.geometry if is_features else self.config.output_geometry
        return Runner(self._programs[key], self.backend, geometry, eps, progress).run(recordings)

    def _log_probs(self, waveform: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        logits, real = self.module(waveform, lengths)
        return torch.log_softmax(logits, -1), real

    def _likeliest(self, symbols: int, waveform: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        log_probs, real = self._log_probs(waveform, lengths)
        best, ids = log_probs.max(-1, keepdim=True) if symbols == 1 else log_probs.topk(symbols)
        return torch.stack([ids.float(), best], 2), real

    def _features(self, layer: int, waveform: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        encoded = self._encoder(waveform, lengths, layers=[layer])
        return encoded.context.float(), encoded.real

    def _layers(self, layers: Sequence[int], waveform: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        encoded = self._encoder(waveform, lengths, layers=layers)
        return torch.stack(encoded.layers, 2).float(), encoded.real


def plain_model(pretrained: Pretrained) -> nn.Module:
    """Return the encoder and any CTC head with their weights, on the host and in evaluation mode."""
    config = pretrained.config.model
    with torch.device("meta"):
        if pretrained.has(HEAD):
            model: nn.Module = CtcModel(cast(CtcConfig, config), pretrained.symbols)
        else:
            model = nn.ModuleDict({"encoder": Encoder(config)})
    model.to_empty(device="cpu").eval()
    cast(Encoder, model.encoder).mask_embedding = None  # nothing is masked here, so a model may lack it
    pretrained.load_weights(model, fresh=pretrained.lacking())
    return model


@torch.no_grad()
def _on_rows(network: Network, rows: Rows) -> list[Tensor]:
    results = network(rows.waveform.flatten(0, 1), rows.lengths.flatten())
    return [result.unflatten(0, rows.lengths.shape) for result in results]
