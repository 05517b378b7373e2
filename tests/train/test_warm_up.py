"""Start-up compiles each program that the rest of the run will use, and no other."""

import shutil
from pathlib import Path

import pytest

from speechpt import finetune, pretrain
from speechpt.backend.choose import open_backend
from speechpt.tasks import make_task
from speechpt.train.loop import Trainer
from speechpt.train.task import Phase
from speechpt.train.warm_up import phases_in
from tests.support import SHRUNK, arguments, finetuning, needs_xla, tiny

TWO_BUCKETS = ["task.num_batch_buckets=2", "task.max_sample_size=40000", "dataset.max_tokens=80000"]
EACH_UPDATE = ["checkpoint.save_interval_updates=1", "checkpoint.keep_interval_updates=0"]
UNVALIDATED = "dataset.disable_validation=true"


@pytest.fixture
def start_up(monkeypatch):
    """A function that runs a command on XLA, and returns how many programs ran before the loop.

    Those that an earlier test compiled count too. The loop itself must compile nothing.
    """
    backend, train, seen = open_backend("tpu"), Trainer.train, []
    from torch_xla.debug import metrics

    def counts():
        compiled = backend.counters()["compiles"]
        return compiled, compiled + (metrics.counter_value("CachedCompile") or 0)

    monkeypatch.setattr(Trainer, "train", lambda *args: seen.append(counts()) or train(*args))

    def run(command, options):
        _, before = counts()
        assert command.main(["--tpu", *options]) == 0
        compiled, after = seen.pop()
        assert counts()[0] == compiled
        return after - before

    return run


def go_back_to(update):
    for folder in Path("run").glob("checkpoint_*"):
        if int(folder.name.removeprefix("checkpoint_")) > update:
            shutil.rmtree(folder)


@needs_xla
def test_pretraining_compiles_the_buckets_that_are_left(start_up, manifests, capsys):
    options = arguments(manifests, "run", *SHRUNK, *TWO_BUCKETS, *EACH_UPDATE)
    assert start_up(pretrain, options) == 4
    assert "Compiling 4 programs: 2 for training, 1 for the optimizer, 1 for validation." in capsys.readouterr().err
    go_back_to(2)
    assert start_up(pretrain, options) == 4
    go_back_to(5)
    assert start_up(pretrain, options) == 3  # one update is left, and so one bucket
    go_back_to(5)
    assert start_up(pretrain, [*options, UNVALIDATED]) == 2
    assert start_up(pretrain, options) == 1  # only the last validation is missing


@needs_xla
def test_fine_tuning_compiles_the_phases_that_are_left(start_up, labelled, origin):
    def options(run, *more):
        return finetuning(labelled, origin, run, "task.num_batch_buckets=1", UNVALIDATED, *EACH_UPDATE, *more)

    assert start_up(finetune, options("run")) == 4  # a step and an optimizer for the head, and again for everything
    go_back_to(2)
    assert start_up(finetune, options("run")) == 2
    assert start_up(finetune, options("never_frozen", "model.freeze_finetune_updates=0")) == 2
    assert start_up(finetune, options("always_frozen", "model.freeze_finetune_updates=4")) == 2


@pytest.mark.parametrize(
    ("updates", "expected"),
    [
        (range(1, 10), [(3, range(1, 4)), (5, range(4, 6)), (99, range(6, 10))]),
        (range(3, 5), [(3, range(3, 4)), (5, range(4, 5))]),
        (range(4, 6), [(5, range(4, 6))]),
        (range(7, 7), []),
    ],
)
def test_updates_are_divided_among_the_phases(updates, expected):
    task = make_task(tiny())
    task.phases = lambda: [Phase(0), Phase(3), Phase(5), Phase(99), Phase()]
    assert [(phase.last_update, part) for phase, part in phases_in(updates, task)] == expected
