"""The launcher behind `--nproc`, and the rank that it, torchrun or SLURM has given this process."""

import os
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from speechpt.errors import BAD_INPUT, INTERRUPTED, JOB_FAILED, STOPPED, UserError
from speechpt.util.console import abort, mute, say
from speechpt.util.process import on_stop_signals, usable_cores

RENDEZVOUS = "SPEECHPT_RENDEZVOUS"  # the variable in which `spawn` gives torch.distributed's `init_method`
LAUNCHER = "SPEECHPT_LAUNCHER"  # the variable in which it gives its own process id
NOTICE_SECONDS = 5  # from the end of one rank until the others get SIGTERM
GRACE_SECONDS = 30  # from SIGTERM until SIGKILL
_FIRST_PARENT = os.getppid()


class Launched(NamedTuple):
    rank: int = 0
    ranks: int = 1
    local_rank: int = 0
    local_ranks: int = 1
    by_slurm: bool = False


def launched() -> Launched:
    """Return this process's place in its job, from the variables that torchrun, `spawn` or `srun` has set."""
    if "RANK" not in os.environ and (job := _slurm_task()):
        return job
    if os.environ.get("WORLD_SIZE", "1") in ("", "1"):
        return Launched()
    with suppress(KeyError, ValueError):
        rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        if 0 <= rank < ranks:
            local_rank = os.getenv("LOCAL_RANK") or os.getenv("SLURM_LOCALID") or rank  # taken modulo the GPUs
            return Launched(rank, ranks, int(local_rank), int(os.getenv("LOCAL_WORLD_SIZE", "1")))
    raise UserError(
        f"WORLD_SIZE={os.environ['WORLD_SIZE']} asks for several processes, but RANK={os.environ.get('RANK', '')} "
        "does not say which one this is. Start them with torchrun or --nproc, or unset WORLD_SIZE."
    )


def _slurm_task() -> Launched | None:
    """Return this task of an `srun` that has several. A batch script, or a shell from `srun --pty`, is one process."""
    variables = os.environ
    in_step = "SLURM_STEP_ID" in variables or "SLURM_STEP_NUM_TASKS" in variables
    tasks = variables.get("SLURM_STEP_NUM_TASKS") or variables.get("SLURM_NTASKS", "1")
    if not in_step or "SLURM_PTY_PORT" in variables or tasks == "1":
        return None
    try:
        counts = re.findall(r"([0-9]+)(?:\(x([0-9]+)\))?", variables.get("SLURM_STEP_TASKS_PER_NODE", tasks))  # 2(x3),1
        on_each_node = [int(count) for count, nodes in counts for _ in range(int(nodes or 1))]
        here = on_each_node[int(variables.get("SLURM_NODEID", "0"))]
        return Launched(int(variables["SLURM_PROCID"]), int(tasks), int(variables["SLURM_LOCALID"]), here, True)
    except (KeyError, ValueError, IndexError):
        raise UserError(
            f"SLURM has started {tasks} tasks, but its variables do not say which one this is. Start one task on each "
            "machine, and let it run torchrun."
        ) from None


def has_its_own_cores() -> bool:
    """Return whether `srun` has bound this process to its share of the machine's cores."""
    return launched().by_slurm and usable_cores() <= int(os.getenv("SLURM_CPUS_PER_TASK", "0"))


def rendezvous() -> str:
    """Return where the job's processes meet. Under `srun` that is its first machine, at a port for this step."""
    if launched().by_slurm:
        first = re.match(
            r"(?:[^,\[]|\[.*?\])*", os.getenv("SLURM_STEP_NODELIST", "localhost")
        )  # as in gpu[07-09,12],a3
        assert first
        os.environ.setdefault("MASTER_ADDR", re.sub(r"\[([0-9]+).*?\]", r"\1", first[0]))
        step = 100 * int(os.getenv("SLURM_JOB_ID", "0")) + int(os.getenv("SLURM_STEP_ID", "0"))
        os.environ.setdefault("MASTER_PORT", str(20_000 + step % 9973))
    return os.environ.get(RENDEZVOUS, "env://")


def mute_non_leader() -> None:
    if launched().rank:
        mute()


def end_with_the_launcher() -> None:
    """Exit if the launcher is killed. Otherwise its ranks would go on, and hold the devices and the run folder."""
    if LAUNCHER not in os.environ and "TORCHELASTIC_RUN_ID" not in os.environ:
        return
    launcher = int(os.environ.get(LAUNCHER, _FIRST_PARENT))

    def watch() -> None:
        while os.getppid() == launcher:
            time.sleep(0.2)
        abort(f"Rank {launched().rank} ends, because its launcher has gone.", JOB_FAILED)

    threading.Thread(target=watch, daemon=True).start()


def spawn(arguments: Sequence[str], ranks: int, scratch: Path) -> int:
    """Run `python ARGUMENTS` as each rank of a job on this machine, and return the job's exit status."""
    defaults = {
        "OMP_NUM_THREADS": str(max(1, usable_cores() // ranks)),
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    }
    shared = {
        "WORLD_SIZE": str(ranks),
        "LOCAL_WORLD_SIZE": str(ranks),
        RENDEZVOUS: f"file://{scratch / 'rendezvous'}",  # a file, so no port can be taken already
        LAUNCHER: str(os.getpid()),
        "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
    }
    processes: list[subprocess.Popen] = []
    asked_to_stop = threading.Event()

    def forward_signal(_number: int) -> None:
        asked_to_stop.set()
        for process in processes:
            process.terminate()  # not SIGINT: a terminal has sent them that, and a second means "do not save"

    try:
        for rank in map(str, range(ranks)):
            environment = defaults | dict(os.environ) | shared | {"RANK": rank, "LOCAL_RANK": rank}
            processes.append(subprocess.Popen([sys.executable, *arguments], env=environment))
        with on_stop_signals(forward_signal):
            while all(process.poll() is None for process in processes):
                time.sleep(0.05)
            _wait(processes, NOTICE_SECONDS)
            ended = {rank: process.returncode for rank, process in enumerate(processes) if process.poll() is not None}
            for process in processes:
                process.terminate()
            _wait(processes, GRACE_SECONDS)
    finally:
        for process in processes:
            process.kill()
            process.wait()
    return _job_status(ended, asked_to_stop.is_set())


def _wait(processes: list[subprocess.Popen], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    for process in processes:
        with suppress(subprocess.TimeoutExpired):
            process.wait(max(0, deadline - time.monotonic()))


def _job_status(ended: dict[int, int], asked_to_stop: bool) -> int:
    """Return the job's exit status, from the status of each rank that ended by itself."""
    statuses = set(ended.values())
    for status in (0, STOPPED, BAD_INPUT, INTERRUPTED):  # no rank ends with 0 or STOPPED before the job's work is done
        if status in statuses:
            return status
    if asked_to_stop and statuses & {-signal.SIGTERM, -signal.SIGINT}:
        return INTERRUPTED
    rank = min(ended, key=lambda rank: ended[rank] == JOB_FAILED)  # JOB_FAILED mostly follows another rank's failure
    how = f"was killed by signal {-ended[rank]}" if ended[rank] < 0 else f"ended with status {ended[rank]}"
    say(f"Error: rank {rank} {how}, so the job has ended. The same command goes on from the last checkpoint.")
    return JOB_FAILED
