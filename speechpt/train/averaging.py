"""At a run's end, average its best checkpoints, and keep the mean if it scores better than the best of them."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from speechpt.checkpoint.format import Checkpoint, DamagedError, Progress, Snapshot
from speechpt.checkpoint.run_folder import AVERAGE, RunFolder
from speechpt.train.ranking import best_first, scores_of
from speechpt.train.report import Reporter
from speechpt.train.step import TrainStep
from speechpt.train.task import Task, Tensors, Values
from speechpt.util.console import say


def wants_average(task: Task) -> bool:
    config = task.config
    has_best = bool(task.ranked_by) and not config.checkpoint.no_save and not config.dataset.disable_validation
    return has_best and config.checkpoint.average_best > 1


def to_average(task: Task, run: RunFolder, progress: Progress) -> list[Values]:
    """Return the validations of the checkpoints to average, the best first, or none if that is done or not wanted."""
    if not wants_average(task):
        return []
    saved = [update for update in run.checkpoints() if progress.ranked_from <= update <= progress.update]
    lines = (line for update, line in run.validations().items() if update in saved and not task.is_starting(line))
    best = best_first(task, lines)[: task.config.checkpoint.average_best]
    done = run.averages().get(progress.update, {}).get("averaged") == _updates(best)
    return [] if done or len(best) < 2 else best


def average_best(step: TrainStep, run: RunFolder, report: Reporter, validate: Callable[[], Values]) -> bool:
    """Score the mean in the step's model, which cannot train on afterwards. Return False if that was cut short.

    Every rank calls this. The log's line comes last, so a run that is killed before it averages again.
    """
    task, ranks, progress = step.task, step.backend.ranks, report.progress
    best: list[Values] = []
    mean: Tensors = {}
    with ranks.sync_errors():
        if report.log:
            report.log.flush(durably=True)
            best = to_average(task, run, progress)
            mean = _mean(run, _updates(best))
    if not ranks.anyone(bool(mean)):
        return True
    for name, tensor in step.model.state_dict(keep_vars=True).items():
        value = ranks.gather(mean.get(name))[0]
        assert value is not None
        with torch.no_grad():
            tensor.copy_(value.to(tensor.dtype))  # from the host, which needs no program
    step.backend.launch()
    values = validate()
    if values["partial"]:
        return False

    with ranks.sync_errors():
        if ranks.leader:
            updates = _updates(best)
            scores = scores_of(task, values | {"num_updates": progress.update})
            kept = bool(scores) and task.sort_key(scores) < task.sort_key(best[0])
            if kept:
                run.add(Snapshot(task.config, replace(progress, averaged=updates), mean, {}, task.vocabulary), AVERAGE)
                run.record_best(progress.update, scores, AVERAGE)
            else:
                run.forget_average()
            report.average(values | {"averaged": updates, "kept": kept})
            verdict = f"is the best, and is saved as {run.place / AVERAGE}"
            if not kept:
                verdict = f"is no better than update {best[0]['num_updates']}, which stays the best"
            say(f"The mean of updates {', '.join(map(str, updates))} {verdict}.")
    return True


def _updates(lines: list[Values]) -> list[int]:
    return sorted(line["num_updates"] for line in lines)


def _mean(run: RunFolder, updates: list[int]) -> Tensors:
    """Return the mean of these checkpoints' weights. One that is the same in all of them stays exactly as it is."""
    try:
        checkpoints = [Checkpoint(run.checkpoints()[update]) for update in updates]
    except DamagedError as error:
        say(f"Warning: {error.problem}, so the best checkpoints are not averaged.")
        return {}

    def mean_of(name: str) -> Tensor:
        tensors = [checkpoint.tensors[name].read() for checkpoint in checkpoints]
        return torch.stack(tensors).double().mean(0).to(tensors[0].dtype)

    return {name: mean_of(name) for checkpoint in checkpoints[:1] for name in checkpoint.tensors}
