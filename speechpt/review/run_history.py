"""A run's curves, and what its log shows to have gone wrong."""

import itertools
import math
from contextlib import suppress
from typing import Any

import numpy as np

from speechpt.checkpoint.format import Checkpoint
from speechpt.checkpoint.run_folder import RunFolder
from speechpt.data.bad_files import LIST, SKIPPED
from speechpt.tasks import make_task
from speechpt.train.health import STARVED_SECONDS, STARVED_SHARE
from speechpt.util.console import count

POINTS = 200  # of a curve
WORSE = 1.1  # times its lowest value, at which a score has clearly risen
UNLEARNT = 70.0  # percent of letters wrong, above which a model writes nothing of use

Line = dict[str, Any]


def describe_run(checkpoint: Checkpoint) -> dict[str, Any] | None:
    """Return nothing for a checkpoint that has no log beside it."""
    run = RunFolder(checkpoint.folder.parent)
    train = [line for line in run.log_lines() if line["split"] == "train"]
    valid = [line for line in run.validations().values() if "cer" in line]
    if not train and not valid:
        return None
    charts = {
        "Loss, in bits for each clip": {"training": _points(train, "loss"), "validation": _points(valid, "loss")},
        "Errors in validation, %": {"letters": _points(valid, "cer"), "words": _points(valid, "wer")},
    }
    curves = [
        {"title": title, "lines": drawn}
        for title, lines in charts.items()
        if (drawn := [{"name": name, "points": points} for name, points in lines.items() if points])
    ]
    findings = [*_of_validation(checkpoint, valid), *_of_training(train), *_of_files(run)]
    last, planned = max(line["num_updates"] for line in train + valid), checkpoint.config.optimization.max_update
    if last < planned:
        findings.append(f"Its log ends at update {last:,} of {planned:,}: it stopped early, or is still running.")
    return {"curves": curves, "findings": findings}


def validation_of(checkpoint: Checkpoint) -> Line | None:
    """Return the log's validation of this very checkpoint."""
    run, progress = RunFolder(checkpoint.folder.parent), checkpoint.progress
    return (run.averages() if progress.averaged else run.validations()).get(progress.update)


def _points(lines: list[Line], key: str) -> list[list[float]]:
    points = np.array([(x["num_updates"], x[key]) for x in lines if math.isfinite(x.get(key, math.nan))])
    groups = np.array_split(points, min(POINTS, len(points))) if len(points) else []
    return [group.mean(0).round(2).tolist() for group in groups]


def _of_validation(checkpoint: Checkpoint, valid: list[Line]) -> list[str]:
    trained = [line for line in valid if line["num_updates"]]
    if not trained:
        return ["It was not validated, so nothing shows how it does on new speech."]
    last = trained[-1]
    faults = make_task(checkpoint.config).diagnose("valid", last).values()
    if findings := [f"At update {last['num_updates']:,}, {fault}" for fault in faults if fault]:
        return findings
    best, lowest = (min(trained, key=lambda line: line[key]) for key in ("cer", "loss"))
    if valid[0] is not trained[0] and best["cer"] > valid[0]["cer"]:
        findings.append(
            f"Training made the model worse: its letter errors were {valid[0]['cer']:.1f}% at the start, and at best "
            f"{best['cer']:.1f}% afterwards. Try a lower optimization.lr."
        )
    elif best["cer"] > UNLEARNT:
        findings.append(
            f"The model has not learnt to write: its letter errors were {best['cer']:.1f}% at best. The likely causes "
            "are too few updates, and transcripts that do not match their clips."
        )
    if last["cer"] > WORSE * best["cer"] + 1:
        findings.append(
            f"Letter errors rose from {best['cer']:.1f}% at update {best['num_updates']:,} to {last['cer']:.1f}% at "
            "the end. The likely causes are too many passes over a small corpus, and too high a rate."
        )
    elif last["loss"] > WORSE * lowest["loss"]:
        findings.append(
            f"The validation loss was lowest at update {lowest['num_updates']:,}, and has risen by "
            f"{last['loss'] / (lowest['loss'] or math.inf) - 1:.0%}: the model is learning its training clips by heart."
        )
    elif len(trained) > 2 and min(line["cer"] for line in trained[:-1]) > WORSE * last["cer"]:
        findings.append("Letter errors were still falling at the end, so a longer run may do better.")
    return findings


def _of_training(train: list[Line]) -> list[str]:
    findings = []
    if broken := [line["num_updates"] for line in train if not math.isfinite(line.get("loss", 0))]:
        findings.append(f"The loss was not a number in {count(len(broken), 'line')}, first at update {broken[0]:,}.")
    counters = itertools.pairwise([0, *(line.get("skipped", 0) for line in train)])  # a restart begins again at 0
    if skipped := sum(new - old if new >= old else new for old, new in counters):
        findings.append(f"It skipped {count(int(skipped), 'update')}, for gradients that were not finite.")
    timed = [line for line in train[1:] if "train_wall" in line and "data_wait" in line]
    seconds = sum(line["train_wall"] for line in timed)
    waited = sum(line["train_wall"] * line["data_wait"] for line in timed)
    if seconds > STARVED_SECONDS and waited > STARVED_SHARE * seconds:
        findings.append(f"It waited for audio {waited / seconds:.0%} of the time. Raise dataset.num_workers.")
    return findings


def _of_files(run: RunFolder) -> list[str]:
    with suppress(OSError):
        if skipped := (run.place / LIST).read().count(f"\t{SKIPPED}".encode()):
            return [f"It could not read {count(skipped, 'file')}, which {LIST} in its folder lists."]
    return []
