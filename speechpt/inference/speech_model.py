"""What `speechpt.load` returns."""

import re
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from speechpt.backend.devices import Devices
from speechpt.config.geometry import SAMPLE_RATE
from speechpt.errors import UserError
from speechpt.inference.given_audio import is_batch, recordings
from speechpt.inference.opening import devices_for, open_any, open_engine, with_torch
from speechpt.inference.silences import SilenceSkipper
from speechpt.text.decoder import Decoder, Decoding
from speechpt.text.decoding import Word, text_of, timed

if TYPE_CHECKING:
    from torch import nn

    from speechpt.inference.opening import AnyEngine, AnyModel


class SpeechModel:
    """A loaded model, which threads may share.

    `audio` is a file's path, a file object, an array or tensor of samples, such an array with its rate, or a
    `datasets` audio value. A list or other iterable of those is batched, and gives a list.
    """

    def __init__(self, model: "AnyModel", engine: "AnyEngine", decoder: Decoder | None = None) -> None:
        self._model, self._engine, self._decoder = model, engine, decoder

    @property
    def module(self) -> "nn.Module":
        """The network, in evaluation mode."""
        return with_torch(self._engine, self._model).module

    def features(self, audio: Any, sample_rate: int = SAMPLE_RATE, *, layer: int | None = None) -> Any:
        """Return float32 [frames, width]: the encoder's final output, or that after `layer` transformer layers."""
        results = with_torch(self._engine, self._model).features(recordings(audio, sample_rate), layer)
        features = [np.concatenate(list(parts)) for parts in results]
        return features if is_batch(audio) else features[0]

    @property
    def symbols(self) -> list[str]:
        """The CTC head's symbols, in the order of the logits."""
        return list(self._model.require_vocabulary().symbols)

    def logits(self, audio: Any, sample_rate: int = SAMPLE_RATE) -> Any:
        """Return float32 [frames, symbols], before the softmax."""
        logits = [np.concatenate(list(parts)) for parts in self._engine.logits(recordings(audio, sample_rate))]
        return logits if is_batch(audio) else logits[0]

    def transcribe(self, audio: Any, sample_rate: int = SAMPLE_RATE) -> Any:
        """Return the text."""
        texts = [text_of(words) for words in self._decode(audio, sample_rate)]
        return texts if is_batch(audio) else texts[0]

    def words(self, audio: Any, sample_rate: int = SAMPLE_RATE) -> Any:
        """Return a dictionary for each word, with `word`, `start` and `end` in seconds, and `confidence`."""
        found = [timed(words, self._model.geometry.frame_seconds) for words in self._decode(audio, sample_rate)]
        return found if is_batch(audio) else found[0]

    def _decode(self, audio: Any, sample_rate: int) -> list[list[Word]]:
        decoder = self._decoder or Decoder(self._model.require_vocabulary(), Decoding())
        scores = SilenceSkipper(self._engine, self._model).log_probs(recordings(audio, sample_rate))
        return cast(list[list[Word]], list(decoder.decode(scores)))  # unreadable audio has raised a UserError


def load_model(
    checkpoint: str, device: str | None, language: str | None, precision: str, decoding: Decoding
) -> SpeechModel:
    device = None if device is None else str(device)  # it may be a torch.device
    if device is not None and not re.fullmatch(r"tpu|cpu|cuda(:[0-9]+)?", device):
        raise UserError(f"{device!r} is not a device. Give tpu, cpu, cuda or cuda:k.")
    if precision not in ("fp32", "bf16", "fp16"):
        raise UserError(f"{precision!r} is not a precision. Give fp32, bf16 or fp16.")
    devices = devices_for(checkpoint, device, _open_backend)
    model = open_any(checkpoint, language)
    decoding = decoding.completed(model.own_language_model)
    decoder = Decoder(model.require_vocabulary(), decoding) if decoding.lm or decoding.hotwords else None
    return SpeechModel(model, open_engine(model, devices, precision), decoder)


def _open_backend(device: str | None) -> Devices:
    from speechpt.backend.choose import open_backend

    return open_backend(device)
