"""`python altered_run.py ALTERATION ARGUMENTS [-- ARGUMENTS ...]`: pretraining runs in one process, with a change."""

import atexit
import itertools
import os
import signal
import sys
import time
import weakref
from pathlib import Path

import pytest
import torch

from speechpt import pretrain
from speechpt.checkpoint import lock
from speechpt.model.noise import Noise

sys.path.insert(0, str(Path(__file__).parent.parent))
from tests.support import before_update

FAULTS = {
    "killed": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "terminated": lambda: os.kill(os.getpid(), signal.SIGTERM),
    "raises": lambda: 1 / 0,
    "stalls": lambda: time.sleep(200),
}


def count_groups_at_exit():
    """Say how many process groups were made, and how many outlive speechpt's own clean-up."""
    groups, new_group = [], torch.distributed.new_group

    def watched(**options):
        groups.append(weakref.ref(group := new_group(**options)))
        return group

    def report():
        sys.stderr.write(f"{sum(group() is not None for group in groups)} of {len(groups)} groups are left\n")

    torch.distributed.new_group = watched
    atexit.register(report)  # the first to be registered runs last


if __name__ == "__main__":
    alteration, *words = (word.replace("{rank}", os.environ.get("RANK", "0")) for word in sys.argv[1:])
    lock.SHARING_SECONDS = 0.5
    count_groups_at_exit()
    if alteration == "noiseless":
        Noise.gumbel = lambda self, shape: torch.zeros(shape, device=self.seeds.device)
    elif alteration in FAULTS and os.environ["RANK"] == "1":
        before_update(pytest.MonkeyPatch(), {3: FAULTS[alteration]})
    for is_separator, arguments in itertools.groupby(words, "--".__eq__):
        status = 0 if is_separator else pretrain.main(list(arguments))
        if status and (alteration, status) != ("stoppable", 75):
            sys.exit(status)
