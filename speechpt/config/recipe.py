"""The rule by which a self-sizing recipe follows its corpus and its model. docs/recipes.md gives the sources."""

import math
from typing import NamedTuple

from speechpt.config.schema import Config


class Recipe(NamedTuple):
    """The numbers of a run that no budget limits."""

    updates: int
    batch_seconds: float  # of audio in an update
    micro_batch_seconds: float  # the most that one device is given at a time
    lr: float
    head_lr: float | None = None
    head_only: float = 0.0  # the share of the run that trains the head alone
    masks: bool = False  # whether fine-tuning masks its input, given enough passes to overfit
    model: str = ""  # the kind of model, in words


def recipe_for(config: Config, hours: float, knows_letters: bool) -> Recipe:
    """Return the recipe for `hours` of speech. `knows_letters` is whether the model's head has most of its symbols."""
    model, seconds = config.model, 3600 * hours
    if model.COMMAND == "pretrain":
        updates = round(10_000 * math.sqrt(max(1, hours / 100)))
        recipe = Recipe(updates, 1500, 75, lr=1e-4, model="a pretrained model")
        if model._name == "data2vec2":
            recipe = Recipe(updates, 1000, 62.5, lr=1.5e-4, model="a data2vec 2.0 model")
        if model._name == "self_distillation":  # each kind of encoder has the rate that it fine-tunes at
            lr = 5e-5 if model.is_conformer else 1e-4 if model.layer_norm_first else 3e-4
            recipe = Recipe(updates, 1500, 25 if model.is_conformer else 50, lr, model="a model with no quantizer")
            return _with_batch_of_at_most(config, recipe, seconds / 200)  # 50 passes, since no score ends it early
        return _with_batch_of_at_most(config, recipe, seconds / 16)

    batch = 200 if hours <= 10 else 400
    updates = min(round(2000 * math.sqrt(max(1, hours))), 20_000)
    updates = max(updates, round(20 * seconds / batch))  # a large corpus still gets 20 passes
    narrow = max(1, 768 / model.encoder_embed_dim)  # a model that is narrower than Base needs a higher rate
    recipe = Recipe(updates, batch, 50, lr=1e-4, head_lr=1e-3, masks=True)
    if getattr(model, "adapters_only", False):
        recipe = recipe._replace(updates=updates // 2, lr=1e-3, model="adapters")
    elif model.is_conformer:  # its blocks take twice the memory of XLS-R's
        recipe = recipe._replace(micro_batch_seconds=25, lr=5e-5, masks=False, model="w2v-BERT")
        recipe = recipe._replace(head_only=0.0 if knows_letters else 0.1)
    elif knows_letters and model.family == "omnilingual":
        recipe = recipe._replace(lr=1e-5, head_lr=1e-4, masks=False, model="Omnilingual's CTC model")
    elif knows_letters:
        lr, head_lr = (1e-4, 1e-3) if model.layer_norm_first else (3e-4, 5e-3)
        recipe = recipe._replace(lr=narrow * lr, head_lr=head_lr, model="a CTC model that knows most of the letters")
    else:
        lr, head_lr = (1e-4, 1e-3) if model.layer_norm_first else (2e-4, 1e-2)
        recipe = recipe._replace(
            lr=narrow * lr, head_lr=head_lr, head_only=0.1, model="an encoder with a head to train"
        )
    return _with_batch_of_at_most(config, recipe, seconds / 8)


def _with_batch_of_at_most(config: Config, recipe: Recipe, seconds: float) -> Recipe:
    return recipe._replace(batch_seconds=min(recipe.batch_seconds, seconds), lr=rate_for(config, recipe, seconds))


def rate_for(config: Config, recipe: Recipe, batch_seconds: float) -> float:
    """Return the peak rate for a batch that may be smaller than the recipe's. It is never above the recipe's.

    It follows the square root of the batch in pretraining. In fine-tuning that learns too slowly, so the cube root.
    """
    share = min(1, batch_seconds / recipe.batch_seconds)
    if share == 1:
        return recipe.lr
    return float(f"{recipe.lr * share ** (1 / 2 if config.model.COMMAND == 'pretrain' else 1 / 3):.2g}")


def masks_for(recipe: Recipe, passes: float) -> tuple[float, float]:
    """Return the probabilities of time and channel masks. They slow learning, so a run of few passes has none."""
    strength = recipe.masks * min(1, max(0, (passes - 10) / 20))
    return round(0.3 * strength, 2), round(0.1 * strength, 2)
