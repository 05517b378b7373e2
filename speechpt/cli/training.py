"""What `pretrain` and `finetune` share: their flags, their config, and how their processes start."""

import argparse
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from speechpt.backend.launch import launched, mute_non_leader, spawn
from speechpt.cli.args import add_device_flags, chosen_device, new_parser, run_command
from speechpt.config.checks import check_finetuning, check_pretraining
from speechpt.config.load import Overrides, Source, load_config, to_yaml
from speechpt.config.schema import Config
from speechpt.util.console import say
from speechpt.errors import INTERRUPTED, STOPPED, UserError
from speechpt.util.text_files import write_text
from speechpt.util.process import ask_for_huge_pages

if TYPE_CHECKING:
    from speechpt.interop.pretrained import Pretrained


@dataclass
class Request:
    """What a user asked for."""

    command: str
    source: Source
    overrides: Overrides

    def load(self, origin: Config | None = None) -> Config:
        return load_config(self.source, self.overrides, self.command, origin)

    def complete(self, config: Config) -> tuple[Config, "Pretrained | None"]:
        """Give the loaded config what the model that it starts from decides."""
        if not (self.command == "finetune" or self.source == "continue" or config.checkpoint.finetune_from_model):
            return config, None
        from speechpt.train.origin import fit_to_origin

        return fit_to_origin(config, self.load)


def run(request: Request, device: str | None, tpu_cores: int | Sequence[int] | None, nproc: int) -> bool:
    mute_non_leader()
    cores = None if tpu_cores is None else str(list(tpu_cores) if isinstance(tpu_cores, tuple) else tpu_cores)
    flags = argparse.Namespace(tpu=device == "tpu", device=None if device == "tpu" else device, tpu_cores=cores)
    status = _start(request, chosen_device(flags), cores, nproc)
    if status not in (0, STOPPED, INTERRUPTED):
        raise UserError(f"the job ended with status {status}; its message is on stderr.")
    return status == 0


def main(command: str, description: str | None, configs: list[str], argv: list[str] | None) -> int:
    """`configs` are the shipped ones, the default first."""
    parser = new_parser(command, description)
    add_device_flags(parser)
    parser.add_argument("--nproc", type=int, default=1, metavar="N", help="start N ranks, on N GPUs or on the CPU")
    choices = f"{configs[0]} (the default), {', '.join(configs[1:])} or a YAML file"
    parser.add_argument("--config", "--config-name", default=configs[0], metavar="NAME|FILE", help=choices)
    parser.add_argument("--config-dir", metavar="DIR", help="the folder that holds the config, as in Hydra")
    parser.add_argument("--print-config", action="store_true", help="print every key with its value, and exit")
    parser.add_argument("overrides", nargs="*", metavar="section.key=value")
    return run_command(parser, partial(_from_flags, command), argv)


def _from_flags(command: str, args: argparse.Namespace) -> int:
    mute_non_leader()
    device = chosen_device(args)
    request = Request(command, Path(args.config_dir, args.config) if args.config_dir else args.config, args.overrides)
    if not args.print_config:
        return _start(request, device, args.tpu_cores, args.nproc)
    config = request.load()
    if config.model.w2v_path or config.checkpoint.finetune_from_model:
        try:
            config, _ = request.complete(config)
        except UserError as error:  # the model may be on another machine
            say(f"Warning: this config lacks what its checkpoint decides, since {error}")
    print(to_yaml(config), end="")
    return 0


def _start(request: Request, device: str | None, tpu_cores: str | None, nproc: int) -> int:
    """Returns the exit status."""
    config, finetuning = request.load(), request.command == "finetune"
    (check_finetuning if finetuning else check_pretraining)(config)
    device = device or ("tpu" if config.common.tpu else "cpu" if config.common.cpu else None)
    if nproc != 1:
        return _spawn(request, config, device, nproc)
    if device != "tpu":
        ask_for_huge_pages()

    from speechpt.backend.choose import open_backend
    from speechpt.backend.ranks import Ranks
    from speechpt.train.finetuning import finetune
    from speechpt.train.pretraining import pretrain
    from speechpt.train.watchdog import Watchdog

    # The hosts of a pod wait for each other here, also for one that has refused to start.
    with Watchdog(config.common.stall_minutes and max(config.common.stall_minutes, 20), Ranks()) as watchdog:
        watchdog.beat()
        backend = open_backend(device, tpu_cores)
    with backend.ranks.sync_errors():
        config, origin = request.complete(config)
    if (finetune if finetuning else pretrain)(config, backend, origin):
        return 0
    return INTERRUPTED if config.checkpoint.no_save else STOPPED


def _spawn(request: Request, config: Config, device: str | None, nproc: int) -> int:
    if not isinstance(nproc, int) or not 1 <= nproc <= 1024:
        raise UserError(f"--nproc {nproc} is not a number of processes. Give 1 to 1024, such as the number of GPUs.")
    if device == "tpu":
        raise UserError("--tpu drives all of a host's cores from one process. Leave out --nproc.")
    if launched().ranks > 1:
        raise UserError("--nproc starts ranks, and a launcher such as torchrun has done that. Use one of the two.")
    with tempfile.TemporaryDirectory(prefix="speechpt_") as scratch:
        write_text(file := Path(scratch, "config.yaml"), to_yaml(request.complete(config)[0]))
        flags = ["--config", str(file), *(["--device", device] if device else [])]
        return spawn(["-m", f"speechpt.{request.command}", *flags], nproc, Path(scratch))
