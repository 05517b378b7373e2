"""Choosing a card, SLURM's variables and NCCL's errors, with stand-ins for what only a cluster has."""

import os

import pytest
import torch

from speechpt.backend import cards
from speechpt.backend.choose import open_backend
from speechpt.backend.launch import Launched, has_its_own_cores, launched, rendezvous
from speechpt.backend.ranks import Ranks
from speechpt.errors import JobError, UserError
from speechpt.util.process import usable_cores

TASK = {
    "SLURM_JOB_ID": "4711",
    "SLURM_STEP_ID": "0",
    "SLURM_NTASKS": "7",
    "SLURM_STEP_NUM_TASKS": "7",
    "SLURM_STEP_TASKS_PER_NODE": "3,2(x2)",
    "SLURM_STEP_NODELIST": "gpu-a[07-08,12],other",
    "SLURM_PROCID": "6",
    "SLURM_NODEID": "2",
    "SLURM_LOCALID": "1",
}


@pytest.fixture
def variables(monkeypatch):
    monkeypatch.setattr(os, "environ", environment := {})
    return environment


@pytest.fixture
def machine(monkeypatch):
    def install(gpus=1, capability=(8, 0), built="sm_75 sm_80 sm_90 sm_100 compute_100"):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: gpus > 0)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "The Card")
        monkeypatch.setattr(torch.cuda, "get_arch_list", built.split)

    return install


def test_sruns_tasks_are_ranks_that_meet_at_the_first_machine(variables):
    variables |= TASK
    assert launched() == Launched(6, 7, 1, 2, by_slurm=True)
    assert rendezvous() == "env://" and variables["MASTER_ADDR"] == "gpu-a07"
    port = variables.pop("MASTER_PORT")
    variables |= {"SLURM_STEP_ID": "1", "MASTER_ADDR": "chosen"}
    rendezvous()
    assert variables["MASTER_ADDR"] == "chosen" and 1024 < int(variables["MASTER_PORT"]) != int(port) < 32768


def test_cores_that_srun_has_divided_are_not_divided_again(variables):
    variables |= TASK
    assert not has_its_own_cores()
    variables["SLURM_CPUS_PER_TASK"] = str(usable_cores())
    assert has_its_own_cores()


def test_a_batch_script_a_shell_and_torchrun_are_not_sruns_tasks(variables):
    variables |= {"SLURM_JOB_ID": "4711", "SLURM_NTASKS": "7", "SLURM_PROCID": "0", "SLURM_LOCALID": "0"}
    assert launched() == Launched()
    variables |= TASK | {"SLURM_PTY_PORT": "40000"}
    assert launched() == Launched()
    del variables["SLURM_PTY_PORT"]
    variables |= {"RANK": "5", "WORLD_SIZE": "8", "LOCAL_RANK": "3", "LOCAL_WORLD_SIZE": "4"}
    assert launched() == Launched(5, 8, 3, 4)
    variables.clear()
    variables["SLURM_STEP_NUM_TASKS"] = "2"
    with pytest.raises(UserError, match="let it run torchrun"):
        launched()


def test_each_rank_takes_a_card_of_its_own(variables, machine):
    variables |= TASK
    for gpus, index in ((4, 1), (1, 0)):  # with --gpus-per-task, a task sees one
        machine(gpus)
        assert cards.choose_card("cuda").index == index
    variables.clear()
    variables |= {"RANK": "6", "WORLD_SIZE": "8"}  # with no LOCAL_RANK
    machine(4)
    assert cards.choose_card("cuda").index == 2


@pytest.mark.parametrize(
    ("capability", "built", "advice"),
    [
        ((8, 6), "sm_75 sm_80", None),
        ((12, 0), "sm_90a compute_90", None),
        ((9, 4), "gfx942", None),
        ((7, 0), "sm_75 sm_80 compute_80", "CUDA 12.6"),
        ((12, 0), "sm_80 sm_90", "a newer CUDA"),
    ],
)
def test_a_card_without_kernels_is_named(capability, built, advice, variables, machine):
    machine(1, capability, built)
    if not advice:
        assert cards.choose_card("cuda") == torch.device("cuda", 0)
        return
    with pytest.raises(UserError, match=rf"no kernels for The Card.*{advice}.*--device cpu"):
        open_backend(None)


def test_a_card_that_torch_does_not_find_is_not_passed_over_in_silence(
    variables, machine, monkeypatch, tmp_path, capsys
):
    machine(gpus=0)
    monkeypatch.setattr(cards, "DRIVER", str(tmp_path))
    assert open_backend(None).name == "CPU" and not capsys.readouterr().err
    (tmp_path / "0000:01:00.0").mkdir()
    assert open_backend(None).name == "CPU" and "has an NVIDIA GPU" in capsys.readouterr().err
    variables["CUDA_VISIBLE_DEVICES"] = ""
    assert open_backend(None).name == "CPU" and not capsys.readouterr().err


def test_nccls_own_cause_is_kept():
    text = "NCCL error in: NCCLUtils.cpp:94, unhandled system error\nLast error:\nno room in /dev/shm/nccl-x"
    with (
        pytest.raises(JobError, match=r"(?s)NCCL failed on rank 0.*no room in /dev/shm/nccl-x$"),
        Ranks().communicating(),
    ):
        raise RuntimeError(f"{text}\nException raised from create at NCCLUtils.cpp:94\nframe #0")
