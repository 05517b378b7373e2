"""What every command shares: its parser, its device flags, its first line and how it ends."""

import argparse
import io
import os
import re
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

import speechpt
from speechpt.backend.launch import mute_non_leader
from speechpt.checkpoint import CHECKPOINTS
from speechpt.errors import BAD_INPUT, BROKEN_PIPE, INTERRUPTED, UserError, describe, status_of
from speechpt.util.console import say

if TYPE_CHECKING:
    from speechpt.backend.base import Backend

STDOUT, STDERR = 1, 2


def new_parser(name: str, description: str | None, examples: list[str]) -> argparse.ArgumentParser:
    """Return a command's parser. Each of the `examples` is what follows the command's name."""
    return argparse.ArgumentParser(
        prog=f"speechpt {name}",
        description=description,
        epilog="examples:" + "".join(f"\n  speechpt {name} {example}" for example in examples),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,  # a later flag could change what an abbreviation means
    )


def run_command(
    parser: argparse.ArgumentParser, action: Callable[[argparse.Namespace], int], argv: list[str] | None
) -> int:
    return exit_status(parser.prog, lambda: action(parser.parse_intermixed_args(argv)))


def exit_status(program: str, action: Callable[[], int]) -> int:
    """Run `action`, and turn each error that a user can cause into a message and a status."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # results name files, which the terminal's encoding may not cover
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        mute_non_leader()
        status = action()
        sys.stdout.flush()
        return status
    except UserError as error:
        if not error.shown:
            say(f"{program}: error: {error}", on_any_rank=True)
        return error.status
    except BrokenPipeError:  # as in `speechpt ... | head`
        _discard_output(STDOUT)
        return BROKEN_PIPE
    except OSError as error:
        say(f"{program}: error: {describe(error)}", on_any_rank=True)
        return status_of(error)
    except ModuleNotFoundError as error:  # as after the install that only runs exports
        say(f"{program}: error: this needs {error.name}, which is not installed. In the checkout, run pip install .")
        return BAD_INPUT
    except MemoryError:
        say(f"{program}: error: out of memory. Give it less input at once, or a machine with more.", on_any_rank=True)
        return BAD_INPUT
    except KeyboardInterrupt:
        say("Interrupted.")
        return INTERRUPTED
    finally:
        try:
            sys.stderr.flush()
        except OSError:  # Python would fail on it again at exit, and replace the command's status by 120
            _discard_output(STDERR)


def say_starting() -> None:
    """Show a sign of life before torch is imported, which takes seconds."""
    say(f"Starting speechpt {speechpt.__version__}.")


def add_checkpoint_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", help=CHECKPOINTS)
    parser.add_argument("--language", metavar="CODE", help="the adapter of an MMS model, such as swh")


def add_device_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--tpu", action="store_true", help="use a TPU; with PJRT_DEVICE=CPU, rehearse that on the CPU")
    parser.add_argument("--tpu-cores", metavar="N|'[k]'", help="1, all (the default), or core k alone, counted from 0")
    parser.add_argument("--device", metavar="cpu|cuda|cuda:k", help="default: CUDA if present, else the CPU")


def chosen_device(tpu: bool, tpu_cores: str | None, device: str | None) -> str | None:
    """Turn the three device flags into `tpu`, `cpu`, `cuda`, `cuda:k`, or None for the default."""
    tpu_flag = "--tpu" if tpu else "--tpu-cores" if tpu_cores is not None else None
    if tpu_flag and device:
        raise UserError(
            f"{tpu_flag} and --device {device} name different devices. The choices are --tpu, with or without "
            "--tpu-cores, or --device cpu, cuda or cuda:k."
        )
    if device is not None and not re.fullmatch(r"cpu|cuda(:[0-9]+)?", device):
        raise UserError(f"--device {device} is not a device. Give cpu, cuda or cuda:k; for a TPU, give --tpu.")
    return "tpu" if tpu_flag else device


def open_devices(device: str | None, tpu_cores: str | None) -> "Backend":
    """Open a command's backend with stdout closed, where gloo would announce each connection among the results."""
    from speechpt.backend.choose import open_backend

    sys.stdout.flush()
    stdout = os.dup(STDOUT)
    _discard_output(STDOUT)
    try:
        return open_backend(device, tpu_cores)
    finally:
        os.dup2(stdout, STDOUT)
        os.close(stdout)


def _discard_output(descriptor: int) -> None:
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), descriptor)
