"""What the commands share: how they end, and their device flags."""

import argparse
import io
import re
import sys
from collections.abc import Callable

from speechpt.util.console import discard_output, say
from speechpt.errors import BROKEN_PIPE, INTERRUPTED, UserError, describe, status_of

CHECKPOINTS = "a checkpoint or run folder, a transformers folder or hub name, or a fairseq .pt file"


def run_command(
    parser: argparse.ArgumentParser, action: Callable[[argparse.Namespace], int], argv: list[str] | None
) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # results name files, which the terminal's encoding may not cover
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = action(parser.parse_intermixed_args(argv))
        sys.stdout.flush()
        return status
    except UserError as error:
        if not error.shown:
            say(f"{parser.prog}: error: {error}", on_any_rank=True)
        return error.status
    except BrokenPipeError:  # as in `speechpt ... | head`
        discard_output(1)
        return BROKEN_PIPE
    except OSError as error:
        say(f"{parser.prog}: error: {describe(error)}", on_any_rank=True)
        return status_of(error)
    except KeyboardInterrupt:
        say("Interrupted.")
        return INTERRUPTED
    finally:
        try:
            sys.stderr.flush()
        except OSError:  # Python would fail on it again at exit, and replace the command's status by 120
            discard_output(2)


def new_parser(name: str, description: str | None) -> argparse.ArgumentParser:
    # No abbreviations: a later flag could change what one means.
    return argparse.ArgumentParser(prog=f"speechpt {name}", description=description, allow_abbrev=False)


def add_device_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--tpu", action="store_true", help="use a TPU; with PJRT_DEVICE=CPU, rehearse that on the CPU")
    parser.add_argument("--tpu-cores", metavar="N|'[k]'", help="1, all (the default), or core k alone, counted from 0")
    parser.add_argument("--device", metavar="cpu|cuda|cuda:k", help="default: CUDA if present, else the CPU")


def chosen_device(args: argparse.Namespace) -> str | None:
    tpu_flag = "--tpu" if args.tpu else "--tpu-cores" if args.tpu_cores is not None else None
    if tpu_flag and args.device:
        raise UserError(
            f"{tpu_flag} and --device {args.device} name different devices. The choices are --tpu, with or without "
            "--tpu-cores, or --device cpu, cuda or cuda:k."
        )
    if args.device is not None and not re.fullmatch(r"cpu|cuda(:[0-9]+)?", args.device):
        raise UserError(f"--device {args.device} is not a device. Give cpu, cuda or cuda:k; for a TPU, give --tpu.")
    return "tpu" if tpu_flag else args.device
