"""The SkyPilot job's two scripts, run by bash with stand-ins for the programs that they start."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from speechpt.__main__ import main
from speechpt.errors import BAD_INPUT, JOB_FAILED, STOPPED
from tests.support import needs_xla, python

ROOT = Path(__file__).resolve().parents[2]
JOB = yaml.safe_load((ROOT / "scripts/skypilot.yaml").read_text())
OUT_OF_HOURS = 124

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the job's scripts are for Linux")

# Records its arguments, and exits with the status in the variable `doctor` or `pretrain`. `python -c` is the real one,
# but for the import of torch_xla. With `endless`, it trains until a signal, and then saves.
STAND_IN = f"""#!/bin/bash
[[ $1 != -c || $2 == *torch_xla* ]] || exec "{sys.executable}" "$@"
echo "$*" >>~/calls
if [[ $3 == pretrain && $endless ]]; then
  trap 'echo saved >>~/calls; exit 75' TERM
  while sleep 0.1; do :; done
fi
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


def test_only_the_code_is_uploaded():
    assert "workdir" not in JOB
    assert sorted(JOB["file_mounts"].values()) == ["./README.md", "./configs", "./pyproject.toml", "./speechpt"]
    assert all(target == f"~/speechpt{source[1:]}" for target, source in JOB["file_mounts"].items())


@pytest.mark.parametrize(
    "wrong",
    [
        {"SAVE_DIR": "runs/base"},
        {"MAX_HOURS": "a day"},
        {"COMMAND": "lm"},
        {"OVERRIDES": "optimization.stop_time_hours=8"},
    ],
)
def test_setup_refuses_a_job_that_would_lose_its_run_or_never_end(wrong):
    assert run_script("setup", **{"SAVE_DIR": "gs://bucket/run"} | wrong) == (2, [])


@needs_xla
def test_setup_installs_the_code_and_imports_torch_xla():
    status, (*_, installing, importing) = run_script("setup", SAVE_DIR="gs://bucket/run")
    assert status == 0 and installing[:2] == ["pip", "install"] and installing[-1].endswith("/speechpt[tpu,gcs]")
    assert "torch_xla" in importing and python("-c", " ".join(importing[1:])).returncode == 0


def test_a_python_that_has_its_library_linked_in_loads_its_own_copy(monkeypatch):
    from speechpt.backend import choose

    opened = []

    def open_library(name, mode=0):
        if mode & os.RTLD_NOLOAD:
            raise OSError
        opened.append(name)

    monkeypatch.setattr("ctypes.CDLL", open_library)
    monkeypatch.setattr("sysconfig.get_config_var", {"LDVERSION": "3.11", "LIBDIR": "/uv/lib"}.get)
    choose.load_libpython()
    assert opened == ["/uv/lib/libpython3.11.so.1.0"]


@pytest.mark.parametrize("job", ["pretrain", "finetune"])
def test_a_new_run_is_checked_and_then_trained_with_arguments_that_speechpt_accepts(job, capsys):
    status, (doctor, training) = run_script(
        "run", COMMAND=job, OVERRIDES="common.seed=7 optimizer.adam_betas=[0.5,0.6]"
    )
    assert status == 0 and training[:4] == ["-m", "speechpt", job, "--tpu"]
    assert doctor == ["-m", "speechpt", "doctor", *["--finetune"] * (job == "finetune"), *training[3:]]

    assert main([*training[2:], "--print-config"]) == 0
    config = yaml.safe_load(capsys.readouterr().out)
    assert (config["task"]["data"], config["checkpoint"]["save_dir"]) == ("corpus", "run")
    assert (config["common"]["seed"], config["optimizer"]["adam_betas"]) == (7, [0.5, 0.6])


def test_a_failed_check_trains_nothing():
    status, calls = run_script("run", doctor="2")
    assert (status, [call[2] for call in calls]) == (2, ["doctor"])


@pytest.mark.parametrize("ending", [0, 1, BAD_INPUT, JOB_FAILED, STOPPED])
def test_a_resumed_run_skips_the_doctor_and_is_retried_only_if_that_can_help(ending):
    Path("run").mkdir()
    Path("run/config.yaml").touch()
    status, calls = run_script("run", pretrain=str(ending))
    assert (status, [call[2] for call in calls]) == (ending, ["pretrain"])
    recovery = JOB["resources"]["job_recovery"]
    assert (status in recovery["recover_on_exit_codes"]) == (ending in (JOB_FAILED, STOPPED))
    assert recovery["max_restarts_on_errors"] == 0


def test_the_job_saves_and_ends_at_its_limit_and_a_new_slice_does_not_extend_it():
    Path("run").mkdir()
    Path("run/config.yaml").touch()
    status, calls = run_script("run", MAX_HOURS="0.0012", SKYPILOT_TASK_ID="first", endless="yes")
    assert (status, calls[-1]) == (OUT_OF_HOURS, ["saved"])
    assert run_script("run", SKYPILOT_TASK_ID="first") == (OUT_OF_HOURS, [])
    assert run_script("run", SKYPILOT_TASK_ID="second")[0] == 0
