"""Record what a release computes and stores: `python record.py DEST`, with that release's checkout on PYTHONPATH.

`b82ab78/` was written this way, and `49273cf/` with `--runs-only`. Never record them again with later code: they are
what later code is held to.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml

from speechpt import finetune, pretrain
from speechpt.train.step import TrainStep
from tests.support import read_log, write_labelled_corpus

SETTINGS = ["--device", "cpu", "--config", "tiny", "task.data=corpus", "optimization.max_update=20"]
SETTINGS += ["common.log_interval=1", "dataset.validate_interval_updates=5"]
COMMANDS = {"pretrain": (pretrain, []), "finetune": (finetune, ["model.w2v_path=pretrain/checkpoint_10"])}


def record_run(name, dest):
    """Keep the log of a whole run, and the folder of the same run stopped at update 10."""
    command, more = COMMANDS[name]
    assert command.main([*SETTINGS, *more, f"checkpoint.save_dir=whole_{name}"]) == 0
    (dest / f"{name}.jsonl").write_text("".join(json.dumps(line) + "\n" for line in read_log(f"whole_{name}")))

    begin = TrainStep.begin

    def begin_and_stop(step, number):
        begin(step, number)
        if number == 10:
            os.kill(os.getpid(), signal.SIGTERM)

    TrainStep.begin = begin_and_stop
    assert command.main([*SETTINGS, *more, f"checkpoint.save_dir={name}"]) == 75
    TrainStep.begin = begin
    shutil.copytree(name, dest / name, ignore=shutil.ignore_patterns("tensorboard"))


def record_scores(dest):
    """Keep the stopped pretraining run's validation in one bucket."""
    command = ["evaluate", "pretrain", "--device", "cpu", "--data", "corpus", "--json", "task.num_batch_buckets=1"]
    (dest / "scores.jsonl").write_bytes(subprocess.check_output([sys.executable, "-m", "speechpt", *command]))


def record_configs(dest):
    """Keep every shipped config as it resolves: alone, and from a pre-norm model."""
    pre_norm = ["model.layer_norm_first=true", "model.encoder_embed_dim=128"]
    pre_norm += ["optimization.max_update=1", "checkpoint.save_dir=pre_norm"]
    assert pretrain.main([*SETTINGS, *pre_norm]) == 0
    requests = [["pretrain", "--config", name] for name in pretrain.CONFIGS]
    requests += [["pretrain", "--config", "continue", "checkpoint.finetune_from_model=pre_norm"]]
    for name in finetune.CONFIGS:
        requests += [["finetune", "--config", name], ["finetune", "--config", name, "model.w2v_path=pre_norm"]]
    with (dest / "configs.jsonl").open("w") as file:
        for request in requests:
            printed = subprocess.check_output([sys.executable, "-m", "speechpt", *request, "--print-config"])
            print(json.dumps({"command": request, "config": yaml.safe_load(printed)}), file=file)


if __name__ == "__main__":
    destination = Path(sys.argv[1]).resolve()
    destination.mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        write_labelled_corpus(Path(scratch, "corpus"))
        record_run("pretrain", destination)
        record_run("finetune", destination)
        if "--runs-only" not in sys.argv:
            record_scores(destination)
            record_configs(destination)
