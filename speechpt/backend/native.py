"""Plain torch: one CPU or CUDA device for each process."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import torch
import torch.distributed as dist
from torch import Tensor, nn

from speechpt.backend import onednn
from speechpt.backend.base import Backend
from speechpt.backend.launch import RENDEZVOUS, Launched, end_with_the_launcher, launched
from speechpt.backend.ranks import FOREVER, Ranks, join_ranks
from speechpt.data.sampler import Share
from speechpt.errors import UserError
from speechpt.model.layers import Compute
from speechpt.util.console import say


class NativeBackend(Backend):
    compiles_shapes = False
    fused_kernels = True
    name = "CPU"
    prefers_bf16 = False
    _warned_of_kernels = False

    def __init__(self, device: str) -> None:
        job = launched()
        self.device = torch.device("cpu") if device == "cpu" else _gpu(device, job)
        if self.device.type == "cuda":
            torch.cuda.set_device(self.device)
            self.name = torch.cuda.get_device_name(self.device)
            self.prefers_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
        self._copy_stream = torch.cuda.Stream() if self.device.type == "cuda" else None
        self.ranks = Ranks()
        if job.ranks > 1:
            end_with_the_launcher()
            self.ranks = join_ranks(os.environ.get(RENDEZVOUS, "env://"), job.rank, job.ranks)
        self.share = Share(job.ranks, job.rank, 1, job.local_ranks)

    def compute(self, precision: str, kernels: str = "auto") -> Compute:
        if kernels == "tpu" and not self._warned_of_kernels:
            self._warned_of_kernels = True
            say("common.kernels=tpu has no effect without --tpu. PJRT_DEVICE=CPU and --tpu rehearse it on the CPU.")
        compute = super().compute(precision)._replace(fused=True)
        if self.device.type == "cuda":  # on a CPU, torch's generator is slower than the model's own noise
            return compute._replace(device_dropout=True)
        # On Xeons with AMX, torch 2.9's bf16 convolution is wrong for some shapes, such as groups of 8 channels.
        compute = compute._replace(conv_in_fp32=True)
        if not onednn.is_available() or compute.dtype != torch.float32:
            return compute
        return compute._replace(linear=onednn.linear, forward_only=onednn.forward_only)

    def compile(self, model: nn.Module) -> None:
        self.compiles_shapes = True
        torch._dynamo.config.recompile_limit = 256  # each bucket is one, in training and in validation
        model.compile(dynamic=False)

    def upload(self, tensor: Tensor) -> Tensor:
        """Copy on a separate stream, so that the copy overlaps the work that the GPU still has queued."""
        if not self._copy_stream:
            return tensor
        with torch.cuda.stream(self._copy_stream):
            copy = tensor.pin_memory().to(self.device, non_blocking=True)
        torch.cuda.current_stream().wait_stream(self._copy_stream)
        copy.record_stream(torch.cuda.current_stream())
        return copy

    def zeros(self, shape: Sequence[int]) -> Tensor:
        return torch.zeros(shape, device=self.device)

    def add_each(self, sums: list[Tensor], terms: list[Tensor]) -> None:
        torch._foreach_add_(sums, [term.contiguous() for term in terms])

    @contextmanager
    def profiling(self, folder: Path) -> Iterator[None]:
        with torch.profiler.profile(record_shapes=True) as profile:
            yield
        profile.export_chrome_trace(str(folder / "trace.json"))

    def sum_over_ranks(self, tensors: Sequence[Tensor]) -> None:
        if self.ranks.count == 1:
            return
        # One transfer. The copy costs no memory at the peak, since the activations are gone by now.
        joined = torch.cat([tensor.reshape(-1) for tensor in tensors])
        with self.ranks.communicating():
            dist.all_reduce(joined, group=self._group)
        for tensor, part in zip(tensors, joined.split([tensor.numel() for tensor in tensors]), strict=True):
            tensor.copy_(part.view_as(tensor))

    def reduce_scatter(self, sums: Sequence[Tensor], divided: Sequence[bool]) -> list[Tensor]:
        """Use one transfer, whose row for each rank holds its part of the divided sums, and all of the others."""
        ranks = self.ranks.count
        parts = [
            x.reshape(ranks, -1) if split else x.reshape(1, -1).expand(ranks, -1)
            for x, split in zip(sums, divided, strict=True)
        ]
        rows = torch.cat(parts, 1)
        own = torch.empty_like(rows[0])
        with self.ranks.communicating():
            dist.reduce_scatter_tensor(own, rows.flatten(), group=self._group)
        results = own.split([part.shape[1] for part in parts])
        return [x.view(-1, *like.shape[2:]) for x, like in zip(results, sums, strict=True)]

    def all_gather(self, copies: Sequence[Tensor], divided: Sequence[Tensor]) -> None:
        """Use one transfer, of bytes, since the copies have different types."""
        if not copies:
            return
        parts = [x.to(copy.dtype).flatten().view(torch.uint8) for copy, x in zip(copies, divided, strict=True)]
        own = torch.cat(parts)
        rows = own.new_empty(self.ranks.count, len(own))
        with self.ranks.communicating():
            dist.all_gather_into_tensor(rows.view(-1), own, group=self._group)
        for copy, columns in zip(copies, rows.split([len(part) for part in parts], 1), strict=True):
            copy.detach().view(len(rows), -1).view(torch.uint8).copy_(columns)

    @property
    def _group(self) -> dist.ProcessGroup | None:
        return _gpu_group() if self.device.type == "cuda" else self.ranks.group

    def capacity(self) -> int | None:
        if self.device.type == "cuda" or not hasattr(os, "sysconf"):
            return super().capacity()
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // self.share.processes_here

    def seed(self, seed: int) -> None:
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed % 2**32)

    def memory(self) -> tuple[int, int] | None:
        if self.device.type != "cuda":
            return None
        total = torch.cuda.get_device_properties(self.device).total_memory
        return total - torch.cuda.max_memory_allocated(self.device), total


def _gpu(device: str, job: Launched) -> torch.device:
    present = torch.cuda.device_count() if torch.cuda.is_available() else 0
    named = device.partition(":")[2]
    if job.local_ranks > 1 and named:
        raise UserError(
            f"--device {device} would put {job.local_ranks} ranks on one GPU. Give --device cuda, and choose the GPUs "
            "with CUDA_VISIBLE_DEVICES."
        )
    if 0 < present < job.local_ranks:
        raise UserError(
            f"each of this machine's {job.local_ranks} ranks needs a GPU, and torch finds {present}. "
            f"Start at most {present}."
        )
    index = int(named or job.local_rank)
    if index >= present:
        choices = ", ".join(["cpu", *(f"cuda:{number}" for number in range(present))])
        raise UserError(f"--device {device}: torch {torch.__version__} finds no such GPU. The choices are: {choices}.")
    return torch.device("cuda", index)


@cache
def _gpu_group() -> dist.ProcessGroup:
    return dist.new_group(backend="nccl", timeout=FOREVER)
