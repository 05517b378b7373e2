"""Speech pretraining, fine-tuning and recognition on TPUs, GPUs and CPUs."""

from collections.abc import Sequence
from importlib import import_module
from os import PathLike, fspath
from types import ModuleType
from typing import TYPE_CHECKING

from speechpt.errors import UserError

if TYPE_CHECKING:
    from speechpt.inference.speech_model import SpeechModel

__all__ = ["UserError", "load"]
__version__ = "0.1.0"
_CALLABLE = ("align", "evaluate", "finetune", "lm", "manifest", "pretrain")  # the commands that have a `run`


def __getattr__(name: str) -> ModuleType:
    """Let `speechpt.manifest.run` follow a plain `import speechpt`."""
    if name not in _CALLABLE:
        raise AttributeError(f"module 'speechpt' has no attribute {name!r}")
    return import_module(f"speechpt.{name}")


def load(
    checkpoint: str | PathLike[str],
    device: str | None = None,
    lm: str | PathLike[str] | None = None,
    *,
    beam: int = 32,
    lm_weight: float | None = None,
    word_score: float | None = None,
    hotwords: Sequence[str] = (),
    language: str | None = None,
    precision: str = "fp32",
) -> "SpeechModel":
    """Open a checkpoint or run folder, a transformers folder or hub name, a fairseq `.pt` file, or an ONNX export.

    `device` is `tpu`, `cpu`, `cuda` or `cuda:k`. The default is CUDA if it is present, else the CPU. `lm` is an ARPA or
    KenLM file, a folder that holds one, or "none"; the default is the model's own, if it has one. With a language model
    or `hotwords`, transcripts come from a beam search. `language` chooses an MMS model's adapter.
    """
    from speechpt.inference.speech_model import load_model
    from speechpt.text.decoder import Decoding

    phrases = [hotwords] if isinstance(hotwords, str) else list(hotwords)
    decoding = Decoding(None if lm is None else fspath(lm), beam, lm_weight, word_score, phrases)
    return load_model(fspath(checkpoint), device, language, precision, decoding)
