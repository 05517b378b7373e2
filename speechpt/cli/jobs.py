"""How a command that runs a model over recordings starts: its flags, its devices, its ranks and its model."""

import argparse
from functools import partial
from typing import TYPE_CHECKING

from speechpt.cli.args import add_device_flags, chosen_device, open_devices, say_starting
from speechpt.cli.decoding import add_precision_flag

if TYPE_CHECKING:
    from speechpt.inference.inputs import Inputs
    from speechpt.inference.job import Job


def add_job_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags that `open_job` reads, other than the checkpoint's."""
    add_device_flags(parser)
    add_precision_flag(parser)


def start(args: argparse.Namespace) -> None:
    """Show a sign of life, and refuse wrong device flags before any input is read."""
    say_starting()
    chosen_device(args.tpu, args.tpu_cores, args.device)


def open_job(args: argparse.Namespace, inputs: "Inputs", needs_torch: bool = False) -> "Job":
    """Open the devices and the model. Most models import torch, which takes seconds, so check the inputs first."""
    from speechpt.inference.job import Job
    from speechpt.inference.opening import devices_for, open_any

    device = chosen_device(args.tpu, args.tpu_cores, args.device)
    backend = devices_for(args.checkpoint, device, partial(open_devices, tpu_cores=args.tpu_cores), needs_torch)
    backend.ranks.check_equal(inputs.identity())
    with backend.ranks.sync_errors():
        model = open_any(args.checkpoint, args.language)
    return Job(model, backend, inputs, args.precision)
