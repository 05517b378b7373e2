"""The training objectives, one in each file. Their config classes are in `config/objectives.py`."""

import torch

from speechpt.checkpoint.open import open_pretrained
from speechpt.config.schema import Config
from speechpt.interop.pretrained import HEAD, Pretrained
from speechpt.tasks.ctc import CtcTask
from speechpt.tasks.data2vec2 import Data2Vec2Task
from speechpt.tasks.self_distillation import SelfDistillationTask
from speechpt.tasks.wav2vec2 import Wav2Vec2Task
from speechpt.train.health import sound_model
from speechpt.train.task import RANDOM_WEIGHTS, Start, Task

# By `model._name`.
TASKS: dict[str, type[Task]] = {
    "wav2vec2": Wav2Vec2Task,
    "data2vec2": Data2Vec2Task,
    "self_distillation": SelfDistillationTask,
    "wav2vec_ctc": CtcTask,
}


def make_task(config: Config, start: Start = RANDOM_WEIGHTS) -> Task:
    return TASKS[config.model._name](config, start)


def open_model(name: str, language: str | None = None) -> Pretrained:
    """Open any checkpoint, and for a run folder never one that its log shows to have collapsed."""
    return sound_model(open_pretrained(name, language), make_task)


def check_heads(model: Pretrained) -> None:
    """Refuse a model whose heads do not fit its settings, without reading them. Opening it checked the encoder."""
    task = make_task(model.config)
    if model.has(HEAD):
        task.vocabulary = model.require_vocabulary()
    with torch.device("meta"):
        model.load_weights(task.build_model(), fresh=model.lacking())
