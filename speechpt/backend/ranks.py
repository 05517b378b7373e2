"""Collective operations between the processes of a job.

A rank is one process: one GPU or CPU under torchrun or `--nproc`, or one host of a TPU pod. Rank 0 is the leader,
which writes the files and the messages. Every rank must call these methods at the same points. They use gloo between
hosts, so they never wait for a device. A job of one process does not import torch.
"""

import atexit
import signal
import socket
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

from speechpt.errors import JobError, UserError, describe, error_with, status_of
from speechpt.util.console import mute, say

if TYPE_CHECKING:
    from torch import Tensor
    from torch.distributed import ProcessGroup

T = TypeVar("T")

MEETING = timedelta(minutes=15)  # for every rank to start
FOREVER = timedelta(days=30)  # after that, the trainer's watchdog ends a stalled job
EXIT_SECONDS = 120


class Ranks:
    def __init__(self, group: "ProcessGroup | None" = None) -> None:
        self.group = group
        self._tensor_groups: dict[str, ProcessGroup] = {}
        self.index, self.count = (group.rank(), group.size()) if group else (0, 1)
        self.leader = self.index == 0

    def tensor_group(self, collectives: str) -> "ProcessGroup":
        """Return the group for a device's tensors, behind which this class's own calls never wait.

        `collectives` is a library, such as `nccl`. Do not keep the group: see `leave`.
        """
        import torch.distributed as dist

        if collectives not in self._tensor_groups:
            self._tensor_groups[collectives] = dist.new_group(backend=collectives, timeout=FOREVER)
        return self._tensor_groups[collectives]

    def leave(self) -> None:
        """End the process groups and their threads, before Python shuts down.

        gloo's threads last as long as any reference to their group. One that frees a tensor while Python is shutting
        down aborts the process, and a launcher then reports a finished job as failed.
        """
        import torch.distributed as dist

        if hasattr(signal, "alarm"):  # a library's clean-up can wait for ever for a rank that has gone
            signal.alarm(EXIT_SECONDS)
        if dist.is_initialized():
            dist.destroy_process_group()
        del self.group, self._tensor_groups

    def gather(self, value: T) -> list[T]:
        """All-gather a value: return every rank's, in rank order."""
        values: list[Any] = [value] * self.count
        if self.group:
            import torch.distributed as dist

            with self.communicating():
                dist.all_gather_object(values, value, self.group)
        return values

    def joined_on_leader(self, rows: "Tensor") -> "Tensor | None":
        """Concatenate the ranks' host tensors of one shape on the leader. The others get None."""
        import torch.distributed as dist

        if not self.group:
            return rows.clone()
        whole = rows.new_empty(self.count, *rows.shape) if self.leader else None
        with self.communicating():
            dist.gather(rows.contiguous(), None if whole is None else list(whole), 0, self.group)
        return None if whole is None else whole.flatten(0, 1)

    def anyone(self, flag: bool) -> bool:
        """Return whether any rank's flag is set. This is cheap enough for every update."""
        if not self.group:
            return flag
        import torch

        votes = torch.tensor([int(flag)])
        with self.communicating():
            torch.distributed.all_reduce(votes, group=self.group)
        return bool(votes)

    @contextmanager
    def sync_errors(self) -> Iterator[None]:
        """Raise any rank's error in this block on every rank, and print it once. The block must hold no collective."""
        problem, status = "", 0
        try:
            yield
        except (UserError, OSError) as error:
            if not self.group:
                raise
            problem, status = describe(error), status_of(error)
        problems = self.gather((problem, status, socket.gethostname()))
        for rank, (problem, status, host) in enumerate(problems):
            if problem:
                message = f"rank {rank}, on {host}: {problem}" if rank else problem
                say(f"Error: {message}")
                self.gather(None)  # a launcher kills the leader as soon as another rank has ended
                raise error_with(status, message, shown=True)

    def check_equal(self, facts: Mapping[str, object]) -> None:
        """Refuse values that differ from rank 0's. Unequal shapes would hang, and other values train wrongly."""
        first = self.gather(dict(facts))[0]
        with self.sync_errors():
            for name, value in facts.items():
                if value != first[name]:
                    raise UserError(
                        f"{name} is {value}, but {first[name]} on rank 0. Give every host the same command, config "
                        "and manifests."
                    )

    @contextmanager
    def communicating(self) -> Iterator[None]:
        """Turn a failed collective into a `JobError`."""
        import torch

        try:
            yield
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            cause = str(error).partition("\nException raised from")[0].strip()  # without the C++ stack
            if "nccl" in cause.lower():  # whose last lines name the cause, such as a small /dev/shm in a container
                raise JobError(
                    f"NCCL failed on rank {self.index}. NCCL_DEBUG=INFO shows more. Once that is mended, the same "
                    f"command goes on from the last checkpoint. {cause}"
                ) from None
            cause = cause.partition("\n")[0]
            raise JobError(
                f"rank {self.index} has lost contact with another rank, whose own message, if it left one, says why. "
                f"The same command goes on from the last checkpoint. ({cause})"
            ) from None


@cache
def join_ranks(init_method: str, rank: int, count: int) -> Ranks:
    """Join the job's process group, once for each process."""
    import torch.distributed as dist

    try:
        if not dist.is_initialized():
            dist.init_process_group("gloo", init_method, MEETING, world_size=count, rank=rank)
        ranks = Ranks(dist.new_group(backend="gloo", timeout=FOREVER))
    except (RuntimeError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise JobError(
            f"rank {rank} could not join the job's {count} processes ({cause}). Check that all of them started, and "
            "that they can reach each other. Between machines, GLOO_SOCKET_IFNAME may have to name their network."
        ) from None
    atexit.register(ranks.leave)
    if not ranks.leader:
        mute()
    return ranks
