"""The values that a config key accepts."""

import re
from collections.abc import Callable
from copy import copy
from dataclasses import field
from typing import Any, NamedTuple


class Rule(NamedTuple):
    accepts: Callable[[Any], bool]
    wanted: str  # completes "it must be ..."


def one_of(*choices: str) -> Rule:
    return Rule(lambda value: value in choices, f"one of {', '.join(choices)}")


def words_of(text: str) -> list[str]:
    """Split `a,b` or `[a, b]`."""
    return re.findall(r"[^\s,\[\]]+", text)


CUDA_OPTIONS = ("flash", "autotune", "graphs")
SOME_CUDA_OPTIONS = Rule(lambda value: set(words_of(value)) <= set(CUDA_OPTIONS), f"any of {','.join(CUDA_OPTIONS)}")
POSITIVE = Rule(lambda value: value > 0, "above 0")
NOT_NEGATIVE = Rule(lambda value: value >= 0, "0 or more")
PROBABILITY = Rule(lambda value: 0 <= value <= 1, "a probability, from 0 to 1")
DROPOUT = Rule(lambda value: 0 <= value < 1, "a probability, from 0 to below 1")
NOT_EMPTY = Rule(lambda value: value != "", "some text")
LANGUAGE = Rule(lambda value: bool(re.fullmatch(r"[\w-]+", value)), "a code of letters, digits, - and _, such as swh")
SPAN_LENGTHS = one_of("static", "uniform", "normal", "poisson")
BETAS = Rule(lambda value: len(value) == 2 and all(0 <= beta < 1 for beta in value), "two numbers from 0 to below 1")
LOSS_WEIGHTS = Rule(
    lambda value: len(value) == 2 and min(value) >= 0, "[diversity weight, feature penalty weight], each 0 or more"
)
WEIGHTS = Rule(lambda value: min(value) > 0, "a number above 0 for each corpus, such as [0.7, 0.3]")
PHASES = Rule(
    lambda value: len(value) == 3 and min(value) >= 0 and abs(sum(value) - 1) < 1e-6, "three shares that add up to 1"
)
TEMPERATURES = Rule(
    lambda value: len(value) == 3 and min(value) > 0 and value[2] <= 1,
    "[start, floor, decay], each above 0 and the decay at most 1",
)
SPEEDS = Rule(lambda value: min(value) >= 0.5 and max(value) <= 2, "factors from 0.5 to 2, such as [0.9, 1.0, 1.1]")
DECIBELS = Rule(
    lambda value: len(value) <= 2 and -100 <= value[0] <= value[-1] <= 100,
    "[lowest, highest] in dB from -100 to 100, such as [5, 20]",
)


def key(default: Any, rule: Rule) -> Any:
    """Declare a dataclass field whose values must pass `rule`."""
    if isinstance(default, list):
        return field(default_factory=lambda: copy(default), metadata={"rule": rule})
    return field(default=default, metadata={"rule": rule})
