"""`--nproc N`: call one function in each of N new processes, which run this module and form one job."""

import pickle
import pkgutil
import sys
import tempfile
from functools import partial
from pathlib import Path

from speechpt.backend.launch import launched, spawn
from speechpt.cli.args import exit_status
from speechpt.errors import UserError


def run_on_ranks(command: str, function: str, arguments: tuple, nproc: int, device: str | None) -> int:
    """Return the job's exit status. `function` is written `module:name`, and returns its rank's status."""
    if not isinstance(nproc, int) or not 1 <= nproc <= 1024:
        raise UserError(f"--nproc {nproc} is not a number of processes. Give 1 to 1024, such as the number of GPUs.")
    if device == "tpu":
        raise UserError("--tpu drives all of a host's cores from one process. Leave out --nproc.")
    if launched().ranks > 1:
        raise UserError("--nproc starts ranks, and a launcher such as torchrun has done that. Use one of the two.")
    with tempfile.TemporaryDirectory(prefix="speechpt_") as scratch:
        job = Path(scratch, "job.pickle")
        job.write_bytes(pickle.dumps((command, function, arguments)))
        return spawn(["-m", "speechpt.cli.nproc", str(job)], nproc, Path(scratch))


def _run_rank(job: Path) -> int:
    command, function, arguments = pickle.loads(job.read_bytes())
    return exit_status(f"speechpt {command}", partial(pkgutil.resolve_name(function), *arguments))


if __name__ == "__main__":
    sys.exit(_run_rank(Path(sys.argv[1])))
