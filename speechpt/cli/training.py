"""What `pretrain` and `finetune` share, and the config flags that `plan` and `doctor` take from them."""

import argparse
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from speechpt.backend.launch import mute_non_leader
from speechpt.cli.args import add_device_flags, chosen_device, open_devices, run_command, say_starting
from speechpt.cli.nproc import run_on_ranks
from speechpt.config.load import Request, read_request, shipped_configs, to_yaml
from speechpt.config.resizing import sized_keys
from speechpt.config.schema import Config
from speechpt.errors import INTERRUPTED, STOPPED, UserError
from speechpt.util.console import say
from speechpt.util.process import ask_for_huge_pages

DEFAULT_CONFIGS = {"pretrain": "base", "finetune": "auto"}


def add_config_flags(parser: argparse.ArgumentParser, choices: str = "as for pretrain, or for finetune") -> None:
    parser.add_argument("--config", "--config-name", metavar="NAME|FILE", help=choices)
    parser.add_argument("--config-dir", metavar="DIR", help="the folder that holds the config, as in Hydra")
    parser.add_argument("overrides", nargs="*", metavar="section.key=value")


def add_job_flags(parser: argparse.ArgumentParser) -> None:
    add_device_flags(parser)
    parser.add_argument("--nproc", type=int, default=1, metavar="N", help="start N ranks, on N GPUs or on the CPU")


def request_from_flags(command: str, args: argparse.Namespace) -> Request:
    name = DEFAULT_CONFIGS[command] if args.config is None else args.config
    return read_request(Path(args.config_dir, name) if args.config_dir else name, args.overrides, command)


def device_in(config: Config) -> str | None:
    return "tpu" if config.common.tpu else "cpu" if config.common.cpu else None


def resolve_without_training(request: Request) -> tuple[Config, list[str]]:
    """Return the config that the run would have, and the keys that only the run itself can decide."""
    if not request.origin_name() and not sized_keys(request.draft(), ()):
        return request.resolve(), []
    from speechpt.tasks import make_task
    from speechpt.train.preview import preview_run

    preview = preview_run(request, make_task)
    return preview.task.config, preview.undecided


def main(command: str, parser: argparse.ArgumentParser, argv: list[str] | None) -> int:
    default = DEFAULT_CONFIGS[command]
    others = ", ".join(name for name in shipped_configs(command) if name != default)
    add_job_flags(parser)
    add_config_flags(parser, f"{default} (the default), {others} or a YAML file")
    parser.add_argument("--print-config", action="store_true", help="print every key with its value, and exit")
    return run_command(parser, partial(_from_flags, command), argv)


def run(request: Request, device: str | None, tpu_cores: int | Sequence[int] | None, nproc: int) -> bool:
    """Train from Python. Return whether the run has finished."""
    mute_non_leader()
    if isinstance(tpu_cores, tuple):
        tpu_cores = list(tpu_cores)
    cores = None if tpu_cores is None else str(tpu_cores)
    tpu = device == "tpu"
    status = _start(request, chosen_device(tpu, cores, None if tpu else device), cores, nproc, from_python=True)
    if status not in (0, STOPPED, INTERRUPTED):
        raise UserError(f"the job ended with status {status}; its message is on stderr.")
    return status == 0


def _from_flags(command: str, args: argparse.Namespace) -> int:
    device = chosen_device(args.tpu, args.tpu_cores, args.device)
    request = request_from_flags(command, args)
    if not args.print_config:
        return _start(request, device, args.tpu_cores, args.nproc)
    if request.origin_name():
        say_starting()
    try:
        config, undecided = resolve_without_training(request)
    except UserError as error:  # the model may be on another machine
        config = request.resolve()
        undecided = sized_keys(config, request.kept(config))
        say(f"Warning: this config lacks what its checkpoint or its corpus decides, since {error}")
    if undecided:
        say(f"Left out, for the run to choose: {', '.join(undecided)}.")
    print(to_yaml(config, without=undecided), end="")
    return 0


def _start(request: Request, device: str | None, tpu_cores: str | None, nproc: int, from_python: bool = False) -> int:
    draft = request.draft()
    device = device or device_in(draft)
    if nproc == 1:
        return train_as_rank(request, device, tpu_cores, from_python)
    return run_on_ranks(request.command, f"{__name__}:train_as_rank", (request, device, None), nproc, device)


def train_as_rank(request: Request, device: str | None, tpu_cores: str | None, from_python: bool = False) -> int:
    """Open this process's devices and train. Return the exit status."""
    say_starting()
    if device != "tpu":
        ask_for_huge_pages()

    from speechpt.backend.choose import open_backend
    from speechpt.backend.ranks import Ranks
    from speechpt.tasks import make_task
    from speechpt.train.run import train
    from speechpt.train.watchdog import Watchdog

    draft = request.draft()
    # The hosts of a pod wait for each other here, also for one that has refused to start.
    with Watchdog(draft.common.stall_minutes and max(draft.common.stall_minutes, 20), Ranks()) as watchdog:
        watchdog.beat()
        backend = open_backend(device, tpu_cores) if from_python else open_devices(device, tpu_cores)
    if train(request, make_task, backend):
        return 0
    return INTERRUPTED if draft.checkpoint.no_save else STOPPED
