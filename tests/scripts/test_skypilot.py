"""The SkyPilot job's two scripts, run by bash with stand-ins for the programs that they start."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from speechpt import pretrain
from speechpt.errors import STOPPED

ROOT = Path(__file__).resolve().parents[2]
JOB = yaml.safe_load((ROOT / "scripts/skypilot.yaml").read_text())

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the job's scripts are for Linux")

# Records its arguments, and exits with the status in the variable `doctor` or `pretrain`. `python -c` is the real one.
STAND_IN = f"""#!/bin/bash
[ "$1" != -c ] || exec "{sys.executable}" "$@"
echo "$*" >>~/calls
case $3 in doctor | pretrain) exit "${{!3:-0}}" ;; esac
"""


def run_script(name, **variables):
    """Return the script's exit status, and the arguments of each program that it started."""
    home = Path.cwd()
    for program in (home / "speechpt-venv/bin/python", home / ".local/bin/uv", home / "bin/sudo"):
        program.parent.mkdir(parents=True, exist_ok=True)
        program.write_text(STAND_IN)
        program.chmod(0o755)
    (home / "calls").write_text("")
    env = JOB["envs"] | {"HOME": str(home), "PATH": f"{home}/bin:{os.defpath}", "DATA": "corpus", "SAVE_DIR": "run"}
    status = subprocess.run(["bash", "-c", JOB[name]], env=env | variables, stdin=subprocess.DEVNULL).returncode
    return status, [line.split() for line in (home / "calls").read_text().splitlines()]


def test_setup_installs_the_checkout_unless_the_checkpoints_would_be_lost():
    assert run_script("setup", SAVE_DIR="runs/base") == (2, [])
    status, calls = run_script("setup", SAVE_DIR="gs://bucket/run")
    assert status == 0
    assert calls[-1][:2] == ["pip", "install"] and calls[-1][-1] == ".[tpu,gcs]"


def test_a_new_run_is_checked_and_then_trained_with_arguments_that_speechpt_accepts(capsys):
    status, (doctor, training) = run_script("run", OVERRIDES="common.seed=7 criterion.loss_weights=[0.5,2]")
    assert status == 0
    assert doctor[:3] == ["-m", "speechpt", "doctor"]
    assert training == ["-m", "speechpt", "pretrain", *doctor[3:]]
    assert "--tpu" in training

    assert pretrain.main([*training[3:], "--print-config"]) == 0
    config = yaml.safe_load(capsys.readouterr().out)
    assert (config["task"]["data"], config["checkpoint"]["save_dir"]) == ("corpus", "run")
    assert (config["common"]["seed"], config["criterion"]["loss_weights"]) == (7, [0.5, 2])


def test_a_failed_check_trains_nothing():
    status, calls = run_script("run", doctor="2")
    assert (status, [call[2] for call in calls]) == (2, ["doctor"])


def test_a_resumed_run_skips_the_doctor_and_only_a_saved_stop_restarts_without_limit():
    Path("run").mkdir()
    Path("run/config.yaml").touch()
    status, calls = run_script("run", pretrain=str(STOPPED))
    assert [call[2] for call in calls] == ["pretrain"]
    recovery = JOB["resources"]["job_recovery"]
    assert recovery["recover_on_exit_codes"] == [status] == [STOPPED]
    assert recovery["max_restarts_on_errors"] > 0
