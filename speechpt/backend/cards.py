"""Choose this process's GPU, or say why this build of torch cannot use it."""

import os
import re

import torch

from speechpt.backend.launch import launched
from speechpt.errors import UserError

DRIVER = "/proc/driver/nvidia/gpus"  # has a folder for each card, whether or not torch can use it
OTHER_BUILD = "Install a build of torch for {}, as pytorch.org's page on previous versions shows."


def choose_card(name: str) -> torch.device:
    """Return the device for `cuda` or `cuda:k`."""
    job, named = launched(), name.partition(":")[2]
    present = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if job.local_ranks > 1 and named:
        raise UserError(
            f"--device {name} would put {job.local_ranks} ranks on one GPU. Give --device cuda, and choose the GPUs "
            "with CUDA_VISIBLE_DEVICES."
        )
    sees_only_its_own = present == 1 and job.by_slurm  # as with `srun --gpus-per-task 1`
    if 0 < present < job.local_ranks and not sees_only_its_own:
        raise UserError(
            f"each of this machine's {job.local_ranks} ranks needs a GPU, and torch finds {present}. "
            f"Start at most {present}."
        )
    index = int(named) if named else job.local_rank % max(1, present)
    if index >= present:
        choices = ", ".join(["cpu", *(f"cuda:{number}" for number in range(present))])
        raise UserError(
            f"--device {name}: torch {torch.__version__} finds no such GPU. The choices are: {choices}. "
            f"{unused_card()}".strip()
        )
    _check_has_kernels(index)
    return torch.device("cuda", index)


def unused_card() -> str:
    """Return what to do if this machine has a card that torch does not find, and otherwise nothing."""
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if hidden or torch.cuda.is_available() or not os.path.isdir(DRIVER) or not os.listdir(DRIVER):
        return ""
    if not torch.version.cuda:
        return f"This machine has an NVIDIA GPU, but this torch has no CUDA. {OTHER_BUILD.format('CUDA')}"
    return (
        f"This machine has an NVIDIA GPU that torch cannot use. Its driver may be too old for CUDA {torch.version.cuda}"
        f". {OTHER_BUILD.format('the CUDA version that nvidia-smi names')}"
    )


def _check_has_kernels(index: int) -> None:
    """A card runs machine code for its own generation, up to its own version, and PTX for any older one."""
    major, minor = torch.cuda.get_device_capability(index)
    built = [
        (kind, int(x)) for kind, x in re.findall(r"(sm|compute)_([0-9]+)", " ".join(torch.cuda.get_arch_list()))
    ]  # none under ROCm
    if not built or any(x <= 10 * major + minor and (kind == "compute" or x // 10 == major) for kind, x in built):
        return
    wanted = "CUDA 12.6" if 10 * major + minor < min(x for _, x in built) else "a newer CUDA"
    raise UserError(
        f"torch {torch.__version__} has no kernels for {torch.cuda.get_device_name(index)}, whose compute capability "
        f"is {major}.{minor}; it was built for {', '.join(torch.cuda.get_arch_list())}. {OTHER_BUILD.format(wanted)} "
        "Or give --device cpu."
    )
