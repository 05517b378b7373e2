"""What a run's validations say: which checkpoints are the best, and whether more training still helps."""

import math
from collections.abc import Iterable

from speechpt.train.schedules import warmup_updates
from speechpt.train.task import Task, Values


def scores_of(task: Task, line: Values) -> Values:
    """Return the scores that rank a validation, or nothing if it cannot be ranked. Nor can the baseline at update 0."""
    scores = {name: line.get(name, math.nan) for name in task.ranked_by}
    usable = line["num_updates"] and not line.get("partial") and all(map(math.isfinite, scores.values()))
    return scores if usable and not task.defect(line) else {}


def best_first(task: Task, lines: Iterable[Values]) -> list[Values]:
    """Return the validations that can be ranked, the best first. Of equal ones, the earlier wins."""
    ranked = (line for line in lines if scores_of(task, line))
    return sorted(ranked, key=lambda line: (task.sort_key(line), line["num_updates"]))


def has_plateaued(task: Task, lines: Iterable[Values]) -> bool:
    """Return whether the last `checkpoint.patience` validations brought no new best in any score that is watched.

    The count starts after the warm-up, in the last phase, and once the model has begun to learn.
    """
    patience = task.config.checkpoint.patience
    if patience <= 0 or not task.ranked_by:
        return False
    settled = max([warmup_updates(task.config), *(phase.last_update for phase in task.phases()[:-1])])
    best = dict.fromkeys(task.watched, math.inf)
    waited = 0
    for line in lines:
        if line.get("partial") or not line["num_updates"]:
            continue
        if task.is_starting(line):
            waited = 0
            continue
        better = {name: line[name] for name in best if scores_of(task, line) and line[name] < best[name]}
        best |= better
        waited = 0 if better or line["num_updates"] <= settled else waited + 1
    return waited >= patience
